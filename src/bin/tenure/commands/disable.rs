//! `tenure disable` and `tenure enable`.

use std::ffi::OsString;
use std::time::{Duration, Instant};

use anyhow::Result;
use tenure::{Disabled, Lease, parse_duration};

use crate::options::{StoreOptions, hide};
use crate::output;

const EXAMPLE: &str = "Example:
  tenure disable backup --for 2h --reason 'moving the disk'

Callers are told the reason and exit 75, or wait. It lasts through a reboot. A job that is running \
goes on; 'tenure release NAME --force' stops it.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLE, mut_args = hide(&["quiet", "verbose"]))]
pub struct Disable {
    /// The leases
    #[arg(value_name = "NAME", required = true)]
    names: Vec<OsString>,
    /// Enable them again after D [default: at 'tenure enable']
    #[arg(long = "for", value_name = "D")]
    #[arg(value_parser = parse_duration, allow_negative_numbers = true)]
    length: Option<Duration>,
    /// What callers and 'tenure status' say; each reason is a hold of its own
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    reason: Option<String>,
    /// Return when their running jobs have ended, or exit 75 after D if given
    #[arg(long, require_equals = true, value_name = "D", value_parser = parse_duration)]
    wait: Option<Option<Duration>>,
    #[command(flatten)]
    pub store: StoreOptions,
}

impl Disable {
    pub fn run(&self) -> Result<u32> {
        let (leases, started) = (self.store.leases(&self.names)?, Instant::now());
        for lease in &leases {
            let existed = lease.exists()?;
            lease.disable(self.length, self.reason.as_deref())?;
            if !existed && !self.store.quiet {
                output::say(format_args!(
                    "{}; it is disabled all the same",
                    output::never_used(lease)
                ));
            }
        }
        if let Some(limit) = self.wait {
            for lease in &leases {
                lease.wait_until_free(
                    limit.unwrap_or(Duration::MAX).saturating_sub(started.elapsed()),
                )?;
            }
        }
        Ok(0)
    }
}

#[derive(clap::Args)]
#[command(after_help = "Example:\n  tenure enable backup --reason 'moving the disk'", mut_args = hide(&["verbose"]))]
pub struct Enable {
    /// The leases
    #[arg(value_name = "NAME", required = true)]
    names: Vec<OsString>,
    /// Lift only the hold with this reason [default: lift all, and name them]
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    reason: Option<String>,
    #[command(flatten)]
    pub store: StoreOptions,
}

impl Enable {
    pub fn run(&self) -> Result<u32> {
        for lease in self.store.leases(&self.names)? {
            let lifted = lease.lift_holds(self.reason.as_deref())?;
            if !self.store.quiet {
                self.report(&lease, &lifted)?;
            }
        }
        Ok(0)
    }

    /// Says all that the caller may not expect.
    fn report(&self, lease: &Lease, lifted: &[Disabled]) -> Result<()> {
        let (name, status) = (lease.name(), lease.status()?);
        let say = |what: &str, hold: &Disabled| {
            output::say(format_args!("'{name}' {what} {}", hold.describe(status.read_at)))
        };
        match (lifted, &self.reason) {
            ([], _) if !lease.exists()? => output::say(output::never_used(lease)),
            ([], _) if status.holds.is_empty() => {
                output::say(format_args!("'{name}' was not disabled"))
            }
            ([], _) => output::say(format_args!("'{name}' has no hold with that reason")),
            (_, Some(_)) => {}
            (_, None) => lifted.iter().for_each(|hold| say("is no longer", hold)),
        }
        status.holds.iter().for_each(|hold| say("is still", hold));
        Ok(())
    }
}
