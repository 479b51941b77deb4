//! `tenure acquire`.

use std::ffi::OsString;
use std::time::Duration;

use anyhow::Result;
use tenure::{Action, ErrorKind, Request, parse_duration};

use crate::options::{Apply, Common, NAME_HELP, NO_WAIT, Sharing, Waiting};
use crate::output;

const EXAMPLE: &str = r#"Example:
  id=$(tenure acquire deploy --ttl 5m) || exit
  ./deploy.sh
  tenure release deploy --id "$id""#;

#[derive(clap::Args)]
#[command(after_help = EXAMPLE)]
pub struct Acquire {
    #[arg(help = NAME_HELP)]
    name: OsString,
    /// Let others take over once D passes without 'tenure renew' [default: 10s]
    #[arg(long, value_name = "D", value_parser = parse_duration, allow_negative_numbers = true)]
    ttl: Option<Duration>,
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
    pub fn run(&self) -> Result<u8> {
        let (lease, id) = (self.common.store.lease(&self.name)?, self.id.as_deref());
        let request = self.sharing.request(&lease, &self.waiting).apply(self.ttl, Request::ttl);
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
            _ = lease.detached(&receipt.id)?.fail();
        }
        delivered.map(|()| 0)
    }
}
