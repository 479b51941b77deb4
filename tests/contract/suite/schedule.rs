//! `--every`, `--unless` and `--retry-after`. The calendar's rules are tested beside their code.

use std::time::Duration;

use tenure::{ErrorKind, Every, RunError, Timestamp};

use crate::support::{Sandbox, Spawn, wait_until};

/// A zone where it is about noon, so that no day, week or month ends during a test.
fn zone_at_noon() -> String {
    let hour = tenure::Timestamp::now().as_second() / 3600 % 24;
    format!("NOON{}", hour - 12)
}

#[test]
fn work_that_is_not_due_exits_0_in_silence() {
    let sandbox = Sandbox::new();
    for period in ["daily", "weekly", "monthly", "boot", "1h"] {
        let fire = || {
            let mut job = sandbox.job(&format!("run {period} --every {period}"), "echo ran");
            job.env("TZ", zone_at_noon()).finish().exits(0)
        };
        fire().prints("ran\n");
        assert_eq!(fire().prints("").stderr, "");
    }
    sandbox.run("run 1h -v --every 1h -- false").exits(0).says("not due");
}

#[test]
fn work_falls_due_again_once_its_interval_has_passed() {
    let sandbox = Sandbox::new();
    wait_until("a second run", || {
        sandbox.job("run l --every 100ms", "echo >>runs").finish().exits(0);
        sandbox.read("runs").len() == 2
    });
    assert_eq!(sandbox.lease("l").history().unwrap().len(), 2);
}

#[test]
fn a_failure_does_not_use_up_the_period() {
    let sandbox = Sandbox::new();
    for _ in 0..2 {
        sandbox.job("run l --every daily", "echo ran; exit 3").finish().exits(3).prints("ran\n");
    }
    assert!(sandbox.status("l")["last_success"].is_null());
}

#[test]
fn due_but_busy_is_busy_and_not_due_takes_no_lease() {
    let (sandbox, call) = (Sandbox::new(), |name| format!("run {name} --every 1h -- true"));
    sandbox.run(&call("done")).exits(0);
    let _guards = ["done", "due"].map(|name| sandbox.lease(name).acquire().unwrap());
    sandbox.run(&call("due")).exits(75);
    sandbox.run(&call("done")).exits(0);
    assert_eq!(sandbox.status("done")["busy_skips"], 0);
}

#[test]
fn a_waiter_asks_again_whether_the_work_is_due() {
    let sandbox = Sandbox::new();
    let gate = sandbox.gate("gate");
    let first = sandbox.hold("run l --every 1h", &gate);
    let second = sandbox.job("run l --every 1h --wait", "echo ran").start();
    sandbox.wait_for_waiters("l", 1);
    gate.open();
    first.finish().exits(0);
    second.finish().exits(0).prints("");
}

#[test]
fn unless_judges_by_the_real_thing_and_counts_as_fresh() {
    let sandbox = Sandbox::new();
    let fire = || {
        let test = "echo noise; tenure run l -q -- true; [ $? = 75 ] && [ -e cache ]";
        let test = sandbox.command_line(test);
        sandbox.tenure("run l --unless").args([&test, "--", "echo", "ran"]).finish().exits(0)
    };
    sandbox.write("cache", "");
    sandbox.run("status l --max-age 1h").exits(1);
    fire().prints("");
    sandbox.run("status l --max-age 1h").exits(0);
    std::fs::remove_file(sandbox.path("cache")).unwrap();
    fire().prints("ran\n");
}

#[test]
fn retry_after_holds_callers_off_and_says_why() {
    let sandbox = Sandbox::new();
    sandbox.job("run l", "exit 3").finish().exits(3);
    let refused = sandbox.run("run l --retry-after 1h -- echo ran").exits(75);
    refused.prints("").says("not retrying").says("exit code 3");
    assert_eq!(sandbox.lease("l").history().unwrap().len(), 1, "a refusal is no run");
    wait_until("the pause to end", || sandbox.run("run l --retry-after 50ms -- true").code() == 0);
    sandbox.run("run l --retry-after 1h -- echo ran").exits(0).prints("ran\n");
}

