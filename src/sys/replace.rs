//! Replacing a file that the user chose.

use std::fs::{Metadata, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

/// As many symlinks as Linux follows in one path.
const MAX_LINKS: usize = 40;

/// The absolute path that a write to `path` would go to, whether or not a file is there yet.
pub(crate) fn follow_symlinks(path: &Path) -> io::Result<PathBuf> {
    let mut target = std::path::absolute(path)?;
    for _ in 0..MAX_LINKS {
        let Ok(link) = target.read_link() else { break };
        target.pop();
        target.push(link);
    }
    Ok(target)
}

/// A new file in `folder` with the owner and mode of `old`, or else those of any new file.
pub(crate) fn temporary_like(
    old: Option<&Metadata>,
    folder: &Path,
    prefix: &str,
) -> io::Result<NamedTempFile> {
    let mode = Permissions::from_mode(if old.is_some() { 0o600 } else { 0o666 });
    let new = tempfile::Builder::new().prefix(prefix).permissions(mode).tempfile_in(folder)?;
    if let Some(old) = old {
        let made = new.as_file().metadata()?;
        if (made.uid(), made.gid()) != (old.uid(), old.gid()) {
            fchown(new.as_file(), Some(old.uid()), Some(old.gid()))
                .map_err(|_| super::file_error("this user cannot keep its owner and group"))?;
        }
        new.as_file().set_permissions(old.permissions())?;
    }
    Ok(new)
}
