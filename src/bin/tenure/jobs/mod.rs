//! `tenure jobs`: a file of jobs, each of which is a `tenure run`.

mod child;
mod entry;
mod file;
#[cfg(fuzzing)]
pub mod fuzz;
mod import;
mod runner;

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use tenure::command_support::become_program;
use tenure::{Lease, Status};

pub use self::child::Starter;
use self::entry::Entry;
use self::file::JobsFile;
use self::runner::Runner;
use crate::commands::status::{StatusOptions, Subject};
use crate::exit::ERROR;
use crate::options::{StoreOptions, hide};

const EXAMPLE: &str = r#"Example (a FILE for 'tenure jobs up'):
  [jobs.dump]
  every = "0 3 * * *"
  command = ["pg_dump", "app"]
  output = "app.sql"
  [jobs.upload]
  after = "dump"
  command = "gzip <app.sql | upload.sh"

A job's keys are the long options of 'tenure run', and command, dir, env, zone and shell.
[defaults] has keys for all the jobs."#;

#[derive(clap::Args)]
#[command(after_help = EXAMPLE, disable_help_subcommand = true, arg_required_else_help = true)]
pub struct Jobs {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Run the jobs that are due, and wait for them; for cron or a timer to call each minute
    Tick(Source),
    /// Run each job when it is due, in the foreground and for ever
    Up(Source),
    /// Run one job now, and show its output
    Start {
        #[command(flatten)]
        source: Source,
        /// The job
        #[arg(help_heading = None)]
        name: String,
    },
    /// Show the status of the file's jobs
    Status {
        #[command(flatten)]
        options: StatusOptions,
        #[command(flatten)]
        source: Source,
        /// One job, in full [default: a table of all]
        #[arg(help_heading = None)]
        name: Option<String>,
    },
    /// Print a crontab as a file of jobs
    Import {
        /// A user's crontab, as 'crontab -l' prints it [default: standard input]
        crontab: Option<PathBuf>,
    },
}

#[derive(clap::Args)]
#[command(mut_args = hide(&["verbose"]))]
struct Source {
    /// The jobs, in TOML
    #[arg(help_heading = None)]
    file: PathBuf,
    #[command(flatten)]
    store: StoreOptions,
}

impl Source {
    fn load(&self) -> Result<JobsFile> {
        // The jobs' own processes do the talking.
        JobsFile::load(&self.file, self.store.open()?.observe(|_| {}))
    }
}

impl Jobs {
    pub fn run(&self) -> Result<u32> {
        match &self.action {
            Action::Tick(source) => Runner::new(source.load()?, Starter::Tick)?.run(),
            Action::Up(source) => Runner::new(source.load()?, Starter::Up)?.run(),
            Action::Start { source, name } => start(&source.load()?, name),
            Action::Status { source, options, name } => {
                status(&source.load()?, name.as_deref(), options, source.store.quiet)
            }
            Action::Import { crontab } => import::run(crontab.as_deref()),
        }
    }
}

fn no_job(file: &JobsFile, name: &str) -> Result<u32> {
    file.report_mistakes();
    if file.stopped.iter().any(|lease| lease.name() == name) {
        return Ok(ERROR);
    }
    bail!("{} has no job '{name}'; 'tenure jobs status' lists them", file.path.display())
}

fn start(file: &JobsFile, name: &str) -> Result<u32> {
    let Some(job) = file.jobs.iter().find(|job| job.name() == name) else {
        return no_job(file, name);
    };
    let mut command = job.by_hand(&std::env::current_exe()?);
    become_program(&mut command).with_context(|| job.cannot_start())
}

fn status(
    file: &JobsFile,
    name: Option<&str>,
    options: &StatusOptions,
    is_quiet: bool,
) -> Result<u32> {
    let all = file.jobs.iter().map(|job| &job.lease).chain(&file.stopped);
    let mut leases: Vec<_> =
        all.filter(|it| name.is_none_or(|name| it.name() == name)).cloned().collect();
    if let Some(name) = name
        && leases.is_empty()
    {
        return no_job(file, name);
    }
    leases.sort_by(|one, other| one.name().cmp(other.name()));
    let scheduled: BTreeSet<_> =
        file.jobs.iter().filter(|job| job.is_scheduled()).map(Entry::name).collect();
    let never_called = &|lease: &Lease, status: &Status| {
        (scheduled.contains(lease.name()) && status.schedule.is_none()).then(|| {
            format!(
                "'{}' has never been called with its schedule in {}",
                lease.name(),
                lease.store().location()
            )
        })
    };
    let subject =
        Subject { store: &file.store, leases: &leases, never_called, is_one: name.is_some() };
    let code = options.show(subject, is_quiet)?;
    Ok(if file.report_mistakes() { ERROR } else { code })
}
