//! Renewing a guard in the background.

use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::Duration;

use crate::error::{Error, ErrorKind, Result};

/// A thread that renews until this is dropped or the lease is lost.
pub(super) struct Renewal(Sender<Duration>);

impl Renewal {
    /// Calls `renew` three times in each `ttl`, so that one failure loses nothing.
    pub fn start(
        mut ttl: Duration,
        renew: impl Fn() -> Result<()> + Send + 'static,
    ) -> Result<Self> {
        let (sender, receiver) = mpsc::channel();
        let is_lost = |error: Error| matches!(error.kind(), ErrorKind::Lost(_));
        let keep_renewing = move || {
            loop {
                match receiver.recv_timeout(ttl / 3) {
                    Ok(new) => ttl = new,
                    Err(RecvTimeoutError::Timeout) if !renew().is_err_and(is_lost) => {}
                    Err(_) => return,
                }
            }
        };
        let started = std::thread::Builder::new().name("tenure-renew".into()).spawn(keep_renewing);
        started.map(|_| Self(sender)).map_err(|cause| Error::os("start renewing the lease", cause))
    }

    pub fn set_ttl(&self, ttl: Duration) {
        _ = self.0.send(ttl);
    }
}
