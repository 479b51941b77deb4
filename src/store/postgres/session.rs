//! One participant's session with a lease on the server.

use std::sync::Arc;
use std::time::Instant;

use super::address::spools_beside;
use super::archive::ServerArchive;
use super::client::Client;
use super::heartbeat;
use super::participants::{Attendance, Participant};
use super::pulse::{FIRST_PAUSE, Pulse, Waiting};
use super::row::server_time;
use super::statements;
use super::transaction::{Committed, Transaction};
use crate::core::{Change, Claimant, Holder, Loss, Name, Record, Token, Waiter};
use crate::error::{Error, ErrorKind, Result};
use crate::os::{self, Inbox, OtherTree, lock};
use crate::path::{Stored, ValueFile};
use crate::store::Wakeups;
use crate::store::file::FileStore;
use crate::store::logs::Logs;
use crate::store::seam::{Backend, Body, Lifeline, LockWait, Plan, Session, Snapshot, Write};

pub(super) struct PostgresSession {
    client: Arc<Client>,
    /// Its key among the client's participants, which it is one of once it has an inbox.
    who: (Token, Name),
    inbox: Option<Inbox>,
    /// A result has had its long wait, and the next does not get another.
    has_waited: bool,
}

impl PostgresSession {
    pub fn new(client: Arc<Client>, name: Name, token: Token) -> Self {
        Self { client, who: (token, name), inbox: None, has_waited: false }
    }

    fn as_participant<T>(&self, act: impl FnOnce(&mut Participant) -> T) -> Option<T> {
        self.client.participants().all.get_mut(&self.who).map(act)
    }

    fn as_holder<T>(&self, act: impl FnOnce(&mut Pulse) -> T) -> Option<T> {
        self.as_participant(|participant| participant.claim().map(act))?
    }

    fn set_role(&self, role: Attendance) {
        self.as_participant(|participant| participant.role = role);
        self.client.wake.notify_one();
    }

    fn join(&mut self) -> Result<()> {
        if self.inbox.is_none() {
            heartbeat::start(&self.client)?;
            let inbox = Inbox::private().map_err(|cause| Error::os("wait for the lease", cause))?;
            let participant = Participant { inbox: inbox.clone(), role: Attendance::Outside };
            self.client.participants().all.insert(self.who.clone(), participant);
            self.inbox = Some(inbox);
        }
        Ok(())
    }

    /// Runs a call that a holder gives up when its claim lapses, so that it learns of that in time.
    fn until_lapse<T>(&self, mut call: impl FnMut(Option<Instant>) -> Result<T>) -> Result<T> {
        let has_lapsed = || self.as_holder(|claim| claim.has_lapsed()) == Some(true);
        if has_lapsed() {
            return Err(self.silenced());
        }
        let result = call(self.as_holder(|claim| claim.lapses_at()).flatten());
        result.map_err(|error| if has_lapsed() { self.silenced() } else { error })
    }

    fn silenced(&self) -> Error {
        let error = Error::lost(&self.who.1, Loss::Silent);
        error.and_maybe(lock(&self.client.heartbeat_fault).as_ref())
    }

    fn commit(
        &self,
        writes: &[Write<'_>],
        deadline: Option<Instant>,
        body: &mut Body<'_>,
    ) -> Result<Committed> {
        let is_urgent =
            self.as_participant(|own| !matches!(own.role, Attendance::Outside)) == Some(true);
        let (client, (me, name)) = (&self.client, &self.who);
        let guess = self.as_holder(|claim| claim.row.take()).flatten();
        Transaction { client, name, me: *me, writes, deadline, is_urgent }.run(guess, body)
    }

    fn own_holder(&self, committed: &Committed) -> Option<Holder> {
        committed.record.holders.iter().find(|holder| holder.token() == Some(self.who.0)).cloned()
    }

    /// Starts the heartbeats of a new claim.
    fn hold(&self, holder: Holder, mut committed: Committed) -> Result<()> {
        let timeout = self.client.address.timeout;
        // A grant that was slow to be confirmed may be about to expire, or have expired already.
        // Writing it again outdates any takeover that has been decided on and not yet sent.
        if committed.began.elapsed() > timeout.get() / 4 {
            committed = self.commit(&[], None, &mut |change: &mut Change<'_>| {
                change.confirm(Claimant::Own(&holder)).map_err(|_| self.silenced())
            })?;
        }
        let mut claim = Pulse::new(holder, timeout, committed.began);
        claim.row = committed.row;
        self.set_role(Attendance::Holding(claim.into()));
        Ok(())
    }

    /// Starts or goes on with the heartbeats of a waiter, which was `promised` to send one by then.
    fn wait_at(&self, place: usize, promised: Option<Instant>, committed: Committed) {
        let by = promised.unwrap_or(committed.began + FIRST_PAUSE);
        let welcome = self.client.welcome().unwrap_or_default();
        let version = committed.row.and_then(|row| row.version.clone());
        self.set_role(Attendance::Waiting(Waiting::new(place, welcome, by, version)));
    }

    /// Has a waiter's heartbeats go on while it looks, and returns when the next is due.
    fn begin_look(&self) -> Option<Instant> {
        let promised = self.as_participant(|own| {
            let Attendance::Waiting(waiting) = &mut own.role else { return None };
            waiting.owes_look = false;
            Some(waiting.next)
        });
        self.client.wake.notify_one();
        promised.flatten()
    }
}

