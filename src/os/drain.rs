//! Reading a job's output from a pipe until the job is over.
//!
//! The pipe's own end does not tell when that is, since a daemon that the job has left may keep it open for
//! good. So whoever knows writes a mark into the pipe.

use std::io::{self, Read, Write};

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::capture::CHUNK;

/// Starts a mark. It is in no UTF-8 text, so text is never held back.
const FIRST: u8 = 0xFF;

/// Says in a pipe that the job is over. It is random, so that no output has it.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct EndMark([u8; 16]);

impl Default for EndMark {
    fn default() -> Self {
        let mut bytes = Uuid::new_v4().into_bytes();
        bytes[0] = FIRST;
        Self(bytes)
    }
}

impl EndMark {
    /// Ends the output that has been written to `pipe`.
    pub fn write(&self, mut pipe: impl Write) -> io::Result<()> {
        pipe.write_all(&self.0)
    }

    /// Passes what `pipe` has before this mark to `take`, as it arrives. Returns what has been read after
    /// the mark, or `None` if the pipe has ended first.
    pub fn drain(&self, mut pipe: impl Read, mut take: impl FnMut(&[u8])) -> Option<Vec<u8>> {
        let (mut buffer, mut held) = (vec![0; CHUNK], 0);
        loop {
            let arrived = match pipe.read(&mut buffer[held..]) {
                Err(cause) if cause.kind() == io::ErrorKind::Interrupted => continue,
                arrived => arrived.unwrap_or(0),
            };
            let bytes = &buffer[..held + arrived];
            // A read may stop in the middle of the mark.
            let may_be_mark = |at: &usize| {
                bytes[*at] == FIRST && bytes[*at..].iter().zip(&self.0).all(|(it, own)| it == own)
            };
            let is_searched = arrived > 0 && bytes.contains(&FIRST);
            let mark = if is_searched { (0..bytes.len()).find(may_be_mark) } else { None };
            let cut = mark.unwrap_or(bytes.len());
            take(&bytes[..cut]);
            held = bytes.len() - cut;
            if arrived == 0 || held >= self.0.len() {
                return bytes.get(cut + self.0.len()..).map(Vec::from);
            }
            buffer.copy_within(cut..cut + held, 0);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_mark_ends_the_output_wherever_a_read_stops() {
        let (mark, mut output) = (EndMark::default(), b"a\xFF00b".to_vec());
        output.extend(&mark.0[..5]);
        let stream = [&output, &mark.0[..], b"from a daemon"].concat();
        for cut in 0..stream.len() {
            let ((first, mut second), mut taken) = (stream.split_at(cut), Vec::new());
            let rest = mark.drain(first.chain(&mut second), |bytes| taken.extend_from_slice(bytes));
            assert_eq!(
                (&taken, &[&rest.unwrap(), second].concat()[..]),
                (&output, &b"from a daemon"[..])
            );
        }
        let mut taken = Vec::new();
        assert_eq!(mark.drain(&output[..], |bytes| taken.extend_from_slice(bytes)), None);
        assert_eq!(taken, output);
    }
}
