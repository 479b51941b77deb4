//! A refresh whose new value is what a command prints.

use std::fmt;
use std::fs::File;
use std::time::{Duration, Instant};

use super::command::input_with;
use super::supervisor::{Halt, OWN_FAILURE, Style, Supervisor};
use super::{Exit, Job, Spec};
use crate::core::{Ending, Outcome};
use crate::error::{Error, ErrorKind, Result};
use crate::lease::{Caller, Guard};
use crate::path::{Draft, Stored};
use crate::refresh::{Credential, Fallback, Fault, Judge, Refresh, Seen, Start, Turn};

/// How often the command's output is measured, so that an endless one cannot fill the disk.
const MEASURE_EVERY: Duration = Duration::from_millis(20);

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
    /// [`Invalid`](ErrorKind::Invalid) if the job has a log, a hook, retries, a condition, a notifier, a signal or [`Job::ok_exit`].
    pub fn refresh(&self, refresh: Refresh, credential: &Credential) -> Result<Refreshed> {
        let job = &self.spec;
        let has_scripts = !job.conditions.is_empty() || job.notify.is_some();
        if job.has_log
            || job.has_sequel()
            || !job.ok_exit.is_empty()
            || has_scripts
            || job.signal.is_some()
        {
            // Its output is a secret, and a token that is sent twice may be revoked.
            let fault = "a refresh takes no log, hooks, retries, condition, notifier, signal or other exit codes of success";
            return Err(Error::invalid(fault));
        }
        let refresh = refresh.edited(|precheck, _| job.enlist(&mut precheck.request));
        let (home, judge) = (&(*refresh).0, Judge::Command(credential.clone().into()));
        let mut test = |seen: &Seen| credential.test(seen);
        let (rotated, was_told) =
            match Caller::block_on(home.start(Caller::Thread, &judge, &mut test)) {
                Ok(Start::Usable(value)) => return Ok(Refreshed::Value(value)),
                Ok(Start::Turn(turn)) => job.take_turn(*turn, credential)?,
                Err(error) => (Err(error), false),
            };
        let fallback = match &rotated {
            // A caller that was told to end must not go on with the old value as if all were well.
            _ if was_told => None,
            Ok(Rotated::Saved(_)) => None,
            Ok(Rotated::Failed(_, failure)) => Some(Fallback::any(failure.clone())),
            Err(error) => Fallback::after(error),
        };
        if let Some(stored) =
            Caller::block_on(home.fall_back(Caller::Thread, &judge, &mut test, fallback))
        {
            return Ok(Refreshed::Value(stored));
        }
        Ok(match rotated? {
            Rotated::Saved(value) => Refreshed::Value(value),
            Rotated::Failed(exit, failure) => {
                home.warn(format_args!("{failure}"));
                Refreshed::Failed(exit)
            }
        })
    }
}

impl Spec {
    /// Also returns whether the job was told to end.
    fn take_turn(
        &self,
        mut turn: Turn,
        credential: &Credential,
    ) -> Result<(Result<Rotated>, bool)> {
        let guard = turn
            .held
            .guard()
            .map(Guard::view)
            .ok_or_else(|| Error::invalid("a job needs a lease"))?;
        let begun = Supervisor::new(self, &guard, Style::Sheltered)
            .and_then(|supervisor| Ok((supervisor, turn.draft.value_file.exit_file()?)));
        let (mut supervisor, exit_file) = begun.inspect_err(|_| {
            turn.draft.discard();
            guard.withdraw();
        })?;
        let ran = self.produce(&mut supervisor, turn.old.as_ref(), &turn.draft, &exit_file);
        let has_succeeded = matches!(ran, Ok(Exit::Code(0)));
        let rotated = if has_succeeded && supervisor.lost.is_none() {
            adopt(&mut turn, credential).map(Rotated::Saved).inspect_err(|error| {
                let ending = match error.kind() {
                    ErrorKind::Lost(loss) => Outcome::from(loss).into(),
                    _ => Ending::ran(Outcome::Failed, Some(OWN_FAILURE)),
                };
                _ = guard.end(ending);
            })
        } else {
            // Before the release, or the next holder might adopt the output of a command that was stopped.
            let whole = has_succeeded.then(|| turn.draft.read().ok()?).flatten();
            let kept = turn.keep_safe(whole.as_ref(), true);
            let concluded = supervisor.finish_plainly(self, ran);
            concluded.map_err(|error| error.and_maybe(kept.as_ref())).map(|exit| {
                let stands = if turn.old.is_some() {
                    "the old value stands"
                } else {
                    "there is no value yet"
                };
                let kept = kept.as_deref().unwrap_or(stands);
                Rotated::Failed(
                    exit,
                    format!("the command to refresh {} {exit}; {kept}", turn.home),
                )
            })
        };
        if !turn.draft.exists() {
            turn.draft.value_file.discard_exit_file(&exit_file);
        }
        Ok((rotated, supervisor.end_signal.is_some()))
    }

    fn produce(
        &self,
        supervisor: &mut Supervisor<'_>,
        old: Option<&Stored>,
        draft: &Draft,
        exit_file: &File,
    ) -> Result<Exit, Halt> {
        let input = input_with(old.map_or(&[], Stored::text));
        let input = input.map_err(|cause| Error::os("hand the old value to the command", cause))?;
        let mut command = self.command();
        (command.streams[0], command.streams[1]) = (Some(&input), Some(draft.file()));
        command.exit_file = Some(exit_file);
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
fn adopt(turn: &mut Turn, credential: &Credential) -> Result<Vec<u8>> {
    let refused = |fault: Fault| fault.into_error("the command's output", "; the old value stands");
    let new = turn.draft.read().and_then(|new| new.ok_or_else(|| refused("is empty".into())));
    let new = new.map_err(|error| turn.account_for(error, None))?;
    // It is gone if a successor adopted it while this process was frozen.
    if turn.draft.exists() {
        turn.draft.detach(turn.held.writer(), &new);
    }
    let checked = credential.check_output(&new, turn.old.as_ref()).map_err(refused);
    checked
        .and_then(|()| turn.save(&new, Some(0)))
        .map_err(|error| turn.account_for(error, Some(&new)))?;
    if credential.arrived_expired(&new) {
        turn.home.warn_of_expired_arrival();
    }
    credential.deliver(&new).map_err(|fault| {
        turn.home.unreadable(Fault { text: format!("was saved, but {}", fault.text), ..fault })
    })
}
