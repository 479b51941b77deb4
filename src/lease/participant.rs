//! One participant in a lease, and the idle ones that are kept for later requests.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use super::store::Store;
use crate::core::{Change, Name, Token};
use crate::error::Result;
use crate::notice::NoticeKind;
use crate::os;
use crate::path::Blockers;
use crate::store::{Plan, Session};

/// The most idle participants that this process keeps. Each has up to two descriptors open.
const MAX_IDLE: usize = 24;

/// Oldest first, each with the number of the handle that it is kept for.
static IDLE: Mutex<VecDeque<(u64, Participant)>> = Mutex::new(VecDeque::new());

/// A session with a lease, and who it belongs to.
pub(super) struct Participant {
    pub session: Box<dyn Session>,
    pub token: Token,
    pub pid: u32,
    store: Store,
    name: Name,
}

impl Participant {
    pub fn new(store: &Store, name: &Name, token: Token) -> Self {
        let session = Arc::clone(&store.backend).session(name.clone(), token);
        Self { session, token, pid: os::pid(), store: store.clone(), name: name.clone() }
    }

    /// False in a forked child, which must not act for its parent.
    pub fn is_ours(&self) -> bool {
        self.pid == os::pid()
    }

    /// Makes it no process's own, so that dropping it only closes this process's copy.
    pub fn disown(&mut self) {
        self.pid = 0;
        self.session.disown();
    }

    /// Applies an operation of the core to the record, and returns its answer.
    pub fn update<T>(
        &mut self,
        plan: &Plan<'_>,
        mut operation: impl FnMut(&mut Change<'_>) -> Result<T>,
    ) -> Result<T> {
        self.update_any_format(plan, |change| {
            if let Err(obstacle) = change.check_format() {
                return Err(Blockers::described(obstacle.0).refusal(&change.record().name, None));
            }
            operation(change)
        })
    }

    /// The same for an operation that calls [`Change::check_format`] itself.
    pub fn update_any_format<T>(
        &mut self,
        plan: &Plan<'_>,
        mut operation: impl FnMut(&mut Change<'_>) -> Result<T>,
    ) -> Result<T> {
        loop {
            let mut answer = None;
            let mut body = |change: &mut Change<'_>| operation(change).map(|it| answer = Some(it));
            if let Some(fault) = self.session.transact(plan, &mut body)? {
                let name = &self.name;
                self.store.tell(
                    NoticeKind::Warning,
                    format_args!(
                        "the record of {name} was damaged and has been started afresh: {fault}"
                    ),
                );
            }
            if let Some(answer) = answer {
                return Ok(answer);
            }
        }
    }

    /// Keeps it for the next request through `handle`. No record may name it.
    pub fn keep_for(self, handle: u64) {
        if self.session.is_reusable() {
            let mut idle = os::lock(&IDLE);
            idle.push_back((handle, self));
            let oldest = (idle.len() > MAX_IDLE).then(|| idle.pop_front());
            // Unlocked first, since dropping a store's observer may drop a handle.
            drop((idle, oldest));
        }
    }

    pub fn kept_for(handle: u64) -> Option<Self> {
        let mut idle = os::lock(&IDLE);
        let place = idle.iter().rposition(|(owner, _)| *owner == handle)?;
        idle.remove(place).map(|(_, participant)| participant)
    }
}
