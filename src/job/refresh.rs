//! A refresh whose new value is what a command prints.

use std::fmt;
use std::fs::File;
use std::time::{Duration, Instant};

use super::run::ending_after;
use super::supervisor::{Halt, Style, Supervisor};
use super::{Exit, Job};
use crate::core::{Ending, Outcome};
use crate::error::{Error, ErrorKind, Result};
use crate::os;
use crate::refresh::{Credential, Fault, Refresh, Start, Turn};
use crate::store::{Draft, Stored};

/// How often the command's output is measured, so that an endless one cannot fill the disk.
const MEASURE_EVERY: Duration = Duration::from_millis(20);

/// The exit code recorded, and so given to those who waited, when good output could not be adopted.
const NOT_ADOPTED: u32 = 125;

/// What [`Job::refresh`] came to. Its `Debug` form never shows the value.
pub enum Refreshed {
    /// The value, or the field of it that was asked for.
    Value(Vec<u8>),
    /// The command failed, and no stored value can take the place of its output.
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

/// What running the command came to.
enum Rotated {
    Saved(Vec<u8>),
    /// How the command ended, and a line that says so.
    Failed(Exit, String),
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
    /// If the refresh fails while the stored value has not expired, that is returned with a warning.
    ///
    /// ```
    /// # if !cfg!(unix) { return Ok(()); }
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
    /// Those of [`Job::run`], [`BadValue`](ErrorKind::BadValue), and
    /// [`Invalid`](ErrorKind::Invalid) if the job has a log, a hook, retries or [`Job::ok_exit`].
    pub fn refresh(&self, mut refresh: Refresh, mut credential: &Credential) -> Result<Refreshed> {
        if self.has_log || self.has_sequel() || !self.ok_exit.is_empty() {
            // Its output is a secret, and a token that is sent twice may be revoked.
            let fault = "a refresh takes no log, hooks, retries or other exit codes of success";
            return Err(Error::invalid(fault));
        }
        self.enlist(&mut refresh.precheck.request);
        let (rotated, was_told) = match refresh.start(&mut credential) {
            Ok(Start::Usable(value)) => return Ok(Refreshed::Value(value)),
            Ok(Start::Turn(turn)) => {
                let mut supervisor = Supervisor::new(self, &turn.guard, Style::Sheltered)
                    .inspect_err(|_| turn.guard.withdraw())?;
                (self.rotate(&turn, &mut supervisor, credential), supervisor.told.is_some())
            }
            Err(error) => (Err(error), false),
        };
        // A caller that was told to end must not go on with the old value as if all were well.
        match rotated {
            Ok(Rotated::Saved(value)) => Ok(Refreshed::Value(value)),
            Ok(Rotated::Failed(exit, failure)) => {
                let stored = (!was_told).then(|| refresh.fall_back(&mut credential, &failure));
                Ok(stored.flatten().map(Refreshed::Value).unwrap_or_else(|| {
                    refresh.precheck.lease().warn(format_args!("{failure}"));
                    Refreshed::Failed(exit)
                }))
            }
            Err(error) if was_told => Err(error),
            Err(error) => {
                refresh.fall_back_after(&mut credential, &error).map(Refreshed::Value).ok_or(error)
            }
        }
    }

    /// Runs the command, saves its output, and releases the lease.
    fn rotate(
        &self,
        turn: &Turn,
        supervisor: &mut Supervisor<'_>,
        credential: &Credential,
    ) -> Result<Rotated> {
        let mut draft = turn.draft()?;
        let receipt = turn.value_file.receipt().inspect_err(|_| {
            draft.discard();
            turn.guard.withdraw();
        })?;
        let ran = self.produce(supervisor, turn.old.as_ref(), &draft, &receipt);
        if !matches!(ran, Ok(Exit::Code(0))) || supervisor.lost.is_some() {
            // Before the release, or the next holder would adopt the output of a command that failed.
            let whole = matches!(ran, Ok(Exit::Code(0))).then(|| draft.read().ok()?).flatten();
            let kept = turn.keep_safe(&mut draft, whole.as_ref(), true);
            if whole.is_none() || !draft.exists() {
                turn.value_file.discard_receipt(&receipt);
            }
            let exit = supervisor
                .conclude(ran, |_| Ok(()))
                .map_err(|error| kept.iter().fold(error, Error::and))?;
            let (name, kept) =
                (turn.guard.lease().key(), kept.as_deref().unwrap_or("the old value stands"));
            return Ok(Rotated::Failed(
                exit,
                format!("the command to refresh {name} {exit}; {kept}"),
            ));
        }
        let adopted = adopt(turn, credential, &mut draft);
        if !draft.exists() {
            turn.value_file.discard_receipt(&receipt);
        }
        adopted.map(Rotated::Saved).inspect_err(|error| {
            let ending = match error.kind() {
                ErrorKind::Lost(_) => ending_after(error),
                _ => Ending::ran(Outcome::Failed, Some(NOT_ADOPTED)),
            };
            _ = turn.guard.end(ending);
        })
    }

    fn produce(
        &self,
        supervisor: &mut Supervisor<'_>,
        old: Option<&Stored>,
        draft: &Draft<'_>,
        receipt: &File,
    ) -> Result<Exit, Halt> {
        let input = os::memory_file().and_then(|file| {
            os::write_all_at(&file, old.map_or(&[], Stored::text), 0).map(|()| file)
        });
        let input = input.map_err(|cause| Error::os("hand the old value to the command", cause))?;
        let mut command = self.command();
        (command.streams[0], command.streams[1]) = (Some(&input), Some(draft.file()));
        command.receipt = Some(receipt);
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
fn adopt(turn: &Turn, credential: &Credential, draft: &mut Draft<'_>) -> Result<Vec<u8>> {
    let old = turn.old.as_ref();
    let refused = |fault: Fault| fault.into_error("the command's output", "; the old value stands");
    let new = draft.read().and_then(|new| new.ok_or_else(|| refused("is empty".into())));
    let new = new.map_err(|error| turn.account_for(error, draft, None))?;
    // It is gone if a successor adopted it while this process was frozen.
    if draft.exists() {
        draft.detach(turn.guard.fence(), old, &new);
    }
    let wanted = credential
        .review(&new, old)
        .map_err(|fault| turn.account_for(refused(fault), draft, Some(&new)))?;
    // What cannot be used may be a server's error and no token at all, so the old one is kept too.
    let spare = old.filter(|_| wanted.is_err()).and_then(|old| turn.value_file.keep(&old.bytes));
    turn.save(draft, &new, credential.expiry_time(&new), Some(0))
        .map_err(|error| turn.account_for(error, draft, Some(&new)))?;
    if credential.arrived_expired(&new) {
        turn.refresh.warn_of_expired_arrival();
    }
    wanted.map_err(|fault| {
        let error = turn
            .refresh
            .unreadable(Fault { text: format!("was saved, but {}", fault.text), ..fault });
        spare.iter().fold(error, |error, path| {
            error.and(format_args!("the one before it is kept in {}", path.display()))
        })
    })
}
