//! Writing a call once, for threads and for tokio's tasks.

use std::task::{Context, Poll, Waker};
use std::time::Duration;

use super::guard::Guard;
use super::request::Request;
use crate::error::Result;
use crate::path::{FileGuard, FileLock};

/// Who makes a call. The call is an `async fn` that awaits nothing but these methods. For a thread they
/// block, so it is over by its first poll.
#[derive(Clone, Copy)]
pub(crate) enum Caller {
    Thread,
    #[cfg(feature = "tokio")]
    Task,
}

impl Caller {
    /// Runs a call that was made as a [`Caller::Thread`].
    pub fn block_on<T>(call: impl Future<Output = T>) -> T {
        match std::pin::pin!(call).poll(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(result) => result,
            Poll::Pending => unreachable!("a thread's call never yields"),
        }
    }

    /// Takes a step that may wait for a disk or a server.
    pub async fn step<T: Send + 'static>(
        self,
        step: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        match self {
            Self::Thread => step(),
            #[cfg(feature = "tokio")]
            Self::Task => super::blocking::off_workers(step).await?,
        }
    }

    pub async fn sleep(self, time: Duration) {
        match self {
            Self::Thread => std::thread::sleep(time),
            #[cfg(feature = "tokio")]
            Self::Task => tokio::time::sleep(time).await,
        }
    }

    pub async fn acquire(self, request: Request) -> Result<Guard> {
        match self {
            Self::Thread => request.acquire(),
            #[cfg(feature = "tokio")]
            Self::Task => Box::pin(request.acquire_async()).await,
        }
    }

    pub async fn lock(self, lock: &FileLock) -> Result<FileGuard> {
        match self {
            Self::Thread => lock.acquire(),
            #[cfg(feature = "tokio")]
            Self::Task => lock.acquire_async().await,
        }
    }
}
