//! The loop of `tick` and `up`: look at each job whose time has come, start those that are due, and sleep.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result};
use tenure::command_support::{ChildEvent, Children};
use tenure::job::Exit;

use super::child::{FAILED, Starter, say_with_time};
use super::entry::Entry;
use super::file::JobsFile;
use crate::exit::ERROR;
use crate::output;

/// The time between two reviews of all the jobs, since others may run, forget or enable them.
const MINUTE: Duration = Duration::from_secs(60);
/// How long a job sleeps that time alone will not make due.
const INDEFINITELY: Duration = Duration::from_secs(86_400);
/// The longest sleep. It bounds how late a suspend, a step of the clock or a change of the file is noticed.
const LONGEST_SLEEP: Duration = Duration::from_secs(15);
/// The shortest time before a job that is still due is tried again. It lets the job's followers in.
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);

/// Where a job stands. One that has none is to be looked at now.
#[derive(Clone, Copy)]
enum Stage {
    /// A child has it, since then.
    Running(Instant),
    /// The child that had it since then has just ended.
    Ended(Instant),
    /// It is to be looked at again at this time of the wall clock.
    Asleep(SystemTime),
}

pub struct Runner {
    file: JobsFile,
    starter: Starter,
    /// This program.
    tenure: PathBuf,
    children: Children,
    /// By the names of the jobs.
    stages: BTreeMap<String, Stage>,
    /// The job of each child, and when that child started, by pid.
    calls: BTreeMap<u32, (String, Instant)>,
    last_review: Instant,
    /// Why the file was not read again the last time.
    fault: Option<String>,
    /// What a tick is to exit with.
    code: u32,
}

impl Runner {
    pub fn new(file: JobsFile, starter: Starter) -> Result<Self> {
        let code = if file.report_mistakes() { ERROR } else { 0 };
        let tenure = std::env::current_exe().context("cannot find this program")?;
        let children = Children::new().context("cannot catch signals")?;
        let (stages, calls, fault) = Default::default();
        let last_review = Instant::now();
        Ok(Self { file, starter, tenure, children, stages, calls, last_review, fault, code })
    }

    pub fn run(mut self) -> Result<u32> {
        let mut told: Option<Exit> = None;
        loop {
            let goes_on = self.starter == Starter::Up && told.is_none();
            if goes_on {
                self.read_again();
            }
            let sleep = if told.is_none() { self.look() } else { LONGEST_SLEEP };
            if self.calls.is_empty() && !goes_on {
                return Ok(match self.starter {
                    Starter::Tick => told.map_or(self.code, Exit::pass_on),
                    Starter::Up => 0,
                });
            }
            for event in self.children.wait(goes_on.then(|| Instant::now() + sleep))? {
                match event {
                    ChildEvent::Ended(pid, exit) => self.note_end(pid, exit),
                    ChildEvent::Told(exit) if told.is_none() => {
                        told = Some(exit);
                        self.children.stop();
                    }
                    ChildEvent::Told(_) => {}
                }
            }
        }
    }

    /// Takes the file as it is now, unless that cannot be used.
    fn read_again(&mut self) {
        let JobsFile { path, store, text, .. } = &self.file;
        let changed = JobsFile::read(path).and_then(|new| {
            (new != *text).then(|| JobsFile::parse(path, new, store.clone())).transpose()
        });
        let fault =
            changed.as_ref().err().map(|fault| format!("{fault:#}; the jobs stay as they were"));
        if let Some(new) = &fault
            && fault != self.fault
        {
            say_with_time(new);
        }
        self.fault = fault;
        if let Ok(Some(file)) = changed {
            say_with_time(format_args!("{} has changed", path.display()));
            file.report_mistakes();
            self.file = file;
            self.stages.retain(|_, stage| matches!(stage, Stage::Running(_)));
        }
    }

    fn note_end(&mut self, pid: u32, exit: Exit) {
        let Some((name, since)) = self.calls.remove(&pid) else { return };
        if let Exit::Signal(_) = exit {
            output::say(format_args!("the tenure of '{name}' {exit}"));
        }
        self.code =
            self.code.max(if [0, ERROR].contains(&exit.code()) { exit.code() } else { FAILED });
        self.stages.insert(name, Stage::Ended(since));
    }

