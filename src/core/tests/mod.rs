//! Tests of the rules that span the core's files, on a bench that stands in for the store.

mod account;
mod around_runs;
mod claim;
mod deadlock;
mod forms;
mod holding;
mod keeping;
mod model;
mod outlook;
mod queue;

use std::collections::BTreeSet;
use std::num::NonZeroU32;
use std::time::Duration;

use jiff::Timestamp;
use uuid::Uuid;

use super::*;

const TICK: Duration = Duration::from_micros(1);
const BOOT: Uuid = Uuid::from_u128(0xb007);

/// A participant, which is also its pid.
type Who = u32;

fn token(who: Who) -> Token {
    Uuid::from_u128(who.into())
}

fn who(token: Token) -> Who {
    token.as_u128() as Who
}

fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

fn name(text: &str) -> Name {
    Name::new(text).unwrap()
}

fn slots(count: u32) -> Mode {
    Mode::Slots(NonZeroU32::new(count).unwrap())
}

fn guard(who: Who) -> ClaimRequest {
    ClaimRequest::plain(token(who), who)
}

/// A request for a job with 10 seconds of grace.
fn job(who: Who) -> ClaimRequest {
    let (id, grace, spared, commands) = (token(who), secs(10).into(), Vec::new(), Vec::new());
    let job = Job {
        signal: None,
        id,
        pid: who,
        grace,
        place: None,
        spared,
        commands,
        stop: None,
        has_failure_hook: false,
        is_in_hook: false,
    };
    ClaimRequest { kind: HolderKind::Job(job), ..guard(who) }
}

fn detached(who: Who, id: &str) -> ClaimRequest {
    ClaimRequest { kind: HolderKind::Detached { id: id.into(), owner: None }, ..guard(who) }
}

fn reader(who: Who) -> ClaimRequest {
    guard(who).mode(Mode::Shared)
}

impl ClaimRequest {
    fn mode(self, mode: Mode) -> Self {
        Self { mode, ..self }
    }

    fn priority(self, priority: i32) -> Self {
        Self { rank: Rank::Priority(priority), ..self }
    }

    fn ttl(self, seconds: u64) -> Self {
        Self { ttl: Some(secs(seconds).into()), ..self }
    }

    fn trying(self) -> Self {
        Self { waits: false, ..self }
    }

    fn stealing(self) -> Self {
        Self { rank: Rank::Steal, ..self.trying() }
    }

    /// Runs under the claim that `holder` has on the lease `lease`.
    fn under(mut self, lease: &str, holder: Who) -> Self {
        self.under.push(ClaimRef { id: token(holder), name: name(lease) });
        self
    }
}

#[derive(Default)]
struct World {
    dead: BTreeSet<Who>,
    frozen: BTreeSet<Who>,
    polling: BTreeSet<Who>,
    at_work: bool,
    /// How many questions about waiters it has answered.
    asked: usize,
}

impl World {
    fn liveness(&self, token: Token) -> Liveness {
        if self.dead.contains(&who(token)) { Liveness::Dead } else { Liveness::Alive }
    }
}

impl Peers for World {
    fn holder(&mut self, holder: &Holder) -> Liveness {
        self.liveness(holder.token().unwrap())
    }

    fn waiter(&mut self, waiter: &Waiter) -> Liveness {
        self.asked += 1;
        self.liveness(waiter.id)
    }

    fn is_frozen(&mut self, waiter: &Waiter) -> bool {
        self.asked += 1;
        self.frozen.contains(&waiter.pid)
    }

    fn is_polling(&mut self, waiter: &Waiter) -> bool {
        self.polling.contains(&waiter.pid)
    }

    fn may_restore(&mut self) -> bool {
        true
    }

    fn anyone_at_work(&mut self) -> bool {
        self.at_work
    }
}

/// The lease `l`, with a clock that moves only when told to.
struct Bench {
    record: Record,
    world: World,
    now: Now,
    /// Those of the last transaction.
    effects: Effects,
    /// Present while it stands for a store that goes by heartbeats.
    lease_timeout: Option<Secs>,
}

impl Bench {
    fn new() -> Self {
        let now = Now::new(Timestamp::from_second(1_800_000_000).unwrap(), BOOT, 1_000_000);
        let (world, effects) = Default::default();
        Self { record: Record::new(name("l")), world, now, effects, lease_timeout: None }
    }

    /// A lease after each of `asks` has asked for it in turn.
    fn after(requests: impl IntoIterator<Item = ClaimRequest>) -> Self {
        let mut bench = Self::new();
        requests.into_iter().for_each(|request| _ = bench.claim(&request));
        bench
    }

    fn pass(&mut self, time: Duration) {
        self.now.wall = self.now.wall.checked_add(time).unwrap();
        self.now.steady.micros += time.as_micros() as i64;
    }

    fn by<T>(&mut self, who: Who, body: impl FnOnce(&mut Change<'_>) -> T) -> T {
        let mut change = Change::new(&mut self.record, self.now, &mut self.world, token(who));
        change.lease_timeout = self.lease_timeout;
        let answer = body(&mut change);
        self.effects = change.effects;
        answer
    }

    fn claim(&mut self, request: &ClaimRequest) -> Answer {
        self.by(request.pid, |change| change.claim(request))
    }

    #[track_caller]
    fn grants(&mut self, request: ClaimRequest) -> Grant {
        match self.claim(&request) {
            Answer::Granted(grant) => *grant,
            other => panic!("expected a grant, not {other:?}"),
        }
    }

    /// A grant in a store where holders count as alive for 20 seconds after a heartbeat.
    fn grants_by_heartbeat(&mut self, request: ClaimRequest) {
        self.lease_timeout = Some(secs(20).into());
        self.grants(request);
        self.lease_timeout = None;
    }

    #[track_caller]
    fn queues(&mut self, request: ClaimRequest) -> WaitPlan {
        match self.claim(&request) {
            Answer::Wait(plan) => plan,
            other => panic!("expected a wait, not {other:?}"),
        }
    }

    /// Returns who is in the way.
    #[track_caller]
    fn refuses(&mut self, request: ClaimRequest) -> String {
        match self.claim(&request) {
            Answer::Busy(Obstacle(text)) => text,
            other => panic!("expected a refusal, not {other:?}"),
        }
    }

    #[track_caller]
    fn holder(&self, who: Who) -> Holder {
        self.record.holders.iter().find(|holder| holder.pid() == Some(who)).unwrap().clone()
    }

    #[track_caller]
    fn end(&mut self, who: Who, ending: Ending) -> Result<(), Loss> {
        let own = self.holder(who);
        self.by(who, |change| change.release(Claimant::Own(&own), ending, None, BOOT))
    }

    #[track_caller]
    fn release(&mut self, who: Who) {
        self.end(who, Outcome::Succeeded.into()).unwrap();
    }

    fn leave(&mut self, who: Who) {
        self.by(who, |change| change.leave(false));
    }

    fn holders(&self) -> Vec<Who> {
        self.record.holders.iter().filter_map(Holder::pid).collect()
    }

    fn waiters(&self) -> Vec<Who> {
        self.record.waiters.iter().map(|waiter| waiter.pid).collect()
    }

    /// Who the last transaction rang.
    fn wakes(&self) -> Vec<(Who, Wake)> {
        self.effects.wakes.iter().map(|(token, ring)| (who(*token), *ring)).collect()
    }

    /// The runs that the last transaction ended.
    fn outcomes(&self) -> Vec<Outcome> {
        self.effects.finished.iter().map(|run| run.outcome).collect()
    }
}
