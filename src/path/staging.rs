//! Making a file or a folder beside its target, and renaming it into place when it is whole.
//!
//! Each builder has a random *tag*, which starts the name of all that it makes beside the target. It
//! also keeps a *marker* locked, in a hidden folder that lists the target's builders. So the next one
//! learns who else is at work, and who has died, without listing a folder that may be large.
//!
//! **The fence.** A builder *seals* its work by renaming it, then checks that it may still install,
//! then renames the sealed name to the target. Whoever takes over *unseals* the work of the others.
//! One that stalled after its check then finds nothing to rename, and has to check again. Unsealing
//! destroys nothing, and a job cannot undo it, since it never learns the sealed name. What a builder
//! takes away from the target goes into its *bin*, a folder that is fenced in the same way.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use uuid::Uuid;

use super::lock::{Tried, try_lock};
use super::tree::{Tree, is_idle};
use crate::error::{Error, ErrorKind, Hint, Result};
use crate::os::{self, FileKind, LockFile, LockKind, LockMode, Rights};

/// Starts a tag, and the name of a folder of markers.
pub(super) const PREFIX: &str = ".tenure-";
const TAG_DIGITS: usize = 12;
const MARKERS: &str = ".builders";

/// What follows a tag in the names of: work that is sealed, work that was unsealed, a bin that is
/// sealed, one that was unsealed, an old tree that is in no bin, and a record on its way into place.
const SEALED: &str = ".new";
const UNSEALED: &str = ".held";
const BIN: &str = ".bin";
const UNSEALED_BIN: &str = ".held-bin";
const OLD: &str = ".old";
const RECORD: &str = ".record";

/// In the order of removal. The sealed names go first, so that half of a tree is never renamed into place.
const SUFFIXES: [&str; 6] = [SEALED, BIN, UNSEALED, UNSEALED_BIN, OLD, RECORD];

/// The longest name of a target that is repeated after the tag, for the sake of programs that go by
/// an extension.
const LONGEST_REPEATED: usize = 128;

/// How often a new marker may be cleared away by someone else before it is locked.
const TRIES: usize = 100;

pub(super) const EXCLUSIVE: LockMode = LockMode { is_exclusive: true, kind: LockKind::Own };

/// The names that one builder uses.
struct Names {
    /// Where it builds. Its marker has the same file name.
    built: PathBuf,
    tag: String,
}

impl Names {
    fn new(folder: &Path, name: &OsStr) -> Self {
        let tag = format!("{PREFIX}{}", &Uuid::new_v4().simple().to_string()[..TAG_DIGITS]);
        let mut built = OsString::from(&tag);
        if name.len() <= LONGEST_REPEATED {
            built.extend(["-".as_ref(), name]);
        }
        Self { built: folder.join(built), tag }
    }

    /// Those of the builder that made `name` in `folder`, if one did.
    fn parse(folder: &Path, name: &OsStr) -> Option<Self> {
        let (tag, rest) = name.as_encoded_bytes().split_at_checked(PREFIX.len() + TAG_DIGITS)?;
        let tag = str::from_utf8(tag).ok()?;
        let is_known = rest.is_empty()
            || rest.starts_with(b"-")
            || SUFFIXES.iter().any(|it| it.as_bytes() == rest);
        let is_tag = tag.strip_prefix(PREFIX)?.bytes().all(|digit| digit.is_ascii_hexdigit());
        (is_tag && is_known).then(|| Self { built: folder.join(name), tag: tag.into() })
    }

    fn with(&self, suffix: &str) -> PathBuf {
        self.built.with_file_name(format!("{}{suffix}", self.tag))
    }

    fn all(&self) -> impl Iterator<Item = PathBuf> {
        SUFFIXES.iter().map(|it| self.with(it)).chain([self.built.clone()])
    }

    fn unseal(&self) {
        _ = os::rename(&self.with(SEALED), &self.with(UNSEALED));
        _ = os::rename(&self.with(BIN), &self.with(UNSEALED_BIN));
        _ = os::remove_open(&self.with(RECORD));
    }

    /// Returns whether all is gone.
    fn remove(&self) -> bool {
        self.all().filter(|path| os::remove_tree(path).is_err()).count() == 0
    }

    /// Removes all that the builder left, if it has died. The marker goes last, or nobody would look
    /// for the rest again.
    fn remove_if_dead(&self, marker: &Path, is_local: bool) {
        let Ok(mut file) = LockFile::open(&marker.into(), EXCLUSIVE, false) else { return };
        let is_abandoned = || is_idle(marker) && self.all().all(|path| is_idle(&path));
        let is_dead = match file.lock(false) {
            Ok(false) => false,
            Ok(true) if is_local => true,
            // A builder on another host may have a lock that does not show here.
            _ => is_abandoned(),
        };
        if is_dead && self.remove() {
            _ = os::remove_open(marker);
        }
    }
}

