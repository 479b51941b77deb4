//! What is done to the contenders and to their files.

use std::fs;
use std::io::{Seek, SeekFrom, Write};
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crate::arena::{Arena, Rules, Settings};
use crate::dice::Dice;
use crate::support::os::Member;
use crate::support::{Blow, Process};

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
                let job = seat.as_ref()?.tree.job(arena.sandbox.is_remote());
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
pub fn strike(process: &Process, job: Option<Member>, dice: &mut Dice) -> Option<&'static str> {
    let (blow, names) = *dice.pick(&[
        (Blow::Kill, ["killed a contender", "killed a job", "killed a tree"]),
        (Blow::Interrupt, ["interrupted a contender", "interrupted a job", "interrupted a tree"]),
        (Blow::Freeze, ["froze a contender", "froze a job", "froze a tree"]),
    ]);
    let job = job.filter(|_| dice.one_in(3));
    let target = if job.is_some() { 1 } else { *dice.pick(&[0, 2]) };
    let deal = |blow| {
        match (&job, target) {
            (Some(job), _) => return job.strike(blow),
            (None, 0) => process.strike(blow),
            (None, _) => process.tree.strike(blow),
        }
        true
    };
    if !deal(blow) {
        return None;
    }
    if blow == Blow::Freeze {
        let most = if dice.one_in(5) { LONG_FREEZE } else { SHORT_FREEZE };
        dice.dawdle(most);
        deal(Blow::Thaw);
        // A `tenure` may have stopped along with its job.
        process.tree.strike(Blow::Thaw);
    }
    Some(names[target])
}

/// Harms any file but the value and its drafts, whose loss nothing could make good.
fn damage(folder: &Path, dice: &mut Dice) -> Option<&'static str> {
    let entries = fs::read_dir(folder).ok()?.flatten();
    let spared = |entry: &fs::DirEntry| entry.file_name().to_string_lossy().contains("value");
    let files: Vec<_> = entries.filter(|entry| !spared(entry)).map(|entry| entry.path()).collect();
    let record = folder.join("record.json");
    let open = || fs::File::options().write(true).open(&record).ok();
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
            let mut record = open()?;
            record.seek(SeekFrom::Start(dice.below(300) as u64)).ok()?;
            record.write_all(&[0xff; 16]).ok().map(|()| "garbled the record")
        }
    }
}
