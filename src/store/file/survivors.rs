//! Whether a job lives on once nothing keeps its presence.
//!
//! The answer takes a search of every process, which is too slow to make with the record locked. So
//! a transaction that needs one is called off, and tried again when the search has been made.

use crate::core::{Job, Liveness};

#[derive(Default)]
pub(super) struct Survivors {
    searched: Vec<(Job, Liveness)>,
    wanted: Vec<Job>,
}

impl Survivors {
    /// What the search for `job` found. If there has been none, one is wanted.
    pub fn of(&mut self, job: &Job) -> Liveness {
        let found = self.searched.iter().find(|(searched, _)| searched == job);
        if found.is_none() && !self.wanted.contains(job) {
            self.wanted.push(job.clone());
        }
        found.map_or(Liveness::Unknown, |(_, liveness)| *liveness)
    }

    pub fn is_search_wanted(&self) -> bool {
        !self.wanted.is_empty()
    }

    /// Makes the searches that are wanted. A job that is found dead stays so, since nothing is left
    /// that could start more of it.
    pub fn search(&mut self, search: impl Fn(&Job) -> Liveness) {
        for job in self.wanted.drain(..) {
            let liveness = search(&job);
            self.searched.push((job, liveness));
        }
    }
}
