//! What a participant's presence has in common on every system.

use super::DeathWatch;

/// What a participant's presence shows.
pub(crate) enum Probe {
    /// With a way to hear of its end, where the system has one.
    Alive(Option<DeathWatch>),
    Dead,
    /// It has none.
    Missing,
    /// It cannot be opened, as for want of permission or descriptors.
    Unsure,
}
