//! The watchdog: a second process that stops a job whose claim lives by heartbeats.
//!
//! A contender on another host cannot stop the job, and takes the lease once the heartbeats have
//! ceased for long enough. So the job must be gone by then, whether its supervisor has lost the
//! store, is frozen or is dead. The watchdog is told of each heartbeat, and acts when they cease.
//! If the supervisor has died, it also frees the lease once the job is gone.

use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex, mpsc};
use std::time::{Duration, Instant};

use rustix::process::Signal;

use super::fork::{fork_child, open_descriptors};
use super::platform;
use super::processes::{
    carry_out, is_running, process, reap, signal, signal_job, with_descendants,
};
use super::search::Search;
use super::signals::Signals;
use super::spawn::Lent;
use super::wait::{Source, is_ready, pipe, wait};
use crate::core::Process;
use crate::os::launch::{Alarm, Heartbeats, Lapse};
use crate::os::machine::{pid, place};
use crate::os::mutex::lock;
use crate::os::stop::{Left, Order, Stop, Tree};

/// The longest time between looks at a job that is being stopped, since nothing tells of its end.
const PAUSE: Duration = Duration::from_millis(20);

/// How long the watchdog tries to free the lease, which otherwise is free at its timeout.
const REPORT_TIME: Duration = Duration::from_secs(10);

/// What the supervisor tells the watchdog, as three numbers in one write that a pipe keeps whole.
enum News {
    /// A claim's place among the job's, and what follows if this heartbeat is its last.
    Beat(usize, Lapse),
    Command(Process),
}

const IS_COMMAND: u64 = 1 << 63;

impl News {
    /// Times cross the pipe as offsets from `epoch`.
    fn send(&self, pipe: &OwnedFd, epoch: Instant) {
        let offset = |time: Instant| time.saturating_duration_since(epoch).as_micros() as u64;
        let numbers = match *self {
            Self::Beat(claim, lapse) => [claim as u64, offset(lapse.stop), offset(lapse.kill)],
            Self::Command(Process { pid, start }) => [IS_COMMAND | u64::from(pid), start, 0],
        };
        _ = rustix::io::write(pipe, numbers.map(u64::to_ne_bytes).as_flattened());
    }

    /// `None` if there is none yet, and an error once the supervisor has died.
    fn receive(pipe: &OwnedFd, epoch: Instant) -> io::Result<Option<Self>> {
        let time = |offset| epoch + Duration::from_micros(offset);
        let mut numbers = [[0; 8]; 3];
        match rustix::io::read(pipe, numbers.as_flattened_mut()) {
            Ok(0) => return Err(io::ErrorKind::UnexpectedEof.into()),
            Ok(_) => {}
            Err(_) => return Ok(None),
        }
        Ok(Some(match numbers.map(u64::from_ne_bytes) {
            [pid, start, _] if pid >= IS_COMMAND => {
                Self::Command(Process { pid: pid as u32, start })
            }
            [claim, stop, kill] => {
                Self::Beat(claim as usize, Lapse { stop: time(stop), kill: time(kill) })
            }
        }))
    }
}

/// Dropping it kills the process.
pub(crate) struct Watchdog {
    process: Process,
    /// Both ends, so that writing to a watchdog that has died raises no SIGPIPE.
    news: Arc<(OwnedFd, OwnedFd)>,
    alarm: OwnedFd,
    epoch: Instant,
}

impl Watchdog {
    /// Starts one for the job that has the word `mark` in its chain, and of which `spared` are no
    /// part. The job must inherit what this returns.
    pub fn start(
        mark: &str,
        spared: &[Process],
        grace: Duration,
        claims: Vec<Heartbeats>,
    ) -> io::Result<(Self, Lent)> {
        let place = place().ok_or_else(|| io::Error::other("/proc does not show this process"))?;
        let supervisor = Process { pid: pid(), start: place.start };
        let lent = Lent::marker(platform::memory_file()?.into())?;
        let (mark, marker, since) = (Some(mark), lent.marks, place.start);
        let search = Search { spared, mark, marker, since, ..Search::default() };
        let (news, (alarm, sounder), epoch) = (Arc::new(pipe()?), pipe()?, Instant::now());
        let mut reports = Vec::new();
        for (index, Heartbeats { follow, report_crash }) in claims.into_iter().enumerate() {
            let news = Arc::clone(&news);
            follow(Box::new(move |lapse| News::Beat(index, lapse).send(&news.1, epoch)));
            reports.push(report_crash);
        }
        let mut watch = || {
            detach_keeping(&[&news.0, &sounder]);
            let (commands, lapse) = await_lapse(&news.0, epoch, reports.len());
            // Sounded before the search: a command that the search is too early for will not start.
            _ = rustix::io::write(&sounder, b"!");
            let grace = grace.min(lapse.kill.saturating_duration_since(Instant::now()));
            if stop(search, supervisor, &commands, grace) && has_closed(&news.0, epoch) {
                report_all(std::mem::take(&mut reports));
            }
        };
        let mut child = || catch_unwind(AssertUnwindSafe(&mut watch)).map_or(1, |()| 0);
        // SAFETY: until the job is gone, the only lock of the parent's that the child takes is the
        // allocator's, which C libraries reset at a fork. The command sees to it that its own does.
        let child = Signals::blocked(|| unsafe { fork_child(&mut child) })?;
        let process = process(child).ok_or_else(|| io::Error::other("it died at once"))?;
        Ok((Self { process, news, alarm, epoch }, lent))
    }

    /// The process that it runs in, which is no part of the job.
    pub fn process(&self) -> Option<Process> {
        Some(self.process)
    }

