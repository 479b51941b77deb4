//! Any record that parses can be worked on, and what is then written can be read back.

use jiff::Timestamp;
use uuid::Uuid;

use crate::core::{
    Answer, Change, ClaimRequest, Claimant, Holder, Liveness, Mode, Now, Outcome, Peers, Rank,
    Record, Waiter, find_cycle,
};

/// Says the same of everyone.
struct Everyone(Liveness);

impl Peers for Everyone {
    fn holder(&mut self, _: &Holder) -> Liveness {
        self.0
    }

    fn waiter(&mut self, _: &Waiter) -> Liveness {
        self.0
    }

    fn is_frozen(&mut self, waiter: &Waiter) -> bool {
        waiter.pid.is_multiple_of(2)
    }

    fn is_polling(&mut self, waiter: &Waiter) -> bool {
        waiter.pid.is_multiple_of(3)
    }

    fn may_restore(&mut self) -> bool {
        true
    }

    fn anyone_at_work(&mut self) -> bool {
        self.0 != Liveness::Dead
    }
}

pub(super) fn check(bytes: &[u8]) {
    let Ok(parsed) = Record::parse(bytes, bytes) else { return };
    // The record's own clock, so that its stamps count.
    let stamp = parsed.holders.iter().find_map(|holder| holder.renewed);
    let now = Now::new(Timestamp::UNIX_EPOCH, stamp.map_or(Uuid::nil(), |it| it.clock), 1 << 40);
    let cases = [
        (Liveness::Alive, Mode::Shared, Rank::default()),
        (Liveness::Unknown, Mode::Exclusive, Rank::Steal),
        (Liveness::Dead, Mode::Exclusive, Rank::default()),
    ];
    for (liveness, mode, rank) in cases {
        let (mut record, mut witness) = (parsed.clone(), Everyone(liveness));
        let me = record.waiters.last().map_or(Uuid::max(), |waiter| waiter.id);
        let mut change = Change::new(&mut record, now, &mut witness, me);
        match change.claim(&ClaimRequest { mode, rank, ..ClaimRequest::plain(me, 1) }) {
            Answer::Granted(grant) => {
                assert!(
                    grant.proceeded || (parsed.fence + 1..1 << 53).contains(&grant.holder.fence)
                );
                _ = change.release(
                    Claimant::Own(&grant.holder),
                    Outcome::Succeeded.into(),
                    None,
                    me,
                );
            }
            Answer::Wait(plan) => {
                plan.stopping.iter().for_each(|holder| _ = holder.stop_step(&now));
                find_cycle(&parsed.name, me, |_| Some(change.record().clone()));
                change.leave(true);
            }
            _ => {}
        }
        let mut written = Vec::new();
        let fits = record.write(&mut written).is_ok();
        // The last fences of all are given out once, and then the record starts afresh.
        assert!(!fits || Record::parse(&written, &[]).is_ok() || record.fence + 1 >= 1 << 53);
    }
}
