//! Linux.

mod files;
mod processes;

pub(crate) use files::*;
pub(crate) use processes::*;
