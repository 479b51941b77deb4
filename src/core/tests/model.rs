//! Random histories, checked against a model that shares no logic with the core.
//!
//! The model knows who holds the lease, who waits, and who may enter. Its waiters sleep as real ones
//! do: they look again only on a ring, on a death that they were told to watch for, or on a timer
//! that they were told to set. So a wake-up that the core forgets leaves one of them unserved.

mod histories;

use std::cmp::Reverse;

use super::*;

/// Times are microseconds on the bench's steady clock.
const SECOND: i64 = 1_000_000;
const TURN: i64 = 2 * SECOND;
/// How long a waiter puts off a look that is not for its own turn.
const SOON: i64 = SECOND / 10;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Guard,
    Job,
    Detached,
}

#[derive(Clone, Copy, Debug)]
struct Arrival {
    kind: Kind,
    mode: Mode,
    purpose: Purpose,
    rank: Rank,
    ttl: Option<u64>,
    waits: bool,
}

/// A number picks one of those that the step can apply to.
#[derive(Clone, Debug)]
enum Step {
    Arrive(Arrival),
    Release(usize, Ending),
    Renew(usize, u64),
    KillHolder(usize),
    KillWaiter(usize),
    Cancel(usize),
    Freeze(usize),
    Thaw(usize),
    /// One waiter that has reason to look does so.
    Look(usize),
    /// Milliseconds pass while nobody gets to run.
    Stall(u64),
    /// Everyone does all that they have reason to.
    Settle,
    SetClockBack,
}

/// What a history may hold besides claims, releases, steals and cancellations.
#[derive(Clone, Copy)]
struct Faults {
    deaths_and_ttls: bool,
    freezes: bool,
}

struct Held {
    request: ClaimRequest,
    holder: Holder,
    expires: Option<i64>,
    /// A job that has been told to stop.
    stopping: bool,
}

struct Queued {
    request: ClaimRequest,
    /// When it was first rung for its turn, if it has not looked since.
    called: Option<i64>,
    outbid: bool,
    watches: Vec<Who>,
    wakes: Option<i64>,
    /// The fences of the jobs that it has killed since it last looked.
    killed: Vec<u64>,
}

struct Model {
    bench: Bench,
    faults: Faults,
    holders: Vec<Held>,
    /// In the order of service.
    queue: Vec<Queued>,
    arrivals: Who,
    fence: u64,
}

fn fit(modes: impl Iterator<Item = Mode>) -> bool {
    let modes: Vec<_> = modes.collect();
    modes.iter().all(|mode| match mode {
        Mode::Exclusive => modes.len() == 1,
        Mode::Slots(slots) => modes.len() <= slots.get() as usize,
        Mode::Shared | Mode::Worker => true,
    })
}

fn pick<T>(from: impl Iterator<Item = T>, choice: usize) -> Option<T> {
    let mut all: Vec<_> = from.collect();
    choice.checked_rem(all.len()).map(|index| all.swap_remove(index))
}

impl Held {
    fn is_job(&self) -> bool {
        matches!(self.request.kind, HolderKind::Job(_))
    }

    fn is_overdue(&self, now: i64) -> bool {
        self.expires.is_some_and(|expires| now > expires)
    }
}

impl Queued {
    fn wake_by(&mut self, time: i64) {
        self.wakes = Some(self.wakes.map_or(time, |wakes| wakes.min(time)));
    }
}

impl Model {
    fn now(&self) -> i64 {
        self.bench.now.steady.micros
    }

    fn awake(&self) -> impl Iterator<Item = &Queued> {
        self.queue.iter().filter(|waiter| !self.bench.world.frozen.contains(&waiter.request.pid))
    }

    /// Whether there is room for a waiter and for all before it who have not missed their turn.
    fn may_enter(&self, me: &Queued) -> bool {
        let (now, steals) = (self.now(), me.request.rank == Rank::Steal);
        let staying =
            self.holders.iter().filter(|held| held.is_job() || !(steals || held.is_overdue(now)));
        let ahead = self.queue.iter().take_while(|other| other.request.pid != me.request.pid);
        let ahead =
            ahead.filter(|other| !other.outbid && other.called.is_none_or(|at| now <= at + TURN));
        let requests = staying.map(|held| &held.request).chain(ahead.map(|other| &other.request));
        !me.outbid && fit(requests.chain([&me.request]).map(|request| request.mode))
    }