pub(super) fn list(folder: &Path) -> io::Result<Vec<OsString>> {
    os::read_folder(folder)?.map(|entry| Ok(entry?.file_name())).collect()
}

/// The folder of one target's markers. It is there only while the target has a builder, dead or alive.
struct Markers(PathBuf);

impl Markers {
    fn of(folder: &Path, name: &OsStr) -> Self {
        // Some filesystems ignore case.
        let name = name.as_encoded_bytes().to_ascii_lowercase();
        let hash = Uuid::new_v5(&Uuid::nil(), &name).as_u64_pair().0;
        Self(folder.join(format!("{PREFIX}{hash:016x}{MARKERS}")))
    }

    fn folder(&self) -> &Path {
        folder_of(&self.0)
    }

    /// Makes and locks the marker of a new builder. On a filesystem that has no locks, it is only made.
    fn add(&self, name: &OsStr) -> io::Result<(Names, LockFile)> {
        for _ in 0..TRIES {
            match fs::create_dir(&self.0) {
                // Whoever may build beside it must be able to add a marker.
                Ok(()) => _ = Rights::of(self.folder()).and_then(|rights| rights.copy_to(&self.0)),
                Err(cause) if cause.kind() != io::ErrorKind::AlreadyExists => return Err(cause),
                Err(_) if self.0.is_symlink() => break,
                Err(_) => {}
            }
            let names = Names::new(self.folder(), name);
            let path = self.marker_of(&names).into();
            match try_lock(&path, EXCLUSIVE, None) {
                Ok(Tried::Held(marker, _)) => return Ok((names, marker)),
                Ok(Tried::Busy(_)) => {}
                Err(cause) if os::lacks_locks(&cause) => {
                    return Ok((names, LockFile::open(&path, EXCLUSIVE, true)?));
                }
                // The folder has just gone, or its maker was killed before it could share it.
                Err(_) if !self.0.exists() => {}
                Err(cause) if cause.kind() == io::ErrorKind::NotFound => {}
                Err(cause) if cause.kind() == io::ErrorKind::PermissionDenied => {
                    fs::remove_dir(&self.0).map_err(|_| cause)?;
                }
                Err(cause) => return Err(cause),
            }
        }
        Err(os::file_error(&format!("{} cannot be used; remove it", self.0.display())))
    }

    fn marker_of(&self, names: &Names) -> PathBuf {
        self.0.join(names.built.file_name().unwrap_or_default())
    }

    fn builders(&self) -> io::Result<Vec<Names>> {
        let names = os::if_found(list(&self.0))?.unwrap_or_default();
        Ok(names.iter().filter_map(|name| Names::parse(self.folder(), name)).collect())
    }

    fn remove_dead(&self, builders: &[Names]) {
        let is_local = !builders.is_empty() && os::is_local(self.folder());
        builders.iter().for_each(|it| it.remove_if_dead(&self.marker_of(it), is_local));
    }
}

impl Drop for Markers {
    fn drop(&mut self) {
        // This fails unless the last marker has gone.
        _ = fs::remove_dir(&self.0);
    }
}

/// One builder's work. Dropping it removes all that is not in place.
pub(crate) struct Staging {
    target: PathBuf,
    names: Names,
    /// Closed before its folder is removed, since an open file may keep its name.
    marker: LockFile,
    markers: Markers,
    /// What was built is left for the next builder to remove.
    is_kept: bool,
}

impl Staging {
    /// Becomes a builder of `target`, which is no symlink, with its hidden files in `folder`.
    pub fn new(target: &Path, folder: &Path) -> io::Result<Self> {
        let name = target.file_name().ok_or_else(|| os::file_error("it has no name of its own"))?;
        let markers = Markers::of(folder, name);
        let (names, marker) = markers.add(name)?;
        Ok(Self { target: target.into(), names, markers, marker, is_kept: false })
    }

    /// Where to build.
    pub fn path(&self) -> &Path {
        &self.names.built
    }

    pub fn marker(&self) -> &LockFile {
        &self.marker
    }

    pub(super) fn tag(&self) -> &str {
        &self.names.tag
    }

    /// Where a new record is made. Unsealing removes it.
    pub(super) fn record_path(&self) -> PathBuf {
        self.names.with(RECORD)
    }

