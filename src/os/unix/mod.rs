//! The back end for Linux and macOS. What differs between those two is in `platform`.

#[cfg_attr(target_os = "linux", path = "linux/mod.rs")]
#[cfg_attr(target_os = "macos", path = "macos/mod.rs")]
mod platform;

#[cfg(not(any(target_os = "linux", target_os = "macos")))]
compile_error!("tenure runs on Linux, macOS and Windows");

mod access;
mod copier;
mod facts;
mod folder;
mod fork;
mod inbox;
mod lock_file;
mod occupancy;
mod other_tree;
mod own_tree;
mod parent;
mod presence;
mod processes;
mod program;
mod receipt;
mod record_file;
mod root;
mod search;
mod signals;
mod spawn;
mod stat;
mod terminal;
mod user_file;
mod value_folder;
mod wait;
mod watchdog;

pub(crate) use copier::Copier;
pub(crate) use facts::{
    HOW_TO_FIND_A_PROGRAM, MAX_ITEM_ARGUMENTS, NULL_DEVICE, can_be_argument, is_reserved_name,
    os_string, remedy,
};
pub use facts::{MAX_EXIT_CODE, Stream, can_draw_on, is_in_lock_folder, user_shell};
pub(super) use facts::{host, steady_micros, uptime, zone_rules};
pub(crate) use folder::Folder;
pub(crate) use inbox::{DeathWatch, Inbox};
pub(crate) use lock_file::{
    LOCKS_BAR_READERS, LockFile, has_writers, lock_file, track_writers, try_lock_file, unlock_file,
};
pub(crate) use other_tree::OtherTree;
pub(crate) use own_tree::{OwnTree, descendants};
pub(crate) use parent::Parent;
pub(crate) use platform::{FolderWatch, memory_file, program_of, reserve};
pub(super) use platform::{boot, own_identity};
pub(crate) use presence::{MAX_OWN_WAITERS, Presence};
pub(crate) use processes::{is_frozen, is_gone, is_running, process};
pub(crate) use record_file::RecordFile;
pub(crate) use root::{create_private_folders, default_store};
pub(crate) use signals::{prepare_process, requests_to_end};
pub(crate) use spawn::{Environment, Lent};
#[cfg(feature = "postgres")]
pub(crate) use user_file::is_private;
pub(crate) use user_file::{
    can_create_in, can_rename_over, create_private, exchange, is_at, is_shared, label,
    open_stand_in, open_to_write, read_start, rename, set_label, sync_file, sync_folder, sync_path,
    temporary_like, unprotect, write_all_at,
};
pub(crate) use value_folder::{ValueFolder, open_value};
#[cfg(feature = "tokio")]
pub(crate) use wait::wait_async;
pub(crate) use wait::{Source, has_no_reader, wait};
pub(crate) use watchdog::Watchdog;
