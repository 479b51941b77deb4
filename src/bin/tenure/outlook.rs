//! When a lease's work will run and what is wrong with it, in words.

use tenure::command_support::{age, relative};
use tenure::{Delay, ScheduleInfo, State, Status, Timestamp, format_duration};

pub fn schedule(schedule: &ScheduleInfo) -> String {
    let every = schedule.every.as_deref().map(|every| match every {
        "boot" => "once a boot".into(),
        _ if tenure::parse_duration(every).is_ok() => format!("every {every}"),
        _ => schedule.zone.as_ref().map_or(every.into(), |zone| format!("{every} in {zone}")),
    });
    let key = schedule.has_key.then(|| "when its key changes".to_owned());
    let when = every.into_iter().chain(key).collect::<Vec<_>>().join(", and ");
    let within = schedule.within.map(|limit| format!("within {}", format_duration(limit)));
    let after = (!schedule.after.is_empty()).then(|| format!("after {}", names(&schedule.after)));
    let splay = (!schedule.splay.is_zero())
        .then(|| format!("with a splay of {}", format_duration(schedule.splay)));
    let parts = [Some(when), within, after, splay].into_iter().flatten();
    parts.filter(|part| !part.is_empty()).collect::<Vec<_>>().join(", ")
}

fn names(names: &[String]) -> String {
    format!("'{}'", names.join("' and '"))
}

/// `now`, `in 3h 5m`, or what else the work waits for, if anything is known.
pub fn next_due(status: &Status) -> Option<String> {
    match status.next_due {
        Some(time) if time > status.read_at => Some(relative(time, status.read_at)),
        Some(_) => Some("now".into()),
        None if status.delays.contains(&Delay::Done) => Some(
            if status.schedule.as_ref()?.every.is_some() { "next boot" } else { "new key" }.into(),
        ),
        None if !status.awaits.is_empty() => Some(format!("after {}", names(&status.awaits))),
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
        Delay::BackoffUntilBoot => {
            Some("it is backing off after a failure, until the next boot".into())
        }
        Delay::UnmetSince(time) => Some(format!(
            "its --if has not succeeded at any call for {}",
            age(*time, status.read_at)
        )),
        Delay::UpstreamBusy => Some("a lease that it follows is busy or disabled".into()),
        _ => None,
    });
    let awaits = status.awaits.iter().map(|name| format!("it waits for a new success of '{name}'"));
    let disabled = status.holds.iter().map(|it| format!("it is {}", it.describe(status.read_at)));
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
    disabled.chain(delays).chain(awaits).chain(busy).collect()
}

fn awaited(schedule: &ScheduleInfo) -> &'static str {
    match (&schedule.every, schedule.has_key) {
        (Some(_), true) => "the next boot, or until its key changes",
        (Some(_), false) => "the next boot",
        (None, _) => "its key changes",
    }
}
