//! The tables, and every statement. They keep and lock bytes, and decide nothing.

use std::collections::BTreeSet;

use jiff::Timestamp;
use postgres::error::SqlState;
use postgres::types::Type;
use postgres::{Client, Row, SimpleQueryMessage};
use uuid::Uuid;

use super::address::Address;
use super::link::Fault;
use crate::core::{FORMAT_VERSION, Name, Now};
use crate::error::Error;
use crate::store::{Blob, Stored};

/// Where every change to a record is announced, with the lease's name.
pub(super) const CHANGES: &str = "tenure_changes";

/// How many runs of each lease are kept, at the least.
const KEPT_RUNS: i64 = 500;

/// The lock keeps `IF NOT EXISTS` from racing with itself when many start at once.
const TABLES: &str = "
    SET LOCAL lock_timeout = 0;
    SELECT pg_advisory_xact_lock(1952804469, 1);
    CREATE TABLE IF NOT EXISTS tenure_schema (version bigint PRIMARY KEY);
    CREATE TABLE IF NOT EXISTS tenure_leases (
        name text PRIMARY KEY,
        record text NOT NULL DEFAULT '',
        damaged text,
        repaired bigint,
        value bytea,
        value_obtained bigint
    );
    CREATE TABLE IF NOT EXISTS tenure_logs (
        name text REFERENCES tenure_leases ON DELETE CASCADE,
        kind text,
        position bigserial,
        bytes bytea NOT NULL,
        PRIMARY KEY (name, kind, position)
    );
    CREATE TABLE IF NOT EXISTS tenure_receipts (
        name text REFERENCES tenure_leases ON DELETE CASCADE,
        link text,
        serial bigint NOT NULL,
        written timestamptz NOT NULL,
        PRIMARY KEY (name, link)
    );
    CREATE INDEX IF NOT EXISTS tenure_receipts_by_age ON tenure_receipts (name, written);";

/// The server's clock. It is read outside the subquery that locks, and so after any wait.
const CLOCK: &str = "(extract(epoch FROM clock_timestamp()) * 1000000)::bigint";

/// The channel on which the participants of the hub `key` are rung.
pub(super) fn channel(key: u64) -> String {
    format!("tenure_{key:x}")
}

/// Connects as part of the hub `key`, and creates the tables on first use.
pub(super) fn connect(address: &Address, key: u64) -> Result<Client, Fault> {
    let mut client = address.config.connect(address.tls.0.clone())?;
    // A client that stalls with a row locked is cut off in time for others' heartbeats, and one that
    // vanishes in the middle of a message by the keepalives. A grant that a crash of the server
    // could take back would let in a second holder.
    let greeting = format!(
        "SET statement_timeout = '10s'; SET lock_timeout = '3s'; SET idle_in_transaction_session_timeout = '3s';
         SET tcp_keepalives_idle = 3; SET tcp_keepalives_interval = 1; SET tcp_keepalives_count = 3;
         SET tcp_user_timeout = 6000;
         SET default_transaction_isolation = 'read committed';
         SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off';
         SELECT pg_advisory_lock_shared(({})::bigint); LISTEN {};
         SELECT max(version) AS version FROM tenure_schema",
        key.cast_signed(),
        channel(key)
    );
    let answers = match client.simple_query(&greeting) {
        Err(error) if error.code() == Some(&SqlState::UNDEFINED_TABLE) => {
            client.batch_execute(&format!("{TABLES} INSERT INTO tenure_schema VALUES ({FORMAT_VERSION}) ON CONFLICT DO NOTHING"))?;
            client.simple_query(&greeting)?
        }
        answers => answers?,
    };
    let version = answers.iter().find_map(|answer| match answer {
        SimpleQueryMessage::Row(row) => row.try_get("version").ok()??.parse().ok(),
        _ => None,
    });
    match version.filter(|version| *version > FORMAT_VERSION) {
        Some(version) => {
            Err(Error::newer_format(format_args!("the store {}", address.shown), version).into())
        }
        None => Ok(client),
    }
}

