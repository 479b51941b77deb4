//! Removing a tree of files.

use std::ffi::{CStr, CString};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::{AtFlags, CWD, Dir, Mode, OFlags, unlinkat};
use rustix::io::Errno;

use super::access::OPEN;

/// A folder that is being emptied.
struct Level {
    fd: OwnedFd,
    name: CString,
    rest: Vec<CString>,
}

/// Removes a file or a tree, even a read-only one. It follows no symlink and enters no mount. It goes
/// on past what it cannot remove, and then gives the first error.
pub(crate) fn remove_tree(path: &Path) -> io::Result<()> {
    let root = CString::new(path.as_os_str().as_bytes())?;
    let mut levels = Vec::from_iter(remove_or_enter(CWD, root)?);
    let mut outcome = Ok(());
    while let Some(level) = levels.last_mut() {
        let step = match level.rest.pop() {
            Some(name) => remove_or_enter(level.fd.as_fd(), name).map(|inner| levels.extend(inner)),
            None => {
                let name = std::mem::take(&mut level.name);
                levels.pop();
                remove_folder(levels.last().map_or(CWD, |above| above.fd.as_fd()), &name)
            }
        };
        outcome = outcome.and(step);
    }
    Ok(outcome?)
}

fn remove_folder(parent: BorrowedFd<'_>, name: &CStr) -> Result<(), Errno> {
    match unlinkat(parent, name, AtFlags::REMOVEDIR) {
        Err(Errno::NOENT) => Ok(()),
        removed => removed,
    }
}

fn remove_or_enter(parent: BorrowedFd<'_>, name: CString) -> Result<Option<Level>, Errno> {
    let removed = match unlinkat(parent, &name, AtFlags::empty()) {
        Err(Errno::NOENT) => Ok(()),
        // The second is how macOS refuses a folder.
        Err(Errno::ISDIR | Errno::PERM) => remove_folder(parent, &name),
        removed => removed,
    };
    // rmdir(2) calls a mount point busy, and never "not empty".
    if !matches!(removed, Err(Errno::NOTEMPTY | Errno::EXIST)) {
        return removed.map(|()| None);
    }
    let fd = match rustix::fs::openat(parent, &name, OPEN | OFlags::DIRECTORY, Mode::empty()) {
        Err(Errno::NOENT) => return Ok(None),
        opened => opened?,
    };
    _ = rustix::fs::fchmod(&fd, Mode::RWXU);
    let names = Dir::read_from(&fd)?.map(|entry| Ok(entry?.file_name().to_owned()));
    let mut rest = names.collect::<Result<Vec<_>, Errno>>()?;
    rest.retain(|name| ![c".", c".."].contains(&name.as_c_str()));
    Ok(Some(Level { fd, name, rest }))
}
