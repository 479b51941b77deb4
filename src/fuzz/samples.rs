//! Plain values for tests and the fuzzer to start from.

use std::time::Duration;

use uuid::Uuid;

use crate::core::{ClaimRequest, HolderKind, Machine, Mode, Purpose, Rank, Token};

impl ClaimRequest {
    /// A request for an exclusive guard that waits.
    pub fn plain(id: Token, pid: u32) -> Self {
        Self {
            kind: HolderKind::Guard { id, pid, place: None },
            pid,
            mode: Mode::Exclusive,
            purpose: Purpose::Plain,
            rank: Rank::default(),
            ttl: None,
            under: Vec::new(),
            waits: true,
            queued: None,
            waited: Duration::ZERO,
            provisional: false,
            ephemeral: crate::core::Ephemeral::Never,
            also: Vec::new(),
            host: None,
            program: None,
            label: None,
            terms: None,
        }
    }
}

impl Machine<'_> {
    /// A machine that started an hour ago.
    pub fn in_boot(boot: Uuid) -> Self {
        Self { host: "here", boot, uptime: Duration::from_secs(3600) }
    }
}
