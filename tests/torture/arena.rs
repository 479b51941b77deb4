//! One run: its leases, its log, and the threads that start contenders and watch for a wedge.

use std::fmt::Display;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use crate::dice::Dice;
use crate::support::{Blow, DEADLINE, Done, Process, Sandbox, Spawn, os};
use crate::witness::{self, Verdict};
use crate::{commands, faults};

/// How many faults may be under way at once.
const SABOTEURS: usize = 3;

#[derive(Clone, Debug)]
pub struct Settings {
    pub seed: u64,
    pub grants: usize,
    pub faults: usize,
    pub contenders: usize,
    /// Where every other contender keeps its leases, to break exclusion on purpose.
    pub second_store: Option<PathBuf>,
}

impl Settings {
    pub fn from_environment(default_grants: usize) -> Self {
        let setting = |name, default| {
            std::env::var(name).map_or(default, |text: String| text.parse().expect(name))
        };
        let grants = setting("TORTURE_GRANTS", default_grants);
        Self {
            seed: setting("TORTURE_SEED", 1) as u64,
            grants,
            faults: setting("TORTURE_FAULTS", grants / 8),
            contenders: setting("TORTURE_CONTENDERS", 18),
            second_store: None,
        }
    }
}

/// What may happen on a lease, beside kills and freezes.
#[derive(Clone, Copy, PartialEq)]
pub enum Rules {
    /// Its files are damaged. Nobody steals or has a TTL, so a guard is as firm as a job.
    Calm,
    /// Its files are damaged, it is stolen, its TTLs expire, and it has a value.
    Rough,
    /// It is stolen, its TTLs expire, and it has detached holders, which need their record. Its
    /// files are never damaged, so it also has work that is done only if needed.
    Detached,
}

impl Rules {
    pub const ALL: [Self; 3] = [Self::Calm, Self::Rough, Self::Detached];

    /// The lease's name in a run. A store that outlives the run sees new names each time.
    pub fn lease(self, run: &str) -> String {
        format!("{}-{run}", ["calm", "rough", "detached"][self as usize])
    }
}

pub struct Log(File);

impl Log {
    pub fn open(path: impl AsRef<Path>) -> Self {
        Self(File::options().append(true).create(true).open(path).unwrap())
    }

    /// One write, so that lines never mix.
    pub fn say(&self, line: impl Display) {
        let line = format!("|{}\n", line.to_string().replace(['\n', '|'], " "));
        crate::support::os::write_whole(&self.0, line.as_bytes()).unwrap();
    }
}

/// A contender's process. It is reaped only under this lock, so whoever has the lock can strike
/// it and its tree without reaching a stranger.
pub type Seat = Mutex<Option<Process>>;

pub struct Arena<'a> {
    pub sandbox: &'a Sandbox,
    pub settings: Settings,
    pub name: String,
    pub log: Log,
    pub seats: Vec<Seat>,
    pub grants: AtomicUsize,
    pub faults: AtomicUsize,
    over: AtomicBool,
}

impl<'a> Arena<'a> {
    pub fn new(sandbox: &'a Sandbox, settings: Settings) -> Self {
        Self {
            sandbox,
            name: uuid::Uuid::new_v4().simple().to_string()[..8].into(),
            log: Log::open(sandbox.path("log")),
            seats: (0..settings.contenders).map(|_| Seat::default()).collect(),
            settings,
            grants: AtomicUsize::new(0),
            faults: AtomicUsize::new(0),
            over: AtomicBool::new(false),
        }
    }

    pub fn is_over(&self) -> bool {
        self.over.load(Relaxed)
    }

    pub fn run(&self) -> Verdict {
        let mut dice = Dice(self.settings.seed);
        // A contender's process finds its test by the name of the thread that starts it.
        let named = || thread::Builder::new().name(thread::current().name().unwrap().into());
        thread::scope(|scope| {
            for seat in 0..self.seats.len() {
                let dice = Dice(dice.roll());
                named().spawn_scoped(scope, move || commands::contend(self, seat, dice)).unwrap();
            }
            for _ in 0..SABOTEURS {
                let dice = Dice(dice.roll());
                scope.spawn(move || faults::sabotage(self, dice));
            }
            self.referee();
            self.over.store(true, Relaxed);
            for seat in &self.seats {
                seat.lock().unwrap().iter().for_each(|process| process.tree.strike(Blow::Kill));
            }
        });
        for rules in Rules::ALL {
            let lease = rules.lease(&self.name);
            let last = self.sandbox.run(&format!("run {lease} --wait=50s -- true"));
            if last.code() != 0 {
                self.log.say(format_args!("{lease} last wedged {}", last.stderr));
            }
        }
        let log = self.sandbox.read("log");
        let verdict = witness::judge(&log);
        if !verdict.violations.is_empty() && self.settings.second_store.is_none() {
            let kept = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("{}.log", self.name));
            std::fs::write(&kept, log).unwrap();
            println!("the log is kept in {}", kept.display());
        }
        verdict
    }

    /// Follows the log until the run is long enough, or a lease has gone too long with no grant.
    fn referee(&self) {
        let mut log = BufReader::new(File::open(self.sandbox.path("log")).unwrap());
        let mut leases = Rules::ALL.map(|rules| (rules.lease(&self.name), Instant::now()));
        let mut line = String::new();
        while self.grants.load(Relaxed) < self.settings.grants
            || self.faults.load(Relaxed) < self.settings.faults
        {
            if let Some((lease, _)) = leases.iter().find(|(_, last)| last.elapsed() > DEADLINE) {
                return self.report_wedge(lease);
            }
            log.read_line(&mut line).unwrap();
            if !line.ends_with('\n') {
                thread::sleep(Duration::from_millis(2));
                continue;
            }
            let said = witness::last_said(&line);
            if said.split(' ').nth(2) == Some("in") {
                self.grants.fetch_add(1, Relaxed);
                let granted = leases.iter_mut().filter(|(lease, _)| said.starts_with(lease));
                granted.for_each(|(_, last)| *last = Instant::now());
            }
            line.clear();
        }
    }

    /// Logs the lease's state, and prints its record and what each contender has running.
    fn report_wedge(&self, lease: &str) {
        let status = self.sandbox.run(&format!("status {lease} --json")).stdout;
        self.log.say(format_args!("{lease} referee wedged {status}"));
        if !self.sandbox.is_remote() {
            let record = std::fs::read(self.sandbox.lease_folder(lease).join("record.json"));
            println!("record: {}", String::from_utf8_lossy(&record.unwrap_or_default()).trim_end());
        }
        for (number, seat) in self.seats.iter().enumerate() {
            match seat.try_lock().as_deref() {
                Ok(Some(it)) => println!("seat {number}: {:?} {}", it.tree, it.stderr()),
                Ok(None) => println!("seat {number}: empty"),
                Err(_) => println!("seat {number}: a fault is under way"),
            }
        }
    }

    /// Runs `command` to its end where the saboteurs can reach it.
    pub fn expose(&self, seat: usize, command: &mut Command) -> Done {
        if let Some(store) = self.settings.second_store.as_ref().filter(|_| seat % 2 == 1) {
            command.env("TENURE_STORE", store);
        }
        let process = command.start();
        let pid = process.pid();
        let mut taken = self.seats[seat].lock().unwrap();
        if self.is_over() {
            process.tree.strike(Blow::Kill);
        }
        *taken = Some(process);
        drop(taken);
        os::wait_for_end(pid);
        let process = self.seats[seat].lock().unwrap().take();
        process.unwrap().finish()
    }
}
