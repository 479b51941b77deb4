//! Facts about this machine and this process.

use std::path::Path;
use std::sync::{Mutex, OnceLock};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use jiff::tz::TimeZone;
use uuid::Uuid;

use super::backend;
use super::mutex::lock;
use crate::core::{Machine, Now, Place, Process, UNKNOWN_BOOT};

pub(crate) fn now() -> Now {
    let wall = Timestamp::try_from(std::time::SystemTime::now()).unwrap_or_default();
    // Records keep microseconds, which is all that PostgreSQL's clock has.
    let wall = Timestamp::from_microsecond(wall.as_microsecond()).unwrap_or_default();
    Now::new(wall, boot(), backend::steady_micros())
}

/// The kernel's id for this boot, or [`UNKNOWN_BOOT`].
pub(crate) fn boot() -> Uuid {
    static BOOT: OnceLock<Uuid> = OnceLock::new();
    *BOOT.get_or_init(|| backend::boot().unwrap_or(UNKNOWN_BOOT))
}

pub(crate) fn machine() -> Machine<'static> {
    Machine { host: host(), boot: boot(), uptime: backend::uptime() }
}

/// The local time zone. jiff would walk the whole zone database to learn its name, which takes as
/// long as the rest of a call, and only its rules are needed. They are read at most once a second.
pub(crate) fn zone() -> TimeZone {
    static KNOWN: Mutex<Option<(Instant, TimeZone)>> = Mutex::new(None);
    if std::env::var_os("TZ").is_some() {
        return TimeZone::system();
    }
    let read = || {
        let zone = backend::zone_rules().and_then(|rules| TimeZone::tzif("local", &rules).ok());
        (Instant::now(), zone.unwrap_or_else(TimeZone::system))
    };
    let mut known = lock(&KNOWN);
    known.take_if(|(since, _)| since.elapsed() > Duration::from_secs(1));
    known.get_or_insert_with(read).1.clone()
}

pub(crate) fn pid() -> u32 {
    std::process::id()
}

pub(crate) fn host() -> &'static str {
    static HOST: OnceLock<String> = OnceLock::new();
    HOST.get_or_init(backend::host)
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
    // Kept with the pid that it was read by, since a forked child has another.
    static KNOWN: Mutex<Option<(u32, Place)>> = Mutex::new(None);
    let (pid, known) = (pid(), *lock(&KNOWN));
    known.filter(|(reader, _)| *reader == pid).map(|(_, place)| place).or_else(|| {
        let (namespace, start) = backend::own_identity()?;
        let place = Place { boot: boot(), namespace, start };
        *lock(&KNOWN) = Some((pid, place));
        Some(place)
    })
}

/// The process that a record names, if its pid means the same here as where it was written down.
pub(crate) fn process_at(pid: u32, theirs: Option<Place>) -> Option<Process> {
    let (theirs, ours) = (theirs?, place()?);
    (theirs.may_be_of_boot(ours.boot) && theirs.namespace == ours.namespace)
        .then_some(Process { pid, start: theirs.start })
}
