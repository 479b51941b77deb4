//! Getting from a call to a usable value, or to the caller's turn to refresh it.

use super::age::Ages;
use super::file_lock::FileLock;
use super::turn::{Found, Turn};
use super::validator::Validator;
use super::value::Refresh;
use crate::error::Result;
use crate::lease::Guard;
use crate::once::{Entry, Precheck};
use crate::store::{Stored, ValueFile};

/// How a call goes on once it has looked at the value.
pub(crate) enum Start<V> {
    Usable(V),
    Turn(Box<Turn>),
}

impl Refresh {
    /// Returns a usable value, or else waits for the caller's turn to refresh it.
    pub(crate) fn start<J: Validator>(&self, validator: &mut J) -> Result<Start<J::Value>> {
        loop {
            if let Some(value) = self.look_first(validator)? {
                return Ok(Start::Usable(value));
            }
            let mut wait = Wait::new(self)?;
            let entry =
                wait.precheck.clone().enter(|guard: Option<&Guard>| wait.look(validator, guard))?;
            if let Some(start) = wait.finish(validator, entry) {
                return Ok(start);
            }
        }
    }
}

/// One wait for the lease and the file's lock, with the second look that follows it.
pub(super) struct Wait {
    refresh: Refresh,
    pub precheck: Precheck,
    lock: Option<FileLock>,
    due: Option<(Option<Stored>, ValueFile)>,
}

impl Wait {
    pub fn new(refresh: &Refresh) -> Result<Self> {
        let mut precheck = refresh.precheck.clone();
        let file = refresh.file.as_deref().filter(|_| precheck.request.flock.is_none());
        let lock = file.map(FileLock::choose).transpose()?;
        if let Some(lock) = &lock {
            precheck.request = precheck.request.flock(lock.path());
        }
        Ok(Self { refresh: refresh.clone(), precheck, lock, due: None })
    }

    /// Settles the wait with a usable value, or with none if it must be made again.
    pub fn look<J: Validator>(
        &mut self,
        validator: &mut J,
        guard: Option<&Guard>,
    ) -> Result<Option<Option<J::Value>>> {
        let Some(guard) = guard else { return Ok(None) };
        Ok(match self.refresh.look_again(validator, guard, self.lock.as_ref())? {
            Found::Usable(value) => Some(Some(value)),
            Found::Replaced => Some(None),
            Found::Due(old, value_file) => {
                self.due = Some((old, value_file));
                None
            }
        })
    }

    pub fn finish<J: Validator>(
        self,
        validator: &J,
        entry: Entry<Option<J::Value>>,
    ) -> Option<Start<J::Value>> {
        match entry {
            Entry::Done(value) => value.map(Start::Usable),
            Entry::Turn(guard) => {
                let ((old, value_file), refresh) = (self.due?, self.refresh);
                let (field, ages) =
                    (validator.field().map(String::from), Ages::of(refresh.file.as_deref()));
                let turn = Turn { refresh, guard, old, value_file, field, ages, _lock: self.lock };
                Some(Start::Turn(turn.into()))
            }
        }
    }
}
