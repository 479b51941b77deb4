//! Standard output, which belongs to results, and standard error, where `tenure` speaks.

use std::fmt::{Display, Write as _};
use std::io::{self, Write};

use serde::Serialize;
use tenure::printable;

use crate::{Failure, bar};

/// Says one line, in one write so that it is not torn by a neighbour's.
pub fn say(message: impl Display) {
    let line = format!("tenure: {}\n", printable(&message.to_string()));
    bar::aside(|| _ = io::stderr().write_all(line.as_bytes()));
}

/// Prints a result that the caller must get.
pub fn deliver(bytes: &[u8]) -> Result<(), Failure> {
    write(bytes).map_err(failure)
}

/// Prints a report. Returns false if the reader has gone, as `head` does, which is no error.
pub fn show(bytes: impl AsRef<[u8]>) -> Result<bool, Failure> {
    match write(bytes.as_ref()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(false),
        written => written.map(|()| true).map_err(failure),
    }
}

fn write(bytes: &[u8]) -> io::Result<()> {
    let mut stdout = io::stdout().lock();
    stdout.write_all(bytes).and_then(|()| stdout.flush())
}

fn failure(error: io::Error) -> Failure {
    Failure::Other(format!("cannot write to standard output: {error}"))
}

/// One line of JSON, with the characters escaped that JSON allows but a terminal acts on.
pub fn json(value: &impl Serialize) -> Result<String, Failure> {
    let text = serde_json::to_string(value).map_err(|error| failure(error.into()))?;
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
