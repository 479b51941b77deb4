//! The `tenure run` that `tick` or `up` starts for a job. It speaks for itself, and so can outlive them.

use std::sync::{Arc, OnceLock};
use std::time::Instant;

use anyhow::Result;
use tenure::job::Exit;
use tenure::{NoticeKind, Request, Schedule, Store, format_duration};

use crate::commands::run::TaskOptions;
use crate::exit::{self, ERROR, WhenBusy};
use crate::options::NO_WAIT;
use crate::output;

/// The exit code of a child whose job ran and failed.
pub const FAILED: u32 = 1;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Starter {
    Tick,
    Up,
}

impl Starter {
    pub fn as_option(self) -> &'static str {
        if self == Self::Up { "--started-by=up" } else { "--started-by=tick" }
    }

    /// Exits 0 unless the job has [`FAILED`], or could not be tried.
    pub fn run(self, options: &TaskOptions<NO_WAIT>) -> Result<u32> {
        let (started, name) = (Arc::new(OnceLock::new()), options.name.display());
        let least =
            if options.common.store.verbose { NoticeKind::Decision } else { NoticeKind::Warning };
        let noted = Arc::clone(&started);
        let store = Store::open_default()?.observe(move |notice| match notice.kind() {
            NoticeKind::Started if noted.set(Instant::now()).is_ok() && self == Self::Up => {
                say_with_time(notice)
            }
            kind if kind >= least => output::say(notice),
            _ => {}
        });
        let lease = store.lease(&name.to_string())?;
        let (job, task) = options.build(&lease, Request::task, Schedule::new())?;
        let ran = job.run(task);
        let has_succeeded = matches!(ran, Ok(None | Some(Exit::Code(0))));
        let ending = ran.as_ref().ok().copied().flatten();
        let error = ran.err().map(|error| {
            exit::report(&error.into(), &WhenBusy { quiet: true, code: Some(0) }, true)
        });
        let Some(started) = started.get() else {
            return Ok(if has_succeeded || error == Some(0) { 0 } else { ERROR });
        };
        // A job that is told to stop has not succeeded, whatever it exits with.
        let runs = if self == Self::Up { lease.history() } else { Ok(Vec::new()) };
        let own = runs.iter().flatten().rfind(|run| run.pid == Some(std::process::id()));
        let said = own
            .map(crate::table::outcome)
            .or(ending.map(|exit| exit.to_string()))
            .unwrap_or("failed".into());
        if self == Self::Up {
            say_with_time(format_args!(
                "'{name}' {said} after {}",
                format_duration(started.elapsed())
            ));
        } else if !has_succeeded && (error.is_some() || !options.results.log) {
            output::say(format_args!("the job of '{name}' {said}"));
        }
        Ok(if has_succeeded { 0 } else { FAILED })
    }
}

pub fn say_with_time(message: impl std::fmt::Display) {
    let now = jiff::Timestamp::now().to_zoned_datetime(jiff::tz::TimeZone::system());
    output::say(format_args!("{} {message}", now.strftime("%Y-%m-%d %H:%M:%S")));
}
