//! A command-line tool that embeds the library, so that any number of copies can run at once.
//!
//! ```text
//! cargo run --example cli -- FOLDER add WORD    change the list, alone
//! cargo run --example cli -- FOLDER list        read it, beside other readers
//! cargo run --example cli -- FOLDER tidy        sort it, at most once a day
//! cargo run --example cli                       do all three in a temporary folder
//! ```
//!
//! `tenure status --store FOLDER/leases` shows who holds its lease.

use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;
use std::{fs, io};

use anyhow::{Context, Result, bail};
use tenure::{ErrorKind, Every, NoticeKind, RunError, Store};

const PATIENCE: Duration = Duration::from_secs(30);

fn main() -> ExitCode {
    let words: Vec<String> = std::env::args().skip(1).collect();
    let words: Vec<&str> = words.iter().map(String::as_str).collect();
    let result = match words.split_first() {
        Some((folder, command)) => run(Path::new(folder), command),
        None => demonstrate(),
    };
    let Err(error) = result else { return ExitCode::SUCCESS };
    eprintln!("cli: {error:#}");
    // A script can tell "try again later" from "broken".
    match error.downcast_ref::<RunError<io::Error>>() {
        Some(RunError::Lease(error)) if error.kind() == ErrorKind::TimedOut => ExitCode::from(75),
        _ => ExitCode::FAILURE,
    }
}

fn run(folder: &Path, command: &[&str]) -> Result<()> {
    // The library prints nothing itself. This passes on its "waiting for…" lines and warnings.
    let store = Store::open(folder.join("leases"))?.observe(|notice| {
        if notice.kind() >= NoticeKind::Waiting {
            eprintln!("cli: {notice}");
        }
    });
    let list = folder.join("words.txt");
    let request = store.lease("words")?.request().timeout(PATIENCE).label(command.join(" "));
    match command {
        ["add", word] => request.run(|_| fs::write(&list, read(&list)? + word + "\n"))?,
        ["list"] => request.shared().run(|_| read(&list).map(|words| print!("{words}")))?,
        ["tidy"] => {
            // The schedule has a lease of its own, or each `add` would count as a tidying.
            let daily = store.lease("tidy")?.request().timeout(PATIENCE).also("words").once();
            let done = daily.every(Every::Day).run(|_| sort(&list))?;
            println!("{}", if done.is_some() { "tidied" } else { "already tidied today" });
        }
        _ => bail!("usage: cli FOLDER add WORD | list | tidy"),
    }
    Ok(())
}

fn read(list: &Path) -> io::Result<String> {
    match fs::read_to_string(list) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(String::new()),
        read => read,
    }
}

fn sort(list: &Path) -> io::Result<()> {
    let words = read(list)?;
    let mut lines: Vec<_> = words.split_inclusive('\n').collect();
    lines.sort_unstable();
    fs::write(list, lines.concat())
}

fn demonstrate() -> Result<()> {
    let folder = tempfile::tempdir().context("cannot make a temporary folder")?;
    let run = |command: &[&str]| run(folder.path(), command);
    // Threads exclude each other as processes do, so no word is lost.
    std::thread::scope(|scope| {
        let adders = ["pear", "fig", "apple"].map(|word| scope.spawn(move || run(&["add", word])));
        adders.into_iter().try_for_each(|adder| adder.join().expect("adding does not panic"))
    })?;
    run(&["tidy"])?;
    run(&["tidy"])?;
    run(&["list"])
}
