//! What is wrong with a lease, in words for a person. `status` and alerts share them.

use jiff::Timestamp;

use super::outlook::Problem;
use super::status::Status;
use crate::core::{Outcome, Run, format_duration, printable};
use crate::lease::Lease;

/// How many lines of a failed run `status` shows, and how many characters of each.
const LAST_LINES: usize = 10;
const LINE_LENGTH: usize = 200;

/// How long before `now` something began.
pub fn age(time: Timestamp, now: Timestamp) -> String {
    format_duration(now.duration_since(time).try_into().unwrap_or_default())
}

/// `3m 5s ago`, or `in 3m 5s`.
pub fn relative(time: Timestamp, now: Timestamp) -> String {
    if time > now { format!("in {}", age(now, time)) } else { format!("{} ago", age(time, now)) }
}

/// When a run ended, in words that follow its outcome. Nobody saw a crash happen.
pub fn ended(run: &Run, now: Timestamp) -> String {
    match run.outcome {
        Outcome::Crashed => format!("(began {}, end unknown)", relative(run.started, now)),
        _ => relative(run.finished, now),
    }
}

/// A problem in words that follow the lease's name.
pub fn problem(problem: Problem, status: &Status) -> String {
    match problem {
        Problem::Failed { outcome, exit_code } => {
            let code = exit_code.map_or(String::new(), |code| format!(" (exit {code})"));
            let when = status.last_job.as_ref().map(|run| ended(run, status.read_at));
            let how = if outcome == Outcome::Killed { "was " } else { "" };
            let is_mended = status.sweep.is_some_and(|it| it.failed == 0 && it.done == it.total)
                && status.last_run.as_ref().is_some_and(|run| run.outcome.is_success());
            let fence = |run: &Option<Run>| run.as_ref().map(|run| run.fence);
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
        Problem::Damaged => "is damaged".into(),
        Problem::Disabled { since } => {
            format!("is disabled: it has been for {}, with no end", age(since, status.read_at))
        }
        Problem::Dangling => format!(
            "is dangling: it follows '{}', which has never been used",
            status.unknown.join("' and '")
        ),
    }
}

/// What `status` ends with if the last run failed and kept a log that this user may read.
pub fn last_lines(lease: &Lease, status: &Status) -> Option<String> {
    let fence = status.last_job.as_ref().filter(|run| !run.outcome.is_success())?.fence;
    let mut log =
        lease.logs().ok()?.into_iter().find(|it| it.fence() == fence && it.has_failed())?;
    let bytes = log.read().ok()?;
    let text = String::from_utf8_lossy(&bytes);
    let lines: Vec<_> = text.trim_end().lines().rev().take(LAST_LINES).map(shown).collect();
    let heading = "\nThe last lines of its output ('tenure log' shows all):\n".to_owned();
    (!lines.is_empty()).then(|| lines.iter().rev().fold(heading, |all, line| all + line))
}

/// The end of a long line is kept, since that is where a progress bar leaves its error.
fn shown(line: &str) -> String {
    let start = line.char_indices().nth_back(LINE_LENGTH - 1).map_or(0, |(index, _)| index);
    format!("  {}{}\n", if start > 0 { "..." } else { "" }, printable(&line[start..]))
}
