//! `tenure acquire`.

use std::ffi::OsString;
use std::num::NonZeroU32;
use std::time::Duration;

use anyhow::{Result, bail};
use tenure::{Action, ErrorKind, Request, parse_duration};

use crate::options::{Apply, Common, NAME_HELP, NO_WAIT, Sharing, Waiting, count};
use crate::output;

const EXAMPLE: &str = r#"Example:
  id=$(tenure acquire deploy --pid $$) || exit
  ./deploy.sh
  tenure release deploy --id "$id" --exit-code $?"#;

#[derive(clap::Args)]
#[command(after_help = EXAMPLE)]
pub struct Acquire {
    #[arg(help = NAME_HELP)]
    name: OsString,
    /// Let others take over once D passes without 'tenure renew'
    #[arg(long, value_name = "D", value_parser = parse_duration, allow_negative_numbers = true)]
    ttl: Option<Duration>,
    /// Hold it for as long as this process lives, as in --pid $$ (in a folder only)
    #[arg(long, value_name = "PID", value_parser = count, allow_negative_numbers = true)]
    pid: Option<NonZeroU32>,
    /// Hold under this id; if it holds already, restart its TTL
    #[arg(long, allow_hyphen_values = true)]
    id: Option<String>,
    /// Print the action (claim, proceed or defer), the id and the fence as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    waiting: Waiting<NO_WAIT>,
    #[command(flatten)]
    sharing: Sharing,
    #[command(flatten)]
    pub common: Common,
}

impl Acquire {
    pub fn run(&self) -> Result<u32> {
        let (lease, id) = (self.common.store.lease(&self.name)?, self.id.as_deref());
        if self.ttl.is_none() && self.pid.is_none() {
            bail!(
                "say what frees the lease if the script dies: --pid $$ holds it while the shell \
                 lives, and --ttl D until D passes without 'tenure renew'"
            );
        }
        let request = self.sharing.request(&lease, &self.waiting).apply(self.ttl, Request::ttl);
        let request = request.apply(self.pid.map(NonZeroU32::get), Request::owner);
        let defers =
            |kind| matches!(kind, ErrorKind::Busy | ErrorKind::TimedOut | ErrorKind::Lost(_));
        let receipt = match request.acquire_detached(id) {
            Err(error) if self.json && defers(error.kind()) => {
                let id = id.map(str::trim);
                let answer =
                    serde_json::json!({ "action": Action::Defer, "id": id, "fence": null });
                output::show(output::json(&answer)?)?;
                return Err(error.into());
            }
            granted => granted?,
        };
        let text = if self.json { output::json(&receipt)? } else { format!("{}\n", receipt.id) };
        let delivered = output::deliver(text.as_bytes());
        if delivered.is_err() && receipt.action == Action::Claim {
            // Nobody has learnt the id, so nobody else could release it.
            _ = lease.detached(&receipt.id)?.release();
        }
        delivered.map(|()| 0)
    }
}
