//! The file store on a machine that misbehaves: kills, failing and full disks, low limits, damaged
//! files and other users.

#![cfg(target_os = "linux")]

mod cache;
mod crash_points;
mod damage;
mod disks;
mod growth;
mod limits;
mod mounts;
mod paths;
mod stalls;
#[path = "../support/mod.rs"]
mod support;
mod syncs;
mod trace;
mod unseen;
mod users;

const SHELL: &str = "sh";

fn store_in(folder: &std::path::Path) -> std::ffi::OsString {
    folder.join("store").into()
}

impl support::Done {
    /// Asserts that `tenure` itself failed, with one line that has `cause` in it.
    #[track_caller]
    fn fails_with(self, cause: &str) -> Self {
        assert_eq!(self.stderr.lines().count(), 1, "{self:?}");
        self.exits(125).says(cause)
    }
}
