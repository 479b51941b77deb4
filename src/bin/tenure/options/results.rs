//! What becomes of a job's exit code and output, and who is told.

use std::ffi::OsString;
use std::time::Duration;

use clap::Args;
use tenure::job::{Job, Signal};
use tenure::parse_duration;

use super::values::{Apply, exit_code, whole_number};

#[derive(Args)]
#[group(skip)]
#[command(next_help_heading = "Success and failure")]
pub struct ResultOptions {
    /// Keep the job's output for 'tenure log', and print it only if the job fails
    #[arg(long)]
    pub log: bool,
    /// Count these exit codes as a success too, such as 24 or 1,24
    #[arg(long, value_name = "LIST", value_parser = exit_code, value_delimiter = ',')]
    ok_exit: Vec<u32>,
    /// Try a command that fails up to N more times
    #[arg(long, value_name = "N", value_parser = whole_number, allow_negative_numbers = true)]
    retries: Option<u32>,
    /// Wait D before the first retry, and twice as long before each next [default: 1s]
    #[arg(long, value_name = "D", value_parser = parse_duration, allow_negative_numbers = true)]
    #[arg(requires = "retries")]
    retry_delay: Option<Duration>,
    /// A shell command to run after a success, under the lease and for at most a minute
    #[arg(long, value_name = "CMD")]
    on_success: Option<OsString>,
    /// The same after a failure, or a crash of the run before; a hook gets TENURE_OUTCOME,
    /// TENURE_EXIT_CODE and TENURE_LOG
    #[arg(long, value_name = "CMD")]
    on_failure: Option<OsString>,
    /// A shell command to run once when the lease starts to fail its health check, and once when it has
    /// recovered; it gets TENURE_NAME, TENURE_EVENT and a message on standard input
    #[arg(long, value_name = "CMD")]
    pub notify: Option<OsString>,
    /// Stop the job with SIG, such as INT, in place of TERM
    #[arg(long, value_name = "SIG", help_heading = "The job")]
    signal: Option<Signal>,
}

impl ResultOptions {
    pub fn apply_to(&self, job: Job) -> Job {
        job.apply_if(self.log, Job::log)
            .ok_exit(self.ok_exit.iter().copied())
            .apply(self.retries, Job::retries)
            .apply(self.retry_delay, Job::retry_delay)
            .apply(&self.on_success, Job::on_success)
            .apply(&self.on_failure, Job::on_failure)
            .apply(&self.notify, Job::notify)
            .apply(self.signal, Job::signal)
    }
}
