//! Eight workers need a cache that is slow to build. One builds it, and the rest wait for it.
//!
//! Run it with `cargo run --example prewarm`.

use std::io::Write;
use std::path::Path;
use std::process::Command;
use std::time::Duration;
use std::{env, fs, io, process, thread};

use anyhow::{Result, ensure};

const WORKERS: usize = 8;

fn main() -> Result<()> {
    if let Some(folder) = env::args_os().nth(1) {
        return work(folder.as_ref());
    }
    let (program, folder) = (env::current_exe()?, tempfile::tempdir()?);
    let run_workers = || -> Result<usize> {
        let start = |_| Command::new(&program).arg(folder.path()).spawn();
        for mut worker in (0..WORKERS).map(start).collect::<io::Result<Vec<_>>>()? {
            ensure!(worker.wait()?.success(), "a worker failed");
        }
        Ok(fs::read_to_string(folder.path().join("builds"))?.lines().count())
    };

    println!("With a cold cache:");
    assert_eq!(run_workers()?, 1);

    // The test is of the cache itself, so it does not matter how lately it was built.
    println!("After someone deletes it:");
    fs::remove_file(folder.path().join("cache"))?;
    assert_eq!(run_workers()?, 2);
    Ok(())
}

fn work(folder: &Path) -> Result<()> {
    let cache = folder.join("cache");
    let lease = tenure::Store::open(folder.join("store"))?.lease("cache")?;

    let built = lease.request().once().run_unless(|| cache.exists(), |_| build(&cache))?;

    // Whoever built it, it is complete by now.
    assert_eq!(fs::read_to_string(&cache)?, "warm");
    let did = if built.is_some() { "built the cache" } else { "found it ready" };
    println!("  worker {} {did}", process::id());
    Ok(())
}

/// The cache gets its name last, so that a builder which is killed leaves nothing that looks done.
fn build(cache: &Path) -> io::Result<()> {
    let mut log =
        fs::File::options().append(true).create(true).open(cache.with_file_name("builds"))?;
    writeln!(log, "{}", process::id())?;
    let partial = cache.with_extension("partial");
    fs::write(&partial, "warm")?;
    thread::sleep(Duration::from_millis(200));
    fs::rename(partial, cache)
}
