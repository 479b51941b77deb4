//! What the `tenure` command does before anything else.

use super::{copier, helper, receipt, watchdog};

/// Does not return in a process that was started as a helper.
pub(crate) fn prepare_process() {
    helper::serve(&[copier::ROLE, receipt::ROLE, watchdog::ROLE]);
}
