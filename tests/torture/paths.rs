//! Builders in two stores and in none, readers and collectors share a cache while they are killed,
//! interrupted and frozen. The witness knows only the files.
//!
//! A build is a folder of three files, or a file of three lines. Each has the build's *stamp*: its key,
//! and an id that no other build has.
//!
//! | Violation | How it shows |
//! |---|---|
//! | Half made | An onlooker reads one part of a build twice, and between those finds another missing or different. The folder that is built in place is exempt. |
//! | Wrong key | A call succeeds, though one build under another key was there from before it until after it. |
//! | Change under a guard | What a guard's holder reads is not whole, has another key, or differs at a second look. |
//! | Wedge | A contender does not end within 60 s, or a folder cannot be built when the run is over. |
//! | Leftover | Anything but the paths and their records outlasts `clean` at the end. |
//!
//! On Windows an open file would keep a path from being replaced, so the first two are left out.
//! `TORTURE_GRANTS` is here the number of calls to start.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{fs, io, thread};

use tenure::{CacheEntry, ErrorKind, RunError, Store};

use crate::arena::{Log, Settings};
use crate::dice::Dice;
use crate::faults::strike;
use crate::library::TTL;
use crate::support::{DEADLINE, INTERRUPTED, KILLED, Sandbox, Spawn, role, wait_until};

const RENAMED: [&str; 2] = ["one", "two"];
const IN_PLACE: &str = "in-place";
const OUTPUT: &str = "output";
const FOLDERS: [&str; 3] = [RENAMED[0], RENAMED[1], IN_PLACE];
const PARTS: [&str; 3] = ["a", "b", "c"];
const KEYS: [&str; 4] = ["1", "1", "2", "3"];
const STORES: [&str; 2] = ["store", "second-store"];

const SEATS: usize = 8;
/// How many calls a user of the library makes.
const ROUNDS: usize = 10;
const PAUSE: Duration = Duration::from_millis(3);
/// The exit code of a build that fails on purpose.
const FAILED: i32 = 3;

const MAKE: &str = r#"mkdir "$TENURE_OUTPUT" || exit; echo $STAMP >"$TENURE_OUTPUT/a"; $PAUSE
    echo $STAMP >"$TENURE_OUTPUT/b"; $MISHAP; echo $STAMP >"$TENURE_OUTPUT/c""#;
const PRINT: &str = "echo $STAMP; $PAUSE; echo $STAMP; $MISHAP; echo $STAMP";

/// The stamp of each part of what is at `path`.
fn parts(path: &Path) -> [Option<String>; 3] {
    if path.ends_with(OUTPUT) {
        let text = fs::read_to_string(path).unwrap_or_default();
        return [0, 1, 2].map(|line| text.lines().nth(line).map(String::from));
    }
    PARTS.map(|part| Some(fs::read_to_string(path.join(part)).ok()?.strip_suffix('\n')?.into()))
}

/// The stamp of what is at `path`, if that is whole.
fn stamp_at(path: &Path) -> Option<String> {
    let [a, b, c] = parts(path);
    (a == b && b == c).then_some(a)?
}

fn has_key(stamp: &str, key: &str) -> bool {
    stamp.split('-').next() == Some(key)
}

/// Whether two looks at a path prove that it was half made. A build never comes back once it has gone,
/// so between two sights of one part, all the others must have been there.
fn is_half_made(looks: [[Option<String>; 3]; 2]) -> bool {
    let mut spans = looks.as_flattened().windows(PARTS.len() + 1);
    spans.any(|span| {
        span[0].is_some() && span.last() == span.first() && span.iter().any(|it| *it != span[0])
    })
}

/// Makes a call that takes no guard, and that says whether `path` has been made under `key`. It has not
/// if one build under another was there throughout.
fn witness_call(log: &Log, path: &Path, key: &str, call: impl FnOnce() -> bool) {
    // On Windows, a file that the witness had open could not be replaced.
    let look = || cfg!(unix).then(|| stamp_at(path)).flatten();
    let before = look();
    if call() && before.as_ref().is_some_and(|it| !has_key(it, key)) && look() == before {
        log.say(format_args!("VIOLATION wrong key: {path:?} stayed {before:?} for {key}"));
    }
}

