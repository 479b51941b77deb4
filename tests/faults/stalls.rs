//! A record that stays locked, as it does behind a process that is frozen in the middle of a change,
//! and builders that are frozen in the middle of putting a path in place.

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::process::Command;
use std::sync::{Arc, Barrier, mpsc};
use std::thread;

use rustix::process::Signal;
use tenure::{Cancel, ErrorKind, Lease, NoticeKind, RefreshError};

use crate::support::{
    DEADLINE, Process, Sandbox, Spawn, refusal, role, served, wait_for, wait_until,
};
use crate::trace::{Call, Context, calls_on_cache, can_trace, freeze_after};

/// Locks the record of `l` until the result is dropped.
struct Stall(File);

impl Stall {
    fn start(sandbox: &Sandbox) -> Self {
        let record = File::open(sandbox.lease_folder("l").join("record.json")).unwrap();
        record.lock().unwrap();
        Self(record)
    }
}

impl Drop for Stall {
    /// Explicit, because another test's fork may have a copy of the descriptor.
    fn drop(&mut self) {
        self.0.unlock().unwrap();
    }
}

fn named() -> String {
    format!("pid {} has stalled", std::process::id())
}

/// The lease `l`, and what it says that it is waiting for.
fn observed(sandbox: &Sandbox) -> (Lease, mpsc::Receiver<String>) {
    let (sender, notices) = mpsc::channel();
    let store = sandbox.open().observe(move |notice| {
        if notice.kind() == NoticeKind::Waiting {
            _ = sender.send(notice.to_string());
        }
    });
    (store.lease("l").unwrap(), notices)
}

#[test]
fn a_release_says_who_holds_it_up_and_then_records_its_result() {
    let sandbox = Sandbox::new();
    let gate = sandbox.gate("gate");
    let holder = sandbox.hold("run l --every 1h", &gate);
    let stall = Stall::start(&sandbox);
    gate.open();
    holder.wait_to_say(&named());
    drop(stall);
    holder.finish().exits(0);
    sandbox.run("run l --every 1h -- echo again").exits(0).prints("");
}

#[test]
fn one_that_was_held_up_before_it_could_queue_shares_the_failure_that_it_waited_for() {
    let sandbox = Sandbox::new();
    let gate = sandbox.gate("gate");
    let leader = sandbox.job("refresh l", &format!("{}; exit 3", gate.script())).start();
    gate.reached();
    let (stall, meeting) = (Stall::start(&sandbox), Arc::new(Barrier::new(2)));
    let own = Arc::clone(&meeting);
    let request =
        sandbox.lease("l").request().on_wait(move |_| (0..2).for_each(|_| _ = own.wait()));
    let waiter = thread::spawn(|| request.refresh().get(|_| true, |_| Ok::<u32, tenure::Error>(1)));
    meeting.wait();
    drop(stall);
    gate.open();
    leader.finish().exits(3);
    meeting.wait();
    let refused = waiter.join().unwrap().map_err(RefreshError::flatten);
    assert_eq!(refusal(refused), ErrorKind::LeaderFailed { exit_code: Some(3) });
}

#[test]
fn term_ends_a_release_that_is_held_up() {
    for has_job_ended in [true, false] {
        let sandbox = Sandbox::new();
        let gate = sandbox.gate("gate");
        let holder = sandbox.hold("run l", &gate);
        let stall = Stall::start(&sandbox);
        if has_job_ended {
            gate.open();
            holder.wait_to_say(&named());
        }
        holder.signal(Signal::TERM);
        holder.finish().exits(if has_job_ended { 0 } else { 143 }).says("recording that failed");
        drop(stall);
        sandbox.run("run l -- true").exits(0);
    }
}

#[test]
fn a_caller_that_may_wait_goes_on_waiting_until_its_own_limit() {
    let sandbox = Sandbox::new();
    sandbox.run("run l -- true").exits(0);
    let stall = Stall::start(&sandbox);
    let waiter = sandbox.tenure("run l --wait -- echo ran").start();
    sandbox.run("run l --wait=200ms -- true").exits(75).says("gave up").says(&named());
    waiter.wait_to_say(&named());
    drop(stall);
    waiter.finish().exits(0).prints("ran\n");
}

