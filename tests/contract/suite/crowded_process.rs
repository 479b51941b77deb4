//! More waiters in one process than it could give a descriptor each.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tenure::{Cancel, ErrorKind, Lease, RefreshError, Store};
use tokio::task::{JoinSet, LocalSet};

use crate::support::{Sandbox, Spawn, refusal, role};

/// Runs `test` on the lease `l` in a process of its own, which may open 1,024 files. It is in a
/// `LocalSet`, where a worker cannot be given up for a blocking call.
fn alone(test: impl AsyncFnOnce(Lease)) {
    if role().is_none() {
        let sandbox = Sandbox::new();
        let done = sandbox.child("alone").finish();
        assert_eq!(done.code(), 0, "{}", done.stderr);
        return;
    }
    #[cfg(unix)]
    {
        use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
        let limit = Rlimit { current: Some(1024), ..getrlimit(Resource::Nofile) };
        setrlimit(Resource::Nofile, limit).unwrap();
    }
    let lease = Store::open_default().unwrap().lease("l").unwrap();
    LocalSet::new().block_on(&tokio::runtime::Runtime::new().unwrap(), test(lease));
}

/// A server needs two round trips for each request, and Wine one for each call. On both, a process
/// keeps fewer waiters in the store, so a smaller crowd is still too many.
fn is_slow(lease: &Lease) -> bool {
    cfg!(windows) || lease.store().location().contains("://")
}

/// Counts the requests that have had to wait.
#[derive(Clone, Default)]
struct Waits(Arc<AtomicUsize>);

impl Waits {
    fn request(&self, lease: &Lease) -> tenure::Request {
        let count = Arc::clone(&self.0);
        lease.request().on_wait(move |_| _ = count.fetch_add(1, SeqCst))
    }

    async fn reach(&self, count: usize) {
        while self.0.load(SeqCst) < count {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    }
}

/// Has a crowd meet one expiry, and returns what each task got.
async fn refresh_together(
    lease: &Lease,
    crowd: usize,
    new: Option<u32>,
) -> Vec<Result<u32, RefreshError<u32, ()>>> {
    let crowd = if is_slow(lease) { 100 } else { crowd };
    let (waits, mut tasks) = (Waits::default(), JoinSet::new());
    for _ in 0..crowd {
        let (refresh, waits) = (waits.request(lease).refresh(), waits.clone());
        let rotate = async move |_| {
            waits.reach(crowd - 1).await;
            new.ok_or(())
        };
        tasks.spawn_local(async move { refresh.get_async(|_| true, rotate).await });
    }
    tasks.join_all().await
}

#[test]
fn thousands_of_tasks_share_one_refresh() {
    alone(async |lease| {
        let values = refresh_together(&lease, 5000, Some(7)).await;
        values.into_iter().for_each(|value| assert_eq!(value.unwrap(), 7));
        assert_eq!(lease.history().unwrap().len(), 1);
    });
}

#[test]
fn those_in_line_share_the_failure_that_they_waited_for() {
    alone(async |lease| {
        assert!(refresh_together(&lease, 600, None).await.iter().all(Result::is_err));
        assert_eq!(lease.history().unwrap().len(), 1);
    });
}

#[test]
fn those_in_line_keep_their_order_and_can_time_out_or_be_cancelled() {
    alone(async |lease| {
        let held = lease.acquire_async().await.unwrap();
        let (waits, mut tasks, order) =
            (Waits::default(), JoinSet::new(), Arc::new(Mutex::new(vec![])));
        let crowd = if is_slow(&lease) { 100 } else { 600 };
        for place in 0..crowd {
            let (request, order) = (waits.request(&lease), Arc::clone(&order));
            tasks.spawn_local(
                request.run_async(async move |_| {
                    order.lock().map(|mut it| it.push(place)).or(Err(()))
                }),
            );
            waits.reach(place + 1).await;
        }
        assert!(lease.status().unwrap().waiters.len() < crowd);
        let late = lease.request().timeout(Duration::from_millis(5)).acquire().unwrap_err();
        assert_eq!((late.kind(), late.holders()[0].fence), (ErrorKind::TimedOut, held.fence()));
        let cancel = Cancel::new();
        let request = waits.request(&lease).cancel_on(&cancel);
        let thread = std::thread::spawn(|| request.acquire());
        waits.reach(crowd + 1).await;
        cancel.cancel();
        assert_eq!(refusal(thread.join().unwrap()), ErrorKind::Cancelled);
        drop(held);
        assert!(tasks.join_all().await.iter().all(Result::is_ok));
        assert_eq!(*order.lock().unwrap(), Vec::from_iter(0..crowd));
    });
}
