//! The highest fence of any lease that has been forgotten. A new record starts above it, so fences
//! rise even if the clock is, or was, wrong.

use super::blobs::read_into;
use crate::error::Result;
use crate::os::{self, Folder, Open};

const FLOOR: &str = "fence";

/// The digits are padded to this, so that one write replaces them all.
const WIDTH: usize = 16;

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
    file.lock().map_err(|cause| store.error("lock", FLOOR, cause))?;
    let mut old = [0; WIDTH];
    let length = os::read_start(&file, &mut old).map_err(|it| store.error("read", FLOOR, it))?;
    let digits = format!("{:0WIDTH$}", fence.max(parse(&old[..length])));
    let written = os::write_all_at(&file, digits.as_bytes(), 0);
    // Explicit, because a child forked meanwhile has a copy of the descriptor.
    _ = file.unlock();
    written.and_then(|()| file.sync_data()).map_err(|cause| store.error("write", FLOOR, cause))?;
    store.sync(false)
}
