//! How a disable and a slot's number are stored among a record's holders.
//!
//! Release 0.1.0 drops the fields that it does not know whenever it rewrites a record. A job would
//! then run in a maintenance window, or two would get one number. So both are stored in fields that
//! it keeps: a disable as a detached claim, which it also obeys, and a number at the end of a label.

use std::borrow::Cow;

use serde::{Deserialize, Deserializer, Serializer};

use super::{Disabled, Holder, HolderKind, Mode, Purpose, Secs};

/// The id of the claim that stands for a disable. Its fence is 0, which no grant has.
const DISABLED: &str = "disabled";

const SLOT: &str = "[slot ";

pub(super) fn serialize<S: Serializer>(holders: &[Holder], output: S) -> Result<S::Ok, S::Error> {
    output.collect_seq(holders.iter().map(|holder| match holder.slot {
        None => Cow::Borrowed(holder),
        Some(slot) => {
            let own = holder.label.as_ref().map_or(String::new(), |label| format!("{label} "));
            Cow::Owned(Holder { label: Some(format!("{own}{SLOT}{slot}]")), ..holder.clone() })
        }
    }))
}

pub(super) fn deserialize<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<Holder>, D::Error> {
    let mut holders = Vec::<Holder>::deserialize(input)?;
    for holder in holders.iter_mut().filter(|holder| matches!(holder.mode, Mode::Slots(_))) {
        if let Some((label, slot)) = holder.label.as_deref().and_then(split_label) {
            (holder.label, holder.slot) = (label, Some(slot));
        }
    }
    Ok(holders)
}

fn split_label(stored: &str) -> Option<(Option<String>, u32)> {
    let (own, number) = stored.strip_suffix(']')?.rsplit_once(SLOT)?;
    let label = if own.is_empty() { None } else { Some(own.strip_suffix(' ')?.to_owned()) };
    Some((label, number.parse().ok()?))
}

/// The claim that stands for `disabled`. It is provisional, so that its end is no run.
pub(super) fn claim_for(disabled: &Disabled) -> Holder {
    Holder {
        kind: HolderKind::Detached { id: DISABLED.into(), owner: None },
        fence: 0,
        mode: Mode::Exclusive,
        slot: None,
        purpose: Purpose::Plain,
        since: disabled.since,
        waited: Secs::default(),
        ttl: disabled.left(disabled.since).map(Secs::from),
        renewed: None,
        heartbeat: None,
        lease_timeout: None,
        provisional: true,
        also: Vec::new(),
        host: None,
        program: None,
        label: disabled.reason.clone(),
    }
}

/// Takes the claim that stands for a disable out of `holders`.
pub(super) fn take_disable(holders: &mut Vec<Holder>) -> Option<Disabled> {
    let place = holders.iter().position(|it| it.fence == 0 && it.kind.id() == DISABLED)?;
    let Holder { since, ttl, label: reason, .. } = holders.remove(place);
    Some(Disabled { since, until: ttl.and_then(|ttl| since.checked_add(ttl.get()).ok()), reason })
}
