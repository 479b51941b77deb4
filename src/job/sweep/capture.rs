//! Holding back what one command writes, until it has ended.
//!
//! The command gets a pipe and not a file, which `echo >/dev/stderr` would open again and empty.

use std::fs::File;
use std::io::{self, PipeReader, Read, Seek, Write};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, mpsc};

use tempfile::SpooledTempFile;

use crate::os::Stream;

/// Output past this size is kept in a temporary file.
pub(super) const IN_MEMORY: usize = 64 << 10;

/// Written to the pipe when the command has ended. A daemon that it left may keep the pipe open.
const END: &[u8] = b"\0tenure: 51d0c2b7-the-item-is-over\0";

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
    has_ended: Arc<AtomicBool>,
    text: mpsc::Receiver<io::Result<SpooledTempFile>>,
}

impl Capture {
    /// What a daemon writes after the command's end goes straight to `outlet`.
    pub fn start(outlet: Outlet) -> io::Result<Self> {
        let (mut pipe, input) = io::pipe()?;
        let (has_ended, (sender, text)) = (Arc::<AtomicBool>::default(), mpsc::channel());
        let flag = Arc::clone(&has_ended);
        std::thread::Builder::new().spawn(move || {
            let (text, mut rest) = read_to_mark(&mut pipe, &flag);
            _ = sender.send(text);
            while read_more(&mut pipe, &mut rest) && outlet.pour(&rest[..]).is_ok() {
                rest.clear();
            }
        })?;
        Ok(Self { input: Stream::from(input).into(), has_ended, text })
    }

    /// All that the command wrote, which must have ended.
    pub fn finish(mut self) -> io::Result<SpooledTempFile> {
        self.has_ended.store(true, SeqCst);
        self.input.write_all(END)?;
        let mut text = self.text.recv().map_err(io::Error::other)??;
        text.rewind().map(|()| text)
    }
}

/// Returns false at the pipe's end.
fn read_more(pipe: &mut PipeReader, bytes: &mut Vec<u8>) -> bool {
    let mut buffer = [0; 16 << 10];
    match pipe.read(&mut buffer) {
        Ok(count) => {
            bytes.extend_from_slice(&buffer[..count]);
            count > 0
        }
        Err(cause) => cause.kind() == io::ErrorKind::Interrupted,
    }
}

/// Returns what came before [`END`], and what has been read of the rest. It reads on when the text
/// cannot be kept, so that the command does not hang.
fn read_to_mark(
    pipe: &mut PipeReader,
    has_ended: &AtomicBool,
) -> (io::Result<SpooledTempFile>, Vec<u8>) {
    let (mut text, mut held) = (Ok(SpooledTempFile::new(IN_MEMORY)), Vec::new());
    while read_more(pipe, &mut held) {
        let find = || held.windows(END.len()).position(|bytes| bytes == END);
        let mark = has_ended.load(SeqCst).then(find).flatten();
        // The last bytes may be the start of the mark.
        let length = mark.unwrap_or(held.len().saturating_sub(END.len()));
        text = text.and_then(|mut text| text.write_all(&held[..length]).map(|()| text));
        held.drain(..length + mark.map_or(0, |_| END.len()));
        if mark.is_some() {
            break;
        }
    }
    (text, held)
}
