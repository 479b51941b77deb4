//! A participant's presence: a file that it keeps open for writing, and events named after it.
//!
//! Windows tells at once whether any process has a file open for writing, but not when that ends.
//! So the file names the participant's process, which can be waited for.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::windows::io::OwnedHandle;
use std::path::{Path, PathBuf};

use uuid::Uuid;
use windows_sys::Win32::Foundation::ERROR_SHARING_VIOLATION;
use windows_sys::Win32::Storage::FileSystem::{FILE_SHARE_DELETE, FILE_SHARE_READ};

use super::event;
use super::file::{Opening, names_in, patiently};
use super::folder::Folder;
use super::handle::is_among;
use super::inbox::{DeathWatch, Inbox};
use super::job_object::{JobObject, Lent};
use super::processes::own_process;
use super::user_file::is_at;
use crate::core::{Process, Token, Wake};
use crate::error::Result;

/// The event that a participant sets when it leaves.
const FAREWELL: &str = "gone";

/// Follows the process in the file, once a job has it open too.
const LENT: &str = " lent";

pub(crate) struct Presence {
    file: File,
    inbox: Inbox,
    farewell: OwnedHandle,
    token: Token,
}

/// What a participant's presence shows.
pub(crate) enum Probe {
    /// With a way to hear of its end, where the system has one.
    Alive(Option<DeathWatch>),
    Dead,
    /// It has none.
    Missing,
    /// It cannot be opened.
    Unsure,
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

/// Whether any process has the file open for writing, or `None` if there is no such file. A reader,
/// such as a virus scanner or another caller of this, is not taken for one.
pub(super) fn has_writer(path: &Path) -> io::Result<Option<bool>> {
    let barring_writers = Opening { share: FILE_SHARE_READ | FILE_SHARE_DELETE, ..Opening::READ };
    patiently(|| match barring_writers.try_open(path, None) {
        Ok(_) => Ok(Some(false)),
        Err(cause) if is_among(&cause, &[ERROR_SHARING_VIOLATION]) => Ok(Some(true)),
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(cause) => Err(cause),
    })
}

fn contents(path: &Path) -> io::Result<String> {
    let mut text = String::new();
    Opening::READ.find(path)?.map(|file| file.take(256).read_to_string(&mut text)).transpose()?;
    Ok(text)
}

impl Presence {
    /// Follows a participant's token in the name of its file.
    pub const SUFFIX: &str = ".alive";

    pub fn create(folder: &Folder, token: Token) -> Result<Self> {
        let (name, address) = (name_of(token), address(folder, token));
        let failed = |cause| folder.error("create", &name, cause);
        let inbox = Inbox::at(address).map_err(failed)?;
        let farewell = event::create(address, FAREWELL).map_err(failed)?;
        let (mut file, Process { pid, start }) = (folder.private_file(&name)?, own_process());
        file.write_all(format!("{pid} {start}").as_bytes()).map_err(failed)?;
        Ok(Self { file, inbox, farewell, token })
    }

    pub fn inbox(&self) -> &Inbox {
        &self.inbox
    }

    /// Whether others can still find it.
    pub fn is_in(&self, folder: &Folder) -> bool {
        is_at(&self.file, &path_of(folder, self.token))
    }

    /// What a job must inherit to keep this participant present, and the folder occupied.
    pub fn lend(&self, _: &Folder) -> io::Result<Vec<Lent>> {
        (&self.file).write_all(LENT.as_bytes())?;
        Ok(vec![Lent::Handle(self.file.try_clone()?.into())])
    }

    /// Whether a job keeps any presence in the folder.
    pub(super) fn any_lent(folder: &Folder) -> io::Result<bool> {
        let names = names_in(folder.path())?.into_iter();
        for name in names.filter(|it| it.as_encoded_bytes().ends_with(Self::SUFFIX.as_bytes())) {
            let path = folder.path().join(name);
            if has_writer(&path)? == Some(true) && contents(&path)?.ends_with(LENT) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    pub fn probe(folder: &Folder, token: Token) -> Probe {
        match has_writer(&path_of(folder, token)) {
            Ok(Some(true)) => Probe::Alive(watch(folder, token)),
            Ok(Some(false)) => Probe::Dead,
            Ok(None) => Probe::Missing,
            Err(cause) => {
                folder.doubt.set(Some(cause));
                Probe::Unsure
            }
        }
    }

    /// [`Presence::probe`] has given every way to hear of its end that there is.
    pub fn watch_keeper(_: &Folder, _: Token, _keeper: u32) -> Option<DeathWatch> {
        None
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

/// Watches the participant's process, or if that has died, a process of the job that it left.
fn watch(folder: &Folder, token: Token) -> Option<DeathWatch> {
    let own = || {
        let text = contents(&path_of(folder, token)).ok()?;
        let mut numbers = text.split(' ').map(|word| word.parse::<u64>().ok());
        let process = Process { pid: numbers.next()??.try_into().ok()?, start: numbers.next()?? };
        let farewell = event::open(address(folder, token), FAREWELL).ok()?;
        Some(DeathWatch::of_process(process)?.or_leaving(farewell))
    };
    own().or_else(|| {
        let left = JobObject::open(token).ok()??.processes().ok()?;
        left.into_iter().find_map(DeathWatch::of_process)
    })
}
