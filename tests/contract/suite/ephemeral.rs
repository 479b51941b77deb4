//! Leaving nothing behind: ephemeral leases, and `prune`.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use crate::support::{Sandbox, Spawn, enqueue, served};

fn names(sandbox: &Sandbox) -> Vec<String> {
    sandbox.open().leases().unwrap().map(|lease| lease.name().to_owned()).collect()
}

#[test]
fn it_goes_when_the_last_participant_does() {
    let sandbox = Sandbox::new();
    let lease = sandbox.lease("l");
    let first = lease.request().ephemeral().also("m").acquire().unwrap();
    let second = enqueue(&lease, lease.request().ephemeral());
    first.release().unwrap();
    assert_eq!(names(&sandbox), ["l"]);
    served(second).unwrap().release().unwrap();
    sandbox.run("run job --ephemeral -- false").exits(1);
    sandbox.run("acquire script --ephemeral --ttl 1h --id me").exits(0);
    assert_eq!(names(&sandbox), ["script"]);
    sandbox.run("release script --id me").exits(0);
    assert_eq!(names(&sandbox), [""; 0]);
}

#[test]
fn those_who_race_with_its_removal_take_turns_with_rising_fences() {
    let sandbox = Sandbox::new();
    let (inside, last) = (AtomicU64::new(0), AtomicU64::new(0));
    let take_turns = || {
        let lease = sandbox.lease("l");
        for turn in 0..if sandbox.is_remote() { 15 } else { 300 } {
            let guard = lease.request().ephemeral().acquire().unwrap();
            assert_eq!(inside.fetch_add(1, SeqCst), 0);
            assert!(last.swap(guard.fence(), SeqCst) < guard.fence());
            inside.fetch_sub(1, SeqCst);
            guard.release().unwrap();
            std::thread::sleep(std::time::Duration::from_micros(turn % 8 * 150));
        }
    };
    std::thread::scope(|scope| _ = [(); 3].map(|()| scope.spawn(take_turns)));
    assert_eq!(names(&sandbox), [""; 0]);
}

#[test]
fn it_is_refused_with_what_needs_a_memory() {
    let sandbox = Sandbox::new();
    for words in [
        "run l --every 1h",
        "run l --key k",
        "run l --unless false",
        "run l --retry-after 1h",
        "run l --log",
        "once l",
    ] {
        sandbox.run(&format!("{words} --ephemeral -- true")).exits(125).says("ephemeral");
    }
    let request = sandbox.lease("l").request().ephemeral();
    let refused = request.refresh().get(|_| true, |_| Ok::<_, String>(1)).unwrap_err();
    assert!(refused.to_string().contains("ephemeral"), "{refused}");
    assert_eq!(names(&sandbox), [""; 0]);
}

#[test]
fn neither_it_nor_prune_removes_a_lease_that_remembers_or_is_held() {
    let sandbox = Sandbox::new();
    sandbox.write("items", "a\n");
    sandbox.run("run key --key k -- true").exits(0);
    sandbox.run("run schedule --every 1h -- false").exits(1);
    sandbox.run("sweep sweep --items items -- false");
    sandbox.run("once unfinished --unless false -- false").exits(1);
    sandbox.run("refresh value --lifetime 1h -- echo token").exits(0);
    for name in names(&sandbox) {
        sandbox.run(&format!("run {name} --ephemeral -- true")).exits(0);
    }
    sandbox.run("disable disabled").exits(0);
    sandbox.run("acquire detached --ttl 1h").exits(0);
    let _held = sandbox.lease("held").acquire().unwrap();
    let kept = names(&sandbox);
    assert_eq!(kept.len(), 8, "{kept:?}");
    sandbox.job("run idle --log", "echo").finish().exits(0);
    sandbox.run("prune --older-than 1h").exits(0).prints("");
    sandbox.run("prune --older-than 0").exits(0).prints("idle\n");
    assert_eq!(names(&sandbox), kept);
}
