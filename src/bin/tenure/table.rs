//! Text for people: aligned columns, relative times, and colour on a terminal.

use std::fmt::Display;
use std::io::IsTerminal;

use tenure::{Outcome, Run, Timestamp, format_duration, printable};
use unicode_width::UnicodeWidthStr;

#[derive(Clone, Copy)]
pub enum Tone {
    Plain,
    Heading,
    Good,
    Notable,
    Bad,
}

pub struct Cell(String, Tone);

impl Cell {
    pub fn new(text: impl Display, tone: Tone) -> Self {
        Self(printable(&text.to_string()).into_owned(), tone)
    }

    pub fn plain(text: impl Display) -> Self {
        Self::new(text, Tone::Plain)
    }

    /// A dash for nothing.
    pub fn maybe(text: Option<impl Display>) -> Self {
        text.map_or_else(|| Self::plain("-"), Self::plain)
    }
}

pub fn headings(names: &[&str]) -> Vec<Cell> {
    names.iter().map(|name| Cell::new(name, Tone::Heading)).collect()
}

pub fn is_terminal() -> bool {
    std::io::stdout().is_terminal()
}

/// Lines up the rows' cells.
pub fn render(rows: &[Vec<Cell>]) -> String {
    let is_set = |name| std::env::var_os(name).filter(|value| !value.is_empty());
    let colour = is_terminal()
        && is_set("NO_COLOR").is_none()
        && is_set("TERM").is_none_or(|term| term != "dumb");
    let mut widths = vec![0; rows.iter().map(Vec::len).max().unwrap_or(0)];
    for (column, Cell(text, _)) in rows.iter().flat_map(|row| row.iter().enumerate()) {
        widths[column] = widths[column].max(text.width());
    }
    let mut table = String::new();
    for row in rows {
        for (Cell(text, tone), width) in row.iter().zip(&widths) {
            match tone.escape().filter(|_| colour && !text.is_empty()) {
                Some(escape) => table.extend([escape, text, "\x1b[0m"]),
                None => table.push_str(text),
            }
            table.extend(std::iter::repeat_n(' ', width - text.width() + 2));
        }
        table.truncate(table.trim_end_matches(' ').len());
        table.push('\n');
    }
    table
}

impl Tone {
    fn escape(self) -> Option<&'static str> {
        match self {
            Self::Plain => None,
            Self::Heading => Some("\x1b[1m"),
            Self::Good => Some("\x1b[32m"),
            Self::Notable => Some("\x1b[33m"),
            Self::Bad => Some("\x1b[31m"),
        }
    }

    pub fn of(outcome: Outcome) -> Self {
        match outcome {
            Outcome::Succeeded => Self::Good,
            Outcome::Failed | Outcome::Killed | Outcome::Expired | Outcome::Crashed => Self::Bad,
            Outcome::Released => Self::Plain,
            _ => Self::Notable,
        }
    }
}

/// How long before `now` something began.
pub fn age(time: Timestamp, now: Timestamp) -> String {
    format_duration(now.duration_since(time).try_into().unwrap_or_default())
}

/// `3m 5s ago`, or `in 3m 5s`.
pub fn relative(time: Timestamp, now: Timestamp) -> String {
    if time > now { format!("in {}", age(now, time)) } else { format!("{} ago", age(time, now)) }
}

/// A run's outcome, with its exit code where that says more.
pub fn outcome(run: &Run) -> String {
    match run.exit_code {
        Some(code @ 1..) => format!("{} (exit {code})", run.outcome),
        _ => run.outcome.to_string(),
    }
}
