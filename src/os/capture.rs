//! A file that keeps the start and the end of a stream of any length.
//!
//! It is the stream itself until that outgrows [`CAPACITY`]. From then on, all after the first
//! [`HEAD`] bytes is a ring, and the stream's length follows the ring.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};

use super::backend::write_all_at;

/// The most that is written at once.
pub(super) const CHUNK: usize = 64 << 10;

/// The ring is longer than what is read of it, so that a write under way spoils nothing.
const RING: u64 = LogBuffer::TAIL + 2 * CHUNK as u64;

/// Some of a stream's bytes, and where in it they begin.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Piece {
    pub offset: u64,
    pub bytes: Vec<u8>,
}

impl Piece {
    pub fn end(&self) -> u64 {
        self.offset + self.bytes.len() as u64
    }
}

/// The writing side.
pub(crate) struct LogBuffer {
    pub file: File,
    length: u64,
    /// The file gets the whole stream, however long, and is never a ring.
    pub is_whole: bool,
    /// Takes the rest of the stream, as a capture of its own, once a write has failed.
    pub spare: Option<File>,
}

impl LogBuffer {
    /// How much of the start is kept.
    pub const HEAD: u64 = 512 << 10;
    /// How much of the end is kept.
    pub const TAIL: u64 = 1536 << 10;
    /// The longest stream that is kept whole.
    pub const CAPACITY: u64 = Self::HEAD + RING;

    /// `file` must be empty.
    pub fn new(file: File) -> Self {
        Self { file, length: 0, is_whole: false, spare: None }
    }

    /// One that keeps all of the stream.
    pub fn whole(file: File) -> Self {
        Self { is_whole: true, ..Self::new(file) }
    }

    pub fn with_spare(self, spare: Option<File>) -> Self {
        Self { spare, ..self }
    }

    /// Adds at most [`CHUNK`] bytes.
    pub fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        let length = self.length;
        let Err(cause) = self.write(bytes) else { return Ok(()) };
        let spare = self.spare.take().ok_or(cause)?;
        if length + bytes.len() as u64 <= Self::CAPACITY {
            _ = self.file.set_len(length);
        }
        *self = Self::new(spare);
        self.write(bytes)
    }

    fn write(&mut self, mut bytes: &[u8]) -> io::Result<()> {
        if self.is_whole {
            return self.file.write_all(bytes);
        }
        let end = self.length + bytes.len() as u64;
        if self.length <= Self::CAPACITY && end > Self::CAPACITY {
            // Readers must know of the ring before any of it is overwritten.
            self.write_length()?;
        }
        while !bytes.is_empty() {
            let (position, room) = locate(self.length);
            let (now, later) = bytes.split_at(bytes.len().min(room as usize));
            write_all_at(&self.file, now, position)?;
            (self.length, bytes) = (self.length + now.len() as u64, later);
        }
        if end > Self::CAPACITY { self.write_length() } else { Ok(()) }
    }

    fn write_length(&self) -> io::Result<()> {
        write_all_at(&self.file, &self.length.to_le_bytes(), Self::CAPACITY)
    }

    /// What `file` has of its stream from the offset `from` on. It may be being written meanwhile.
    pub fn read(file: &File, from: u64) -> io::Result<Vec<Piece>> {
        let (length, tail_start) = measure(file)?;
        let head = read_range(file, from, length.min(Self::HEAD))?;
        let mut tail = read_range(file, from.max(tail_start), length)?;
        let overwritten = measure(file)?.1.saturating_sub(tail.offset).min(tail.bytes.len() as u64);
        tail.bytes.drain(..overwritten as usize);
        tail.offset += overwritten;
        Ok([head, tail].into_iter().filter(|piece| !piece.bytes.is_empty()).collect())
    }
}

/// Where in the file a stream's `offset` is kept, and how much room there is from there to the end.
fn locate(offset: u64) -> (u64, u64) {
    let position =
        offset.checked_sub(LogBuffer::HEAD).map_or(offset, |it| LogBuffer::HEAD + it % RING);
    (position, LogBuffer::CAPACITY - position)
}

/// The stream's length, and the first offset after the head that is still there.
fn measure(mut file: &File) -> io::Result<(u64, u64)> {
    let size = file.metadata()?.len();
    if size <= LogBuffer::CAPACITY {
        return Ok((size, LogBuffer::HEAD));
    }
    let mut length = [0; 8];
    file.seek(SeekFrom::Start(LogBuffer::CAPACITY))?;
    file.read_exact(&mut length)?;
    let length = u64::from_le_bytes(length);
    Ok((length, length.saturating_sub(LogBuffer::TAIL).max(LogBuffer::HEAD)))
}

fn read_range(mut file: &File, start: u64, end: u64) -> io::Result<Piece> {
    let mut piece = Piece { offset: start, bytes: Vec::new() };
    while piece.end() < end {
        let (position, room) = locate(piece.end());
        file.seek(SeekFrom::Start(position))?;
        if file.take(room.min(end - piece.end())).read_to_end(&mut piece.bytes)? == 0 {
            break;
        }
    }
    Ok(piece)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_start_and_the_end_are_kept_at_every_length() -> io::Result<()> {
        let stream: Vec<u8> = (0..1_500_000_u32).flat_map(u32::to_le_bytes).collect();
        let mut capture = LogBuffer::new(tempfile::tempfile()?);
        for chunk in stream.chunks(CHUNK - 7) {
            capture.append(chunk)?;
            let (length, pieces) = (capture.length, LogBuffer::read(&capture.file, 0)?);
            for piece in &pieces {
                assert!(piece.bytes == stream[piece.offset as usize..piece.end() as usize]);
            }
            let kept: u64 = pieces.iter().map(|piece| piece.bytes.len() as u64).sum();
            let is_whole = length <= LogBuffer::CAPACITY;
            assert_eq!(kept, if is_whole { length } else { LogBuffer::HEAD + LogBuffer::TAIL });
            assert_eq!((pieces[0].offset, pieces[pieces.len() - 1].end()), (0, length));
            assert!(capture.file.metadata()?.len() <= LogBuffer::CAPACITY + 8);
        }
        Ok(())
    }
}
