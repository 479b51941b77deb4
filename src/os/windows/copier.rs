//! A helper that copies a job's output from a pipe into a [`Capture`].
//!
//! It holds no lease, so a job can go on printing after its supervisor has been killed. It ends when
//! the last process that could write to the pipe has.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::windows::io::{AsHandle, OwnedHandle};
use std::time::Instant;

use uuid::Uuid;

use super::event;
use super::helper::{Helper, LAST_STEP, Role};
use super::user_file::{memory_file, read_start};
use super::wait::{Source, wait};
use crate::core::Process;
use crate::os::capture::{CHUNK, Capture};

pub(super) const ROLE: Role = Role { name: "lease-log", work };

/// Copies all that is written to a pipe into a capture, in order.
pub(crate) struct Copier {
    /// Makes this copier's [`end_mark`].
    secret: u64,
    /// The first is set once all before the mark is in the capture, or `failure` has the number of an
    /// error. The second is the helper.
    ends: [OwnedHandle; 2],
    failure: File,
}

/// Written to the pipe when the job is over, since a daemon may keep the pipe itself from ending.
/// Its first byte is in no UTF-8 text.
fn end_mark(secret: u64) -> Vec<u8> {
    [&[0xFF], format!("{secret:016x}").as_bytes()].concat()
}

impl Copier {
    /// Also returns where the job is to write.
    pub fn start(capture: Capture) -> io::Result<(Self, File)> {
        let ((pipe, input), done, failure) = (io::pipe()?, event::unnamed()?, memory_file()?);
        // Its lowest bit tells the helper how much to keep.
        let secret = Uuid::new_v4().as_u64_pair().1 << 1 | u64::from(capture.is_whole);
        let mut handles =
            vec![pipe.as_handle(), capture.file.as_handle(), done.as_handle(), failure.as_handle()];
        handles.extend(capture.spare.as_ref().map(File::as_handle));
        let helper = Helper::start(ROLE, secret, &handles)?.into_handle();
        Ok((Self { secret, ends: [done, helper], failure }, OwnedHandle::from(input).into()))
    }

    /// A process that must be told from the job's. Its own need not be.
    pub fn process(&self) -> Option<Process> {
        None
    }

    /// Ready once every writer has closed the pipe and all is in the capture, or the copying has failed.
    pub fn source(&self) -> Source<'_> {
        Source(&self.ends)
    }

    /// Returns once all that was written so far is in the capture.
    pub fn finish(self, mut input: File) -> io::Result<()> {
        input.write_all(&end_mark(self.secret))?;
        _ = wait([self.source()], Some(Instant::now() + LAST_STEP));
        self.outcome()
    }

    /// How the copying ended, once [`Copier::source`] is ready.
    pub fn outcome(self) -> io::Result<()> {
        let mut code = [0; 4];
        match read_start(&self.failure, &mut code)? {
            0 if event::is_set(&self.ends[0]) => Ok(()),
            0 => Err(io::Error::other("the process that copies it has died or does not answer")),
            _ => Err(io::Error::from_raw_os_error(i32::from_ne_bytes(code))),
        }
    }
}

fn work(secret: u64, mut handles: Vec<OwnedHandle>) {
    let spare = handles.split_off(handles.len().min(4)).pop().map(File::from);
    let Ok([pipe, file, done, failure]) = <[_; 4]>::try_from(handles) else { return };
    let mut pipe = File::from(pipe);
    let capture =
        if secret & 1 == 1 { Capture::whole } else { Capture::new }(file.into()).with_spare(spare);
    if let Err(cause) = copy(&mut pipe, capture, &end_mark(secret)) {
        _ = File::from(failure).write_all(&cause.raw_os_error().unwrap_or(1).to_ne_bytes());
    }
    event::set(&done);
    _ = io::copy(&mut pipe, &mut io::sink());
}

/// Copies up to `mark` or the pipe's end.
fn copy(pipe: &mut impl Read, mut capture: Capture, mark: &[u8]) -> io::Result<()> {
    let (mut buffer, mut held) = (vec![0; CHUNK], 0);
    loop {
        let arrived = pipe.read(&mut buffer[held..]).unwrap_or(0);
        let bytes = &buffer[..held + arrived];
        // A read may stop in the middle of the mark.
        let may_be_mark = |at: &usize| bytes[*at..].iter().zip(mark).all(|(it, own)| it == own);
        let cut = (0..bytes.len()).find(may_be_mark).filter(|_| arrived > 0).unwrap_or(bytes.len());
        capture.append(&bytes[..cut])?;
        held = bytes.len() - cut;
        if arrived == 0 || held >= mark.len() {
            return Ok(());
        }
        buffer.copy_within(cut..cut + held, 0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_mark_ends_the_copy_wherever_a_read_stops() -> io::Result<()> {
        let (mark, output) = (end_mark(7), b"a\xFF00b\xFF");
        let stream = [output, &mark[..], b"from a daemon"].concat();
        for cut in 0..stream.len() {
            let file = tempfile::tempfile()?;
            let (first, second) = stream.split_at(cut);
            copy(&mut first.chain(second), Capture::new(file.try_clone()?), &mark)?;
            assert_eq!(Capture::read(&file, 0)?[0].bytes, output);
        }
        Ok(())
    }
}
