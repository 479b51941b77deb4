//! What is done to the contenders and to their files.

use std::fs;
use std::os::fd::OwnedFd;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use rustix::process::{Pid, PidfdFlags, Signal};

use crate::arena::{Arena, Rules, Settings};
use crate::dice::Dice;
use crate::support::Process;

/// Long enough for a TTL to run out and for a contender to stop the job, and far shorter than the
/// silence after which a store between hosts gives a holder up.
const LONG_FREEZE: Duration = Duration::from_millis(400);
const SHORT_FREEZE: Duration = Duration::from_millis(10);

/// Spreads the run's faults evenly over its grants.
pub fn sabotage(arena: &Arena<'_>, mut dice: Dice) {
    let Settings { grants, faults, .. } = arena.settings;
    while !arena.is_over() {
        dice.dawdle(Duration::from_millis(4));
        if arena.faults.load(Relaxed) * grants >= arena.grants.load(Relaxed) * faults {
            continue;
        }
        let fault = if !arena.sandbox.is_remote() && dice.one_in(3) {
            let lease = dice.pick(&[Rules::Calm, Rules::Rough]).lease(&arena.name);
            damage(&arena.sandbox.lease_folder(&lease), &mut dice)
        } else {
            // Few contenders have a job at any moment, so half of the blows seek one out.
            let needs_job = dice.one_in(2);
            let seats = arena.seats.iter().cycle().skip(dice.below(arena.seats.len()));
            seats.take(arena.seats.len()).find_map(|seat| {
                let seat = seat.try_lock().ok()?;
                let job = job_of(seat.as_ref()?, arena.sandbox.is_remote());
                (job.is_some() || !needs_job).then(|| strike(seat.as_ref()?, job, &mut dice))?
            })
        };
        if let Some(fault) = fault {
            arena.faults.fetch_add(1, Relaxed);
            arena.log.say(format_args!("note faults: {fault}"));
            arena.log.say("note faults");
        }
    }
}

/// Returns what it did, if anything.
fn strike(process: &Process, job: Option<OwnedFd>, dice: &mut Dice) -> Option<&'static str> {
    let (signal, names) = *dice.pick(&[
        (Signal::KILL, ["killed a contender", "killed a job", "killed a tree"]),
        (Signal::TERM, ["sent TERM to a contender", "sent TERM to a job", "sent TERM to a tree"]),
        (Signal::STOP, ["froze a contender", "froze a job", "froze a tree"]),
    ]);
    let job = job.filter(|_| dice.one_in(3));
    let target = if job.is_some() { 1 } else { *dice.pick(&[0, 2]) };
    match (job, target) {
        (Some(job), _) => rustix::process::pidfd_send_signal(job, signal).ok()?,
        (None, 0) => process.signal(signal),
        (None, _) => process.signal_group(signal),
    }
    if signal == Signal::STOP {
        let most = if dice.one_in(5) { LONG_FREEZE } else { SHORT_FREEZE };
        dice.dawdle(most);
        process.signal_group(Signal::CONT);
    }
    Some(names[target])
}

/// A handle on a contender's command, which cannot come to mean another process. A keeper is the
/// child before it.
fn job_of(process: &Process, has_keeper: bool) -> Option<OwnedFd> {
    let children =
        fs::read_to_string(format!("/proc/{0}/task/{0}/children", process.pid())).ok()?;
    let job = Pid::from_raw(children.split(' ').nth(has_keeper.into())?.parse().ok()?)?;
    let handle = rustix::process::pidfd_open(job, PidfdFlags::empty()).ok()?;
    (rustix::process::getpgid(Some(job)) == Ok(Pid::from_child(&process.child))).then_some(handle)
}

/// Harms any file but the value and its drafts, whose loss nothing could make good.
fn damage(folder: &Path, dice: &mut Dice) -> Option<&'static str> {
    let entries = fs::read_dir(folder).ok()?.flatten();
    let spared = |entry: &fs::DirEntry| entry.file_name().to_string_lossy().contains("value");
    let files: Vec<_> = entries.filter(|entry| !spared(entry)).map(|entry| entry.path()).collect();
    let record = folder.join("record.json");
    let open = || fs::File::options().write(true).custom_flags(libc::O_NONBLOCK).open(&record).ok();
    match dice.below(6) {
        _ if files.is_empty() => None,
        0 => fs::remove_file(&record).ok().map(|()| "deleted the record"),
        1 => fs::remove_file(dice.pick(&files)).ok().map(|()| "deleted some file"),
        2 => {
            files.iter().for_each(|file| _ = fs::remove_file(file));
            Some("deleted every file")
        }
        3 => open()?.set_len(0).ok().map(|()| "emptied the record"),
        4 => open()?.set_len(dice.below(300) as u64).ok().map(|()| "cut the record short"),
        _ => {
            let garbled = open()?.write_all_at(&[0xff; 16], dice.below(300) as u64);
            garbled.ok().map(|()| "garbled the record")
        }
    }
}
