//! Keeping a run's output, and reading it back if the run fails.

use std::fs::File;
use std::path::PathBuf;
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;
use std::time::Duration;

use super::copier::Copier;
use super::{Exit, Spec};
use crate::core::{Outcome, Process};
use crate::error::{Error, ErrorKind, Result};
use crate::lease::Guard;
use crate::os;
use crate::os::LogBuffer;
use crate::report::{Log, join_pieces};
use crate::store::{Archive, LogName, Logs};

/// The shortest time between two copies to an archive.
const UPLOAD_PAUSE: Duration = Duration::from_secs(1);

/// The bytes a second that a job which never stops printing sends to an archive.
const UPLOAD_RATE: u64 = 128 << 10;

/// What a run that has failed printed.
#[derive(Default)]
pub(super) struct Failure {
    pub output: Vec<u8>,
    /// Whether the log has all of it.
    pub is_logged: bool,
}

/// The log of the run that is under way.
pub(super) struct RunLog<'a> {
    guard: &'a Guard,
    /// Missing if the store had no room for this one.
    logs: Option<Logs>,
    /// Has, in memory, what the store had no room for.
    spare: Option<File>,
    /// With the pipe that it copies from.
    copier: Option<(Copier, File)>,
    upload: Option<Upload>,
    /// Filled in if the run fails.
    failure: &'a mut Failure,
    /// Whether an archive, if there is one, has all of it.
    is_saved: bool,
}

impl Spec {
    /// Begins the log, if the job has one. A job whose log cannot be kept still runs, with a warning.
    pub(super) fn begin_log<'a>(
        &self,
        guard: &'a Guard,
        failure: &'a mut Failure,
    ) -> Option<RunLog<'a>> {
        let warn = |error: &Error| {
            guard.lease().warn(format_args!("the job runs without a log: {error}"));
        };
        self.has_log.then(|| RunLog::begin(guard, failure))?.inspect_err(warn).ok()
    }
}

impl<'a> RunLog<'a> {
    fn begin(guard: &'a Guard, failure: &'a mut Failure) -> Result<Self> {
        let fence = guard.fence();
        let created = guard.read(|reader| reader.logs(true)).and_then(|logs| {
            prune(guard, &logs, None);
            Ok((logs.create(fence)?, logs))
        });
        let (lent, spare) = os::memory_file().and_then(|it| Ok((it.try_clone()?, it))).ok().unzip();
        let (capture, logs) = match (created, lent) {
            (Ok((file, logs)), lent) => (LogBuffer::new(file).with_spare(lent), Some(logs)),
            (Err(error), Some(lent)) => {
                guard.lease().warn(format_args!("the log cannot be kept: {error}"));
                (LogBuffer::new(lent), None)
            }
            (Err(error), None) => return Err(error),
        };
        let copier = Copier::start(capture)
            .map_err(|cause| Error::os("start the process that copies the output", cause))?;
        let mut upload = None;
        if let Some(logs @ Logs { archive: Some(archive), .. }) = &logs {
            upload = logs
                .open(fence)?
                .map(|(file, _)| Upload::start(archive, fence, file))
                .transpose()?;
        }
        Ok(Self { guard, logs, spare, copier: Some(copier), upload, failure, is_saved: false })
    }

    /// Where commands are to write, until it is closed.
    pub fn input(&self) -> Option<&File> {
        self.copier.as_ref().map(|(_, input)| input)
    }

    /// A process of the log's own, which is no part of the job.
    pub fn process(&self) -> Option<Process> {
        self.copier.as_ref()?.0.process()
    }

    /// Takes the last of the output, and stores the log as that of a run with this outcome and this `end`.
    pub fn close(&mut self, outcome: Outcome, end: Result<Exit, &Error>) {
        let Some((copier, input)) = self.copier.take() else { return };
        let (lease, fence) = (self.guard.lease(), self.guard.fence());
        let last_line = end.err().map_or(String::new(), |error| format!("[tenure: {error}]\n"));
        let went_well = outcome.is_success() || outcome == Outcome::Paused;
        let mut copied =
            copier.finish(input, &last_line).map_err(|cause| Error::os("write to it", cause));
        let mut saved = self.upload.take().map_or(Ok(()), Upload::finish);
        let spared = self
            .spare
            .iter()
            .flat_map(|spare| LogBuffer::read(spare, 0))
            .flatten()
            .collect::<Vec<_>>();
        if let Some(logs) = &self.logs {
            saved = saved.and(if went_well {
                logs.mark_went_well(fence)
            } else {
                Log::new(lease, LogName { fence, went_well })
                    .read()
                    .map(|text| self.failure.output = text)
            });
            self.is_saved = saved.is_ok();
            if !spared.is_empty() {
                copied = Err(Error::new(
                    ErrorKind::Io,
                    "the store had no room for it, or could not be written to",
                ));
            }
            self.failure.is_logged = copied.is_ok() && saved.is_ok();
            match copied.and(saved) {
                Ok(()) => prune(self.guard, logs, Some(fence)),
                Err(error) => lease.warn(format_args!("the log is incomplete: {error}")),
            }
        } else if let Err(error) = copied {
            lease.warn(format_args!("the log is incomplete: {error}"));
        }
        if went_well {
            return;
        }
        let output = &mut self.failure.output;
        output.extend(join_pieces(&spared, &mut 0));
        // An error is the caller's to print.
        if let Some(rest) = output.strip_suffix(last_line.as_bytes()) {
            output.truncate(rest.len());
        }
        output.extend(output.last().filter(|last| **last != b'\n').map(|_| b'\n'));
        if let Ok(exit) = end {
            let told = if outcome == Outcome::Killed && !exit.is_killed() {
                "was told to stop, and "
            } else {
                ""
            };
            output.extend(
                format!("tenure: the job of {} {told}{exit}\n", lease.valid_name()).bytes(),
            );
        }
    }
}

