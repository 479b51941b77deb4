//! Reading a file of jobs, and naming each mistake by its line and key.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use encoding_rs_io::DecodeReaderBytes;
use tenure::command_support::is_unsafe_for_root;
use tenure::{Lease, Store};
use toml::de::{DeTable, DeValue};

use super::entry::{Entry, Reader, Setting};
use crate::output;

const MAX_BYTES: u64 = 16 << 20;

pub struct JobsFile {
    pub path: PathBuf,
    pub store: Store,
    pub text: String,
    /// Those that can run, each after those that it follows.
    pub jobs: Vec<Entry>,
    /// Those that a mistake stops.
    pub stopped: Vec<Lease>,
    /// Each with its offset in the text.
    mistakes: BTreeSet<(usize, String)>,
}

/// All of `input`, without a byte order mark, and without the CRs that a command of several lines would keep.
/// What is not Unicode becomes U+FFFD, which harms no comment. See [`check_unicode`].
pub fn read_text(input: impl Read) -> Result<String> {
    let mut bytes = Vec::new();
    DecodeReaderBytes::new(input).take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_BYTES {
        bail!("it is over the limit of {} MiB", MAX_BYTES >> 20);
    }
    Ok(String::from_utf8_lossy(&bytes)
        .trim_start_matches('\u{feff}')
        .replace("\r\n", "\n")
        .replace('\r', "\n"))
}

/// Refuses a part of a file that [`read_text`] could not read.
pub fn check_unicode(text: &str) -> Result<(), &'static str> {
    if text.contains(char::REPLACEMENT_CHARACTER) {
        Err("it is not UTF-8; save the file as that")
    } else {
        Ok(())
    }
}

fn settings<'a>(table: &'a DeTable<'a>) -> impl Iterator<Item = Setting<'a>> {
    table.iter().map(|(key, value)| Setting {
        key: key.get_ref(),
        value: value.get_ref(),
        offset: key.span().start,
    })
}

impl JobsFile {
    pub fn load(path: &Path, store: Store) -> Result<Self> {
        Self::parse(path, Self::read(path)?, store)
    }

    pub fn read(path: &Path) -> Result<String> {
        let read = || {
            let file = File::open(path)?;
            if is_unsafe_for_root(&file.metadata()?) {
                bail!(
                    "others can write to it, and its jobs would run as root; give it to root, with mode 644"
                );
            }
            read_text(file)
        };
        read().with_context(|| format!("cannot use {}", path.display()))
    }

    /// Fails only if `text` is not TOML.
    pub fn parse(path: &Path, text: String, store: Store) -> Result<Self> {
        let folder = std::path::absolute(path)?.parent().map(Path::to_owned).unwrap_or_default();
        let mut reader = Reader::new(folder, store.clone());
        let (jobs, stopped, mistakes) = Default::default();
        let mut file =
            Self { path: path.into(), store, text: text.clone(), jobs, stopped, mistakes };
        let root = DeTable::parse(&text).map_err(|error| {
            let offset = error.span().map_or(0, |span| span.start);
            anyhow!("{}: it is not valid TOML: {}", file.place(offset), error.message())
        })?;
        let (mut defaults, mut jobs) = (Vec::new(), Vec::new());
        for setting in settings(root.get_ref()) {
            match (setting.key, setting.value) {
                ("defaults", DeValue::Table(table)) => defaults.extend(settings(table)),
                ("jobs", DeValue::Table(table)) => jobs.extend(settings(table)),
                (key, _) => file.note(
                    setting.offset,
                    format!("{key}: a file has only [defaults] and [jobs.NAME]"),
                ),
            }
        }
        let entries =
            jobs.iter().filter_map(|job| file.entry(&mut reader, &defaults, *job)).collect();
        file.arrange(entries, jobs.iter().map(|job| job.key).collect());
        Ok(file)
    }

    fn note(&mut self, offset: usize, mistake: String) {
        self.mistakes.insert((offset, mistake));
    }

    fn place(&self, offset: usize) -> String {
        let line = self.text.bytes().take(offset).filter(|byte| *byte == b'\n').count() + 1;
        format!("{}, line {line}", self.path.display())
    }

    /// Says each, and returns whether there was any.
    pub fn report_mistakes(&self) -> bool {
        for (offset, mistake) in &self.mistakes {
            output::say(format_args!("{}: {mistake}", self.place(*offset)));
        }
        !self.mistakes.is_empty()
    }

