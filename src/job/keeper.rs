//! The keeper: a second process that stops a job whose claim lives by a heartbeat.
//!
//! A contender on another host cannot stop the job, and takes the lease once the heartbeats have
//! ceased for long enough. So the job must be gone by then, whether its supervisor has lost the
//! store, is frozen or is dead. The keeper is told of each heartbeat, and acts when they cease.
//! If the supervisor has died, the keeper also frees the lease once the job is gone.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Arc, Mutex, mpsc};
use std::time::{Duration, Instant};

use rustix::fs::OFlags;
use rustix::process::Signal;

use crate::core::Process;
use crate::error::{Error, Result};
use crate::lease::Held;
use crate::store::{CHAIN_VARIABLE, Lapse};
use crate::sys::{self, Forked, Search};

/// The most time that a supervisor gives a job whose claim nothing keeps any more.
pub(super) const LAST_CHANCE: Duration = Duration::from_secs(2);

const PAUSE: Duration = Duration::from_millis(20);

/// How long the keeper tries to free the lease, which otherwise is free at its timeout.
const REPORT_TIME: Duration = Duration::from_secs(10);

/// What the supervisor tells the keeper, as three numbers in one write that a pipe keeps whole.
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

pub(super) struct Keeper {
    process: Forked,
    /// Both ends, so that writing to a keeper that has died raises no SIGPIPE.
    news: Arc<(OwnedFd, OwnedFd)>,
    alarm: OwnedFd,
    epoch: Instant,
}

impl Keeper {
    /// Starts a keeper if the store needs one, and adds to `lent` a descriptor that marks the job.
    pub fn start(
        held: &mut Held,
        grace: Duration,
        spared: &[Process],
        lent: &mut Vec<OwnedFd>,
    ) -> Result<Option<Self>> {
        let holder = &held.main.holder;
        let (Some(job), Some(_)) = (holder.job(), holder.lease_timeout) else { return Ok(None) };
        let failed =
            |cause| Error::os("start the process that stops the job if the store is lost", cause);
        let place = job
            .place
            .ok_or_else(|| failed(io::Error::other("/proc does not show this process")))?;
        let supervisor = Process { pid: job.pid, start: place.start };
        let badge = sys::memory_file().map_err(failed)?;
        let marked = rustix::fs::fcntl_setfl(&badge, OFlags::APPEND | OFlags::NONBLOCK)
            .and_then(|()| sys::info(&badge, c""));
        let (mark, fifo) =
            (held.main.link().to_string(), Some(marked.map_err(|errno| failed(errno.into()))?.id));
        let search = Search {
            spared,
            mark: Some((CHAIN_VARIABLE, &mark)),
            fifo,
            since: place.start,
            ..Search::default()
        };

        let (news, (alarm, sounder)) =
            (Arc::new(sys::pipe().map_err(failed)?), sys::pipe().map_err(failed)?);
        let (epoch, mut reports) = (Instant::now(), Vec::new());
        for (index, claim) in held.claims().enumerate() {
            let news = Arc::clone(&news);
            let follower = move |lapse| News::Beat(index, lapse).send(&news.1, epoch);
            claim.session()?.follow_heartbeat(Box::new(follower));
            reports.push(claim.crash_report());
        }
        let process = Forked::start(c"lease-keeper", &[news.0.as_fd(), sounder.as_fd()], || {
            let (commands, lapse) = await_lapse(&news.0, epoch, reports.len());
            // Sounded before the search: a command that the search is too early for will not start.
            _ = rustix::io::write(&sounder, b"!");
            let kill_at = lapse.kill.min(Instant::now() + grace);
            if stop(search, supervisor, &commands, kill_at) && has_closed(&news.0, epoch) {
                report_all(reports);
            }
        });
        lent.push(badge.into());
        Ok(Some(Self { process: process.map_err(failed)?, news, alarm, epoch }))
    }

    pub fn process(&self) -> Process {
        self.process.0
    }

    /// Readable once the keeper has begun to stop the job, or has itself died.
    pub fn alarm(&self) -> BorrowedFd<'_> {
        self.alarm.as_fd()
    }

    /// Whether the job must stop, and if so whether the keeper sends it TERM.
    pub fn verdict(&self) -> Option<bool> {
        sys::is_ready(&self.alarm).then(|| rustix::io::read(&self.alarm, &mut [0]) == Ok(1))
    }

    pub fn note(&self, command: Process) {
        News::Command(command).send(&self.news.1, self.epoch);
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
                commands.retain(|earlier| sys::is_running(*earlier));
                commands.push(command);
            }
            Ok(None) if Instant::now() < lapse.stop => {
                _ = sys::wait([pipe.as_fd()], Some(lapse.stop))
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

/// Stops the job, and returns whether it is certain that nothing of it is left.
///
/// A search reads about every process of the machine, which takes seconds on a starved CPU. So the
/// processes that are known get TERM before the first search, and KILL from a thread that does not search.
fn stop(search: Search<'_>, supervisor: Process, commands: &[Process], kill_at: Instant) -> bool {
    let warn = |processes: &[Process]| {
        for signal in [Signal::TERM, Signal::CONT] {
            sys::signal_job(processes, signal, CHAIN_VARIABLE);
        }
    };
    let mut known = sys::with_descendants(commands);
    warn(&known);
    let doomed = Arc::new(Mutex::new(known.clone()));
    let latest = Arc::clone(&doomed);
    _ = std::thread::Builder::new().spawn(move || {
        std::thread::sleep(kill_at.saturating_duration_since(Instant::now()));
        sys::signal_all(&sys::with_descendants(&sys::lock(&latest)), Signal::KILL);
    });
    let mut warned = Some(known.clone());
    loop {
        let supervised = sys::is_running(supervisor);
        let supervisor = supervised.then_some(supervisor.pid);
        let found = Search { roots: &known, supervisor, children: supervised, ..search }.find();
        known = found.processes;
        if known.is_empty() {
            return !found.is_partial;
        }
        sys::lock(&doomed).clone_from(&known);
        if let Some(warned) = warned.take() {
            // What those have started since is their way of cleaning up.
            let warned = sys::with_descendants(&warned);
            warn(&Vec::from_iter(known.iter().copied().filter(|it| !warned.contains(it))));
        }
        if Instant::now() >= kill_at {
            sys::signal_all(&known, Signal::KILL);
        }
        std::thread::sleep(PAUSE);
    }
}

/// Each report has a thread, so that none waits for another, or for ever on a lock that some other
/// thread had when the keeper was forked.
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
