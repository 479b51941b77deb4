//! The highest fence of any lease that has been removed. A new record starts above it, so fences
//! rise even if the clock is, or was, wrong.

use std::fs::File;
use std::io;
use std::thread::sleep;
use std::time::Duration;

use super::blobs::read_into;
use crate::error::Result;
use crate::os::{self, Folder, Open};

const FLOOR: &str = "fence";

/// The digits are padded to this, so that one write replaces them all.
const WIDTH: usize = 16;

/// Others have it locked for one read and one write.
const TRIES: usize = 1000;
const PAUSE: Duration = Duration::from_micros(100);

/// The floor of the store that the folder `lease` is in.
pub(super) fn read(lease: &Folder) -> Result<u64> {
    let mut digits = Vec::new();
    read_into(lease, &format!("../{FLOOR}"), WIDTH as u64, &mut digits)?;
    Ok(parse(&digits))
}

fn parse(digits: &[u8]) -> u64 {
    str::from_utf8(digits).ok().and_then(|digits| digits.parse().ok()).unwrap_or(0)
}

pub(super) fn raise(lease: &Folder, fence: u64) -> Result<()> {
    let store = lease.parent()?;
    let (file, _) = store.writable(FLOOR, Open::ReadWrite)?;
    os::lock_file(&file).map_err(|cause| store.error("lock", FLOOR, cause))?;
    let written = write_and_unlock(&file, fence).and_then(|()| file.sync_data());
    written.map_err(|cause| store.error("write", FLOOR, cause))?;
    store.sync(false)
}

/// Raises it for an ephemeral lease, and returns whether that could be done promptly. It is not
/// synced, and so lasts just as well as the record that it replaces would have.
pub(super) fn raise_in_passing(lease: &Folder, fence: u64) -> bool {
    let opened = lease.parent().and_then(|store| store.writable(FLOOR, Open::ReadWrite));
    let Ok((file, _)) = opened else { return false };
    for _ in 0..TRIES {
        if os::try_lock_file(&file).unwrap_or(false) {
            return write_and_unlock(&file, fence).is_ok();
        }
        sleep(PAUSE);
    }
    false
}

fn write_and_unlock(file: &File, fence: u64) -> io::Result<()> {
    let mut old = [0; WIDTH];
    let written = os::read_start(file, &mut old).and_then(|length| {
        let digits = format!("{:0WIDTH$}", fence.max(parse(&old[..length])));
        os::write_all_at(file, digits.as_bytes(), 0)
    });
    // Explicit, because a child forked meanwhile has a copy of the descriptor.
    os::unlock_file(file);
    written
}
