//! The command line: its definition, reading it, and running what it names.

use std::ffi::OsString;

use clap::error::ErrorKind;
use clap::{CommandFactory, Parser};
use tenure::Request;

use crate::commands::{
    acquire, disable, forget, generate, history, log, prune, refresh, release, renew, run, status,
    sweep, watch,
};
use crate::exit::{self, ERROR, WhenBusy};
use crate::jobs::Jobs;
use crate::options::JobOptions;
use crate::{misuse, output};

const EXAMPLES: &str = "\
Examples:
  tenure run backup --every daily --ttl 2h -- ./backup.sh
  tenure once cache -- ./prewarm.sh
  tenure refresh api --print access_token -- ./rotate.sh
  tenure sweep urls --items urls.txt --pause 350ms -- curl -fsS {}
  tenure jobs up jobs.toml
  tenure status

Exit codes:
  N         the job's own, with death by signal S as 128+S
  0         also: nothing was due
  75        busy or disabled, the wait timed out, or the lease is no longer yours
  123       a sweep completed and some items failed
  124       the job was stopped at its --ttl
  125       an error of tenure itself, bad usage and deadlock included
  126, 127  the command cannot be run, or was not found

Environment:
  TENURE_STORE  where leases are kept, unless --store is given
  NO_COLOR      turns colour off

A lease is a named lock with a fair queue. A crash frees it at once, and a hang frees it at the \
--ttl. A duration D is written like 350ms, 10s, 1h30m or 2d, or as a number of seconds.";

/// The groups of the help, each by the subcommand that opens it.
const GROUPS: [(&str, &str); 5] = [
    ("run", "Running jobs"),
    ("acquire", "Holding a lease by hand"),
    ("status", "Looking"),
    ("forget", "Cleaning up"),
    ("completions", "Installing"),
];

// The help, the completions and the man pages all come from this. With `defer`, a call builds the
// options of only the subcommand that it names.
#[derive(Parser)]
#[command(name = "tenure", version, about = "Make processes take turns", after_help = EXAMPLES)]
#[command(subcommand_value_name = "SUBCOMMAND", subcommand_help_heading = "Subcommands")]
#[command(defer = true, args_override_self = true, max_term_width = 100)]
enum Subcommand {
    /// Run a command while holding a lease
    Run(run::Run),
    /// Have one of many callers do the work while the rest wait for it
    Once(run::Once),
    /// Print a stored value, refreshing it first if it has expired
    Refresh(refresh::Refresh),
    /// Run a command for each item of a list, resuming after a crash
    Sweep(sweep::Sweep),
    /// Run the jobs of a file, from cron or in place of it
    Jobs(Jobs),
    /// Take a lease for the steps of a script, and print its id
    Acquire(acquire::Acquire),
    /// Restart a claim's TTL
    Renew(renew::Renew),
    /// Give up a lease that 'acquire' took, or evict its holders
    Release(release::Release),
    /// Keep new callers from a lease, as for maintenance
    Disable(disable::Disable),
    /// Let callers have a disabled lease again
    Enable(disable::Enable),
    /// Show who holds what, and why a job did not run
    Status(status::Status),
    /// List a lease's recent runs, newest last
    History(history::History),
    /// Print the output that a job kept with --log
    Log(log::Log),
    /// Print the present state, then a line of JSON for each change
    Watch(watch::Watch),
    /// Delete a lease's history, logs, successes, value and sweep
    Forget(forget::Forget),
    /// Delete the leases that have been idle and remember nothing
    Prune(prune::Prune),
    /// Print a shell's completion script
    Completions(generate::Completions),
    /// Print the man page, or write one for each subcommand
    Man(generate::Man),
}

impl Subcommand {
    fn run(&self) -> (anyhow::Result<u32>, WhenBusy) {
        match self {
            Self::Run(it) => (it.run(), it.task.common.when_busy()),
            Self::Once(it) => (it.task.run(Request::once), it.task.common.when_busy()),
            Self::Refresh(it) => (it.run(), it.common.when_busy()),
            Self::Sweep(it) => (it.run(), it.common.when_busy()),
            Self::Jobs(it) => (it.run(), WhenBusy::default()),
            Self::Acquire(it) => (it.run(), it.common.when_busy()),
            Self::Renew(it) => (it.run(), it.common.when_busy()),
            Self::Release(it) => (it.run(), it.common.when_busy()),
            Self::Disable(it) => (it.run(), it.store.when_busy()),
            Self::Enable(it) => (it.run(), it.store.when_busy()),
            Self::Status(it) => (it.run(), it.store.when_busy()),
            Self::History(it) => (it.run(), it.store.when_busy()),
            Self::Log(it) => (it.run(), it.store.when_busy()),
            Self::Watch(it) => (it.run(), it.store.when_busy()),
            Self::Forget(it) => (it.run(), it.common.when_busy()),
            Self::Prune(it) => (it.run(), it.store.when_busy()),
            Self::Completions(it) => (it.run(Self::command()), WhenBusy::default()),
            Self::Man(it) => (it.run(Self::command()), WhenBusy::default()),
        }
    }

