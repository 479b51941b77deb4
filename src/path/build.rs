//! One build of a path, from taking its record to saying there that it is made.

use std::io;
use std::path::Path;
use std::time::Duration;

use super::lock::{Tried, while_holding};
use super::record::{Builder, Found, Identity, Made, OpenRecord, PathRecord, SHARED, Site, State};
use super::staging::{EXCLUSIVE, Staging, bad_result, check_made};
use super::tree::Tree;
use super::turn::{InUse, Looked, Target, Turn, being_changed, changing};
use super::wait::{Patience, Step, Wait};
use crate::core::Digest;
use crate::error::{Error, Result};
use crate::os::{self, Entry, Lent, LockFile, Rights};

/// How long a builder whose place was taken waits to get it back, once its work is ready.
const LAST_WAIT: Duration = Duration::from_secs(2);

/// How a call goes on once nothing is in its way.
pub(crate) enum Start {
    Made(Option<InUse>),
    Build(Box<Build>),
}

/// Dropping it gives the record up, and removes what is not in place.
pub(crate) struct Build {
    target: Target,
    site: Site,
    me: Builder,
    /// The record's file, for as long as this builder has it locked exclusively.
    open: Option<OpenRecord>,
    /// The lock that it has in place of that, if someone else has made the path.
    in_use: Option<InUse>,
    /// What the record is to say once this builder has left.
    record: PathRecord,
    found: Found,
    /// A build in place has begun, and so what is at the path is this builder's.
    is_in_place: bool,
    /// The rights of what that has cleared away.
    replaced: Option<Rights>,
    /// Its work may go on writing after it is dropped, as the blocking calls of a dropped future do.
    pub(super) may_be_outlived: bool,
    staging: Staging,
}

impl Target {
    /// Finds the path made or begins its build, if that needs no wait. `handed` is a lock that the
    /// caller has waited for.
    pub fn start(&self, handed: Option<LockFile>) -> Result<Step<Start>> {
        let turn = match self.step(handed)? {
            Step::Done(Looked::Turn(turn)) => turn,
            Step::Done(Looked::Made(in_use)) => return Ok(Step::Done(Start::Made(in_use))),
            Step::Blocked(blocked) => return Ok(Step::Blocked(blocked)),
        };
        let mut build = Box::new(Build::new(self, &turn.site)?);
        if let Step::Blocked(blocked) = build.take_record(turn)? {
            return Ok(Step::Blocked(blocked));
        } else if self.accepts(build.found) {
            return Ok(Step::Done(Start::Made(build.keep_in_use()?)));
        }
        self.check(&build.site, build.found).map(|()| Step::Done(Start::Build(build)))
    }
}

impl Build {
    fn new(target: &Target, site: &Site) -> Result<Self> {
        let staging =
            Staging::new(&site.path, site.folder()).map_err(|it| site.error("make", it))?;
        let (since, leased) = (os::now().wall.as_microsecond(), target.leased.as_ref());
        let me = Builder {
            tag: staging.tag().into(),
            pid: os::pid(),
            place: os::place().filter(|_| target.in_place),
            host: os::host().into(),
            since,
            in_place: target.in_place,
            fence: leased.map(|leased| leased.fence),
            expires: leased.and_then(|it| since.checked_add(it.ttl?.as_micros().try_into().ok()?)),
        };
        Ok(Self {
            target: target.clone(),
            site: site.clone(),
            me,
            open: None,
            in_use: None,
            record: PathRecord::default(),
            found: Found::Missing,
            is_in_place: false,
            replaced: None,
            may_be_outlived: false,
            staging,
        })
    }

