//! Waiting under tokio.

use std::time::Duration;

use tenure::{Cancel, ErrorKind, Guard, Lease, Loss, Request};
use tokio::task::JoinHandle;

use crate::support::{PROMPTLY, Sandbox, refusal};

/// Starts a task on `request`, which also proves its future `Send`, and waits until it is queued.
async fn enqueue(lease: &Lease, request: Request) -> JoinHandle<tenure::Result<Guard>> {
    let length = || lease.status().unwrap().waiters.len();
    let (before, task) = (length(), tokio::spawn(request.acquire_async()));
    while length() == before {
        assert!(!task.is_finished());
        tokio::task::yield_now().await;
    }
    task
}

async fn served<T>(task: JoinHandle<T>) -> T {
    tokio::time::timeout(PROMPTLY, task).await.unwrap().unwrap()
}

#[tokio::test]
async fn tasks_and_processes_share_one_queue_on_a_single_thread() {
    let sandbox = Sandbox::new();
    let (lease, gate) = (sandbox.lease("l"), sandbox.gate("gate"));
    let _holder = sandbox.hold("run l", &gate);
    let first = enqueue(&lease, lease.request()).await;
    let job = sandbox.queue_job("l", "", "echo $TENURE_FENCE");
    let last = enqueue(&lease, lease.request()).await;
    gate.open();
    let first = served(first).await.unwrap().fence();
    let last = served(last).await.unwrap().fence();
    assert!([first, job.finish().stdout.trim().parse().unwrap(), last].is_sorted());
}

#[tokio::test]
async fn dropping_the_future_leaves_the_queue() {
    let sandbox = Sandbox::new();
    let lease = sandbox.lease("l");
    let _held = lease.request().shared().acquire_async().await.unwrap();
    let writer = enqueue(&lease, lease.request()).await;
    let reader = enqueue(&lease, lease.request().shared()).await;
    writer.abort();
    let _reader = served(reader).await.unwrap();
    assert_eq!(lease.status().unwrap().waiters, []);
}

#[tokio::test]
async fn a_future_dropped_as_its_turn_comes_passes_the_turn_on() {
    let sandbox = Sandbox::new();
    let lease = sandbox.lease("l");
    let held = lease.acquire_async().await.unwrap();
    let first = enqueue(&lease, lease.request().also("a")).await;
    let second = enqueue(&lease, lease.request()).await;
    let fence = held.fence();
    drop(held);
    first.abort();
    let _second = served(second).await.unwrap();
    assert_eq!(lease.history().unwrap().pop().unwrap().fence, fence);
    drop(sandbox.lease("a").try_acquire().unwrap());
}

#[tokio::test]
async fn a_task_times_out_and_is_cancelled_as_a_thread_is() {
    let sandbox = Sandbox::new();
    let (lease, cancel) = (sandbox.lease("l"), Cancel::new());
    let held = lease.acquire_async().await.unwrap();
    let refused = async |request: Request| refusal(request.acquire_async().await);
    assert_eq!(refused(lease.request().no_wait()).await, ErrorKind::Busy);
    assert_eq!(refused(lease.request().under(&held)).await, ErrorKind::Deadlock);
    let brief = lease.request().timeout(Duration::from_millis(20));
    assert_eq!(refused(brief).await, ErrorKind::TimedOut);
    let waiter = enqueue(&lease, lease.request().cancel_on(&cancel)).await;
    cancel.cancel();
    assert_eq!(refusal(served(waiter).await), ErrorKind::Cancelled);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn every_task_that_waits_on_a_guard_hears_of_its_loss() {
    let sandbox = Sandbox::new();
    let held = std::sync::Arc::new(sandbox.lease("l").acquire_async().await.unwrap());
    let listeners =
        [(); 4].map(|()| held.clone()).map(|held| tokio::spawn(async move { held.lost().await }));
    sandbox.run("run l --steal -- true").exits(0);
    for listener in listeners {
        assert_eq!(served(listener).await.unwrap(), Loss::Stolen);
    }
}

#[tokio::test]
async fn a_wait_for_ones_own_lease_is_a_deadlock_but_a_neighbours_wait_is_not() {
    let sandbox = Sandbox::new();
    let lease = sandbox.lease("l");
    let run = lease.request().run_async(async |_| {
        let neighbour = enqueue(&lease, lease.request()).await;
        assert_eq!(refusal(lease.acquire_async().await), ErrorKind::Deadlock);
        Ok::<_, ()>(neighbour)
    });
    let next = served(run.await.unwrap()).await.unwrap();
    assert_eq!(next.previous().unwrap().outcome, tenure::Outcome::Succeeded);
}

#[tokio::test]
async fn async_work_goes_by_its_schedule_and_its_test() {
    let sandbox = Sandbox::new();
    let once = |lease: Lease| {
        tokio::spawn(
            async move { lease.once_async(tenure::Every::Boot, async || Ok::<_, ()>(1)).await },
        )
    };
    assert_eq!(served(once(sandbox.lease("l"))).await.unwrap(), Some(1));
    assert_eq!(served(once(sandbox.lease("l"))).await.unwrap(), None);
    for (passes, result) in [(true, None), (false, Some(2))] {
        let lease = sandbox.lease("m");
        let task = lease.request().once();
        let test =
            async move || refusal(lease.acquire_async().await) == ErrorKind::Deadlock && passes;
        let run = tokio::spawn(task.run_unless_async(test, async |_| Ok::<_, ()>(2)));
        assert_eq!(served(run).await.unwrap(), result);
    }
}