#[test]
fn a_task_keeps_its_closures_error_and_then_backs_off() {
    let sandbox = Sandbox::new();
    let task = sandbox.lease("l").request().task().every(Every::Interval(Duration::MAX));
    assert!(matches!(task.clone().run(|_| Err::<(), _>(7)), Err(RunError::Work(7))));
    let held_off = task.clone().retry_after(Duration::from_secs(3600)).run(|_| Ok::<_, ()>(1));
    assert!(
        matches!(held_off, Err(RunError::Lease(error)) if error.kind() == ErrorKind::BackingOff)
    );
    assert_eq!(task.clone().run(|_| Ok::<_, ()>(2)).unwrap(), Some(2));
    assert_eq!(task.run(|_| Ok::<_, ()>(3)).unwrap(), None);
}

#[test]
fn a_splay_holds_no_lease_and_is_the_same_for_each_call() {
    let sandbox = Sandbox::new();
    // The least and the most that a call's delay can be, in seconds.
    let splayed = |name| {
        let (words, before) =
            (format!("run {name} -v --every 1h --splay 5000w -- true"), Timestamp::now());
        let sleeper = sandbox.tenure(&words).env("TZ", "UTC0").start();
        wait_until("the splay", || sleeper.stderr().contains("for the splay"));
        let said = sleeper.stderr().split("waiting until ").nth(1).unwrap()[..19].to_owned();
        let end = format!("{said}Z").parse::<Timestamp>().unwrap().as_second();
        (end - Timestamp::now().as_second() - 1, end - before.as_second() + 1, sleeper)
    };
    let [first, second, other] = ["l", "l", "other"].map(splayed);
    assert!(first.0 <= second.1 && second.0 <= first.1);
    assert!(first.1 < other.0 || other.1 < first.0);
    sandbox.run("run l --every 1h --splay 5000w --force -- echo ran").exits(0).prints("ran\n");
    sandbox.run("run l --every 1h --splay 5000w -- echo ran").exits(0).prints("");
}

#[test]
fn a_period_counts_from_the_call_and_not_from_the_end_of_its_splay() {
    let sandbox = Sandbox::new();
    sandbox.run("run l --every 1h --splay 200ms -- true").exits(0);
    let status = sandbox.lease("l").status().unwrap();
    let unsplayed = status.last_success.unwrap() + Duration::from_secs(3570);
    let early = unsplayed.duration_since(status.next_due.unwrap());
    assert!(early.is_positive() && early.as_millis() < 200, "{early:?}");
}

#[test]
fn cancelling_ends_a_splay() {
    let sandbox = Sandbox::new();
    let cancel = tenure::Cancel::new();
    let task = sandbox.lease("l").request().cancel_on(&cancel).task().splay(Duration::MAX);
    let sleeper = std::thread::spawn(|| task.run(|_| Ok::<_, ()>(())));
    cancel.cancel();
    let ended = sleeper.join().unwrap();
    assert!(matches!(ended, Err(RunError::Lease(error)) if error.kind() == ErrorKind::Cancelled));
}

#[test]
fn a_splay_says_until_when_it_waits() {
    let sandbox = Sandbox::new();
    let (tell, told) = std::sync::mpsc::channel();
    let store = sandbox.open().observe(move |it| _ = tell.send((it.kind(), it.to_string())));
    let task = store.lease("l").unwrap().request().task();
    task.splay(std::time::Duration::from_millis(50)).run(|_| Ok::<_, ()>(())).unwrap();
    let is_it = |(kind, text): (_, String)| {
        kind == tenure::NoticeKind::NotDue && text.starts_with("waiting until")
    };
    assert!(told.try_iter().any(is_it));
}
