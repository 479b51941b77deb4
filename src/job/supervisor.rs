//! The one loop that watches a job's commands, its interrupts and its claim.

mod apart;
mod interrupts;

use std::time::{Duration, Instant};

pub(super) use self::interrupts::Style;
use super::Spec;
use super::command::{Command, PREVIOUS_VARIABLE, environment, is_ok};
use super::log::RunLog;
use super::watchdog::{Alarm, Watchdog};
use crate::core::{Loss, Outcome, Process, Secs, format_duration};
use crate::error::{Error, ErrorKind, Result};
use crate::lease::{Guard, Lifelines, LostClaim, ThreadClaims};
use crate::os::{
    self, CHAIN_VARIABLE, Child, Exit, Inbox, Launch, Lent, OwnTree, Parent, Signal, Source,
    SpawnError, Stop,
};
use crate::store::RECHECK;

/// The most time that a job gets once the heartbeats of its claim no longer count.
const LAST_CHANCE: Duration = Duration::from_secs(2);

/// The exit code of a failure that is not the command's own.
pub(super) const OWN_FAILURE: u32 = 125;

/// Why a job starts nothing more.
pub(super) enum Halt {
    /// An interrupt asked it to end, and this is how a process that dies of that one ends.
    Told(Exit),
    Failed(Error),
}

impl From<Error> for Halt {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

/// A command whose processes are gone, apart from any that it meant to leave behind.
pub(super) struct Finished {
    pub id: usize,
    pub exit: Exit,
    pub timed_out: bool,
}

struct Running {
    id: usize,
    /// Only an item has a tree of its own.
    child: Child<OwnTree>,
    stop: Option<Stop>,
    deadline: Option<Instant>,
    timed_out: bool,
    retried_unless: Option<Vec<u32>>,
    exit: Option<Exit>,
}

pub(super) struct Supervisor<'a> {
    pub guard: &'a Guard,
    style: Style,
    grace: Duration,
    /// The value of the chain's variable for its commands.
    chain: String,
    inboxes: Vec<Inbox>,
    running: Vec<Running>,
    next_look: Option<Instant>,
    /// An inbox has had a message, and the sweep has yet to be told.
    has_news: bool,
    /// Present once the whole job is being stopped.
    stop: Option<Stop>,
    /// When to stop a job that has been left time to end by itself.
    stop_at: Option<Instant>,
    /// When a sheltered command was first interrupted.
    interrupted_at: Option<Instant>,
    /// The first interrupt that asked the job to end.
    pub end_signal: Option<Exit>,
    /// Why the lease is no longer the job's.
    pub lost: Option<Loss>,
    /// How the run before the one that its commands are part of, or are told of, ended.
    pub previous: Option<Outcome>,
    /// The supervisor has warned that the job cannot be stopped.
    has_warned: bool,
    watchdog: Option<Watchdog>,
    /// Its claims live by heartbeats, in a store that hosts share.
    is_remote: bool,
    /// The job was stopped because its watchdog had died.
    pub is_unwatched: bool,
    /// More commands may follow the first.
    has_sequel: bool,
    parent: Parent,
    _claims: ThreadClaims,
}

impl<'a> Supervisor<'a> {
    pub fn new(job: &Spec, guard: &'a Guard, style: Style) -> Result<Self> {
        Self::with_log(job, guard, style, None, Vec::new())
    }

    /// For a job whose `log` has been begun, and that inherits `locks` besides those of its lease.
    pub fn with_log(
        job: &Spec,
        guard: &'a Guard,
        style: Style,
        log: Option<&RunLog<'_>>,
        locks: Vec<Lent>,
    ) -> Result<Self> {
        let claims = ThreadClaims::of(guard);
        let mark = guard.claim_refs()[0].to_string();
        let mut spared = guard.holder().job().map(|job| job.spared.clone()).unwrap_or_default();
        spared.extend(log.and_then(RunLog::process));
        let Lifelines { mut lent, heartbeats } = guard.lifelines()?;
        lent.extend(locks);
        let mut watchdog = None;
        if !heartbeats.is_empty() {
            let (started, marker) =
                Watchdog::start(guard.lease().store(), (&mark, &spared), job.grace, heartbeats)
                    .map_err(|cause| {
                        Error::os(
                            "start the process that stops the job if the store is lost",
                            cause,
                        )
                    })?;
            lent.push(marker);
            spared.extend(watchdog.insert(started).process());
        }
        let parent = Parent::start(
            mark,
            &spared,
            environment(guard, style == Style::Items),
            lent,
            job.signal.map(Signal::number),
        );
        let parent =
            parent.map_err(|cause| Error::os("catch signals", cause))?.ok_or_else(|| {
                Error::invalid("this process is supervising a job already; run one at a time")
            })?;
        Ok(Self {
            guard,
            style,
            grace: job.grace,
            chain: claims.for_job(),
            inboxes: guard.inboxes(),
            running: Vec::new(),
            next_look: None,
            has_news: false,
            stop: None,
            stop_at: None,
            interrupted_at: None,
            end_signal: None,
            lost: None,
            previous: guard.at_grant().previous.map(|run| run.outcome),
            has_warned: false,
            is_remote: watchdog.is_some(),
            is_unwatched: false,
            watchdog,
            has_sequel: style == Style::Items || job.has_sequel(),
            parent,
            _claims: claims,
        })
    }

