//! What every store provides.

use std::cell::RefCell;
use std::ffi::OsStr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Wakeups;
use super::logs::Logs;
use crate::core::{Change, Holder, Name, Now, Peers, Record, RunEntry, Token, Waiter};
use crate::error::Result;
use crate::os::{Inbox, Lent, OtherTree, Source};
use crate::path::{Draft, Stored, ValueFile};

/// The longest that anyone sleeps on an inbox without looking at the record. It covers faults that
/// nobody can announce, such as a deleted FIFO, or a holder dying while both watchers are frozen.
pub(crate) const RECHECK: Duration = Duration::from_secs(30);

pub(crate) trait Backend: Send + Sync {
    /// What `TENURE_STORE` must be for another process to use this store. It may hold a password.
    fn address(&self) -> &OsStr;
    /// The address as it may be shown.
    fn location(&self) -> String;
    /// Fails if a caller could not see `what`, which is on this machine. `instead` says what would work.
    fn admit_local(&self, what: &str, instead: &str) -> Result<()>;
    /// What one waiter costs this process, beside one in a folder.
    fn waiter_cost(&self) -> usize;
    /// Why this process's heartbeats are failing, if they are.
    fn heartbeat_fault(&self) -> Option<String> {
        None
    }
    /// A name for a new participant.
    fn new_token(&self) -> Token;
    /// Makes a session. It does no I/O until it is used.
    fn session(self: Arc<Self>, name: Name, token: Token) -> Box<dyn Session>;
    fn names(&self) -> Result<Vec<Name>>;
    fn changes(self: Arc<Self>, only: Option<Name>) -> Result<Box<dyn Changes>>;
}

/// Applies an operation of the core. It is called again if a try is not committed.
pub(crate) type Body<'a> = dyn FnMut(&mut Change<'_>) -> Result<()> + 'a;

/// One participant's connection to one lease. Dropping it is that participant's death.
pub(crate) trait Session: Send {
    /// Runs `body` alone on the record, and commits the result with its effects. An error from
    /// `body` changes nothing. If a damaged record was set aside, it returns why.
    fn transact(&mut self, plan: &Plan<'_>, body: &mut Body<'_>) -> Result<Option<String>>;

    /// Reads the record without delaying anyone, and leaves out the dead if `drops_dead`.
    fn snapshot(&mut self, drops_dead: bool) -> Result<Snapshot>;

    /// The history, as lines of JSON.
    fn history(&mut self) -> Result<Vec<u8>>;

    /// The journal after `position`, which is 0 for all of it, and the position of its end.
    fn journal(&mut self, position: u64) -> Result<(Vec<u8>, u64)>;

    fn value(&mut self) -> Result<Option<Stored>>;

    /// Whether erasing the lease would lose a value, or a draft of one.
    fn keeps_a_value(&mut self) -> Result<bool>;

    /// Where a new value is drafted, and kept if it is not adopted.
    fn value_file(&mut self) -> Result<ValueFile>;

    /// The output that its runs have kept. With `make`, they are ready to be written to.
    fn logs(&mut self, make: bool) -> Result<Logs>;

    /// Where others wake it. A waiter and a job have one, and so has any holder that
    /// [listens](Plan::listens).
    fn inbox(&self) -> Option<&Inbox>;

    /// Prepares to sleep until its inbox has a message or one of these participants dies.
    fn watch(&mut self, holders: &[Holder], waiters: &[Waiter]) -> Wakeups;

    /// The processes of a holder's job, if they can be seen from here.
    fn processes_of<'a>(&'a mut self, holder: &'a Holder) -> Option<OtherTree<'a>>;

    /// Hands this holder's claim to a job.
    fn lifeline(&mut self) -> Result<Lifeline>;

    /// Has dropping it leave its claim to whichever processes have inherited the session by a fork.
    fn disown(&mut self) {}

    /// Whether it can serve another request once its claim is released.
    fn is_reusable(&self) -> bool;
}

/// What keeps a job's claim alive, and ends it when the job is gone.
pub(crate) enum Lifeline {
    /// The claim lasts for as long as any process keeps these.
    Inherited(Vec<Lent>),
    /// The supervisor's heartbeats. Calling this tells a follower of the last and of each later one.
    #[cfg_attr(not(feature = "postgres"), allow(dead_code, reason = "a folder sees processes"))]
    Heartbeats(Box<dyn FnOnce(HeartbeatFollower)>),
}

/// Is told of each heartbeat that the store took.
pub(crate) type HeartbeatFollower = Box<dyn Fn(Lapse) + Send>;

