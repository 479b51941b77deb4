//! Finding a program as a shell does. C libraries differ here, from shells and from each other.

use std::ffi::{CStr, OsStr};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Access, AtFlags, CWD, Mode, OFlags};
use rustix::io::Errno;

/// Where programs are looked for if `PATH` is not set.
const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// How much of a file is read to tell a script from a binary.
const SAMPLE: usize = 128;

/// The file to exec for `program`. If none on `PATH` is executable it is the first that is not, so
/// that exec gives the reason.
pub(super) fn locate(program: &OsStr) -> io::Result<PathBuf> {
    if program.as_bytes().contains(&b'/') {
        return Ok(program.into());
    }
    let path = std::env::var_os("PATH").unwrap_or_else(|| DEFAULT_PATH.into());
    let mut denied = None;
    // An empty entry is the working folder, and the dot keeps any from being read as an option.
    for file in std::env::split_paths(&path).map(|folder| Path::new(".").join(folder).join(program))
    {
        if file.is_file() {
            if rustix::fs::accessat(CWD, &file, Access::EXEC_OK, AtFlags::EACCESS).is_ok() {
                return Ok(file);
            }
            denied.get_or_insert(file);
        }
    }
    denied.ok_or(Errno::NOENT.into())
}

/// Whether a file that the kernel cannot exec is text, and so a script with no `#!` line.
/// Async-signal-safe.
pub(super) fn is_script(file: &CStr) -> bool {
    let mut head = [0; SAMPLE];
    let length = rustix::fs::open(file, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty())
        .and_then(|file| rustix::io::read(file, &mut head));
    length.is_ok_and(|length| {
        head.iter().take(length).take_while(|byte| **byte != b'\n').all(|byte| *byte != 0)
    })
}