    /// Writes this builder's name in the record, fences all others, and looks at the path.
    fn take_record(&mut self, Turn { record: mut old, .. }: Turn) -> Result<Step<()>> {
        let failed = |cause| Error::file("write", &self.site.record, cause);
        let (read, entry) = (PathRecord::read(&old.file)?, old.file.entry().map_err(failed)?);
        let known = self.or_staged(&read).map_err(failed)?;
        let claimed = PathRecord { builder: Some(self.me.clone()), ..known.clone() };
        // A builder that may be alive writes through its own descriptor, so it is left with a file that
        // is no longer the record. One that another user made, or that has a hard link, is replaced too.
        let is_free = old.is_locked && (read.builder.is_none() || os::is_local(self.site.folder()));
        if is_free && entry.links == 1 && claimed.write(old.file.file()).is_ok() {
            (self.open, self.record) = (Some(old), known);
            self.staging.unseal_others().map_err(failed)?;
        } else {
            // Until the other builder is fenced the path may change, so no key is carried over yet.
            let state = match read.state {
                State::Made(..) => State::Unfinished,
                _ if self.site.examine()?.is_none() => State::Unfinished,
                state => state,
            };
            self.record = PathRecord { state, ..claimed };
            self.open = self.replace_record(&mut old, &read)?;
            if self.open.is_none() {
                return Ok(being_changed(&self.site));
            }
            self.staging.unseal_others().map_err(failed)?;
            self.record = PathRecord::read(&old.file)?;
        }
        self.read_record(&entry)?;
        self.write(self.record.state).map(Step::Done)
    }

    /// Where replacing a record takes two steps, a blank one can be made between them. The true one is
    /// then still on its way into place.
    fn or_staged(&self, read: &PathRecord) -> io::Result<PathRecord> {
        if !read.is_blank() || self.site.entry.is_none() {
            return Ok(read.clone());
        }
        let paths = self.staging.record_paths_of_others()?.into_iter();
        let files = paths.filter_map(|path| LockFile::open(&path.into(), SHARED, false).ok());
        let mut records = files.filter_map(|file| PathRecord::read(&file).ok());
        Ok(records.find(|it| !it.is_blank()).unwrap_or_else(|| read.clone()))
    }

    /// Puts a new, locked record in the place of `old`, unless that no longer says what was `read`.
    fn replace_record(
        &self,
        old: &mut OpenRecord,
        read: &PathRecord,
    ) -> Result<Option<OpenRecord>> {
        let failed = |cause| Error::file("write", &self.site.record, cause);
        let staged = Site { record: self.staging.record_path().into(), ..self.site.clone() };
        let Tried::Held(mut file, _) = self.target.lock(&staged, EXCLUSIVE, None)? else {
            return Ok(None);
        };
        // Only the builder itself may be passed. Whoever gets its lock from now on removes the new record.
        let (is_locked, old) = (old.is_locked, &mut old.file);
        if !is_locked {
            let is_alive = read.builder.as_ref().map(|it| self.staging.is_alive(&it.tag));
            if is_alive.transpose().map_err(failed)? != Some(true)
                || old.lock(false).map_err(failed)?
            {
                return Ok(None);
            }
        }
        self.record.write(file.file()).and_then(|()| os::sync_file(file.file())).map_err(failed)?;
        if old.if_current().map_err(failed)?.is_none() || PathRecord::read(old)? != *read {
            return Ok(None);
        }
        file.set_path(&self.site.record);
        // Only a single step can be fenced. Where it takes two, a live builder is first given time to end.
        let (new, current) = (&*staged.record, &*self.site.record);
        let in_any_steps = || os::if_found(os::rename_over_open(new, current));
        let renamed = if is_locked {
            in_any_steps()
        } else {
            os::if_found(os::rename(new, current)).or_else(|_| in_any_steps())
        };
        Ok(renamed.map_err(failed)?.map(|()| OpenRecord { file, is_locked: true }))
    }

    /// Looks at the path, and drops from the record what is not true of it.
    fn read_record(&mut self, record: &Entry) -> Result<()> {
        self.found = self.site.judge(self.site.examine()?, self.record.state, Some(record))?;
        if matches!(self.found, Found::Missing | Found::Empty | Found::Foreign) {
            self.record = PathRecord::default();
        }
        Ok(())
    }

    /// The entry of the record's file, unless another builder has taken this one's place.
    fn own_record(&self) -> Result<Option<Entry>> {
        let Some(OpenRecord { file, .. }) = &self.open else { return Ok(None) };
        let entry = file.if_current().map_err(|cause| Error::file("read", file.path(), cause))?;
        let is_named = PathRecord::read(file)?.builder.is_some_and(|it| it.tag == self.me.tag);
        Ok(entry.filter(|_| is_named))
    }

