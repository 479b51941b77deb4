//! When a lease's work will run and what is wrong with it, in words.

use std::time::Duration;

use tenure::{Delay, Problem, ScheduleInfo, State, Status, Timestamp, format_duration};

use crate::table::{age, ended, relative};

pub fn schedule(schedule: &ScheduleInfo) -> String {
    let every = schedule.every.as_deref().map(|every| match every {
        "boot" => "once a boot".into(),
        _ if tenure::parse_duration(every).is_ok() => format!("every {every}"),
        _ => every.into(),
    });
    let key = schedule.has_key.then(|| "when its key changes".to_owned());
    let when = every.into_iter().chain(key).collect::<Vec<_>>().join(", and ");
    match schedule.splay {
        Duration::ZERO => when,
        splay => format!("{when}, with a splay of {}", format_duration(splay)),
    }
}

/// `now`, `in 3h 5m`, or what else the work waits for, if anything is known.
pub fn next_due(status: &Status) -> Option<String> {
    match status.next_due {
        Some(time) if time > status.read_at => Some(relative(time, status.read_at)),
        Some(_) => Some("now".into()),
        None if status.delays.contains(&Delay::Done) => Some(
            if status.schedule.as_ref()?.every.is_some() { "next boot" } else { "new key" }.into(),
        ),
        None => None,
    }
}

/// Each reason why a call now would not run, as a clause.
pub fn hindrances(status: &Status) -> Vec<String> {
    let left = |until: Timestamp| age(status.read_at, until);
    let delays = status.delays.iter().filter_map(|delay| match delay {
        Delay::NotDueUntil(time) => Some(format!("it is not due for another {}", left(*time))),
        Delay::Done => Some(format!("it is not due until {}", awaited(status.schedule.as_ref()?))),
        Delay::BackoffUntil(time) => {
            Some(format!("it is backing off after a failure, for another {}", left(*time)))
        }
        _ => None,
    });
    let disabled =
        status.disabled.iter().map(|it| format!("it is {}", it.describe(status.read_at)));
    let has_room = status.waiters.is_empty()
        && !status.holders.is_empty()
        && status.holders.iter().all(|holder| match holder.mode {
            tenure::Mode::Shared => true,
            tenure::Mode::Slots(slots) => status.holders.len() < slots.get() as usize,
            _ => false,
        });
    let busy = matches!(status.state, State::Held | State::Orphaned).then(|| match has_room {
        true => "it is held, unless the call shares it".to_owned(),
        false => "it is busy".to_owned(),
    });
    disabled.chain(delays).chain(busy).collect()
}

fn awaited(schedule: &ScheduleInfo) -> &'static str {
    match (&schedule.every, schedule.has_key) {
        (Some(_), true) => "the next boot, or until its key changes",
        (Some(_), false) => "the next boot",
        (None, _) => "its key changes",
    }
}

/// A problem in words that follow the lease's name.
pub fn problem(problem: Problem, status: &Status) -> String {
    match problem {
        Problem::Failed { outcome, exit_code } => {
            let code = exit_code.map_or(String::new(), |code| format!(" (exit {code})"));
            let when = status.last_job.as_ref().map(|run| ended(run, status.read_at));
            let how = if outcome == tenure::Outcome::Killed { "was " } else { "" };
            let is_mended = status.sweep.is_some_and(|it| it.failed == 0 && it.done == it.total)
                && status.last_run.as_ref().is_some_and(|run| run.outcome.is_success());
            let fence = |run: &Option<tenure::Run>| run.as_ref().map(|run| run.fence);
            let more = if is_mended {
                "; its items have succeeded since, and the next scheduled call clears this"
            } else if fence(&status.last_job) != fence(&status.last_run) {
                "; a run by hand or a pause since then does not count"
            } else {
                ""
            };
            let when = when.unwrap_or_default();
            format!("has failed: its last run {how}{outcome}{code} {when}{more}")
        }
        Problem::Overdue { since } if since >= status.read_at => {
            "is overdue: all its dates are in the future, so check the clock".into()
        }
        Problem::Overdue { since } => {
            format!("is overdue: it should have run {}", relative(since, status.read_at))
        }
        Problem::Expired => "has expired: a holder is past its TTL".into(),
        Problem::Orphaned => "is orphaned: its job has outlived its tenure".into(),
        other => format!("is {other}"),
    }
}
