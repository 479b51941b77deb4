//! A refresh whose new value is what a command prints.

use std::fmt;
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};

use super::run::ending_after;
use super::supervisor::{Halt, Style, Supervisor};
use super::{Exit, Job};
use crate::core::{Ending, Outcome};
use crate::error::{Error, ErrorKind, Result};
use crate::lease::Guard;
use crate::once::Entry;
use crate::refresh::{Credential, Refresh};
use crate::store::{Draft, Shelf, Stored};
use crate::sys;

/// How often the command's output is measured, so that an endless one cannot fill the disk.
const MEASURE_EVERY: Duration = Duration::from_millis(20);

/// The exit code recorded, and so given to those who waited, when good output could not be adopted.
const NOT_ADOPTED: u8 = 125;

/// What [`Job::refresh`] came to. Its `Debug` form never shows the value.
pub enum Refreshed {
    /// The value, or the field of it that was asked for.
    Value(Vec<u8>),
    /// The command failed, and the stored value is as it was.
    Failed(Exit),
}

impl fmt::Debug for Refreshed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Value(_) => f.debug_tuple("Value").finish_non_exhaustive(),
            Self::Failed(exit) => f.debug_tuple("Failed").field(exit).finish(),
        }
    }
}

impl Job {
    /// The stored value while it is usable. Otherwise the command runs with the old value on its
    /// standard input, and what it prints, if it exits 0, is the new one.
    ///
    /// The command writes straight to a file beside the value, so its output outlives a kill of this
    /// process. Output that is not adopted is kept aside, and the error or a
    /// [`Warning`](crate::NoticeKind::Warning) says where. A signal to end gives the command its
    /// grace period to finish first.
    ///
    /// ```
    /// # let folder = tempfile::tempdir()?;
    /// # let lease = tenure::Store::open(folder.path())?.lease("api")?;
    /// use tenure::job::{Job, Refreshed};
    ///
    /// let rotate = Job::new("echo").args([r#"{"access_token": "abc", "expires_in": 3600}"#]);
    /// let wanted = tenure::Credential::new().field("access_token");
    /// let refreshed = rotate.refresh(lease.request().refresh(), &wanted)?;
    /// assert!(matches!(refreshed, Refreshed::Value(token) if token == b"abc\n"));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    ///
    /// Those of [`Job::run`], and [`BadValue`](ErrorKind::BadValue).
    pub fn refresh(&self, mut refresh: Refresh, mut credential: &Credential) -> Result<Refreshed> {
        refresh.check()?;
        let (spared, mut old) = (self.enlist(&mut refresh.gate.request), None);
        let guard = match refresh
            .gate
            .enter(|guard: Option<&Guard>| refresh.look(&mut credential, guard, &mut old))?
        {
            Entry::Done(value) => return Ok(Refreshed::Value(value)),
            Entry::Turn(guard) => guard,
        };
        let prepared = Supervisor::new(self, &guard, &spared, Style::Sheltered)
            .and_then(|supervisor| Ok((supervisor, refresh.shelf(&guard)?)));
        let (mut supervisor, shelf) = prepared.inspect_err(|_| guard.withdraw())?;
        let mut draft =
            shelf.draft(guard.fence(), old.as_ref()).inspect_err(|_| guard.withdraw())?;

        let ran = self.produce(&mut supervisor, old.as_ref(), &draft);
        if !matches!(ran, Ok(Exit::Code(0))) || supervisor.lost.is_some() {
            // Set aside before the release, or the next holder would take it for a crash's leftover.
            let kept =
                draft.set_aside().map(|path| format!("its output is kept in {}", path.display()));
            let exit = supervisor
                .conclude(ran, |_| Ok(()))
                .map_err(|error| kept.iter().fold(error, Error::and))?;
            let name = guard.lease().key();
            guard.lease().warn(format_args!(
                "the command to refresh {name} {exit}; {}",
                kept.as_deref().unwrap_or("the old value stands")
            ));
            return Ok(Refreshed::Failed(exit));
        }
        let adopted = adopt(&refresh, credential, &guard, (&shelf, &mut draft), old.as_ref())
            .inspect_err(|error| {
                let refused =
                    Ending::Ran { outcome: Outcome::Failed, exit_code: Some(NOT_ADOPTED) };
                _ = guard.end(
                    if matches!(error.kind(), ErrorKind::Lost(_)) {
                        ending_after(error)
                    } else {
                        refused
                    },
                    &[],
                );
            });
        adopted.map(Refreshed::Value)
    }

    fn produce(
        &self,
        supervisor: &mut Supervisor<'_>,
        old: Option<&Stored>,
        draft: &Draft<'_>,
    ) -> Result<Exit, Halt> {
        let input = sys::memory_file()
            .and_then(|file| file.write_all_at(old.map_or(&[], Stored::text), 0).map(|()| file));
        let input = input.map_err(|cause| Error::os("hand the old value to the command", cause))?;
        let mut command = self.command();
        (command.streams[0], command.streams[1]) =
            (Some(input.as_fd()), Some(draft.file().as_fd()));
        supervisor.spawn(0, &command)?;
        loop {
            let finished = supervisor.next(Some(Instant::now() + MEASURE_EVERY));
            match (finished, draft.is_oversized()) {
                (Some(_), true) => {
                    return Err(Error::new(
                        ErrorKind::BadValue,
                        "the command's output is over the limit of 16 MiB for a value",
                    )
                    .into());
                }
                (Some(finished), false) => return Ok(finished.exit),
                (None, true) => supervisor.stop(),
                (None, false) => {}
            }
        }
    }
}

/// Saves the output of a command that exited 0, and returns what the caller wanted of it.
fn adopt(
    refresh: &Refresh,
    credential: &Credential,
    guard: &Guard,
    (shelf, draft): (&Shelf, &mut Draft<'_>),
    old: Option<&Stored>,
) -> Result<Vec<u8>> {
    let refused = |fault: &str| {
        Error::new(
            ErrorKind::BadValue,
            format_args!("the command's output {fault}; the old value stands"),
        )
    };
    let new = draft.read().and_then(|new| new.ok_or_else(|| refused("is empty")));
    let new = new.map_err(|error| refresh.account_for(error, draft, None))?;
    // It is gone if a successor adopted it while this process was frozen.
    if draft.exists() {
        draft.detach(guard.fence(), old, &new);
    }
    let accounted = |error| refresh.account_for(error, draft, Some(&new));
    let wanted = credential.review(&new, old).map_err(|fault| accounted(refused(&fault)))?;
    // What cannot be used may be a server's error and no token at all, so the old one is kept too.
    let spare = old.filter(|_| wanted.is_err()).and_then(|old| shelf.keep(&old.bytes));
    refresh.save(guard, draft, &new, Some(0)).map_err(accounted)?;
    wanted.map_err(|fault| {
        let error = refresh.unreadable(&format!("was saved, but {fault}"));
        spare.iter().fold(error, |error, path| {
            error.and(format_args!("the one before it is kept in {}", path.display()))
        })
    })
}
