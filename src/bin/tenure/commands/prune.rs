//! `tenure prune`.

use std::time::Duration;

use tenure::parse_duration;

use crate::options::StoreOptions;
use crate::output;

const EXAMPLE: &str = "Example (prints the names that it removes):
  tenure prune --older-than 30d

A lease that has a value, a schedule, a key, unfinished work or a disable is kept.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLE)]
pub struct Prune {
    /// Remove only leases that have been idle for D
    #[arg(long, value_name = "D", value_parser = parse_duration, allow_negative_numbers = true)]
    older_than: Duration,
    #[command(flatten)]
    pub store: StoreOptions,
}

impl Prune {
    pub fn run(&self) -> anyhow::Result<u32> {
        let names = self.store.open()?.prune(self.older_than)?;
        if !self.store.quiet {
            output::show(names.iter().flat_map(|name| [name, "\n"]).collect::<String>())?;
        }
        Ok(0)
    }
}
