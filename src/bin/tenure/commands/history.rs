//! `tenure history`.

use std::ffi::OsString;
use std::time::Duration;

use jiff::tz::TimeZone;
use tenure::{Run, format_duration};

use crate::options::{NAME_HELP, StoreOptions, hide};
use crate::output;
use crate::table::{self, Cell, Tone};

/// The width of the longest run's bar, in columns.
const BAR_WIDTH: f64 = 20.0;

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
    let longest = runs.iter().map(|run| run.duration).max().filter(|_| table::is_terminal());
    let mut rows = vec![table::headings(&["STARTED", "OUTCOME", "WAIT", "DURATION"])];
    rows[0].extend(
        longest.map(|_| Cell::plain("")).into_iter().chain(table::headings(&["PROGRAM", "LABEL"])),
    );
    for run in runs {
        let tone = Tone::of(run.outcome);
        let mut row = vec![
            Cell::plain(run.started.to_zoned_datetime(zone.clone()).strftime("%Y-%m-%d %H:%M:%S")),
            Cell::new(table::outcome(run), tone),
            Cell::plain(format_duration(run.wait)),
            Cell::plain(format_duration(run.duration)),
        ];
        row.extend(longest.map(|longest| Cell::new(bar(run.duration, longest), tone)));
        row.extend([Cell::maybe(run.program.as_ref()), Cell::maybe(run.label.as_ref())]);
        rows.push(row);
    }
    table::render(&rows)
}

fn bar(duration: Duration, longest: Duration) -> String {
    let eighths = ((duration.div_duration_f64(longest) * BAR_WIDTH * 8.0).round() as usize).max(1);
    "█".repeat(eighths / 8) + ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"][eighths % 8]
}
