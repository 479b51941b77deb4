//! Standard output, which belongs to results, and standard error, where `tenure` speaks.

use std::fmt::{Display, Write as _};
use std::io::{self, Write};

use anyhow::{Context, Result};
use serde::Serialize;
use tenure::{Lease, printable};

use crate::bar;

const CANNOT_WRITE: &str = "cannot write to standard output";

/// Says one line, in one write so that it is not torn by a neighbour's.
pub fn say(message: impl Display) {
    let line = format!("tenure: {}\n", printable(&message.to_string()));
    bar::aside(|| _ = io::stderr().write_all(line.as_bytes()));
}

/// For a name that the store has nothing under, which may be a slip in the name or in the store.
pub fn never_used(lease: &Lease) -> String {
    format!("'{}' has never been used in {}", lease.name(), lease.store().location())
}

/// Prints a result that the caller must get.
pub fn deliver(bytes: &[u8]) -> Result<()> {
    write(bytes).context(CANNOT_WRITE)
}

/// Prints a report. Returns false if the reader has gone, as `head` does, which is no error.
pub fn show(bytes: impl AsRef<[u8]>) -> Result<bool> {
    match write(bytes.as_ref()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(false),
        written => written.map(|()| true).context(CANNOT_WRITE),
    }
}

fn write(bytes: &[u8]) -> io::Result<()> {
    let mut stdout = io::stdout().lock();
    stdout.write_all(bytes).and_then(|()| stdout.flush())
}

/// One line of JSON, with the characters escaped that JSON allows but a terminal acts on.
pub fn json(value: &impl Serialize) -> Result<String> {
    let text = serde_json::to_string(value).context(CANNOT_WRITE)?;
    let mut safe = String::with_capacity(text.len() + 1);
    for c in text.chars() {
        if c < '\x7f' || printable(c.encode_utf8(&mut [0; 4])).len() == c.len_utf8() {
            safe.push(c);
        } else {
            _ = write!(safe, "\\u{:04x}", u32::from(c));
        }
    }
    Ok(safe + "\n")
}
