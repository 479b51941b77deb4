//! A helper that copies a job's output from a pipe into a [`Capture`].
//!
//! It holds no lease, so a job can go on printing after its supervisor has been killed. It ends when
//! the last process that could write to the pipe has.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::windows::io::{AsHandle, OwnedHandle};

use uuid::Uuid;

use super::event;
use super::helper::{Helper, Role};
use super::user_file::{memory_file, read_start};
use crate::core::Process;
use crate::os::capture::{CHUNK, Capture};

pub(super) const ROLE: Role = Role { name: "lease-log", work };

/// Copies all that is written to [`Copier::input`] into a capture, in order.
pub(crate) struct Copier {
    input: File,
    helper: Helper,
    /// Makes this copier's [`end_mark`].
    secret: u64,
    /// Set once all before the mark is in the capture, or `failure` has the number of an error.
    done: OwnedHandle,
    failure: File,
}

/// Written to the pipe when the job is over, since a daemon may keep the pipe itself from ending.
/// Its first byte is in no UTF-8 text.
fn end_mark(secret: u64) -> Vec<u8> {
    [&[0xFF], format!("{secret:016x}").as_bytes()].concat()
}

impl Copier {
    pub fn start(capture: Capture) -> io::Result<Self> {
        let ((pipe, input), done, failure) = (io::pipe()?, event::unnamed()?, memory_file()?);
        let secret = Uuid::new_v4().as_u64_pair().1;
        let handles =
            [pipe.as_handle(), capture.file.as_handle(), done.as_handle(), failure.as_handle()];
        let helper = Helper::start(ROLE, secret, &handles)?;
        Ok(Self { input: OwnedHandle::from(input).into(), helper, secret, done, failure })
    }

    pub fn input(&self) -> &File {
        &self.input
    }

    /// A process that must be told from the job's. Its own need not be.
    pub fn process(&self) -> Option<Process> {
        None
    }

    /// Returns once all that was written so far is in the capture.
    pub fn finish(mut self) -> io::Result<()> {
        self.input.write_all(&end_mark(self.secret))?;
        self.helper.wait_for(Some(&self.done));
        let mut code = [0; 4];
        match read_start(&self.failure, &mut code)? {
            0 if event::is_set(&self.done) => Ok(()),
            0 => Err(io::Error::other("the process that copies it does not answer")),
            _ => Err(io::Error::from_raw_os_error(i32::from_ne_bytes(code))),
        }
    }
}

fn work(secret: u64, handles: Vec<OwnedHandle>) {
    let Ok([pipe, file, done, failure]) = <[_; 4]>::try_from(handles) else { return };
    let mut pipe = File::from(pipe);
    if let Err(cause) = copy(&mut pipe, Capture::new(file.into()), &end_mark(secret)) {
        _ = File::from(failure).write_all(&cause.raw_os_error().unwrap_or(1).to_ne_bytes());
    }
    event::set(&done);
    _ = io::copy(&mut pipe, &mut io::sink());
}

/// Copies up to `mark` or the pipe's end. It reads on after a failure, so that no writer is blocked.
fn copy(pipe: &mut impl Read, mut capture: Capture, mark: &[u8]) -> io::Result<()> {
    let (mut buffer, mut held, mut outcome) = (vec![0; CHUNK], 0, Ok(()));
    loop {
        let arrived = pipe.read(&mut buffer[held..]).unwrap_or(0);
        let bytes = &buffer[..held + arrived];
        // A read may stop in the middle of the mark.
        let may_be_mark = |at: &usize| bytes[*at..].iter().zip(mark).all(|(it, own)| it == own);
        let cut = (0..bytes.len()).find(may_be_mark).filter(|_| arrived > 0).unwrap_or(bytes.len());
        outcome = outcome.and_then(|()| capture.append(&bytes[..cut]));
        held = bytes.len() - cut;
        if arrived == 0 || held >= mark.len() {
            return outcome;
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
