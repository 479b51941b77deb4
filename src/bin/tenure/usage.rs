//! Reading the command line, and saying in one line what is wrong with it.

use std::ffi::OsString;

use clap::error::{ContextKind, ErrorKind};

use crate::args::Args;
use crate::commands::{self, Subcommand};
use crate::{ERROR, output};

const EXAMPLES: &str = "\
Examples:
  tenure run backup --every daily --ttl 2h -- ./backup.sh
  tenure once cache -- ./prewarm.sh
  tenure refresh api --print access_token -- ./rotate.sh
  tenure sweep urls --items urls.txt --pause 350ms -- curl -fsS {}
  tenure status

Exit codes:
  the job's own, or 128+N if signal N killed it; 0 also if nothing was due
  75        busy, the wait timed out, or the lease is no longer yours
  123       a sweep completed and some items failed
  124       the job was stopped at its --ttl
  125       an error of tenure itself, bad usage and deadlock included
  126, 127  the command cannot be run, or was not found";

/// The whole command line, from which the help, the completions and the man page all come.
pub fn definition() -> clap::Command {
    with_subcommands(commands::ALL.iter())
}

fn with_subcommands<'a>(subcommands: impl Iterator<Item = &'a Subcommand>) -> clap::Command {
    clap::Command::new("tenure")
        .version(env!("CARGO_PKG_VERSION"))
        .about("Make processes take turns")
        .after_help(EXAMPLES)
        .subcommand_required(true)
        .arg_required_else_help(true)
        .max_term_width(100)
        .subcommands(subcommands.map(|it| {
            (it.define)(clap::Command::new(it.name).about(it.about).args_override_self(true))
        }))
}

/// Returns the exit code if there is nothing to run.
pub fn parse(words: Vec<OsString>) -> Result<(&'static Subcommand, Args), u8> {
    // Start-up is most of a run's cost, so only the subcommand that is named gets built.
    let named = commands::ALL.iter().find(|it| words.get(1).is_some_and(|word| word == it.name));
    let definition = named.map_or_else(definition, |named| with_subcommands([named].into_iter()));
    let mut matches =
        definition.try_get_matches_from(&words).map_err(|error| explain(&error, named))?;
    let (_, matches) = matches.remove_subcommand().ok_or(ERROR)?;
    Ok((named.ok_or(ERROR)?, Args::new(matches, words)))
}

fn explain(error: &clap::Error, named: Option<&Subcommand>) -> u8 {
    match error.kind() {
        ErrorKind::DisplayHelp | ErrorKind::DisplayVersion => {
            return error.print().map_or(ERROR, |()| 0);
        }
        ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand => {
            return error.print().map_or(ERROR, |()| ERROR);
        }
        _ => {}
    }
    let text = error.to_string();
    let lines = text
        .lines()
        .map(str::trim)
        .take_while(|line| !line.starts_with("Usage:") && !line.starts_with("For more"));
    let lines = lines.filter(|line| !line.is_empty() && !line.starts_with("tip: to pass"));
    let cause = lines.collect::<Vec<_>>().join(" ").replace(" tip: ", "; ");
    let cause = cause.trim_start_matches("error: ");
    match named {
        Some(Subcommand { name, .. }) => {
            output::say(format_args!("{cause}; see 'tenure {name} --help'"))
        }
        None if error.get(ContextKind::SuggestedSubcommand).is_some() => output::say(cause),
        None => output::say(format_args!(
            "{cause}; a subcommand comes first, as in 'tenure run NAME -- COMMAND'"
        )),
    }
    ERROR
}
