//! The second look, under the lease, and the saving of a new value.

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::age::Ages;
use super::fault::Fault;
use super::file_lock::FileLock;
use super::replies::what_is_lost;
use super::{Refresh, Validator};
use crate::core::{Ending, Note, Outcome};
use crate::error::{Error, ErrorKind, Hint, Result};
use crate::lease::Guard;
use crate::store::{Draft, Stored, ValueFile, Write};

/// The right to refresh: the lease is held, and the value is still not usable.
pub(crate) struct Turn {
    pub refresh: Refresh,
    pub guard: Guard,
    pub old: Option<Stored>,
    pub value_file: ValueFile,
    /// The field that the caller uses.
    pub(super) field: Option<String>,
    /// Read before the command can replace the file.
    pub(super) ages: Ages,
    /// After `guard`, so that it is dropped once the lock is free.
    pub(super) _lock: Option<FileLock>,
}

/// What the second look found.
pub(super) enum Found<V> {
    Usable(V),
    /// The old value, if any, and where its successor is drafted.
    Due(Option<Stored>, ValueFile),
    /// The file that is locked is no longer the value's, so the caller must start again.
    Replaced,
}

impl Refresh {
    pub(super) fn look_again<J: Validator>(
        &self,
        validator: &mut J,
        guard: &Guard,
        lock: Option<&FileLock>,
    ) -> Result<Found<J::Value>> {
        let is_replaced = || lock.is_some_and(|lock| !lock.is_current());
        let mut old = self.read(Some(guard))?;
        let mut usable = self.validate_under(guard, validator, old.as_ref());
        if let Ok(Some(value)) = usable {
            self.lease().explain(format_args!("the value is usable at a second look"));
            return Ok(Found::Usable(value));
        } else if is_replaced() {
            return Ok(Found::Replaced);
        }
        let value_file = self.value_file(guard);
        if let Err(error) = usable {
            // A caller that cannot read the value is no judge of a draft, which may be the remedy.
            let drafts =
                value_file.iter().flat_map(|value_file| value_file.leftovers(old.as_ref(), None));
            return Err(drafts.fold(error, |error, draft| {
                error.and(format_args!("an interrupted refresh left {}", draft.path().display()))
            }));
        }
        let value_file = value_file?;
        if let Some(adopted) = self.adopt_leftover(validator, guard, &value_file, old.as_ref())? {
            // Read again, since a write in place gives the file a time of its own.
            old = self.read(Some(guard))?.or(Some(adopted));
            usable = self.validate_under(guard, validator, old.as_ref());
        }
        Ok(match usable? {
            Some(value) => Found::Usable(value),
            None if is_replaced() => Found::Replaced,
            None => Found::Due(old, value_file),
        })
    }

    fn validate_under<J: Validator>(
        &self,
        guard: &Guard,
        validator: &mut J,
        stored: Option<&Stored>,
    ) -> Result<Option<J::Value>> {
        let Some(stored) = stored else { return Ok(None) };
        let obtained = self.age_starts(validator, Some(guard), stored);
        let stored = Stored { bytes: stored.bytes.clone(), obtained, ..*stored };
        let is_ours = self.file.is_none()
            || guard.read(|reader| reader.record())?.record.value_obtained == Some(stored.obtained);
        validator.usable(&stored, is_ours).map_err(|fault| {
            let hint = fault.hint.or(self.file.is_none().then_some(Hint::BadStoredValue));
            self.unreadable(Fault { hint, ..fault })
        })
    }

    fn value_file(&self, guard: &Guard) -> Result<ValueFile> {
        let in_store = || guard.read(|reader| reader.value_file());
        self.file.as_ref().map_or_else(in_store, |file| ValueFile::around(file, in_store))
    }

    /// Keeps `old` aside if it has something that would be lost with it.
    fn spare(&self, value_file: &ValueFile, old: Option<&Stored>, new: &Stored) -> Result<()> {
        let lost = old.and_then(|old| Some((old, what_is_lost(old.text(), new.text())?)));
        let Some((old, why)) = lost else { return Ok(()) };
        let path = value_file.keep(&old.bytes).ok_or_else(|| {
            Error::new(ErrorKind::Io, format_args!("the new value {why}, which cannot be copied"))
        })?;
        self.lease().warn(format_args!("the new value {why}, which is kept in {}", path.display()));
        Ok(())
    }

