//! The one migration, from format 1, which releases 0.1.0 and 0.2.0 wrote, to format 2.
//!
//! It rewrites JSON as it is read. The next change to the lease stores the result. Sweep journals, values,
//! logs and PostgreSQL's tables are the same in both formats.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::without_bom;

/// Format 1 stored a worker as having this many slots.
const WORKER_SLOTS: u32 = u32::MAX;

/// How long a holder under release 0.1.0 counts as alive after the heartbeat in its record.
const HEARTBEAT_SECONDS: u32 = 10;

fn parse(bytes: &[u8]) -> Option<Value> {
    serde_json::from_slice(without_bom(bytes)).ok().filter(|json: &Value| json["version"] == 1)
}

/// `None` unless `bytes` are a record of format 1.
pub(super) fn record(bytes: &[u8], ledger: &[u8]) -> Option<Vec<u8>> {
    let mut record = parse(bytes)?;
    let mut holders =
        record["holders"].as_array().filter(|all| all.iter().all(Value::is_object))?.clone();
    // A disable posed as a detached claim.
    if let Some(place) =
        holders.iter().position(|it| it["fence"] == 0 && it["tie"]["detached"]["id"] == "disabled")
    {
        let claim = holders.remove(place);
        let until = || {
            time(&claim["since"])?
                .checked_add(std::time::Duration::try_from_secs_f64(claim["ttl"].as_f64()?).ok()?)
                .ok()
        };
        record["holds"] =
            json!([{ "since": claim["since"], "until": until(), "reason": claim["label"] }]);
    }
    holders.iter_mut().for_each(holder);
    record["holders"] = holders.into();
    record["last_used"] = first([
        &record["last_hold"]["finished"],
        &record["last_run"]["finished"],
        &record["last_fresh"],
    ])
    .clone();
    record["ephemeral"] = if record["ephemeral"] == true { "always" } else { "never" }.into();
    record["account"] = account(&record, &parse(ledger).unwrap_or_default());
    record["version"] = 2.into();
    serde_json::to_vec(&record).ok()
}

/// `None` unless `bytes` are a ledger of format 1.
pub(super) fn ledger(bytes: &[u8]) -> Option<Vec<u8>> {
    serde_json::to_vec(&json!({ "version": 2, "account": account(&Value::Null, &parse(bytes)?) }))
        .ok()
}

/// `None` if a line of the history needs no change. Lines have no version.
pub(super) fn history_line(line: &str) -> Option<String> {
    let is_old =
        line.contains("exact_outcome") || line.contains(&format!("\"slots\":{WORKER_SLOTS}"));
    Some(run(&serde_json::from_str(is_old.then_some(line)?).ok()?).to_string())
}

fn first<const N: usize>(choices: [&Value; N]) -> &Value {
    choices.into_iter().find(|it| !it.is_null()).unwrap_or(&Value::Null)
}

fn time(value: &Value) -> Option<Timestamp> {
    value.as_str()?.parse().ok()
}

fn holder(holder: &mut Value) {
    if holder["mode"]["slots"] == WORKER_SLOTS {
        holder["mode"] = "worker".into();
    }
    // A slot's number was the end of the label.
    let label = holder["label"]
        .as_str()
        .filter(|_| holder["mode"]["slots"].is_u64())
        .unwrap_or_default()
        .to_owned();
    if let Some((own, slot)) = label.strip_suffix(']').and_then(|it| it.rsplit_once("[slot ")) {
        (holder["label"], holder["slot"]) =
            (json!(own.strip_suffix(' ')), json!(slot.parse::<u32>().ok()));
    }
    // A job's result was recorded only after its hook.
    if let Some(it) = holder.pointer_mut("/tie/job/in_hook") {
        *it = false.into();
    }
    if holder["heartbeat"].is_object() && holder["lease_timeout"].is_null() {
        holder["lease_timeout"] = HEARTBEAT_SECONDS.into();
    }
}

