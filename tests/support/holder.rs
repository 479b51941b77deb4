//! Doing things to whoever holds a lease, and asking how it went.

use std::time::Duration;

use super::{Sandbox, wait_until};

impl Sandbox {
    /// Makes the holder's TTL run out now, so that no TTL has to race a test's set-up.
    #[track_caller]
    pub fn expire(&self, name: &str) {
        let lease = self.lease(name);
        let id = &lease.status().unwrap().holders[0].id;
        lease.detached(id).unwrap().renew_for(Duration::from_micros(1)).unwrap();
    }

    #[track_caller]
    pub fn last_outcome(&self, name: &str) -> &'static str {
        self.lease(name).status().unwrap().last_run.unwrap().outcome.as_str()
    }

    /// Waits until a job's `tenure` has written its command down and gone to sleep, so that it can be
    /// frozen or killed outside a change of the record.
    #[track_caller]
    pub fn wait_until_supervised(&self, name: &str) {
        let path = self.lease_folder(name).join("record.json");
        wait_until("the command to be recorded", || {
            std::fs::read_to_string(&path).is_ok_and(|record| record.contains("\"commands\""))
                && std::fs::File::open(&path).is_ok_and(|record| record.try_lock().is_ok())
        });
    }
}