    fn write(&self, state: State) -> Result<()> {
        let record = PathRecord { state, builder: Some(self.me.clone()), ..self.record.clone() };
        let written = self.open.iter().try_for_each(|open| record.write(open.file.file()));
        written.map_err(|cause| Error::file("write", &self.site.record, cause))
    }

    fn write_and_sync(&self, state: State) -> Result<()> {
        self.write(state)?;
        let synced = self.open.iter().try_for_each(|open| os::sync_file(open.file.file()));
        synced.map_err(|cause| Error::file("sync", &self.site.record, cause))
    }

    /// Syncs a record that says that the path is ours and matches no key. Whatever cuts short the change
    /// that follows then costs only a rebuild.
    fn mark_unfinished(&mut self) -> Result<()> {
        self.write_and_sync(State::Unfinished)?;
        self.sync_folder()?;
        self.record.state = State::Unfinished;
        Ok(())
    }

    fn sync_folder(&self) -> Result<()> {
        let folder = self.site.folder();
        os::sync_folder(folder).map_err(|cause| Error::file("sync", folder, cause))
    }

    fn mark_made(&mut self) -> Result<()> {
        // A builder that has taken this one's place has found the path unfinished, and builds it again.
        let (Some(record), Some(path)) = (self.own_record()?, self.site.examine()?) else {
            return Ok(());
        };
        let delay = self.target.leased.as_ref().map_or(0, |it| it.delay.as_micros() as i64);
        let key = self.target.key.as_ref().map(Digest::new);
        let made = Made { key, began: self.me.since - delay, boot: os::boot() };
        let state = State::Made(made, Identity::of(&path, &record));
        // What the record may call made is never cleared.
        self.record.keeps_folder &= std::mem::take(&mut self.is_in_place);
        self.write_and_sync(state)?;
        self.record.state = state;
        Ok(())
    }

    /// Where to build.
    pub fn path(&self) -> &Path {
        if self.target.in_place { &self.site.path } else { self.staging.path() }
    }

    /// What a job must inherit, so that the build is not taken for dead while the job lives.
    pub fn lend(&self) -> Result<Vec<Lent>> {
        let locks = self.open.iter().map(|open| &open.file).chain([self.staging.marker()]);
        let lent = locks.map(LockFile::lend).collect::<io::Result<_>>();
        lent.map_err(|cause| Error::os("hand the path to the job", cause))
    }

    /// Clears the way for the first try, or for another.
    pub fn begin(&mut self) -> Result<()> {
        self.staging.clear().map_err(|cause| self.site.error("make", cause))?;
        if !self.target.in_place {
            return Ok(());
        }
        if !self.is_in_place {
            let rights = os::if_found(Rights::of(&self.site.path));
            self.replaced = rights.map_err(|cause| self.site.error("examine", cause))?;
            self.record.keeps_folder |= self.found == Found::Empty || self.site.is_mount_point();
            self.mark_unfinished()?;
            self.is_in_place = true;
        }
        self.clear_place()
    }

    /// Clears what is at the path, unless another builder has taken this one's place.
    fn clear_place(&self) -> Result<()> {
        let (path, failed) = (&self.site.path, |cause| self.site.error("clear", cause));
        loop {
            let bin = self.staging.bin();
            if self.own_record()?.is_none() {
                return Err(changing().refusal(path.display(), None));
            }
            let mut paths = vec![path.to_path_buf()];
            if self.record.keeps_folder {
                let names = os::if_found(self.site.contents()).map_err(failed)?;
                let inside = names.into_iter().flatten().map(|name| Ok(path.join(name?)));
                paths = inside.collect::<io::Result<_>>().map_err(failed)?;
            }
            if bin.take(&paths).map_err(failed)? {
                return Ok(());
            }
        }
    }

    /// Runs a builder's closure on [`Build::path`].
    pub fn run<T>(&self, build: impl FnOnce(&Path) -> T) -> T {
        while_holding(&self.site.record, || build(self.path()))
    }

    /// Whether the path was missing, and has something now that no builder has put there.
    pub fn has_stray_result(&self) -> bool {
        let now = || self.site.judge(self.site.examine().ok()?, State::Unknown, None).ok();
        self.record.state == State::Unknown
            && self.found == Found::Missing
            && self.own_record().is_ok_and(|own| own.is_some())
            && now() == Some(Found::Foreign)
    }