    /// Adopts what a killed holder had obtained but not saved, and sets any other draft aside. One
    /// that has expired since is adopted too, because it holds the only token that still works.
    fn adopt_leftover(
        &self,
        validator: &impl Validator,
        guard: &Guard,
        value_file: &ValueFile,
        old: Option<&Stored>,
    ) -> Result<Option<Stored>> {
        let previous = guard.previous().map(|run| run.fence);
        let (leftovers, mut adopted) = (value_file.leftovers(old, previous), None);
        // If the lease has passed on, one may be the new holder's, as is the token to spend.
        guard.check()?;
        for mut draft in leftovers {
            let is_next = |new: &Stored| {
                adopted.is_none()
                    && draft.follows(old)
                    && validator.is_whole(new, old, draft.value_file.has_receipt())
            };
            // One that cannot be read just now is left for a later caller to adopt.
            let contents = draft.read().or_else(|error| {
                if error.kind() == ErrorKind::Io { Err(error) } else { Ok(None) }
            })?;
            if let Some(new) = contents.filter(is_next) {
                draft.detach(guard.fence(), old, &new);
                draft.seal()?;
                self.spare(value_file, old, &new)?;
                // The draft may be another account's, so the caller's part is no younger for it.
                self.restart_age(guard, &new, None);
                if let Some((file, old)) = self.file.as_deref().zip(old) {
                    Ages::of(Some(file)).pass_on(&draft.carrier(), old, &new, None);
                }
                let note = Note::Value(new.obtained, validator.expires_at(&new));
                guard.save(&[Write::Value(&draft, &new)], Some(note))?;
                self.lease().explain(format_args!(
                    "adopted the value that an interrupted refresh had obtained"
                ));
                draft.value_file.clear_receipt();
                adopted = Some(new);
            } else if let Some(path) = draft.set_aside() {
                self.lease().warn(format_args!(
                    "the output of an interrupted refresh was not adopted; it is kept in {}",
                    path.display()
                ));
            }
        }
        value_file.clear_receipt();
        Ok(adopted)
    }
}

impl Turn {
    /// The file for the new value, with its room set aside. A failure gives the turn up.
    pub fn draft(&self) -> Result<Draft<'_>> {
        self.value_file
            .draft(self.guard.fence(), self.old.as_ref())
            .inspect_err(|_| self.guard.withdraw())
    }

    /// Makes `new`, which `draft` holds, the value, and releases the lease in the same step.
    pub fn save(
        &self,
        draft: &mut Draft<'_>,
        new: &Stored,
        expires: Option<jiff::Timestamp>,
        exit_code: Option<u32>,
    ) -> Result<()> {
        let Self { refresh, guard, old, .. } = self;
        let ending = Ending::ran(Outcome::Succeeded, exit_code);
        let date = |file: &Path, new: &Stored| {
            refresh.restart_age(guard, new, self.field.as_deref());
            if let Some(old) = old.as_ref().filter(|_| refresh.file.is_some()) {
                self.ages.pass_on(file, old, new, self.field.as_deref());
            }
        };
        refresh.spare(&self.value_file, old.as_ref(), new)?;
        let written = refresh.file.as_ref().and_then(|file| {
            let present = ValueFile::read_file(file).ok()??;
            (!draft.follows(Some(&present))).then_some((file, present))
        });
        match written {
            // The command has saved the value itself.
            Some((file, present)) if is_same(&present, new) => {
                ValueFile::sync_file(file)?;
                draft.discard();
                date(file, &present);
                return guard.end_with(ending, &[], Some(Note::Value(present.obtained, expires)));
            }
            // The file was only touched, so the new value still succeeds it.
            Some((_, present)) if old.as_ref().is_some_and(|old| is_same(&present, old)) => {
                draft.detach(guard.fence(), Some(&present), new)
            }
            _ => {}
        }
        date(&draft.carrier(), new);
        draft.seal()?;
        guard.end_with(
            ending,
            &[Write::Value(draft, new)],
            Some(Note::Value(new.obtained, expires)),
        )
    }

    /// Adds to `error` where the new value is, after keeping it safe if it did not become the value.
    pub fn account_for(&self, error: Error, draft: &mut Draft<'_>, new: Option<&Stored>) -> Error {
        let is_sound = matches!(error.kind(), ErrorKind::Io | ErrorKind::Lost(_));
        self.keep_safe(draft, new, is_sound).iter().fold(error, Error::and)
    }

    /// Keeps output that this turn has not saved, and says where. If it `is_sound`, it is left for
    /// the next holder to adopt, who must not spend the old value.
    pub fn keep_safe(
        &self,
        draft: &mut Draft<'_>,
        new: Option<&Stored>,
        is_sound: bool,
    ) -> Option<String> {
        let aside = |path: PathBuf| format!("the output is kept in {}", path.display());
        let Some(new) = new else { return draft.set_aside().map(aside) };
        if let Some(Ok(stored)) = (!draft.exists()).then(|| self.refresh.read(None)) {
            if stored.as_ref().is_some_and(|stored| stored.bytes == new.bytes) {
                return Some("the new value is in place nonetheless".into());
            } else if is_sound && draft.follows(stored.as_ref()) {
                // A successor cleared the draft away unfinished, and has saved nothing itself.
                draft.detach(self.guard.fence(), stored.as_ref(), new);
                _ = draft.seal();
            }
        }
        match is_sound && draft.holds(&new.bytes) {
            true => Some(aside(draft.path()) + " for the next call"),
            false => draft.rescue(&new.bytes).map(aside),
        }
    }
}

/// Whether two values differ at most in layout.
fn is_same(one: &Stored, other: &Stored) -> bool {
    let json = |value: &Stored| serde_json::from_slice::<Value>(value.text()).ok();
    one.text().trim_ascii() == other.text().trim_ascii()
        || json(one).is_some_and(|one| Some(one) == json(other))
}
