//! Handing a lease on.

use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::process::Stdio;
use std::time::Duration;

use crate::bench::{Bench, Group, race, row, time, wait_until};

/// Long enough for every waiter to have said that it waits, and gone to sleep.
const SETTLE: Duration = Duration::from_millis(1200);

/// A way to run a command under a lock, and to count who waits for it.
pub struct Wrapper<'a> {
    pub prefix: String,
    pub waiting: Box<dyn Fn() -> usize + 'a>,
}

impl<'a> Wrapper<'a> {
    pub fn tenure(bench: &'a Bench, options: &str) -> Self {
        let waiting = Box::new(|| bench.lease("queue").status().unwrap().waiters.len());
        Self { prefix: format!("@tenure run queue --wait -q {options} --"), waiting }
    }

    pub fn flock(bench: &'a Bench) -> Self {
        let waiting = Box::new(|| {
            let inode = format!(":{} ", bench.path("queue").metadata().unwrap().ino());
            let locks = std::fs::read_to_string("/proc/locks").unwrap();
            locks.lines().filter(|line| line.contains("->") && line.contains(&inode)).count()
        });
        Self { prefix: "@flock queue".into(), waiting }
    }

    /// Holds the lock until its standard input closes.
    pub fn hold(&self, bench: &Bench) -> Group {
        let mut command = bench.command(&format!("{} /bin/sh -c", self.prefix));
        let mut holder = Group::start(
            command.arg("echo; exec cat").stdin(Stdio::piped()).stdout(Stdio::piped()),
        );
        holder.0.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
        holder
    }

    /// The seconds from a holder's end until `count` queued jobs have all run.
    pub fn drain(&self, bench: &Bench, holder: &Self, count: usize) -> f64 {
        let mut holder = holder.hold(bench);
        let mut command = bench.command(&format!("{} /bin/true", self.prefix));
        let mut waiters: Vec<_> = (0..count).map(|_| Group::start(&mut command)).collect();
        wait_until(|| (self.waiting)() == count);
        std::thread::sleep(SETTLE);
        time(|| {
            drop(holder.0.stdin.take());
            // Newest first, so that this process is not woken by every exit.
            waiters.iter_mut().rev().for_each(|waiter| assert!(waiter.0.wait().unwrap().success()));
        })
    }

    /// The seconds from kill -9 of a holder's tree until the next job is running.
    pub fn recover(&self, bench: &Bench) -> f64 {
        let holder = self.hold(bench);
        let mut next = Group::start(
            bench.command(&format!("{} /bin/echo", self.prefix)).stdout(Stdio::piped()),
        );
        wait_until(|| (self.waiting)() == 1);
        std::thread::sleep(Duration::from_millis(20));
        let taken = time(|| {
            holder.kill();
            next.0.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
        });
        next.0.wait().unwrap();
        taken
    }
}

/// The seconds of CPU that this process's children have used, of those that it has waited for.
pub fn cpu_of_children() -> f64 {
    let stat = std::fs::read_to_string("/proc/self/stat").unwrap();
    let fields = stat.rsplit_once(") ").unwrap().1.split(' ').skip(13).take(2);
    // They are cutime and cstime, in hundredths of a second.
    fields.map(|ticks| ticks.parse::<f64>().unwrap()).sum::<f64>() / 100.0
}

pub fn run(bench: &Bench) {
    let wrappers = [Wrapper::tenure(bench, ""), Wrapper::flock(bench)];
    // One drain differs from the next by a fifth, so it takes many.
    let [ours, flock] = race(41, |index| wrappers[index].drain(bench, &wrappers[index], 50));
    row("Draining 50 queued jobs", ours, "`flock`", flock);
    let [short, long] = race(9, |index| wrappers[0].drain(bench, &wrappers[0], [50, 500][index]));
    row("Each grant with 500 waiters", long / 500.0, "with 50", short / 50.0);
    let [ours, flock] = race(101, |index| wrappers[index].recover(bench));
    row("From kill -9 of a job's tree to the next job", ours, "`flock`", flock);
    for (mode, option) in [("exclusive", ""), ("shared", "--shared")] {
        let (holder, wrapper) = (&wrappers[0], Wrapper::tenure(bench, option));
        let [few, many] = race(3, |index| {
            let (count, before) = ([125, 2000][index], cpu_of_children());
            wrapper.drain(bench, holder, count);
            (cpu_of_children() - before) / count as f64
        });
        row(&format!("CPU for each of 2,000 waiters, {mode}"), many, "each of 125", few);
    }
}
