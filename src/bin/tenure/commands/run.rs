//! `tenure run`, and `tenure once`, which is `run` with other defaults.

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::Result;
use tenure::job::{Exit, Job};
use tenure::{Request, Task};

use crate::options::{
    Apply, Common, JobOptions, NAME_HELP, NO_WAIT, Schedule, Sharing, TEN_MINUTES, Waiting, hide,
    job_usage,
};

const RUN_EXAMPLE: &str = "Example (for cron: no overlap, once a day, never hangs):
  tenure run backup --every daily --ttl 2h -- ./backup.sh

The job gets TENURE_STORE, TENURE_NAME, TENURE_CLAIM, TENURE_FENCE and TENURE_PREVIOUS.";

const ONCE_EXAMPLE: &str = "Example (20 callers, 1 run):
  tenure once cache --unless 'test -s cache.db' -- ./prewarm.sh

With neither --every nor --unless, the work is due once a boot. Exit 0 means that it is complete, \
whoever did it.";

#[derive(clap::Args)]
#[command(override_usage = job_usage("run"), after_help = RUN_EXAMPLE)]
pub struct Run {
    #[command(flatten)]
    pub task: TaskOptions<NO_WAIT>,
}

#[derive(clap::Args)]
#[command(override_usage = job_usage("once"), after_help = ONCE_EXAMPLE)]
#[command(mut_args = hide(&["shared", "slots"]))]
pub struct Once {
    #[command(flatten)]
    pub task: TaskOptions<TEN_MINUTES>,
}

#[derive(clap::Args)]
#[command(mut_arg("command", |it| it.required(false).required_unless_present("script")))]
pub struct TaskOptions<const WAIT: u64> {
    #[arg(help = NAME_HELP)]
    name: OsString,
    /// Hold this lease too (repeatable)
    #[arg(long, value_name = "NAME")]
    also: Vec<String>,
    /// Also hold a plain flock on FILE, for scripts that use flock(1)
    #[arg(long, value_name = "FILE")]
    flock: Option<PathBuf>,
    // flock(1)'s spelling of `-- sh -c SCRIPT`.
    #[arg(short = 'c', long = "command", conflicts_with = "command", hide = true)]
    script: Option<OsString>,
    #[command(flatten)]
    schedule: Schedule,
    /// A shell command, run under the lease: if it exits 0 there is nothing to do
    #[arg(long, value_name = "CMD")]
    unless: Option<OsString>,
    #[command(flatten)]
    pub job: JobOptions,
    #[command(flatten)]
    waiting: Waiting<WAIT>,
    #[command(flatten)]
    sharing: Sharing,
    #[command(flatten)]
    pub common: Common,
}

impl<const WAIT: u64> TaskOptions<WAIT> {
    /// `into_task` is [`Request::task`] or [`Request::once`].
    pub fn run(&self, into_task: fn(Request) -> Task) -> Result<u8> {
        let lease = self.common.store.lease(&self.name)?;
        let request = self.job.apply_to(self.sharing.request(&lease, &self.waiting));
        let request = request.apply(&self.also, Request::also).apply(&self.flock, Request::flock);
        let task = into_task(request)
            .apply(self.schedule.every, Task::every)
            .apply(self.job.retry_after, Task::retry_after);
        let job = match &self.script {
            Some(script) => self.job.build_for(&["/bin/sh".into(), "-c".into(), script.clone()]),
            None => self.job.build(),
        };
        Ok(job.apply(&self.unless, Job::unless).run(task)?.map_or(0, Exit::pass_on))
    }
}
