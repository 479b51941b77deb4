//! The back end for Windows 10 and later.
//!
//! A participant is alive while it has a file open, and is woken through named events. A job is a
//! job object.

mod children;
mod console;
mod event;
mod exit_file;
mod facts;
mod file;
mod folder;
mod folder_watch;
mod handle;
mod helper;
mod inbox;
mod job_object;
mod locks;
mod occupancy;
mod other_tree;
mod parent;
mod presence;
mod processes;
mod program;
mod record_file;
mod root;
mod security;
mod start;
mod user_file;
mod value_folder;
mod wait;
mod watched;

pub use children::{Children, become_program, is_unsafe_for_root, strict_shell};
pub(super) use console::HeldEnd;
pub use console::can_draw_on;
pub(crate) use console::requests_to_end;
pub(crate) use exit_file::EXIT_FILE_WRITER;
pub(crate) use facts::{
    HOW_TO_FIND_A_PROGRAM, MAX_ITEM_ARGUMENTS, NULL_DEVICE, can_be_argument, has_been_emptied,
    has_no_reader, is_reserved_name, os_string, remedy,
};
#[cfg(feature = "postgres")]
pub(crate) use facts::{LIBPQ_HOST, libpq_file};
pub use facts::{MAX_EXIT_CODE, Stream, is_in_lock_folder};
pub(super) use facts::{STOP_SIGNALS, boot, host, steady_micros, uptime, zone_rules};
pub(crate) use file::{read_folder, remove_open, rename, rename_new, rename_over_open};
pub(crate) use folder::Folder;
pub(crate) use folder_watch::FolderWatch;
pub(crate) use helper::{Helper, Reply, pipe_to_helper};
pub(super) use helper::{adopt, become_helper, exit_helper, own_program, why_no_helpers};
pub(crate) use inbox::{DeathWatch, Inbox};
pub(super) use job_object::kill_tree;
pub(crate) use job_object::{Lent, OwnTree};
pub(crate) use locks::{LOCKS_BAR_READERS, lacks_locks, lock_file, try_lock_file, unlock_file};
pub(super) use locks::{downgrade, lend_lock, lock, lock_holder, open_to_lock, unlock};
pub(crate) use other_tree::OtherTree;
pub(crate) use parent::{Environment, Parent, descendants};
pub(crate) use presence::{MAX_OWN_WAITERS, Presence};
pub(super) use processes::own_identity;
pub(crate) use processes::{is_frozen, is_gone, is_running, process, program_of};
pub(super) use program::through_shell as shell;
pub use program::user_shell;
pub(crate) use record_file::RecordFile;
pub(crate) use root::{create_private_folders, default_store, is_local};
pub(crate) use security::Rights;
pub(crate) use start::prepare_process;
pub(super) use user_file::examine_open;
pub(crate) use user_file::give_to_owner_of_folder;
#[cfg(feature = "postgres")]
pub(crate) use user_file::is_private;
pub(crate) use user_file::{
    can_create_in, can_rename_over, create_private, examine, exchange, flush, is_at, is_shared,
    keeps_identity, memory_file, open_to_write, read_start, remove_tree, reserve, sync_file,
    sync_filesystem, sync_folder, sync_path, write_all_at,
};
pub(crate) use value_folder::{ValueFolder, open_value};
#[cfg(feature = "tokio")]
pub(crate) use wait::wait_async;
pub(crate) use wait::{Source, wait};
pub(crate) use watched::WatchedJob;
