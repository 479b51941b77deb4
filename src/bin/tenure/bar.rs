//! A sweep's progress bar. The items' output is passed around it, so that neither garbles the other.

use std::io::{self, BufRead, BufReader, IsTerminal, PipeReader, Read, Write};
use std::sync::OnceLock;
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use tenure::job::Job;
use tenure::{Progress, SweepState};

/// How long the last output gets to arrive. A daemon that an item left keeps the pipe open for good.
const LAST_OUTPUT: Duration = Duration::from_secs(1);

/// The most output that is held back for want of a line's end.
const LONGEST_LINE: u64 = 64 << 10;

/// Made only once a cycle has begun, so that a call which is busy or not due draws nothing.
static BAR: OnceLock<ProgressBar> = OnceLock::new();

/// Runs `write` with the bar off the screen, if there is one.
pub fn aside(write: impl FnOnce()) {
    match BAR.get() {
        Some(bar) => bar.suspend(write),
        None => write(),
    }
}

pub fn is_wanted() -> bool {
    io::stderr().is_terminal() && std::env::var_os("TERM").is_some_and(|term| term != "dumb")
}

pub fn update(progress: &Progress) {
    let bar = BAR.get_or_init(|| {
        let style =
            ProgressStyle::with_template("{wide_bar} {pos}/{len}, {msg} failed, {eta} left");
        let bar = ProgressBar::new(progress.total)
            .with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()));
        let bar = bar.with_position(progress.done).with_message(progress.failed.to_string());
        // Items done before a resume say nothing of the pace.
        bar.reset_eta();
        bar.enable_steady_tick(Duration::from_millis(250));
        bar
    });
    bar.set_message(progress.failed.to_string());
    bar.set_position(progress.done);
    if progress.state != SweepState::Running {
        bar.finish_and_clear();
    }
}

/// Passes on what a job writes to the terminal.
pub struct Relay(Receiver<()>);

impl Relay {
    pub fn around(job: Job) -> io::Result<(Job, Self)> {
        let ((reader, writer), (alive, ended)) = (io::pipe()?, mpsc::channel());
        std::thread::Builder::new().spawn(move || {
            relay(reader);
            drop(alive);
        })?;
        // One pipe for both streams keeps their order.
        let job = if io::stdout().is_terminal() { job.stdout(writer.try_clone()?) } else { job };
        Ok((job.stderr(writer), Self(ended)))
    }

    /// Waits for the rest of the output. The job must have been dropped.
    pub fn finish(self) {
        _ = self.0.recv_timeout(LAST_OUTPUT);
    }
}

fn relay(reader: PipeReader) {
    let (mut reader, mut lines) = (BufReader::new(reader), Vec::new());
    while reader
        .by_ref()
        .take(LONGEST_LINE)
        .read_until(b'\n', &mut lines)
        .is_ok_and(|length| length > 0)
    {
        // Lines that have arrived together go out together, with one redraw.
        if !reader.buffer().contains(&b'\n') {
            lines.extend((!lines.ends_with(b"\n")).then_some(b'\n'));
            aside(|| _ = io::stderr().write_all(&lines));
            lines.clear();
        }
    }
}
