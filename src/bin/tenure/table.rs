//! Text for people: aligned columns, relative times, and colour on a terminal.

use std::fmt::Display;
use std::io::IsTerminal;

use tenure::{Outcome, Run, printable};
use terminal_size::terminal_size_of;
use unicode_width::UnicodeWidthStr;

/// The blanks between columns.
const GAP: usize = 2;

/// A first cell that is wider gets a line of its own, if the table would not fit otherwise.
const FIRST_COLUMN: usize = 19;

/// The most that a column is kept wide for the sake of one word.
const LONG_WORD: usize = 24;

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

/// How many columns a line may take: `COLUMNS`, or the terminal's width. Otherwise there is no limit,
/// so that a program which reads the text finds each fact on one line.
pub fn line_width() -> usize {
    let given = std::env::var("COLUMNS").ok().and_then(|columns| columns.parse().ok());
    let measured = || terminal_size_of(std::io::stdout()).map_or(80, |(width, _)| width.0.into());
    given.filter(|columns| *columns > 0).or(is_terminal().then(measured)).unwrap_or(usize::MAX)
}

/// The width that each column needs for nothing to be wrapped.
fn natural_widths(rows: &[Vec<Cell>]) -> Vec<usize> {
    widths_by(rows, |text| text.width())
}

fn widths_by(rows: &[Vec<Cell>], measure: impl Fn(&str) -> usize) -> Vec<usize> {
    let mut widths = vec![0; rows.iter().map(Vec::len).max().unwrap_or(0)];
    let cells = rows.iter().filter(|row| row.len() > 1).flat_map(|row| row.iter().enumerate());
    for (column, Cell(text, _)) in cells {
        widths[column] = widths[column].max(measure(text));
    }
    widths
}

fn total(widths: &[usize]) -> usize {
    widths.iter().map(|width| width + GAP).sum::<usize>().saturating_sub(GAP)
}

/// How wide one more column could be, with nothing wrapped.
pub fn room_beside(rows: &[Vec<Cell>]) -> usize {
    line_width().saturating_sub(total(&natural_widths(rows)) + GAP)
}

/// Narrows the widest columns until the table fits, but none so far that a word would be split.
fn fitted_widths(rows: &[Vec<Cell>], limit: usize) -> Vec<usize> {
    let mut widths = natural_widths(rows);
    let Some((_, rest)) = widths.split_first() else { return widths };
    let room = limit.saturating_sub(total(rest) + GAP).max(FIRST_COLUMN);
    let firsts = rows.iter().filter(|row| row.len() > 1).map(|row| row[0].0.width());
    widths[0] = firsts.filter(|width| *width <= room).max().unwrap_or(0);
    let least = widths_by(rows, |text| text.split(' ').map(|word| word.width()).max().unwrap_or(0));
    let can_narrow = |column: usize, width| width > least[column].min(LONG_WORD);
    while total(&widths) > limit
        && let Some(widest) =
            (1..widths.len()).filter(|it| can_narrow(*it, widths[*it])).max_by_key(|it| widths[*it])
    {
        widths[widest] -= 1;
    }
    widths
}

/// Breaks `text` at spaces into lines of at most `width`, or of one word.
fn wrap(mut text: &str, width: usize) -> Vec<&str> {
    let mut lines = Vec::new();
    while text.width() > width {
        let mut breaks = text.match_indices(' ').map(|(at, _)| at).filter(|at| *at > 0);
        let Some(first) = breaks.next() else { break };
        let end = breaks.take_while(|at| text[..*at].width() <= width).last().unwrap_or(first);
        lines.push(&text[..end]);
        text = &text[end + 1..];
    }
    lines.push(text);
    lines
}

/// Lines up the rows' cells, and wraps them between words to fit the [`line_width`]. A row of one
/// cell is a note, which is indented under the row before it.
pub fn render(rows: &[Vec<Cell>]) -> String {
    let colour = std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
        && tenure::command_support::can_draw_on(std::io::stdout());
    let limit = line_width();
    let (widths, mut table) = (fitted_widths(rows, limit), String::new());
    let mut line = |cells: &[(&str, Tone, usize)]| {
        for &(text, tone, width) in cells {
            match tone.escape().filter(|_| colour && !text.is_empty()) {
                Some(escape) => table.extend([escape, text, "\x1b[0m"]),
                None => table.push_str(text),
            }
            table.extend(std::iter::repeat_n(' ', width.saturating_sub(text.width()) + GAP));
        }
        table.truncate(table.trim_end_matches(' ').len());
        table.push('\n');
    };
    for row in rows {
        if let [Cell(note, tone)] = &row[..] {
            for text in wrap(note, limit.saturating_sub(GAP)) {
                line(&[("", Tone::Plain, 0), (text, *tone, 0)]);
            }
            continue;
        }
        let mut cells: Vec<_> =
            row.iter().zip(&widths).map(|(it, width)| wrap(&it.0, *width)).collect();
        if let Some(Cell(first, tone)) = row.first().filter(|first| first.0.width() > widths[0]) {
            wrap(first, limit).into_iter().for_each(|text| line(&[(text, *tone, 0)]));
            cells[0].clear();
        }
        for index in 0..cells.iter().map(Vec::len).max().unwrap_or(0) {
            let part = |column: usize| {
                (cells[column].get(index).copied().unwrap_or(""), row[column].1, widths[column])
            };
            line(&(0..row.len()).map(part).collect::<Vec<_>>());
        }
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

/// A run's outcome, with its exit code where that says more.
pub fn outcome(run: &Run) -> String {
    match run.exit_code {
        Some(code @ 1..) => format!("{} (exit {code})", run.outcome),
        _ => run.outcome.to_string(),
    }
}