/// A lease's row.
pub(super) struct LeaseRow {
    /// `None` if there is no row.
    pub record: Option<String>,
    /// When a damaged record was last replaced.
    pub repaired: Option<i64>,
    pub now: Now,
}

fn lease_row(client: &mut Client, name: &Name, locking: &str) -> Result<LeaseRow, Fault> {
    let query = format!(
        "SELECT record, repaired, {CLOCK} FROM (SELECT) one
         LEFT JOIN (SELECT record, repaired FROM tenure_leases WHERE name = $1 {locking}) lease ON true"
    );
    let row = client.query_typed_one(&query, &[(&name.as_str(), Type::TEXT)])?;
    let micros = row.try_get(2)?;
    let now =
        Now::new(Timestamp::from_microsecond(micros).unwrap_or_default(), Uuid::nil(), micros);
    Ok(LeaseRow { record: row.try_get(0)?, repaired: row.try_get(1)?, now })
}

pub(super) fn glance(client: &mut Client, name: &Name) -> Result<LeaseRow, Fault> {
    lease_row(client, name, "")
}

/// Begins a transaction, and locks the lease's row after creating it if need be.
pub(super) fn lock(client: &mut Client, name: &Name) -> Result<LeaseRow, Fault> {
    client.batch_execute("BEGIN")?;
    loop {
        let row = lease_row(client, name, "FOR UPDATE")?;
        if row.record.is_some() {
            return Ok(row);
        }
        client.execute_typed(
            "INSERT INTO tenure_leases (name) VALUES ($1) ON CONFLICT DO NOTHING",
            &[(&name.as_str(), Type::TEXT)],
        )?;
    }
}

/// The hubs that have a connection now.
pub(super) fn present(client: &mut Client) -> Result<BTreeSet<u64>, Fault> {
    let query = "SELECT classid::bigint << 32 | objid::bigint FROM pg_locks WHERE locktype = 'advisory' AND objsubid = 1";
    client
        .query_typed(query, &[])?
        .iter()
        .map(|row| Ok(row.try_get::<_, i64>(0)?.cast_unsigned()))
        .collect()
}

pub(super) fn names(client: &mut Client) -> Result<Vec<Name>, Fault> {
    let rows = client.query_typed("SELECT name FROM tenure_leases", &[])?;
    Ok(rows.iter().filter_map(|row| Name::new(row.try_get(0).ok()?).ok()).collect())
}

fn kind(blob: Blob) -> &'static str {
    match blob {
        Blob::Ledger => "success",
        Blob::History => "history",
        Blob::Journal => "sweep",
    }
}

pub(super) fn read(client: &mut Client, name: &Name, blob: Blob) -> Result<Vec<u8>, Fault> {
    let query = "SELECT coalesce(string_agg(bytes, '' ORDER BY position), '') FROM tenure_logs WHERE name = $1 AND kind = $2";
    Ok(client
        .query_typed_one(query, &[(&name.as_str(), Type::TEXT), (&kind(blob), Type::TEXT)])?
        .try_get(0)?)
}

pub(super) fn value(client: &mut Client, name: &Name) -> Result<Option<Stored>, Fault> {
    let query =
        "SELECT value, value_obtained FROM tenure_leases WHERE name = $1 AND value IS NOT NULL";
    let stored = |row: Row| {
        let obtained =
            Timestamp::from_nanosecond(row.try_get::<_, i64>(1)?.into()).unwrap_or_default();
        Ok(Stored { bytes: row.try_get(0)?, obtained })
    };
    client.query_typed_opt(query, &[(&name.as_str(), Type::TEXT)])?.map(stored).transpose()
}

/// Names one commit, so that if its reply is lost the next try can see whether it went through.
#[derive(Clone, Copy)]
pub(super) struct Receipt {
    pub link: Uuid,
    pub serial: i64,
}

