//! `tenure release`.

use std::ffi::OsString;

use anyhow::{Result, bail};

use crate::options::{Claim, Common, NAME_HELP};

const EXAMPLES: &str = r#"Examples:
  tenure release deploy --id "$id"
  tenure release deploy --force"#;

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Release {
    #[arg(help = NAME_HELP)]
    name: OsString,
    #[command(flatten)]
    claim: Claim,
    /// Stop and evict whoever holds it
    #[arg(long, conflicts_with_all = ["id", "fence"])]
    force: bool,
    #[command(flatten)]
    pub common: Common,
}

impl Release {
    pub fn run(&self) -> Result<u8> {
        let lease = self.common.store.lease(&self.name)?;
        match self.claim.on(&lease, || None)? {
            Some(claim) => claim.release()?,
            None if self.force => lease.force_release()?,
            None => bail!("say whose claim to release with --id ID, or evict anyone with --force"),
        }
        Ok(0)
    }
}
