//! A job as its watchdog finds it and stops it, with no help from its supervisor.

use std::fs::File;
use std::io;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rustix::process::Signal;
use serde::{Deserialize, Serialize};

use super::platform;
use super::processes::{carry_out, is_running, signal, signal_job, with_descendants};
use super::search::Search;
use super::spawn::Lent;
use crate::core::Process;
use crate::os::files::FileId;
use crate::os::machine::{pid, place};
use crate::os::mutex::lock;
use crate::os::stop::{Left, Order, Stop, Tree};

/// The longest time between looks at a job that is being stopped, since nothing tells of its end.
const PAUSE: Duration = Duration::from_millis(20);

/// What a watchdog needs to find a job.
#[derive(Serialize, Deserialize)]
pub(crate) struct WatchedJob {
    mark: String,
    spared: Vec<Process>,
    marker: Option<FileId>,
    supervisor: Process,
}

impl WatchedJob {
    /// For the job that has the word `mark` in its chain, and of which `spared` are no part. Also returns a
    /// file for the watchdog, if it needs one, and what the job must inherit.
    pub fn new(mark: &str, spared: &[Process]) -> io::Result<(Self, Option<File>, Lent)> {
        let place = place().ok_or_else(|| io::Error::other("/proc does not show this process"))?;
        let supervisor = Process { pid: pid(), start: place.start };
        let lent = Lent::marker(platform::memory_file()?.into())?;
        let job = Self { mark: mark.into(), spared: spared.into(), marker: lent.marks, supervisor };
        Ok((job, None, lent))
    }

    /// Stops the job, and returns whether it is certain that nothing of it is left.
    pub fn stop(
        &self,
        _: Option<File>,
        commands: &[Process],
        grace: Duration,
        stop_signal: Option<u8>,
    ) -> bool {
        let Self { mark, spared, marker, supervisor } = self;
        let search = Search {
            spared,
            mark: Some(mark),
            marker: *marker,
            since: supervisor.start,
            ..Search::default()
        };
        let known = Arc::new(Mutex::new(with_descendants(commands)));
        let mut tree = Watched {
            search,
            supervisor: *supervisor,
            known: Arc::clone(&known),
            stop_signal,
            surveys: 0,
            is_partial: false,
        };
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
}

/// A search reads about every process of the machine, which takes seconds on a starved CPU. So the
/// first survey only follows the commands down, and TERM goes out before any search.
struct Watched<'a> {
    search: Search<'a>,
    supervisor: Process,
    /// Shared with a thread that sends KILL on time, however long a search takes.
    known: Arc<Mutex<Vec<Process>>>,
    stop_signal: Option<u8>,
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
            carry_out(Order::Terminate, self.stop_signal, |signal| {
                signal_job(&rest, self.search.mark.unwrap_or_default(), signal)
            });
        }
        self.is_partial = found.is_partial;
        if found.processes.is_empty() { Left::Nothing } else { Left::Some }
    }

    fn send(&mut self, order: Order) -> bool {
        let known = lock(&self.known).clone();
        carry_out(order, self.stop_signal, |signal| {
            signal_job(&known, self.search.mark.unwrap_or_default(), signal)
        })
    }
}
