//! A small process that copies a job's output from a pipe into a [`Capture`].
//!
//! It is nobody's child and holds no lease, so a job can go on printing after its supervisor has been
//! killed. It ends when the last process that could write to the pipe has.

use std::ffi::c_int;
use std::fs::File;
use std::io::{self, PipeReader, Read, Write};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, poll};

use super::fork::{fork_child, open_descriptors};
use super::own_tree::is_child;
use super::platform;
use super::processes::{process, reap};
use super::signals::Signals;
use super::wait::{Source, wait};
use crate::core::Process;
use crate::os::capture::{CHUNK, Capture};

/// How long the last words of a job may take, such as those of a `tee` that it did not wait for.
const LINGER: Duration = Duration::from_millis(100);

/// How long the copier has to answer, in case it is frozen.
const ANSWER_TIME: Duration = Duration::from_secs(5);

/// Copies all that is written to a pipe into a capture, in order.
///
/// A writer is never blocked for long and never fails, even if the disk is full. Where a job can
/// outlive its supervisor, so must the copying. Elsewhere a thread will do.
pub(crate) struct Copier {
    /// The copier is asked to finish through this. It answers with 0, or the number of an error.
    control: UnixStream,
    adopted: Option<Process>,
}

impl Copier {
    /// Also returns where the job is to write.
    pub fn start(capture: Capture) -> io::Result<(Self, File)> {
        let ((pipe, input), (control, far_end)) = (io::pipe()?, UnixStream::pair()?);
        let spare = capture.spare.as_ref().unwrap_or(&capture.file);
        let kept =
            [pipe.as_raw_fd(), far_end.as_raw_fd(), capture.file.as_raw_fd(), spare.as_raw_fd()];
        let (inherited, mut buffer) = (open_descriptors(), vec![0; CHUNK]);
        // Whatever the listing missed, these two must be closed, or the pipe would never end.
        let unwanted = inherited.into_iter().chain([input.as_raw_fd(), control.as_raw_fd()]);
        let unwanted: Vec<_> = unwanted.filter(|fd| !kept.contains(fd)).collect();
        let mut parts = Some((capture, far_end));
        let mut copy_all = || {
            platform::rename_process(c"lease-log");
            let Some((capture, control)) = parts.take() else { return 1 };
            let copied = copy(&pipe, capture, &control, &mut buffer);
            let errno = copied.map_or_else(|it| it.raw_os_error().unwrap_or(libc::EIO), |()| 0);
            _ = (&control).write(&errno.to_ne_bytes());
            while (&pipe).read(&mut buffer).is_ok_and(|length| length > 0) {}
            0
        };
        let mut detach = || -> c_int {
            _ = rustix::process::setsid();
            // SAFETY: whatever owned them in the parent is never used or dropped in this process.
            unwanted.iter().for_each(|fd| _ = unsafe { libc::close(*fd) });
            _ = rustix::process::chdir(c"/");
            // SAFETY: the copier makes only async-signal-safe calls, and allocates nothing.
            let pid = unsafe { fork_child(&mut copy_all) };
            let number = pid.map_or_else(|it| -it.raw_os_error().unwrap_or(1), u32::cast_signed);
            // SAFETY: the descriptor is one of those kept, and the bytes are valid.
            unsafe { libc::write(kept[1], number.to_ne_bytes().as_ptr().cast(), 4) };
            0
        };
        // SAFETY: as above. Signals stay blocked in the copier, so only KILL ends it early.
        let middle = Signals::blocked(|| unsafe { fork_child(&mut detach) })?;
        drop(parts);
        reap(middle);
        let mut number = [0; 4];
        (&control).read_exact(&mut number)?;
        let number = c_int::from_ne_bytes(number);
        let pid = u32::try_from(number).map_err(|_| io::Error::from_raw_os_error(-number))?;
        let adopted = Some(pid).filter(|pid| is_child(*pid)).and_then(process);
        Ok((Self { control, adopted }, OwnedFd::from(input).into()))
    }

    /// Its process, if that could be taken for part of the job: an init process adopts every orphan.
    pub fn process(&self) -> Option<Process> {
        self.adopted
    }

    /// Ready once every writer has closed the pipe and all is in the capture, or the copying has failed.
    pub fn source(&self) -> Source<'_> {
        Source(self.control.as_fd())
    }

    /// How the copying ended, once [`Copier::source`] is ready.
    pub fn outcome(self) -> io::Result<()> {
        let mut errno = [0; 4];
        match (&self.control).read_exact(&mut errno).map(|()| c_int::from_ne_bytes(errno)) {
            Ok(0) => Ok(()),
            Ok(errno) => Err(io::Error::from_raw_os_error(errno)),
            Err(_) => {
                Err(io::Error::other("the process that copies it has died or does not answer"))
            }
        }
    }

    /// Returns once all that has been written is in the capture, or with the reason why it is not. It
    /// does not wait for a daemon that still has the pipe, whose later output is dropped.
    pub fn finish(self, input: File) -> io::Result<()> {
        drop(input);
        let until = Instant::now() + LINGER;
        while !wait([self.source()], Some(until)).unwrap_or(true) {
            if Instant::now() >= until {
                _ = (&self.control).write(b"!");
                _ = self.control.set_read_timeout(Some(ANSWER_TIME));
                break;
            }
        }
        self.outcome()
    }
}

/// Copies until the pipe ends, the supervisor asks it to finish, or the file takes no more.
fn copy(
    mut pipe: &PipeReader,
    mut capture: Capture,
    mut control: &UnixStream,
    buffer: &mut [u8],
) -> io::Result<()> {
    let (mut is_supervised, mut left) = (true, None);
    while left != Some(0) {
        if is_supervised && left.is_none() {
            let mut ready = [PollFd::new(pipe, PollFlags::IN), PollFd::new(control, PollFlags::IN)];
            _ = poll(&mut ready, None);
            if !ready[1].revents().is_empty() {
                is_supervised = matches!(control.read(&mut [0]), Ok(1));
                left = is_supervised.then(|| rustix::io::ioctl_fionread(pipe).unwrap_or(0));
                continue;
            }
        }
        let length = pipe.read(buffer)?;
        if length == 0 {
            break;
        }
        left = left.map(|left| left.saturating_sub(length as u64));
        capture.append(&buffer[..length])?;
    }
    Ok(())
}
