//! A contender's part in stopping a job: it does what a frozen or dead supervisor cannot.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use super::handle::Lease;
use crate::core::{Change, Holder, Now, Process, StopStep, just_after};
use crate::os::{DeathWatch, Left, Order, Stop, Tree};
use crate::store::{SOON, Session, Wakeups};

/// How long our own KILL gets to work before we give up on a job.
const OWN_KILL_TIME: Duration = Duration::from_secs(1);

/// The most survivors of a job that are watched at once.
const WATCHED_SURVIVORS: usize = 8;

/// Jobs are known by their fences.
#[derive(Default)]
pub(super) struct Stopping {
    stops: BTreeMap<u64, Stop>,
    /// To be written down at the next look.
    findings: Vec<(u64, Finding)>,
    /// The jobs whose TERM this contender has taken on and has yet to send.
    owed_term: BTreeSet<u64>,
    /// Those that its TERM did not reach, which it leaves to others.
    unreachable: BTreeSet<u64>,
    first_kill: Option<Instant>,
}

enum Finding {
    /// TERM is due to these. Only the contender that first writes this down sends it.
    NeedsTerm(Vec<Process>),
    Unreachable,
    Gone,
}

impl Stopping {
    /// Returns the jobs whose TERM it has taken on, for [`Stopping::committed`].
    pub fn write_down(&self, change: &mut Change<'_>) -> Vec<Holder> {
        let mut to_terminate = Vec::new();
        for (fence, finding) in &self.findings {
            match finding {
                Finding::NeedsTerm(found) => {
                    to_terminate.extend(change.take_on_term(*fence, found))
                }
                Finding::Unreachable => change.give_back_term(*fence),
                Finding::Gone => change.note_stopped(*fence),
            }
        }
        to_terminate
    }

    pub fn committed(&mut self, to_terminate: &[Holder], now: &Now) {
        self.findings.clear();
        for job in to_terminate {
            self.owed_term.insert(job.fence);
            self.stops.insert(job.fence, Stop::new(job.grace_left(now), false));
        }
    }

    /// Takes the step that is due in stopping `job`, and adds when to take the next to `wakeups`. If the
    /// job has outlived KILL, this says what is left of it.
    pub fn advance(
        &mut self,
        lease: &Lease,
        session: &mut dyn Session,
        job: &Holder,
        now: &Now,
        wakeups: &mut Wakeups,
    ) -> Option<String> {
        let (step, until_next) = job.stop_step(now).unwrap_or((StopStep::Defer, None));
        wakeups.within(until_next.map_or(OWN_KILL_TIME, just_after));
        if step == StopStep::Defer {
            return None;
        }
        let (fence, mut tree) = (job.fence, session.processes_of(job));
        let asks_for_term = step == StopStep::Terminate && !self.unreachable.contains(&fence);
        let (left, sent) = match &mut tree {
            None => (Left::Unknown, None),
            Some(tree) if asks_for_term => (tree.survey(), None),
            Some(tree) => {
                let stop =
                    self.stops.entry(fence).or_insert_with(|| Stop::new(job.grace_left(now), true));
                let step = stop.advance(tree);
                wakeups.add(Wakeups { deaths: Vec::new(), due: step.next });
                (step.left, step.sent)
            }
        };
        let survivors = tree.as_ref().map_or(&[][..], |tree| tree.processes());
        self.findings.extend(match left {
            Left::Nothing => Some((fence, Finding::Gone)),
            Left::Some if asks_for_term => Some((fence, Finding::NeedsTerm(survivors.into()))),
            _ => None,
        });
        if self.owed_term.remove(&fence) && sent.is_none() {
            self.unreachable.insert(fence);
            self.findings.push((fence, Finding::Unreachable));
        }
        if let Some(order @ (Order::Terminate | Order::Kill)) = sent {
            let signal = if order == Order::Kill { "KILL" } else { "TERM" };
            lease.explain(format_args!("sent {signal} to the job of {}", job.describe(now)));
        }
        let watched = survivors.iter().take(WATCHED_SURVIVORS);
        wakeups.deaths.extend(watched.filter_map(|survivor| DeathWatch::of_process(*survivor)));
        if !self.findings.is_empty() {
            wakeups.within(Duration::ZERO);
        } else if left == Left::Unknown {
            wakeups.within(SOON);
        }
        let killed_for = matches!(step, StopStep::Kill | StopStep::GiveUp)
            .then(|| self.first_kill.get_or_insert_with(Instant::now).elapsed());
        if step == StopStep::GiveUp && killed_for >= Some(OWN_KILL_TIME) && left != Left::Nothing {
            let survivor = survivors.first().map(|first| format!("pid {} survives", first.pid));
            return survivor.or(Some("it cannot be reached from here".into()));
        }
        None
    }
}