impl Drop for RunLog<'_> {
    fn drop(&mut self) {
        self.close(Outcome::Failed, Err(&Error::new(ErrorKind::Io, "the job could not be run")));
        if let Some(logs) = self.logs.as_ref()
            && self.is_saved
        {
            logs.drop_local_copy(self.guard.fence());
        }
    }
}

/// Removes old logs. `ended` is a run that is over, though it still holds the lease.
fn prune(guard: &Guard, logs: &Logs, ended: Option<u64>) {
    let pruned = guard.read(|reader| reader.record()).and_then(|snapshot| {
        let record = snapshot.record;
        let is_held = |fence| record.holders.iter().any(|holder| holder.fence == fence);
        let is_owed = |fence| record.account.owed.iter().any(|owed| owed.fence == fence);
        let success = record.account.success.as_ref().map(|it| it.fence);
        logs.prune(|fence| fence <= record.fence && !is_held(fence), ended, success, is_owed)
    });
    if let Err(error) = pruned {
        guard.lease().explain(format_args!("old logs were not removed: {error}"));
    }
}

/// Runs `work` with the path of a file that has the log of a finished run as plain text, if it has one.
pub(super) fn with_path<T>(
    guard: &Guard,
    fence: u64,
    work: impl FnOnce(Option<PathBuf>) -> T,
) -> T {
    let mut fetched = None;
    let mut find = || {
        let logs = guard.read(|reader| reader.logs(true))?;
        let local = logs.open(fence)?;
        let is_plain =
            |file: &File| file.metadata().is_ok_and(|it| it.len() <= LogBuffer::CAPACITY);
        let is_here = local.is_some();
        if let Some((_, path)) = local.filter(|(file, _)| is_plain(file)) {
            return Ok(Some(path));
        }
        let Some(name) = logs.names()?.into_iter().find(|name| name.fence == fence) else {
            return Ok(None);
        };
        let text = Log::new(guard.lease(), name).read()?;
        let path = logs.rewrite(name, &guard.id(), &text)?;
        fetched = (!is_here || logs.archive.is_some()).then_some(logs);
        Ok(Some(path))
    };
    let warn = |error: &Error| guard.lease().warn(format_args!("the hook gets no log: {error}"));
    let result = work(find().inspect_err(warn).ok().flatten());
    // Its offsets are not the archive's, so it must not be copied there.
    if let Some(logs) = &fetched {
        logs.drop_local_copy(fence);
    }
    result
}

/// A thread that copies a log to an archive as it grows, so that a slow server delays no supervisor.
struct Upload {
    /// Dropping it asks for the last copy.
    running: mpsc::Sender<()>,
    thread: JoinHandle<Result<()>>,
}

impl Upload {
    fn start(archive: &Arc<dyn Archive>, fence: u64, file: File) -> Result<Self> {
        let (archive, (running, ended)) = (Arc::clone(archive), mpsc::channel());
        let thread = std::thread::Builder::new().spawn(move || {
            let (mut sent, mut pause) = (None, Duration::ZERO);
            loop {
                let is_last = ended.recv_timeout(pause) != Err(mpsc::RecvTimeoutError::Timeout);
                let has_news =
                    |end| LogBuffer::read(&file, end).map_or(true, |new| !new.is_empty());
                let from = sent.unwrap_or(0);
                let copied = match sent.is_none_or(has_news) {
                    true => archive.copy(fence, &file, from),
                    false => Ok(from),
                };
                if is_last {
                    return copied.map(drop);
                }
                sent = copied.ok().or(sent);
                let bytes = (sent.unwrap_or(0) - from).min(LogBuffer::CAPACITY);
                pause = UPLOAD_PAUSE.max(Duration::from_secs(bytes / UPLOAD_RATE));
            }
        });
        let thread =
            thread.map_err(|cause| Error::os("start to copy the log to the store", cause))?;
        Ok(Self { running, thread })
    }

    fn finish(self) -> Result<()> {
        drop(self.running);
        self.thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}
