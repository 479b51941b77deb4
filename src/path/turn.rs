//! Finding a path made, or getting the right to build it.

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::lock::{Tried, is_held_here, try_lock};
use super::record::{Builder, Found, Made, OpenRecord, PathRecord, SHARED, Site};
use super::staging::EXCLUSIVE;
use super::wait::{Blockers, Step};
use crate::core::WorkId;
use crate::error::{Error, ErrorKind, Hint, Result};
use crate::os::{self, Entry, FileId, FileKind, LockFile, LockMode};

/// How many guards this process has on each record.
static GUARDS: Mutex<BTreeMap<FileId, usize>> = Mutex::new(BTreeMap::new());

/// A path, and what its caller wants of it.
#[derive(Clone, Debug)]
pub(crate) struct Target {
    pub path: Arc<Path>,
    pub key: Option<WorkId>,
    pub in_place: bool,
    /// Build it whatever is there.
    pub force: bool,
    pub leased: Option<Leased>,
}

/// What a caller that has a lease adds.
#[derive(Clone)]
pub(crate) struct Leased {
    /// Whether a schedule makes a build too old, if there is one.
    pub is_due: Option<Test<Made>>,
    /// What the lease knows of a path that has no record.
    pub unrecorded: Found,
    /// How long a splay has put the build off.
    pub delay: Duration,
    pub ttl: Option<Duration>,
    pub fence: u64,
    /// Whether the claim on this lease that had this fence is known to have ended.
    pub has_ended: Test<u64>,
}

pub(crate) type Test<T> = Arc<dyn Fn(T) -> bool + Send + Sync>;

impl fmt::Debug for Leased {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Leased").finish_non_exhaustive()
    }
}

/// What a look at a path came to.
pub(super) enum Looked {
    /// It is made. A caller with no lease keeps it so, unless it has no record and can get none.
    Made(Option<InUse>),
    Turn(Turn),
}

/// The right to build a path.
pub(super) struct Turn {
    pub(super) site: Site,
    pub(super) record: OpenRecord,
}

