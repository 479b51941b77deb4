//! The back end for Linux and macOS. What differs between those two is in `platform`.

#[cfg_attr(target_os = "linux", path = "linux/mod.rs")]
#[cfg_attr(target_os = "macos", path = "macos/mod.rs")]
mod platform;

#[cfg(not(any(target_os = "linux", target_os = "macos")))]
compile_error!("tenure runs on Linux, macOS and Windows");

mod access;
mod children;
mod exit_file;
mod facts;
mod folder;
mod fork;
mod helper;
mod inbox;
mod locks;
mod occupancy;
mod other_tree;
mod own_tree;
mod parent;
mod presence;
mod processes;
mod program;
mod record_file;
mod remove;
mod rights;
mod root;
mod search;
mod signals;
mod spawn;
mod stat;
mod terminal;
mod user_file;
mod value_folder;
mod wait;
mod watched;

pub use children::{Children, become_program, is_unsafe_for_root, strict_shell};
pub(crate) use exit_file::EXIT_FILE_WRITER;
pub(crate) use facts::{
    HOW_TO_FIND_A_PROGRAM, MAX_ITEM_ARGUMENTS, NULL_DEVICE, can_be_argument, is_reserved_name,
    os_string, remedy,
};
#[cfg(feature = "postgres")]
pub(crate) use facts::{LIBPQ_HOST, libpq_file};
pub use facts::{MAX_EXIT_CODE, Stream, can_draw_on, is_in_lock_folder, user_shell};
pub(super) use facts::{STOP_SIGNALS, host, steady_micros, uptime, zone_rules};
pub(crate) use folder::Folder;
pub(crate) use helper::{Helper, Reply, pipe_to_helper};
pub(super) use helper::{adopt, become_helper, exit_helper, why_no_helpers};
pub(crate) use inbox::{DeathWatch, Inbox};
pub(crate) use locks::{LOCKS_BAR_READERS, lacks_locks, lock_file, try_lock_file, unlock_file};
pub(super) use locks::{downgrade, lend_lock, lock, open_to_lock, unlock};
pub(crate) use other_tree::OtherTree;
pub(crate) use own_tree::{OwnTree, descendants};
pub(crate) use parent::Parent;
pub(crate) use platform::{
    FolderWatch, keeps_identity, memory_file, program_of, reserve, sync_filesystem,
};
pub(super) use platform::{boot, lock_holder, own_identity, own_program};
pub(crate) use presence::{MAX_OWN_WAITERS, Presence};
pub(crate) use processes::{is_frozen, is_gone, is_running, process};
pub(super) use processes::{kill_tree, shell};
pub(crate) use record_file::RecordFile;
pub(crate) use remove::remove_tree;
pub(crate) use rights::{Rights, give_to_owner_of_folder};
pub(crate) use root::{create_private_folders, default_store};
pub(super) use signals::HeldEnd;
pub(crate) use signals::{prepare_process, requests_to_end};
pub(crate) use spawn::{Environment, Lent};
pub(super) use user_file::examine_open;
#[cfg(feature = "postgres")]
pub(crate) use user_file::is_private;
pub(crate) use user_file::{
    can_create_in, can_rename_over, create_private, examine, exchange, flush, is_at, is_local,
    is_shared, open_to_write, read_folder, read_start, remove_open, rename, rename as rename_new,
    rename_over_open, sync_file, sync_folder, sync_path, write_all_at,
};
pub(crate) use value_folder::{ValueFolder, open_value};
#[cfg(feature = "tokio")]
pub(crate) use wait::wait_async;
pub(crate) use wait::{Source, has_been_emptied, has_no_reader, wait};
pub(crate) use watched::WatchedJob;
