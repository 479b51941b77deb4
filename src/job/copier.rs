//! The helper that copies a job's output from a pipe into a [`LogBuffer`].
//!
//! It holds no lease, so a job can go on printing after its supervisor has been killed. A writer is never
//! blocked for long and never fails, even if the disk is full. It ends when the last writer has.

use std::fs::File;
use std::io::{self, Read, Write};
use std::sync::mpsc;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use crate::core::Process;
use crate::error::Error;
use crate::os::{self, EndMark, Helper, LogBuffer, Role, Source, Stream};

pub(super) const COPIER: Role = Role { name: c"lease-log", is_detached: true, work };

/// How long the last words of a job may take, such as those of a `tee` that it did not wait for.
const LINGER: Duration = Duration::from_millis(100);

/// How long the helper has to answer, in case it is frozen.
const ANSWER_TIME: Duration = Duration::from_secs(10);

const HAS_DIED: &str = "lease-log, the process that copies it, has died";

/// Fails if the helper that read from the pipe `input` has died, so that a command cannot print.
pub(super) fn check(input: &File) -> Result<(), Error> {
    if os::has_no_reader(Some(input), io::stdout()) {
        Err(Error::os("write to the log", io::Error::other(HAS_DIED)))
    } else {
        Ok(())
    }
}

/// Adds to what a job has written to the pipe `input`. A helper that is frozen holds this up for only a second.
pub(super) fn write(input: &File, bytes: Vec<u8>) {
    let (Ok(mut input), (sender, written)) = (input.try_clone(), mpsc::channel()) else { return };
    let write = move || sender.send(input.write_all(&bytes).is_ok());
    if std::thread::Builder::new().spawn(write).is_ok() {
        _ = written.recv_timeout(Duration::from_secs(1));
    }
}

pub(super) struct Copier {
    /// It answers with 0, or the number of an error.
    helper: Helper,
    mark: EndMark,
}

impl Copier {
    /// Also returns where the job is to write.
    pub fn start(capture: LogBuffer) -> io::Result<(Self, File)> {
        let ((pipe, input), mark) = (io::pipe()?, EndMark::default());
        let pipe = File::from(Stream::from(pipe));
        let files: Vec<_> = [&pipe, &capture.file].into_iter().chain(&capture.spare).collect();
        let helper = Helper::start(COPIER, &(mark, capture.is_whole), &files)?;
        Ok((Self { helper, mark }, Stream::from(input).into()))
    }

    /// Its process, if that could be taken for part of the job.
    pub fn process(&self) -> Option<Process> {
        self.helper.process()
    }

    /// Ready once every writer has closed the pipe and all is in the capture, or the copying has failed.
    pub fn source(&self) -> Source<'_> {
        self.helper.source()
    }

    /// How the copying ended, once [`Copier::source`] is ready.
    pub fn outcome(self) -> io::Result<()> {
        match self.helper.reply() {
            Some(0) => Ok(()),
            Some(errno) => Err(io::Error::from_raw_os_error(errno)),
            None => Err(io::Error::other(format!(
                "{HAS_DIED} or does not answer, so the job could no longer print"
            ))),
        }
    }

    /// Returns once all that has been written is in the capture, or with the reason why it is not. It
    /// does not wait for a daemon that still has the pipe, whose later output is dropped.
    pub fn finish(self, input: File, last_line: &str) -> io::Result<()> {
        let mut ending = Vec::from(last_line);
        self.mark.write(&mut ending)?;
        write(&input, ending);
        drop(input);
        let until = Instant::now() + ANSWER_TIME;
        while !os::wait([self.source()], Some(until)).unwrap_or(true) && Instant::now() < until {}
        self.outcome()
    }
}

fn work() -> Option<()> {
    let ((mark, is_whole), files, reply): ((EndMark, bool), _, _) = os::take_orders()?;
    let mut files = files.into_iter();
    let (pipe, file) = (files.next()?, files.next()?);
    let capture = if is_whole { LogBuffer::whole(file) } else { LogBuffer::new(file) };
    // Taken when the copying ends, after which output is dropped.
    let open = Arc::new(Mutex::new(Some((capture.with_spare(files.next()), reply))));
    let end = |open: &mut Option<(LogBuffer, os::Reply)>, errno| {
        if let Some((_, reply)) = open.take() {
            reply.send(errno);
        }
    };
    let copy = |bytes: &[u8]| {
        let mut open = os::lock(&open);
        if let Some(Err(cause)) = open.as_mut().map(|(capture, _)| capture.append(bytes)) {
            end(&mut open, cause.raw_os_error().unwrap_or(1));
        }
    };
    if let Some(rest) = mark.drain(&pipe, copy) {
        let open = Arc::clone(&open);
        _ = std::thread::Builder::new().spawn(move || {
            std::thread::sleep(LINGER);
            end(&mut os::lock(&open), 0);
        });
        mark.drain(rest.chain(&pipe), copy);
    }
    end(&mut os::lock(&open), 0);
    Some(())
}
