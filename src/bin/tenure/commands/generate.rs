//! `tenure completions` and `tenure man`, both made from the definition that parses the options.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::{Command, ValueHint};
use clap_complete::Shell;

use crate::{manual, output};

#[derive(clap::Args)]
#[command(after_help = "Example:
  tenure completions bash > ~/.local/share/bash-completion/completions/tenure")]
pub struct Completions {
    /// The shell
    shell: Shell,
}

impl Completions {
    pub fn run(&self, mut definition: Command) -> Result<u32> {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut definition, "tenure", &mut script);
        output::show(script).map(|_| 0)
    }
}

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  tenure man | man -l -\n  tenure man ~/.local/share/man/man1")]
pub struct Man {
    /// Write tenure.1, tenure-run.1 and the rest here
    #[arg(value_hint = ValueHint::DirPath)]
    folder: Option<PathBuf>,
}

impl Man {
    pub fn run(&self, definition: Command) -> Result<u32> {
        let pages = manual::pages(definition);
        let Some(folder) = &self.folder else { return output::show(&pages[0].roff).map(|_| 0) };
        let write = |page: &manual::Page| fs::write(folder.join(&page.file), &page.roff);
        fs::create_dir_all(folder)
            .and_then(|()| pages.iter().try_for_each(write))
            .with_context(|| format!("cannot write the man pages in {}", folder.display()))?;
        Ok(0)
    }
}
