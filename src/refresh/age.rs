//! When a token's lifetime began: when its lease first saw it, or at its file's time if that is earlier.
//!
//! So `touch`, a copy, or a change to the rest of the file makes it no younger. The lease keeps a note of
//! hashes and times. Without that the file's own time counts, so a failure to read or write it stops nothing.

use jiff::Timestamp;
use uuid::Uuid;

use super::credential::Credential;
use super::home::{Held, Home};
use crate::lease;
use crate::os;
use crate::path::{Stored, ValueFile};

/// The most tokens that a note has. The oldest are dropped.
const LINES: usize = 12;
const LINE_BYTES: usize = 74;

type Sighting = (Uuid, Timestamp);

impl Home {
    /// When the lifetime of what `credential` uses of `stored` began.
    pub(super) fn first_seen(
        &self,
        held: Option<&Held>,
        stored: &Stored,
        credential: &Credential,
    ) -> Timestamp {
        let Some(place) = self.place_of_note(held, stored) else { return stored.obtained };
        let (mut note, hashes) = (parse(&place.note()), hashes(stored, Some(credential)));
        let noted: Vec<_> =
            note.iter().filter(|(it, _)| hashes.contains(it)).map(|it| it.1).collect();
        let earliest = noted.iter().copied().fold(stored.obtained, Timestamp::min);
        // Only a holder moves a time back: a refresh that gave the same token may have just set it.
        if noted.len() < hashes.len() || (held.is_some() && !noted.contains(&earliest)) {
            note.retain(|(hash, _)| !hashes.contains(hash));
            note.splice(..0, hashes.iter().map(|hash| (*hash, earliest.min(os::now().wall))));
            write(&place, &note);
        }
        earliest
    }

    /// Starts every lifetime again. A refresh may give the same token, and that is then new.
    pub(super) fn restart_age(&self, held: &Held, new: &Stored, credential: Option<&Credential>) {
        if let Some(place) = self.place_of_note(Some(held), new) {
            let note: Vec<_> =
                hashes(new, credential).into_iter().map(|it| (it, new.obtained)).collect();
            write(&place, &note);
        }
    }

    fn place_of_note(&self, held: Option<&Held>, value: &Stored) -> Option<ValueFile> {
        let lease = self.lease().filter(|_| value.is_dated_by_file)?;
        let place = lease::read(lease, held.and_then(Held::guard), |it| it.value_file()).ok()?;
        Some(self.file().into_iter().fold(place, ValueFile::for_file))
    }
}

/// Those of the whole value, and of the field that is its token if one is named.
fn hashes(value: &Stored, credential: Option<&Credential>) -> Vec<Uuid> {
    let token = credential.and_then(|it| it.field_of(value));
    let parts = token.iter().map(String::as_bytes).chain([&*value.bytes]);
    parts.map(|part| Uuid::new_v5(&Uuid::nil(), part)).collect()
}

fn parse(note: &[u8]) -> Vec<Sighting> {
    let sighting = |line: &str| {
        let (hash, time) = line.trim().split_once(' ')?;
        Some((hash.parse().ok()?, time.parse().ok()?))
    };
    String::from_utf8_lossy(note).lines().filter_map(sighting).collect()
}

fn write(place: &ValueFile, note: &[Sighting]) {
    let lines = note.iter().take(LINES).map(|(hash, time)| format!("{} {time}\n", hash.simple()));
    place.set_note(format!("{:1$}", lines.collect::<String>(), LINES * LINE_BYTES).as_bytes());
}