#[test]
fn cancelling_ends_a_request_and_a_release_that_are_held_up() {
    let sandbox = Sandbox::new();
    let ((lease, notices), cancel) = (observed(&sandbox), Cancel::new());
    let guard = lease.request().cancel_on(&cancel).acquire().unwrap();
    let _stall = Stall::start(&sandbox);
    let request = lease.request().cancel_on(&cancel);
    let (waiter, releaser) =
        (thread::spawn(|| request.acquire()), thread::spawn(|| guard.release()));
    for _ in 0..2 {
        assert!(notices.recv_timeout(DEADLINE).unwrap().contains(&named()));
    }
    cancel.cancel();
    assert_eq!(refusal(served(waiter)), ErrorKind::Cancelled);
    assert_eq!(refusal(served(releaser)), ErrorKind::Stalled);
}

#[test]
#[cfg(feature = "tokio")]
fn a_task_is_not_blocked_and_its_dropped_guard_is_released_afterwards() {
    let sandbox = Sandbox::new();
    let lease = sandbox.lease("l");
    let guard = lease.acquire().unwrap();
    let stall = Stall::start(&sandbox);
    let request = lease.request().timeout(std::time::Duration::from_millis(200));
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let task = async {
        drop(guard);
        request.acquire_async().await
    };
    assert_eq!(refusal(served(thread::spawn(move || runtime.block_on(task)))), ErrorKind::TimedOut);
    drop(stall);
    let _next = lease.acquire().unwrap();
    assert_eq!(lease.history().unwrap().pop().unwrap().outcome.as_str(), "released");
}

#[test]
fn a_search_for_a_dead_jobs_processes_holds_nobody_up() {
    if !can_trace() {
        return;
    }
    let sandbox = Sandbox::new();
    sandbox.job("run l", "exec kill -9 $PPID").finish().exits(137);
    wait_until("the job to end", || sandbox.status("l")["state"] == "free");
    let strace = "strace -D -o trace -P /proc -e inject=getdents64:signal=STOP:when=1";
    let searcher = sandbox.under(strace, &sandbox.tenure("run l -- echo ran")).start();
    wait_until("the freeze", || sandbox.read("trace").contains("stopped by SIGSTOP"));
    sandbox.run("run l -- true").exits(0);
    searcher.signal(Signal::CONT);
    searcher.finish().exits(0).prints("ran\n");
}

#[test]
fn a_holder_that_leaves_without_a_word_wakes_a_waiter_in_its_own_process() {
    let sandbox = Sandbox::new();
    let (lease, cancel) = (sandbox.lease("l"), Cancel::new());
    let guard = lease.request().cancel_on(&cancel).acquire().unwrap();
    let waiter = crate::support::enqueue(&lease, lease.request());
    let stall = Stall::start(&sandbox);
    cancel.cancel();
    assert_eq!(refusal(guard.release()), ErrorKind::Stalled);
    drop(stall);
    served(waiter).unwrap().release().unwrap();
}

/// Freezes the builder of key 2 just before and just after each change to the path or beside it, and
/// lets its TTL run out. A successor must get key 3 in place meanwhile, and that must stay.
fn frozen_at_every_change(options: &str, old: Option<u32>, more: &str) {
    if !can_trace() {
        return;
    }
    let prepare = || {
        let sandbox = Sandbox::new();
        std::fs::create_dir(sandbox.path("cache")).unwrap();
        old.inspect(|key| _ = sandbox.make(options, *key).finish().exits(0));
        let builder = sandbox.make_and(&format!("--ttl 1h {options}"), 2, more);
        (sandbox, builder)
    };
    let (sandbox, builder) = prepare();
    let calls = calls_on_cache(&sandbox, "", &builder);
    let is_change = |call: &Call| {
        ["rename", "sync", "unlink"].iter().any(|verb| call.name.contains(verb))
            && !call.text.contains("ENOENT")
    };
    let (mut tried, mut landed) = (0, 0);
    for next in (1..calls.len()).filter(|&next| calls[next - 1..=next].iter().any(is_change)) {
        let _context = Context(calls[next - 1].text.clone());
        let (sandbox, builder) = prepare();
        let frozen = freeze_after(&sandbox, "", &calls[..next], &builder);
        tried += 1;
        let Some(builder) = frozen.filter(|_| !is_changing_record(&sandbox)) else { continue };
        landed += 1;
        sandbox.expire("l");
        sandbox.make(options, 3).finish().exits(0);
        assert_eq!(sandbox.key(), Some(3));
        builder.signal(Signal::CONT);
        let late = builder.finish();
        assert!([0, 3, 75, 124].contains(&late.code()), "{late:?}");
        sandbox.assert_only(3);
        if options != "--output" {
            drop(sandbox.entry().key("3").ensure(|_| Err::<(), _>("it is not made")).unwrap());
        }
    }
    println!("{landed} freezes in {}", thread::current().name().unwrap());
    assert!(landed * 2 > tried, "{landed} of {tried}");
}