impl Session for PostgresSession {
    fn transact(&mut self, plan: &Plan<'_>, body: &mut Body<'_>) -> Result<Option<String>> {
        if plan.lock_wait == LockWait::NonBlocking {
            return Err(Error::new(ErrorKind::Stalled, "the server takes time to answer"));
        }
        let promised = self.begin_look();
        if plan.joins {
            self.join()?;
        }
        // A result is worth offering even after a lapse, and the record says whether it is too late.
        let is_result =
            plan.lock_wait == LockWait::Retrying && !std::mem::replace(&mut self.has_waited, true);
        let mut committed = match is_result {
            true => self.commit(plan.writes, None, body)?,
            false => self.until_lapse(|lapse| self.commit(plan.writes, lapse, body))?,
        };
        let kept = |damage| format!("{damage}; the old one is kept in the column 'damaged'");
        let repair = committed.damage.take().map(kept);
        for write in plan.writes {
            if let Write::Value(draft, _) = write
                && committed.effects.may_write
            {
                draft.discard();
            }
        }
        let mut waiters = committed.record.waiters.iter();
        let place = waiters.position(|waiter| waiter.id == self.who.0);
        match (committed.effects.holding(), self.own_holder(&committed), place) {
            (Some(true), Some(holder), _) => self.hold(holder, committed)?,
            (_, None, Some(place)) => self.wait_at(place, promised, committed),
            (Some(_), ..) => self.set_role(Attendance::Outside),
            (None, Some(holder), _) => {
                self.as_holder(|claim| (claim.holder, claim.row) = (Some(holder), committed.row));
            }
            (None, None, None) => {}
        }
        Ok(repair)
    }

    fn snapshot(&mut self, drops_dead: bool) -> Result<Snapshot> {
        let (client, name) = (&self.client, &self.who.1);
        let look = |lapse: Option<Instant>| {
            client.look(lapse.unwrap_or(client.deadline()), statements::row(name))
        };
        let Some(row) = self.until_lapse(look)? else {
            return Ok(Snapshot::new(Record::new(name.clone()), os::now(), false));
        };
        let now = server_time(row.clock);
        let (record, damage, mut evidence) = row.view(name, now)?;
        let mut snapshot = Snapshot { damage, ..Snapshot::new(record, now, row.version.is_some()) };
        if drops_dead {
            snapshot.drop_dead(&mut evidence);
        }
        Ok(snapshot)
    }

    fn history(&mut self) -> Result<Vec<u8>> {
        self.client.read(statements::history(&self.who.1))
    }

    fn journal(&mut self, position: u64) -> Result<(Vec<u8>, u64)> {
        let statement = statements::row_and_journal(&self.who.1, position);
        let read = self.client.look(self.client.deadline(), statement)?;
        Ok(read.map(|(_, journal)| journal).unwrap_or_default())
    }

    fn value(&mut self) -> Result<Option<Stored>> {
        self.client.read(statements::value(&self.who.1))
    }

    /// Drafts are on their own hosts, where erasing the lease leaves them.
    fn keeps_a_value(&mut self) -> Result<bool> {
        Ok(self.value()?.is_some())
    }

    fn value_file(&mut self) -> Result<ValueFile> {
        let (token, name) = self.who.clone();
        let spool = self.client.address.spool()?;
        let value_file = Arc::new(FileStore::new(&spool)?).session(name, token).value_file()?;
        let lease = value_file.folder().file_name().unwrap_or_default().to_owned();
        Ok(value_file.also_in(spools_beside(&spool).map(|other| other.join(&lease))))
    }

    fn logs(&mut self, make: bool) -> Result<Logs> {
        let (token, lease) = self.who.clone();
        let spool = self.client.address.spool().and_then(|path| FileStore::new(&path));
        let local = spool.and_then(|it| Arc::new(it).session(lease.clone(), token).logs(make));
        // A reader can do without this machine's files.
        let folder = if make { local?.folder } else { local.ok().and_then(|it| it.folder) };
        let archive = ServerArchive { client: Arc::clone(&self.client), lease };
        Ok(Logs { folder, archive: Some(Arc::new(archive)) })
    }

    fn inbox(&self) -> Option<&Inbox> {
        self.inbox.as_ref()
    }

    /// Nothing tells of a waiter's death. Another waiter learns of it from its own heartbeats.
    fn watch(&mut self, _: &[Holder], waiters: &[Waiter]) -> Wakeups {
        if waiters.is_empty() || self.inbox.is_some() {
            Wakeups::default()
        } else {
            Wakeups::after(FIRST_PAUSE)
        }
    }

    /// Only the job's own host can stop it, and does so at the order or when its heartbeat lapses.
    fn processes_of<'a>(&'a mut self, _: &'a Holder) -> Option<OtherTree<'a>> {
        None
    }

    fn lifeline(&mut self) -> Result<Lifeline> {
        let (client, who) = (Arc::clone(&self.client), self.who.clone());
        Ok(Lifeline::Heartbeats(Box::new(move |follower| {
            let mut participants = client.participants();
            let claim = participants.all.get_mut(&who).and_then(Participant::claim);
            if let Some(claim) = claim {
                claim.follow(follower);
            }
        })))
    }

    /// A wake-up for one claim may arrive late, so no later claim takes over its inbox.
    fn is_reusable(&self) -> bool {
        self.inbox.is_none()
    }
}

impl Drop for PostgresSession {
    fn drop(&mut self) {
        if self.inbox.is_some() && self.client.is_ours() {
            self.client.participants().all.remove(&self.who);
            self.client.wake.notify_one();
        }
    }
}
