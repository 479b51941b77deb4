//! Keeping the fields of a file that the caller's type lacks, such as another account's token.

use std::collections::BTreeMap;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};

use super::formats::TOKEN_KEYS;

/// `new`, the JSON of a `T`, with the fields of `old` that a `T` drops. `None` if there are none.
pub(super) fn with_unknown_fields<T: Serialize + DeserializeOwned>(
    old: &[u8],
    new: &[u8],
) -> Option<Vec<u8>> {
    let through_type =
        |json: &[u8]| serde_json::to_value(serde_json::from_slice::<T>(json).ok()?).ok();
    let (known, meant) = (through_type(old)?, through_type(new)?);
    let (old, new) = (serde_json::from_slice(old).ok()?, serde_json::from_slice(new).ok()?);
    let merged = |keep: &mut dyn FnMut() -> bool| merge(old, &known, new, &meant, keep);
    let means_the_same =
        |json: &RawValue| through_type(json.get().as_bytes()).as_ref() == Some(&meant);

    let mut count = 0;
    let mut best = merged(&mut || {
        count += 1;
        true
    });
    // The type reads one of them after all, as under an alias. So each is tried by itself.
    if !means_the_same(&best) {
        let only = |kept: &[bool]| {
            let mut kept = kept.iter();
            merged(&mut || kept.next() == Some(&true))
        };
        let mut kept = vec![false; count];
        for index in 0..count {
            kept[index] = true;
            kept[index] = means_the_same(&only(&kept));
        }
        best = only(&kept);
    }
    (count > 0).then(|| best.get().into())
}

/// `known` is what the type sees of `old`, and `meant` what it sees of `new`. `keep` is asked about
/// each unknown field in turn. Values that are carried over stay as they were written.
fn merge(
    old: &RawValue,
    known: &Value,
    new: &RawValue,
    meant: &Value,
    keep: &mut dyn FnMut() -> bool,
) -> Box<RawValue> {
    let merged = match (known, meant) {
        (Value::Object(_), Value::Object(_)) => merge_objects(old, known, new, meant, keep),
        (Value::Array(known), Value::Array(meant)) => merge_arrays(old, known, new, meant, keep),
        _ => None,
    };
    merged.unwrap_or_else(|| new.to_owned())
}

fn merge_objects(
    old: &RawValue,
    known: &Value,
    new: &RawValue,
    meant: &Value,
    keep: &mut dyn FnMut() -> bool,
) -> Option<Box<RawValue>> {
    let old: BTreeMap<String, &RawValue> = serde_json::from_str(old.get()).ok()?;
    let mut new: BTreeMap<String, Box<RawValue>> = serde_json::from_str(new.get()).ok()?;
    let changed: Vec<_> =
        new.keys().filter(|key| known.get(key) != meant.get(key)).cloned().collect();
    // An expiry beside a token that the type does not touch is that token's.
    let has_other_token =
        TOKEN_KEYS.iter().any(|key| old.contains_key(*key) && !new.contains_key(*key))
            && changed.iter().all(|key| meant[key].is_object());
    for (key, old) in &old {
        match (new.get_mut(key), known.get(key)) {
            (Some(new), Some(known)) => *new = merge(old, known, new, &meant[key], keep),
            (None, None) if (has_other_token || !is_expiry_of(key, &changed)) && keep() => {
                new.insert(key.clone(), (*old).to_owned());
            }
            _ => {}
        }
    }
    to_raw_value(&new).ok()
}

/// An element succeeds the one that it equals, or else the one that it has taken the place of.
fn merge_arrays(
    old: &RawValue,
    known: &[Value],
    new: &RawValue,
    meant: &[Value],
    keep: &mut dyn FnMut() -> bool,
) -> Option<Box<RawValue>> {
    let old: Vec<&RawValue> = serde_json::from_str(old.get()).ok()?;
    let mut new: Vec<Box<RawValue>> = serde_json::from_str(new.get()).ok()?;
    for (index, (new, element)) in new.iter_mut().zip(meant).enumerate() {
        let here = known.get(index);
        let source = (here == Some(element))
            .then_some(index)
            .or_else(|| known.iter().position(|known| known == element))
            .or_else(|| here.filter(|here| !meant.contains(here)).map(|_| index));
        if let Some((old, known)) = source.and_then(|source| old.get(source).zip(known.get(source)))
        {
            *new = merge(old, known, new, element, keep);
        }
    }
    to_raw_value(&new).ok()
}

/// Whether `key` states the expiry of one of the `changed` fields beside it. `expires_at` is that
/// of any, `refresh_expires_in` that of `refresh_token`, and `registrationExpiresAt` that of neither.
fn is_expiry_of(key: &str, changed: &[String]) -> bool {
    let plain = |key: &str| key.to_lowercase().replace(['_', '-', '.'], "");
    let key = plain(key);
    let subject = match key.split_once("expir") {
        Some(("token" | "ext" | "extended", _)) => "",
        Some((subject, _)) => subject,
        None if ["exp", "ttl", "validuntil", "notafter", "leaseduration"].contains(&&*key) => "",
        None => return false,
    };
    changed.iter().any(|changed| plain(changed).starts_with(subject))
}
