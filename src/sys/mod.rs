//! The operating system: clocks, FIFOs, signals and process trees. Every difference between
//! platforms, and every `unsafe` block of the library, is below here.

#![allow(unsafe_code)]

#[cfg_attr(target_os = "linux", path = "linux.rs")]
#[cfg_attr(target_os = "macos", path = "macos.rs")]
mod os;

mod file;
mod fork;
mod lock;
mod machine;
mod poll;
mod program;
mod replace;
mod signals;
mod spawn;
mod tree;

#[cfg(feature = "postgres")]
pub(crate) use file::is_private;
pub(crate) use file::{FileId, FileInfo, file_error, modified};
pub(crate) use fork::Forked;
pub(crate) use lock::lock;
pub(crate) use machine::{boot, host, machine, now, pid, place, program, zone};
pub(crate) use os::{
    FolderWatch, SEES_FIFO_CLOSE, death_wire, info, lock_holder, make_fifo, memory_file, reserve,
    shared_filesystem,
};
#[cfg(feature = "tokio")]
pub(crate) use poll::wait_async;
pub(crate) use poll::{is_ready, pipe, wait};
pub(crate) use replace::{follow_symlinks, temporary_like};
pub(crate) use signals::{
    Caught, ENDING, Signals, die_by, has_terminal_hung_up, is_foreground_job, prepare_process,
    suspend,
};
pub(crate) use spawn::{Launch, Reaper, SpawnError, Strings, Waited};
pub(crate) use tree::{
    Found, Search, entry, is_gone, is_running, owner, program_of, signal_all, signal_job,
    with_descendants,
};
