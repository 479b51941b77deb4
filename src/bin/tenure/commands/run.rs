//! `tenure run`, and `tenure once`, which is `run` with other defaults.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use tenure::command_support::{is_in_lock_folder, user_shell};
use tenure::job::{Exit, Job, RunOnly};
use tenure::{Lease, Request, Schedule, Task};

use crate::jobs::Starter;
use crate::options::{
    Apply, Common, JobOptions, NAME_HELP, NO_WAIT, ResultOptions, ScheduleOptions, Sharing,
    TEN_MINUTES, Waiting, job_usage,
};

const RUN_EXAMPLE: &str = "Example (for cron: no overlap, once a day, never hangs):
  tenure run backup --every daily --ttl 2h -- ./backup.sh

The job gets TENURE_STORE, TENURE_NAME, TENURE_CLAIM, TENURE_FENCE and TENURE_PREVIOUS, and with \
--slots a number from 0 in TENURE_SLOT.";

const ONCE_EXAMPLE: &str = "Example (20 callers, 1 run):
  tenure once cache --makes cache.db -- sh -c './dump.sh >\"$TENURE_OUTPUT\"'

With none of --makes, --every, --key, --after and --unless, the work is due once a boot. Exit 0 means that it is complete, \
whoever did it.";

#[derive(clap::Args)]
#[command(override_usage = job_usage("run"), after_help = RUN_EXAMPLE)]
pub struct Run {
    #[command(flatten)]
    pub task: TaskOptions<NO_WAIT>,
    // How `tenure jobs` starts each job.
    #[arg(long, hide = true)]
    started_by: Option<Starter>,
}

impl Run {
    pub fn run(&self) -> Result<u32> {
        match self.started_by {
            Some(starter) => starter.run(&self.task),
            None => self.task.run(Request::task),
        }
    }
}

#[derive(clap::Args)]
#[command(override_usage = job_usage("once"), after_help = ONCE_EXAMPLE)]
#[command(mut_arg("shared", |it| it.hide(true)), mut_arg("slots", |it| it.hide(true)))]
pub struct Once {
    #[command(flatten)]
    pub task: TaskOptions<TEN_MINUTES>,
}

#[derive(clap::Args)]
#[command(mut_arg("command", |it| it.required(false).required_unless_present("script")))]
pub struct TaskOptions<const WAIT: u64> {
    #[arg(help = NAME_HELP)]
    pub name: OsString,
    /// Hold this lease too (repeatable)
    #[arg(long, value_name = "NAME")]
    also: Vec<String>,
    /// Also hold a plain flock on FILE, for scripts that use flock(1)
    #[arg(long, value_name = "FILE")]
    flock: Option<PathBuf>,
    // flock(1)'s spelling of `-- sh -c SCRIPT`.
    #[arg(short = 'c', long = "command", conflicts_with = "command", hide = true)]
    script: Option<OsString>,
    /// Replace FILE with the job's standard output, whole, and only if the job succeeds
    #[arg(long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Do nothing if PATH is made; else the job builds it at $TENURE_OUTPUT, to be renamed on success
    #[arg(long, value_name = "PATH", conflicts_with_all = ["output", "unless"])]
    pub makes: Option<PathBuf>,
    /// Build PATH where it is, for what cannot be renamed, such as a virtualenv or a volume
    #[arg(long, requires = "makes")]
    in_place: bool,
    #[command(flatten)]
    pub schedule: ScheduleOptions,
    /// A shell command, run under the lease: if it exits 0 there is nothing to do
    #[arg(long, value_name = "CMD")]
    pub unless: Option<OsString>,
    #[command(flatten)]
    pub job: JobOptions,
    #[command(flatten)]
    pub results: ResultOptions,
    #[command(flatten)]
    waiting: Waiting<WAIT>,
    #[command(flatten)]
    sharing: Sharing,
    #[command(flatten)]
    pub common: Common,
}

impl<const WAIT: u64> TaskOptions<WAIT> {
    /// `into_task` is [`Request::task`] or [`Request::once`].
    pub fn run(&self, into_task: fn(Request) -> Task) -> Result<u32> {
        let lease = self.common.store.lease(&self.name)?;
        let (job, task) = self.build(&lease, into_task, Schedule::new())?;
        Ok(job.run(task)?.map_or(0, Exit::pass_on))
    }

    /// Adds these options to a `schedule`, and makes the job and its task.
    pub fn build(
        &self,
        lease: &Lease,
        into_task: fn(Request) -> Task,
        schedule: Schedule,
    ) -> Result<(Job<RunOnly>, Task)> {
        if self.flock.is_none() && is_lock_file(Path::new(&self.name)) {
            bail!(
                "NAME is only a name, so this would run beside whoever has {0} locked with flock; \
                 add --flock {0} to lock that file too, or use a name that is not a path",
                self.name.display()
            );
        }
        if self.output.as_ref().is_some_and(|file| file.as_os_str() == "-") {
            bail!(
                "--output replaces a file, and '-' is none; leave it out to use standard output, \
                 or write ./- for a file of that name"
            );
        }
        let request = self.job.apply_to(self.sharing.request(lease, &self.waiting));
        let request = request.apply(&self.also, Request::also).apply(&self.flock, Request::flock);
        let task =
            into_task(request).schedule(self.schedule.apply_to(schedule, self.job.retry_after));
        let job = match &self.script {
            Some(script) => {
                self.job.build_for(&[&user_shell()[..], std::slice::from_ref(script)].concat())
            }
            None => self.job.build(),
        };
        let job = Job::<RunOnly>::from(self.results.apply_to(job))
            .apply(&self.schedule.conditions, Job::only_if)
            .apply(&self.unless, Job::unless)
            .apply(&self.output, Job::output)
            .apply(&self.makes, Job::makes)
            .apply_if(self.in_place, Job::in_place);
        Ok((job, task))
    }
}

/// Whether someone who gives this name most likely means the file, as flock(1) would.
fn is_lock_file(name: &Path) -> bool {
    name.is_absolute()
        && (name.as_os_str().as_encoded_bytes().ends_with(b".lock") || is_in_lock_folder(name))
}
