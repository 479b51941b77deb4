//! When a value's lifetime began: at its file's time, unless the part in use is known to be older.
//!
//! A file may hold several accounts, and a refresh of one gives the file a new time. So a lease
//! notes when it first saw its part, and a refresh labels the file with the ages of the parts that
//! it left alone, for leases that have not looked yet.

use std::collections::BTreeMap;
use std::path::Path;

use jiff::Timestamp;

use super::fields::objects_in;
use super::validator::Validator;
use super::value::Refresh;
use crate::error::Result;
use crate::lease::{self, Guard};
use crate::os;
use crate::store::{Part, Stored, ValueFile};

const LABEL: &str = "ages";

/// As many as fit in a label.
const MOST_AGES: usize = 60;

/// Each object of a value that has more than one, without the objects inside it.
fn parts(value: &Stored) -> Vec<Part> {
    let objects = objects_in(value.text());
    let has_several = objects.len() > 1;
    let objects = objects.into_iter().filter(|(_, members)| has_several && !members.is_empty());
    objects
        .map(|(path, members)| Part::new(Some(path), format!("{members:?}").as_bytes()))
        .collect()
}

/// The innermost part that is or holds `field`.
fn part_in_use(value: &Stored, field: Option<&str>) -> Option<Part> {
    let field = format!("{}.", field?);
    parts(value)
        .into_iter()
        .rfind(|part| part.path.as_ref().is_some_and(|it| field.starts_with(it)))
}

/// When the parts of a file were obtained, by their hashes.
#[derive(Default)]
pub(super) struct Ages(BTreeMap<String, Timestamp>);

impl Ages {
    pub fn of(file: Option<&Path>) -> Self {
        let label = file.and_then(|file| serde_json::from_slice(&os::label(file, LABEL)).ok());
        Self(label.unwrap_or_default())
    }

    fn start_of(&self, part: &Part, value: &Stored) -> Timestamp {
        self.0.get(&part.hash).map_or(value.obtained, |start| value.obtained.min(*start))
    }

    /// Labels `file` with the ages of the parts that `new` has from `old`, apart from the one that
    /// holds the `refreshed` field.
    pub fn pass_on(&self, file: &Path, old: &Stored, new: &Stored, refreshed: Option<&str>) {
        let (before, own) = (parts(old), part_in_use(new, refreshed));
        let is_untouched = |part: &Part| before.contains(part) && own.as_ref() != Some(part);
        let untouched = parts(new).into_iter().filter(is_untouched).take(MOST_AGES);
        let ages: BTreeMap<_, _> =
            untouched.map(|part| (part.hash.clone(), self.start_of(&part, old))).collect();
        if !(ages.is_empty() && self.0.is_empty()) {
            os::set_label(file, LABEL, &serde_json::to_vec(&ages).unwrap_or_default());
        }
    }
}

impl Refresh {
    pub(super) fn read_with_age(&self, validator: &impl Validator) -> Result<Option<Stored>> {
        let mut stored = self.read(None)?;
        if let Some(stored) = &mut stored {
            stored.obtained = self.age_starts(validator, None, stored);
        }
        Ok(stored)
    }

    /// The earliest of the value's own time and what is known of its bytes and of the part in use.
    pub(super) fn age_starts(
        &self,
        validator: &impl Validator,
        guard: Option<&Guard>,
        stored: &Stored,
    ) -> Timestamp {
        if !validator.goes_by_age(stored) {
            return stored.obtained;
        }
        let (notes, part) = (self.notes(guard, stored), part_in_use(stored, validator.field()));
        let labelled = part.as_ref().map(|it| Ages::of(self.file.as_deref()).start_of(it, stored));
        let start = labelled.unwrap_or(stored.obtained);
        let Some(notes) = notes else { return start };
        // The whole comes first, since no part is younger than it.
        let whole = first_seen(&notes, guard, &Part::new(None, &stored.bytes), stored.obtained);
        part.map_or(whole, |part| first_seen(&notes, guard, &part, start.min(whole)))
    }

    /// A refresh may give the same bytes again, and they are then new.
    pub(super) fn restart_age(&self, guard: &Guard, new: &Stored, field: Option<&str>) {
        let Some(notes) = self.notes(Some(guard), new) else { return };
        for part in part_in_use(new, field).into_iter().chain([Part::new(None, &new.bytes)]) {
            notes.set_first_seen(&part, new.obtained);
        }
    }

    /// Where the store notes when the value was first seen.
    fn notes(&self, guard: Option<&Guard>, value: &Stored) -> Option<ValueFile> {
        let value_file = || lease::read(self.lease(), guard, |reader| reader.value_file());
        let value_file = value.is_dated_by_file.then(value_file)?.ok()?;
        Some(self.file.iter().fold(value_file, |value_file, file| value_file.for_file(file)))
    }
}

/// The earlier of `time` and the note on `part`, which is brought up to date.
fn first_seen(notes: &ValueFile, guard: Option<&Guard>, part: &Part, time: Timestamp) -> Timestamp {
    let noted = notes.first_seen(part);
    let earliest = noted.map_or(time, |noted| noted.min(time));
    // Only a holder moves the note back: a refresh that gave the same bytes may have just set it.
    if noted.is_none() || (guard.is_some() && noted != Some(earliest)) {
        notes.set_first_seen(part, earliest.min(os::now().wall));
    }
    earliest
}