    /// Ready once it has begun to stop the job, or has itself died.
    pub fn source(&self) -> Source<'_> {
        Source(self.alarm.as_fd())
    }

    /// Why the job must stop, if it must.
    pub fn alarm(&self) -> Option<Alarm> {
        is_ready(&self.alarm).then(|| match rustix::io::read(&self.alarm, &mut [0]) {
            Ok(1) => Alarm::Lapsed,
            _ => Alarm::Died,
        })
    }

    pub fn note(&self, command: Process) {
        News::Command(command).send(&self.news.1, self.epoch);
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        signal(self.process, Signal::KILL);
        reap(self.process.pid);
    }
}

/// Gives a forked child a session and a name of its own, and closes all but `kept`.
fn detach_keeping(kept: &[&OwnedFd]) {
    _ = rustix::process::setsid();
    platform::rename_process(c"lease-keeper");
    for fd in open_descriptors() {
        if kept.iter().all(|kept| kept.as_raw_fd() != fd) {
            // SAFETY: whatever owned it in the parent is never used or dropped in this process.
            unsafe { libc::close(fd) };
        }
    }
}

/// Sleeps until the heartbeats of one of the `claims` lapse or the supervisor dies. Returns the job's
/// commands, and the earliest lapse.
fn await_lapse(pipe: &OwnedFd, epoch: Instant, claims: usize) -> (Vec<Process>, Lapse) {
    let (mut commands, past) = (Vec::new(), Lapse { stop: epoch, kill: epoch });
    let mut lapses = vec![past; claims];
    loop {
        let lapse = lapses.iter().copied().min_by_key(|lapse| lapse.stop).unwrap_or(past);
        match News::receive(pipe, epoch) {
            Ok(Some(News::Beat(claim, new))) => {
                lapses.get_mut(claim).into_iter().for_each(|lapse| *lapse = new)
            }
            Ok(Some(News::Command(command))) => {
                commands.retain(|earlier| is_running(*earlier));
                commands.push(command);
            }
            Ok(None) if Instant::now() < lapse.stop => {
                _ = wait([Source(pipe.as_fd())], Some(lapse.stop))
            }
            Ok(None) | Err(_) => return (commands, lapse),
        }
    }
}

/// Whether the supervisor has died. One that lives records the end of its job by itself.
fn has_closed(pipe: &OwnedFd, epoch: Instant) -> bool {
    std::iter::repeat_with(|| News::receive(pipe, epoch))
        .find(|news| !matches!(news, Ok(Some(_))))
        .is_some_and(|news| news.is_err())
}

/// The job as its watchdog finds it.
///
/// A search reads about every process of the machine, which takes seconds on a starved CPU. So the
/// first survey only follows the commands down, and TERM goes out before any search.
struct Watched<'a> {
    search: Search<'a>,
    supervisor: Process,
    /// Shared with a thread that sends KILL on time, however long a search takes.
    known: Arc<Mutex<Vec<Process>>>,
    surveys: usize,
    is_partial: bool,
}

impl Tree for Watched<'_> {
    fn survey(&mut self) -> Left {
        self.surveys += 1;
        if self.surveys == 1 {
            return Left::Unknown;
        }
        let (roots, children) = (lock(&self.known).clone(), is_running(self.supervisor));
        let supervisor = children.then_some(self.supervisor.pid);
        let found = Search { roots: &roots, supervisor, children, ..self.search }.find();
        lock(&self.known).clone_from(&found.processes);
        if self.surveys == 2 {
            // What those who had TERM have started since is their way of cleaning up.
            let told = with_descendants(&roots);
            let rest: Vec<_> =
                found.processes.iter().copied().filter(|it| !told.contains(it)).collect();
            carry_out(Order::Terminate, |signal| {
                signal_job(&rest, self.search.mark.unwrap_or_default(), signal)
            });
        }
        self.is_partial = found.is_partial;
        if found.processes.is_empty() { Left::Nothing } else { Left::Some }
    }

    fn send(&mut self, order: Order) -> bool {
        let known = lock(&self.known).clone();
        carry_out(order, |signal| signal_job(&known, self.search.mark.unwrap_or_default(), signal))
    }
}

/// Stops the job, and returns whether it is certain that nothing of it is left.
fn stop(search: Search<'_>, supervisor: Process, commands: &[Process], grace: Duration) -> bool {
    let known = Arc::new(Mutex::new(with_descendants(commands)));
    let mut tree =
        Watched { search, supervisor, known: Arc::clone(&known), surveys: 0, is_partial: false };
    let (mut stop, kill_at) = (Stop::new(grace, false), Instant::now() + grace);
    stop.advance(&mut tree);
    _ = std::thread::Builder::new().spawn(move || {
        std::thread::sleep(kill_at.saturating_duration_since(Instant::now()));
        with_descendants(&lock(&known)).into_iter().for_each(|it| _ = signal(it, Signal::KILL));
    });
    while let Some(next) = stop.advance(&mut tree).next {
        std::thread::sleep(next.saturating_duration_since(Instant::now()).min(PAUSE));
    }
    !tree.is_partial
}

/// Each report has a thread, so that none waits for another, or for ever on a lock that some other
/// thread had when the watchdog was forked.
fn report_all(reports: Vec<impl FnOnce() + Send + 'static>) {
    let (running, all_done) = mpsc::channel::<()>();
    for report in reports {
        let running = running.clone();
        _ = std::thread::Builder::new().spawn(move || {
            report();
            drop(running);
        });
    }
    drop(running);
    _ = all_done.recv_timeout(REPORT_TIME);
}