/// Whether the path's record is locked and names nobody, as it does for a few calls at each end of a build.
fn is_changing_record(sandbox: &Sandbox) -> bool {
    !sandbox.read("cache/.it.tenure").contains("builder")
        && File::open(sandbox.path("cache/.it.tenure"))
            .is_ok_and(|record| record.try_lock().map(|()| record.unlock()).is_err())
}

#[test]
fn a_frozen_first_builder_holds_nobody_up_and_undoes_no_successor() {
    frozen_at_every_change("", None, "");
}

#[test]
fn a_frozen_rebuilder_holds_nobody_up_and_undoes_no_successor() {
    frozen_at_every_change("", Some(1), "");
}

#[test]
fn a_frozen_builder_in_place_holds_nobody_up_and_clears_no_successor() {
    frozen_at_every_change("--in-place", Some(1), "");
    frozen_at_every_change("--in-place", None, "exit 3");
}

#[test]
fn a_frozen_writer_of_an_output_holds_nobody_up_and_undoes_no_successor() {
    frozen_at_every_change("--output", Some(1), "");
}

#[test]
fn a_job_that_is_stopped_as_its_helper_starts_has_expired_and_has_not_failed() {
    if !can_trace() {
        return;
    }
    let sandbox = Sandbox::new();
    let job = sandbox.tenure("run l --ttl 1h --grace 0 --output out -- echo new");
    // Its first wait is for the process that detaches the helper.
    let frozen =
        sandbox.under("strace -D -o trace -e inject=wait4:signal=STOP:when=1", &job).start();
    wait_until("the freeze", || sandbox.read("trace").contains("stopped by SIGSTOP"));
    let id = sandbox.lease("l").status().unwrap().holders.remove(0).id;
    sandbox.run(&format!("renew l --id {id} --ttl 1ms")).exits(0);
    sandbox.run("run l --wait -- true").exits(0);
    frozen.signal(Signal::CONT);
    frozen.finish().exits(124);
}

/// Runs the command that `prepare` gives in a new sandbox, frozen before the first call that `is_it`.
/// `prepare` also gives whatever must live meanwhile. `options` are for strace.
fn frozen_before<T>(
    options: &str,
    prepare: impl Fn(&Sandbox) -> (Command, T),
    is_it: impl Fn(&Call) -> bool,
) -> (Sandbox, Process, T) {
    wait_for("a freeze at the right call", || {
        let (rehearsal, sandbox) = (Sandbox::new(), Sandbox::new());
        let (command, _kept) = prepare(&rehearsal);
        let calls = calls_on_cache(&rehearsal, options, &command);
        let before = &calls[..calls.iter().position(&is_it).unwrap()];
        let (command, kept) = prepare(&sandbox);
        freeze_after(&sandbox, options, before, &command).map(|process| (sandbox, process, kept))
    })
}

/// A builder of key 2 in another store, whose job stays at `gate`.
fn rival(sandbox: &Sandbox) -> Process {
    let gate = sandbox.gate("gate");
    let rival = sandbox.make_and("--store other", 2, &gate.script()).start();
    gate.reached();
    rival
}

#[test]
fn a_builder_that_meant_to_pass_one_that_has_died_since_respects_a_new_guard() {
    if !can_trace() {
        return;
    }
    let prepare = |sandbox: &Sandbox| {
        drop(sandbox.ensure(1));
        (sandbox.make("", 3), rival(sandbox))
    };
    // Before it makes its new record, and once it has made every check.
    let moments: [fn(&Call) -> bool; 2] = [
        |call| call.name.starts_with("mkdir") && call.text.contains(".builders"),
        |call| call.name.starts_with("rename") && call.text.contains(".record"),
    ];
    for moment in moments {
        let (sandbox, passer, rival) = frozen_before("", prepare, moment);
        rival.signal_group(Signal::KILL);
        let guard = sandbox.ensure(1);
        passer.signal(Signal::CONT);
        wait_until("it to wait", || passer.stderr().contains("in use") || sandbox.key() != Some(1));
        assert_eq!(sandbox.key(), Some(1));
        drop(guard);
        passer.finish().exits(0);
        assert_eq!(sandbox.key(), Some(3));
    }
}

