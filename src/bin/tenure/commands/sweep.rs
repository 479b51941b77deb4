//! `tenure sweep`.

use std::fs::File;
use std::io::{self, BufReader};
use std::num::{NonZeroU32, NonZeroUsize};
use std::path::PathBuf;
use std::time::Duration;

use tenure::job::{Dispatch, Swept};
use tenure::{ItemList, Progress, Separator, Sweep, SweepState};

use super::Subcommand;
use crate::args::Args;
use crate::bar::{self, Relay};
use crate::options::{self, count, duration, flag};
use crate::{Failure, Outcome, output};

pub const SWEEP: Subcommand = Subcommand {
    name: "sweep",
    about: "Run a command for each item of a list, resuming after a crash",
    define: |command| {
        command
            .arg(options::name())
            .arg(options::path("items", "FILE", "The list, one item a line [default: standard input]"))
            .arg(flag("null", "Items end with NUL, as from find -print0").short('0'))
            .arg(flag("allow-empty", "Let an empty list complete a cycle"))
            .arg(count("chunk", "Items between synced checkpoints [default: 8]"))
            .arg(duration("pause", "Sleep between chunks"))
            .arg(count("jobs", "Items of a chunk to run at once [default: 1]").short('j'))
            .arg(flag("batch", "One command for each chunk, with its items as arguments").conflicts_with("jobs"))
            .arg(duration("item-timeout", "Stop an item that takes longer, and count it as failed"))
            .arg(duration("budget", "Start no new chunk after D, and leave the cycle paused"))
            .arg(flag("restart", "Drop an unfinished cycle and begin again"))
            .arg(options::every())
            .args(options::waiting(options::NO_WAIT_BY_DEFAULT))
            .args(options::job())
            .args(options::common())
            .after_help(
                "Example:\n  \
                 tenure sweep urls --items urls.txt --pause 350ms -- curl -fsS {}\n\n\
                 An argument that is exactly {} becomes the item; with none, the item is appended. It is also in \
                 TENURE_ITEM. Each chunk renews the --ttl. 'tenure status NAME --failed' lists the items that failed.",
            )
    },
    run,
    runs_a_job: true,
};

fn run(args: &Args) -> Outcome {
    let (request, job, items) = (args.request(Duration::ZERO)?, args.job()?, items(args)?);
    let sweep = request.sweep_by(items.iter(), |item| *item);
    let sweep =
        args.apply(sweep, "chunk", |sweep, size: NonZeroU32| sweep.chunk(size.get() as usize));
    let sweep = args.apply(sweep, "pause", Sweep::pause);
    let sweep = args.apply(sweep, "budget", Sweep::budget);
    let sweep = args.apply(sweep, "every", Sweep::every);
    let sweep = args.apply(sweep, "retry-after", Sweep::retry_after);
    let sweep = args.apply_if(sweep, "restart", Sweep::restart);
    let sweep = args.apply_if(sweep, "allow-empty", Sweep::allow_empty);
    let at_once = args
        .get::<NonZeroU32>("jobs")
        .and_then(|jobs| jobs.try_into().ok())
        .unwrap_or(NonZeroUsize::MIN);
    let dispatch = if args.flag("batch") { Dispatch::batches() } else { Dispatch::items(at_once) };
    let dispatch = args.apply(dispatch, "item-timeout", Dispatch::timeout);

    let swept = if bar::is_wanted() && !args.flag("quiet") {
        let (job, relay) = Relay::around(job)
            .map_err(|error| Failure::Other(format!("cannot set up the progress bar: {error}")))?;
        let swept = job.sweep(sweep.on_progress(bar::update), dispatch);
        relay.finish();
        swept
    } else {
        job.sweep(sweep, dispatch)
    };
    let Some(Swept { progress, exit, .. }) = swept? else { return Ok(0) };
    if let Progress { state: SweepState::Completed, failed: failed @ 1.., total, .. } = progress {
        let is_plain = |c: char| c.is_alphanumeric() || "-_./:".contains(c);
        let name = args.name().and_then(|name| name.into_string().ok());
        let name = name.as_deref().filter(|name| name.chars().all(is_plain)).unwrap_or("NAME");
        output::say(format_args!(
            "{failed} of {total} items failed; list them with 'tenure status {name} --failed'"
        ));
    }
    Ok(exit.pass_on())
}

fn items(args: &Args) -> Result<ItemList, Failure> {
    let separator = if args.flag("null") { Separator::Nul } else { Separator::Line };
    let Some(path) = args.get::<PathBuf>("items").filter(|path| path.as_os_str() != "-") else {
        return Ok(ItemList::read(io::stdin().lock(), separator)?);
    };
    let file = File::open(&path).map_err(|error| {
        Failure::Other(format!("cannot open the list of items {}: {error}", path.display()))
    })?;
    ItemList::read(BufReader::new(file), separator)
        .map_err(|error| Failure::Other(format!("{}: {error}", path.display())))
}
