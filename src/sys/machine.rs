//! Facts about this machine and this process.

use std::path::Path;
use std::sync::OnceLock;
use std::time::Duration;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use uuid::Uuid;

use super::os;
use crate::core::{Machine, Now, Place, UNKNOWN_BOOT};

pub(crate) fn now() -> Now {
    let wall = Timestamp::from_microsecond(micros_on(libc::CLOCK_REALTIME)).unwrap_or_default();
    Now::new(wall, boot(), micros_on(os::STEADY_CLOCK))
}

/// Through the C library, which has found the kernel's quick way already. rustix would look again.
#[allow(clippy::unnecessary_cast, reason = "these fields differ in type between platforms")]
pub(super) fn micros_on(clock: libc::clockid_t) -> i64 {
    // SAFETY: all zeros is a valid `timespec`, and the pointer to it is valid.
    let time = unsafe {
        let mut time: libc::timespec = std::mem::zeroed();
        libc::clock_gettime(clock, &mut time);
        time
    };
    time.tv_sec as i64 * 1_000_000 + time.tv_nsec as i64 / 1000
}

/// The kernel's id for this boot, or [`UNKNOWN_BOOT`].
pub(crate) fn boot() -> Uuid {
    static BOOT: OnceLock<Uuid> = OnceLock::new();
    *BOOT.get_or_init(|| os::boot().unwrap_or(UNKNOWN_BOOT))
}

pub(crate) fn machine() -> Machine<'static> {
    let uptime = Duration::from_micros(micros_on(os::UPTIME_CLOCK).unsigned_abs());
    Machine { host: host(), boot: boot(), uptime }
}

/// The local time zone. jiff would walk the whole zone database to learn its name, which takes as
/// long as the rest of a call, and only its rules are needed.
pub(crate) fn zone() -> TimeZone {
    let rules = std::env::var_os("TZ").is_none().then(|| std::fs::read("/etc/localtime").ok());
    rules
        .flatten()
        .and_then(|rules| TimeZone::tzif("local", &rules).ok())
        .unwrap_or_else(TimeZone::system)
}

pub(crate) fn pid() -> u32 {
    std::process::id()
}

pub(crate) fn host() -> &'static str {
    static HOST: OnceLock<String> = OnceLock::new();
    HOST.get_or_init(|| rustix::system::uname().nodename().to_string_lossy().into_owned())
}

/// The name that this process was started by.
pub(crate) fn program() -> Option<&'static str> {
    static PROGRAM: OnceLock<Option<String>> = OnceLock::new();
    let name = || {
        Some(Path::new(&std::env::args_os().next()?).file_name()?.to_string_lossy().into_owned())
    };
    PROGRAM.get_or_init(name).as_deref()
}

/// Where this process's pids mean something, unless it cannot see its own process table.
pub(crate) fn place() -> Option<Place> {
    let (namespace, start) = os::own_identity()?;
    Some(Place { boot: boot(), namespace, start })
}