    /// Fails once the job has been told to stop, or has lost its lease.
    pub fn may_go_on(&self) -> Result<(), Halt> {
        match (self.lost, self.end_signal) {
            (Some(loss), _) => Err(stopped(self.guard, loss, self.guard.holder().ttl).into()),
            (None, Some(exit)) => Err(Halt::Told(exit)),
            (None, None) => Ok(()),
        }
    }

    /// Why the job cannot go on after `error`. Whoever stops a job stops its helpers too, so that is the cause if it has happened.
    pub fn halt_after(&mut self, error: Error) -> Halt {
        self.listen();
        self.may_go_on().err().unwrap_or(error.into())
    }

    pub fn spawn(&mut self, id: usize, command: &Command<'_>) -> Result<(), Halt> {
        command.check()?;
        // The mark tells what one item leaves behind from what the others do.
        let mark =
            (self.style == Style::Items).then(|| format!("item-{}-{id}", self.guard.fence()));
        let chain = mark.iter().fold(self.chain.clone(), |chain, mark| chain + " " + mark);
        let previous = self.previous.map_or("none", Outcome::as_str);
        let own = command.variables.iter().map(|(name, value)| (*name, value.as_os_str()));
        let variables: Vec<_> = own
            .chain([(CHAIN_VARIABLE, chain.as_ref()), (PREVIOUS_VARIABLE, previous.as_ref())])
            .collect();
        let launch = Launch {
            line: &command.line,
            variables: &variables,
            streams: command.streams,
            is_sheltered: self.style == Style::Sheltered,
            exit_file: command.exit_file,
            mark: mark.as_deref(),
        };
        let child = loop {
            self.listen();
            self.parent.follow_suspension();
            self.may_go_on()?;
            match self.parent.spawn(&launch, claim_sources(&self.inboxes, self.watchdog.as_ref())) {
                Ok(child) => break child,
                Err(SpawnError::Vetoed) => {}
                Err(SpawnError::Exec(cause)) => return Err(command.cannot_run(cause).into()),
                Err(SpawnError::System(cause)) => {
                    return Err(Error::os("start a process", cause).into());
                }
            }
        };
        if let (Some(watchdog), Some(process)) = (&self.watchdog, child.process) {
            watchdog.note(process);
        }
        let deadline = command.timeout.and_then(|timeout| Instant::now().checked_add(timeout));
        self.running.push(Running {
            id,
            child,
            stop: None,
            deadline,
            timed_out: false,
            retried_unless: command.retried_unless.map(Vec::from),
            exit: None,
        });
        // A look for each item would tell a store between hosts nothing, unless it has a TTL to learn.
        let is_needless = self.style == Style::Items
            && self.is_remote
            && (self.next_look.is_some() || self.guard.holder().ttl.is_none());
        if !is_needless {
            self.check_claims();
        }
        Ok(())
    }

    /// Runs one command to its end.
    pub fn run(&mut self, command: &Command<'_>) -> Result<Exit, Halt> {
        self.spawn(0, command)?;
        Ok(self.next_finished().exit)
    }

    pub fn next_finished(&mut self) -> Finished {
        loop {
            if let Some(finished) = self.next(None) {
                return finished;
            }
        }
    }

    /// Sleeps until a command has finished or `until`. With none running, it also returns once the
    /// job has been halted.
    pub fn next(&mut self, until: Option<Instant>) -> Option<Finished> {
        self.next_or_news(until, None)
    }

