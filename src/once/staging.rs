//! Making a file or a folder beside its target, and renaming it into place when it is whole.
//!
//! A builder keeps a marker file locked while it works. The marker's name follows from the target's,
//! so the next builder finds out about a crash without listing the folder. What is built has a name
//! that is never used twice, since a builder that has lost its lease may still be writing.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use uuid::Uuid;

use crate::error::{Error, ErrorKind, Hint, Result};
use crate::os;

/// The longest name of a target that is repeated at the end of the temporary name, for the sake of
/// programs that go by an extension.
const LONGEST_REPEATED: usize = 128;

/// The most that build one target at once, as they can under different leases.
const MAX_BUILDERS: u32 = 10_000;

/// Dropping it removes what was built, unless that is in place.
pub(crate) struct Staging {
    target: PathBuf,
    path: PathBuf,
    marker: Marker,
    /// What was built is left for the next builder to remove.
    is_kept: bool,
}

impl Staging {
    /// Chooses a path beside `target` at which there is nothing yet, and makes the folders above it.
    pub fn beside(target: &Path) -> Result<Self> {
        Self::choose(target).map_err(|cause| Error::file("make", target, cause))
    }

    fn choose(target: &Path) -> io::Result<Self> {
        let target = os::follow_symlinks(&target.components().collect::<PathBuf>())?;
        let name = target.file_name().ok_or_else(|| os::file_error("it has no name of its own"))?;
        fs::create_dir_all(folder_of(&target))?;
        let marker = Marker::take(&target)?;
        let mut unique = OsString::from(format!("{}{}", marker.prefix(), Uuid::new_v4().simple()));
        if name.len() <= LONGEST_REPEATED {
            unique.extend(["-".as_ref(), name]);
        }
        Ok(Self { path: target.with_file_name(unique), target, marker, is_kept: false })
    }

    /// Starts with an empty file, which has the owner and mode of `old`.
    pub fn with_file(target: &Path, old: Option<&Path>) -> io::Result<(Self, File)> {
        let target = os::follow_symlinks(target)?;
        let marker = Marker::take(&target)?;
        let mut made = os::temporary_like(old, folder_of(&target), &marker.prefix())?;
        made.disable_cleanup(true);
        let (path, file) = (made.path().into(), made.into_file());
        Ok((Self { target, path, marker, is_kept: false }, file))
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Syncs what was built at [`Staging::path`], and installs it if `is_allowed` still holds.
    /// Returns false if it `yields` to a target that has appeared meanwhile.
    pub fn finish(self, yields: bool, is_allowed: impl FnOnce() -> Result<()>) -> Result<bool> {
        let fault = match self.path.symlink_metadata() {
            Ok(made) if made.is_file() || made.is_dir() => {
                sync_tree(&self.path).map_err(|it| Error::file("sync", &self.target, it))?;
                return is_allowed().and_then(|()| self.install(yields));
            }
            Ok(_) => "neither a file nor a folder",
            Err(_) => "nothing",
        };
        let target = self.target.display();
        let fault =
            format!("the work for {target} made {fault} at the temporary path that it was given");
        Err(Error::new(ErrorKind::BadValue, fault).with_hint(Hint::NothingMade))
    }

    fn install(mut self, yields: bool) -> Result<bool> {
        let installed = if yields { self.add() } else { self.replace().map(|()| true) };
        let is_installed = installed.map_err(|cause| {
            self.is_kept = true;
            let kept = format!("the output is in {} until the next run", self.path.display());
            Error::file("replace", &self.target, cause).and(kept)
        })?;
        let folder = folder_of(&self.target);
        os::sync_folder(folder).map_err(|cause| Error::file("sync", folder, cause))?;
        Ok(is_installed)
    }

    /// Puts it in place unless something is there. A link replaces nothing, and a folder, which
    /// cannot be linked, is renamed over nothing but an empty one.
    fn add(&self) -> io::Result<bool> {
        let Self { path, target, .. } = self;
        let unless_taken = |cause| if target.exists() { Ok(false) } else { Err(cause) };
        (fs::hard_link(path, target).map(|()| true).or_else(unless_taken))
            .or_else(|_| os::rename(path, target).map(|()| true).or_else(unless_taken))
    }

    /// Leaves the old one, if it is not yet gone, at [`Staging::path`].
    fn replace(&self) -> io::Result<()> {
        let Self { path, target, .. } = self;
        // A rename replaces only a file, and only with a file.
        if !target.symlink_metadata().is_ok_and(|old| old.is_dir() || path.is_dir()) {
            return os::rename(path, target);
        }
        os::exchange(path, target).or_else(|_| {
            let aside = target.with_file_name(self.marker.prefix() + "old");
            os::rename(target, &aside)?;
            os::rename(path, target).inspect_err(|_| _ = os::rename(&aside, target))?;
            _ = os::rename(&aside, path);
            Ok(())
        })
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        if !self.is_kept && remove(&self.path) {
            _ = fs::remove_file(&self.marker.path);
        }
        // Explicit, because a child forked meanwhile has a copy of the descriptor.
        os::unlock_file(&self.marker.file);
    }
}

/// An empty file that is locked for as long as its builder lives.
struct Marker {
    path: PathBuf,
    file: File,
}

impl Marker {
    /// Takes the first of `target`'s markers that is free, and clears up after builders that died.
    fn take(target: &Path) -> io::Result<Self> {
        let name = target.file_name().unwrap_or_default().as_encoded_bytes();
        let hash = Uuid::new_v5(&Uuid::nil(), name).as_u64_pair().0;
        let path_of =
            |number| target.with_file_name(format!(".tenure-output-{hash:016x}-{number}"));
        let mut number = 0_u32;
        while let Ok(file) = os::open_stand_in(&path_of(number), false) {
            Self::locked(path_of(number), file).into_iter().for_each(Self::clear);
            number += 1;
        }
        number = 0;
        loop {
            let marker = match File::create_new(path_of(number)) {
                Ok(file) => Self::locked(path_of(number), file),
                Err(cause) if cause.kind() == io::ErrorKind::AlreadyExists => None,
                Err(cause) => return Err(cause),
            };
            match marker {
                Some(marker) => return Ok(marker),
                None if number < MAX_BUILDERS => number += 1,
                None => return Err(os::file_error("too many are building it at once")),
            }
        }
    }

