//! `tenure completions` and `tenure man`, both made from the definitions that parse the options.

use std::path::PathBuf;

use clap::{Arg, ValueHint, value_parser};
use clap_complete::Shell;

use super::Subcommand;
use crate::args::Args;
use crate::{Failure, Outcome, manual, output, usage};

pub const COMPLETIONS: Subcommand = Subcommand {
    name: "completions",
    about: "Print a shell's completion script",
    define: |command| {
        command
            .arg(Arg::new("shell").value_name("SHELL").help("The shell").value_parser(value_parser!(Shell)).required(true))
            .after_help("Example:\n  tenure completions bash > ~/.local/share/bash-completion/completions/tenure")
    },
    run: completions,
    runs_a_job: false,
};

pub const MAN: Subcommand = Subcommand {
    name: "man",
    about: "Print the man page, or write one for each subcommand",
    define: |command| {
        let folder = Arg::new("folder")
            .value_name("FOLDER")
            .help("Write tenure.1, tenure-run.1 and the rest here");
        command
            .arg(folder.value_parser(value_parser!(PathBuf)).value_hint(ValueHint::DirPath))
            .after_help("Examples:\n  tenure man | man -l -\n  tenure man ~/.local/share/man/man1")
    },
    run: man,
    runs_a_job: false,
};

fn completions(args: &Args) -> Outcome {
    let mut script = Vec::new();
    clap_complete::generate(
        args.get("shell").unwrap_or(Shell::Bash),
        &mut usage::definition(),
        "tenure",
        &mut script,
    );
    output::show(script).map(|_| 0)
}

fn man(args: &Args) -> Outcome {
    let pages = manual::pages(usage::definition());
    let Some(folder) = args.get::<PathBuf>("folder") else {
        return output::show(&pages[0].roff).map(|_| 0);
    };
    let write = |page: &manual::Page| std::fs::write(folder.join(&page.file), &page.roff);
    std::fs::create_dir_all(&folder).and_then(|()| pages.iter().try_for_each(write)).map_err(
        |error| {
            Failure::Other(format!("cannot write the man pages in {}: {error}", folder.display()))
        },
    )?;
    Ok(0)
}
