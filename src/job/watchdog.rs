//! The watchdog: the helper that stops a job whose claims live by heartbeats.
//!
//! A contender on another host cannot stop the job, and takes the lease once the heartbeats have ceased
//! for long enough. So the job must be gone by then, whether its supervisor has lost the store, is frozen or
//! is dead. The watchdog is told of each heartbeat, and acts when they cease. If the supervisor has died, it
//! also frees the lease once the job is gone.

use std::cell::OnceCell;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use crate::core::{Holder, Name, Process, Secs};
use crate::lease::{Heartbeats, Store};
use crate::os::{self, Helper, Lent, Role, Source, WatchedJob};

pub(super) const WATCHDOG: Role = Role { name: c"lease-keeper", is_detached: false, work };

/// How long news that is in the pipe may take to reach the thread that acts on it.
const NEWS_TIME: Duration = Duration::from_millis(10);

/// Why a watchdog wants its job stopped.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Alarm {
    /// The heartbeats have lapsed, and the watchdog itself tells the job to end.
    Lapsed,
    /// The watchdog is gone, so nothing would stop the job if they did.
    Died,
}

#[derive(Serialize, Deserialize)]
struct Orders {
    job: WatchedJob,
    grace: Secs,
    store: OsString,
    claims: Vec<(Name, Holder)>,
}

/// What the supervisor tells the watchdog, as a line in one write, which a pipe keeps whole.
#[derive(Serialize, Deserialize)]
enum News {
    /// A claim's place among the job's, and on the steady clock when to stop the job and when to kill it, if
    /// this heartbeat is its last.
    Beat(usize, [i64; 2]),
    Command(Process),
}

/// Dropping it kills the process.
pub(super) struct Watchdog {
    helper: Helper,
    /// Both ends, so that writing to a watchdog that has died raises no signal.
    pipe: Arc<(File, File)>,
    alarm: OnceCell<Alarm>,
}

fn send((_, writer): &(File, File), news: &News) {
    _ = serde_json::to_string(news).map(|line| (&*writer).write((line + "\n").as_bytes()));
}

fn steady_time(time: Instant) -> i64 {
    os::now().steady.micros + time.saturating_duration_since(Instant::now()).as_micros() as i64
}

fn time_until(steady: i64) -> Duration {
    Duration::from_micros(steady.saturating_sub(os::now().steady.micros).try_into().unwrap_or(0))
}

impl Watchdog {
    /// Starts one for the job that has the word `mark` in its chain, and of which `spared` are no
    /// part. The job must inherit what this returns.
    pub fn start(
        store: &Store,
        (mark, spared): (&str, &[Process]),
        grace: Duration,
        heartbeats: Vec<Heartbeats>,
    ) -> io::Result<(Self, Lent)> {
        let ((job, file, lent), pipe) =
            (WatchedJob::new(mark, spared)?, Arc::new(os::pipe_to_helper()?));
        let mut orders =
            Orders { job, grace: grace.into(), store: store.address().into(), claims: Vec::new() };
        for (index, Heartbeats { follow, name, holder }) in heartbeats.into_iter().enumerate() {
            let pipe = Arc::clone(&pipe);
            follow(Box::new(move |lapse| {
                send(&pipe, &News::Beat(index, [lapse.stop, lapse.kill].map(steady_time)))
            }));
            orders.claims.push((name, holder));
        }
        let files: Vec<_> = [&pipe.0].into_iter().chain(&file).collect();
        let helper = Helper::start(WATCHDOG, &orders, &files)?;
        Ok((Self { helper, pipe, alarm: OnceCell::new() }, lent))
    }

    /// Its process, if that could be taken for part of the job.
    pub fn process(&self) -> Option<Process> {
        self.helper.process()
    }

    /// Ready once it has begun to stop the job, or has itself died.
    pub fn source(&self) -> Source<'_> {
        self.helper.source()
    }

    /// Why the job must stop, if it must.
    pub fn alarm(&self) -> Option<Alarm> {
        if self.alarm.get().is_none()
            && os::wait([self.source()], Some(Instant::now())).unwrap_or(false)
        {
            _ = self.alarm.set(self.helper.reply().map_or(Alarm::Died, |_| Alarm::Lapsed));
        }
        self.alarm.get().copied()
    }

    pub fn note(&self, command: Process) {
        send(&self.pipe, &News::Command(command));
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        self.helper.kill();
    }
}

fn work() -> Option<()> {
    let (Orders { job, grace, store, claims }, files, reply) = os::take_orders()?;
    let (mut files, (sender, news)) = (files.into_iter(), mpsc::channel());
    let lines = BufReader::new(files.next()?).lines().map_while(Result::ok);
    let listen = move || {
        lines.flat_map(|line| serde_json::from_str(&line)).try_for_each(|it| sender.send(it))
    };
    std::thread::Builder::new().spawn(listen).ok()?;
    let (commands, until_kill) = await_lapse(&news, claims.len());
    // Sounded before the search: a command that the search is too early for will not start.
    reply.send(0);
    let signal = claims.first().and_then(|(_, holder)| holder.job()?.signal);
    let is_gone = job.stop(files.next(), &commands, grace.get().min(until_kill), signal);
    // A supervisor that lives records the end of its job by itself.
    let is_orphaned = std::iter::repeat_with(|| news.recv_timeout(NEWS_TIME)).find_map(Result::err)
        == Some(RecvTimeoutError::Disconnected);
    if is_gone && is_orphaned {
        let store = Store::open(store).ok()?;
        claims.into_iter().for_each(|(name, holder)| store.lease_named(name).report_crash(&holder));
    }
    Some(())
}

/// Sleeps until the heartbeats of one of the `claims` lapse or the supervisor dies. Returns the job's
/// commands, and the time until it must be killed.
fn await_lapse(news: &Receiver<News>, claims: usize) -> (Vec<Process>, Duration) {
    let (mut commands, mut lapses) = (Vec::new(), vec![[i64::MAX; 2]; claims]);
    loop {
        let [stop, kill] = lapses.iter().copied().min().unwrap_or_default();
        match news.recv_timeout(time_until(stop)).or_else(|_| news.recv_timeout(NEWS_TIME)) {
            Ok(News::Beat(claim, lapse)) => lapses[claim] = lapse,
            Ok(News::Command(command)) => {
                commands.retain(|earlier| os::is_running(*earlier));
                commands.push(command);
            }
            Err(_) => return (commands, time_until(kill)),
        }
    }
}
