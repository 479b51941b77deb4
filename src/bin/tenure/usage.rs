//! The command line: its definition, and reading it.

use std::ffi::OsString;

use clap::error::ErrorKind;

use crate::args::Args;
use crate::commands::{self, Subcommand};
use crate::{ERROR, misuse, output};

const EXAMPLES: &str = "\
Examples:
  tenure run backup --every daily --ttl 2h -- ./backup.sh
  tenure once cache -- ./prewarm.sh
  tenure refresh api --print access_token -- ./rotate.sh
  tenure sweep urls --items urls.txt --pause 350ms -- curl -fsS {}
  tenure status

Exit codes:
  N         the job's own, with death by signal S as 128+S
  0         also: nothing was due
  75        busy, the wait timed out, or the lease is no longer yours
  123       a sweep completed and some items failed
  124       the job was stopped at its --ttl
  125       an error of tenure itself, bad usage and deadlock included
  126, 127  the command cannot be run, or was not found

Environment:
  TENURE_STORE  where leases are kept, unless --store is given
  NO_COLOR      turns colour off

A lease is a named lock with a fair queue. A crash frees it at once, and a hang frees it at the \
--ttl. A duration D is written like 350ms, 10s, 1h30m or 2d, or as a number of seconds.";

/// The whole command line, from which the help, the completions and the man page all come.
pub fn definition() -> clap::Command {
    clap::Command::new("tenure")
        .version(env!("CARGO_PKG_VERSION"))
        .about("Make processes take turns")
        .after_help(EXAMPLES)
        .subcommand_required(true)
        .arg_required_else_help(true)
        .max_term_width(100)
        .subcommand_value_name("SUBCOMMAND")
        .subcommand_help_heading("Subcommands")
        .subcommands(commands::ALL.iter().map(|subcommand| subcommand.definition(None)))
}

/// Returns the exit code if there is nothing to run.
pub fn parse(words: Vec<OsString>) -> Result<(&'static Subcommand, Args), u8> {
    let named = commands::ALL.iter().find(|it| words.get(1).is_some_and(|word| word == it.name));
    let read =
        |named: &Subcommand| named.definition(Some(&words)).try_get_matches_from(&words[1..]);
    let matches = match named.map(read) {
        Some(Ok(matches)) => matches,
        // The help and the hints need the options that were not named.
        _ => {
            let whole = definition().try_get_matches_from(&words);
            let mut whole = whole.map_err(|error| explain(&error, named, &words))?;
            whole.remove_subcommand().ok_or(ERROR)?.1
        }
    };
    Ok((named.ok_or(ERROR)?, Args::new(matches, words)))
}

fn explain(error: &clap::Error, named: Option<&Subcommand>, words: &[OsString]) -> u8 {
    match error.kind() {
        ErrorKind::DisplayHelp | ErrorKind::DisplayVersion => match error.print() {
            Err(cause) if cause.kind() != std::io::ErrorKind::BrokenPipe => return ERROR,
            _ => return 0,
        },
        ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand => _ = error.print(),
        _ => output::say(misuse::describe(error, named, words)),
    }
    ERROR
}
