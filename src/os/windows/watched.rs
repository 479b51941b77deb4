//! A job as its watchdog finds it and stops it, with no help from its supervisor.
//!
//! Only those two have handles on its job object, so if both die, Windows kills the job.

use std::fs::File;
use std::io;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::job_object::{JobObject, Lent, OwnTree};
use crate::core::Process;
use crate::os::stop::Stop;

#[derive(Serialize, Deserialize)]
pub(crate) struct WatchedJob;

impl WatchedJob {
    /// Also returns the job object twice: for the watchdog, and for the job to run in.
    pub fn new(_mark: &str, _spared: &[Process]) -> io::Result<(Self, Option<File>, Lent)> {
        let job = JobObject::create(None)?;
        Ok((Self, Some(job.0.try_clone()?.into()), Lent::Watched(job)))
    }

    /// Stops the job, and returns whether it is certain that nothing of it is left.
    pub fn stop(&self, job: Option<File>, _commands: &[Process], grace: Duration) -> bool {
        let Some(job) = job else { return false };
        let (mut tree, mut stop) = (OwnTree::new(JobObject(job.into())), Stop::new(grace, false));
        while let Some(next) = stop.advance(&mut tree).next {
            std::thread::sleep(next.saturating_duration_since(Instant::now()));
        }
        true
    }
}
