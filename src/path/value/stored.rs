//! Reading a value from its file.

use std::fs::File;
use std::io;

use jiff::Timestamp;

use crate::core::without_bom;
use crate::os;

/// The size of the largest value that can be stored: 16 MiB.
pub const MAX_VALUE_BYTES: u64 = 16 << 20;

/// A value, with no `Debug` form so that it cannot end up in one.
pub(crate) struct Stored {
    pub bytes: Vec<u8>,
    pub obtained: Timestamp,
    /// `obtained` is the time of a file, which `touch` or a copy can move.
    pub is_dated_by_file: bool,
}

impl Stored {
    /// The value without a byte order mark.
    pub fn text(&self) -> &[u8] {
        without_bom(&self.bytes)
    }

    /// Tells this value from those before and after it, whatever its time and its layout.
    pub fn version(stored: Option<&Self>) -> String {
        stored.map_or("none".into(), |stored| short_hash(&stored.without_layout()))
    }

    pub fn without_layout(&self) -> Vec<u8> {
        let json =
            serde_json::from_slice(self.text()).map(|json: serde_json::Value| json.to_string());
        json.map_or_else(|_| self.text().trim_ascii().into(), String::into_bytes)
    }

    /// What stands for it in the name of a draft that release 0.2.0 left.
    pub(super) fn old_version(&self) -> String {
        format!("{:x}-{:x}", self.obtained.as_nanosecond(), self.bytes.len())
    }
}

/// Too short to give a secret away in a file's name.
pub(super) fn short_hash(bytes: &[u8]) -> String {
    format!("{:08x}", uuid::Uuid::new_v5(&uuid::Uuid::nil(), bytes).as_fields().0)
}

/// A file that is missing holds no value.
pub(crate) fn read_value(opened: io::Result<Option<File>>) -> io::Result<Option<Stored>> {
    opened?.map_or(Ok(None), |file| read_open(&file))
}

/// A blank file holds no value.
pub(super) fn read_open(file: &File) -> io::Result<Option<Stored>> {
    let metadata = file.metadata()?;
    if !metadata.is_file() {
        return Err(os::file_error("it is not a regular file"));
    } else if metadata.len() > MAX_VALUE_BYTES {
        let fault = "it is over the limit of 16 MiB for a value";
        return Err(io::Error::new(io::ErrorKind::FileTooLarge, fault));
    }
    // One byte more shows whether a write in place has made the file longer since it was measured.
    let mut bytes = vec![0; metadata.len() as usize + 1];
    let length = os::read_start(file, &mut bytes)?;
    if length == bytes.len() && file.metadata()?.len() > metadata.len() {
        return read_open(file);
    }
    bytes.truncate(length);
    let stored = Stored { bytes, obtained: os::modified(&metadata), is_dated_by_file: true };
    Ok(Some(stored).filter(|stored| !stored.text().trim_ascii().is_empty()))
}
