//! The text format that node_exporter's textfile collector reads.

use std::fmt::Write;

use tenure::{Lease, Problem, State, Status, Timestamp};

type Gauge = (&'static str, &'static str, fn(&Status) -> Option<f64>);

const GAUGES: [Gauge; 18] = [
    ("status_timestamp_seconds", "When these metrics were written.", |it| {
        Some(seconds(it.read_at))
    }),
    ("overdue", "Whether scheduled work is later than its margin allows.", |it| {
        Some(f64::from(it.problems.iter().any(|it| matches!(it, Problem::Overdue { .. }))))
    }),
    ("disabled", "Whether the lease is disabled.", |it| Some(f64::from(it.disabled.is_some()))),
    ("next_due_timestamp_seconds", "The earliest time at which a call would run.", |it| {
        it.next_due.map(seconds)
    }),
    ("value_expiry_timestamp_seconds", "When the value last saved by a refresh expires.", |it| {
        it.value_expires.map(seconds)
    }),
    ("holders", "How many hold the lease.", |it| Some(it.holders.len() as f64)),
    ("waiters", "How many wait for the lease.", |it| Some(it.waiters.len() as f64)),
    ("busy_skips", "Callers turned away since the last grant.", |it| Some(it.busy_skips as f64)),
    ("held_since_timestamp_seconds", "When the oldest holder was granted the lease.", |it| {
        it.holders.first().map(|holder| seconds(holder.since))
    }),
    (
        "last_success_timestamp_seconds",
        "When the last successful run started, or 0 if none has.",
        |it| Some(it.last_success.map_or(0.0, seconds)),
    ),
    (
        "last_fresh_timestamp_seconds",
        "The later of the last success and the last --unless that found nothing to do, or 0.",
        |it| Some(it.last_success.max(it.last_fresh).map_or(0.0, seconds)),
    ),
    ("last_run_timestamp_seconds", "When the last run ended.", |it| {
        it.last_job.as_ref().map(|run| seconds(run.finished))
    }),
    ("last_run_duration_seconds", "How long the last run held the lease.", |it| {
        it.last_job.as_ref().map(|run| run.duration.as_secs_f64())
    }),
    ("last_run_succeeded", "Whether the last run succeeded.", |it| {
        it.last_job.as_ref().map(|run| f64::from(run.outcome.is_success()))
    }),
    ("last_run_exit_code", "The exit code of the last run's command.", |it| {
        it.last_job.as_ref()?.exit_code.map(f64::from)
    }),
    ("sweep_items", "Items in the sweep's list.", |it| it.sweep.map(|sweep| sweep.total as f64)),
    ("sweep_items_done", "Items finished in this cycle, failed ones included.", |it| {
        it.sweep.map(|sweep| sweep.done as f64)
    }),
    ("sweep_items_failed", "Items that failed in this cycle.", |it| {
        it.sweep.map(|sweep| sweep.failed as f64)
    }),
];

fn seconds(time: Timestamp) -> f64 {
    time.as_millisecond() as f64 / 1000.0
}

/// The three characters that a label's value must have escaped.
fn escaped(text: &str) -> String {
    text.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n")
}

/// `unreadable` names the leases that have no status. The `unused` should have been used by now.
pub fn render(
    statuses: &[Status],
    unreadable: &[String],
    store: &str,
    unused: &[&Lease],
) -> String {
    let label = |name: &str| format!("lease=\"{}\",store=\"{}\"", escaped(name), escaped(store));
    let mut text = String::new();
    let mut family = |name: &str, help: &str, samples: Vec<(String, f64)>| {
        if !samples.is_empty() {
            _ = writeln!(text, "# HELP tenure_{name} {help}\n# TYPE tenure_{name} gauge");
        }
        samples
            .iter()
            .for_each(|(labels, value)| _ = writeln!(text, "tenure_{name}{{{labels}}} {value}"));
    };
    let states = statuses.iter().flat_map(|status| {
        [State::Free, State::Held, State::Expired, State::Orphaned].map(|state| {
            (
                format!("{},state=\"{}\"", label(&status.name), state.as_str()),
                f64::from(status.state == state),
            )
        })
    });
    family("state", "1 for the state that the lease is in.", states.collect());
    for (name, help, value) in GAUGES {
        let samples = statuses.iter().filter_map(|it| Some((label(&it.name), value(it)?)));
        family(name, help, samples.collect());
    }
    // A lease that has no status gets these two as well.
    let of_all = |is_so: &dyn Fn(&Status) -> bool, if_unreadable: f64| {
        let read = statuses.iter().map(|it| (label(&it.name), f64::from(is_so(it))));
        read.chain(unreadable.iter().map(|name| (label(name), if_unreadable))).collect()
    };
    let is_used = |status: &Status| unused.iter().all(|lease| lease.name() != status.name);
    let healthy = of_all(&|it| is_used(it) && it.problems.is_empty(), 0.0);
    family("healthy", "Whether the lease passes 'tenure status --check'.", healthy);
    let damaged = of_all(&|it| it.damage.is_some(), 1.0);
    family("unreadable", "Whether the lease's record is damaged or cannot be read.", damaged);
    text
}
