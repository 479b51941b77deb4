//! What `tenure status` shows to people.

use tenure::command_support::{age, ended, relative};
use tenure::{
    HolderInfo, Mode, Problem, Progress, State, Status, Timestamp, command_support, printable,
};

use crate::outlook;
use crate::table::{self, Cell, Tone};

/// How much of a label the table shows.
const LABEL_WIDTH: usize = 24;

fn state(status: &Status) -> Cell {
    match status.state {
        _ if status.damage.is_some() => {
            Cell::new(format_args!("{} (damaged)", status.state.as_str()), Tone::Bad)
        }
        State::Free if status.disabled.is_some() => Cell::new("disabled", Tone::Notable),
        State::Free => Cell::plain("free"),
        State::Held => Cell::new("held", Tone::Notable),
        state => Cell::new(state.as_str(), Tone::Bad),
    }
}

/// Its label is cut to `width` characters.
fn holder(holder: &HolderInfo, now: Timestamp, width: usize) -> String {
    let program = holder.program.as_deref().unwrap_or("a process");
    let who = match (holder.orphans.as_deref(), holder.pid) {
        (Some([]), _) => format!("an unseen process, left by {program}"),
        (Some([only]), _) => format!("{only}, left by {program}"),
        (Some([first, rest @ ..]), _) => {
            format!("{first} and {} more, left by {program}", rest.len())
        }
        (None, Some(pid)) => format!("{program} (pid {pid})"),
        (None, None) => format!("id {}", holder.id),
    };
    let label = holder
        .label
        .as_ref()
        .map_or(String::new(), |label| format!(" \"{}\"", shorten(label, width)));
    format!("{who}{label} for {}", age(holder.since, now))
}

fn shorten(text: &str, width: usize) -> String {
    text.char_indices().nth(width).map_or(text.into(), |(end, _)| format!("{}...", &text[..end]))
}

fn mode(mode: Mode) -> String {
    match mode {
        Mode::Shared => "shared".into(),
        Mode::Slots(slots) => format!("one of {slots} slots"),
        Mode::Worker => "a worker of the sweep".into(),
        _ => "exclusive".into(),
    }
}

fn last_run(status: &Status) -> Cell {
    let Some(run) = &status.last_run else { return Cell::plain("-") };
    let text = format!("{} {}", table::outcome(run), ended(run, status.read_at));
    Cell::new(text, Tone::of(run.outcome))
}

fn sweep(status: &Status) -> Option<String> {
    let Progress { state, total, done, failed, .. } = status.sweep?;
    let workers = match status.holders.iter().filter(|it| it.mode == Mode::Worker).count() {
        0 => String::new(),
        1 => ", 1 worker".into(),
        many => format!(", {many} workers"),
    };
    Some(format!("{state} {done}/{total}, {failed} failed{workers}"))
}

/// What only some leases have to show, for lines under their rows.
fn notes(status: &Status) -> Vec<String> {
    let now = status.read_at;
    let counted = |count: u64, what: &str| (count > 0).then(|| format!("{count} {what}"));
    let held = status.holders.first().map(|first| {
        let others = counted(status.holders.len() as u64 - 1, "more");
        let others = others.map_or(String::new(), |others| format!(" and {others}"));
        format!("held by {}{others}", holder(first, now, LABEL_WIDTH))
    });
    let crowd = [
        held,
        counted(status.waiters.len() as u64, "waiting"),
        counted(status.busy_skips, "turned away"),
    ];
    let is_noted = |problem: &&Problem| match problem {
        // A later run by hand, or a pause, is the row's last run.
        Problem::Failed { .. } => status.last_job != status.last_run,
        other => **other == Problem::Dangling,
    };
    let crowd = crowd.into_iter().flatten().collect::<Vec<_>>().join(", ");
    let mut notes = if crowd.is_empty() { Vec::new() } else { vec![crowd] };
    for problem in status.problems.iter().filter(is_noted) {
        notes.push(format!("it {}", command_support::problem(*problem, status)));
    }
    notes.extend(sweep(status).map(|progress| format!("sweep {progress}")));
    notes.extend(status.value_expires.map(|time| format!("its value {}", expiry(time, now))));
    notes.extend(status.holds.iter().map(|hold| hold.describe(now).to_string()));
    notes
}

