//! What a job makes, which is put in place whole and only if the job succeeds.

use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::time::{Duration, Instant};

use super::command::Command;
use super::copier::Copier;
use super::supervisor::{Halt, Supervisor};
use super::{Exit, Spec};
use crate::core::{Orphan, format_duration};
use crate::error::{Error, ErrorKind, Result};
use crate::lease::Guard;
use crate::notice::NoticeKind;
use crate::os::{self, LogBuffer, Rights};
use crate::path::{Build, Site, Staging, pause_after};

/// When a wait for what a command has left running is announced.
const ANNOUNCE: Duration = Duration::from_secs(1);

/// How long the background processes of a job that makes a path get to finish.
const BACKGROUND_TIME: Duration = Duration::from_secs(60);

/// The most processes that a message names.
const NAMED: usize = 3;

pub(super) enum Output<'a> {
    Nothing,
    /// Its standard output, and the file that has the last try's.
    Printed(&'a Path, Option<Staging>),
    /// What it builds at a path that it is told.
    Built(Box<Build>),
}

impl Output<'_> {
    /// Runs one try of `job`'s command. If that succeeds, this returns once all its writers have finished.
    pub fn run(
        &mut self,
        job: &Spec,
        mut command: Command<'_>,
        supervisor: &mut Supervisor<'_>,
    ) -> Result<Exit, Halt> {
        match self {
            Self::Nothing => supervisor.run(&command),
            Self::Printed(path, staging) => {
                let failed = |cause| Error::file("write the output to", path, cause);
                *staging = None;
                let (new, file) = stage(path)?;
                *staging = Some(new);
                // The job writes to a pipe, since it might not notice that a write to the file has failed.
                let (copier, pipe) = Copier::start(LogBuffer::whole(file))
                    .map_err(|cause| supervisor.halt_after(failed(cause)))?;
                let mut command: Command<'_> = command;
                command.streams[1] = Some(&pipe);
                supervisor.spawn(0, &command)?;
                drop(pipe);
                let (exit, copied) = await_copy(job, copier, supervisor)?;
                Ok(copied.map(|()| exit).map_err(failed)?)
            }
            Self::Built(build) => {
                build.begin()?;
                command.variables.push(("TENURE_OUTPUT", build.path().into()));
                let exit = supervisor.run(&command)?;
                let waited = if job.is_ok(exit) { await_background(supervisor) } else { Ok(()) };
                // Nothing may go on writing to what is about to be removed.
                if (waited.is_err() || !job.is_ok(exit)) && !supervisor.background().is_empty() {
                    supervisor.stop_leftovers();
                }
                waited.map(|()| exit)
            }
        }
    }

    /// Syncs the output and puts it in place, if the lease is still held after the sync.
    pub fn install(&mut self, guard: &Guard) -> Result<()> {
        match self {
            Self::Nothing | Self::Printed(_, None) => Ok(()),
            Self::Built(build) => build.install(|| guard.check()).map(drop),
            Self::Printed(_, Some(staging)) => {
                staging.prepare()?;
                loop {
                    staging.seal()?;
                    guard.check()?;
                    if staging.swap_in()? {
                        return Ok(());
                    }
                }
            }
        }
    }
}

/// Makes the file that is to replace `path`, or fails while the job has not begun.
fn stage(path: &Path) -> Result<(Staging, File)> {
    let failed = |cause| Error::file("write the output to", path, cause);
    let names_a_folder = path.to_string_lossy().ends_with(std::path::is_separator);
    let old = match fs::metadata(path) {
        Ok(old) if old.is_file() => Some(Rights::of(path).map_err(failed)?),
        Err(cause) if cause.kind() == io::ErrorKind::NotFound && !names_a_folder => None,
        Err(cause) => return Err(failed(cause)),
        Ok(_) => return Err(failed(os::file_error("it is not a regular file"))),
    };
    let site = Site::of(path)?;
    site.check_replaceable()?;
    let stage = || {
        let staging = Staging::new(site.path(), site.folder())?;
        staging.unseal_others()?;
        staging.clear()?;
        let Some(old) = old else {
            return File::create_new(staging.path()).map(|it| (staging, it));
        };
        let file = os::create_private(staging.path())?;
        old.copy_to(staging.path()).map(|()| (staging, file))
    };
    stage().map_err(failed)
}

/// Waits for the command, and then as a shell's `$(…)` does for whatever it left that still has its
/// output open. The job is stopped as soon as the copy fails.
fn await_copy(
    job: &Spec,
    copier: Copier,
    supervisor: &mut Supervisor<'_>,
) -> Result<(Exit, io::Result<()>), Halt> {
    let has_ended =
        |copier: &Copier| os::wait([copier.source()], Some(Instant::now())).unwrap_or(true);
    let mut exit = None;
    let mut announce_at = None;
    while !has_ended(&copier) {
        if let Some(finished) = supervisor.next_or_news(announce_at, Some(&[copier.source()])) {
            if !job.is_ok(finished.exit) || supervisor.may_go_on().is_err() {
                return Ok((finished.exit, Ok(())));
            }
            (exit, announce_at) = (Some(finished.exit), Some(Instant::now() + ANNOUNCE));
        } else if let (Some(_), Err(halt)) = (exit, supervisor.may_go_on()) {
            supervisor.stop_leftovers();
            return Err(halt);
        } else if announce_at.is_some_and(|due| due <= Instant::now()) {
            announce_at = None;
            let lease = supervisor.guard.lease();
            lease.warn(format_args!(
                "waiting for a process of the job that still has its output open"
            ));
        }
    }
    // Stopping the whole job may have killed the copier too, and the output is then not kept anyway.
    let copied = if supervisor.may_go_on().is_ok() { copier.outcome() } else { Ok(()) };
    if copied.is_err() {
        supervisor.stop();
    }
    let exit = exit.unwrap_or_else(|| supervisor.next_finished().exit);
    if copied.is_err() {
        supervisor.stop_leftovers();
    }
    Ok((exit, copied))
}

/// Waits for what a command has left running, apart from daemons, since that may still be writing.
fn await_background(supervisor: &mut Supervisor<'_>) -> Result<(), Halt> {
    let (started, mut is_announced) = (Instant::now(), false);
    loop {
        let (pids, waited) = (supervisor.background(), started.elapsed());
        if pids.is_empty() {
            return Ok(());
        }
        supervisor.may_go_on()?;
        if waited >= BACKGROUND_TIME {
            let (names, time) = (names_of(&pids), format_duration(BACKGROUND_TIME));
            let fault = format!(
                "the job was stopped, since it had left {names} running for {time}; \
                 have it wait for that, or start a daemon with setsid"
            );
            return Err(Error::new(ErrorKind::BadValue, fault).into());
        } else if waited >= ANNOUNCE && !is_announced {
            is_announced = true;
            let (lease, names) = (supervisor.guard.lease(), names_of(&pids));
            lease.store().tell(
                NoticeKind::Waiting,
                format_args!("waiting for {names}, which the job has left running"),
            );
        }
        supervisor.next_or_news(Some(Instant::now() + pause_after(waited)), Some(&[]));
    }
}

fn names_of(pids: &[u32]) -> String {
    let name = |&pid| Orphan { pid, program: os::program_of(pid), certain: true }.to_string();
    let named = pids.iter().take(NAMED).map(name).collect::<Vec<_>>().join(", ");
    if pids.len() > NAMED { format!("{named} and {} more", pids.len() - NAMED) } else { named }
}
