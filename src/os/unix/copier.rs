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

/// Copies all that is written to [`Copier::input`] into a capture, in order.
///
/// A writer is never blocked for long and never fails, even if the disk is full. Where a job can
/// outlive its supervisor, so must the copying. Elsewhere a thread will do.
pub(crate) struct Copier {
    input: File,
    /// The copier is asked to finish through this. It sends the number of any error, and then closes it.
    control: UnixStream,
    adopted: Option<Process>,
}

impl Copier {
    pub fn start(capture: Capture) -> io::Result<Self> {
        let ((pipe, input), (control, far_end)) = (io::pipe()?, UnixStream::pair()?);
        let kept = [pipe.as_raw_fd(), far_end.as_raw_fd(), capture.file.as_raw_fd()];
        let (inherited, mut buffer) = (open_descriptors(), vec![0; CHUNK]);
        // Whatever the listing missed, these two must be closed, or the pipe would never end.
        let unwanted = inherited.into_iter().chain([input.as_raw_fd(), control.as_raw_fd()]);
        let unwanted: Vec<_> = unwanted.filter(|fd| !kept.contains(fd)).collect();
        let mut parts = Some((capture, far_end));
        let mut copy_all = || {
            platform::rename_process(c"lease-log");
            let Some((capture, control)) = parts.take() else { return 1 };
            copy(&pipe, capture, control, &mut buffer);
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
        Ok(Self { input: OwnedFd::from(input).into(), control, adopted })
    }

    /// Where the job is to write.
    pub fn input(&self) -> &File {
        &self.input
    }

    /// Its process, if that could be taken for part of the job: an init process adopts every orphan.
    pub fn process(&self) -> Option<Process> {
        self.adopted
    }

    /// Returns once all that has been written is in the capture, or with the reason why it is not. It
    /// does not wait for a daemon that still has the pipe, whose later output is dropped.
    pub fn finish(self) -> io::Result<()> {
        let Self { input, control, .. } = self;
        let mut control = &control;
        drop(input);
        let (mut errno, until) = (Vec::new(), Instant::now() + LINGER);
        let has_answered = move || wait([Source(control.as_fd())], Some(until)).unwrap_or(true);
        while !has_answered() {
            if Instant::now() >= until {
                _ = control.write(b"!");
                _ = control.set_read_timeout(Some(ANSWER_TIME));
                break;
            }
        }
        let answered = control.read_to_end(&mut errno);
        match (errno.first_chunk(), answered) {
            (Some(errno), _) => Err(io::Error::from_raw_os_error(c_int::from_ne_bytes(*errno))),
            // It ended before it had read the request.
            (None, Err(cause)) if cause.kind() != io::ErrorKind::ConnectionReset => Err(cause),
            (None, _) => Ok(()),
        }
    }
}

/// Copies until the pipe ends, the supervisor asks it to finish, or the file takes no more.
fn copy(mut pipe: &PipeReader, mut capture: Capture, mut control: UnixStream, buffer: &mut [u8]) {
    let (mut is_supervised, mut left) = (true, None);
    while left != Some(0) {
        if is_supervised && left.is_none() {
            let mut ready =
                [PollFd::new(pipe, PollFlags::IN), PollFd::new(&control, PollFlags::IN)];
            _ = poll(&mut ready, None);
            if !ready[1].revents().is_empty() {
                is_supervised = matches!(control.read(&mut [0]), Ok(1));
                left = is_supervised.then(|| rustix::io::ioctl_fionread(pipe).unwrap_or(0));
                continue;
            }
        }
        let Ok(length @ 1..) = pipe.read(buffer) else { return };
        left = left.map(|left| left.saturating_sub(length as u64));
        if let Err(cause) = capture.append(&buffer[..length]) {
            _ = control.write(&cause.raw_os_error().unwrap_or(libc::EIO).to_ne_bytes());
            return;
        }
    }
}
