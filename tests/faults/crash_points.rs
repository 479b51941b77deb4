//! A kill, ENOSPC and EIO at each system call that changes the store, and EIO at each that reads it.
//! Afterwards the state is the old or the new one, and the next caller needs no help.
//! The same goes for the calls on a path that is being made.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;
use std::time::Duration;

use tenure::CacheEntry;

use crate::cache::{build, names_in};
use crate::support::{Done, Sandbox, Spawn};
use crate::trace::{Context, can_trace, trace};

const KILLED: i32 = 137;

/// [`at_every_call_on`] the store, which must then be in good order.
fn at_every_call(
    prepare: impl Fn(&Sandbox),
    command: impl Fn(&Sandbox) -> Command,
    check: impl Fn(&Sandbox, &Done),
) {
    at_every_call_on("store", prepare, command, |sandbox, done| {
        check(sandbox, done);
        sandbox.run("run l --shared --wait -- true").exits(0);
        sandbox.assert_tidy("l");
        assert_eq!(sandbox.lease("l").status().unwrap().damage, None);
    });
}

/// Runs `command` on a fresh sandbox once for each fault at each call on `folder`, and has `check`
/// judge it.
fn at_every_call_on(
    folder: &str,
    prepare: impl Fn(&Sandbox),
    command: impl Fn(&Sandbox) -> Command,
    check: impl Fn(&Sandbox, &Done),
) {
    if !can_trace() {
        return;
    }
    let attempt = |options: &str| {
        let sandbox = Sandbox::new();
        prepare(&sandbox);
        let (done, calls) =
            trace(&sandbox, options, command(&sandbox).env("TMPDIR", sandbox.path("")));
        let _context = Context(format!("strace {options}\n{done:#?}"));
        assert!(done.code() != 125 || done.stderr.starts_with("tenure: "));
        check(&sandbox, &done);
        calls
    };
    let (mut tried, mut landed) = (0, 0);
    for call in attempt("").iter().filter(|call| call.touches(folder)) {
        let _context = Context(call.text.clone());
        let faults = ["error=EIO", "error=ENOSPC", "signal=KILL"];
        for fault in &faults[..if call.changes_something() { 3 } else { 1 }] {
            let calls = attempt(&call.injection(fault));
            tried += 1;
            landed += usize::from(calls.get(call.ordinal - 1).is_some_and(|it| it.touches(folder)));
        }
    }
    println!("{landed} faults in {}", std::thread::current().name().unwrap());
    // A call's number can shift with timing, and then its fault meets a neighbour.
    assert!(landed * 2 > tried, "{landed} of {tried}");
}

fn failing_job(words: &str) -> impl Fn(&Sandbox) -> Command {
    move |sandbox| sandbox.job(words, "echo $TENURE_FENCE >fence; exit 7")
}

/// The job ran and has its own exit code, or it did not and that is an error. Then the fence rises.
fn check_run(sandbox: &Sandbox, done: &Done) {
    if done.code() == 7 && !done.stderr.contains("but recording that failed") {
        // A reader's run is only in the history, which a fault may cut short.
        let status = sandbox.lease("l").status().unwrap();
        assert!(status.last_run.map_or(!status.holders.is_empty(), |run| run.exit_code == Some(7)));
    }
    let next = sandbox.job("run l --shared --wait", "echo $TENURE_FENCE").finish().exits(0);
    let fence = sandbox.read("fence").trim().parse::<u64>().ok();
    assert!([KILLED, if fence.is_some() { 7 } else { 125 }].contains(&done.code()));
    assert!(next.stdout.trim().parse().ok() > fence);
}

#[test]
fn the_first_claim_and_release_survive_a_fault_at_any_call() {
    at_every_call(|_| {}, failing_job("run l"), check_run);
}

#[test]
fn a_claim_in_a_shared_store_survives_a_fault_at_any_call() {
    let share = |sandbox: &Sandbox| {
        fs::create_dir(&sandbox.store).unwrap();
        fs::set_permissions(&sandbox.store, fs::Permissions::from_mode(0o2770)).unwrap();
    };
    at_every_call(share, failing_job("run l"), check_run);
}