    /// Sees to each job whose time has come, and returns how long it is until the next one's.
    fn look(&mut self) -> Duration {
        let (jobs, mut sleep) = (std::mem::take(&mut self.file.jobs), LONGEST_SLEEP);
        // Jobs that their followers wait for, jobs that have just ended, and stores that have just failed.
        let (mut awaited, mut ended, mut failed) =
            (BTreeSet::new(), BTreeSet::new(), BTreeSet::new());
        let is_up = self.starter == Starter::Up;
        let is_review = self.last_review.elapsed() >= MINUTE;
        if is_review {
            self.last_review = Instant::now();
        }
        for job in &jobs {
            let follows = |names: &BTreeSet<&str>| {
                job.after().iter().any(|name| names.contains(name.as_str()))
            };
            let mut stage = self.stages.get(job.name()).copied();
            if let Some(Stage::Ended(_)) = stage {
                ended.insert(job.name());
            }
            let is_time = match stage {
                None => true,
                // Its child may be hung or frozen. Another call reports that, or takes over at the TTL.
                Some(Stage::Running(since)) => {
                    is_up && since.elapsed() >= pause(job) && job.is_unwell()
                }
                Some(Stage::Ended(_)) => is_up,
                // A review passes over a job whose time is near, which might count as due a little early.
                Some(Stage::Asleep(time)) => {
                    let left = time_until(time);
                    is_up && (left.is_zero() || follows(&ended) || (is_review && left > MINUTE))
                }
            };
            if is_time && follows(&awaited) {
                awaited.insert(job.name());
                self.stages.remove(job.name());
                continue;
            } else if is_time {
                let next = self.see_to(job, stage, follows(&ended), &mut failed);
                stage = Some(next);
                self.stages.insert(job.name().into(), next);
            }
            match stage {
                Some(Stage::Running(_)) => _ = awaited.insert(job.name()),
                Some(Stage::Asleep(time)) => sleep = sleep.min(time_until(time)),
                _ => {}
            }
        }
        self.file.jobs = jobs;
        sleep
    }

    /// Starts the job if it is due, or else its notifier if that is owed an alert. A store that has `failed` is not
    /// waited for again.
    fn see_to(
        &mut self,
        job: &Entry,
        stage: Option<Stage>,
        has_news: bool,
        failed: &mut BTreeSet<String>,
    ) -> Stage {
        let asleep = |wait: Duration| Stage::Asleep(SystemTime::now() + wait.min(INDEFINITELY));
        let (pause, store) = (pause(job), job.lease.store());
        let mut next = || -> Result<Stage> {
            let wait = job.time_until_due()?.unwrap_or(INDEFINITELY);
            let call = match stage {
                Some(Stage::Ended(_)) if !wait.is_zero() => None,
                // It could not run, or is always due.
                Some(Stage::Ended(since)) if !has_news => {
                    return Ok(asleep(pause.saturating_sub(since.elapsed()).max(SHORTEST_PAUSE)));
                }
                _ if wait.is_zero() => {
                    match self.start(job, job.call(&self.tenure, self.starter)) {
                        Ok(running) => return Ok(running),
                        Err(error) => {
                            self.report(&error);
                            job.alert(&self.tenure)?
                        }
                    }
                }
                _ => job.alert(&self.tenure)?,
            };
            call.map_or(Ok(asleep(if wait.is_zero() { pause } else { wait })), |call| {
                self.start(job, call)
            })
        };
        if !failed.is_empty() && failed.contains(&store.location()) {
            return asleep(pause);
        }
        next().unwrap_or_else(|error| {
            let is_servers = error
                .downcast_ref::<tenure::Error>()
                .is_some_and(|it| it.kind() == tenure::ErrorKind::Io && it.io_error().is_none());
            failed.extend(is_servers.then(|| store.location()));
            self.report(&error);
            asleep(pause)
        })
    }

    fn report(&mut self, error: &anyhow::Error) {
        crate::exit::report(error, &Default::default(), false);
        self.code = ERROR;
    }

    fn start(&mut self, job: &Entry, mut call: Command) -> Result<Stage> {
        let pid = self.children.start(&mut call).with_context(|| job.cannot_start())?;
        self.calls.insert(pid, (job.name().into(), Instant::now()));
        Ok(Stage::Running(Instant::now()))
    }
}

fn time_until(time: SystemTime) -> Duration {
    time.duration_since(SystemTime::now()).unwrap_or_default()
}

/// How long a job that could not run is left alone.
fn pause(job: &Entry) -> Duration {
    job.period.unwrap_or(MINUTE).clamp(SHORTEST_PAUSE, MINUTE)
}
