//! `tenure forget`.

use std::ffi::OsString;

use crate::options::{Common, NAME_HELP};

const EXAMPLE: &str = "Example (exits 75 while it is held or waited for):\n  tenure forget cache";

#[derive(clap::Args)]
#[command(after_help = EXAMPLE)]
pub struct Forget {
    #[arg(help = NAME_HELP)]
    name: OsString,
    #[command(flatten)]
    pub common: Common,
}

impl Forget {
    pub fn run(&self) -> anyhow::Result<u32> {
        self.common.store.lease(&self.name)?.forget()?;
        Ok(0)
    }
}