/// Called with the row locked, so that the commit in doubt has ended one way or the other.
pub(super) fn has_receipt(
    client: &mut Client,
    name: &Name,
    receipt: Receipt,
) -> Result<bool, Fault> {
    let query = "SELECT FROM tenure_receipts WHERE name = $1 AND link = $2 AND serial = $3";
    let found = client.query_typed_opt(
        query,
        &[
            (&name.as_str(), Type::TEXT),
            (&receipt.link.to_string(), Type::TEXT),
            (&receipt.serial, Type::INT8),
        ],
    )?;
    Ok(found.is_some())
}

/// One change to a locked lease, besides its record.
pub(super) enum Edit {
    Append(Blob, Vec<u8>),
    Clear(Blob),
    TrimHistory,
    Value(Stored),
    /// Keep the damaged record, and note when it was replaced.
    Repair(i64),
}

/// All that a transaction writes.
pub(super) enum Commit {
    Erase,
    Write {
        record: String,
        edits: Vec<Edit>,
        /// Each channel to notify, with its payload.
        notes: Vec<(String, String)>,
        receipt: Receipt,
    },
}

pub(super) fn commit(client: &mut Client, name: &Name, commit: &Commit) -> Result<(), Fault> {
    let name = (&name.as_str() as _, Type::TEXT);
    let Commit::Write { record, edits, notes, receipt } = commit else {
        client.execute_typed(
            "WITH gone AS (DELETE FROM tenure_leases WHERE name = $1) SELECT pg_notify($2, $1)",
            &[name, (&CHANGES, Type::TEXT)],
        )?;
        return Ok(client.batch_execute("COMMIT")?);
    };
    for edit in edits {
        let name = name.clone();
        match edit {
            Edit::Append(blob, bytes) => client.execute_typed("INSERT INTO tenure_logs (name, kind, bytes) VALUES ($1, $2, $3)", &[name, (&kind(*blob), Type::TEXT), (bytes, Type::BYTEA)]),
            Edit::Clear(blob) => client.execute_typed("DELETE FROM tenure_logs WHERE name = $1 AND kind = $2", &[name, (&kind(*blob), Type::TEXT)]),
            Edit::TrimHistory => client.execute_typed(
                "DELETE FROM tenure_logs WHERE name = $1 AND kind = $2 AND position <= (
                     SELECT position FROM tenure_logs WHERE name = $1 AND kind = $2 ORDER BY position DESC OFFSET $3 LIMIT 1)",
                &[name, (&kind(Blob::History), Type::TEXT), (&KEPT_RUNS, Type::INT8)],
            ),
            Edit::Value(Stored { bytes, obtained }) => client.execute_typed(
                "UPDATE tenure_leases SET value = $2, value_obtained = $3 WHERE name = $1",
                &[name, (bytes, Type::BYTEA), (&i64::try_from(obtained.as_nanosecond()).unwrap_or(0), Type::INT8)],
            ),
            Edit::Repair(now) => client.execute_typed("UPDATE tenure_leases SET damaged = record, repaired = $2 WHERE name = $1", &[name, (now, Type::INT8)]),
        }?;
    }
    let (channels, payloads): (Vec<_>, Vec<_>) =
        notes.iter().map(|(channel, payload)| (channel, payload)).unzip();
    client.execute_typed(
        "WITH lease AS (UPDATE tenure_leases SET record = $2 WHERE name = $1),
              stale AS (DELETE FROM tenure_receipts WHERE name = $1 AND written < now() - interval '10 min' AND link <> $3),
              receipt AS (INSERT INTO tenure_receipts VALUES ($1, $3, $4, now())
                          ON CONFLICT (name, link) DO UPDATE SET serial = $4, written = now())
         SELECT pg_notify(channel, payload) FROM unnest($5, $6) AS note (channel, payload)",
        &[name, (record, Type::TEXT), (&receipt.link.to_string(), Type::TEXT), (&receipt.serial, Type::INT8), (&channels, Type::TEXT_ARRAY), (&payloads, Type::TEXT_ARRAY)],
    )?;
    Ok(client.batch_execute("COMMIT")?)
}
