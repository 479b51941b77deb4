//! One participant's session with a lease on the server.

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use super::heartbeat::{self, Pulse};
use super::hub::{Hub, Member, OUTAGE, RETRY_PAUSE, Sleep};
use super::schema;
use super::transaction::{Committed, Transaction, interpret};
use crate::core::{Holder, Loss, Name, StopStep, Token};
use crate::error::{Error, ErrorKind, Result};
use crate::store::{
    Backend, Blob, Body, Doorbell, FileStore, HeartbeatFollower, Patience, Plan, Pursuit, Session,
    Shelf, Snapshot, Stored, Watch, Write,
};

/// How long a result waits for the server to come back.
const RESULT_PATIENCE: Duration = Duration::from_secs(30);

pub(super) struct PostgresSession {
    hub: Arc<Hub>,
    /// Its key among the hub's members, which it is one of once it has a doorbell.
    who: (Token, Name),
    doorbell: Option<Doorbell>,
    repair: Option<String>,
    /// A result has had its long wait, and the next does not get another.
    has_waited: bool,
}

impl PostgresSession {
    pub fn new(hub: Arc<Hub>, name: Name, token: Token) -> Self {
        Self { hub, who: (token, name), doorbell: None, repair: None, has_waited: false }
    }

    fn as_member<T>(&self, act: impl FnOnce(&mut Member) -> T) -> Option<T> {
        self.hub.state().members.get_mut(&self.who).map(act)
    }

    fn attend(&mut self) -> Result<()> {
        if self.doorbell.is_none() {
            let doorbell =
                Doorbell::private().map_err(|cause| Error::os("wait for the lease", cause))?;
            self.hub.state().members.insert(
                self.who.clone(),
                Member { doorbell: doorbell.clone(), sleep: None, pulse: None },
            );
            self.doorbell = Some(doorbell);
        }
        Ok(())
    }

    /// A holder tries until just past its lapse and no longer, so that it learns of that in time.
    fn patience(&self) -> Duration {
        let left = self.as_member(|member| member.pulse.as_ref()?.left()).flatten();
        left.map_or(OUTAGE, |left| left + 3 * RETRY_PAUSE)
    }

    fn check_pulse(&self) -> Result<()> {
        match self.as_member(|member| member.pulse.as_ref().is_some_and(Pulse::has_lapsed)) {
            Some(true) => Err(self.silenced()),
            _ => Ok(()),
        }
    }

    fn silenced(&self) -> Error {
        Error::new(
            ErrorKind::Lost(Loss::Silent),
            format_args!("{} is no longer yours: {}", self.who.1, Loss::Silent.cause()),
        )
    }

    fn settle(
        &mut self,
        plan: &Plan<'_>,
        Committed { effects, own, began, repair }: Committed,
    ) -> Result<()> {
        self.repair = repair.or(self.repair.take());
        for write in plan.writes.iter().filter(|_| effects.may_write) {
            if let Write::Value(draft, _) = write {
                draft.discard();
            }
        }
        match (effects.holding, own) {
            (Some(true), Some(own)) => {
                let pulse = heartbeat::first_pulse(&self.hub, &self.who, own, began)?
                    .ok_or_else(|| self.silenced())?;
                self.as_member(|member| member.pulse = Some(pulse));
                return heartbeat::start(&self.hub);
            }
            (Some(_), _) => self.as_member(|member| member.pulse = None),
            (None, own) => self.as_member(|member| {
                member.pulse.iter_mut().zip(own).for_each(|(pulse, own)| pulse.remember(own))
            }),
        };
        Ok(())
    }
}

impl Session for PostgresSession {
    fn transact(&mut self, plan: &Plan<'_>, body: &mut Body<'_>) -> Result<()> {
        // A result is worth offering even after a lapse, and the record says whether it is too late.
        let is_result =
            plan.patience == Patience::Endless && !std::mem::replace(&mut self.has_waited, true);
        if !is_result {
            self.check_pulse()?;
        }
        if plan.attend {
            self.attend()?;
        }
        self.as_member(|member| member.sleep = None);
        let (token, name) = &self.who;
        let mut transaction = Transaction::new(&self.hub, name, *token, plan.writes);
        let patience = if is_result { RESULT_PATIENCE } else { self.patience() };
        let committed = match self
            .hub
            .persist(patience, |link, deadline| transaction.attempt(link, deadline, body))
        {
            Ok(committed) => committed?,
            Err(error) if transaction.is_in_doubt() => {
                return Err(error.and("the last change may have been made; see 'tenure status'"));
            }
            Err(error) if is_result => return Err(error),
            Err(error) => return self.check_pulse().and(Err(error)),
        };
        self.settle(plan, committed)
    }

    fn inspect(&mut self, survey: bool) -> Result<Snapshot> {
        self.check_pulse()?;
        let name = &self.who.1;
        self.hub.persist(self.patience(), |link, deadline| {
            let asked = name.clone();
            let row = link.call(deadline, move |client| schema::glance(client, &asked))?;
            Ok(interpret(&row, name, link, deadline).map(|(record, damage, mut sight)| {
                let mut snapshot =
                    Snapshot { damage, ..Snapshot::new(record, row.now, row.record.is_some()) };
                if survey {
                    snapshot.survey(&mut sight);
                }
                snapshot
            }))
        })?
    }

    fn read(&mut self, blob: Blob) -> Result<Vec<u8>> {
        let name = self.who.1.clone();
        self.hub.read(move |client| schema::read(client, &name, blob))
    }

    fn value(&mut self) -> Result<Option<Stored>> {
        let name = self.who.1.clone();
        self.hub.read(move |client| schema::value(client, &name))
    }

    fn shelf(&mut self) -> Result<Shelf> {
        let (token, name) = self.who.clone();
        Arc::new(FileStore::new(&self.hub.address.spool()?)?).session(name, token).shelf()
    }

    fn doorbell(&self) -> Option<&Doorbell> {
        self.doorbell.as_ref()
    }

    fn watch(&mut self, holders: &[Holder], waiters: &[Token]) -> Watch {
        let sleep =
            if holders.is_empty() || waiters.is_empty() { Sleep::UntilRung } else { Sleep::Light };
        let blind = self
            .as_member(|member| member.sleep = Some(sleep))
            .map_or(!waiters.is_empty(), |()| !self.hub.listen());
        Watch { blind, ..Watch::default() }
    }

    /// Only the job's own host can stop it, and does so at the order or when its heartbeat lapses.
    fn pursue(&mut self, _: &Holder, _: StopStep) -> Pursuit {
        Pursuit::Hidden
    }

    fn lend(&mut self) -> Result<Vec<OwnedFd>> {
        Ok(Vec::new())
    }

    fn follow_heartbeat(&mut self, follower: HeartbeatFollower) {
        self.as_member(|member| member.pulse.as_mut().map(|pulse| pulse.follow(follower)));
    }

    /// A ring for one claim may arrive late, so no later claim takes over its doorbell.
    fn is_reusable(&self) -> bool {
        self.doorbell.is_none()
    }

    fn take_repair(&mut self) -> Option<String> {
        self.repair.take()
    }
}

impl Drop for PostgresSession {
    fn drop(&mut self) {
        if self.doorbell.is_some() && self.hub.is_ours() {
            self.hub.state().members.remove(&self.who);
        }
    }
}
