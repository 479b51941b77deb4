//! Sleeping until one of several things is ready.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{FileType, fstat};
use rustix::io::Errno;

/// macOS takes a timeout in milliseconds that must fit 31 bits.
const LONGEST: Duration = Duration::from_secs(86_400);

/// Something to sleep on: a descriptor, which is ready once it is readable or broken.
#[derive(Clone, Copy)]
pub(crate) struct Source<'a>(pub(super) BorrowedFd<'a>);

/// Sleeps until one of `sources` is ready, or `until`. It may return early. Returns whether one is
/// ready.
pub(crate) fn wait<'a>(
    sources: impl IntoIterator<Item = Source<'a>>,
    until: Option<Instant>,
) -> io::Result<bool> {
    let mut fds: Vec<_> =
        sources.into_iter().map(|it| PollFd::from_borrowed_fd(it.0, PollFlags::IN)).collect();
    let left = until.map(|until| until.saturating_duration_since(Instant::now()).min(LONGEST));
    match poll(&mut fds, left.and_then(|left| Timespec::try_from(left).ok()).as_ref()) {
        Ok(ready) => Ok(ready > 0),
        Err(Errno::INTR) => Ok(false),
        Err(errno) => Err(errno.into()),
    }
}

/// [`wait`] for a tokio task. Only one task at a time may sleep on a source.
#[cfg(feature = "tokio")]
pub(crate) async fn wait_async(sources: &[Source<'_>], until: Option<Instant>) -> io::Result<()> {
    use std::task::Poll;

    use tokio::io::Interest;
    use tokio::io::unix::AsyncFd;

    let interest = Interest::READABLE | Interest::ERROR;
    // SAFETY: every future that awaits this one owns the descriptors, so they outlive the
    // registrations, and are leaked with them if that future is.
    let registered =
        sources.iter().map(|it| unsafe { AsyncFd::register_with_interest(it.0, interest) });
    let registered = registered.collect::<Result<Vec<_>, _>>()?;
    let mut events: Vec<_> = registered.iter().map(|fd| Box::pin(fd.ready(interest))).collect();
    let any = std::future::poll_fn(|context| {
        let is_ready = events.iter_mut().any(|event| event.as_mut().poll(context).is_ready());
        if is_ready { Poll::Ready(()) } else { Poll::Pending }
    });
    match until {
        Some(until) => _ = tokio::time::timeout_at(until.into(), any).await,
        None => any.await,
    }
    Ok(())
}

/// Whether `fd` is readable or broken now. It allocates nothing.
pub(super) fn is_ready(fd: impl AsFd) -> bool {
    is_any_ready(&mut [PollFd::new(&fd, PollFlags::IN)])
}

pub(super) fn is_any_ready(fds: &mut [PollFd<'_>]) -> bool {
    poll(fds, Some(&Timespec::default())).is_ok_and(|ready| ready > 0)
}

/// A pipe that never blocks and is closed by exec, as its read end and its write end.
pub(super) fn pipe() -> io::Result<(OwnedFd, OwnedFd)> {
    let (reader, writer) = io::pipe()?;
    rustix::io::ioctl_fionbio(&reader, true)?;
    rustix::io::ioctl_fionbio(&writer, true)?;
    Ok((reader.into(), writer.into()))
}

/// Whether `stream`, or else this process's own `standard` one, is a pipe or a socket whose other
/// end has been closed.
pub(crate) fn has_no_reader(stream: Option<&File>, standard: impl AsFd) -> bool {
    let stream = stream.map_or(standard.as_fd(), AsFd::as_fd);
    let mut polled = [PollFd::from_borrowed_fd(stream, PollFlags::OUT)];
    _ = rustix::io::retry_on_intr(|| poll(&mut polled, Some(&Timespec::default())));
    // A terminal that has hung up reports the same, but a sweep under nohup must outlive it.
    polled[0].revents().intersects(PollFlags::ERR | PollFlags::HUP)
        && fstat(stream).is_ok_and(|stat| {
            matches!(FileType::from_raw_mode(stat.st_mode), FileType::Fifo | FileType::Socket)
        })
}

/// Whether `stream`, or else this process's own `standard` one, is an empty file that is not being
/// appended to, as a shell's `>` leaves one.
pub(crate) fn has_been_emptied(stream: Option<&File>, standard: impl AsFd) -> bool {
    let stream = stream.map_or(standard.as_fd(), AsFd::as_fd);
    fstat(stream).is_ok_and(|it| FileType::from_raw_mode(it.st_mode).is_file() && it.st_size == 0)
        && rustix::fs::fcntl_getfl(stream)
            .is_ok_and(|flags| !flags.contains(rustix::fs::OFlags::APPEND))
}
