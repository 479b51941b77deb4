//! A participant's presence: a file that it keeps open for writing, and events named after it.
//!
//! Windows tells at once whether any process has a file open for writing, but not when that ends.
//! So those who wait for that watch a process that has it open. The file is empty until it is lent.

use std::fs::File;
use std::io::{self, Write};
use std::os::windows::io::OwnedHandle;
use std::path::PathBuf;

use uuid::Uuid;

use super::event;
use super::file::{has_writer, names_in};
use super::folder::Folder;
use super::inbox::{DeathWatch, Inbox};
use super::job_object::Lent;
use super::processes::process;
use super::user_file::is_at;
use crate::core::{Token, Wake};
use crate::error::Result;
use crate::os::presence::Probe;

/// The event that a participant sets when it leaves.
const FAREWELL: &str = "gone";

/// How many waiters one process should keep in a store.
/// Each has a file and four events, and a look at one opens its file.
pub(crate) const MAX_OWN_WAITERS: usize = 64;

pub(crate) struct Presence {
    file: File,
    inbox: Inbox,
    farewell: OwnedHandle,
    token: Token,
}

fn name_of(token: Token) -> String {
    format!("{token}{}", Presence::SUFFIX)
}

fn path_of(folder: &Folder, token: Token) -> PathBuf {
    folder.path().join(name_of(token))
}

/// What its events are named after. One token may stand in several leases of a store, and the
/// store's own path has many spellings.
fn address(folder: &Folder, token: Token) -> Uuid {
    Uuid::new_v5(&token, folder.path().file_name().unwrap_or_default().as_encoded_bytes())
}

impl Presence {
    /// Follows a participant's token in the name of its file.
    pub const SUFFIX: &str = ".alive";

    pub fn create(folder: &Folder, token: Token) -> Result<Self> {
        let (name, address) = (name_of(token), address(folder, token));
        let failed = |cause| folder.error("create", &name, cause);
        let inbox = Inbox::at(address).map_err(failed)?;
        let farewell = event::create(address, FAREWELL).map_err(failed)?;
        Ok(Self { file: folder.private_file(&name)?, inbox, farewell, token })
    }

    pub fn inbox(&self) -> &Inbox {
        &self.inbox
    }

    /// Whether others can still find it.
    pub fn is_in(&self, folder: &Folder) -> bool {
        is_at(&self.file, &path_of(folder, self.token))
    }

    /// What a job must inherit to keep this participant present, and the folder occupied.
    pub fn lend(own: Option<&Self>, _: &Folder) -> io::Result<Vec<Lent>> {
        // A job would not keep the lease without one.
        let mut file = &own.ok_or(io::ErrorKind::StorageFull)?.file;
        file.write_all(b"lent")?;
        Ok(vec![Lent::Handle(file.try_clone()?.into())])
    }

    /// Whether a job keeps any presence in the folder.
    pub(super) fn any_lent(folder: &Folder) -> io::Result<bool> {
        let names = names_in(folder.path())?.into_iter();
        for name in names.filter(|it| it.as_encoded_bytes().ends_with(Self::SUFFIX.as_bytes())) {
            let path = folder.path().join(name);
            if has_writer(&path)? == Some(true) && path.metadata().is_ok_and(|it| it.len() > 0) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    pub fn probe(folder: &Folder, token: Token) -> Probe {
        match has_writer(&path_of(folder, token)) {
            Ok(Some(true)) => Probe::Alive(None),
            Ok(Some(false)) => Probe::Dead,
            Ok(None) => Probe::Missing,
            Err(cause) => {
                folder.doubt.set(Some(cause));
                Probe::Unsure
            }
        }
    }

    /// For a presence that is [`Probe::Alive`]. This is ready once the participant leaves, or once
    /// `keeper`, the pid of a process that has it open, ends.
    pub fn watch_keeper(folder: &Folder, token: Token, keeper: u32) -> Option<DeathWatch> {
        let farewell = event::open(address(folder, token), FAREWELL).ok();
        let death = DeathWatch::of_process(process(keeper)?)?.or_leaving(farewell);
        // Probed again, since the pid may have been a stranger's by then.
        matches!(Self::probe(folder, token), Probe::Alive(_)).then_some(death)
    }

    /// Wakes a participant, and returns whether it has a presence.
    pub fn wake(folder: &Folder, token: Token, wake: Wake) -> bool {
        Inbox::send(address(folder, token), wake)
    }

    /// Removes what is left of a participant's presence.
    pub fn remove(folder: &Folder, token: Token) {
        _ = folder.remove(&name_of(token));
    }
}

impl Drop for Presence {
    fn drop(&mut self) {
        event::set(&self.farewell);
    }
}
