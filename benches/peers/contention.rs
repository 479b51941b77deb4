//! Processes that all want one lease through the library, over and over.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;
use std::process::Stdio;
use std::time::{Duration, Instant};

use tenure::{FileLock, Store};

use crate::bench::{Bench, Group, race, row, time};

/// The first argument of this program when it is one of the contenders.
pub const ROLE: &str = "contend";

const PROCESSES: usize = 8;
const GRANTS_EACH: usize = 300;
const HOLD: Duration = Duration::from_micros(50);

pub fn run(bench: &Bench) {
    let [lease, file, fd_lock] =
        race(11, |index| each_grant(bench, ["lease", "file", "fd-lock"][index]));
    let work = "A grant among 8 processes that each hold for 50 µs";
    row(work, lease, "`fd-lock`", fd_lock);
    row("The same of a `FileLock`", file, "`fd-lock`", fd_lock);
}

fn each_grant(bench: &Bench, lock: &str) -> f64 {
    let mut command = bench.command(&std::env::current_exe().unwrap().to_string_lossy());
    command.args([ROLE, lock]).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut contenders: Vec<_> = (0..PROCESSES).map(|_| Group::start(&mut command)).collect();
    for contender in &mut contenders {
        BufReader::new(contender.0.stdout.as_mut().unwrap()).lines().next();
    }
    let taken = time(|| {
        contenders.iter_mut().for_each(|contender| drop(contender.0.stdin.take()));
        contenders.iter_mut().for_each(|contender| assert!(contender.0.wait().unwrap().success()));
    });
    taken / (PROCESSES * GRANTS_EACH) as f64
}

/// Says that it is ready, and begins when its standard input closes.
pub fn in_own_process(lock: &str) {
    let lease = Store::open(Path::new("store")).unwrap().lease("contended").unwrap();
    let mut file = fd_lock::RwLock::new(File::create("contended").unwrap());
    let work = || {
        let started = Instant::now();
        while started.elapsed() < HOLD {}
    };
    println!("ready");
    std::io::stdin().read_to_end(&mut Vec::new()).unwrap();
    for _ in 0..GRANTS_EACH {
        if lock == "lease" {
            let _guard = lease.acquire().unwrap();
            work();
        } else if lock == "file" {
            let _guard = FileLock::at("contended").acquire().unwrap();
            work();
        } else {
            let _guard = file.write().unwrap();
            work();
        }
    }
}
