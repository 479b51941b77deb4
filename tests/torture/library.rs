//! A process that contends through the library, from two threads that share their handles.

use std::convert::Infallible;
use std::fs::File;
use std::io::{Seek, Write};
use std::num::NonZeroU32;
use std::time::Duration;

use tenure::{ErrorKind, Lease, RefreshError, Store};

use crate::arena::{Log, Rules};
use crate::dice::Dice;

/// Short enough to run out by chance, as well as by design.
pub const TTL: Duration = Duration::from_millis(30);

const ROUNDS: usize = 60;

/// How a contender asks.
pub struct Terms {
    /// The most holders that there may be, itself included.
    pub capacity: u32,
    pub wait: Duration,
    pub priority: i32,
    pub steals: bool,
    pub expires: bool,
}

impl Terms {
    pub const SHARED: u32 = u32::MAX;

    pub fn choose(rules: Rules, dice: &mut Dice, log: &Log) -> Self {
        let steals = rules != Rules::Calm && dice.one_in(25);
        if steals {
            log.say("note steals");
        }
        Self {
            capacity: if steals { 1 } else { *dice.pick(&[1, 1, 1, 2, 3, Self::SHARED]) },
            wait: Duration::from_millis(*dice.pick(&[0, 5, 600_000, 600_000, 600_000, 600_000])),
            priority: dice.one_in(8).into(),
            steals,
            expires: rules != Rules::Calm && dice.one_in(6),
        }
    }
}

/// `role` is the run's name, this process's id and a seed.
pub fn contend(role: &str) {
    let [run, id, seed] = role.split(' ').collect::<Vec<_>>()[..] else { panic!("{role}") };
    let (store, log) = (Store::open_default().unwrap(), Log::open("log"));
    let leases = Rules::ALL.map(|rules| store.lease(&rules.lease(run)).unwrap());
    let mut dice = Dice(seed.parse().unwrap());
    let work = |thread, mut dice: Dice| {
        for round in 0..ROUNDS {
            let rules = *dice.pick(&Rules::ALL);
            let id = format!("{id}.{thread}.{round}");
            let turn = Turn { lease: &leases[rules as usize], id, log: &log };
            turn.say("ask");
            let refreshes = rules == Rules::Rough && dice.one_in(10);
            match if refreshes { turn.refresh(&mut dice) } else { turn.hold(rules, &mut dice) } {
                Err(error) if !is_expected(&error) => turn.say(&format!("error {error}")),
                _ => {}
            }
        }
    };
    std::thread::scope(|scope| {
        for thread in 0..2 {
            let dice = Dice(dice.roll());
            scope.spawn(move || work(thread, dice));
        }
    });
}

fn is_expected(error: &tenure::Error) -> bool {
    use ErrorKind::{Busy, LeaderFailed, Lost, TimedOut};
    matches!(error.kind(), Busy | TimedOut | Lost(_) | LeaderFailed { .. })
}

struct Turn<'a> {
    lease: &'a Lease,
    id: String,
    log: &'a Log,
}

impl Turn<'_> {
    fn say(&self, event: &str) {
        self.log.say(format_args!("{} {} {event}", self.lease.name(), self.id));
    }

    fn hold(&self, rules: Rules, dice: &mut Dice) -> tenure::Result<()> {
        let terms = Terms::choose(rules, dice, self.log);
        let request = self.lease.request().timeout(terms.wait).priority(terms.priority);
        let request = match terms.capacity {
            _ if terms.steals => self.lease.request().steal(),
            1 => request,
            Terms::SHARED => request.shared(),
            slots => request.slots(NonZeroU32::new(slots).unwrap()),
        };
        let guard = if terms.expires { request.ttl(TTL) } else { request }.acquire()?;
        let kind = if rules == Rules::Calm { "firm" } else { "fenced" };
        self.say(&format!("in {} {} {kind}", guard.fence(), terms.capacity));
        let counter = (rules == Rules::Calm && terms.capacity == 1).then(|| self.read_counter());
        match dice.below(16) {
            0 if terms.expires => dice.dawdle(TTL * 2),
            0..4 => dice.dawdle(Duration::from_millis(1)),
            4..8 => {
                self.say("on");
                guard.renew()?;
                self.say("kept");
            }
            _ => std::thread::yield_now(),
        }
        if let Some((mut file, count)) = counter {
            file.rewind().unwrap();
            file.write_all(format!("{}\n", count + 1).as_bytes()).unwrap();
            self.say(&format!("count {}", count + 1));
        }
        self.say("out");
        let ended = if dice.one_in(2) { guard.succeed() } else { guard.release() };
        ended.map(|()| self.say("kept"))
    }

    fn read_counter(&self) -> (File, u64) {
        let path = format!("{}.count", self.lease.name());
        let file = File::options().read(true).write(true).create(true).truncate(false).open(path);
        let file = file.unwrap();
        let count = std::io::read_to_string(&file).unwrap().trim().parse().unwrap_or(0);
        (file, count)
    }

    fn refresh(&self, dice: &mut Dice) -> tenure::Result<()> {
        let next = |old: Option<(u64, String)>| {
            dice.dawdle(Duration::from_millis(1));
            Ok::<_, Infallible>((old.map_or(1, |(count, _)| count + 1), self.id.clone()))
        };
        match self.lease.refresh(|_| false, next) {
            Ok((count, author)) => self.say(&format!("value {count} {author}")),
            Err(RefreshError::Lease(error) | RefreshError::Unsaved { error, .. }) => {
                return Err(error);
            }
            Err(other) => panic!("{other}"),
        }
        Ok(())
    }
}
