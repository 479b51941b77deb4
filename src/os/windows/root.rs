//! The store's own folder: where it is, and whether it is safe to use.

use std::ffi::OsString;
use std::io;
use std::os::windows::ffi::OsStringExt;
use std::path::{Path, PathBuf, Prefix};
use std::ptr::null_mut;

use windows_sys::Win32::Security::TOKEN_QUERY;
use windows_sys::Win32::Storage::FileSystem::{GetDriveTypeW, GetVolumePathNameW};
use windows_sys::Win32::System::Threading::{GetCurrentProcess, OpenProcessToken};
use windows_sys::Win32::System::WindowsProgramming::DRIVE_REMOTE;
use windows_sys::Win32::UI::Shell::GetUserProfileDirectoryW;

use super::file::{create_folder, long_form, prefix_of};
use super::handle::{check, own, raw};
use crate::error::{Error, Result};
use crate::os::files::admit_filesystem;

pub(crate) fn default_store() -> Result<PathBuf> {
    // A scheduled task that starts before its user's profile is loaded gets the variables of the default profile.
    let is_own =
        |folder: &PathBuf| folder.is_absolute() && !folder.ends_with(r"Default\AppData\Local");
    let named = std::env::var_os("LOCALAPPDATA").map(PathBuf::from).filter(is_own);
    let data = named.or_else(|| Some(profile()?.join(r"AppData\Local")));
    data.map(|data| data.join("tenure")).ok_or_else(|| {
        Error::invalid(
            "this user has no local application data to keep a store in; set TENURE_STORE",
        )
    })
}

/// The folder of this process's user, whatever its variables say.
fn profile() -> Option<PathBuf> {
    let (mut token, mut path, mut length) = (null_mut(), [0; 1024], 1024);
    // SAFETY: the token is open once the first call has succeeded, and `path` is of the length given.
    unsafe {
        check(OpenProcessToken(GetCurrentProcess(), TOKEN_QUERY, &mut token)).ok()?;
        let token = own(token).ok()?;
        check(GetUserProfileDirectoryW(raw(&token), path.as_mut_ptr(), &mut length)).ok()?;
    }
    Some(OsString::from_wide(path.split(|unit| *unit == 0).next()?).into())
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
