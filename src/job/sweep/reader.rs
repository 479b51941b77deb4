//! Noticing that nobody reads a stream any more.

use std::os::fd::BorrowedFd;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{FileType, fstat};

/// Whether `stream` is a pipe or a socket whose other end has been closed.
pub(super) fn has_no_reader(stream: BorrowedFd<'_>) -> bool {
    let mut polled = [PollFd::from_borrowed_fd(stream, PollFlags::OUT)];
    _ = rustix::io::retry_on_intr(|| poll(&mut polled, Some(&Timespec::default())));
    // A terminal that has hung up reports the same, but a sweep under nohup must outlive it.
    polled[0].revents().intersects(PollFlags::ERR | PollFlags::HUP)
        && fstat(stream).is_ok_and(|stat| {
            matches!(FileType::from_raw_mode(stat.st_mode), FileType::Fifo | FileType::Socket)
        })
}
