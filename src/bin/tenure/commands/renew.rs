//! `tenure renew`.

use std::env;
use std::ffi::OsString;
use std::time::Duration;

use anyhow::{Context, Result};
use tenure::parse_duration;

use crate::options::{ClaimOptions, Common};

const EXAMPLES: &str = r#"Examples:
  tenure renew deploy --id "$id"
  tenure renew    # inside a job"#;

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Renew {
    /// The lease [default: that of the job this runs in]
    name: Option<OsString>,
    #[command(flatten)]
    claim: ClaimOptions,
    /// Change the TTL to D
    #[arg(long, value_name = "D", value_parser = parse_duration, allow_negative_numbers = true)]
    ttl: Option<Duration>,
    #[command(flatten)]
    pub common: Common,
}

impl Renew {
    pub fn run(&self) -> Result<u32> {
        let outside = "outside the job that holds it, renewing takes the lease's NAME and --id ID";
        let own_name = env::var_os("TENURE_NAME");
        let name = self.name.as_ref().or(own_name.as_ref()).context(outside)?;
        let lease = self.common.store.lease(name)?;
        let is_own = own_name.is_some_and(|name| name == lease.name());
        let own_id = env::var("TENURE_CLAIM").ok().filter(|_| is_own);
        let own_claim =
            || own_id.and_then(|id| lease.detached(&id).ok()).or_else(|| lease.enclosing_claim());
        let claim = self.claim.on(&lease, own_claim)?.context(outside)?;
        self.ttl.map_or_else(|| claim.renew(), |ttl| claim.renew_for(ttl))?;
        Ok(0)
    }
}
