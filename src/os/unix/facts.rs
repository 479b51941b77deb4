//! Clocks, well-known paths and the spelling of text.

use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::os::unix::ffi::OsStringExt;
use std::path::Path;
use std::time::Duration;

use super::platform;

/// Somewhere that a command's output can go: a file, a pipe or a terminal.
pub type Stream = std::os::fd::OwnedFd;

/// The highest code that a process can exit with.
pub const MAX_EXIT_CODE: u32 = 255;

/// The most bytes that items may add to one command line, with a pointer and a NUL for each.
pub(crate) const MAX_ITEM_ARGUMENTS: usize = 512 << 10;

pub(crate) const NULL_DEVICE: &str = "/dev/null";

pub(crate) const HOW_TO_FIND_A_PROGRAM: &str = "check its path, its #! line and PATH";

/// The program and the option by which this user's own shell runs a line.
pub fn user_shell() -> [OsString; 2] {
    let shell = std::env::var_os("SHELL").filter(|shell| !shell.is_empty());
    [shell.unwrap_or("/bin/sh".into()), "-c".into()]
}

/// Whether `path` is in the folder where programs keep their lock files.
pub fn is_in_lock_folder(path: &Path) -> bool {
    ["/var/lock", "/run/lock", "/var/run/lock"].into_iter().any(|folder| path.starts_with(folder))
}

/// Whether `stream` is a terminal that takes escape sequences.
pub fn can_draw_on(stream: impl IsTerminal) -> bool {
    stream.is_terminal() && std::env::var_os("TERM").is_some_and(|term| term != "dumb")
}

/// Whether a file of this name would be taken for a device.
pub(crate) fn is_reserved_name(_name: &str) -> bool {
    false
}

/// Whether [`os_string`] keeps these bytes as they are.
pub(crate) fn can_be_argument(_bytes: &[u8]) -> bool {
    true
}

/// Bytes from a list of items, or from [`std::ffi::OsStr::as_encoded_bytes`], as an argument.
pub(crate) fn os_string(bytes: Vec<u8>) -> OsString {
    OsString::from_vec(bytes)
}

/// A clock that never steps, that stops while the machine is suspended, and that reads the same in
/// every container.
pub(in crate::os) fn steady_micros() -> i64 {
    micros_on(platform::STEADY_CLOCK) - platform::steady_offset()
}

/// The time since the boot, suspensions included.
pub(in crate::os) fn uptime() -> Duration {
    Duration::from_micros(micros_on(platform::UPTIME_CLOCK).unsigned_abs())
}

#[allow(clippy::unnecessary_cast, reason = "these fields differ in type between platforms")]
fn micros_on(clock: libc::clockid_t) -> i64 {
    // SAFETY: all zeros is a valid `timespec`, and the pointer to it is valid.
    let time = unsafe {
        let mut time: libc::timespec = std::mem::zeroed();
        libc::clock_gettime(clock, &mut time);
        time
    };
    time.tv_sec as i64 * 1_000_000 + time.tv_nsec as i64 / 1000
}

/// The system's time zone, in the TZif format.
pub(in crate::os) fn zone_rules() -> Option<Vec<u8>> {
    std::fs::read("/etc/localtime").ok()
}

pub(in crate::os) fn host() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

/// What a user can do about `cause`, as a clause to end a message with.
pub(crate) fn remedy(cause: &io::Error) -> &'static str {
    match cause.raw_os_error() {
        Some(libc::EACCES | libc::EPERM) => {
            "; check its owner and permissions, or use another path"
        }
        Some(libc::ENOSPC | libc::EDQUOT) => "; free some space there and try again",
        Some(libc::EROFS) => "; use a path on a writable filesystem",
        Some(libc::EMFILE) => "; raise the limit on open files (ulimit -n)",
        Some(libc::ELOOP) => "; remove the symlink, which loops or is where tenure follows none",
        Some(libc::ENOTDIR) => {
            "; a file or symlink is where a folder should be, so move it or use another path"
        }
        _ => "",
    }
}

/// Where libpq looks for a server that nothing names: the folder of its socket.
#[cfg(feature = "postgres")]
pub(crate) const LIBPQ_HOST: &str =
    if cfg!(target_os = "macos") { "/tmp" } else { "/var/run/postgresql" };

/// One of libpq's files for this user, which has one name on Unix and another on Windows.
#[cfg(feature = "postgres")]
pub(crate) fn libpq_file(unix: &str, _windows: &str) -> Option<std::path::PathBuf> {
    Some(std::env::home_dir()?.join(unix))
}

/// The signals by which a job can be asked to end.
pub(in crate::os) const STOP_SIGNALS: [(&str, i32); 10] = [
    ("HUP", libc::SIGHUP),
    ("INT", libc::SIGINT),
    ("QUIT", libc::SIGQUIT),
    ("ABRT", libc::SIGABRT),
    ("KILL", libc::SIGKILL),
    ("USR1", libc::SIGUSR1),
    ("USR2", libc::SIGUSR2),
    ("ALRM", libc::SIGALRM),
    ("TERM", libc::SIGTERM),
    ("WINCH", libc::SIGWINCH),
];
