//! Naming the processes that keep a lease after the `tenure` of their job has died.

use crate::core::{Holder, Now, Obstacle, Orphan, Process, format_duration, span};
use crate::os::{self, Remains};
use crate::store::Session;

/// The most processes that a message names.
const NAMED: usize = 3;

/// `None` unless the holder is a job that has lost its supervisor.
pub(crate) fn orphans_of(session: &mut dyn Session, holder: &Holder) -> Option<Vec<Orphan>> {
    let (processes, certain) = match session.processes_of(holder)?.remains()? {
        Remains::Seen(processes) => (processes, true),
        Remains::Suspected(processes) => (processes, false),
    };
    let orphan = |Process { pid, .. }| Orphan { pid, program: os::program_of(pid), certain };
    Some(processes.into_iter().map(orphan).collect())
}

/// The jobs among the holders that an [`Obstacle`] names.
pub(super) fn named_jobs(holders: &[Holder]) -> Vec<Holder> {
    holders.iter().take(NAMED).filter(|holder| holder.job().is_some()).cloned().collect()
}

/// Where `obstacle` names the dead supervisor of one of `jobs`, names the job's orphans instead.
pub(super) fn name_orphans(
    session: &mut dyn Session,
    Obstacle(text): &mut Obstacle,
    jobs: &[Holder],
    now: &Now,
) {
    for job in jobs {
        let Some(orphans) = orphans_of(session, job) else { continue };
        let named: Vec<_> = orphans.iter().take(NAMED).map(Orphan::to_string).collect();
        let who = match orphans.len() {
            0 => "a process that cannot be seen from here".into(),
            1..=NAMED => named.join(" and "),
            all => format!("{} and {} more", named.join(", "), all - NAMED),
        };
        let program = job.program.as_deref().unwrap_or("a job");
        let label = job.label.as_ref().map_or(String::new(), |label| format!(" \"{label}\""));
        let age = format_duration(span(job.since, now.wall));
        let truth =
            format!("{who}, left by {program}{label} (started {age} ago, and its tenure has died)");
        *text = text.replacen(&job.describe(now), &truth, 1);
    }
}
