//! A contender's part in stopping a job: it does what a frozen or dead supervisor cannot.

use std::time::{Duration, Instant};

use super::Lease;
use super::attempt::SOON;
use crate::core::{Change, Holder, Now, Process, StopStep};
use crate::store::{Pursuit, Session, Wire};

/// How long our own KILL gets to work before we give up on a job.
const OWN_KILL_TIME: Duration = Duration::from_secs(1);

/// The most survivors of a job that are watched at once.
const WATCHED_SURVIVORS: usize = 8;

#[derive(Default)]
pub(super) struct Stopper {
    /// By fence, to be written down at the next look.
    sightings: Vec<(u64, Sighting)>,
    /// The fences of jobs that our TERM did not reach.
    unreachable: Vec<u64>,
    first_kill: Option<Instant>,
}

enum Sighting {
    /// TERM is due. Many programs abandon their clean-up at a second one, so only the contender
    /// that first writes this down sends it.
    Unwarned(Vec<Process>),
    Unreachable,
    Gone,
}

/// How to sleep until the next step of a stop.
pub(super) struct Chase {
    pub wires: Vec<Wire>,
    pub within: Duration,
    /// What is left of a job that has outlived KILL.
    pub hopeless: Option<String>,
}

impl Stopper {
    /// Returns the jobs to pass to [`Stopper::warn`] once the change is committed.
    pub fn write_down(&self, change: &mut Change<'_>) -> Vec<Holder> {
        let mut to_warn = Vec::new();
        for (fence, sighting) in &self.sightings {
            match sighting {
                Sighting::Unwarned(found) => to_warn.extend(change.take_warning(*fence, found)),
                Sighting::Unreachable => change.return_warning(*fence),
                Sighting::Gone => change.note_stopped(*fence),
            }
        }
        to_warn
    }

    pub fn warn(&mut self, lease: &Lease, session: &mut dyn Session, jobs: &[Holder], now: &Now) {
        self.sightings.clear();
        for job in jobs {
            if let Pursuit::Running { signalled: true, .. } =
                session.pursue(job, StopStep::Terminate)
            {
                lease.explain(format_args!("sent TERM to the job of {}", job.describe(now)));
            } else {
                self.unreachable.push(job.fence);
                self.sightings.push((job.fence, Sighting::Unreachable));
            }
        }
    }

    /// Takes the step that is due in stopping `job`.
    pub fn chase(
        &mut self,
        lease: &Lease,
        session: &mut dyn Session,
        job: &Holder,
        now: &Now,
    ) -> Chase {
        let (step, until_next) = job.stop_step(now).unwrap_or((StopStep::Defer, None));
        let mut within = until_next.map_or(OWN_KILL_TIME, |left| left + Duration::from_micros(1));
        let mut wires = Vec::new();
        let pursuit = match step {
            StopStep::Defer => None,
            StopStep::Terminate => Some(session.pursue(job, StopStep::Await)),
            _ => Some(session.pursue(job, step)),
        };
        let remains = match pursuit {
            None => None,
            Some(Pursuit::Gone) => {
                self.sightings.push((job.fence, Sighting::Gone));
                None
            }
            Some(Pursuit::Hidden) => {
                within = within.min(SOON);
                Some("it cannot be reached from here".into())
            }
            Some(Pursuit::Running { survivors, signalled }) => {
                if signalled {
                    lease.explain(format_args!("sent KILL to the job of {}", job.describe(now)));
                }
                for survivor in survivors.iter().take(WATCHED_SURVIVORS) {
                    match Wire::of_process(*survivor) {
                        Some(wire) => wires.push(wire),
                        None => within = within.min(SOON / 4),
                    }
                }
                let first = survivors.first().map(|first| format!("pid {} survives", first.pid));
                if step == StopStep::Terminate && !self.unreachable.contains(&job.fence) {
                    self.sightings.push((job.fence, Sighting::Unwarned(survivors)));
                }
                first
            }
        };
        let killed_for = matches!(step, StopStep::Kill | StopStep::GiveUp)
            .then(|| self.first_kill.get_or_insert_with(Instant::now).elapsed());
        Chase {
            wires,
            within: if self.sightings.is_empty() { within } else { Duration::ZERO },
            hopeless: remains
                .filter(|_| step == StopStep::GiveUp && killed_for >= Some(OWN_KILL_TIME)),
        }
    }
}