    fn entry(
        &mut self,
        reader: &mut Reader,
        defaults: &[Setting<'_>],
        job: Setting<'_>,
    ) -> Option<Entry> {
        let own = job.value.as_table().into_iter().flat_map(|table| settings(table));
        let all: Vec<_> = defaults.iter().copied().chain(own).collect();
        let fault = match reader.entry(job.key, &all) {
            Ok(entry) => return Some(entry),
            Err(_) if !job.value.is_table() => {
                format!("write it as [jobs.{}], with its keys below", job.key)
            }
            Err(fault) => fault.to_string(),
        };
        // The key to blame is one without which the job is sound, or failing that, has another fault.
        let without = |setting: &Setting<'_>| {
            let others: Vec<_> =
                all.iter().copied().filter(|it| it.offset != setting.offset).collect();
            (
                reader.entry(job.key, &others).err().map(|it| it.to_string()),
                setting.key == "command",
            )
        };
        let tried = all.iter().zip(all.iter().map(without).collect::<Vec<_>>());
        let blamed = tried.filter(|(_, (other, _))| other.as_ref() != Some(&fault)).min_by_key(
            |(setting, (other, is_command))| {
                (other.is_some(), *is_command, std::cmp::Reverse(setting.offset))
            },
        );
        match blamed {
            Some((setting, _)) if defaults.iter().any(|it| it.offset == setting.offset) => {
                self.note(setting.offset, format!("{} in the defaults: {fault}", setting.key));
            }
            Some((setting, _)) => {
                self.note(setting.offset, format!("{} of '{}': {fault}", setting.key, job.key))
            }
            None => self.note(job.offset, format!("'{}': {fault}", job.key)),
        }
        self.stopped.extend(self.store.lease(job.key));
        None
    }

    /// Puts each of the `entries` after those that it follows, and stops those that cannot be put so.
    fn arrange(&mut self, entries: Vec<Entry>, names: BTreeSet<&str>) {
        let mut unplaced: Vec<_> = entries.iter().map(|entry| entry.after().len()).collect();
        let mut followers = BTreeMap::<_, Vec<_>>::new();
        for (index, entry) in entries.iter().enumerate() {
            entry
                .after()
                .iter()
                .for_each(|name| followers.entry(name.as_str()).or_default().push(index));
        }
        let (mut order, mut next): (Vec<_>, _) =
            ((0..entries.len()).filter(|it| unplaced[*it] == 0).collect(), 0);
        let (store_of, mut strangers) = (|it: &Entry| it.lease.store().location(), BTreeMap::new());
        while let Some(&placed) = order.get(next) {
            for follower in followers.remove(entries[placed].name()).unwrap_or_default() {
                if store_of(&entries[follower]) != store_of(&entries[placed]) {
                    strangers.insert(entries[follower].name(), entries[placed].name());
                    continue;
                }
                unplaced[follower] -= 1;
                order.extend((unplaced[follower] == 0).then_some(follower));
            }
            next += 1;
        }
        // `followers` is now left with the names of those that cannot run.
        let stuck: BTreeMap<_, _> = entries
            .iter()
            .zip(unplaced)
            .filter(|(_, left)| *left > 0)
            .map(|(it, _)| (it.name(), it))
            .collect();
        for entry in stuck.values() {
            let fault = match entry.after().iter().find(|name| !names.contains(name.as_str())) {
                Some(name) => format!("there is no job '{name}'"),
                None => strangers
                    .get(entry.name())
                    .map(|name| format!("'{name}' has another store"))
                    .or_else(|| circle_from(entry, &stuck))
                    .unwrap_or("it follows a job that has a mistake".into()),
            };
            self.note(entry.after_offset, format!("after of '{}': {fault}", entry.name()));
            self.stopped.push(entry.lease.clone());
        }
        let mut entries: Vec<_> = entries.into_iter().map(Some).collect();
        self.jobs = order.into_iter().filter_map(|index| entries[index].take()).collect();
    }
}

/// Says so if `start` follows itself, by way of the jobs that are `stuck`.
fn circle_from(start: &Entry, stuck: &BTreeMap<&str, &Entry>) -> Option<String> {
    start.after().iter().find_map(|first| {
        let (mut seen, mut next) = (BTreeSet::new(), vec![first.as_str()]);
        while let Some(name) = next.pop() {
            if let Some(entry) = stuck.get(name)
                && seen.insert(name)
            {
                next.extend(entry.after().iter().map(String::as_str));
            }
        }
        seen.contains(start.name()).then(|| {
            format!("it makes a circle, since '{first}' comes after '{}' in turn", start.name())
        })
    })
}
