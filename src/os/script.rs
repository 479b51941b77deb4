//! Running a short shell command that is no part of a job.

use std::ffi::OsStr;
use std::io;
use std::process::{Command, ExitStatus};
use std::time::{Duration, Instant};

use super::backend::{HeldEnd, kill_tree, shell};

/// Runs `line` once `prepare` has set it up. Returns `None` if it was killed, with all that it had started,
/// for taking longer than `limit`. It is also killed before the command ends at a signal.
pub(crate) fn run_script(
    line: &OsStr,
    limit: Duration,
    prepare: impl FnOnce(&mut Command) -> &mut Command,
) -> io::Result<Option<ExitStatus>> {
    let end = HeldEnd::hold();
    let (mut child, started) = (prepare(&mut shell(line)).spawn()?, Instant::now());
    let kill = kill_tree(&child);
    while started.elapsed() < limit && !end.is_asked_for() {
        if let Some(status) = child.try_wait()? {
            return Ok(Some(status));
        }
        std::thread::sleep(
            (started.elapsed() / 8).clamp(Duration::from_micros(200), Duration::from_millis(100)),
        );
    }
    kill();
    // It is not waited for, since one that is stuck on a mount may never end.
    child.kill().map(|()| None)
}

#[cfg(all(test, unix))]
mod tests {
    use std::io::Read;

    use super::*;

    #[test]
    fn one_that_takes_too_long_is_killed_with_what_it_started() {
        let (mut output, writer) = io::pipe().unwrap();
        let ran = run_script("sleep 600; true".as_ref(), Duration::from_millis(200), |it| {
            it.stdout(writer)
        });
        assert!(ran.unwrap().is_none());
        // It ends once no process has the pipe.
        assert_eq!(output.read(&mut [0]).unwrap(), 0);
    }
}