    fn job(&mut self) -> Option<&mut JobOptions> {
        match self {
            Self::Run(it) => Some(&mut it.task.job),
            Self::Once(it) => Some(&mut it.task.job),
            Self::Refresh(it) => Some(&mut it.job),
            Self::Sweep(it) => Some(&mut it.job),
            _ => None,
        }
    }
}

/// Does what the command line says, and returns the exit code.
pub fn run(words: Vec<OsString>) -> u32 {
    let words = with_joined_wait(words);
    let mut subcommand = match Subcommand::try_parse_from(&words) {
        Ok(subcommand) => subcommand,
        Err(error) => return explain(error, &words),
    };
    if let Some(job) = subcommand.job() {
        match misuse::command_in(&words, job.command.len()) {
            Ok(command) => job.command = command.to_vec(),
            Err(slip) => {
                output::say(slip);
                return ERROR;
            }
        }
    }
    let (result, when_busy) = subcommand.run();
    result.unwrap_or_else(|error| exit::report(&error, &when_busy, subcommand.job().is_some()))
}

/// flock(1) takes seconds after `--wait` and a space, which the parser cannot tell from an operand. And `disable`
/// would take any limit there for one more name.
fn with_joined_wait(words: Vec<OsString>) -> Vec<OsString> {
    let is_disable = words.get(1).is_some_and(|word| word == "disable");
    let is_limit = |word: &str| {
        word.parse::<f32>().is_ok_and(f32::is_finite)
            || (is_disable && tenure::parse_duration(word).is_ok())
    };
    let mut own = words.windows(2).take_while(|pair| pair[0] != "--");
    let Some(at) =
        own.position(|pair| pair[0] == "--wait" && pair[1].to_str().is_some_and(is_limit))
    else {
        return words;
    };
    let joined = [&words[..at], &[words[at..at + 2].join("=".as_ref())], &words[at + 2..]].concat();
    // The two words may be the job's, or the number may be the lease's name.
    let is_ours = |mut parsed: Subcommand| {
        parsed.job().is_none_or(|job| {
            let command = misuse::command_in(&joined, job.command.len());
            command.is_ok_and(|command| at < joined.len() - command.len())
        })
    };
    if Subcommand::try_parse_from(&joined).is_ok_and(is_ours) { joined } else { words }
}

/// The definition, with its subcommands listed in groups. That would only slow a call that needs no help.
fn with_groups(definition: clap::Command) -> clap::Command {
    let (heading, literal) =
        (definition.get_styles().get_header(), definition.get_styles().get_literal());
    let mut template = String::from("{about}\n\n{usage-heading} {usage}\n");
    for subcommand in definition.get_subcommands() {
        let (name, about) = (subcommand.get_name(), subcommand.get_about().unwrap_or_default());
        if let Some((_, group)) = GROUPS.iter().find(|(first, _)| *first == name) {
            template += &format!("\n{heading}{group}:{heading:#}\n");
        }
        template += &format!("  {literal}{name:12}{literal:#} {about}\n");
    }
    template += &format!("\n{heading}Options:{heading:#}\n{{options}}{{after-help}}");
    definition.help_template(template)
}

/// Prints the help that was asked for, or what is wrong with `words`.
fn explain(error: clap::Error, words: &[OsString]) -> u32 {
    let error =
        &with_groups(Subcommand::command()).try_get_matches_from(words).err().unwrap_or(error);
    match error.kind() {
        ErrorKind::DisplayHelp | ErrorKind::DisplayVersion => match error.print() {
            Err(cause) if cause.kind() != std::io::ErrorKind::BrokenPipe => return ERROR,
            _ => return 0,
        },
        ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand => _ = error.print(),
        _ => {
            let mut definition = Subcommand::command().disable_help_subcommand(true);
            definition.build();
            let named = words.get(1).and_then(|word| definition.find_subcommand(word));
            output::say(misuse::describe(error, named, words));
        }
    }
    ERROR
}