    /// Delivers the last transaction's rings, and checks that nobody was evicted without cause.
    fn deliver(&mut self, by_thief: bool) {
        let now = self.now();
        for (who, ring) in self.bench.wakes() {
            if let Some(waiter) = self.queue.iter_mut().find(|waiter| waiter.request.pid == who) {
                waiter.wake_by(match ring {
                    Wake::Soon => now + SOON,
                    Wake::Now | Wake::Evicted => now,
                });
                waiter.called = waiter.called.or((ring != Wake::Soon).then_some(now));
            }
        }
        let (rings, finished) = (self.bench.wakes(), &self.bench.effects.finished);
        self.holders.retain_mut(|held| {
            let told = rings.contains(&(held.request.pid, Wake::Evicted));
            let ended = finished.iter().any(|run| run.fence == held.holder.fence);
            assert!(!(told || ended) || by_thief || held.is_overdue(now), "evicted without cause");
            assert!(!(ended && held.is_job()), "a running job was replaced");
            assert!(told || !ended || held.holder.token().is_none(), "evicted and not told");
            held.stopping |= told;
            !ended
        });
        assert!(fit(self.holders.iter().map(|held| held.request.mode)), "too many holders");
    }

    fn look(&mut self, who: Who) {
        let now = self.now();
        let place = self.queue.iter().position(|waiter| waiter.request.pid == who).unwrap();
        let killed = std::mem::take(&mut self.queue[place].killed);
        self.holders.retain(|held| !killed.contains(&held.holder.fence));
        let may_enter = self.may_enter(&self.queue[place]);
        let Queued { request, outbid, .. } = self.queue.remove(place);
        let verdict = self.bench.by(who, |change| {
            killed.iter().for_each(|fence| change.note_stopped(*fence));
            change.claim(&request)
        });
        assert_eq!(matches!(verdict, Answer::Granted(_)), may_enter, "{who}: {verdict:?}");
        let by_thief = request.rank == Rank::Steal;
        match verdict {
            Answer::Granted(grant) => {
                assert!(grant.holder.fence > self.fence, "a fence did not rise");
                self.fence = grant.holder.fence;
                let expires = request.ttl.map(|ttl| now + ttl.get().as_micros() as i64);
                self.holders.push(Held { request, holder: grant.holder, expires, stopping: false });
            }
            Answer::Wait(plan) => self.queue.insert(place, self.sleeper(request, &plan)),
            Answer::Busy(_) => assert!(!request.waits && !by_thief, "{who} was turned away"),
            other => assert!(outbid && matches!(other, Answer::Superseded), "{other:?}"),
        }
        self.deliver(by_thief);
    }

    fn sleeper(&self, request: ClaimRequest, plan: &WaitPlan) -> Queued {
        let tokens = plan
            .holders
            .iter()
            .filter_map(Holder::token)
            .chain(plan.waiters.iter().map(|it| it.id));
        let mut waiter = Queued { watches: tokens.map(who).collect(), ..arriving(request) };
        let mut timers = vec![plan.within, plan.blind.then_some(Duration::from_millis(100))];
        for job in &plan.stopping {
            match job.stop_step(&self.bench.now).unwrap() {
                (StopStep::Kill | StopStep::GiveUp, _) => {
                    waiter.killed.push(job.fence);
                    timers.push(Some(Duration::ZERO));
                }
                (_, until_next) => timers.push(until_next),
            }
        }
        let soonest = timers.into_iter().flatten().min();
        waiter.wakes = soonest.map(|left| self.now() + left.as_micros() as i64 + 1);
        waiter
    }

    fn arrive(&mut self, Arrival { kind, mode, purpose, rank, ttl, waits }: Arrival) {
        self.arrivals += 1;
        let who = self.arrivals;
        let request = match kind {
            Kind::Guard => guard(who),
            Kind::Job => job(who),
            Kind::Detached => detached(who, &who.to_string()),
        };
        let ttl = ttl.filter(|_| self.faults.deaths_and_ttls).map(|ttl| secs(ttl).into());
        let mut request = ClaimRequest { mode, purpose, rank, ttl, waits, ..request };
        if rank == Rank::Steal {
            request = request.mode(Mode::Exclusive).stealing();
            self.queue
                .iter_mut()
                .for_each(|rival| rival.outbid = rival.request.rank == Rank::Steal);
        }
        self.queue.push(arriving(request));
        self.queue.sort_by_key(|waiter| (Reverse(waiter.request.rank), waiter.outbid));
        self.look(who);
    }

    fn release(&mut self, choice: usize, ending: Ending) {
        let Some(index) = choice.checked_rem(self.holders.len()) else { return };
        let Held { request, holder, stopping, .. } = self.holders.remove(index);
        let released = self
            .bench
            .by(request.pid, |change| change.release(Claimant::Own(&holder), ending, None, BOOT));
        assert_eq!(released.is_err(), stopping);
        self.deliver(false);
    }

    fn renew(&mut self, choice: usize, ttl: u64) {
        let now = self.now();
        let Some(held) = pick(self.holders.iter_mut(), choice) else { return };
        let (claimant, length) = (Claimant::Own(&held.holder), Some(secs(ttl).into()));
        let renewed = self.bench.by(held.request.pid, |change| change.renew(claimant, length));
        assert_eq!(renewed.is_err(), held.stopping);
        held.expires = Some(now + ttl as i64 * SECOND);
        self.deliver(false);
    }

