//! macOS. It has no subreaper, no pidfd and no reliable word of a FIFO's close, so callers probe on
//! a timer, and find a job's strays by their environment and the descriptors lent to them.

mod files;
mod processes;

pub(crate) use files::*;
pub(crate) use processes::*;
