//! How a lease is asked for, and how a claim on it is picked out later.

use std::num::NonZeroU32;
use std::time::Duration;

use clap::Args;
use tenure::{Detached, Lease, Request, parse_duration};

use super::values::{Apply, count, fence, priority};

/// How many seconds a subcommand waits unless told otherwise.
pub const NO_WAIT: u64 = 0;
pub const TEN_MINUTES: u64 = 600;

#[derive(Args)]
#[group(skip)]
#[command(next_help_heading = "Waiting")]
pub struct Waiting<const DEFAULT: u64> {
    #[arg(long, require_equals = true, overrides_with_all = ["no_wait", "timeout"])]
    #[arg(value_name = "D", value_parser = parse_duration, allow_negative_numbers = true)]
    #[arg(help = match DEFAULT {
        TEN_MINUTES => "Queue for at most D, or with no D for ever [default: 10m]",
        _ => "Queue for the lease, for at most D if given",
    })]
    wait: Option<Option<Duration>>,
    /// Exit 75 at once if the lease is busy
    #[arg(short, long, aliases = ["nonblocking", "nonblock", "nb"], overrides_with = "timeout")]
    no_wait: bool,
    // flock(1)'s spelling of --wait=D.
    #[arg(short = 'w', long, hide = true)]
    #[arg(value_name = "D", value_parser = parse_duration, allow_negative_numbers = true)]
    timeout: Option<Duration>,
    /// Higher is served first; equals go in arrival order [default: 0]
    #[arg(long, value_name = "N", value_parser = priority, allow_negative_numbers = true)]
    priority: Option<i32>,
    /// Text to show in status and history
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    label: Option<String>,
}

impl<const DEFAULT: u64> Waiting<DEFAULT> {
    pub fn request(&self, lease: &Lease) -> Request {
        let request = self.request_without_limit(lease);
        match self.wait {
            _ if self.no_wait => request.no_wait(),
            Some(limit) => request.apply(limit, Request::timeout),
            None => request.timeout(self.timeout.unwrap_or(Duration::from_secs(DEFAULT))),
        }
    }

    fn request_without_limit(&self, lease: &Lease) -> Request {
        lease.request().apply(self.priority, Request::priority).apply(&self.label, Request::label)
    }
}

#[derive(Args)]
#[group(skip)]
#[command(next_help_heading = "Other holders")]
pub struct Sharing {
    /// Hold the lease together with other shared holders
    #[arg(short, long)]
    shared: bool,
    /// Hold it as one of at most N; where callers differ, the smallest N counts
    #[arg(long, conflicts_with = "shared")]
    #[arg(value_name = "N", value_parser = count, allow_negative_numbers = true)]
    slots: Option<NonZeroU32>,
    /// Stop the present holders, then go ahead of the queue
    #[arg(long, conflicts_with_all = ["wait", "no_wait", "timeout", "shared", "slots"])]
    steal: bool,
    /// Remove the lease from the store when the last holder or waiter has left
    #[arg(long)]
    ephemeral: bool,
    // flock(1)'s spelling of the default.
    #[arg(short = 'x', short_alias = 'e', long, hide = true)]
    #[arg(conflicts_with_all = ["shared", "slots"])]
    exclusive: bool,
}

impl Sharing {
    pub fn request<const DEFAULT: u64>(
        &self,
        lease: &Lease,
        waiting: &Waiting<DEFAULT>,
    ) -> Request {
        let request = match self.steal {
            true => waiting.request_without_limit(lease).steal(),
            false => waiting.request(lease),
        };
        request
            .apply_if(self.ephemeral, Request::ephemeral)
            .apply_if(self.shared, Request::shared)
            .apply(self.slots, Request::slots)
    }
}

#[derive(Args)]
#[group(skip)]
pub struct ClaimOptions {
    /// The id that 'tenure acquire' printed
    #[arg(long, allow_hyphen_values = true)]
    id: Option<String>,
    /// Act only on the grant with this fence
    #[arg(long, value_name = "N", value_parser = fence, allow_negative_numbers = true)]
    fence: Option<u64>,
}

impl ClaimOptions {
    /// The claim that `--id` names, or else the one that `default` finds.
    pub fn on(
        &self,
        lease: &Lease,
        default: impl FnOnce() -> Option<Detached>,
    ) -> tenure::Result<Option<Detached>> {
        let named = self.id.as_ref().map(|id| lease.detached(id)).transpose()?;
        Ok(named.or_else(default).map(|claim| claim.apply(self.fence, Detached::fence)))
    }
}