    /// Where the other builders make theirs.
    pub(super) fn record_paths_of_others(&self) -> io::Result<Vec<PathBuf>> {
        Ok(self.others()?.iter().map(|other| other.with(RECORD)).collect())
    }

    fn others(&self) -> io::Result<Vec<Names>> {
        let mut builders = self.markers.builders()?;
        builders.retain(|other| other.tag != self.names.tag);
        Ok(builders)
    }

    /// Makes every other builder check again before it renames anything into place.
    pub fn unseal_others(&self) -> io::Result<()> {
        self.others().map(|others| others.iter().for_each(Names::unseal))
    }

    /// Whether the builder that has this tag holds its marker, or may for all that can be told.
    pub(super) fn is_alive(&self, tag: &str) -> io::Result<bool> {
        let is_free = |other: &Names| {
            let marker = LockFile::open(&self.markers.marker_of(other).into(), EXCLUSIVE, false);
            marker.and_then(|mut marker| marker.lock(false)).unwrap_or(false)
        };
        Ok(self.others()?.iter().any(|other| other.tag == tag && !is_free(other)))
    }

    /// Seals an empty bin, which the builder's check must follow.
    pub(super) fn bin(&self) -> Bin {
        let [sealed, unsealed, old] = [BIN, UNSEALED_BIN, OLD].map(|it| self.names.with(it));
        // Unsealing needs this name to be free.
        _ = os::remove_tree(&unsealed);
        Bin { is_open: fs::create_dir(&sealed).is_ok() || sealed.is_dir(), sealed, old }
    }

    /// Removes what dead builders left, and what an earlier try of this one did.
    pub fn clear(&self) -> io::Result<()> {
        self.markers.remove_dead(&self.others()?);
        os::remove_tree(self.path())
    }

    /// Checks that what was built can be moved, makes it no more open than the target, and syncs it.
    pub fn prepare(&self) -> Result<()> {
        let failed = |verb| move |cause| Error::file(verb, &self.target, cause);
        if self.marker.if_current().map_err(failed("examine the new"))?.is_none() {
            let fault = format!(
                "the hidden files of the new {} were deleted while it was being made, so it may not be whole",
                self.target.display()
            );
            return Err(Error::new(ErrorKind::BadValue, fault));
        }
        check_made(self.path(), &self.target)?;
        let tree = Tree::at(self.path()).map_err(failed("read the new"))?;
        if let Some(found) = tree.find_mention(self.tag()).map_err(failed("read the new"))? {
            let found = self.target.join(found.strip_prefix(self.path()).unwrap_or(found));
            let fault = format!(
                "{} has the temporary path of its build in a #! line or a symlink, which renaming would break",
                found.components().as_path().display()
            );
            return Err(Error::new(ErrorKind::BadValue, fault).with_hint(Hint::NeedsInPlace));
        }
        let rights = os::if_found(Rights::of(&self.target)).map_err(failed("examine"))?;
        rights.map_or(Ok(()), |it| it.limit(self.path())).map_err(failed("keep the rights of"))?;
        self.sync(&tree)
    }

    pub(super) fn sync(&self, tree: &Tree) -> Result<()> {
        tree.sync(self.marker.file()).map_err(|cause| Error::file("sync", &self.target, cause))
    }

    /// The first step of an install, which the builder's check must follow.
    pub fn seal(&self) -> Result<()> {
        let (unsealed, sealed) = (self.names.with(UNSEALED), self.names.with(SEALED));
        let from = if unsealed.exists() { &unsealed } else { self.path() };
        os::rename_new(from, &sealed).map_err(|cause| Error::file("replace", &self.target, cause))
    }

    /// Puts the sealed work in the target's place, and syncs that. Returns false if it was unsealed.
    pub fn swap_in(&mut self) -> Result<bool> {
        let sealed = self.names.with(SEALED);
        match self.replace_with(&sealed) {
            Ok(()) => {}
            Err(_) if !sealed.exists() => return Ok(false),
            Err(cause) => {
                self.is_kept = true;
                let kept = format!("the output is in {} until the next run", sealed.display());
                return Err(Error::file("replace", &self.target, cause).and(kept));
            }
        }
        let folder = folder_of(&self.target);
        os::sync_folder(folder).map(|()| true).map_err(|cause| Error::file("sync", folder, cause))
    }

