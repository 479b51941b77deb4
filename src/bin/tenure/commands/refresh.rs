//! `tenure refresh`.

use std::ffi::OsString;
use std::io::{self, Read};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use tenure::job::Refreshed;
use tenure::{Credential, MAX_VALUE_BYTES, parse_duration};

use crate::options::RetryAfter;
use crate::options::{Apply, Common, JobOptions, NAME_HELP, TEN_MINUTES, Waiting, job_usage};
use crate::output;

const EXAMPLE: &str = "Example (20 callers, 1 token refresh):
  tenure refresh api --print access_token -- ./rotate.sh

COMMAND gets the old value on standard input, and prints the new one.";

#[derive(clap::Args)]
#[command(override_usage = job_usage("refresh"), after_help = EXAMPLE)]
pub struct Refresh {
    #[arg(help = NAME_HELP)]
    name: OsString,
    /// Print one field (a dotted path), raw, in place of the whole value
    #[arg(long, value_name = "KEY")]
    print: Option<String>,
    /// Where the JSON value states its expiry [default: the usual keys, or a JWT's exp]
    #[arg(long, value_name = "KEY")]
    expires: Option<String>,
    /// How long a value lasts that states no expiry, JSON or not
    #[arg(long, value_name = "D", value_parser = parse_duration, allow_negative_numbers = true)]
    lifetime: Option<Duration>,
    /// Refresh this long before expiry, and at most half the lifetime [default: 30s]
    #[arg(long, value_name = "D", value_parser = parse_duration, allow_negative_numbers = true)]
    skew: Option<Duration>,
    /// Keep the value in this file, which a login tool may also write
    #[arg(long, value_name = "PATH")]
    file: Option<PathBuf>,
    /// Standard input holds what this call printed and a server refused; refresh if it would print
    /// that again
    #[arg(long)]
    rejected: bool,
    #[command(flatten)]
    pub job: JobOptions,
    #[command(flatten)]
    waiting: Waiting<TEN_MINUTES>,
    #[command(flatten)]
    pub common: Common,
}

impl Refresh {
    pub fn run(&self) -> Result<u32> {
        let lease = self.common.store.lease(&self.name)?;
        let request = self.job.apply_to(self.waiting.request(&lease));
        let pause = match self.job.retry_after {
            Some(RetryAfter::Next) => {
                bail!("--retry-after: a refresh has no scheduled time; give a duration")
            }
            Some(RetryAfter::Pause(pause)) => Some(pause),
            None => None,
        };
        let refresh = request
            .refresh()
            .apply(&self.file, tenure::Refresh::file)
            .apply(pause, tenure::Refresh::retry_after);
        match self.job.build().refresh(refresh, &self.credential()?)? {
            Refreshed::Value(value) => output::deliver(&value).map(|()| 0),
            Refreshed::Failed(exit) => Ok(exit.pass_on()),
        }
    }

    fn credential(&self) -> Result<Credential> {
        let credential = Credential::new()
            .apply(&self.print, Credential::field)
            .apply(&self.expires, Credential::expires)
            .apply(self.lifetime, Credential::lifetime)
            .apply(self.skew, Credential::skew);
        if !self.rejected {
            return Ok(credential);
        }
        let mut refused = Vec::new();
        // Twice the limit on a value is enough to tell that it matches none.
        let read = io::stdin().take(2 * MAX_VALUE_BYTES).read_to_end(&mut refused);
        read.context("cannot read the rejected value from standard input")?;
        Ok(credential.rejected(&refused)?)
    }
}
