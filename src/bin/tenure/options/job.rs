//! The command that runs under a lease.

use std::ffi::OsString;
use std::time::Duration;

use clap::{Args, ValueHint};
use tenure::job::Job;
use tenure::{Request, parse_duration};

use super::values::Apply;

/// How a subcommand that runs a job is written.
pub fn job_usage(subcommand: &str) -> String {
    format!("tenure {subcommand} <NAME> [OPTIONS] -- <COMMAND>...")
}

#[derive(Args)]
#[group(skip)]
#[command(next_help_heading = "The job")]
pub struct JobOptions {
    /// Stop the job once it goes D without 'tenure renew' [default: no limit]
    #[arg(long, value_name = "D", value_parser = parse_duration, allow_negative_numbers = true)]
    ttl: Option<Duration>,
    /// The time between TERM and KILL when the job is stopped [default: 10s]
    #[arg(long, value_name = "D", value_parser = parse_duration, allow_negative_numbers = true)]
    grace: Option<Duration>,
    /// After a failed run, turn callers away for D, or with 'next' until the next scheduled time
    #[arg(long, value_name = "D", value_parser = retry_after, allow_negative_numbers = true)]
    pub retry_after: Option<RetryAfter>,
    /// The command and its arguments, after --
    #[arg(required = true, trailing_var_arg = true, help_heading = None)]
    #[arg(value_hint = ValueHint::CommandWithArguments)]
    pub command: Vec<OsString>,
}

#[derive(Clone, Copy)]
pub enum RetryAfter {
    Pause(Duration),
    Next,
}

fn retry_after(text: &str) -> Result<RetryAfter, String> {
    if text.trim().eq_ignore_ascii_case("next") {
        return Ok(RetryAfter::Next);
    }
    parse_duration(text).map(RetryAfter::Pause).map_err(|error| format!("{error}, or write next"))
}

impl JobOptions {
    pub fn apply_to(&self, request: Request) -> Request {
        request.apply(self.ttl, Request::ttl)
    }

    pub fn build(&self) -> Job {
        self.build_for(&self.command)
    }

    /// The job with these options, but another command.
    pub fn build_for(&self, command: &[OsString]) -> Job {
        let mut words = command.iter().cloned();
        Job::new(words.next().unwrap_or_default()).args(words).apply(self.grace, Job::grace)
    }
}
