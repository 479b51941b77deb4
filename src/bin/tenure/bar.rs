//! A sweep's progress bar. The items' output is passed around it, so that neither garbles the other.

use std::fmt;
use std::io::{self, IsTerminal, PipeReader, PipeWriter, Write};
use std::sync::OnceLock;
use std::thread::JoinHandle;
use std::time::Duration;

use indicatif::{HumanDuration, ProgressBar, ProgressState, ProgressStyle};
use tenure::command_support::EndMark;
use tenure::job::Job;
use tenure::{Progress, SweepState};

/// The most output that is held back for want of a line's end.
const LONGEST_LINE: usize = 64 << 10;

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
    tenure::command_support::can_draw_on(io::stderr())
}

pub fn update(progress: &Progress) {
    let bar = BAR.get_or_init(|| {
        let style =
            ProgressStyle::with_template("{wide_bar} {pos}/{len}, {msg} failed, {left} left");
        let style = style.map(|style| style.with_key("left", time_left));
        let bar = ProgressBar::new(progress.total)
            .with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()));
        let bar = bar.with_position(progress.done).with_message(progress.failed.to_string());
        // Items done before a resume say nothing of the pace. The tick makes them the baseline.
        bar.tick();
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

/// There is no estimate until an item has finished.
fn time_left(state: &ProgressState, out: &mut dyn fmt::Write) {
    _ = match state.per_sec() > 0.0 {
        true => write!(out, "{:#}", HumanDuration(state.eta())),
        false => out.write_str("?"),
    };
}

/// Passes on what a job writes to the terminal.
pub struct Relay {
    writer: PipeWriter,
    mark: EndMark,
    thread: JoinHandle<()>,
}

impl Relay {
    pub fn around(job: Job) -> io::Result<(Job, Self)> {
        let ((reader, writer), mark) = (io::pipe()?, EndMark::default());
        let thread = std::thread::Builder::new().spawn(move || relay(reader, mark))?;
        // One pipe for both streams keeps their order.
        let job = if io::stdout().is_terminal() { job.stdout(writer.try_clone()?) } else { job };
        Ok((job.stderr(writer.try_clone()?), Self { writer, mark, thread }))
    }

    /// Passes on the rest of the output, however slow the terminal is, and takes the bar away.
    pub fn finish(self) {
        _ = self.mark.write(&self.writer);
        _ = self.thread.join();
        if let Some(bar) = BAR.get() {
            bar.finish_and_clear();
        }
    }
}

fn relay(output: PipeReader, mark: EndMark) {
    let (mut held, show) = (Vec::new(), |lines: &[u8]| aside(|| _ = io::stderr().write_all(lines)));
    mark.drain(output, |bytes| {
        held.extend(bytes);
        if held.len() > LONGEST_LINE && !held.contains(&b'\n') {
            held.push(b'\n');
        }
        // Lines that have arrived together go out together, with one redraw.
        if let Some(end) = held.iter().rposition(|byte| *byte == b'\n') {
            show(held.drain(..=end).as_slice());
        }
    });
    if !held.is_empty() {
        show(&[&held, &b"\n"[..]].concat());
    }
}
