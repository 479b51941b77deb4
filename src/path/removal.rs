//! Removing a path that nobody is using, and what others have left in a folder.

use std::io;
use std::path::Path;

use super::lock::Tried;
use super::record::{OpenRecord, PathRecord, Site, State};
use super::staging::{self, EXCLUSIVE, move_aside};
use super::turn::{Looked, Target, being_changed};
use super::wait::{Patience, Step, Wait};
use crate::error::{Error, ErrorKind, Result};
use crate::os::{self, LockFile};

impl Target {
    /// Returns false if the path is in use, or is being built.
    pub(super) fn try_remove(&self) -> Result<bool> {
        let site = Site::of(&self.path)?;
        if site.entry.is_none() && !site.record.exists() {
            return Ok(true);
        }
        let wait = Wait { patience: Patience::None, ..Wait::default() };
        let record = match wait.until(|handed| self.lock_to_remove(&site, handed)) {
            Err(error) if error.kind() == ErrorKind::Busy => return Ok(false),
            locked => locked?,
        };
        let state =
            record.as_ref().map(|it| PathRecord::read(&it.file)).transpose()?.map(|it| it.state);
        if self.path.is_symlink() && state.is_none_or(|state| state == State::Unknown) {
            // What the link leads to is not ours.
            let unlinked = os::remove_tree(self.path.components().as_path());
            return unlinked
                .map(|()| true)
                .map_err(|cause| Error::file("remove", &self.path, cause));
        }
        site.check_replaceable()?;
        remove(&site, record).map(|()| true).map_err(|cause| site.error("remove", cause))
    }

    /// There is no lock if the path has no record and can get none, as on a full disk.
    fn lock_to_remove(
        &self,
        site: &Site,
        handed: Option<LockFile>,
    ) -> Result<Step<Option<OpenRecord>>> {
        Ok(match self.lock(site, EXCLUSIVE, handed) {
            Ok(Tried::Held(file, _)) => match self.take_turn(site.clone(), file, true)? {
                Step::Done(Looked::Turn(turn)) => Step::Done(Some(turn.record)),
                _ => being_changed(site),
            },
            Ok(Tried::Busy(file)) => Step::blocked(&site.path, Some(file), None),
            Err(_) if !site.record.exists() => Step::Done(None),
            Err(error) => return Err(error),
        })
    }
}

/// The record goes once the path has, and the slow part comes last, when nobody is kept waiting.
fn remove(site: &Site, record: Option<OpenRecord>) -> io::Result<()> {
    let old = match (move_aside(&site.path), &record) {
        // overlayfs cannot rename a folder of a lower layer.
        (Err(cause), Some(OpenRecord { file, .. }))
            if cause.kind() == io::ErrorKind::CrossesDevices =>
        {
            PathRecord::of(State::Unfinished).write(file.file())?;
            os::sync_file(file.file())?;
            os::remove_tree(&site.path).map(|()| None)?
        }
        (moved, _) => Some(moved?),
    };
    if let Some(record) = record {
        os::remove_open(record.file.path())?;
    }
    // What cannot be removed now is left for `clean`.
    _ = old.as_deref().map(os::remove_tree);
    Ok(())
}

/// Removes what dead builders and deleted entries have left in `folder`.
pub(super) fn clean(folder: &Path) -> Result<()> {
    let failed = |cause| Error::file("clean", folder, cause);
    let Some(names) = os::if_found(staging::list(folder)).map_err(failed)? else { return Ok(()) };
    let is_local = os::is_local(folder);
    for site in names.iter().filter_map(|name| Site::of_record(folder, name)) {
        // A first look takes no lock, so that an entry which is well is never made to seem busy.
        let Ok(mut file) = LockFile::open(&site.record, EXCLUSIVE, false) else { continue };
        if is_abandoned(&site, &file, is_local)
            && file.lock(false).is_ok_and(|is_locked| is_locked)
            && file.if_current().is_ok_and(|current| current.is_some())
            && PathRecord::read(&file)
                .and_then(|record| site.secure(&file, &record))
                .unwrap_or(false)
            && is_abandoned(&site, &file, is_local)
        {
            _ = remove(&site, Some(OpenRecord { file, is_locked: true }));
        }
    }
    staging::clean(folder).map_err(failed)
}

/// Whether a record's path is gone, or is what a build in place left, provided that nobody has it locked.
fn is_abandoned(site: &Site, file: &LockFile, is_local: bool) -> bool {
    let Ok(PathRecord { state, keeps_folder, builder, .. }) = PathRecord::read(file) else {
        return false;
    };
    let is_half_made = state == State::Unfinished
        && !keeps_folder
        && builder.as_ref().is_some_and(|it| it.in_place);
    let is_gone = state != State::Damaged && matches!(site.examine(), Ok(None));
    (is_gone || is_half_made) && (builder.is_none() || is_local || site.is_idle())
}
