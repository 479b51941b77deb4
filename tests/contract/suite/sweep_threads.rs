//! Sweeps of the library whose items run side by side, on threads or as tasks.

use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::sync::{Barrier, Mutex};
use std::thread;
use std::time::Duration;

use tenure::{Cancel, ErrorKind};

use crate::support::{Sandbox, wait_until};

fn double(number: &u32) -> Result<u32, String> {
    Ok(number * 2)
}

#[test]
fn as_many_items_as_jobs_run_at_once_whatever_the_chunk() {
    let (sandbox, all_three, now) = (Sandbox::new(), Barrier::new(3), AtomicU32::new(0));
    let work = |_: &u32| {
        let beside = now.fetch_add(1, SeqCst);
        all_three.wait();
        now.fetch_sub(1, SeqCst);
        Ok::<_, String>(beside)
    };
    let report = sandbox.lease("l").sweep(0..12).chunk(2).run_parallel(3, work).unwrap().unwrap();
    assert_eq!(report.successes().map(|(_, beside)| *beside).max(), Some(2));
    assert_eq!(sandbox.progress(), "completed 12/12, 0 failed");
}

#[test]
fn a_panic_reaches_the_caller_once_the_other_items_are_saved() {
    let sandbox = Sandbox::new();
    let lease = sandbox.lease("l");
    let work = |number: &u32| match number {
        0 => std::panic::resume_unwind(Box::new(7_u8)),
        _ => double(number),
    };
    let swept = thread::scope(|it| it.spawn(|| lease.sweep(0..2).run_parallel(2, work)).join());
    assert_eq!(swept.unwrap_err().downcast_ref(), Some(&7_u8));
    assert_eq!(sandbox.progress(), "interrupted 1/2, 0 failed");
}

#[test]
fn cancelling_ends_a_sweep_at_the_next_item_or_in_its_pause() {
    for pause in [Duration::ZERO, Duration::from_secs(3600)] {
        let (sandbox, cancel) = (Sandbox::new(), Cancel::new());
        let sweep = sandbox.lease("l").request().cancel_on(&cancel).sweep_by(0..9, u32::to_string);
        let work = |number: &u32| {
            (*number == 1 && pause.is_zero()).then(|| cancel.cancel());
            double(number)
        };
        thread::scope(|scope| {
            scope.spawn(|| {
                wait_until("the chunk", || sandbox.progress().contains("2/9"));
                cancel.cancel();
            });
            let swept = sweep.chunk(2).pause(pause).run(work);
            assert_eq!(swept.unwrap_err().kind(), ErrorKind::Cancelled);
        });
        assert_eq!(sandbox.progress(), "interrupted 2/9, 0 failed");
    }
}

#[test]
fn joined_callers_do_each_item_once_and_each_has_every_result() {
    let (sandbox, all_three, done) = (Sandbox::new(), Barrier::new(3), Mutex::new(Vec::new()));
    let work = |number: &u32| {
        (*number < 3).then(|| all_three.wait());
        done.lock().unwrap().push(*number);
        double(number)
    };
    let join = || sandbox.lease("l").sweep(0..90).join().run(work).unwrap().unwrap();
    for report in thread::scope(|it| [(); 3].map(|()| it.spawn(join)).map(|it| it.join().unwrap()))
    {
        assert!(report.successes().map(|(_, doubled)| *doubled).eq((0..180).step_by(2)));
    }
    assert_eq!(done.into_inner().unwrap().len(), 90);
}

#[test]
fn a_retry_is_given_only_the_items_that_failed() {
    let sandbox = Sandbox::new();
    let lease = sandbox.lease("l");
    lease
        .sweep(0..4)
        .run(|number| if number % 2 == 0 { double(number) } else { Err("odd".into()) })
        .unwrap();
    let report = lease.sweep(0..4).retry_failed().run(double).unwrap().unwrap();
    assert!(report.successes().eq([(&1, &2), (&3, &6)]));
    assert!(lease.sweep(0..4).retry_failed().run(double).unwrap().is_none());
}

#[cfg(feature = "tokio")]
mod under_tokio {
    use std::sync::Arc;

    use tokio::sync::{Barrier, mpsc};
    use tokio::task::LocalSet;

    use super::*;

    #[tokio::test]
    async fn items_run_together_on_one_thread_and_in_a_local_set() {
        let (sandbox, all_three, mut heard) = (Sandbox::new(), Arc::new(Barrier::new(3)), 0);
        let work = |number| {
            let all_three = Arc::clone(&all_three);
            async move { (all_three.wait().await, double(&number)).1 }
        };
        let sweep = sandbox.lease("l").sweep(0..6);
        let sweep = sweep.run_async_with_progress(3, work, |progress| heard = progress.done);
        let report = LocalSet::new().run_until(sweep).await.unwrap().unwrap();
        assert_eq!((report.successes().map(|(_, it)| it).sum::<u32>(), heard), (30, 6));
    }

    #[tokio::test]
    async fn dropping_the_future_frees_the_lease_and_blames_no_item() {
        let (sandbox, (started, mut starts)) = (Sandbox::new(), mpsc::unbounded_channel());
        let lease = sandbox.lease("l");
        let sweep = || lease.request().sweep_by(0..2, u32::to_string);
        for _ in 0..4 {
            let started = started.clone();
            let stuck = tokio::spawn(sweep().run_async(1, move |_| {
                _ = started.send(());
                std::future::pending::<Result<u32, String>>()
            }));
            starts.recv().await;
            stuck.abort();
        }
        let report = sweep().run_async(1, |number| async move { double(&number) }).await;
        assert_eq!(report.unwrap().unwrap().successes().count(), 2);
    }

    #[tokio::test]
    async fn an_item_that_waits_for_its_own_sweeps_lease_is_told_of_the_deadlock() {
        let sandbox = Sandbox::new();
        let lease = sandbox.lease("l");
        let work = |_| {
            let lease = lease.clone();
            async move { lease.acquire_async().await.map(drop) }
        };
        let report = lease.sweep(0..1).run_async(1, work).await.unwrap().unwrap();
        assert!(report.failures().next().unwrap().1.contains("deadlock"));
    }
}
