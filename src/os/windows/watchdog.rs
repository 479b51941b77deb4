//! The watchdog: a helper that stops a job whose claim lives by heartbeats.
//!
//! A contender on another host cannot stop the job, and takes the lease once the heartbeats have
//! ceased for long enough. So each heartbeat puts off two timers, and the watchdog acts when they are
//! due or the supervisor dies. Only those two have handles on the job object, so if both die, Windows
//! kills the job.

use std::io;
use std::os::windows::io::{AsHandle, OwnedHandle};
use std::ptr::null;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use windows_sys::Win32::System::Threading::{CreateWaitableTimerW, SetWaitableTimer};

use super::event;
use super::handle::{own, raw};
use super::helper::{Helper, Role};
use super::job_object::{JobObject, Lent, OwnTree};
use super::processes::{self, LOOK};
use super::wait::{Source, wait};
use crate::core::Process;
use crate::os::launch::{Alarm, Heartbeats, Lapse};
use crate::os::mutex::lock;
use crate::os::stop::Stop;

pub(super) const ROLE: Role = Role { name: "lease-keeper", work };

/// Dropping it ends the helper.
pub(crate) struct Watchdog {
    /// The event that it sets before it stops the job, and then the helper itself.
    signs: [OwnedHandle; 2],
    dismissal: OwnedHandle,
}

/// Timers for the earliest lapse among a job's claims.
struct Timers {
    stop: OwnedHandle,
    kill: OwnedHandle,
    lapses: Mutex<Vec<Option<Lapse>>>,
}

impl Timers {
    fn new(claims: usize) -> io::Result<Self> {
        // SAFETY: both pointers may be null.
        let timer = || unsafe { own(CreateWaitableTimerW(null(), 1, null())) };
        Ok(Self { stop: timer()?, kill: timer()?, lapses: vec![None; claims].into() })
    }

    fn put_off(&self, claim: usize, lapse: Lapse) {
        let mut lapses = lock(&self.lapses);
        lapses[claim] = Some(lapse);
        let first = lapses.iter().flatten().min_by_key(|it| it.stop).unwrap_or(&lapse);
        for (timer, due) in [(&self.stop, first.stop), (&self.kill, first.kill)] {
            // A negative time is counted from now, in units of 100 ns.
            let due = -1 - (due.saturating_duration_since(Instant::now()).as_nanos() / 100) as i64;
            // SAFETY: the handle is open, and there is no routine to call.
            unsafe { SetWaitableTimer(raw(timer), &due, 0, None, null(), 0) };
        }
    }
}

impl Watchdog {
    /// Starts one. The job must run in what this returns.
    pub fn start(
        _mark: &str,
        _spared: &[Process],
        grace: Duration,
        claims: Vec<Heartbeats>,
    ) -> io::Result<(Self, Lent)> {
        let timers = Arc::new(Timers::new(claims.len())?);
        // A closure cannot go to another process, so after a crash the lease is free at its timeout.
        for (index, Heartbeats { follow, report_crash }) in claims.into_iter().enumerate() {
            let timers = Arc::clone(&timers);
            follow(Box::new(move |lapse| timers.put_off(index, lapse)));
            drop(report_crash);
        }
        let (job, supervisor) =
            (JobObject::create(None)?, processes::open(std::process::id(), LOOK)?);
        let (alarm, dismissal) = (event::unnamed()?, event::unnamed()?);
        let handles = [&job.0, &supervisor, &timers.stop, &timers.kill, &alarm, &dismissal];
        let helper =
            Helper::start(ROLE, grace.as_millis() as u64, &handles.map(|it| it.as_handle()))?;
        Ok((Self { signs: [alarm, helper.into_handle()], dismissal }, Lent::Watched(job)))
    }

    /// A process that must be told from the job's. Its own need not be.
    pub fn process(&self) -> Option<Process> {
        None
    }

    /// Ready once it has begun to stop the job, or has itself died.
    pub fn source(&self) -> Source<'_> {
        Source(&self.signs)
    }

    /// Why the job must stop, if it must.
    pub fn alarm(&self) -> Option<Alarm> {
        let alarm = || if event::is_set(&self.signs[0]) { Alarm::Lapsed } else { Alarm::Died };
        self.source().is_ready().then(alarm)
    }

    /// The job object knows the commands.
    pub fn note(&self, _command: Process) {}
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        event::set(&self.dismissal);
    }
}

fn work(grace_millis: u64, handles: Vec<OwnedHandle>) {
    let Ok([job, supervisor, stop, kill, alarm, dismissal]) = <[_; 6]>::try_from(handles) else {
        return;
    };
    _ = wait([&supervisor, &stop, &dismissal].map(Source::of), None);
    if event::is_set(&dismissal) {
        return;
    }
    // Sounded before the first look: a command that the look is too early for will not start.
    event::set(&alarm);
    let mut tree = OwnTree::new(JobObject(job));
    let (mut stop, mut kill) = (Stop::new(Duration::from_millis(grace_millis), false), Some(kill));
    while let Some(next) = stop.advance(&mut tree).next {
        _ = wait(kill.iter().map(Source::of), Some(next));
        if kill.take_if(|timer| event::is_set(timer)).is_some() {
            stop.hurry(Duration::ZERO);
        }
    }
}
