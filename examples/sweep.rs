//! A sweep that is killed halfway. The next one does the rest, and reports on the whole cycle.
//!
//! Run it with `cargo run --example sweep`.

use std::env;
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::Context;
use serde::{Deserialize, Serialize};
use tenure::{Lease, Report, Store, SweepState};

struct Page {
    number: u32,
}

/// What is found out about a page. It is saved with the sweep's progress.
#[derive(Serialize, Deserialize)]
struct Finding {
    bytes: u32,
}

fn check(page: &Page) -> Result<Finding, &'static str> {
    if page.number == 3 { Err("not found") } else { Ok(Finding { bytes: page.number * 100 }) }
}

fn sweep(
    lease: &Lease,
    numbers: impl Iterator<Item = u32>,
    mut before_each: impl FnMut(u32),
) -> tenure::Result<Option<Report<Page, Finding>>> {
    let pages = numbers.map(|number| Page { number });
    lease
        .request()
        .no_wait()
        .sweep_by(pages, |page| page.number.to_string())
        .work_id("check v1")
        .chunk(8)
        .pause(Duration::from_millis(50))
        .on_progress(|progress| eprint!(" {}/{}", progress.done, progress.total))
        .run(|page| {
            before_each(page.number);
            check(page)
        })
}

fn main() -> anyhow::Result<()> {
    if let Some(store) = env::args_os().nth(1) {
        sweep(&Store::open(store)?.lease("pages")?, 1..=17, |number| {
            if number == 11 {
                println!("stuck");
                std::thread::sleep(Duration::from_secs(60));
            }
        })?;
        return Ok(());
    }
    let store = tempfile::tempdir()?;
    let lease = Store::open(store.path())?.lease("pages")?;

    eprint!("The first sweep:");
    let mut first =
        Command::new(env::current_exe()?).arg(store.path()).stdout(Stdio::piped()).spawn()?;
    BufReader::new(first.stdout.as_mut().context("no pipe")?).read_line(&mut String::new())?;
    first.kill()?;
    first.wait()?;
    let progress = lease.status()?.sweep.context("no progress was saved")?;
    eprintln!(" killed");
    assert_eq!((progress.state, progress.done), (SweepState::Interrupted, 10));

    eprint!("The second, with a new page at the top:");
    let mut visited = Vec::new();
    let report =
        sweep(&lease, 0..=17, |number| visited.push(number))?.context("nothing was due")?;
    eprintln!(" {}", report.progress().state);
    assert_eq!(visited, [0, 11, 12, 13, 14, 15, 16, 17]);

    let bytes: u32 = report.successes().map(|(_, finding)| finding.bytes).sum();
    let failures: Vec<_> = report.failures().map(|(page, why)| (page.number, why)).collect();
    println!("The whole cycle found {bytes} bytes, and these failures: {failures:?}");
    assert_eq!((bytes, &failures[..]), (15_000, &[(3, "not found")][..]));
    Ok(())
}