    fn kill(&mut self, who: Who) {
        let now = self.now();
        self.bench.world.dead.insert(who);
        self.holders.retain(|held| held.request.pid != who);
        self.queue.retain(|waiter| waiter.request.pid != who);
        let watchers = self.queue.iter_mut().filter(|waiter| waiter.watches.contains(&who));
        watchers.for_each(|waiter| waiter.wake_by(now));
    }

    fn kill_holder(&mut self, choice: usize) {
        let attached = self.holders.iter().filter_map(|held| held.holder.pid());
        pick(attached, choice).into_iter().for_each(|who| self.kill(who));
    }

    /// Runs every timer out.
    fn settle(&mut self) {
        for _ in 0..10_000 {
            let next =
                self.awake().filter_map(|waiter| Some((waiter.wakes?, waiter.request.pid))).min();
            let Some((time, who)) = next else { return };
            self.bench.pass(Duration::from_micros((time - self.now()).max(0) as u64));
            self.look(who);
        }
        panic!("the waiters never come to rest");
    }

    /// Nobody notices a death or an expiry if all who watch for it are frozen. That is what the
    /// patrol is for: a look that every waiter takes now and then, and that only these histories get.
    fn patrol(&mut self) {
        if self.faults.deaths_and_ttls && self.awake().count() < self.queue.len() {
            let now = self.now();
            self.queue.iter_mut().for_each(|waiter| waiter.wake_by(now));
        }
    }

    fn take(&mut self, step: &Step) {
        let Faults { deaths_and_ttls, freezes } = self.faults;
        let (now, pid) = (self.now(), |waiter: &Queued| waiter.request.pid);
        match *step {
            Step::Arrive(arrival) => self.arrive(arrival),
            Step::Release(choice, ending) => self.release(choice, ending),
            Step::Renew(choice, ttl) if deaths_and_ttls => self.renew(choice, ttl),
            Step::KillHolder(choice) if deaths_and_ttls => self.kill_holder(choice),
            Step::KillWaiter(choice) if deaths_and_ttls => {
                pick(self.queue.iter().map(pid), choice).into_iter().for_each(|who| self.kill(who));
            }
            Step::Cancel(choice) => {
                let Some(who) = pick(self.awake().map(pid), choice) else { return };
                self.queue.retain(|waiter| waiter.request.pid != who);
                self.bench.leave(who);
                self.deliver(false);
            }
            Step::Freeze(choice) if freezes => {
                // Likewise, it takes a patrol to notice waiters that freeze after they are rung.
                if !deaths_and_ttls {
                    self.settle();
                }
                let who = pick(self.awake().map(pid), choice);
                self.bench.world.frozen.extend(who);
            }
            Step::Thaw(choice) => {
                let frozen = &mut self.bench.world.frozen;
                pick(frozen.clone().iter(), choice).map(|who| frozen.remove(who));
            }
            Step::Look(choice) => {
                let due =
                    self.awake().filter(|waiter| waiter.wakes.is_some_and(|at| at <= now + SOON));
                pick(due.map(pid), choice).into_iter().for_each(|who| self.look(who));
            }
            Step::Stall(millis) => self.bench.pass(Duration::from_millis(millis)),
            Step::Settle => self.come_to_rest(),
            Step::SetClockBack => self.bench.now.wall = Timestamp::UNIX_EPOCH,
            _ => {}
        }
    }

    /// After this, nobody who is awake waits for a lease that has room, or for a holder to expire.
    fn come_to_rest(&mut self) {
        self.patrol();
        self.settle();
        let Some(first) = self.awake().next() else { return };
        assert!(!self.may_enter(first), "{} sleeps through its turn", first.request.pid);
        let is_firm = |held: &Held| held.expires.is_none() && !held.stopping;
        assert!(self.holders.iter().any(is_firm), "{} waits for nobody", first.request.pid);
    }

    /// Ends holder after holder until everyone has been served: first those awake, then the frozen.
    fn serve_everyone(&mut self) {
        for _ in 0..2 {
            self.come_to_rest();
            while self.awake().next().is_some() {
                // Fences stand in for dice. Some holders die, and some waiters as their turn comes.
                let dice = if self.faults.deaths_and_ttls { (self.fence % 7) as usize } else { 0 };
                match self.holders[0].holder.pid() {
                    Some(who) if dice % 2 == 1 => self.kill(who),
                    _ => self.release(0, Outcome::Succeeded.into()),
                }
                (0..dice / 2).for_each(|_| self.take(&Step::KillWaiter(0)));
                self.come_to_rest();
            }
            self.bench.world.frozen.clear();
        }
    }
}

fn arriving(request: ClaimRequest) -> Queued {
    Queued {
        request,
        called: None,
        outbid: false,
        watches: Vec::new(),
        wakes: None,
        killed: Vec::new(),
    }
}