#[test]
fn a_record_of_many_pages_survives_a_fault_at_any_call() {
    let crowd = |sandbox: &Sandbox| {
        let request = sandbox.lease("l").request().shared().ttl(Duration::from_secs(3600));
        for _ in 0..5 {
            request.clone().label("x".repeat(1000)).acquire_detached(None).unwrap();
        }
    };
    at_every_call(crowd, failing_job("run l --shared"), |sandbox, done| {
        check_run(sandbox, done);
        let holders = sandbox.lease("l").status().unwrap().holders;
        assert_eq!(holders.iter().filter(|holder| holder.pid.is_none()).count(), 5);
    });
}

#[test]
fn the_repair_of_a_damaged_record_survives_a_fault_at_any_call() {
    let damage = |sandbox: &Sandbox| {
        sandbox.lease("l").acquire().unwrap().release().unwrap();
        fs::write(sandbox.lease_folder("l").join("record.json"), "{nonsense").unwrap();
    };
    at_every_call(damage, failing_job("run l"), check_run);
}

#[test]
fn no_fault_at_any_call_lets_a_second_holder_in_or_turns_the_first_out() {
    let holder = std::cell::RefCell::new(None);
    let hold = |sandbox: &Sandbox| *holder.borrow_mut() = sandbox.lease("l").acquire().ok();
    at_every_call(hold, failing_job("run l --wait=1ms"), |_, done| {
        assert!([KILLED, 75, 125].contains(&done.code()));
        holder.take().unwrap().release().unwrap();
    });
}

#[test]
fn a_success_is_kept_if_it_was_acknowledged_and_never_made_up() {
    let command = |sandbox: &Sandbox| sandbox.job("run l --every 1h --wait", "echo >>runs");
    at_every_call(
        |_| {},
        command,
        |sandbox, done| {
            let ran = !sandbox.read("runs").is_empty();
            assert!([KILLED, if ran { 0 } else { 125 }].contains(&done.code()));
            command(sandbox).finish().exits(0);
            let is_acknowledged =
                done.code() == 0 && !done.stderr.contains("recording that failed");
            let most = if is_acknowledged || done.code() == 125 { 1 } else { 2 };
            assert!((1..=most).contains(&sandbox.read("runs").len()));
        },
    );
}

#[test]
fn a_refresh_loses_neither_the_old_token_nor_the_new_at_any_call() {
    const OLD: &str = r#"{"token":"old","expires_at":1}"#;
    const NEW: &str = r#"{"token":"new","expires_in":3600}"#;
    let rotate = |sandbox: &Sandbox| {
        sandbox.job("refresh l --print token", &format!("printf %s '{NEW}'; echo >>runs"))
    };
    let log_in = |sandbox: &Sandbox| {
        sandbox.lease("l").acquire().unwrap().release().unwrap();
        fs::write(sandbox.lease_folder("l").join("value"), OLD).unwrap();
    };
    at_every_call(log_in, rotate, |sandbox, done| {
        let value = fs::read_to_string(sandbox.lease_folder("l").join("value")).unwrap();
        assert!(value == NEW || (value == OLD && done.code() != 0), "{value}");
        assert!([0, 125, KILLED].contains(&done.code()));
        assert_eq!(done.stdout.trim(), if done.code() == 0 { "new" } else { "" });
        let kept = done.stderr.trim().split_once("kept in ").map(|it| fs::read_to_string(it.1));
        assert_eq!(rotate(sandbox).finish().exits(0).stdout.trim(), "new");
        // The token was spent twice only if the first call said where it had kept the new one.
        if sandbox.read("runs").len() > 1 {
            assert_eq!(kept.unwrap().unwrap(), NEW);
        }
    });
}

#[test]
fn a_sweep_skips_no_item_and_repeats_at_most_one_after_a_fault_at_any_call() {
    let sweep = |sandbox: &Sandbox| {
        sandbox.job("sweep l --items items --chunk 2 --every 1h --wait", "echo $1 >>done")
    };
    at_every_call(
        |sandbox| sandbox.write("items", "a\nb\nc\n"),
        sweep,
        |sandbox, done| {
            assert!([0, 125, KILLED].contains(&done.code()));
            sweep(sandbox).finish().exits(0);
            let mut items: Vec<_> = sandbox.read("done").lines().map(str::to_owned).collect();
            assert!(items.len() <= if done.code() == 0 { 3 } else { 4 }, "{items:?}");
            items.dedup();
            assert_eq!(items, ["a", "b", "c"]);
            assert!(sandbox.lease("l").status().unwrap().last_success.is_some());
        },
    );
}

