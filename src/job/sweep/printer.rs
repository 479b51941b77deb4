//! Writing each command's output whole, on a thread, so that a slow reader delays no signal or TTL.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::sync::mpsc::{self, Receiver, Sender};

use super::capture::{Capture, Outlet};
use crate::core::Wake;
use crate::os::Inbox;

/// What becomes of a command's items, as far as their output goes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Fate {
    Ended,
    /// It has stopped the cycle. Its output may say why, though it will run again.
    Aborted,
    /// It was cut short and will run again, so only its errors are shown.
    Interrupted,
}

/// What the printer has done with a command's output.
pub(super) enum Printed {
    /// It waits for that of an earlier command, and another answer will follow.
    Parked,
    Written,
    /// An earlier command will run again, so to keep the order this one must too.
    Dropped,
    Failed(io::Error),
}

pub(super) struct Printer {
    /// Standard output and standard error, or one for both.
    outlets: Vec<Outlet>,
    queue: Sender<(usize, Fate, Vec<Capture>)>,
    pub answers: Receiver<(usize, Printed)>,
}

impl Printer {
    /// Commands are numbered from 0 in the list's order. `inbox` is woken at each answer.
    pub fn start(outlets: Vec<Outlet>, keeps_order: bool, inbox: Inbox) -> io::Result<Self> {
        let ((queue, commands), (sender, answers)) = (mpsc::channel(), mpsc::channel());
        let mut sequencer =
            Sequencer { outlets: outlets.clone(), keeps_order, ..Sequencer::default() };
        std::thread::Builder::new().spawn(move || {
            for (number, fate, captures) in commands {
                sequencer.take(number, fate, captures, &mut |number, printed| {
                    _ = sender.send((number, printed));
                    inbox.wake(Wake::Now);
                });
            }
        })?;
        Ok(Self { outlets, queue, answers })
    }

    /// The streams for a new command.
    pub fn capture(&self) -> io::Result<Vec<Capture>> {
        self.outlets.iter().cloned().map(Capture::start).collect()
    }

    /// Every number must come here once, whatever became of its command.
    pub fn print(&self, number: usize, fate: Fate, captures: Vec<Capture>) {
        _ = self.queue.send((number, fate, captures));
    }
}

/// Where in the backlog each stream of a command is.
type Places = io::Result<Vec<Range<u64>>>;

fn bytes_in(places: &Places) -> u64 {
    places.iter().flatten().map(|place| place.end - place.start).sum()
}

fn part_of<'a>(mut file: &'a File, place: &Range<u64>) -> io::Result<io::Take<&'a File>> {
    file.seek(SeekFrom::Start(place.start))?;
    Ok(file.take(place.end - place.start))
}

#[derive(Default)]
struct Sequencer {
    outlets: Vec<Outlet>,
    keeps_order: bool,
    /// The command whose turn it is, if the order is kept.
    next: usize,
    /// A command before `next` will run again.
    has_gap: bool,
    /// The commands that wait for their turn.
    parked: BTreeMap<usize, (Fate, Places)>,
    /// One file for them all, however many there are.
    backlog: Option<File>,
    /// How many of its bytes have yet to be printed.
    waiting: u64,
}

impl Sequencer {
    fn take(
        &mut self,
        number: usize,
        fate: Fate,
        captures: Vec<Capture>,
        answer: &mut dyn FnMut(usize, Printed),
    ) {
        let texts: io::Result<Vec<_>> = captures.into_iter().map(Capture::finish).collect();
        if self.keeps_order && number != self.next {
            let places: Places =
                texts.and_then(|all| all.into_iter().map(|it| self.park(it)).collect());
            self.waiting += bytes_in(&places);
            self.parked.insert(number, (fate, places));
            return answer(number, Printed::Parked);
        }
        answer(number, self.write(fate, texts, |text, outlet| outlet.pour(text)));
        while let Some((fate, places)) = self.parked.remove(&self.next) {
            let (number, backlog) = (self.next, self.backlog.take());
            self.waiting -= bytes_in(&places);
            let printed = self.write(fate, places, |place, outlet| match &backlog {
                Some(backlog) => outlet.pour(part_of(backlog, &place)?),
                None => Ok(()),
            });
            self.backlog = backlog;
            answer(number, printed);
        }
        // Failing that, the old file still has it all.
        _ = self.compact();
    }