fn expiry(time: Timestamp, now: Timestamp) -> String {
    format!("{} {}", if time > now { "expires" } else { "expired" }, relative(time, now))
}

/// A row for each lease. `unreadable` names those that have no status.
pub fn overview(statuses: &[Status], unreadable: &[String], store: &str) -> String {
    let footer = format!("store: {}\n", printable(store));
    if statuses.is_empty() && unreadable.is_empty() {
        return format!("no leases\n{footer}");
    }
    let mut rows = vec![table::headings(&["NAME", "STATE", "LAST RUN", "LAST SUCCESS", "DUE"])];
    for status in statuses {
        let is_overdue = status.problems.iter().any(|it| matches!(it, Problem::Overdue { .. }));
        rows.push(vec![
            Cell::plain(&status.name),
            state(status),
            last_run(status),
            Cell::maybe(status.last_success.map(|time| relative(time, status.read_at))),
            match is_overdue {
                true => Cell::new("overdue", Tone::Bad),
                false => Cell::maybe(outlook::next_due(status)),
            },
        ]);
        rows.extend(notes(status).into_iter().map(|note| vec![Cell::plain(note)]));
    }
    rows.extend(
        unreadable.iter().map(|name| vec![Cell::plain(name), Cell::new("unreadable", Tone::Bad)]),
    );
    table::render(&rows) + &footer
}

/// One lease, a fact to a line.
pub fn in_full(status: &Status, store: &str) -> String {
    let now = status.read_at;
    let moment = |time: Timestamp| format!("{} ({time:.0})", relative(time, now));
    let mut rows = vec![("name", Cell::plain(&status.name)), ("state", state(status))];
    for problem in &status.problems {
        let text = format_args!("it {}", command_support::problem(*problem, status));
        rows.push(("problem", Cell::new(text, Tone::Bad)));
    }
    rows.extend(
        status.schedule.as_ref().map(|it| ("schedule", Cell::plain(outlook::schedule(it)))),
    );
    let due_later = status.next_due.filter(|time| *time > now).map(moment);
    rows.extend(due_later.or(outlook::next_due(status)).map(|due| ("next due", Cell::plain(due))));
    for reason in outlook::hindrances(status) {
        rows.push(("will not run", Cell::new(reason, Tone::Notable)));
    }
    for it in &status.holders {
        let expiry = it.expires.map_or("no TTL".into(), |time| expiry(time, now));
        let host = it.host.as_ref().map_or(String::new(), |host| format!(", on {host}"));
        let slot = it.slot.map_or(String::new(), |slot| format!(" (number {slot})"));
        rows.push(("holder", Cell::plain(holder(it, now, usize::MAX))));
        rows.push(("", Cell::plain(format_args!("{}{slot}, {expiry}{host}", mode(it.mode)))));
        // A detached holder has been named by its id already.
        let id = it.pid.map_or(String::new(), |_| format!("id {}, ", it.id));
        rows.push(("", Cell::plain(format_args!("{id}fence {}", it.fence))));
        rows.extend(it.orphans.iter().flatten().map(|orphan| ("orphan", Cell::plain(orphan))));
    }
    for it in &status.waiters {
        let (waited, mode) = (age(it.since, now), mode(it.mode));
        let text = format!("pid {} for {waited}, {mode}, priority {}", it.pid, it.priority);
        rows.push(("waiter", Cell::plain(text)));
    }
    let skips = format!("{} since the last grant", status.busy_skips);
    rows.push(("busy skips", Cell::plain(skips)));
    rows.push(("last run", last_run(status)));
    rows.push(("last success", Cell::plain(status.last_success.map_or("never".into(), moment))));
    rows.extend(status.last_fresh.map(|time| ("found fresh", Cell::plain(moment(time)))));
    rows.extend(status.value_obtained.map(|time| ("value obtained", Cell::plain(moment(time)))));
    rows.extend(status.value_expires.map(|time| ("value expires", Cell::plain(moment(time)))));
    rows.extend(sweep(status).map(|progress| ("sweep", Cell::plain(progress))));
    rows.push(("store", Cell::plain(store)));
    let rows = rows.into_iter().map(|(name, cell)| vec![Cell::new(name, Tone::Heading), cell]);
    table::render(&rows.collect::<Vec<_>>())
}
