//! Sweeps whose work is a closure.

use std::cell::RefCell;
use std::thread;
use std::time::{Duration, Instant};

use tenure::{ErrorKind, Lease, Loss, Report, RunError, SweepState};

use crate::support::Sandbox;

fn invert(number: &u32) -> Result<f64, &'static str> {
    if *number == 0 { Err("zero") } else { Ok(1.0 / f64::from(*number)) }
}

/// Sweeps `0..total` with work that panics at `fatal`, and returns the items that it was given.
fn sweep_until(lease: &Lease, total: u32, fatal: u32) -> (Vec<u32>, Option<Report<u32, f64>>) {
    let mut seen = Vec::new();
    let work = |number: &u32| {
        seen.push(*number);
        if *number == fatal {
            std::panic::resume_unwind(Box::new(()));
        }
        invert(number)
    };
    let report = thread::scope(|scope| scope.spawn(|| lease.sweep(0..total).run(work)).join());
    (seen, report.ok().map(|report| report.unwrap().unwrap()))
}

#[test]
fn the_report_covers_the_part_before_a_crash_exactly() {
    let sandbox = Sandbox::new();
    let lease = sandbox.lease("l");
    sweep_until(&lease, 60, 58);
    assert_eq!(sandbox.progress(), "interrupted 58/60, 1 failed");
    let (seen, report) = sweep_until(&lease, 60, 99);
    assert_eq!(seen, [58, 59]);
    let report = report.unwrap();
    assert_eq!(report.failures().collect::<Vec<_>>(), [(&0, "zero")]);
    assert_eq!(
        report.successes().filter(|(item, result)| invert(item) == Ok(**result)).count(),
        59
    );
}

#[test]
fn an_item_that_crashes_three_times_is_passed_over() {
    let sandbox = Sandbox::new();
    let lease = sandbox.lease("l");
    let calls = [(); 4].map(|()| sweep_until(&lease, 3, 1).0);
    assert_eq!(calls, [vec![0, 1], vec![1], vec![1], vec![2]]);
    assert!(lease.failed_items().unwrap()[1].reason.contains("3 times"));
}

#[test]
fn items_of_any_type_are_known_by_their_keys() {
    struct Row(&'static str, u32);
    let sandbox = Sandbox::new();
    let rows = [Row("a", 1), Row("b\n\0", 2), Row("a", 3)];
    let sweep = sandbox.lease("l").request().sweep_by(rows, |row| row.0);
    let report = sweep.run(|row| Ok::<_, String>(vec![row.1])).unwrap().unwrap();
    assert_eq!(report.successes().map(|(_, result)| result[0]).collect::<Vec<_>>(), [1, 2]);
}

#[test]
fn the_callback_hears_of_the_start_each_item_and_the_end() {
    let (sandbox, mut heard) = (Sandbox::new(), Vec::new());
    let sweep = sandbox.lease("l").sweep(0..2);
    sweep.on_progress(|it| heard.push((it.state, it.done, it.failed))).run(invert).unwrap();
    let running =
        [(0, 0), (1, 1), (2, 1)].map(|(done, failed)| (SweepState::Running, done, failed));
    assert_eq!(heard, [&running[..], &[(SweepState::Completed, 2, 1)]].concat());
}

#[test]
fn a_chunk_that_fails_keeps_its_place_and_its_error() {
    let (sandbox, firsts) = (Sandbox::new(), RefCell::new(Vec::new()));
    let sweep = |fatal: u32| {
        sandbox.lease("l").sweep(0..17).run_chunks(|chunk| {
            firsts.borrow_mut().push(*chunk[0]);
            if *chunk[0] == fatal {
                Err(7)
            } else {
                Ok(chunk.iter().copied().map(invert).collect())
            }
        })
    };
    assert!(matches!(sweep(8), Err(RunError::Work(7))));
    assert_eq!(sandbox.progress(), "failed 8/17, 1 failed");
    assert!(sandbox.status("l")["last_success"].is_null());
    assert_eq!(sweep(99).unwrap().unwrap().successes().count(), 16);
    assert_eq!(firsts.take(), [0, 8, 8, 16]);
}

#[test]
fn a_chunk_must_give_one_result_for_each_item() {
    let sandbox = Sandbox::new();
    let swept = sandbox.lease("l").sweep(0..2).run_chunks(|_| Ok::<_, String>(vec![invert(&1)]));
    assert!(swept.unwrap_err().to_string().contains("2 items gave 1 results"));
    assert_eq!(sandbox.progress(), "failed 0/2, 0 failed");
}

#[test]
fn a_second_sweep_from_another_thread_is_busy() {
    let sandbox = Sandbox::new();
    let lease = sandbox.lease("l");
    let second = || lease.sweep(0..1).run(invert).unwrap_err().kind() == ErrorKind::Busy;
    let work =
        |_: &u32| Ok::<_, String>(thread::scope(|scope| scope.spawn(second).join().unwrap()));
    let report = lease.sweep(0..1).run(work).unwrap().unwrap();
    assert_eq!(report.successes().next(), Some((&0, &true)));
}

#[test]
fn a_holder_that_lost_its_lease_cannot_write_progress() {
    let sandbox = Sandbox::new();
    let lease = sandbox.lease("l");
    let robbed = lease.sweep(0..4).run(|number| {
        assert!(*number <= 1, "it went on without the lease");
        (*number == 1).then(|| sandbox.run("run l --steal -- true").exits(0));
        invert(number)
    });
    assert_eq!(robbed.unwrap_err().kind(), ErrorKind::Lost(Loss::Stolen));
    assert_eq!(sandbox.progress(), "interrupted 1/4, 1 failed");
    assert_eq!(sweep_until(&lease, 4, 99).0, [1, 2, 3]);
}

#[test]
fn each_chunk_renews_the_ttl_after_the_pause() {
    let (sandbox, pause) = (Sandbox::new(), Duration::from_millis(100));
    let (lease, mut seen) = (sandbox.lease("l"), Vec::new());
    let sweep = lease.request().ttl(Duration::from_secs(3600)).sweep_by(0..2, u32::to_string);
    let work = |number: &u32| {
        seen.push((Instant::now(), lease.status().unwrap().holders[0].expires.unwrap()));
        invert(number)
    };
    sweep.chunk(1).pause(pause).run(work).unwrap();
    assert!(seen[1].0 - seen[0].0 >= pause);
    assert!(seen[1].1 > seen[0].1 + pause / 2);
}

#[test]
fn a_result_that_is_not_json_fails_its_item_and_a_long_key_is_refused() {
    let sandbox = Sandbox::new();
    let lease = sandbox.lease("l");
    let pairs = |_: &u32| Ok::<_, String>(std::collections::BTreeMap::from([((1, 2), 3)]));
    let report = lease.sweep(0..1).run(pairs).unwrap().unwrap();
    assert!(report.failures().next().unwrap().1.contains("cannot be saved as JSON"));
    let long = lease.request().sweep_by(0..1, |_| vec![b'k'; 65_537]).run(invert);
    assert!(long.unwrap_err().to_string().contains("64 KiB"));
}