    /// Moves what waits to a new file, once most of the backlog has been printed.
    fn compact(&mut self) -> io::Result<()> {
        if self.waiting == 0 {
            self.backlog = None;
        }
        let Some(old) = &self.backlog else { return Ok(()) };
        if old.metadata()?.len() <= 2 * self.waiting {
            return Ok(());
        }
        let mut new = tempfile::tempfile()?;
        let mut places: Vec<_> =
            self.parked.values_mut().flat_map(|(_, it)| it).flatten().collect();
        for place in &places {
            io::copy(&mut part_of(old, place)?, &mut new)?;
        }
        let mut end = 0;
        for place in &mut places {
            **place = end..end + (place.end - place.start);
            end = place.end;
        }
        self.backlog = Some(new);
        Ok(())
    }

    fn park(&mut self, mut text: tempfile::SpooledTempFile) -> io::Result<Range<u64>> {
        if text.seek(SeekFrom::End(0))? == 0 {
            return Ok(0..0);
        }
        text.rewind()?;
        let backlog = self.backlog.take().map_or_else(tempfile::tempfile, Ok)?;
        let backlog = self.backlog.insert(backlog);
        let start = backlog.seek(SeekFrom::End(0))?;
        Ok(start..start + io::copy(&mut text, backlog)?)
    }

    /// Writes the streams of the command whose turn it is.
    fn write<T>(
        &mut self,
        fate: Fate,
        streams: io::Result<Vec<T>>,
        mut pour: impl FnMut(T, &Outlet) -> io::Result<()>,
    ) -> Printed {
        let is_dropped = self.has_gap && fate == Fate::Ended;
        let only_errors = is_dropped || fate == Fate::Interrupted;
        let skipped = if only_errors { self.outlets.len() - 1 } else { 0 };
        let written = streams.and_then(|streams| {
            let mut shown = streams.into_iter().zip(&self.outlets).skip(skipped);
            shown.try_for_each(|(stream, outlet)| pour(stream, outlet))
        });
        self.next += 1;
        self.has_gap |= self.keeps_order && (fate != Fate::Ended || written.is_err());
        match written {
            Err(cause) => Printed::Failed(cause),
            Ok(()) if is_dropped => Printed::Dropped,
            Ok(()) => Printed::Written,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::sync::Arc;

    use super::*;

    #[test]
    fn the_backlog_frees_what_has_been_printed_while_other_output_waits() {
        let output = Arc::new(tempfile::tempfile().unwrap());
        let outlet = Outlet::File(Arc::clone(&output));
        let mut sequencer =
            Sequencer { outlets: vec![outlet.clone()], keeps_order: true, ..Sequencer::default() };
        let line = |number: usize| format!("{number:099}\n");
        // Every tenth command ends fifteen places late, so some output always waits.
        let mut order: Vec<usize> = (0..300).collect();
        order.sort_by_key(|number| number + if number % 10 == 0 { 15 } else { 0 });
        for number in order {
            let capture = Capture::start(outlet.clone()).unwrap();
            (&capture.input).write_all(line(number).as_bytes()).unwrap();
            sequencer.take(number, Fate::Ended, vec![capture], &mut |_, _| {});
            assert!(sequencer.backlog.iter().all(|file| file.metadata().unwrap().len() <= 3000));
        }
        let printed = io::read_to_string(part_of(&output, &(0..u64::MAX)).unwrap()).unwrap();
        assert_eq!(printed, (0..300).map(line).collect::<String>());
    }
}
