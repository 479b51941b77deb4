//! Judges a run from its log alone.
//!
//! Contenders append lines of the form `|LEASE REQUEST EVENT…` to one file, so the kernel puts them
//! in order. A holder was at work from its first line to its last, since the dead write nothing.
//!
//! | Event | Meaning |
//! |---|---|
//! | `ask` | The request is about to be made. |
//! | `in FENCE CAPACITY firm` | It holds the lease, which nobody else may have until it is gone. |
//! | `in FENCE CAPACITY fenced` | It holds the lease, but may be replaced while it runs on. |
//! | `on`, `out` | It is still at work; it is about to release. |
//! | `kept` | `tenure` has told a fenced holder that the lease was its own up to its last line. |
//! | `count N` | It raised a counter to N, with no lock but the lease. |
//! | `value N AUTHOR` | A refresh returned the Nth value, made by the request AUTHOR. |
//! | `spoilt` | What the lease's work makes is now half made, or gone. |
//! | `made`, `made TIME` | A run finished that work. One with a schedule says when, in milliseconds. |
//! | `done` | The caller was told that the work is done. |
//! | `done TIME` | It was told that the work is not due, so a scheduled run must have finished since TIME. |
//! | `error TEXT`, `wedged TEXT` | A call failed unexpectedly; the lease could not be had. |
//!
//! | Violation | How it shows |
//! |---|---|
//! | Overlap | A holder writes a line after one that it may not share with has begun. One that may be replaced counts up to its last `kept`. |
//! | Lost update | A counter repeats a number, or a refresh returns a value that is older than, or a rival of, one returned before. |
//! | Falling fence | A fence repeats, or is no larger than one that was seen before the request. |
//! | False success | A caller is told `done`, but no run finished since the work was spoilt, or within its period. This is checked on the lease whose files are not damaged. |
//! | Wedge | A lease has no grant for 60 s, or cannot be had when the run is over. |

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt::{self, Display};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Offence {
    Overlap,
    LostUpdate,
    FallingFence,
    FalseSuccess,
    Wedge,
    Error,
}

#[derive(Default)]
pub struct Verdict {
    pub violations: Vec<(Offence, String)>,
    /// How often each thing of note happened.
    pub tally: BTreeMap<String, usize>,
}

#[derive(Default)]
struct Request {
    /// The highest fence and value that had been seen when it asked.
    fence_before: u64,
    value_before: u64,
    /// The line at which it asked.
    asked: usize,
    found_work_whole: bool,
    capacity: u64,
    /// The numbers of its first and last lines as a holder.
    span: Option<(usize, usize)>,
    is_firm: bool,
    /// The last line at which it certainly held the lease.
    held_until: Option<usize>,
    finished: bool,
}

#[derive(Default)]
struct Work {
    is_whole: bool,
    /// The line at which a run last finished it.
    made: usize,
    /// The time at which a scheduled run last did.
    made_on_schedule: Option<u64>,
}

#[derive(Default)]
struct Lease<'a> {
    requests: HashMap<&'a str, Request>,
    fences: HashSet<u64>,
    fence: u64,
    count: u64,
    value: u64,
    authors: HashMap<u64, &'a str>,
    work: Work,
}

impl<'a> Lease<'a> {
    fn hear(&mut self, line: usize, id: &'a str, event: &[&'a str]) -> Option<Offence> {
        let request = self.requests.entry(id).or_default();
        let number = |word: &str| word.parse::<u64>().expect(word);
        let (offence, is_guilty) = match *event {
            ["ask"] => {
                (request.fence_before, request.value_before) = (self.fence, self.value);
                (request.asked, request.found_work_whole) = (line, self.work.is_whole);
                return None;
            }
            ["in", fence, capacity, kind] => {
                let (fence, capacity) = (number(fence), number(capacity));
                (request.capacity, request.is_firm) = (capacity, kind == "firm");
                request.span = Some((line, line));
                self.fence = self.fence.max(fence);
                (Offence::FallingFence, !self.fences.insert(fence) || fence <= request.fence_before)
            }
            ["on" | "out"] => {
                request.span = request.span.map(|(first, _)| (first, line));
                request.finished = event == ["out"];
                (Offence::Error, request.span.is_none())
            }
            ["kept"] => {
                request.held_until = request.span.map(|(_, last)| last);
                return None;
            }
            ["count", count] => {
                let count = number(count);
                request.span = request.span.map(|(first, _)| (first, line));
                (Offence::LostUpdate, count <= std::mem::replace(&mut self.count, count))
            }
            ["value", value, author] => {
                let value = number(value);
                self.value = self.value.max(value);
                let is_forked = *self.authors.entry(value).or_insert(author) != author;
                (Offence::LostUpdate, is_forked || value < request.value_before)
            }
            ["spoilt"] => {
                self.work.is_whole = false;
                return None;
            }
            ["made", ref time @ ..] => {
                let time = time.first().map(|time| number(time));
                let made_on_schedule = time.or(self.work.made_on_schedule);
                self.work = Work { is_whole: true, made: line, made_on_schedule };
                return None;
            }
            ["done"] => {
                (Offence::FalseSuccess, !request.found_work_whole && self.work.made < request.asked)
            }
            ["done", since] => {
                (Offence::FalseSuccess, self.work.made_on_schedule < Some(number(since)))
            }
            ["wedged", ..] => (Offence::Wedge, true),
            _ => (Offence::Error, true),
        };
        if request.is_firm {
            request.held_until = request.span.map(|(_, last)| last);
        }
        is_guilty.then_some(offence)
    }

    /// The line at which each holder came in beside more than one of them allows, and who they were.
    fn overlaps(&self) -> Vec<(usize, Vec<&'a str>)> {
        let span_of = |(id, request): (&&'a str, &Request)| {
            Some((request.span?.0, request.held_until?, request.capacity, *id))
        };
        let mut spans: Vec<_> = self.requests.iter().filter_map(span_of).collect();
        spans.sort();
        let (mut inside, mut overlaps) = (Vec::new(), Vec::new());
        for (first, last, capacity, id) in spans {
            inside.retain(|(last, _, _)| *last > first);
            inside.push((last, capacity, id));
            if inside.iter().any(|(_, capacity, _)| inside.len() as u64 > *capacity) {
                overlaps.push((first, inside.iter().map(|(_, _, id)| *id).collect()));
            }
        }
        overlaps
    }
}