#[test]
fn a_lease_that_is_said_to_be_forgotten_has_left_nothing() {
    let fill = |sandbox: &Sandbox| {
        sandbox.lease("l").refresh(|_| true, |_| Ok::<_, ()>("secret".to_owned())).unwrap();
    };
    at_every_call(
        fill,
        |sandbox| sandbox.tenure("forget l"),
        |sandbox, done| {
            assert!([0, 125, KILLED].contains(&done.code()));
            if done.code() != 0 {
                sandbox.run("forget l").exits(0);
            }
            assert_eq!(sandbox.files_of("l"), [""; 0]);
        },
    );
}

#[test]
fn a_shared_store_works_where_a_rename_cannot_refuse_to_replace() {
    if !can_trace() {
        return;
    }
    let sandbox = Sandbox::new();
    sandbox.shell("mkdir -m 2770 store").finish().exits(0);
    trace(&sandbox, "-e inject=renameat2:error=EINVAL", &sandbox.tenure("run l -- true"))
        .0
        .exits(0);
    let record = sandbox.lease_folder("l").join("record.json");
    assert_eq!(record.metadata().unwrap().permissions().mode() & 0o777, 0o660);
    sandbox.assert_tidy("l");
}

/// Has a fault meet the build of key 2, where there was key 1 or nothing. Callers of each kind then
/// take it in turns to come next.
fn at_every_call_of_a_build(options: &str, old: Option<u32>) {
    let (in_place, turns) = (options == "--in-place", std::cell::Cell::new(0));
    let prepare = |sandbox: &Sandbox| drop(old.map(|key| sandbox.ensure(key)));
    let check = |sandbox: &Sandbox, done: &Done| {
        assert!([0, 125, KILLED].contains(&done.code()));
        let found = sandbox.key();
        assert!(found == Some(2) || (done.code() != 0 && (in_place || found == old)), "{found:?}");
        assert!(in_place || found.is_some() || !sandbox.path("cache/it").exists());
        sandbox.wait_for_builders();
        let turn = turns.replace(turns.get() + 1);
        if turn % 2 == 0 {
            CacheEntry::clean(sandbox.path("cache")).unwrap();
            assert_eq!(sandbox.strays(), [""; 0]);
            assert!(in_place || sandbox.key() == found);
        }
        // No key is taken for made unless it is there, and whole.
        for key in [1, 2] {
            let hit = sandbox.entry().key(key.to_string()).ensure(|_| Err::<(), _>(()));
            assert!(hit.is_err() || sandbox.key() == Some(key));
        }
        if turn % 5 == 0 {
            sandbox.make(options, 3).finish().exits(0);
        } else {
            let entry = if in_place { sandbox.entry().in_place() } else { sandbox.entry() };
            drop(entry.key("3").ensure(|new| build(new, 3)).unwrap());
        }
        sandbox.assert_only(3);
    };
    at_every_call_on("cache", prepare, |sandbox| sandbox.make(options, 2), check);
}

#[test]
fn a_first_build_is_whole_or_absent_after_a_fault_at_any_call() {
    at_every_call_of_a_build("", None);
}

#[test]
fn a_rebuilt_folder_is_the_old_or_the_new_after_a_fault_at_any_call() {
    at_every_call_of_a_build("", Some(1));
}

#[test]
fn a_build_in_place_counts_only_if_it_is_whole_after_a_fault_at_any_call() {
    at_every_call_of_a_build("--in-place", Some(1));
}

#[test]
fn an_output_is_the_old_or_the_new_after_a_fault_at_any_call() {
    let prepare = |sandbox: &Sandbox| {
        fs::create_dir(sandbox.path("cache")).unwrap();
        sandbox.write("cache/it", "1\n1\n");
        fs::set_permissions(sandbox.path("cache/it"), fs::Permissions::from_mode(0o640)).unwrap();
    };
    let check = |sandbox: &Sandbox, done: &Done| {
        assert!([0, 125, KILLED].contains(&done.code()));
        assert!(sandbox.key() == Some(2) || (sandbox.key() == Some(1) && done.code() != 0));
        let mode = sandbox.path("cache/it").metadata().unwrap().permissions().mode();
        assert_eq!(mode & 0o777, 0o640);
        sandbox.wait_for_builders();
        sandbox.make("--output", 3).finish().exits(0);
        assert_eq!((sandbox.key(), names_in(sandbox.path("cache"))), (Some(3), vec!["it".into()]));
    };
    at_every_call_on("cache", prepare, |sandbox| sandbox.make("--output", 2), check);
}
