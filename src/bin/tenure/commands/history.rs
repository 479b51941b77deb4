//! `tenure history`.

use std::ffi::OsString;
use std::time::Duration;

use jiff::tz::TimeZone;
use tenure::{Outcome, Run, format_duration};

use crate::options::{NAME_HELP, StoreOptions, hide};
use crate::output;
use crate::table::{self, Cell, Tone};

/// The longest run's bar takes the room that the line has to spare, within these widths.
const WIDEST_BAR: usize = 20;
const NARROWEST_BAR: usize = 4;

/// The bars come after the durations.
const BAR_COLUMN: usize = 4;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  tenure history backup", mut_args = hide(&["quiet", "verbose"]))]
pub struct History {
    #[arg(help = NAME_HELP)]
    name: OsString,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    pub store: StoreOptions,
}

impl History {
    pub fn run(&self) -> anyhow::Result<u32> {
        let runs = self.store.lease(&self.name)?.history()?;
        output::show(match &runs[..] {
            _ if self.json => output::json(&runs)?,
            [] => "no runs\n".into(),
            runs => render(runs),
        })?;
        Ok(0)
    }
}

fn render(runs: &[Run]) -> String {
    let zone = TimeZone::system();
    let has_labels = runs.iter().any(|run| run.label.is_some());
    let mut rows = vec![table::headings(&["STARTED", "OUTCOME", "WAIT", "DURATION", "PROGRAM"])];
    rows[0].extend(has_labels.then(|| Cell::new("LABEL", Tone::Heading)));
    for run in runs {
        let mut row = vec![
            Cell::plain(run.started.to_zoned_datetime(zone.clone()).strftime("%Y-%m-%d %H:%M:%S")),
            Cell::new(table::outcome(run), Tone::of(run.outcome)),
            Cell::plain(format_duration(run.wait)),
            Cell::plain(duration(run).map_or("unknown".into(), format_duration)),
            Cell::maybe(run.program.as_ref()),
        ];
        row.extend(has_labels.then(|| Cell::maybe(run.label.as_ref())));
        rows.push(row);
    }
    let width = table::room_beside(&rows).min(WIDEST_BAR);
    if table::is_terminal() && width >= NARROWEST_BAR {
        let longest = runs.iter().filter_map(duration).max().unwrap_or_default();
        let bar_of = |run| duration(run).map_or(String::new(), |it| bar(it, longest, width));
        let bars = runs.iter().map(|run| Cell::new(bar_of(run), Tone::of(run.outcome)));
        for (row, cell) in rows.iter_mut().zip([Cell::plain("")].into_iter().chain(bars)) {
            row.insert(BAR_COLUMN, cell);
        }
    }
    table::render(&rows)
}

/// A crash has none, since it is found only some time after it happened.
fn duration(run: &Run) -> Option<Duration> {
    (run.outcome != Outcome::Crashed).then_some(run.duration)
}

fn bar(duration: Duration, longest: Duration, width: usize) -> String {
    let eighths =
        ((duration.div_duration_f64(longest) * width as f64 * 8.0).round() as usize).max(1);
    "█".repeat(eighths / 8) + ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"][eighths % 8]
}
