//! The highest fence of any lease that has been forgotten. A new record starts above it, so fences
//! rise even if the clock is, or was, wrong.

use std::ffi::CStr;
use std::os::unix::fs::FileExt;

use rustix::fs::OFlags;

use super::folder::Folder;
use crate::error::Result;

const FLOOR: &CStr = c"fence";

/// The digits are padded to this, so that one write replaces them all.
const WIDTH: usize = 16;

/// The floor of the store that the folder `lease` is in.
pub(super) fn read(lease: &Folder) -> Result<u64> {
    let mut digits = Vec::new();
    lease.read(c"../fence", WIDTH as u64, &mut digits)?;
    Ok(str::from_utf8(&digits).ok().and_then(|digits| digits.parse().ok()).unwrap_or(0))
}

pub(super) fn raise(lease: &Folder, fence: u64) -> Result<()> {
    let store = lease.parent()?;
    let (file, _) = store.writable(FLOOR, OFlags::RDWR)?;
    file.lock().map_err(|cause| store.error("lock", FLOOR, cause))?;
    let digits = format!("{:0WIDTH$}", fence.max(read(lease)?));
    let written = file.write_all_at(digits.as_bytes(), 0);
    // Explicit, because a child forked meanwhile has a copy of the descriptor.
    _ = file.unlock();
    written.and_then(|()| file.sync_data()).map_err(|cause| store.error("write", FLOOR, cause))?;
    store.sync(false)
}
