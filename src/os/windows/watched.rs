//! A job as its watchdog finds it and stops it, with no help from its supervisor.
//!
//! Only those two have handles on its job object, so if both die, Windows kills the job.

use std::fs::File;
use std::io;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::job_object::{JobObject, JobObjects, Lent, OwnTree};
use crate::core::{ClaimRef, Process, Token};
use crate::os::stop::Stop;

#[derive(Serialize, Deserialize)]
pub(crate) struct WatchedJob(Token);

impl WatchedJob {
    /// Also returns the job object twice: for the watchdog, and for the job to run in.
    pub fn new(mark: &str, _spared: &[Process]) -> io::Result<(Self, Option<File>, Lent)> {
        let job = JobObject::create(None)?;
        let token = ClaimRef::parse(mark).map(|claim| claim.id).unwrap_or_default();
        Ok((Self(token), Some(job.0.try_clone()?.into()), Lent::Watched(job)))
    }

    /// Stops the job, and returns whether it is certain that nothing of it is left.
    pub fn stop(
        &self,
        job: Option<File>,
        _commands: &[Process],
        grace: Duration,
        _stop_signal: Option<u8>,
    ) -> bool {
        let Some(job) = job else { return false };
        let (mut tree, mut stop) = (OwnTree::new(JobObject(job.into())), Stop::new(grace, false));
        let Ok(others) = JobObjects::open(self.0, true) else { return false };
        tree.jobs.0.extend(others.0);
        while let Some(next) = stop.advance(&mut tree).next {
            std::thread::sleep(next.saturating_duration_since(Instant::now()));
        }
        true
    }
}
