//! `tenure sweep`.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, BufReader};
use std::num::{NonZeroU8, NonZeroU32, NonZeroUsize};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use tenure::command_support::Hint;
use tenure::job::{Dispatch, Job, Swept};
use tenure::{
    AllowedFailures, ItemList, Progress, Schedule, Separator, SweepState, parse_duration,
};

use crate::bar::{self, Relay};
use crate::options::{
    Apply, Common, JobOptions, NAME_HELP, NO_WAIT, ResultOptions, ScheduleOptions, Waiting, count,
    job_usage,
};
use crate::output;

const EXAMPLE: &str = "Examples:
  tenure sweep urls --items urls.txt --pause 350ms -- curl -fsS {}
  tenure sweep copies --items files.txt -I {} -- cp {} {}.bak

An argument that is exactly {} becomes the item; with none, the item is appended. It is also in \
TENURE_ITEM. Each checkpoint renews the --ttl. 'tenure status NAME --failed' lists the items that failed.";

#[derive(clap::Args)]
#[command(override_usage = job_usage("sweep"), after_help = EXAMPLE)]
pub struct Sweep {
    #[arg(help = NAME_HELP)]
    name: OsString,
    /// The list, one item a line [default: standard input]
    #[arg(long, value_name = "FILE")]
    items: Option<PathBuf>,
    /// Items end with NUL, as from find -print0
    #[arg(short = '0', long)]
    null: bool,
    /// Let an empty list complete a cycle
    #[arg(long)]
    allow_empty: bool,
    /// Put the item wherever TOKEN stands inside an argument, and leave other braces alone
    #[arg(short = 'I', long, value_name = "TOKEN")]
    replace: Option<OsString>,
    /// Items that may fail in a cycle that still counts as done [default: 10%]
    #[arg(long, value_name = "N|P%", allow_negative_numbers = true)]
    allow_failures: Option<AllowedFailures>,
    /// Items between synced checkpoints [default: 8]
    #[arg(long, value_name = "N", value_parser = count, allow_negative_numbers = true)]
    chunk: Option<NonZeroU32>,
    /// Sleep between chunks
    #[arg(long, value_name = "D", value_parser = parse_duration, allow_negative_numbers = true)]
    pause: Option<Duration>,
    /// Commands to keep running at once [default: 1]
    #[arg(short, long, value_name = "N", value_parser = count, allow_negative_numbers = true)]
    jobs: Option<NonZeroU32>,
    /// With several jobs, print the items' output in the order of the list
    #[arg(short, long)]
    keep_order: bool,
    /// The exit codes that stop the cycle, such as 2,255, or none [default: 255]
    #[arg(long, value_name = "LIST", value_parser = abort_codes)]
    abort_exit: Option<ExitCodes>,
    /// One command for each chunk, with its items as arguments
    #[arg(long)]
    batch: bool,
    /// Stop an item that takes longer, and count it as failed
    #[arg(long, value_name = "D", value_parser = parse_duration, allow_negative_numbers = true)]
    item_timeout: Option<Duration>,
    /// Start no new chunk after D, and leave the cycle paused
    #[arg(long, value_name = "D", value_parser = parse_duration, allow_negative_numbers = true)]
    budget: Option<Duration>,
    /// Drop an unfinished cycle and begin again
    #[arg(long)]
    restart: bool,
    /// Resume an unfinished cycle even if a different command began it
    #[arg(long, conflicts_with = "restart")]
    resume: bool,
    /// Share the cycle with every other caller that has the same command and list
    #[arg(long)]
    join: bool,
    /// Do only the items that failed in the last cycle, and read no list
    #[arg(long, conflicts_with_all = ["restart", "join"])]
    retry_failed: bool,
    #[command(flatten)]
    schedule: ScheduleOptions,
    #[command(flatten)]
    pub job: JobOptions,
    #[command(flatten)]
    results: ResultOptions,
    #[command(flatten)]
    waiting: Waiting<NO_WAIT>,
    #[command(flatten)]
    pub common: Common,
}

#[derive(Clone)]
struct ExitCodes(Vec<u8>);

