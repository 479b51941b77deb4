//! The process that a detached claim lasts as long as.

use crate::core::{Liveness, Owner, Process, UNKNOWN_BOOT};
use crate::store::Wire;
use crate::sys;

fn process(owner: Owner) -> Process {
    Process { pid: owner.pid, start: owner.place.start }
}

pub(super) fn liveness(owner: Owner) -> Liveness {
    let boots = [owner.place.boot, sys::boot()];
    if boots[0] != boots[1] && !boots.contains(&UNKNOWN_BOOT) {
        Liveness::Dead
    } else if sys::place().is_none_or(|ours| ours.namespace != owner.place.namespace) {
        Liveness::Unknown
    } else if sys::is_gone(process(owner)) {
        Liveness::Dead
    } else if sys::is_running(process(owner)) {
        Liveness::Alive
    } else {
        Liveness::Unknown
    }
}

/// A wire that trips when it dies, if it can be seen.
pub(super) fn wire(owner: Owner) -> Option<Wire> {
    Wire::of_process(process(owner)).filter(|_| liveness(owner) == Liveness::Alive)
}
