//! macOS. It has no subreaper and does not tell of a FIFO's close. So a job's strays are found by
//! what they inherited, and a presence is watched through a process that keeps it.
//!
//! The files that comments here name are those of XNU, its kernel.

mod files;
mod folder_watch;
mod kqueue;
mod libproc;
mod processes;

pub(crate) use files::*;
pub(crate) use folder_watch::FolderWatch;
pub(crate) use kqueue::{exit_handle, keeper_handle};
pub(crate) use libproc::{children, examine, holds_lent, owner, pids, program_of};
pub(crate) use processes::*;

#[cfg(test)]
mod tests;