fn run(old: &Value) -> Value {
    let mut run = if old.is_object() { old.clone() } else { return Value::Null };
    run["outcome"] = first([&old["exact_outcome"], &old["outcome"]]).clone();
    holder(&mut run);
    run
}

fn account(record: &Value, ledger: &Value) -> Value {
    // Release 0.1.0 kept no scheduled results, and put every sweep in the ledger, with a schedule or without.
    let has_own_results = record["scheduled"].is_object();
    let is_scheduled = has_own_results || (ledger["last"].is_object() && record["sweep"].is_null());
    let results = if has_own_results { &record["scheduled"] } else { record };
    let (counted, last) = (run(&results["last_run"]), run(&record["last_run"]));
    let has_failed =
        ["failed", "killed", "expired", "crashed"].iter().any(|it| counted["outcome"] == *it);
    let has_result = (has_failed || counted["outcome"] == "succeeded" || counted["outcome"] == "partial")
        // That release took a reader for a job.
        && (has_own_results || counted["mode"] != "shared");
    let result = if has_result { counted } else { Value::Null };
    let recorded =
        if has_own_results || !is_scheduled { &results["last_success"] } else { &Value::Null };
    let is_synced = ledger["last"].is_object()
        && ledger["last"]["fence"].as_u64() >= recorded["fence"].as_u64();
    let mut success = if is_synced { &ledger["last"] } else { recorded }.clone();
    let mut boots = ledger["boots"].as_array().cloned().unwrap_or_default();
    if success.is_object() {
        let is_result = result["fence"] == success["fence"];
        success["finished"] =
            if is_result { &result["finished"] } else { &success["started"] }.clone();
        success["took"] = first([&results["usual_duration"], &json!(0)]).clone();
        success["is_scheduled"] = (is_synced || has_own_results).into();
        boots.extend(
            Some(success["boot"].clone()).filter(|it| has_own_results && !boots.contains(it)),
        );
    }
    if is_synced {
        (success["key"], success["host"]) = (ledger["key"].clone(), ledger["host"].clone());
        success["delay"] = first([&ledger["delay"], &json!(0)]).clone();
        success["owns_path"] = ledger["key"].is_object().into();
    }
    let unreported = record["unreported"].as_array().into_iter().flatten();
    // Whether their jobs had a failure hook was not kept.
    let owed = unreported
        .map(|it| json!({ "fence": it["fence"], "outcome": it["outcome"], "had_hook": true }));
    let is_mended = time(&results["last_fresh"]) >= time(&result["finished"])
        // A power cut may have kept a success from the record.
        || (record["last_run"]["fence"].as_u64() < success["fence"].as_u64());
    json!({
        "serial": 1,
        "terms": terms(&record["terms"], &ledger["terms"]),
        "is_scheduled": is_scheduled,
        "is_failing": has_failed && !is_mended,
        "later": Some(&last).filter(|it| it["fence"] != result["fence"] && it["mode"] != "shared"),
        "result": result,
        "success": success,
        "fresh": results["last_fresh"],
        "boots": boots,
        "unfinished": ledger["unfinished"],
        "attempt": record["attempt"],
        "owed": owed.collect::<Vec<_>>(),
    })
}

fn terms(recorded: &Value, synced: &Value) -> Value {
    let is_scheduled = recorded["every"].is_string() || recorded["has_key"] == true;
    let mut terms = if is_scheduled { recorded } else { first([synced, recorded]) }.clone();
    if terms.is_object() {
        terms["given"] = terms["since"].clone();
        // Any change of terms moved their date, even one to summer time.
        if terms["every"] == synced["every"]
            && time(&synced["since"]).is_some_and(|it| Some(it) < time(&terms["since"]))
        {
            terms["since"] = synced["since"].clone();
        }
    }
    terms
}

#[cfg(test)]
mod tests;
