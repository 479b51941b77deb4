//! The keeper: a second process that stops a job whose claim lives by a heartbeat.
//!
//! A contender on another host cannot stop the job, and takes the lease once the heartbeats have
//! ceased for long enough. So the job must be gone by then, whether its supervisor has lost the
//! store, is frozen or is dead. The keeper is told of each heartbeat, and acts when they cease.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::fs::OFlags;
use rustix::process::Signal;

use crate::core::Process;
use crate::error::{Error, Result};
use crate::lease::Held;
use crate::store::{CHAIN_VARIABLE, HEARTBEAT_LAPSE};
use crate::sys::{self, Forked, Search};

/// How long after a lapse the job is killed, which is a second before anyone may take the lease.
pub(super) const LAST_CHANCE: Duration = Duration::from_secs(2);

const PAUSE: Duration = Duration::from_millis(20);

/// What the supervisor tells the keeper, as two numbers in one write that a pipe keeps whole.
enum News {
    /// A claim's place among the job's, and when its heartbeat was sent.
    Beat(usize, Duration),
    Command(Process),
}

const IS_COMMAND: u64 = 1 << 63;

impl News {
    fn send(&self, pipe: &OwnedFd) {
        let numbers = match *self {
            Self::Beat(claim, sent) => [claim as u64, sent.as_micros() as u64],
            Self::Command(Process { pid, start }) => [IS_COMMAND | u64::from(pid), start],
        };
        _ = rustix::io::write(pipe, numbers.map(u64::to_ne_bytes).as_flattened());
    }

    /// `None` if there is none yet, and an error once the supervisor has died.
    fn receive(pipe: &OwnedFd) -> io::Result<Option<Self>> {
        let mut numbers = [[0; 8]; 2];
        match rustix::io::read(pipe, numbers.as_flattened_mut()) {
            Ok(0) => return Err(io::ErrorKind::UnexpectedEof.into()),
            Ok(_) => {}
            Err(_) => return Ok(None),
        }
        Ok(Some(match numbers.map(u64::from_ne_bytes) {
            [pid, start] if pid >= IS_COMMAND => Self::Command(Process { pid: pid as u32, start }),
            [claim, sent] => Self::Beat(claim as usize, Duration::from_micros(sent)),
        }))
    }
}

pub(super) struct Keeper {
    process: Forked,
    /// Both ends, so that writing to a keeper that has died raises no SIGPIPE.
    news: Arc<(OwnedFd, OwnedFd)>,
    alarm: OwnedFd,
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
        let (Some(job), Some(_)) = (holder.job(), holder.heartbeat) else { return Ok(None) };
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
        // Times cross the pipe as offsets from this, which is before any heartbeat that counts.
        let epoch = Instant::now().checked_sub(HEARTBEAT_LAPSE).unwrap_or_else(Instant::now);
        for (index, claim) in held.claims().enumerate() {
            let news = Arc::clone(&news);
            claim.session()?.follow_heartbeat(Box::new(move |sent| {
                News::Beat(index, sent.saturating_duration_since(epoch)).send(&news.1)
            }));
        }
        let beats = vec![epoch; held.claims().count()];
        let process = Forked::start(c"lease-keeper", &[news.0.as_fd(), sounder.as_fd()], || {
            let (commands, lapse) = await_lapse(&news.0, epoch, beats);
            // Sounded before the search: a command that the search is too early for will not start.
            _ = rustix::io::write(&sounder, b"!");
            stop(search, supervisor, commands, (lapse + LAST_CHANCE).min(Instant::now() + grace));
        });
        lent.push(badge.into());
        Ok(Some(Self { process: process.map_err(failed)?, news, alarm }))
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
        News::Command(command).send(&self.news.1);
    }
}

/// Sleeps until the heartbeats lapse or the supervisor dies. Returns the job's commands, and the
/// time of the lapse.
fn await_lapse(pipe: &OwnedFd, epoch: Instant, mut beats: Vec<Instant>) -> (Vec<Process>, Instant) {
    let mut commands = Vec::new();
    loop {
        let lapse = beats.iter().min().copied().unwrap_or(epoch) + HEARTBEAT_LAPSE;
        match News::receive(pipe) {
            Ok(Some(News::Beat(claim, sent))) => {
                beats.get_mut(claim).into_iter().for_each(|beat| *beat = epoch + sent)
            }
            Ok(Some(News::Command(command))) => {
                commands.retain(|earlier| sys::is_running(*earlier));
                commands.push(command);
            }
            Ok(None) if Instant::now() < lapse => _ = sys::wait([pipe.as_fd()], Some(lapse)),
            Ok(None) | Err(_) => return (commands, lapse),
        }
    }
}

fn stop(search: Search<'_>, supervisor: Process, mut known: Vec<Process>, kill_at: Instant) {
    let mut signals = &[Signal::TERM, Signal::CONT][..];
    loop {
        let supervised = sys::is_running(supervisor);
        known = Search {
            roots: &known,
            supervisor: supervised.then_some(supervisor.pid),
            children: supervised,
            ..search
        }
        .run();
        if known.is_empty() {
            return;
        }
        signals.iter().for_each(|signal| _ = sys::signal_job(&known, *signal, CHAIN_VARIABLE));
        std::thread::sleep(PAUSE);
        signals = if Instant::now() < kill_at { &[] } else { &[Signal::KILL] };
    }
}