    /// [`Supervisor::next`], which with `news` also sleeps on those, and returns after anything has woken it.
    pub fn next_or_news(
        &mut self,
        until: Option<Instant>,
        news: Option<&[Source<'_>]>,
    ) -> Option<Finished> {
        loop {
            self.listen();
            // Interrupts are taken after each death too, so that an item which Ctrl-C killed has not failed.
            while self.reap() {
                self.listen();
            }
            let now = Instant::now();
            // What a command leaves when it has been told to end is unfinished work, not a daemon.
            let is_cut_short = self.style == Style::Direct
                && self.end_signal.is_some()
                && self.running.iter().any(|command| command.exit.is_some());
            if self.stop_at.take_if(|due| *due <= now).is_some() || is_cut_short {
                self.stop();
            }
            let stopping = self.stop.as_mut().and_then(|it| it.advance(self.parent.tree()).next);
            if stopping.is_some()
                && self.stop.as_ref().is_some_and(Stop::has_failed)
                && !std::mem::replace(&mut self.has_warned, true)
            {
                let name = self.guard.lease().valid_name();
                self.guard.lease().warn(format_args!(
                    "the job of {name} cannot be stopped, and keeps the lease until it ends"
                ));
            }
            let mut wakes = vec![stopping, self.next_look, self.stop_at, until];
            for (index, command) in self.running.iter_mut().enumerate() {
                let stopping_it = command.advance(now, self.grace, self.stop.is_some());
                if let (Some(exit), None, None) = (command.exit, stopping_it, stopping) {
                    let Running { id, timed_out, .. } = self.running.remove(index);
                    if !self.has_sequel {
                        // This kills the watchdog, which is not to stop what the job has left behind.
                        self.watchdog = None;
                    }
                    // The stop was only of what this command left, and another may follow.
                    let is_halted = self.end_signal.is_some() || self.lost.is_some();
                    if self.style == Style::Direct && !is_halted {
                        self.stop = None;
                    }
                    self.has_news = false;
                    return Some(Finished { id, exit, timed_out });
                }
                wakes.extend([stopping_it, command.deadline.filter(|_| command.exit.is_none())]);
            }
            let is_over =
                self.running.is_empty() && stopping.is_none() && self.may_go_on().is_err();
            let has_news = std::mem::take(&mut self.has_news) && news.is_some();
            if is_over || has_news || until.is_some_and(|until| until <= now) {
                return None;
            }
            self.parent.follow_suspension();
            let watchdog = self.watchdog.as_ref().filter(|_| self.lost.is_none());
            let sources = claim_sources(&self.inboxes, watchdog).chain(self.parent.sources());
            let sources = sources.chain(news.into_iter().flatten().copied());
            self.has_news = true;
            if os::wait(sources, wakes.into_iter().flatten().min()).is_err() {
                // The job must not be left unwatched, so this goes on by the clock.
                std::thread::sleep(Duration::from_millis(10));
            }
        }
    }

    /// Makes way for the next supervisor under this claim, and swallows no interrupt in doing so.
    pub fn step_aside(self) {
        self.parent.hand_back();
    }

    /// Stops the whole job.
    pub fn stop(&mut self) {
        self.stop_within(self.grace, false);
    }

    /// Stops what its commands have left running, and returns once that is gone. More may follow.
    pub fn stop_leftovers(&mut self) {
        self.stop();
        while let Some(next) = self.stop.as_mut().and_then(|it| it.advance(self.parent.tree()).next)
        {
            self.next_or_news(Some(next), Some(&[]));
        }
        if self.may_go_on().is_ok() {
            self.stop = None;
        }
    }

    /// The pids of what its commands have left running, apart from daemons.
    pub fn background(&mut self) -> Vec<u32> {
        self.reap();
        self.parent.tree().in_session()
    }

    /// Begins to stop the job, or brings the KILL forward if that has begun.
    fn stop_within(&mut self, grace: Duration, has_had_term: bool) {
        match &mut self.stop {
            Some(stop) => stop.hurry(grace),
            None => {
                _ = self.stop.insert(Stop::new(grace, has_had_term)).advance(self.parent.tree())
            }
        }
    }

    fn lose(&mut self, LostClaim { loss, has_had_term }: LostClaim) {
        self.lost.get_or_insert(loss);
        // With no heartbeat that counts, the lease may soon be someone else's.
        let is_urgent = self.is_remote && matches!(loss, Loss::Silent | Loss::Gone);
        let grace = if is_urgent { self.grace.min(LAST_CHANCE) } else { self.grace };
        self.stop_within(grace, has_had_term);
    }

    fn listen(&mut self) {
        match self.watchdog.as_ref().and_then(Watchdog::alarm) {
            Some(Alarm::Lapsed) => self.lose(LostClaim { loss: Loss::Silent, has_had_term: true }),
            // The lease is still held, so the run ends as that of any job which is told to stop.
            Some(Alarm::Died) => {
                (self.watchdog, self.is_unwatched) = (None, self.end_signal.is_none());
                self.end_signal.get_or_insert(Exit::Code(OWN_FAILURE));
                self.stop_within(self.grace.min(LAST_CHANCE), false);
            }
            None => {}
        }
        for interrupt in self.parent.interrupts() {
            self.take(interrupt);
        }
        let has_message = self.guard.listen();
        self.has_news |= has_message;
        if has_message || self.next_look.is_some_and(|due| due <= Instant::now()) {
            self.check_claims();
        }
    }

    /// Returns whether a command has ended.
    fn reap(&mut self) -> bool {
        let ended = self.parent.reap();
        for (pid, exit) in &ended {
            // A shell leaves its loop only if the interrupt is what ended the command.
            let interrupt = self.interrupted_at.and(self.end_signal).filter(|_| exit.is_killed());
            let is_it = |it: &&mut Running| it.child.pid == *pid && it.exit.is_none();
            if let Some(command) = self.running.iter_mut().find(is_it) {
                command.exit = Some(interrupt.unwrap_or(*exit));
                if self.style != Style::Items && command.leaves_unfinished_work() {
                    self.stop();
                }
            }
        }
        !ended.is_empty()
    }

    /// Tells the record what is running, and learns when the TTL is up and whether to stop.
    fn check_claims(&mut self) {
        self.next_look = None;
        if self.lost.is_some() {
            return;
        }
        // A watchdog has been told the commands, and other hosts have no use for their pids.
        let is_local = !self.is_remote;
        let running = self.running.iter().filter(|_| is_local);
        let commands: Vec<Process> = running.filter_map(|it| it.child.process).collect();
        match Parent::unstopped(|| self.guard.supervise(&commands)) {
            Ok(left) => {
                // Once its files are deleted, nobody can name or stop the job until a look has
                // restored the claim.
                let left = left.into_iter().chain(is_local.then_some(RECHECK)).min();
                self.next_look = left.map(|left| Instant::now() + left);
            }
            Err(mut order) => {
                self.guard
                    .lease()
                    .explain(format_args!("stopping the job: {}", order.loss.cause()));
                order.has_had_term |=
                    self.watchdog.as_ref().and_then(Watchdog::alarm) == Some(Alarm::Lapsed);
                self.lose(order);
            }
        }
    }
}

impl Running {
    /// Whether it has ended, and what it has left running is no daemon: it was killed, or is to be tried again.
    fn leaves_unfinished_work(&self) -> bool {
        let is_retried =
            |exit| self.retried_unless.as_ref().is_some_and(|codes| !is_ok(exit, codes));
        self.exit.is_some_and(|exit| exit.is_killed() || is_retried(exit))
    }