/// A kill can cut a write short where it crosses a page, and then the next one finishes the line.
pub fn last_said(line: &str) -> &str {
    line.rsplit('|').next().unwrap_or(line)
}

pub fn judge(log: &str) -> Verdict {
    let (mut leases, mut verdict) = (BTreeMap::<_, Lease>::new(), Verdict::default());
    for (text, line) in log.lines().map(last_said).zip(1..) {
        let offence = match text.split(' ').collect::<Vec<_>>()[..] {
            ["note", ..] => {
                verdict.note(&text["note ".len()..]);
                None
            }
            [lease, id, ref event @ ..] => leases.entry(lease).or_default().hear(line, id, event),
            _ => Some(Offence::Error),
        };
        verdict.violations.extend(offence.map(|offence| (offence, format!("line {line}: {text}"))));
    }
    for (name, lease) in &leases {
        for (line, ids) in lease.overlaps() {
            verdict.violations.push((Offence::Overlap, format!("line {line}: {name} {ids:?}")));
        }
        for request in lease.requests.values().filter(|request| request.span.is_some()) {
            verdict.note("grants");
            if !request.finished {
                verdict.note("grants cut short");
            } else if request.held_until.is_none() {
                verdict.note("grants fenced off");
            }
        }
        *verdict.tally.entry("counter updates".into()).or_default() += lease.count as usize;
        *verdict.tally.entry("values saved".into()).or_default() += lease.value as usize;
    }
    verdict
}

impl Verdict {
    fn note(&mut self, what: &str) {
        *self.tally.entry(what.into()).or_default() += 1;
    }
}

impl Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.tally.iter().try_for_each(|(what, count)| writeln!(f, "{count:>8} {what}"))?;
        writeln!(f, "{:>8} violations", self.violations.len())?;
        let mut first = self.violations.iter().take(30);
        first.try_for_each(|(offence, evidence)| writeln!(f, "{offence:?} at {evidence}"))
    }
}

#[test]
fn the_witness_tells_each_offence_from_what_is_allowed() {
    use Offence::*;
    let cases = [
        ("a in 1 1 firm,a out,b in 2 1 firm", None),
        ("a in 1 1 firm,b in 2 1 firm,b out", None),
        ("a in 1 1 firm,b in 2 1 firm,a on", Some(Overlap)),
        ("a in 1 9 firm,b in 2 1 firm,a out", Some(Overlap)),
        ("a in 1 2 firm,b in 2 9 firm,a out", None),
        ("a in 1 2 firm,b in 2 9 firm,c in 3 9 firm,a out,b out", Some(Overlap)),
        ("a in 1 1 fenced,b in 2 1 firm,a out", None),
        ("a in 1 1 fenced,b in 2 1 firm,a out,a kept", Some(Overlap)),
        ("b ask,a in 2 9 firm,b in 1 9 firm", None),
        ("a in 2 9 firm,b ask,b in 1 9 firm", Some(FallingFence)),
        ("a in 1 9 firm,b in 1 9 firm", Some(FallingFence)),
        ("a count 1,b count 3", None),
        ("a count 1,b count 1", Some(LostUpdate)),
        ("a value 1 a,b value 1 a", None),
        ("a value 1 a,b value 1 b", Some(LostUpdate)),
        ("a value 2 a,b ask,b value 1 c", Some(LostUpdate)),
        ("a made,b ask,c spoilt,b done", None),
        ("b ask,a made,c spoilt,b done", None),
        ("a made,c spoilt,b ask,b done", Some(FalseSuccess)),
        ("a made 5,c made,b done 5", None),
        ("a made 4,c made,b done 5", Some(FalseSuccess)),
        ("a made,b done 5", Some(FalseSuccess)),
        ("a in 1|l b in 2 1 firm,b out", None),
        ("a wedged for good", Some(Wedge)),
        ("a error a panic", Some(Error)),
    ];
    for (events, expected) in cases {
        let log: String = events.split(',').map(|event| format!("l {event}\n")).collect();
        let found: Vec<_> = judge(&log).violations.iter().map(|(offence, _)| *offence).collect();
        assert_eq!(found, Vec::from_iter(expected), "{events}");
    }
}
