//! Lists of items, as people save them.

use std::collections::HashSet;
use std::io::{BufRead, Read};

use crate::core::without_bom;
use crate::error::{Error, Result};

/// The longest item or key. Linux takes an argument of twice this, and no more.
pub(super) const MAX_ITEM_BYTES: usize = 64 << 10;

/// The most lines and bytes that a list is read to.
const MAX_LINES: usize = 10_000_000;
const MAX_LIST_BYTES: usize = 1 << 30;

/// What ends each item of a list.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Separator {
    /// LF or CRLF.
    Line,
    /// A NUL byte, as `find -print0` writes.
    Nul,
}

/// Items of bytes, packed into one buffer.
#[derive(Clone, Debug, Default)]
pub struct ItemList {
    bytes: Vec<u8>,
    ends: Vec<usize>,
}

impl ItemList {
    /// Reads a list, with or without a byte order mark. Blank lines are skipped, and every other
    /// item is kept byte for byte. With the feature `utf16`, a list that starts with the mark of
    /// UTF-16, as Windows PowerShell saves one, is turned into UTF-8.
    ///
    /// ```
    /// use tenure::{ItemList, Separator};
    ///
    /// let list = ItemList::read("\u{feff}a b\r\n\r\nc".as_bytes(), Separator::Line)?;
    /// assert!(list.iter().eq([&b"a b"[..], b"c"]));
    /// # Ok::<(), tenure::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// Refuses what is not text, such as other UTF-16, an item over 64 KiB, and a list over 10,000,000
    /// lines or 1 GiB.
    pub fn read(input: impl BufRead, separator: Separator) -> Result<Self> {
        #[cfg(feature = "utf16")]
        let input = std::io::BufReader::new(
            encoding_rs_io::DecodeReaderBytesBuilder::new().utf8_passthru(true).build(input),
        );
        Self::read_bytes(input, separator)
    }

    fn read_bytes(mut input: impl BufRead, separator: Separator) -> Result<Self> {
        let end = if separator == Separator::Nul { 0 } else { b'\n' };
        let (mut list, mut line) = (Self::default(), Vec::new());
        for number in 1.. {
            line.clear();
            // Room for a byte order mark, CRLF, and one byte more to show that an item is too long.
            let read = input.by_ref().take(MAX_ITEM_BYTES as u64 + 6).read_until(end, &mut line);
            if read.map_err(|cause| Error::os("read the list of items", cause))? == 0 {
                break;
            }
            let refuse =
                |fault: &str| Err(Error::invalid(format_args!("the list of items {fault}")));
            if number == 1 && matches!(line[..], [0xFF, 0xFE, ..] | [0xFE, 0xFF, ..]) {
                return refuse("is UTF-16, not plain text; save it as UTF-8");
            }
            let mut item = line.strip_suffix(&[end]).unwrap_or(&line);
            if separator == Separator::Line {
                // Lists joined with `cat` have a byte order mark at the start of each.
                item = without_bom(item);
                while let [rest @ .., b'\r'] = item {
                    item = rest;
                }
            } else if number == 1 {
                item = without_bom(item);
            }
            if item.contains(&0) {
                return refuse(&format!(
                    "is not text: line {number} has a NUL byte; save UTF-16 as UTF-8, or use -0 for NUL-separated items"
                ));
            } else if separator == Separator::Line && item.contains(&b'\r') {
                return refuse(&format!(
                    "has a carriage return inside line {number}; end lines with LF or CRLF, or use -0 for such items"
                ));
            } else if item.len() > MAX_ITEM_BYTES {
                return refuse(&format!(
                    "has an item over the limit of 64 KiB at line {number}; pass the name of a file instead"
                ));
            } else if number > MAX_LINES || list.bytes.len() + item.len() > MAX_LIST_BYTES {
                return refuse("is over the limit of 10,000,000 lines or 1 GiB; split it");
            }
            let is_blank = if separator == Separator::Line {
                item.trim_ascii().is_empty()
            } else {
                matches!(item, b"" | b"\n" | b"\r\n")
            };
            if !is_blank {
                list.push(item);
            }
        }
        Ok(list)
    }

    /// The items in order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &[u8]> {
        (0..self.ends.len()).map(|index| self.get(index))
    }

    pub(super) fn push(&mut self, item: &[u8]) {
        self.bytes.extend_from_slice(item);
        self.ends.push(self.bytes.len());
    }

    /// Keeps the first of each item, in place. Returns for each item whether it was kept.
    pub(super) fn drop_repeats(&mut self) -> Vec<bool> {
        let mut seen = HashSet::with_capacity(self.ends.len());
        let kept: Vec<_> = self.iter().map(|item| seen.insert(item)).collect();
        let (mut start, mut length, mut is_kept) = (0, 0, kept.iter());
        self.ends.retain_mut(|end| {
            let item = std::mem::replace(&mut start, *end)..*end;
            let keep = is_kept.next() == Some(&true);
            if keep {
                self.bytes.copy_within(item.clone(), length);
                length += item.len();
                *end = length;
            }
            keep
        });
        self.bytes.truncate(length);
        kept
    }

    pub(super) fn get(&self, index: usize) -> &[u8] {
        &self.bytes[index.checked_sub(1).map_or(0, |before| self.ends[before])..self.ends[index]]
    }
}