#[test]
fn a_path_stays_ours_between_the_two_steps_in_which_some_systems_replace_its_record() {
    if !can_trace() {
        return;
    }
    let prepare = |sandbox: &Sandbox| {
        drop(sandbox.ensure(1));
        (sandbox.make("", 3), rival(sandbox))
    };
    let is_it = |call: &Call| call.name.starts_with("rename") && call.text.contains(".record");
    let (sandbox, _passer, _rival) = frozen_before("", prepare, is_it);
    std::fs::remove_file(sandbox.path("cache/.it.tenure")).unwrap();
    drop(sandbox.ensure(4));
    assert_eq!(sandbox.key(), Some(4));
}

#[test]
fn a_late_builder_that_cannot_swap_folders_neither_takes_a_tree_away_nor_puts_one_back() {
    if !can_trace() {
        return;
    }
    let prepare = |sandbox: &Sandbox| {
        drop(sandbox.ensure(1));
        (sandbox.make("--ttl 1h", 2), ())
    };
    let frozen_before_rename = |is_it: fn(&str) -> bool| {
        let is_it = |call: &Call| {
            call.name != "renameat2" && call.name.starts_with("rename") && is_it(&call.text)
        };
        let (sandbox, late, ()) = frozen_before("-e inject=renameat2:error=EINVAL", prepare, is_it);
        sandbox.expire("l");
        (sandbox, late)
    };

    // It is about to take the old tree away, and finds its successor's there.
    let (sandbox, late) = frozen_before_rename(|text| text.contains("~/cache/it\", "));
    sandbox.make("", 3).finish().exits(0);
    let changed =
        || sandbox.path("cache/it").metadata().map(|it| (it.ctime(), it.ctime_nsec())).unwrap();
    let before = changed();
    late.signal(Signal::CONT);
    late.finish();
    assert_eq!(changed(), before);
    sandbox.assert_only(3);

    // It has taken the old tree away, and its successor has found nothing there.
    let (sandbox, late) = frozen_before_rename(|text| text.contains("~/cache/it\")"));
    let gate = sandbox.gate("gate");
    let successor = sandbox.make_and("", 3, &gate.script()).start();
    gate.reached();
    late.signal(Signal::CONT);
    late.finish();
    gate.open();
    successor.finish().exits(0);
    sandbox.assert_only(3);
}

#[test]
fn a_collector_is_not_passed_for_the_dead_builder_that_the_record_names() {
    if role().is_some() {
        return assert!(tenure::CacheEntry::at("cache/it").try_remove().unwrap());
    } else if !can_trace() {
        return;
    }
    let sandbox = Sandbox::new();
    drop(sandbox.ensure(1));
    rival(&sandbox).signal_group(Signal::KILL);
    sandbox.wait_for_builders();
    // It is frozen with the path gone, and the record yet to go.
    let strace = "strace -D -f -o trace -e trace=fsync -e inject=fsync:signal=STOP:when=1";
    let collector = sandbox.under(strace, &sandbox.child("collector")).start();
    wait_until("the freeze", || sandbox.read("trace").contains("stopped by SIGSTOP"));
    let mut builder = sandbox.make("", 3).start();
    wait_until("it to wait", || builder.stderr().contains("waiting") || !builder.is_running());
    collector.signal(Signal::CONT);
    collector.finish().exits(0);
    builder.finish().exits(0);
    sandbox.make_and("", 3, "exit 9").finish().exits(0);
    sandbox.assert_only(3);
}

#[test]
fn a_builder_in_place_whose_work_a_successor_has_cleared_is_told_that_it_lost_its_lease() {
    if !can_trace() {
        return;
    }
    let prepare = |sandbox: &Sandbox| (sandbox.make("--in-place --ttl 1h", 1), ());
    let (sandbox, late, ()) = frozen_before("", prepare, |call| call.text.contains("~/cache/it/"));
    sandbox.expire("l");
    let _successor = sandbox.hold("once l --makes cache/it --in-place", &sandbox.gate("gate"));
    late.signal(Signal::CONT);
    let late = late.finish();
    assert!([75, 124].contains(&late.code()), "{late:?}");
}
