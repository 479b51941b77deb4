//! `tenure run`, and `tenure once`, which is `run` with other defaults.

use std::ffi::OsString;
use std::time::Duration;

use clap::{Arg, ArgAction, value_parser};
use tenure::Task;
use tenure::job::Exit;

use super::Subcommand;
use crate::args::{Args, DEFAULT_WAIT};
use crate::definition::Definition;
use crate::{Outcome, options};

pub const RUN: Subcommand = Subcommand {
    name: "run",
    about: "Run a command while holding a lease",
    define: |command| {
        define(command, options::NO_WAIT_BY_DEFAULT).args(options::sharing()).after_help(
            "Example (for cron: no overlap, once a day, never hangs):\n  \
             tenure run backup --every daily --ttl 2h -- ./backup.sh\n\n\
             The job gets TENURE_STORE, TENURE_NAME, TENURE_CLAIM, TENURE_FENCE and TENURE_PREVIOUS.",
        )
    },
    run: |args| run(args, args.request(Duration::ZERO)?.task()),
    runs_a_job: true,
};

pub const ONCE: Subcommand = Subcommand {
    name: "once",
    about: "Have one of many callers do the work while the rest wait for it",
    define: |command| {
        let steal = options::sharing()
            .into_iter()
            .map(|option| if option.get_id() == "steal" { option } else { option.hide(true) });
        define(command, options::WAIT_BY_DEFAULT).args(steal).after_help(
            "Example (20 callers, 1 run):\n  \
             tenure once cache --unless 'test -s cache.db' -- ./prewarm.sh\n\n\
             With neither --every nor --unless, the work is due once a boot. Exit 0 means that it is complete, whoever did it.",
        )
    },
    run: |args| run(args, args.request(DEFAULT_WAIT)?.once()),
    runs_a_job: true,
};

fn define<'a>(command: Definition<'a>, wait: &'static str) -> Definition<'a> {
    let is_command = |option: &Arg| option.get_id() == "command";
    let job = options::job().map(|option| {
        if is_command(&option) {
            option.required(false).required_unless_present("shell")
        } else {
            option
        }
    });
    command
        .arg(options::name())
        .args(options::waiting(wait))
        .args(job)
        .arg(options::every())
        .arg(
            options::option(
                "unless",
                "CMD",
                "A shell command, run under the lease: if it exits 0 there is nothing to do",
            )
            .value_parser(value_parser!(OsString)),
        )
        .arg(
            options::option("also", "NAME", "Hold this lease too (repeatable)")
                .action(ArgAction::Append),
        )
        .arg(options::path(
            "flock",
            "FILE",
            "Also hold a plain flock on FILE, for scripts that use flock(1)",
        ))
        // flock(1)'s spelling of `-- sh -c SCRIPT`.
        .arg(
            options::option("shell", "SCRIPT", "")
                .short('c')
                .long("command")
                .value_parser(value_parser!(OsString))
                .conflicts_with("command")
                .hide(true),
        )
        .args(options::common())
}

fn run(args: &Args, task: Task) -> Outcome {
    let task = args.apply(task, "every", Task::every);
    let task = args.apply(task, "retry-after", Task::retry_after);
    Ok(args.job()?.run(task)?.map_or(0, Exit::pass_on))
}