    /// Until a new marker is locked, another builder may take it for a dead one's and remove it.
    /// On a filesystem that has no locks, the lease alone keeps builders apart.
    fn locked(path: PathBuf, file: File) -> Option<Self> {
        let is_taken = matches!(os::try_lock_file(&file), Ok(false));
        (!is_taken && os::is_at(&file, &path)).then_some(Self { path, file })
    }

    /// Starts the names of all that its builder makes.
    fn prefix(&self) -> String {
        format!("{}-", self.path.file_name().unwrap_or_default().display())
    }

    fn clear(self) {
        // The marker must outlast what it marks, or nobody would look for that again.
        let (prefix, Ok(entries)) = (self.prefix(), folder_of(&self.path).read_dir()) else {
            return;
        };
        let is_left =
            |it: &fs::DirEntry| it.file_name().as_encoded_bytes().starts_with(prefix.as_bytes());
        let left = entries.flatten().filter(is_left);
        if left.filter(|entry| !remove(&entry.path())).count() == 0 {
            _ = fs::remove_file(&self.path);
        }
    }
}

fn folder_of(target: &Path) -> &Path {
    target.parent().unwrap_or(target)
}

/// Visits each file and folder of a tree, a folder before it is listed. No symlink is followed.
fn walk(root: &Path, mut visit: impl FnMut(&Path, bool) -> io::Result<()>) -> io::Result<()> {
    let mut rest = vec![(root.to_owned(), root.symlink_metadata()?.file_type())];
    while let Some((path, kind)) = rest.pop() {
        if kind.is_dir() {
            visit(&path, true)?;
            for entry in path.read_dir()? {
                rest.push(entry.and_then(|entry| Ok((entry.path(), entry.file_type()?)))?);
            }
        } else if kind.is_file() {
            visit(&path, false)?;
        }
    }
    Ok(())
}

fn sync_tree(root: &Path) -> io::Result<()> {
    walk(root, |path, is_folder| match is_folder {
        true => os::sync_folder(path),
        false => os::sync_path(path),
    })
}

/// Removes a file or a tree, even a read-only one, and returns whether it is gone.
fn remove(path: &Path) -> bool {
    let Ok(found) = path.symlink_metadata() else { return true };
    if !found.is_dir() {
        return fs::remove_file(path).is_ok();
    }
    let unprotect =
        || walk(path, |it, is_folder| if is_folder { os::unprotect(it) } else { Ok(()) });
    fs::remove_dir_all(path)
        .or_else(|_| unprotect().and_then(|()| fs::remove_dir_all(path)))
        .is_ok()
}
