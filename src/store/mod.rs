//! The seam between the rules and wherever leases are kept.
//!
//! A store hands the core a record, the time and a witness inside a transaction, writes what the
//! core decided, and wakes whom it named. It holds no lease logic of its own.

mod doorbell;
mod file;
#[cfg(feature = "postgres")]
mod postgres;
mod shelf;

use std::ffi::OsStr;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

pub(crate) use doorbell::{Doorbell, PATROL, Wire};
pub(crate) use file::{FileStore, default_path};
pub use shelf::MAX_VALUE_BYTES;
pub(crate) use shelf::{Draft, Shelf, Stored};

use crate::core::{Change, Holder, Name, Now, Process, Record, RunEntry, StopStep, Token, Witness};
use crate::error::{Error, Result};

/// The environment variable that lists the claims a process runs under.
pub(crate) const CHAIN_VARIABLE: &str = "TENURE_CHAIN";

/// What becomes of a job unless the store takes another heartbeat. Both times are before anyone
/// else may take its lease.
#[derive(Clone, Copy)]
pub(crate) struct Lapse {
    pub stop: Instant,
    pub kill: Instant,
}

/// Is told of each heartbeat that the store took.
pub(crate) type HeartbeatFollower = Box<dyn Fn(Lapse) + Send>;

/// Opens the store at a URL. The URL is never shown, since it may hold a password.
pub(crate) fn open_url(url: &str) -> Result<Arc<dyn Backend>> {
    let scheme = url.split_once("://").map(|(scheme, _)| scheme.to_ascii_lowercase());
    Err(Error::invalid(match scheme.as_deref() {
        #[cfg(feature = "postgres")]
        Some("postgres" | "postgresql") => return Ok(Arc::new(postgres::PostgresStore::new(url)?)),
        #[cfg(not(feature = "postgres"))]
        Some("postgres" | "postgresql") => {
            "this build of tenure cannot use a PostgreSQL store; install it with the cargo feature 'postgres' (--features postgres)"
        }
        _ => {
            "the store looks like a URL, but does not start with postgres://; name a folder, or such a URL with no quotes around it"
        }
    }))
}

pub(crate) trait Backend: Send + Sync {
    /// What `TENURE_STORE` must be for another process to use this store. It may hold a password.
    fn address(&self) -> &OsStr;
    /// The address as it may be shown.
    fn location(&self) -> String;
    /// Whether other hosts share it, so that holders are known by heartbeat and not by sight.
    fn is_remote(&self) -> bool {
        self.lease_timeout().is_some()
    }
    /// How long this process's claims count as alive after a heartbeat, if they need one.
    fn lease_timeout(&self) -> Option<Duration> {
        None
    }
    /// A name for a new participant.
    fn new_token(&self) -> Token {
        Token::new_v4()
    }
    /// Makes a session. It does no I/O until it is used.
    fn session(self: Arc<Self>, name: Name, token: Token) -> Box<dyn Session>;
    fn names(&self) -> Result<Vec<Name>>;
    fn changes(self: Arc<Self>, only: Option<Name>) -> Result<Box<dyn Changes>>;
}

/// Changes a record. It may be called again if a try is not committed.
pub(crate) type Body<'a> = dyn FnMut(&mut Change<'_>) -> Result<()> + 'a;

/// One participant's connection to one lease. Dropping it is that participant's death.
pub(crate) trait Session: Send {
    /// Runs `body` alone on the record, and commits the result with its effects. An error from
    /// `body` changes nothing.
    fn transact(&mut self, plan: &Plan<'_>, body: &mut Body<'_>) -> Result<()>;

    /// Reads the record without delaying anyone. With `survey`, the dead are left out.
    fn inspect(&mut self, survey: bool) -> Result<Snapshot>;

    /// The contents of a blob, which are empty if it was never written.
    fn read(&mut self, blob: Blob) -> Result<Vec<u8>>;

    fn value(&mut self) -> Result<Option<Stored>>;

    /// Where a new value is drafted, and kept if it is not adopted.
    fn shelf(&mut self) -> Result<Shelf>;

    /// Present after a transaction with [`Plan::attend`].
    fn doorbell(&self) -> Option<&Doorbell>;

    /// Prepares to sleep until the doorbell rings or one of these participants dies.
    fn watch(&mut self, holders: &[Holder], waiters: &[Token]) -> Watch;

    /// Takes a step in stopping someone else's job, and reports what is left of it.
    fn pursue(&mut self, holder: &Holder, step: StopStep) -> Pursuit;

    /// What is left of a holder's job, if its supervisor is known to have died.
    fn remains(&mut self, _holder: &Holder) -> Option<Remains> {
        None
    }

    /// Descriptors that vouch for this holder for as long as a job keeps them open.
    fn lend(&mut self) -> Result<Vec<OwnedFd>>;

    /// Tells `follower` of the claim's last heartbeat and of each later one, if it has them.
    fn follow_heartbeat(&mut self, _follower: HeartbeatFollower) {}