fn abort_codes(text: &str) -> Result<ExitCodes, &'static str> {
    let codes = text.split(',').map(|code| code.trim().parse::<NonZeroU8>().map(NonZeroU8::get));
    let codes =
        if text.trim().eq_ignore_ascii_case("none") { Ok(Vec::new()) } else { codes.collect() };
    codes.map(ExitCodes).map_err(|_| "give exit codes from 1 to 255, such as 2,255, or none")
}

impl Sweep {
    pub fn run(&self) -> Result<u32> {
        let lease = self.common.store.lease(&self.name)?;
        // The library says when a list is needed, which is not while the work waits for what makes it.
        let (items, unread) = self
            .items()
            .map_or_else(|error| (ItemList::default(), Some(error)), |items| (items, None));
        let request = self.job.apply_to(self.waiting.request(&lease));
        let sweep = request
            .sweep_by(items.iter(), |item| *item)
            .apply(self.chunk, |sweep, size| sweep.chunk(size.get() as usize))
            .apply(self.pause, tenure::Sweep::pause)
            .apply(self.budget, tenure::Sweep::budget)
            .schedule(self.schedule.apply_to(Schedule::new(), self.job.retry_after))
            .apply(self.allow_failures, tenure::Sweep::allow_failures)
            .apply_if(self.restart, tenure::Sweep::restart)
            .apply_if(self.join, tenure::Sweep::join)
            .apply_if(self.retry_failed, tenure::Sweep::retry_failed)
            .apply_if(self.resume, tenure::Sweep::resume)
            .apply_if(self.allow_empty && unread.is_none(), tenure::Sweep::allow_empty);
        let at_once = self.jobs.and_then(|jobs| jobs.try_into().ok()).unwrap_or(NonZeroUsize::MIN);
        let dispatch = if self.batch {
            Dispatch::batches().at_once(at_once)
        } else {
            Dispatch::items(at_once)
        };
        let dispatch = dispatch
            .apply(self.item_timeout, Dispatch::timeout)
            .apply(self.abort_exit.clone(), |dispatch, codes| dispatch.abort_exit(codes.0))
            .apply_if(self.keep_order, Dispatch::keep_order);
        let job =
            self.results.apply_to(self.job.build()).apply(&self.schedule.conditions, Job::only_if);

        let run = |job: &Job, sweep| match &self.replace {
            Some(token) => job.sweep_replacing(token, sweep, dispatch),
            None => job.sweep(sweep, dispatch),
        };
        let swept = if bar::is_wanted() && !self.common.store.quiet {
            let (job, relay) = Relay::around(job).context("cannot set up the progress bar")?;
            let swept = run(&job, sweep.on_progress(bar::update));
            relay.finish();
            swept
        } else {
            run(&job, sweep)
        };
        if let Some(unread) = unread
            && swept.as_ref().is_err_and(|error| error.hint() == Some(Hint::EmptyList))
        {
            return Err(unread);
        }
        let Some(Swept { progress, exit, .. }) = swept? else { return Ok(0) };
        self.report_failures(progress);
        Ok(exit.pass_on())
    }

    /// Says how many items failed, once all have been tried.
    fn report_failures(&self, Progress { state, total, done, failed, .. }: Progress) {
        let verdict = match state {
            _ if failed == 0 || done < total => return,
            SweepState::Failed => {
                ", which is too many for the cycle to count (see --allow-failures)"
            }
            _ => "",
        };
        let is_plain = |c: char| c.is_alphanumeric() || "-_./:".contains(c);
        let name = self.name.to_str().filter(|it| it.chars().all(is_plain)).unwrap_or("NAME");
        output::say(format_args!(
            "{failed} of {total} items failed{verdict}; list them with 'tenure status {name} --failed'"
        ));
    }

    fn items(&self) -> Result<ItemList> {
        if self.retry_failed {
            return Ok(ItemList::default());
        }
        let separator = if self.null { Separator::Nul } else { Separator::Line };
        let Some(path) = self.items.as_ref().filter(|path| path.as_os_str() != "-") else {
            return Ok(ItemList::read(io::stdin().lock(), separator)?);
        };
        let file = File::open(path)
            .with_context(|| format!("cannot open the list of items {}", path.display()))?;
        ItemList::read(BufReader::new(file), separator).with_context(|| path.display().to_string())
    }
}
