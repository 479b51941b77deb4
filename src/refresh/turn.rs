//! The right to replace a value, and the saving of a new one.

use std::path::PathBuf;
use std::sync::Arc;

use super::credential::Credential;
use super::fields::what_is_lost;
use super::home::{Held, Home};
use super::judge::Judge;
use crate::core::{Ending, Note, Outcome};
use crate::error::{Error, ErrorKind, Result};
use crate::path::{Draft, Series, Stored, ValueFile};
use crate::store::Write;

/// The lock or the lease is held, the value is still not usable, and there is room for a new one.
pub(crate) struct Turn {
    pub home: Arc<Home>,
    pub judge: Judge,
    pub old: Option<Stored>,
    pub draft: Draft,
    pub held: Held,
}

impl Turn {
    /// Returns `None` if it has adopted what a killed holder had obtained, so that the caller must look again.
    pub(super) fn take(
        home: Arc<Home>,
        judge: Judge,
        held: Held,
        old: Option<Stored>,
    ) -> Result<Option<Box<Self>>> {
        let value_file = home.value_file(&held)?;
        if adopt_leftover(&home, &judge, &held, &value_file, old.as_ref())? {
            return Ok(None);
        }
        if let (Home::Leased(precheck, _), Some(guard)) = (&*home, held.guard())
            && !matches!(judge, Judge::Bytes)
        {
            precheck.check_last_run(guard)?;
        }
        let credential = judge.credential();
        let field = credential.and_then(Credential::field_path).unwrap_or_default();
        let token = credential.zip(old.as_ref()).and_then(|(it, old)| it.field_of(old));
        let token = token.unwrap_or_else(|| Stored::version(old.as_ref()));
        let series = Series::new(&format!("{home} {field}"), token.as_bytes());
        let draft = value_file.draft(held.writer(), &series, old.as_ref())?;
        Ok(Some(Box::new(Self { home, judge, old, draft, held: held.at_work() })))
    }

    /// Makes `new`, which the draft holds, the value, and releases the lease.
    pub fn save(&self, new: &Stored, exit_code: Option<u32>) -> Result<()> {
        let Self { home, judge, old, draft, held } = self;
        let ending = Ending::ran(Outcome::Succeeded, exit_code);
        spare(home, draft, old.as_ref(), new)?;
        draft.seal()?;
        let present = home.file().map(ValueFile::read_file).transpose()?;
        let written = present.as_ref().filter(|present| !is_same(present.as_ref(), old.as_ref()));
        let saved = match (written, home.file()) {
            // The command has saved the value itself.
            (Some(Some(present)), Some(file)) if is_same(Some(present), Some(new)) => {
                ValueFile::sync_file(file)?;
                draft.discard();
                present
            }
            (Some(_), Some(file)) => {
                let fault = format!(
                    "someone else rewrote {} during the refresh, and theirs stands",
                    file.display()
                );
                return Err(Error::new(ErrorKind::BadValue, fault));
            }
            _ => new,
        };
        // An edit of the bytes need not bring a new token.
        let is_refresh = !matches!(judge, Judge::Bytes);
        if is_refresh {
            home.restart_age(held, saved, judge.credential());
        }
        let note = note_of(judge, saved);
        match written {
            Some(_) => held.end(ending, Some(note))?,
            None => install(home, held, (draft, new), note, Some(ending))?,
        }
        if is_refresh && judge.credential().is_none_or(|it| it.expiry_time(saved).is_some()) {
            draft.value_file.drop_outputs(&draft.series(), false);
        }
        Ok(())
    }

    /// Adds to `error` where the new value is, after keeping it safe if it did not become the value.
    pub fn account_for(&self, error: Error, new: Option<&Stored>) -> Error {
        let is_sound = matches!(error.kind(), ErrorKind::Io | ErrorKind::Lost(_));
        error.and_maybe(self.keep_safe(new, is_sound))
    }

