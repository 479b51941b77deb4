//! `tenure status`.

use std::time::Duration;

use tenure::{
    HolderInfo, Lease, Mode, Progress, State, Status, Timestamp, format_duration, printable,
};

use super::Subcommand;
use crate::args::Args;
use crate::options::{self, flag};
use crate::table::{self, Cell, Tone, age, relative};
use crate::{ERROR, Outcome, output, prometheus};

pub const STATUS: Subcommand = Subcommand {
    name: "status",
    about: "Show who holds what, and why a job did not run",
    define: |command| {
        command
            .arg(options::name().required(false).help("One lease, in full [default: a table of all]"))
            .arg(options::json())
            .arg(flag("prometheus", "Print metrics in node_exporter's text format").conflicts_with("json"))
            .arg(options::duration("max-age", "Exit 1 unless the last success is this recent"))
            .arg(flag("failed", "List the items that failed in the last sweep, to be fed back in").requires("name").conflicts_with_all(["prometheus", "max-age"]))
            .arg(flag("null", "End each failed item with NUL").short('0').requires("failed").conflicts_with("json"))
            .args(options::looking())
            .after_help("Examples:\n  tenure status\n  tenure status backup --max-age 26h\n  tenure status urls --failed | tenure sweep retry -- curl -fsS {}")
    },
    run,
    runs_a_job: false,
};

fn run(args: &Args) -> Outcome {
    if args.flag("failed") {
        return failed_items(args);
    }
    let (store, mut statuses, mut unreadable) = (args.store()?, Vec::new(), Vec::new());
    let is_one = args.name().is_some();
    if is_one {
        statuses.push(args.lease()?.status()?);
    } else {
        for lease in store.leases()? {
            match lease.status() {
                Ok(status) => statuses.push(status),
                Err(error) => {
                    output::say(error);
                    unreadable.push(lease.name().to_owned());
                }
            }
        }
    }
    output::show(match statuses.first().filter(|_| is_one) {
        _ if args.flag("prometheus") => prometheus::render(&statuses, &unreadable),
        Some(status) if args.flag("json") => output::json(status)?,
        None if args.flag("json") => output::json(&statuses)?,
        Some(status) => in_full(status, &store.location()),
        None => {
            overview(&statuses, &unreadable) + &format!("store: {}\n", printable(&store.location()))
        }
    })?;
    for (name, damage) in
        statuses.iter().filter_map(|status| Some((&status.name, status.damage.as_ref()?)))
    {
        output::say(format_args!(
            "the record of '{name}' is damaged: {damage}; the next claim sets it aside"
        ));
    }
    match args.get("max-age") {
        Some(max_age) if !is_healthy(&statuses, max_age) => Ok(1),
        // The metrics report an unreadable lease, and a failure would keep them all from being published.
        _ if unreadable.is_empty() || args.flag("prometheus") => Ok(0),
        _ => Ok(ERROR),
    }
}

fn is_healthy(statuses: &[Status], max_age: Duration) -> bool {
    let stale: Vec<_> = statuses.iter().filter(|status| !status.is_fresh(max_age)).collect();
    for status in &stale {
        let last = status
            .last_success
            .max(status.last_fresh)
            .map_or("never".into(), |time| relative(time, status.read_at));
        output::say(format_args!(
            "'{}' has not succeeded within {}; last success: {last}",
            status.name,
            format_duration(max_age)
        ));
    }
    if statuses.is_empty() {
        output::say("nothing in this store has succeeded");
    }
    stale.is_empty() && !statuses.is_empty()
}

fn failed_items(args: &Args) -> Outcome {
    let items = Lease::failed_items(&args.lease()?)?;
    let end = if args.flag("null") { 0 } else { b'\n' };
    let text = |key| String::from_utf8_lossy(key);
    if args.flag("json") {
        let items: Vec<_> = items
            .iter()
            .map(|item| serde_json::json!({ "item": text(&item.key), "reason": item.reason }))
            .collect();
        output::show(output::json(&items)?)?;
    } else if table::is_terminal() {
        output::show(table::render(
            &items
                .iter()
                .map(|item| vec![Cell::plain(text(&item.key)), Cell::new(&item.reason, Tone::Bad)])
                .collect::<Vec<_>>(),
        ))?;
    } else if items.iter().any(|item| item.key.contains(&end)) {
        return Err(crate::Failure::Other(
            "a failed item has a newline in it, and would be read back as two; pass -0".into(),
        ));
    } else {
        output::show(
            items.iter().flat_map(|item| item.key.iter().copied().chain([end])).collect::<Vec<_>>(),
        )?;
    }
    Ok(0)
}