/// A process that builds, reads and collects through the library. `role` is its id and a seed.
fn use_library(role: &str) {
    let (id, seed) = role.split_once(' ').unwrap();
    let (log, mut dice) = (Log::open("log"), Dice(seed.parse().unwrap()));
    for round in 0..ROUNDS {
        let (name, key) = (*dice.pick(&FOLDERS), *dice.pick(&KEYS));
        let (path, mut own_dice) = (Path::new("cache").join(name), Dice(dice.roll()));
        let mut build = |new: &Path| {
            log.say("builds begun through the library");
            fs::create_dir(new)?;
            PARTS.iter().try_for_each(|part| {
                own_dice.dawdle(PAUSE / 3);
                fs::write(new.join(part), format!("{key}-{id}.{round}\n"))?;
                if own_dice.one_in(30) { Err(io::ErrorKind::Interrupted.into()) } else { Ok(()) }
            })
        };
        let entry = CacheEntry::at(&path).key(key);
        let entry = if name == IN_PLACE { entry.in_place() } else { entry };
        match dice.below(10) {
            0 => match entry.try_remove() {
                Ok(true) => log.say("removals"),
                Ok(false) => log.say("removals refused"),
                Err(error) => log.say(format_args!("VIOLATION error in try_remove: {error}")),
            },
            1 => match CacheEntry::clean("cache") {
                Ok(()) => log.say("cleanings"),
                Err(error) => log.say(format_args!("VIOLATION error in clean: {error}")),
            },
            2..5 => witness_call(&log, &path, key, || {
                let request =
                    Store::open(dice.pick(&STORES)).unwrap().lease(name).unwrap().request();
                // Nothing can keep a closure from writing on in place once its TTL is up.
                let task = match (name, dice.one_in(3)) {
                    (IN_PLACE, _) => request.once().in_place(),
                    (_, true) => request.ttl(TTL).once(),
                    (_, false) => request.once(),
                };
                unless_expected(&log, task.key(key).ensure(&path, |new, _| build(new))).is_some()
            }),
            _ => {
                let Some(guard) = unless_expected(&log, entry.ensure(build)) else { continue };
                let first = stamp_at(&guard);
                dice.dawdle(PAUSE);
                let last = stamp_at(&guard);
                if first != last || !first.as_ref().is_some_and(|it| has_key(it, key)) {
                    let seen = format!("{name} was {first:?} and then {last:?} for {key}");
                    log.say(format_args!("VIOLATION under a guard: {seen}"));
                }
                log.say("guards");
            }
        }
    }
}

/// Logs an error, unless it is one that a fault may cause.
fn unless_expected<T>(log: &Log, result: Result<T, RunError<io::Error>>) -> Option<T> {
    use ErrorKind::{LeaderFailed, Lost, TimedOut};
    match result {
        Ok(value) => return Some(value),
        Err(RunError::Work(cause)) if cause.kind() == io::ErrorKind::Interrupted => {}
        Err(RunError::Lease(error)) if matches!(error.kind(), Lost(_)) => log.say("leases lost"),
        Err(RunError::Lease(error)) if matches!(error.kind(), LeaderFailed { .. } | TimedOut) => {}
        Err(error) => log.say(format_args!("VIOLATION error: {error:?}")),
    }
    None
}

/// Runs `command` to its end, perhaps under a fault, and returns whether it succeeded.
fn expose(log: &Log, command: &mut Command, dice: &mut Dice) -> bool {
    let (mut process, mut fault) = (command.start(), None);
    if dice.one_in(2) {
        let most = Duration::from_millis(*dice.pick(&[20, 60, 200]));
        if dice.one_in(2) {
            dice.dawdle(most);
        } else {
            // A job is a small part of a command's life, so half of the blows wait for one.
            let mut has_begun = || !process.is_running() || process.tree.job(false).is_some();
            let until = Instant::now() + most;
            while !has_begun() && Instant::now() < until {
                dice.dawdle(PAUSE);
            }
        }
        // Until it is reaped, which only this thread does, its id is its own.
        if process.is_running() {
            fault = strike(&process, process.tree.job(false), dice).inspect(|it| log.say(it));
        }
    }
    wait_until(&format!("the end of {command:?}, after {fault:?}"), || !process.is_running());
    let done = process.finish();
    match done.code() {
        0 | FAILED | KILLED | INTERRUPTED => {}
        1 if done.stderr.contains("that this call waited for failed") => {}
        // The child that was taken for the job was the one that starts the copying.
        125 if fault == Some("killed a job") && done.stderr.contains("write the output") => {}
        75 | 124 => log.say("leases lost"),
        code => log.say(format_args!("VIOLATION exit {code} after {fault:?}: {}", done.stderr)),
    }
    done.code() == 0
}

/// Starts one contender and waits for it. Returns how many calls that was to make.
fn contend(sandbox: &Sandbox, log: &Log, id: &str, dice: &mut Dice) -> usize {
    if dice.one_in(3) {
        expose(log, &mut sandbox.child(&format!("{id} {}", dice.roll())), dice);
        return ROUNDS;
    }
    let name = *dice.pick(&[RENAMED[0], RENAMED[1], IN_PLACE, OUTPUT]);
    let key = if name == OUTPUT { id } else { dice.pick(&KEYS) };
    let ttl = dice.pick(&["", "--ttl 100ms"]);
    let (words, script) = match name {
        OUTPUT => (format!("run {name} --wait --output cache/{name} {ttl}"), PRINT),
        IN_PLACE => {
            (format!("once {name} --makes cache/{name} --key {key} --in-place {ttl}"), MAKE)
        }
        _ => (format!("once {name} --makes cache/{name} --key {key} {ttl}"), MAKE),
    };
    let mut command = sandbox.job(&format!("{words} --grace 20ms"), script);
    command.env("TENURE_STORE", sandbox.path(dice.pick(&STORES)));
    command.env("STAMP", format!("{key}-{id}")).env("PAUSE", dice.pick(&[":", "sleep 0.003"]));
    command.env("MISHAP", if dice.one_in(10) { "exit 3" } else { ":" });
    witness_call(log, &sandbox.path("cache").join(name), key, || expose(log, &mut command, dice));
    log.say("commands");
    1
}