    /// Keeps output that this turn has not saved, and says where. If it `is_sound`, it is left for
    /// the next holder to adopt, who must not spend the old value.
    pub fn keep_safe(&self, new: Option<&Stored>, is_sound: bool) -> Option<String> {
        let draft = &self.draft;
        let aside = |path: PathBuf| format!("the output is kept in {}", path.display());
        let Some(new) = new else { return draft.set_aside().map(aside) };
        let is_stored =
            || self.home.read(None).is_ok_and(|it| it.is_some_and(|it| it.bytes == new.bytes));
        if !draft.exists() && is_stored() {
            Some("the new value is in place nonetheless".into())
        } else if is_sound && draft.holds(&new.bytes) {
            Some(aside(draft.path()) + " for the next call")
        } else {
            draft.rescue(&new.bytes).map(aside)
        }
    }
}

fn note_of(judge: &Judge, new: &Stored) -> Note {
    Note::Value(new.obtained, judge.credential().and_then(|it| it.expiry_time(new)))
}

/// Makes a sealed draft the value if the lease is still held, and with an `ending` releases that.
pub(super) fn install(
    home: &Home,
    held: &Held,
    (draft, new): (&Draft, &Stored),
    note: Note,
    ending: Option<Ending>,
) -> Result<()> {
    let mut writes = &[Write::Value(draft, new)][..];
    if home.file().is_some() {
        // The file's lock outlasts the lease, so nobody can come between this check and the write.
        held.check()?;
        draft.install()?;
        draft.sync_folder()?;
        writes = &[];
    }
    match (held.guard(), ending) {
        (Some(guard), Some(ending)) => guard.end_with(ending, writes, Some(note)),
        (Some(guard), None) => guard.save(writes, Some(note)),
        (None, _) => Ok(()),
    }
}

/// Keeps `old` aside if a command's output lacks something that it has. What a closure leaves out is meant.
fn spare(home: &Home, draft: &Draft, old: Option<&Stored>, new: &Stored) -> Result<()> {
    let old = old.filter(|_| !draft.is_meant(new));
    let Some((old, why)) = old.and_then(|old| Some((old, what_is_lost(old.text(), new.text())?)))
    else {
        return Ok(());
    };
    let path = draft.value_file.keep_old(old).ok_or_else(|| {
        Error::new(ErrorKind::Io, format_args!("the new value {why}, which cannot be copied"))
    })?;
    home.warn(format_args!("the new value {why}, which is kept in {}", path.display()));
    Ok(())
}

/// Adopts what a killed holder had obtained but not saved, and sets any other draft aside. One that has
/// expired since is adopted too, because it holds the only token that still works.
fn adopt_leftover(
    home: &Home,
    judge: &Judge,
    held: &Held,
    value_file: &Arc<ValueFile>,
    old: Option<&Stored>,
) -> Result<bool> {
    let previous = held.guard().and_then(|guard| guard.previous()).map(|run| run.fence);
    let (leftovers, mut has_adopted) = (value_file.leftovers(old, previous), false);
    // If the lease has passed on, one may be the new holder's, as is the token to spend.
    held.check()?;
    for mut draft in leftovers {
        let is_next = |new: &Stored| {
            !has_adopted
                && draft.follows(old)
                && (draft.is_meant(new) || judge.adopts(new, old, draft.value_file.has_succeeded()))
        };
        // One that cannot be read just now is left for a later caller to adopt.
        let contents = draft
            .read()
            .or_else(|error| if error.kind() == ErrorKind::Io { Err(error) } else { Ok(None) })?;
        if let Some(new) = contents.filter(is_next) {
            draft.detach(held.writer(), &new);
            draft.seal()?;
            spare(home, &draft, old, &new)?;
            let exit_file = draft.value_file.open_exit_file();
            install(home, held, (&draft, &new), note_of(judge, &new), None)?;
            if let Some(exit_file) = exit_file {
                draft.value_file.discard_exit_file(&exit_file);
            }
            home.explain(format_args!(
                "adopted the value that an interrupted refresh had obtained"
            ));
            has_adopted = true;
        } else if let Some(path) = draft.set_aside() {
            home.warn(format_args!(
                "the output of an interrupted refresh was not adopted; it is kept in {}",
                path.display()
            ));
        }
    }
    Ok(has_adopted)
}

/// Whether two values differ at most in layout.
fn is_same(one: Option<&Stored>, other: Option<&Stored>) -> bool {
    one.map(Stored::without_layout) == other.map(Stored::without_layout)
}
