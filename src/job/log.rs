//! Keeping a run's output, and printing it if the run fails.

use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;
use std::time::Duration;

use super::Job;
use crate::core::{Outcome, Process};
use crate::error::{Error, Result};
use crate::lease::{Guard, Log};
use crate::os::{Capture, Copier};
use crate::store::{Archive, LogName, Logs};

/// The shortest time between two copies to an archive.
const UPLOAD_PAUSE: Duration = Duration::from_secs(1);

/// The bytes a second that a job which never stops printing sends to an archive.
const UPLOAD_RATE: u64 = 128 << 10;

/// The log of the run that is under way.
///
/// Drop it once the lease is released and the supervisor is gone: it then prints the output of a run
/// that did not go well, and a slow reader of that must hold nobody up.
pub(super) struct RunLog<'a> {
    job: &'a Job,
    guard: &'a Guard,
    logs: Logs,
    name: LogName,
    /// With the pipe that it copies from.
    copier: Option<(Copier, File)>,
    upload: Option<Upload>,
    /// The output to print, once it is known that the run has failed.
    failure: Vec<u8>,
    /// The line that ends the log with an error, which is the caller's to print.
    last_line: String,
    /// Whether an archive, if there is one, has all of it.
    is_saved: bool,
}

impl Job {
    /// Begins the log, if the job has one. A job whose log cannot be kept still runs, with a warning.
    pub(super) fn begin_log<'a>(&'a self, guard: &'a Guard) -> Option<RunLog<'a>> {
        let warn = |error: &Error| {
            guard.lease().warn(format_args!("the job runs without a log: {error}"));
        };
        self.has_log.then(|| RunLog::begin(self, guard))?.inspect_err(warn).ok()
    }
}

impl<'a> RunLog<'a> {
    fn begin(job: &'a Job, guard: &'a Guard) -> Result<Self> {
        let (logs, fence) = (guard.read(|reader| reader.logs(true))?, guard.fence());
        prune(guard, &logs, None);
        let file = logs.create(fence)?;
        let copier = Copier::start(Capture::new(file))
            .map_err(|cause| Error::os("start the process that copies the output", cause))?;
        let mut upload = None;
        if let Some(archive) = &logs.archive {
            upload = logs
                .open(fence)?
                .map(|(file, _)| Upload::start(archive, fence, file))
                .transpose()?;
        }
        let (name, copier) = (LogName { fence, went_well: false }, Some(copier));
        Ok(Self {
            job,
            guard,
            logs,
            name,
            copier,
            upload,
            failure: Vec::new(),
            last_line: String::new(),
            is_saved: false,
        })
    }

    /// Where commands are to write, until it is closed.
    pub fn input(&self) -> Option<&File> {
        self.copier.as_ref().map(|(_, input)| input)
    }

    /// A process of the log's own, which is no part of the job.
    pub fn process(&self) -> Option<Process> {
        self.copier.as_ref()?.0.process()
    }

    /// Adds the error that cut the run short.
    pub fn note_error(&mut self, error: &Error) {
        self.last_line = format!("[tenure: {error}]\n");
        _ = self.input().map(|mut log| log.write_all(self.last_line.as_bytes()));
    }

    /// Takes the last of the output, and stores the log as that of a run with this outcome.
    pub fn close(&mut self, outcome: Outcome) {
        let Some((copier, input)) = self.copier.take() else { return };
        let went_well = outcome.is_success() || outcome == Outcome::Paused;
        let copied = copier.finish(input).map_err(|cause| Error::os("write to it", cause));
        let mut saved = self.upload.take().map_or(Ok(()), Upload::finish);
        if went_well {
            saved = saved.and(self.logs.mark_went_well(self.name.fence));
        } else {
            let text = Log::new(self.guard.lease(), self.name).read();
            saved = saved.and(text.map(|text| self.failure = text));
        }
        (self.name.went_well, self.is_saved) = (went_well, saved.is_ok());
        match copied.and(saved) {
            Ok(()) => prune(self.guard, &self.logs, Some(self.name.fence)),
            Err(error) => self.guard.lease().warn(format_args!("the log is incomplete: {error}")),
        }
    }
}

impl Drop for RunLog<'_> {
    fn drop(&mut self) {
        self.close(Outcome::Failed);
        if self.is_saved {
            self.logs.drop_local_copy(self.name.fence);
        }
        if let Some(rest) = self.failure.strip_suffix(self.last_line.as_bytes()) {
            self.failure.truncate(rest.len());
        }
        // What `tenure` says next starts a line.
        self.failure.extend(self.failure.last().filter(|last| **last != b'\n').map(|_| b'\n'));
        _ = match self.job.stderr.as_ref() {
            Some(mut stream) => stream.write_all(&self.failure),
            None => io::stderr().write_all(&self.failure),
        };
    }
}

/// Removes old logs. `ended` is a run that is over, though it still holds the lease.
fn prune(guard: &Guard, logs: &Logs, ended: Option<u64>) {
    let pruned = guard.read(|reader| reader.record()).and_then(|snapshot| {
        let record = snapshot.record;
        let is_held = |fence| record.holders.iter().any(|holder| holder.fence == fence);
        logs.prune(|fence| fence <= record.fence && !is_held(fence), ended)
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
        let is_plain = |file: &File| file.metadata().is_ok_and(|it| it.len() <= Capture::CAPACITY);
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
    fetched.iter().for_each(|logs| logs.drop_local_copy(fence));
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
                let has_news = |end| Capture::read(&file, end).map_or(true, |new| !new.is_empty());
                let from = sent.unwrap_or(0);
                let copied = match sent.is_none_or(has_news) {
                    true => archive.copy(fence, &file, from),
                    false => Ok(from),
                };
                if is_last {
                    return copied.map(drop);
                }
                sent = copied.ok().or(sent);
                let bytes = (sent.unwrap_or(0) - from).min(Capture::CAPACITY);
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