/// Looks at the paths as one who does not ask would.
fn look_on(sandbox: &Sandbox, log: &Log) {
    for name in RENAMED.into_iter().chain([OUTPUT]) {
        let path = sandbox.path("cache").join(name);
        let looks = [parts(&path), parts(&path)];
        if is_half_made(looks.clone()) {
            log.say(format_args!("VIOLATION half made: {name} was {looks:?}"));
        }
    }
}

/// Each path can still be made, and nothing else stays once the last orphan has ended.
fn assert_in_good_order(sandbox: &Sandbox) {
    let mut lasting = BTreeSet::from([OUTPUT.to_owned()]);
    for name in FOLDERS {
        let entry = CacheEntry::at(sandbox.path("cache").join(name)).key("last").timeout(DEADLINE);
        let guard = entry.ensure(|new| {
            fs::create_dir(new)?;
            PARTS.iter().try_for_each(|part| fs::write(new.join(part), "last\n"))
        });
        assert_eq!(stamp_at(&guard.unwrap()).as_deref(), Some("last"));
        lasting.extend([name.into(), format!(".{name}.tenure")]);
    }
    let mut reported = BTreeSet::new();
    wait_until("the leftovers to go", || {
        CacheEntry::clean(sandbox.path("cache")).unwrap();
        let names = sandbox.path("cache").read_dir().unwrap().map(|it| it.unwrap().file_name());
        let names: BTreeSet<_> = names.map(|name| name.into_string().unwrap()).collect();
        for name in names.difference(&lasting).filter(|name| reported.insert(name.to_string())) {
            println!("left: {name}");
        }
        names.is_subset(&lasting)
    });
}

#[test]
fn no_fault_shows_half_a_path_or_the_wrong_key_or_changes_one_under_a_guard() {
    if let Some(role) = role() {
        return use_library(&role);
    }
    let Settings { seed, grants: wanted, .. } = Settings::from_environment(1500);
    let (sandbox, calls, mut dice) = (Sandbox::new(), AtomicUsize::new(0), Dice(seed));
    let log = Log::open(sandbox.path("log"));
    fs::create_dir(sandbox.path("cache")).unwrap();
    let sit = |seat, mut dice| {
        for round in (0..).take_while(|_| calls.load(Relaxed) < wanted) {
            let made = contend(&sandbox, &log, &format!("{seat}.{round}"), &mut dice);
            calls.fetch_add(made, Relaxed);
        }
    };
    // A contender's process finds its test by the name of the thread that starts it.
    let named = || thread::Builder::new().name(thread::current().name().unwrap().into());
    thread::scope(|scope| {
        let seats = [(); SEATS].map(|()| Dice(dice.roll())).into_iter().enumerate();
        let seats = seats.map(|(seat, dice)| named().spawn_scoped(scope, move || sit(seat, dice)));
        let seats: Vec<_> = seats.map(Result::unwrap).collect();
        while cfg!(unix) && !seats.iter().all(|seat| seat.is_finished()) {
            look_on(&sandbox, &log);
            dice.dawdle(PAUSE);
        }
    });
    let (log, mut tally) = (sandbox.read("log"), BTreeMap::<_, usize>::new());
    log.lines().for_each(|line| *tally.entry(crate::witness::last_said(line)).or_default() += 1);
    tally.iter().for_each(|(event, count)| println!("{count:7} {event}"));
    assert!(!log.contains("VIOLATION"), "seed {seed}");
    assert_in_good_order(&sandbox);
}

#[test]
fn the_witness_tells_half_a_path_from_one_that_is_replaced_as_it_looks() {
    let look = |stamps: &str| {
        [0, 1, 2].map(|at| Some(stamps[at..=at].to_owned()).filter(|stamp| stamp != "-"))
    };
    for (first, second) in [("xx-", "xx-"), ("--x", "--x"), ("xyx", "x--")] {
        assert!(is_half_made([look(first), look(second)]));
    }
    for (first, second) in [("xxx", "xxx"), ("xx-", "---"), ("-xx", "xyy"), ("---", "---")] {
        assert!(!is_half_made([look(first), look(second)]));
    }
}
