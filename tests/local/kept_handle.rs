//! A handle that is used again, after others have changed or deleted the files that it keeps open.

use std::fs::File;
use std::time::Duration;

use rustix::process::Signal;
use tenure::{ErrorKind, Lease, Loss, Outcome};

use crate::support::{Sandbox, Spawn, refusal, wait_until};

/// A handle on `l` that last saw it idle.
fn used(sandbox: &Sandbox) -> Lease {
    let lease = sandbox.lease("l");
    lease.acquire().unwrap().release().unwrap();
    lease
}

fn harm(sandbox: &Sandbox, script: &str) {
    sandbox.shell(script).current_dir(sandbox.lease_folder("l")).finish().exits(0);
}

#[test]
fn it_is_refused_while_another_holds_whatever_became_of_the_record() {
    for script in ["true", "rm record.json", ": >record.json", "cp record.json x; mv x record.json"]
    {
        let sandbox = Sandbox::new();
        let lease = used(&sandbox);
        let held = sandbox.lease("l").acquire().unwrap();
        harm(&sandbox, script);
        assert_eq!(refusal(lease.try_acquire()), ErrorKind::Busy, "{script}");
        held.release().unwrap();
        lease.try_acquire().unwrap().release().unwrap();
    }
}

#[test]
fn it_does_not_take_itself_for_a_holder_that_crashed() {
    for script in ["rm *.fifo", ": >record.json"] {
        let sandbox = Sandbox::new();
        let lease = used(&sandbox);
        let holder = sandbox.hold("run l", &sandbox.gate("gate"));
        sandbox.wait_until_supervised("l");
        holder.signal_group(Signal::KILL);
        wait_until("the crash", || {
            let folder = File::open(sandbox.lease_folder("l")).unwrap();
            sandbox.status("l")["state"] == "free"
                && folder.try_lock().is_ok()
                && folder.unlock().is_ok()
        });
        harm(&sandbox, script);
        lease.try_acquire().expect(script).release().unwrap();
    }
}

#[test]
fn it_leaves_no_fifo_and_makes_the_history_again() {
    let sandbox = Sandbox::new();
    let lease = used(&sandbox);
    harm(&sandbox, "test ! -p *.fifo && rm history.jsonl");
    lease.acquire().unwrap().fail().unwrap();
    let guard = lease.acquire().unwrap();
    assert_eq!(guard.wait_lost(Duration::ZERO).unwrap(), None);
    harm(&sandbox, "test -p *.fifo");
    sandbox.run("run l --steal -- true").exits(0);
    assert_eq!(guard.wait_lost(Duration::ZERO).unwrap(), Some(Loss::Stolen));
    let outcomes: Vec<_> = lease.history().unwrap().iter().map(|run| run.outcome).collect();
    assert_eq!(outcomes, [Outcome::Failed, Outcome::Stolen, Outcome::Succeeded]);
}

#[test]
fn two_that_take_turns_quickly_keep_one_whole_history_of_bounded_size() {
    let sandbox = Sandbox::new();
    let leases = [used(&sandbox), used(&sandbox)];
    let run = |turn: usize| leases[turn / 7 % 2].acquire().unwrap().fence();
    let fences: Vec<_> = (0..2000).map(run).collect();
    let kept: Vec<_> = leases[0].history().unwrap().iter().map(|run| run.fence).collect();
    assert!((400..1400).contains(&kept.len()) && fences.ends_with(&kept), "{}", kept.len());
}

#[test]
fn a_record_that_outgrows_a_page_and_shrinks_again_loses_nobody_and_leaves_no_spare() {
    let sandbox = Sandbox::new();
    let lease = used(&sandbox);
    let read = |_| lease.request().shared().acquire().unwrap();
    let mut readers: Vec<_> = (0..40).map(read).collect();
    while let Some(reader) = readers.pop() {
        assert_eq!(refusal(lease.try_acquire()), ErrorKind::Busy);
        readers.iter().take(2).for_each(|other| other.renew().unwrap());
        reader.release().unwrap();
        assert_eq!(lease.status().unwrap().holders.len(), readers.len());
    }
    sandbox.run("run l -- true").exits(0);
    harm(&sandbox, "test ! -e record.spare");
}