    /// Syncs what was built, and makes it count as made if `is_allowed` still holds. Returns false if
    /// the path has been made by someone else meanwhile, and theirs stays.
    pub fn install(&mut self, is_allowed: impl Fn() -> Result<()>) -> Result<bool> {
        if self.target.in_place {
            // A successor may be clearing it away, and the loss of the lease is then the cause.
            self.prepare_in_place().or_else(|error| is_allowed().and(Err(error)))?;
            // What is there is this build, even if the work has deleted the record that said so.
            self.target.force = true;
            self.confirm(&is_allowed)?;
            return self.mark_made().map(|()| true);
        }
        self.staging.prepare()?;
        loop {
            self.staging.seal()?;
            if !self.confirm(&is_allowed)? {
                return Ok(false);
            }
            self.target.check(&self.site, self.found)?;
            let before = self.record.state;
            self.mark_unfinished()?;
            if self.staging.swap_in()? {
                return self.mark_made().map(|()| true);
            }
            self.record.state = before;
        }
    }

    fn prepare_in_place(&self) -> Result<()> {
        let (site, path) = (&self.site, &self.site.path);
        check_made(path, path)?;
        if !self.record.keeps_folder {
            let limited = self.replaced.iter().try_for_each(|rights| rights.limit(path));
            limited.map_err(|cause| site.error("keep the rights of", cause))?;
        } else if site.judge(site.examine()?, State::Unknown, None)? != Found::Foreign {
            return Err(bad_result(path, "nothing"));
        }
        self.staging.sync(&Tree::at(path).map_err(|cause| site.error("read", cause))?)?;
        self.sync_folder()
    }

    /// Makes sure that this builder may still act and has the record. Returns whether the path still
    /// needs its work.
    fn confirm(&mut self, is_allowed: &impl Fn() -> Result<()>) -> Result<bool> {
        is_allowed()?;
        if let Some(entry) = self.own_record()? {
            return self.read_record(&entry).map(|()| !self.target.accepts(self.found));
        }
        self.open = None;
        Wait { patience: Patience::For(LAST_WAIT), ..Wait::default() }.until(|handed| {
            is_allowed()?;
            Ok(match self.target.step(handed)? {
                Step::Done(Looked::Turn(turn)) => {
                    self.take_record(turn)?.map(|()| !self.target.accepts(self.found))
                }
                Step::Done(Looked::Made(in_use)) => {
                    self.in_use = in_use;
                    Step::Done(false)
                }
                Step::Blocked(blocked) => Step::Blocked(blocked),
            })
        })
    }

    /// Takes this builder's name out of the record, and returns the record's file if it still had it.
    fn leave(&mut self) -> Result<Option<(OpenRecord, Entry)>> {
        if self.is_in_place && !self.site.record.exists() {
            // Someone has deleted the record, and half a build would pass for made.
            self.target.force = true;
            _ = self.confirm(&|| Ok(()));
        }
        let is_cleared =
            self.is_in_place && self.clear_place().and_then(|()| self.sync_folder()).is_ok();
        if is_cleared && !self.may_be_outlived {
            self.record = PathRecord::default();
        }
        let Some((entry, open)) = self.own_record()?.zip(self.open.take()) else { return Ok(None) };
        _ = PathRecord { builder: None, ..self.record.clone() }.write(open.file.file());
        // Nobody who meant to take this builder's place may now take that of a guard.
        _ = self.staging.unseal_others();
        Ok(Some((open, entry)))
    }

    /// Ends the build of a path that is made, with the lock that keeps it so.
    pub fn keep_in_use(mut self) -> Result<Option<InUse>> {
        if self.target.leased.is_some() {
            return Ok(None);
        }
        let Some((mut open, entry)) = self.leave()? else { return Ok(self.in_use.take()) };
        match open.file.downgrade().map_err(|cause| self.site.error("lock", cause))? {
            true => Ok(Some(InUse::new(open, &entry))),
            false => Err(changing().refusal(self.site.path.display(), None)),
        }
    }
}

impl Drop for Build {
    fn drop(&mut self) {
        _ = self.leave();
    }
}
