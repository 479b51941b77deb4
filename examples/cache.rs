//! A download cache that many processes fill, use and collect. It needs no store.
//!
//! Each package is fetched once, nobody sees half of one, and none is collected while it is in use.
//! Run it with `cargo run --example cache`.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io, process};

use anyhow::{Context, Result, ensure};
use tenure::{CacheEntry, CacheGuard, RunError};

const WORKERS: usize = 6;
const PACKAGES: [&str; 3] = ["anvil-1.0", "bellows-2.3", "crucible-0.4"];

struct Cache {
    folder: PathBuf,
}

impl Cache {
    /// The folder of a package, which stays for as long as the guard is kept.
    fn get(&self, package: &'static str) -> Result<CacheGuard> {
        CacheEntry::at(self.folder.join("packages").join(package))
            .on_wait(move |_| println!("worker {} waits for {package}", process::id()))
            .ensure(|new| self.download(package, new).context("the download failed"))
            .map_err(RunError::flatten)
    }

    /// Stands in for downloading and unpacking. It needs no care about crashes or other processes.
    fn download(&self, package: &str, into: &Path) -> io::Result<()> {
        println!("worker {} downloads {package}", process::id());
        let log = self.folder.join("downloads");
        let mut log = fs::File::options().append(true).create(true).open(log)?;
        log.write_all(format!("{package}\n").as_bytes())?;
        fs::create_dir(into)?;
        fs::write(into.join("name"), package)
    }

    /// Removes every package that nobody is using, and returns how many that was.
    fn collect(&self) -> Result<usize> {
        let (packages, mut removed) = (self.folder.join("packages"), 0);
        for entry in fs::read_dir(&packages)? {
            let entry = entry?;
            // The hidden names are records and unfinished builds, which `clean` sees to.
            if !entry.file_name().as_encoded_bytes().starts_with(b".") {
                removed += usize::from(CacheEntry::at(entry.path()).try_remove()?);
            }
        }
        CacheEntry::clean(&packages)?;
        Ok(removed)
    }
}

fn main() -> Result<()> {
    if let Some(folder) = env::args_os().nth(1) {
        let cache = Cache { folder: folder.into() };
        for package in PACKAGES {
            let unpacked = cache.get(package)?;
            assert_eq!(fs::read_to_string(unpacked.join("name"))?, package);
        }
        return Ok(());
    }

    let (program, folder) = (env::current_exe()?, tempfile::tempdir()?);
    let start = |_| Command::new(&program).arg(folder.path()).spawn();
    for mut worker in (0..WORKERS).map(start).collect::<io::Result<Vec<_>>>()? {
        ensure!(worker.wait()?.success(), "a worker failed");
    }
    let downloads = fs::read_to_string(folder.path().join("downloads"))?.lines().count();
    println!("{WORKERS} workers made {downloads} downloads");

    let cache = Cache { folder: folder.path().into() };
    let in_use = cache.get(PACKAGES[0])?;
    let removed = cache.collect()?;
    println!("a collection removed {removed} packages, and left the one in use");
    assert_eq!((downloads, removed, in_use.exists()), (PACKAGES.len(), PACKAGES.len() - 1, true));
    Ok(())
}