    /// Stops an item's own tree once that is due. Returns when to call again.
    fn advance(&mut self, now: Instant, grace: Duration, has_had_term: bool) -> Option<Instant> {
        self.timed_out |= self.exit.is_none() && self.deadline.take_if(|due| *due <= now).is_some();
        if !self.timed_out && !self.leaves_unfinished_work() {
            return None;
        }
        let tree = self.child.tree.as_mut()?;
        self.stop.get_or_insert_with(|| Stop::new(grace, has_had_term)).advance(tree).next
    }
}

/// What is ready when there is news of the job's claims.
fn claim_sources<'a>(
    inboxes: &'a [Inbox],
    watchdog: Option<&'a Watchdog>,
) -> impl Iterator<Item = Source<'a>> {
    inboxes.iter().map(Inbox::source).chain(watchdog.map(Watchdog::source))
}

/// The error for a job that lost its lease while it had this TTL.
pub(super) fn stopped(guard: &Guard, loss: Loss, ttl: Option<Secs>) -> Error {
    let name = guard.lease().valid_name();
    let message = match (loss, ttl) {
        (Loss::Expired, Some(ttl)) => {
            format!(
                "the job of {name} timed out after {}: {}",
                format_duration(ttl.get()),
                loss.cause()
            )
        }
        _ => format!("the job was stopped because it lost {name}: {}", loss.cause()),
    };
    let error = Error::new(ErrorKind::Lost(loss), message);
    error.and_maybe(guard.lease().store().heartbeat_fault())
}
