//! `tenure disable` and `tenure enable`.

use std::ffi::OsString;
use std::time::Duration;

use anyhow::Result;
use tenure::parse_duration;

use crate::options::{NAME_HELP, StoreOptions, hide};
use crate::output;

const EXAMPLE: &str = "Example:
  tenure disable backup --for 2h --reason 'moving the disk'

Callers are told the reason and exit 75, or wait. It lasts through a reboot. A job that is running \
goes on; 'tenure release NAME --force' stops it.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLE, mut_args = hide(&["quiet", "verbose"]))]
pub struct Disable {
    #[arg(help = NAME_HELP)]
    name: OsString,
    /// Enable it again after D [default: at 'tenure enable']
    #[arg(long = "for", value_name = "D")]
    #[arg(value_parser = parse_duration, allow_negative_numbers = true)]
    length: Option<Duration>,
    /// What callers and 'tenure status' say
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    reason: Option<String>,
    #[command(flatten)]
    pub store: StoreOptions,
}

impl Disable {
    pub fn run(&self) -> Result<u32> {
        let lease = self.store.lease(&self.name)?;
        let existed = lease.exists()?;
        lease.disable(self.length, self.reason.as_deref())?;
        if !existed && !self.store.quiet {
            output::say(format_args!(
                "{}; it is disabled all the same",
                output::never_used(&lease)
            ));
        }
        Ok(0)
    }
}

#[derive(clap::Args)]
#[command(after_help = "Example:\n  tenure enable backup", mut_args = hide(&["quiet", "verbose"]))]
pub struct Enable {
    #[arg(help = NAME_HELP)]
    name: OsString,
    #[command(flatten)]
    pub store: StoreOptions,
}

impl Enable {
    pub fn run(&self) -> Result<u32> {
        let lease = self.store.lease(&self.name)?;
        match lease.enable()? || self.store.quiet {
            true => {}
            false if lease.exists()? => {
                output::say(format_args!("'{}' was not disabled", lease.name()))
            }
            false => output::say(output::never_used(&lease)),
        }
        Ok(0)
    }
}
