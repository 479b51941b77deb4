//! Sleeping until a descriptor is ready.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;

/// macOS takes a timeout in milliseconds that must fit 31 bits.
const LONGEST: Duration = Duration::from_secs(86_400);

/// Sleeps until one of `fds` is readable or broken, a signal is handled, or `until`. It may return
/// early. Returns whether a descriptor is ready.
pub(crate) fn wait<'a>(
    fds: impl IntoIterator<Item = BorrowedFd<'a>>,
    until: Option<Instant>,
) -> io::Result<bool> {
    let mut fds: Vec<_> =
        fds.into_iter().map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
    let left = until.map(|until| until.saturating_duration_since(Instant::now()).min(LONGEST));
    match poll(&mut fds, left.and_then(|left| Timespec::try_from(left).ok()).as_ref()) {
        Ok(ready) => Ok(ready > 0),
        Err(Errno::INTR) => Ok(false),
        Err(errno) => Err(errno.into()),
    }
}

/// [`wait`] for a tokio task.
#[cfg(feature = "tokio")]
pub(crate) async fn wait_async(fds: &[BorrowedFd<'_>], until: Option<Instant>) -> io::Result<()> {
    use std::task::Poll;

    use tokio::io::Interest;
    use tokio::io::unix::AsyncFd;

    let interest = Interest::READABLE | Interest::ERROR;
    // SAFETY: every future that awaits this one owns the descriptors, so they outlive the
    // registrations, and are leaked with them if that future is.
    let registered = fds.iter().map(|fd| unsafe { AsyncFd::register_with_interest(*fd, interest) });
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
pub(crate) fn is_ready(fd: impl AsFd) -> bool {
    is_any_ready(&mut [PollFd::new(&fd, PollFlags::IN)])
}

pub(super) fn is_any_ready(fds: &mut [PollFd<'_>]) -> bool {
    poll(fds, Some(&Timespec::default())).is_ok_and(|ready| ready > 0)
}

/// A pipe that never blocks and is closed by exec, as its read end and its write end.
pub(crate) fn pipe() -> io::Result<(OwnedFd, OwnedFd)> {
    let (reader, writer) = io::pipe()?;
    rustix::io::ioctl_fionbio(&reader, true)?;
    rustix::io::ioctl_fionbio(&writer, true)?;
    Ok((reader.into(), writer.into()))
}