/// A shared lock on a path's record.
#[derive(Debug)]
pub(crate) struct InUse(FileId, #[allow(dead_code, reason = "it is the lock")] OpenRecord);

impl InUse {
    pub(super) fn new(record: OpenRecord, entry: &Entry) -> Self {
        *os::lock(&GUARDS).entry(entry.id).or_default() += 1;
        Self(entry.id, record)
    }
}

impl Drop for InUse {
    fn drop(&mut self) {
        let mut guards = os::lock(&GUARDS);
        if let Some(count @ 1..) = guards.remove(&self.0).map(|count| count - 1) {
            guards.insert(self.0, count);
        }
    }
}

impl Target {
    /// The same, for the claim that has this fence and this TTL.
    pub fn under(&self, fence: u64, ttl: Option<Duration>) -> Self {
        Self { leased: self.leased.clone().map(|it| Leased { fence, ttl, ..it }), ..self.clone() }
    }

    /// A path with no record counts as what the lease's account says of it.
    pub fn resolve_foreign(&self, found: Found) -> Found {
        match (&self.leased, found) {
            (Some(leased), Found::Foreign) => leased.unrecorded,
            _ => found,
        }
    }

    /// Whether there is nothing to build.
    pub fn accepts(&self, found: Found) -> bool {
        let is_due = self.leased.as_ref().and_then(|leased| leased.is_due.as_ref());
        match self.resolve_foreign(found) {
            _ if self.force => false,
            _ if found == Found::Foreign && self.key.is_none() && is_due.is_none() => true,
            Found::Made(made) => {
                self.key.as_ref().is_none_or(|key| made.key.is_some_and(|it| it.matches(key)))
                    && !is_due.is_some_and(|is_due| is_due(made))
            }
            _ => false,
        }
    }

    /// Refuses to replace what is not ours, or cannot be replaced.
    pub(super) fn check(&self, site: &Site, found: Found) -> Result<()> {
        let is_folder = site.examine()?.is_some_and(|it| it.kind == FileKind::Folder);
        if !(self.in_place && is_folder) {
            site.check_replaceable()?;
        }
        let is_foreign = matches!(self.resolve_foreign(found), Found::Foreign | Found::Unexplained);
        if is_foreign && is_folder && !self.force {
            let fault = format!(
                "{} is a folder with contents that tenure did not make, so it is not replaced",
                site.path.display()
            );
            return Err(Error::invalid(fault).with_hint(Hint::NotOurs));
        }
        Ok(())
    }

    /// Does all that can be done without sleeping. `handed` is a lock that the caller has waited for.
    pub(super) fn step(&self, mut handed: Option<LockFile>) -> Result<Step<Looked>> {
        let site = Site::of(&self.path)?;
        if site.entry.is_none() {
            create_folders(site.folder()).map_err(|cause| site.error("make", cause))?;
        }
        let mut is_in_use = false;
        if !handed.as_ref().is_some_and(|file| file.mode().is_exclusive) {
            let (file, entry) = match self.lock(&site, SHARED, handed.take()) {
                Ok(Tried::Held(file, entry)) => (file, entry),
                Ok(Tried::Busy(file)) => return self.meet_builder(site, file),
                // Nobody can have a lock on a record that is missing.
                Err(_)
                    if !site.record.exists()
                        && site.glance()?.is_some_and(|it| self.accepts(it)) =>
                {
                    return Ok(Step::Done(Looked::Made(None)));
                }
                Err(error) => return Err(error),
            };
            let record = PathRecord::read(&file)?;
            if self.accepts(site.judge(site.examine()?, record.state, Some(&entry))?) {
                if self.leased.is_none() && !site.secure(&file, &record)? {
                    return Ok(being_changed(&site));
                }
                let record = OpenRecord { file, is_locked: true };
                let in_use = self.leased.is_none().then(|| InUse::new(record, &entry));
                return Ok(Step::Done(Looked::Made(in_use)));
            } else if os::lock(&GUARDS).contains_key(&entry.id) {
                return Err(deadlock(&site, "this process has a guard on it; drop that first"));
            }
            is_in_use = site.entry.is_some();
        }
        match self.lock(&site, EXCLUSIVE, handed)? {
            Tried::Held(file, _) => self.take_turn(site, file, true),
            // With nothing there to use, it is most likely another caller that is about to build.
            // Its guard may then stand for good, so that is no lock to wait for.
            Tried::Busy(file) => {
                let named = Some(Blockers::described("in use by another process".into()));
                Ok(Step::blocked(&site.path, is_in_use.then_some(file), named))
            }
        }
    }

    /// A caller with a lease can do without locks, as it does where other hosts cannot see them.
    pub(super) fn lock(
        &self,
        site: &Site,
        mode: LockMode,
        handed: Option<LockFile>,
    ) -> Result<Tried> {
        let tried = try_lock(&site.record, mode, handed).or_else(|cause| {
            if self.leased.is_none() || !os::lacks_locks(&cause) {
                return Err(cause);
            }
            let file = LockFile::open(&site.record, mode, true)?;
            file.entry().map(|entry| Tried::Held(file, entry))
        });
        tried.map_err(|cause| site.error("make", cause))
    }

    /// For a caller that has found the record locked exclusively.
    fn meet_builder(&self, site: Site, file: LockFile) -> Result<Step<Looked>> {
        let builder = PathRecord::read(&file)?.builder;
        if builder.as_ref().is_some_and(|builder| self.may_pass(builder)) {
            return self.take_turn(site, file, false);
        } else if is_held_here(&site.record) {
            return Err(deadlock(&site, "this thread is building it"));
        }
        let named = Some(builder.as_ref().map_or_else(changing, Builder::blockers));
        Ok(Step::blocked(&site.path, Some(file), named))
    }

    /// Whether to build beside a builder that is alive, which does it no harm unless it works in place.
    ///
    /// The caller's lease is what makes it wait for others who have one. So a builder with a lease
    /// has lost this one, or has another. A caller with no lease waits until that builder's TTL is up.
    fn may_pass(&self, builder: &Builder) -> bool {
        match (&self.leased, builder.fence) {
            (_, None) => false,
            (Some(own), Some(fence)) => !builder.in_place || (own.has_ended)(fence),
            (None, Some(_)) => {
                !builder.in_place
                    && builder.expires.is_some_and(|it| it < os::now().wall.as_microsecond())
            }
        }
    }

    pub(super) fn take_turn(
        &self,
        site: Site,
        file: LockFile,
        is_locked: bool,
    ) -> Result<Step<Looked>> {
        // Two cannot build in one place, and a builder on another host may have a lock that does not show.
        let is_gone = |builder: &Builder| {
            os::is_local(site.folder())
                || self.may_pass(builder)
                || os::process_at(builder.pid, builder.place).is_some_and(os::is_gone)
                || site.is_idle()
        };
        let may_be_at_work =
            |builder: &Builder| builder.in_place && !self.force && !is_gone(builder);
        let record = PathRecord::read(&file)?;
        Ok(match record.builder.as_ref().filter(|builder| may_be_at_work(builder)) {
            Some(other) => Step::blocked(&site.path, None, Some(other.blockers())),
            None if is_locked && !site.secure(&file, &record)? => being_changed(&site),
            None => Step::Done(Looked::Turn(Turn { site, record: OpenRecord { file, is_locked } })),
        })
    }
}

pub(super) fn changing() -> Blockers {
    Blockers::described("being changed by another process".into())
}

/// Has the caller look again shortly.
pub(super) fn being_changed<T>(site: &Site) -> Step<T> {
    Step::blocked(&site.path, None, Some(changing()))
}

fn deadlock(site: &Site, why: &str) -> Error {
    let fault = format!("deadlock: {} must be built, but {why}", site.path.display());
    Error::new(ErrorKind::Deadlock, fault)
}

/// Makes the folders above a path, so that they outlast a power cut as the path will.
fn create_folders(folder: &Path) -> std::io::Result<()> {
    let made = os::create_folders(folder)?;
    made.iter().filter_map(|made| made.parent()).try_for_each(os::sync_folder)
}
