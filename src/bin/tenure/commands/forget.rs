//! `tenure forget`.

use std::ffi::OsString;

use crate::options::{Common, NAME_HELP};
use crate::output;

const EXAMPLE: &str =
    "Example (exits 75 while it is held, waited for or disabled):\n  tenure forget cache";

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
        let lease = self.common.store.lease(&self.name)?;
        let existed = lease.exists()?;
        lease.forget()?;
        if !existed && !self.common.store.quiet {
            output::say(output::never_used(&lease));
        }
        Ok(0)
    }
}
