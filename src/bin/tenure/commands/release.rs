//! `tenure release`.

use std::ffi::OsString;

use anyhow::{Result, bail};

use crate::options::{ClaimOptions, Common, NAME_HELP, exit_code};
use crate::output;

const EXAMPLES: &str = r#"Examples:
  tenure release deploy --id "$id" --exit-code $?
  tenure release deploy --force"#;

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Release {
    #[arg(help = NAME_HELP)]
    name: OsString,
    #[command(flatten)]
    claim: ClaimOptions,
    /// Record how the work ended: 0 is a success [default: no result, shown as 'released']
    #[arg(long, value_name = "N", value_parser = exit_code, allow_negative_numbers = true)]
    exit_code: Option<u32>,
    /// Stop and evict whoever holds it
    #[arg(long, conflicts_with_all = ["id", "fence", "exit_code"])]
    force: bool,
    #[command(flatten)]
    pub common: Common,
}

impl Release {
    pub fn run(&self) -> Result<u32> {
        let lease = self.common.store.lease(&self.name)?;
        match self.claim.on(&lease, || None)? {
            Some(claim) => self.exit_code.map_or_else(|| claim.release(), |it| claim.finish(it))?,
            None if self.force && lease.exists()? => lease.force_release()?,
            None if self.force && self.common.store.quiet => {}
            None if self.force => output::say(output::never_used(&lease)),
            None => bail!("say whose claim to release with --id ID, or evict anyone with --force"),
        }
        Ok(0)
    }
}