fn state(status: &Status) -> Cell {
    match status.state {
        _ if status.damage.is_some() => {
            Cell::new(format_args!("{} (damaged)", status.state.as_str()), Tone::Bad)
        }
        State::Free => Cell::plain("free"),
        State::Held => Cell::new("held", Tone::Notable),
        state => Cell::new(state.as_str(), Tone::Bad),
    }
}

fn holder(holder: &HolderInfo, now: Timestamp) -> String {
    let who = match holder.pid {
        Some(pid) => format!("{} (pid {pid})", holder.program.as_deref().unwrap_or("a process")),
        None => format!("id {}", holder.id),
    };
    let label = holder.label.as_ref().map_or(String::new(), |label| format!(" \"{label}\""));
    format!("{who}{label} for {}", age(holder.since, now))
}

fn mode(mode: Mode) -> String {
    match mode {
        Mode::Exclusive => "exclusive".into(),
        Mode::Shared => "shared".into(),
        Mode::Slots(slots) => format!("one of {slots} slots"),
    }
}

fn last_run(status: &Status) -> Cell {
    let describe =
        |run| format!("{} {}", table::outcome(run), relative(run.finished, status.read_at));
    status
        .last_run
        .as_ref()
        .map_or_else(|| Cell::plain("-"), |run| Cell::new(describe(run), Tone::of(run.outcome)))
}

fn sweep(Progress { state, total, done, failed, .. }: Progress) -> String {
    format!("{state} {done}/{total}, {failed} failed")
}

fn overview(statuses: &[Status], unreadable: &[String]) -> String {
    if statuses.is_empty() && unreadable.is_empty() {
        return "no leases\n".into();
    }
    let mut rows = vec![table::headings(&[
        "NAME",
        "STATE",
        "HOLDER",
        "WAITING",
        "SKIPS",
        "LAST RUN",
        "LAST SUCCESS",
    ])];
    if statuses.iter().any(|status| status.sweep.is_some()) {
        rows[0].extend(table::headings(&["SWEEP"]));
    }
    for status in statuses {
        let others = if let more @ 2.. = status.holders.len() {
            format!(" and {} more", more - 1)
        } else {
            String::new()
        };
        rows.push(vec![
            Cell::plain(&status.name),
            state(status),
            Cell::maybe(
                status.holders.first().map(|first| holder(first, status.read_at) + &others),
            ),
            Cell::plain(status.waiters.len()),
            Cell::plain(status.busy_skips),
            last_run(status),
            Cell::maybe(status.last_success.map(|time| relative(time, status.read_at))),
            Cell::plain(status.sweep.map(sweep).unwrap_or_default()),
        ]);
    }
    rows.extend(
        unreadable.iter().map(|name| vec![Cell::plain(name), Cell::new("unreadable", Tone::Bad)]),
    );
    table::render(&rows)
}

fn in_full(status: &Status, store: &str) -> String {
    let now = status.read_at;
    let moment = |time: Timestamp| format!("{} ({time:.0})", relative(time, now));
    let mut rows = vec![("name", Cell::plain(&status.name)), ("state", state(status))];
    for it in &status.holders {
        let expiry = it.expires.map_or("no TTL".into(), |time| {
            format!("{} {}", if time > now { "expires" } else { "expired" }, relative(time, now))
        });
        let host = it.host.as_ref().map_or(String::new(), |host| format!(", on {host}"));
        rows.push((
            "holder",
            Cell::plain(format_args!("{}, {}, {expiry}{host}", holder(it, now), mode(it.mode))),
        ));
        rows.push(("", Cell::plain(format_args!("id {}, fence {}", it.id, it.fence))));
    }
    for it in &status.waiters {
        rows.push((
            "waiter",
            Cell::plain(format_args!(
                "pid {} for {}, {}, priority {}",
                it.pid,
                age(it.since, now),
                mode(it.mode),
                it.priority
            )),
        ));
    }
    rows.push((
        "busy skips",
        Cell::plain(format_args!("{} since the last grant", status.busy_skips)),
    ));
    rows.push(("last run", last_run(status)));
    rows.push(("last success", Cell::plain(status.last_success.map_or("never".into(), moment))));
    rows.extend(status.last_fresh.map(|time| ("found fresh", Cell::plain(moment(time)))));
    rows.extend(status.value_obtained.map(|time| ("value obtained", Cell::plain(moment(time)))));
    rows.extend(status.sweep.map(|progress| ("sweep", Cell::plain(sweep(progress)))));
    rows.push(("store", Cell::plain(store)));
    table::render(
        &rows
            .into_iter()
            .map(|(name, cell)| vec![Cell::new(name, Tone::Heading), cell])
            .collect::<Vec<_>>(),
    )
}
