//! The path `cache/it` that tests build, and what its files alone say of it.

use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::process::Command;

use tenure::{CacheEntry, CacheGuard};

use crate::support::Sandbox;

/// Makes a folder of two files, which each have the key `$1` in them.
pub const BUILD: &str =
    r#"o=$TENURE_OUTPUT; mkdir -p "$o" && echo $1 >"$o/a" && echo $1 >"$o/b" || exit"#;

/// The names in a folder, in order.
pub fn names_in(folder: impl AsRef<Path>) -> Vec<String> {
    let entries = fs::read_dir(folder).into_iter().flatten();
    let mut names: Vec<_> =
        entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

/// Does what [`BUILD`] does.
pub fn build(path: &Path, key: u32) -> io::Result<()> {
    fs::create_dir_all(path)?;
    ["a", "b"].iter().try_for_each(|name| fs::write(path.join(name), format!("{key}\n")))
}

/// The key of what is at `path`, if that is whole. A file has its key on each of two lines.
pub fn key_at(path: impl AsRef<Path>) -> Option<u32> {
    let read = |path: &Path| fs::read_to_string(path).ok();
    let path = path.as_ref();
    let text = read(path).or_else(|| Some(read(&path.join("a"))? + &read(&path.join("b"))?))?;
    let key = text.lines().next()?.parse().ok()?;
    (text == format!("{key}\n{key}\n")).then_some(key)
}

impl Sandbox {
    pub fn entry(&self) -> CacheEntry {
        CacheEntry::at(self.path("cache/it"))
    }

    #[track_caller]
    pub fn ensure(&self, key: u32) -> CacheGuard {
        self.entry().key(key.to_string()).ensure(|new| build(new, key)).unwrap()
    }

    /// The command that builds it under `key`. With `--output` as the options, it is a file.
    pub fn make(&self, options: &str, key: u32) -> Command {
        self.make_and(options, key, "")
    }

    /// The same, with a job that goes on to run `more`.
    pub fn make_and(&self, options: &str, key: u32, more: &str) -> Command {
        let mut command = if options.contains("--output") {
            let words = format!("run l --wait {options} cache/it");
            self.job(&words, &format!("echo $1; echo $1; {more}"))
        } else {
            let words = format!("once l --makes cache/it --key {key} {options}");
            self.job(&words, &format!("{BUILD}; {more}"))
        };
        command.arg(key.to_string());
        command
    }

    pub fn key(&self) -> Option<u32> {
        key_at(self.path("cache/it"))
    }

    /// What is beside it, apart from its record.
    pub fn strays(&self) -> Vec<String> {
        let mut names = names_in(self.path("cache"));
        names.retain(|name| name != "it" && name != ".it.tenure");
        names
    }

    #[track_caller]
    pub fn assert_only(&self, key: u32) {
        assert_eq!((self.key(), self.strays()), (Some(key), vec![]));
    }

    /// Waits until the last process of a builder that was killed has let go of its files.
    pub fn wait_for_builders(&self) {
        let folders = self.strays().into_iter().filter(|name| name.ends_with(".builders"));
        let markers = folders.flat_map(|name| self.path("cache").join(name).read_dir().unwrap());
        for path in markers.map(|it| it.unwrap().path()).chain([self.path("cache/.it.tenure")]) {
            if let Ok(file) = File::open(path) {
                crate::support::wait_until("a builder to end", || file.try_lock().is_ok());
                // Another test's fork may have a copy of the descriptor.
                file.unlock().unwrap();
            }
        }
    }
}
