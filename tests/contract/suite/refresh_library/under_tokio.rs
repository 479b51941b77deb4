//! Refreshing from tokio tasks, which may be cancelled at any `await`.

use std::time::Duration;

use serde_json::Value;
use tenure::{Lease, Outcome};
use tokio::runtime::Builder;
use tokio::sync::oneshot;

use super::{Token, rotate, token};
use crate::support::Sandbox;
use crate::support::tokens::{freshness, pair};

/// Spawning the calls shows that their futures are `Send`.
async fn tasks_cause_one_rotation() {
    let sandbox = Sandbox::new();
    let lease = sandbox.lease("l");
    let first = lease.request().refresh().get_async(|_| true, async |old| rotate(old)).await;
    assert_eq!(first.unwrap(), token(1));
    let spawn = |lease: Lease| {
        tokio::spawn(async move {
            let watched = lease.clone();
            let rotate = async move |old| {
                while watched.status().unwrap().waiters.len() < 7 {
                    tokio::time::sleep(std::time::Duration::from_millis(5)).await;
                }
                rotate(old)
            };
            lease.request().refresh().replace_async(&token(1), |_| true, rotate).await
        })
    };
    for task in [(); 8].map(|()| spawn(lease.clone())) {
        let ended = tokio::time::timeout(crate::support::DEADLINE, task).await;
        assert_eq!(ended.unwrap().unwrap().unwrap(), token(2));
    }
}

#[tokio::test]
async fn tasks_on_one_thread_cause_one_rotation() {
    tasks_cause_one_rotation().await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn tasks_on_several_threads_cause_one_rotation() {
    tasks_cause_one_rotation().await;
}

#[test]
fn a_rotation_is_saved_though_its_future_and_then_its_runtime_are_dropped() {
    for mut builder in [Builder::new_current_thread(), Builder::new_multi_thread()] {
        let sandbox = Sandbox::new();
        sandbox.refresh("", &pair(1, -60)).exits(0);
        let (refresh, issuer) = (sandbox.lease("l").request().refresh(), sandbox.issuer());
        let ((sent, was_sent), (alive, shutdown)) = (oneshot::channel(), oneshot::channel::<()>());
        let slow_answer = async move |old: Option<Value>| {
            let new = issuer.rotate(old);
            sent.send(()).unwrap();
            _ = shutdown.await;
            // A timer needs a runtime that is still running, as a socket does.
            tokio::time::sleep(Duration::from_millis(1)).await;
            new
        };
        let runtime = builder.enable_all().build().unwrap();
        // The runtime drops this task as it shuts down, and only then does the answer come.
        runtime.spawn(async move {
            let _alive = alive;
            std::future::pending::<()>().await
        });
        runtime.block_on(async {
            tokio::select! {
                _ = refresh.get_async(freshness, slow_answer) => unreachable!(),
                _ = was_sent => {}
            }
        });
        drop(runtime);
        sandbox.run("refresh l --no-wait --print refresh_token -- false").exits(0).prints("r2\n");
        assert_eq!(sandbox.requests(), "r1");
    }
}

#[tokio::test]
async fn a_panic_in_a_rotation_reaches_the_caller_and_frees_the_lease() {
    let sandbox = Sandbox::new();
    let lease = sandbox.lease("l");
    let refresh = lease.request().refresh();
    let panics = async |_| -> Result<Token, ()> { panic!("on purpose") };
    let call = tokio::spawn(async move { refresh.get_async(|_| true, panics).await });
    assert!(call.await.unwrap_err().is_panic());
    assert_eq!(lease.try_acquire().unwrap().previous().unwrap().outcome, Outcome::Crashed);
}
