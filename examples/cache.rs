//! A package cache that many processes fill. Each package is fetched once, and nobody sees half of one.
//!
//! Run it with `cargo run --example cache`.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io, process};

use anyhow::{Context, Result, ensure};
use tenure::{RunError, Store};

const WORKERS: usize = 6;
const PACKAGES: [&str; 3] = ["anvil-1.0", "bellows-2.3", "crucible-0.4"];

struct Cache {
    folder: PathBuf,
    store: Store,
}

impl Cache {
    fn open(folder: &Path) -> Result<Self> {
        Ok(Self { folder: folder.into(), store: Store::open(folder.join("leases"))? })
    }

    /// The folder of a package. If it is there already, this costs one `stat`.
    fn get(&self, package: &str) -> Result<PathBuf> {
        let path = self.folder.join("packages").join(package);
        let fetch = |new: &Path| self.fetch(package, new).context("the download failed");
        self.store.lease(package)?.ensure(&path, fetch).map_err(RunError::flatten)?;
        Ok(path)
    }

    /// Stands in for downloading and unpacking. It needs no care about crashes or other processes.
    fn fetch(&self, package: &str, into: &Path) -> io::Result<()> {
        println!("worker {} fetches {package}", process::id());
        let log = self.folder.join("downloads");
        let mut log = fs::File::options().append(true).create(true).open(log)?;
        log.write_all(format!("{package}\n").as_bytes())?;
        fs::create_dir(into)?;
        fs::write(into.join("name"), package)
    }
}

fn main() -> Result<()> {
    if let Some(folder) = env::args_os().nth(1) {
        let cache = Cache::open(folder.as_ref())?;
        for package in PACKAGES {
            assert_eq!(fs::read_to_string(cache.get(package)?.join("name"))?, package);
        }
        return Ok(());
    }

    let (program, folder) = (env::current_exe()?, tempfile::tempdir()?);
    let start = |_| Command::new(&program).arg(folder.path()).spawn();
    for mut worker in (0..WORKERS).map(start).collect::<io::Result<Vec<_>>>()? {
        ensure!(worker.wait()?.success(), "a worker failed");
    }
    let downloads = fs::read_to_string(folder.path().join("downloads"))?.lines().count();
    let leases = Cache::open(folder.path())?.store.leases()?.count();
    println!("{WORKERS} workers made {downloads} downloads, and left {leases} leases");
    assert_eq!((downloads, leases), (PACKAGES.len(), 0));
    Ok(())
}