/// What becomes of a job unless the store takes another heartbeat. Both times are before anyone
/// else may take its lease.
#[derive(Clone, Copy)]
pub(crate) struct Lapse {
    pub stop: Instant,
    pub kill: Instant,
}

/// How a transaction is to be made.
#[derive(Clone, Copy, Default)]
pub(crate) struct Plan<'a> {
    /// The caller may be a waiter or a holder afterwards, which it was not before.
    pub joins: bool,
    /// The caller is a holder that is about to sleep on its inbox.
    pub listens: bool,
    pub lock_wait: LockWait,
    /// Carried out in order before the record is, and only if the core allows them.
    pub writes: &'a [Write<'a>],
}

/// How long to wait for another process's transaction before giving up with `Stalled`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum LockWait {
    /// Hardly at all, and not for a server either, because the thread has other work.
    NonBlocking,
    /// Not for long, because the caller has signals, a deadline or a cancellation to see to.
    Interruptible,
    #[default]
    Normal,
    /// A result would be lost, so the caller goes before others, and asks again after `Stalled`.
    Retrying,
}

impl LockWait {
    /// How long the record may be locked without changing before that is a stall.
    pub fn stall(self) -> Duration {
        match self {
            Self::NonBlocking | Self::Interruptible => Duration::from_millis(100),
            Self::Normal => Duration::from_secs(5),
            Self::Retrying => Duration::from_secs(1),
        }
    }
}

/// A fenced write. All are synced before the transaction returns, unless they say otherwise.
#[derive(Clone, Copy)]
pub(crate) enum Write<'a> {
    Journal(&'a [u8]),
    /// Adds [`Tail::reply`] to the journal.
    AppendJournal(&'a RefCell<Tail>),
    Value(
        &'a Draft,
        #[cfg_attr(not(feature = "postgres"), allow(dead_code, reason = "files rename the draft"))]
        &'a Stored,
    ),
    RemoveValue,
    /// Delete the lease and all that it holds, in place of writing the record.
    Erase,
}

impl Write<'_> {
    pub fn is_value(&self) -> bool {
        matches!(self, Self::Value(..))
    }
}

/// The end of the journal, as one worker has it. The body of a transaction may change it.
#[derive(Default)]
pub(crate) struct Tail {
    /// How far it has read, if others may write too. The store then reads on before each try of a
    /// transaction, so that nothing comes between `news` and `reply`.
    pub position: Option<u64>,
    /// What has been read and not yet taken out. Its own replies come back here.
    pub news: Vec<u8>,
    pub reply: Vec<u8>,
    /// Whether the reply, and all before it, must outlast a power cut.
    pub sync: bool,
}

impl Tail {
    /// The tail among `writes` for which the store must read on, and from where.
    pub(super) fn to_follow<'a>(writes: &[Write<'a>]) -> Option<(&'a RefCell<Self>, u64)> {
        writes.iter().find_map(|write| match *write {
            Write::AppendJournal(tail) => Some((tail, tail.borrow().position?)),
            _ => None,
        })
    }

    /// Takes in an answer of [`Session::journal`].
    pub fn extend(&mut self, (bytes, end): (Vec<u8>, u64)) {
        self.news.extend(bytes);
        self.position = Some(end);
    }
}

/// What a lease keeps beside its record.
#[cfg(feature = "postgres")]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Blob {
    /// The synced copy of its account.
    Ledger,
    /// Finished runs as lines of JSON, oldest first.
    History,
    Journal,
}

/// Runs as the history keeps them.
pub(super) fn history_lines(runs: &[RunEntry]) -> Vec<u8> {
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
    /// The runs of the dead who were left out. They reach the history at the next change.
    pub crashed: Vec<RunEntry>,
    /// Jobs whose supervisor has died, by fence. It is filled in when the dead are left out.
    pub unsupervised: Vec<u64>,
    /// What is wrong with the stored record, if `record` stands in for it.
    pub damage: Option<String>,
}

impl Snapshot {
    pub fn new(record: Record, now: Now, exists: bool) -> Self {
        Self { record, now, exists, crashed: Vec::new(), unsupervised: Vec::new(), damage: None }
    }

    pub(super) fn drop_dead(&mut self, peers: &mut dyn Peers) {
        // Not the nil id, which is that of an unreadable waiter.
        let mut change = Change::new(&mut self.record, self.now, peers, Token::max());
        change.drop_dead();
        self.crashed = change.into_effects().finished;
    }
}

/// Tells which leases have changed.
pub(crate) trait Changes: Send {
    /// Ready when there is something to take. Without one, take on a timer.
    fn source(&self) -> Option<Source<'_>>;
    /// The leases that may have changed since the last call. The first call gives them all.
    fn take(&mut self) -> Result<Vec<Name>>;
}
