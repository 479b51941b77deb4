//! The one door to the operating system: folders, waiting, signals and process trees.
//!
//! Nothing outside this module names a system call, a descriptor, a signal or a user, and all
//! `unsafe` code is in it. `.ci/check-layers` sees to that. Each back end provides the names that are
//! listed below, and the files beside this one are shared by all.

#![allow(unsafe_code)]

#[cfg_attr(unix, path = "unix/mod.rs")]
#[cfg_attr(windows, path = "windows/mod.rs")]
mod backend;

mod capture;
mod drain;
mod exit;
mod files;
mod helper;
mod launch;
mod lock_file;
mod machine;
mod mutex;
mod presence;
mod script;
mod stop;

// What the command needs, and a library user does not.
pub use backend::{Children, become_program, is_unsafe_for_root, strict_shell};
pub use backend::{MAX_EXIT_CODE, Stream, can_draw_on, is_in_lock_folder, user_shell};
pub use launch::ChildEvent;
// A store's folders.
pub(crate) use backend::{Folder, FolderWatch, RecordFile, default_store, is_reserved_name};
// Locks that keep out only those who ask for them, which std's do not on Windows.
pub(crate) use backend::{lock_file, try_lock_file, unlock_file};
// Trees of files, and who may use them.
pub(crate) use backend::{
    Rights, examine, flush, give_to_owner_of_folder, is_local, keeps_identity, lacks_locks,
    remove_tree, sync_filesystem,
};
// Files that the user chose, and values.
#[cfg(feature = "postgres")]
pub(crate) use backend::{LIBPQ_HOST, is_private, libpq_file};
pub(crate) use backend::{
    LOCKS_BAR_READERS, ValueFolder, can_create_in, can_rename_over, create_private,
    create_private_folders, exchange, is_at, is_shared, memory_file, open_to_write, open_value,
    read_folder, read_start, remedy, remove_open, rename, rename_new, rename_over_open, reserve,
    sync_file, sync_folder, sync_path, write_all_at,
};
// Sleeping, and being woken.
#[cfg(feature = "tokio")]
pub(crate) use backend::wait_async;
pub(crate) use backend::{DeathWatch, Inbox, MAX_OWN_WAITERS, Presence, Source, wait};
// Starting and supervising a job.
pub(crate) use backend::{
    EXIT_FILE_WRITER, Environment, HOW_TO_FIND_A_PROGRAM, Helper, Lent, MAX_ITEM_ARGUMENTS,
    NULL_DEVICE, OwnTree, Parent, Reply, WatchedJob, can_be_argument, descendants,
    has_been_emptied, has_no_reader, os_string, pipe_to_helper, prepare_process, requests_to_end,
};
// Other processes.
pub(crate) use backend::{OtherTree, is_frozen, is_gone, is_running, process, program_of};
pub(crate) use capture::{LogBuffer, Piece};
pub use drain::EndMark;
pub use exit::{Exit, Signal};
pub(crate) use files::{
    Entry, FileId, FileKind, Open, create_folders, file_error, follow_symlinks, if_found, is_full,
    modified,
};
pub(crate) use helper::{Role, check_helpers, serve, serve_at_start, take_orders};
pub(crate) use launch::{
    CHAIN_VARIABLE, Child, CommandLine, Interrupt, InterruptKind, Launch, SpawnError,
};
pub(crate) use lock_file::{LockFile, LockKind, LockMode};
pub(crate) use machine::{boot, host, machine, now, pid, place, process_at, program, zone};
pub(crate) use mutex::lock;
pub(crate) use presence::Probe;
pub(crate) use script::run_script;
pub(crate) use stop::{Left, Order, Remains, Stop, Tree};
