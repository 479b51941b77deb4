//! The store's own folder: where it is, and whether it is safe to use.

use std::io;
use std::path::{Path, PathBuf, Prefix};

use windows_sys::Win32::Storage::FileSystem::{GetDriveTypeW, GetVolumePathNameW};
use windows_sys::Win32::System::WindowsProgramming::DRIVE_REMOTE;

use super::file::{create_folder, long_form, prefix_of};
use crate::error::{Error, Result};
use crate::os::files::admit_filesystem;

pub(crate) fn default_store() -> Result<PathBuf> {
    let named = std::env::var_os("LOCALAPPDATA").map(PathBuf::from).filter(|it| it.is_absolute());
    let data = named.or_else(|| Some(std::env::home_dir()?.join(r"AppData\Local")));
    data.map(|data| data.join("tenure")).ok_or_else(|| {
        Error::invalid(
            "this user has no local application data to keep a store in; set TENURE_STORE",
        )
    })
}

pub(crate) fn create_private_folders(path: &Path) -> io::Result<()> {
    let missing: Vec<_> = path.ancestors().take_while(|folder| !folder.is_dir()).collect();
    missing.into_iter().rev().try_for_each(create_folder)
}

/// Another machine would see the store's files, but not its events or its processes.
pub(super) fn refuse_network_drive(store: &Path) -> Result<()> {
    admit_filesystem(store, is_remote(store).then_some("a network drive"))
}

/// Whether every view of `folder`'s filesystem is known to share its locks.
pub(crate) fn is_local(folder: &Path) -> bool {
    !is_remote(folder)
}

fn is_remote(path: &Path) -> bool {
    if matches!(prefix_of(path), Some(Prefix::UNC(..) | Prefix::VerbatimUNC(..))) {
        return true;
    }
    let Ok(path) = long_form(path) else { return false };
    // The volume is that at the end of any links, so its path may be the longer.
    let mut volume = vec![0; path.len() + 1024];
    // SAFETY: both texts end with a NUL, and `volume` is of the length given.
    unsafe {
        GetVolumePathNameW(path.as_ptr(), volume.as_mut_ptr(), volume.len() as u32) != 0
            && GetDriveTypeW(volume.as_ptr()) == DRIVE_REMOTE
    }
}
