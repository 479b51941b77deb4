//! Holding back what one command writes, until it has ended.
//!
//! The command gets a pipe and not a file, which `echo >/dev/stderr` would open again and empty.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::sync::{Arc, mpsc};

use tempfile::SpooledTempFile;

use crate::os::{EndMark, Stream};

/// Output past this size is kept in a temporary file.
pub(super) const IN_MEMORY: usize = 64 << 10;

/// Where a stream of the sweep goes.
#[derive(Clone)]
pub(super) enum Outlet {
    Stdout,
    Stderr,
    File(Arc<File>),
}

impl Outlet {
    /// Writes all of `text`, with nothing of another thread's in between if this is a standard stream.
    pub fn pour(&self, text: impl Read) -> io::Result<()> {
        let mut text = io::BufReader::with_capacity(IN_MEMORY, text);
        let mut copy = |to: &mut dyn Write| io::copy(&mut text, to).and_then(|_| to.flush());
        match self {
            Self::Stdout => copy(&mut io::stdout().lock()),
            Self::Stderr => copy(&mut io::stderr().lock()),
            Self::File(file) => copy(&mut &**file),
        }
    }
}

/// One stream of one command.
pub(super) struct Capture {
    pub input: File,
    mark: EndMark,
    text: mpsc::Receiver<io::Result<SpooledTempFile>>,
}

impl Capture {
    /// What a daemon writes after the command's end goes straight to `outlet`.
    pub fn start(outlet: Outlet) -> io::Result<Self> {
        let ((pipe, input), mark, (sender, text)) =
            (io::pipe()?, EndMark::default(), mpsc::channel());
        std::thread::Builder::new().spawn(move || {
            // It reads on when the text cannot be kept, so that the command does not hang.
            let (mut text, mut kept) = (SpooledTempFile::new(IN_MEMORY), Ok(()));
            let rest = mark.drain(&pipe, |bytes| {
                if kept.is_ok() {
                    kept = text.write_all(bytes);
                }
            });
            _ = sender.send(kept.map(|()| text));
            mark.drain(rest.unwrap_or_default().chain(&pipe), |bytes| {
                if !bytes.is_empty() {
                    _ = outlet.pour(bytes);
                }
            });
        })?;
        Ok(Self { input: Stream::from(input).into(), mark, text })
    }

    /// All that the command wrote, which must have ended.
    pub fn finish(self) -> io::Result<SpooledTempFile> {
        self.mark.write(&self.input)?;
        let mut text = self.text.recv().map_err(io::Error::other)??;
        text.rewind().map(|()| text)
    }
}