    /// Whether it can serve another request once its claim is released.
    fn is_reusable(&self) -> bool;

    /// Why a damaged record was set aside, once.
    fn take_repair(&mut self) -> Option<String>;
}

impl dyn Session + '_ {
    /// [`Session::transact`] for a body that has an answer.
    pub fn update<T>(
        &mut self,
        plan: &Plan<'_>,
        mut body: impl FnMut(&mut Change<'_>) -> Result<T>,
    ) -> Result<T> {
        loop {
            let mut answer = None;
            self.transact(plan, &mut |change| body(change).map(|given| answer = Some(given)))?;
            if let Some(answer) = answer {
                return Ok(answer);
            }
        }
    }
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Plan<'a> {
    /// The caller is about to wait or to hold, so others must be able to see and ring it.
    pub attend: bool,
    pub patience: Patience,
    /// Carried out in order before the record is, and only if the body sets `may_write`.
    pub writes: &'a [Write<'a>],
}

/// How long to wait for another process's transaction before giving up with `Stalled`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Patience {
    /// Hardly at all, because the thread has other work.
    Brief,
    /// Not for long, because the caller has signals, a deadline or a cancellation to see to.
    Short,
    #[default]
    Bounded,
    /// A result would be lost, so the caller goes before others, and asks again after `Stalled`.
    Endless,
}

impl Patience {
    /// How long the record may be locked without changing before that is a stall.
    pub fn stall(self) -> Duration {
        match self {
            Self::Brief | Self::Short => Duration::from_millis(100),
            Self::Bounded => Duration::from_secs(5),
            Self::Endless => Duration::from_secs(1),
        }
    }
}

/// A fenced write. All are synced before the transaction returns, unless they say otherwise.
#[derive(Clone, Copy)]
pub(crate) enum Write<'a> {
    Ledger(&'a [u8]),
    Journal(&'a [u8]),
    AppendJournal {
        bytes: &'a [u8],
        sync: bool,
    },
    Value(
        &'a Draft<'a>,
        #[cfg_attr(not(feature = "postgres"), allow(dead_code, reason = "files rename the draft"))]
        &'a Stored,
    ),
    /// Delete the lease and all that it holds, in place of writing the record.
    Erase,
}

/// What a lease keeps beside its record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Blob {
    Ledger,
    /// Finished runs as lines of JSON, oldest first.
    History,
    Journal,
}

/// Runs as [`Blob::History`] keeps them.
fn history_lines(runs: &[RunEntry]) -> Vec<u8> {
    let mut lines = Vec::with_capacity(512);
    for run in runs {
        _ = serde_json::to_writer(&mut lines, run);
        lines.push(b'\n');
    }
    lines
}

pub(crate) struct Snapshot {
    pub record: Record,
    pub now: Now,
    /// Whether the store has anything under this name.
    pub exists: bool,
    /// Jobs whose supervisor has died, by fence. Filled in by a survey.
    pub orphans: Vec<u64>,
    /// What is wrong with the stored record, if `record` stands in for it.
    pub damage: Option<String>,
}

impl Snapshot {
    pub fn new(record: Record, now: Now, exists: bool) -> Self {
        Self { record, now, exists, orphans: Vec::new(), damage: None }
    }

    /// Leaves out the dead, and returns whether a holder was found to have lost its process.
    fn survey(&mut self, witness: &mut dyn Witness) -> bool {
        let holders = self.record.holders.len();
        // Not the nil id, which is that of an unreadable waiter.
        Change::new(&mut self.record, self.now, witness, Token::max()).survey();
        let orphans = self.record.holders.iter().filter(|holder| witness.is_orphaned(holder));
        self.orphans = orphans.map(|holder| holder.fence).collect();
        self.record.holders.len() < holders || !self.orphans.is_empty()
    }
}

#[derive(Default)]
pub(crate) struct Watch {
    pub wires: Vec<Wire>,
    /// Someone cannot be watched, so look again from time to time.
    pub blind: bool,
    /// Someone has died already, so look again now.
    pub stale: bool,
}

pub(crate) enum Pursuit {
    /// Nothing of the job is left, and its supervisor can start no more of it.
    Gone,
    /// These remain. `signalled` is whether any of them took this step's signal.
    Running { survivors: Vec<Process>, signalled: bool },
    /// The job cannot be seen from here.
    Hidden,
}

/// The processes that keep a job's lease after its supervisor's death.
pub(crate) enum Remains {
    Seen(Vec<Process>),
    /// None can be seen. These, if any, are the caller's own and do not let themselves be examined.
    Suspected(Vec<Process>),
}

/// Tells which leases have changed.
pub(crate) trait Changes: Send {
    /// Readable when there is something to take. Without one, take on a timer.
    fn fd(&self) -> Option<BorrowedFd<'_>>;
    /// The leases that may have changed since the last call. The first call gives them all.
    fn take(&mut self) -> Result<Vec<Name>>;
}