    fn replace_with(&self, new: &Path) -> io::Result<()> {
        let target = &self.target;
        // A rename replaces only a file with a file, or an empty folder with a folder.
        let is_folder = new.metadata()?.is_dir();
        if !target.symlink_metadata().is_ok_and(|present| present.is_dir() || is_folder) {
            return os::rename_new(new, target);
        }
        if os::exchange(new, target).is_ok() {
            return Ok(());
        }
        let bin = self.bin();
        // The work may have been unsealed meanwhile, and the target must then be left alone.
        new.metadata()?;
        let old = bin.put(target)?;
        os::rename_new(new, target).inspect_err(|_| _ = os::rename(&old, target))
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        if !self.is_kept && self.names.remove() {
            _ = os::remove_open(self.marker.path());
        }
    }
}

/// Once it has been unsealed, nothing can be moved into it or back out of it.
pub(super) struct Bin {
    sealed: PathBuf,
    old: PathBuf,
    /// False if there was no room for it.
    is_open: bool,
}

impl Bin {
    /// Moves `path` away unless the bin was unsealed, and returns where to.
    fn put(&self, path: &Path) -> io::Result<PathBuf> {
        let inside = self.sealed.join(path.file_name().unwrap_or_default());
        if self.is_open && os::if_found(os::rename(path, &inside)).is_ok() {
            return Ok(inside);
        }
        // Another user's folder can be renamed only where it is, and one of an image not at all.
        match os::rename(path, &self.old) {
            Err(cause) if cause.kind() == io::ErrorKind::CrossesDevices => os::remove_tree(path)?,
            moved => _ = os::if_found(moved)?,
        }
        Ok(self.old.clone())
    }

    /// Removes `paths`, as far as this user can. Returns false if it was unsealed, and some may be left.
    pub fn take(self, paths: &[PathBuf]) -> io::Result<bool> {
        for path in paths {
            match self.put(path) {
                Ok(moved) => _ = os::remove_tree(&moved),
                Err(_) => os::remove_tree(path)?,
            }
        }
        Ok(!self.is_open || self.sealed.try_exists()?)
    }
}

/// Makes every builder of `target` check again before it renames anything into place.
pub(super) fn unseal_all(target: &Path, folder: &Path) -> io::Result<()> {
    let markers = Markers::of(folder, target.file_name().unwrap_or_default());
    markers.builders().map(|builders| builders.iter().for_each(Names::unseal))
}

/// Fails unless the work for `target` has made a file or a folder at `path`.
pub(super) fn check_made(path: &Path, target: &Path) -> Result<()> {
    let found = os::if_found(os::examine(path, false));
    match found.map_err(|cause| Error::file("examine the new", target, cause))? {
        Some(made) if matches!(made.kind, FileKind::File | FileKind::Folder) => Ok(()),
        Some(_) => Err(bad_result(target, "neither a file nor a folder")),
        None => Err(bad_result(target, "nothing")),
    }
}

pub(super) fn bad_result(target: &Path, made: &str) -> Error {
    let fault =
        format!("the work for {} made {made} at the path that it was given", target.display());
    Error::new(ErrorKind::BadValue, fault).with_hint(Hint::NothingMade)
}

/// Takes `target` away in one step that needs no room, and returns where it is now. If its caller
/// dies before it has removed that, [`clean`] does.
pub(super) fn move_aside(target: &Path) -> io::Result<PathBuf> {
    let old = Names::new(folder_of(target), OsStr::new("")).with(OLD);
    os::if_found(os::rename(target, &old))?;
    os::sync_folder(folder_of(target)).map(|()| old)
}

/// Removes what dead builders and removals that were cut short have left in `folder`.
pub(super) fn clean(folder: &Path) -> io::Result<()> {
    let made = list(folder)?.into_iter().filter_map(|name| Names::parse(folder, &name));
    let (made, mut listed): (Vec<_>, _) = (made.collect(), BTreeSet::new());
    // A second listing has the markers of every live builder whose work is in the first.
    for name in list(folder)? {
        if name.to_str().is_some_and(|it| it.starts_with(PREFIX) && it.ends_with(MARKERS)) {
            let markers = Markers(folder.join(name));
            let builders = markers.builders()?;
            markers.remove_dead(&builders);
            listed.extend(builders.into_iter().map(|builder| builder.tag));
        }
    }
    let is_local = os::is_local(folder);
    for stray in made.iter().filter(|it| !listed.contains(&it.tag)) {
        if is_local || stray.built == stray.with(OLD) || is_idle(&stray.built) {
            _ = os::remove_tree(&stray.built);
        }
    }
    Ok(())
}

pub(super) fn folder_of(target: &Path) -> &Path {
    target.parent().unwrap_or(target)
}
