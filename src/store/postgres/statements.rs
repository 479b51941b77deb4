//! The statements that read and write leases. They keep bytes, and decide nothing.
//!
//! Each is a transaction by itself, takes one round trip, and can be sent twice without harm.

use std::ops::Range;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use tokio_postgres::types::{ToSql, Type};

use super::connection::Connection;
use super::fault::Fault;
use super::row::{Row, micros, server_time};
use crate::core::{Heartbeat, Name, Token};
use crate::path::Stored;
use crate::store::Blob;

/// Where every change to a record is announced, with the lease's name.
pub(super) const CHANGES: &str = "tenure_changes";

/// How many runs of each lease are kept, at the least.
const KEPT_RUNS: u32 = 500;

const CLOCK: &str = "(extract(epoch FROM clock_timestamp()) * 1000000)::bigint";

/// `xmin` is the transaction that last wrote a row. A standby that takes over may use one again.
const VERSION: &str = "lease.xmin || encode(sha256(textsend(lease.record)), 'base64')";

const FLOOR: &str = "coalesce((SELECT value FROM tenure_counters WHERE name = 'fence'), 0)";

type Parameter = (Box<dyn ToSql + Send + Sync>, Type);
type Columns = tokio_postgres::Row;
type Parsed<T> = Result<T, tokio_postgres::Error>;

/// A statement whose answer is a `T`.
pub(super) struct Statement<T> {
    sql: String,
    parameters: Vec<Parameter>,
    pub is_read_only: bool,
    /// The tables are created for it, if there are none.
    pub sets_up: bool,
    /// Is given the answer's rows, and when the statement was sent.
    parse: fn(&[Columns], Instant) -> Parsed<T>,
}

impl<T> Statement<T> {
    pub fn new(sql: impl Into<String>, parse: fn(&[Columns], Instant) -> Parsed<T>) -> Self {
        Self { sql: sql.into(), parameters: Vec::new(), is_read_only: true, sets_up: true, parse }
    }

    pub fn writing(self) -> Self {
        Self { is_read_only: false, ..self }
    }

    /// Adds the next parameter.
    pub fn with(mut self, kind: Type, value: impl ToSql + Send + Sync + 'static) -> Self {
        self.parameters.push((Box::new(value), kind));
        self
    }

    pub fn with_name(self, name: &Name) -> Self {
        self.with(Type::TEXT, name.as_str().to_owned())
    }

    /// [`Statement::run`] on a connection that may send it again and again.
    pub async fn run_often(&self, connection: &Connection) -> Result<T, Fault> {
        let Connection { driver, prepared, .. } = connection;
        let types: Vec<_> = self.parameters.iter().map(|(_, kind)| kind.clone()).collect();
        let Some(statement) = prepared.get(driver, &self.sql, &types).await? else {
            return self.run(driver).await;
        };
        let values = self.parameters.iter().map(|(value, _)| &**value as _);
        let (values, sent): (Vec<&(dyn ToSql + Sync)>, _) = (values.collect(), Instant::now());
        Ok((self.parse)(&driver.query(&statement, &values).await?, sent)?)
    }

    pub async fn run(&self, driver: &tokio_postgres::Client) -> Result<T, Fault> {
        let parameters = self.parameters.iter();
        let parameters: Vec<(&(dyn ToSql + Sync), _)> =
            parameters.map(|(value, kind)| (&**value as _, kind.clone())).collect();
        let sent = Instant::now();
        Ok((self.parse)(&driver.query_typed(&self.sql, &parameters).await?, sent)?)
    }
}

/// Selects a [`Row`] and then `more` for each name in `wanted`, a table of that name.
fn select_rows(wanted: &str, more: &str) -> String {
    let ledger = select_blob(Blob::Ledger, "wanted.name");
    format!(
        r#"SELECT coalesce(lease.record, ''), {VERSION}, ({ledger}), {CLOCK}, heard.*,
               CASE WHEN strpos(lease.record, '"waiters":[]') > 0 THEN '{{}}' ELSE ARRAY(
                   SELECT classid::bigint << 32 | objid::bigint FROM pg_locks
                   WHERE locktype = 'advisory' AND objsubid = 1) END,
               {FLOOR}
               {more}
           FROM {wanted} LEFT JOIN tenure_leases lease USING (name), LATERAL (
               SELECT array_agg(token::text), array_agg(received), array_agg(timeout), array_agg(is_holder)
               FROM tenure_heartbeats WHERE name = wanted.name) heard"#
    )
}

/// The table `wanted` for the one lease that is named by `$1`.
const THE_LEASE: &str = "(SELECT $1 AS name) wanted";

/// The index of the first column after those of a [`Row`].
const MORE: usize = 10;

fn parse_row(columns: &Columns, sent: Instant) -> Parsed<Row> {
    let numbers =
        |index| columns.try_get::<_, Option<Vec<i64>>>(index).map(Option::unwrap_or_default);
    let tokens: Option<Vec<&str>> = columns.try_get(4)?;
    let kinds: Option<Vec<bool>> = columns.try_get(7)?;
    let heard = numbers(5)?.into_iter().zip(numbers(6)?).map(|(received, timeout)| Heartbeat {
        received: server_time(received).steady,
        timeout: Duration::from_micros(timeout.unsigned_abs()),
    });
    let heartbeats = tokens.into_iter().flatten().zip(heard.zip(kinds.unwrap_or_default()));
    Ok(Row {
        text: columns.try_get(0)?,
        version: columns.try_get(1)?,
        ledger: columns.try_get(2)?,
        clock: columns.try_get(3)?,
        floor: columns.try_get(9)?,
        heartbeats: heartbeats.filter_map(|(id, last)| Some((id.parse().ok()?, last))).collect(),
        connected: numbers(8)?.into_iter().map(i64::cast_unsigned).collect(),
        sent,
        received: Instant::now(),
    })
}

fn kind(blob: Blob) -> &'static str {
    match blob {
        Blob::Ledger => "success",
        Blob::History => "history",
        Blob::Journal => "sweep",
    }
}

fn select_blob(blob: Blob, name: &str) -> String {
    format!(
        "SELECT coalesce(string_agg(bytes, '' ORDER BY position), '') FROM tenure_logs WHERE name = {name} AND kind = '{}'",
        kind(blob)
    )
}

pub(super) fn row(name: &Name) -> Statement<Row> {
    Statement::new(select_rows(THE_LEASE, ""), |rows, sent| parse_row(&rows[0], sent))
        .with_name(name)
}

/// A lease, with its journal after `position` and the position of that journal's end. Whoever adds
/// to a journal has the lease's row locked, so positions rise in the order of commits.
pub(super) fn row_and_journal(name: &Name, position: u64) -> Statement<(Row, (Vec<u8>, u64))> {
    let news = format!(
        "FROM tenure_logs WHERE name = $1 AND kind = '{}' AND position > $2",
        kind(Blob::Journal)
    );
    let more = format!(
        ", (SELECT coalesce(string_agg(bytes, '' ORDER BY position), '') {news}),
         (SELECT coalesce(max(position), $2) {news})"
    );
    let parse = |rows: &[Columns], sent| {
        let end = rows[0].try_get::<_, i64>(MORE + 1)?.cast_unsigned();
        Ok((parse_row(&rows[0], sent)?, (rows[0].try_get(MORE)?, end)))
    };
    Statement::new(select_rows(THE_LEASE, &more), parse)
        .with_name(name)
        .with(Type::INT8, position.cast_signed())
}

pub(super) fn history(name: &Name) -> Statement<Vec<u8>> {
    Statement::new(select_blob(Blob::History, "$1"), |rows, _| rows[0].try_get(0)).with_name(name)
}

pub(super) fn value(name: &Name) -> Statement<Option<Stored>> {
    fn stored(columns: &Columns) -> Parsed<Stored> {
        let obtained = Timestamp::from_nanosecond(columns.try_get::<_, i64>(1)?.into());
        Ok(Stored {
            bytes: columns.try_get(0)?,
            obtained: obtained.unwrap_or_default(),
            is_dated_by_file: false,
        })
    }
    let sql =
        "SELECT value, value_obtained FROM tenure_leases WHERE name = $1 AND value IS NOT NULL";
    Statement::new(sql, |rows, _| rows.first().map(stored).transpose()).with_name(name)
}

/// Whether the lease has nothing but its record and its history.
pub(super) fn is_bare(name: &Name) -> Statement<bool> {
    let sql = "SELECT NOT EXISTS (SELECT FROM tenure_logs WHERE name = $1 AND kind <> $2)
        AND NOT EXISTS (SELECT FROM tenure_leases WHERE name = $1 AND value IS NOT NULL)";
    let statement = Statement::new(sql, |rows, _| rows[0].try_get(0));
    statement.with_name(name).with(Type::TEXT, kind(Blob::History))
}

pub(super) fn names() -> Statement<Vec<Name>> {
    Statement::new("SELECT name FROM tenure_leases", |rows, _| {
        Ok(rows.iter().filter_map(|row| Name::new(row.try_get(0).ok()?).ok()).collect())
    })
}

pub(super) fn listen_for_changes() -> Statement<()> {
    Statement::new(format!("LISTEN {CHANGES}"), |_, _| Ok(()))
}

/// Records a heartbeat for each name, token, kind and timeout that `select` gives.
fn insert_heartbeats(select: &str) -> String {
    format!(
        "INSERT INTO tenure_heartbeats (name, token, is_holder, timeout, received)
         SELECT *, {CLOCK} FROM ({select}) beat ON CONFLICT (name, token) DO UPDATE
         SET (is_holder, timeout, received) = (excluded.is_holder, excluded.timeout, excluded.received)
         WHERE excluded.is_holder OR NOT tenure_heartbeats.is_holder"
    )
}

/// One heartbeat for all of a process's claims. The answer is the lease of each, in their order.
pub(super) fn heartbeat(claims: &[(Token, Name)], timeout: Duration) -> Statement<Vec<Row>> {
    let wanted = "unnest($1, $2) WITH ORDINALITY wanted (name, token, place)";
    let insert = insert_heartbeats(&format!("SELECT name, token::uuid, true, $3 FROM {wanted}"));
    let sql = format!("WITH beat AS ({insert}) {} ORDER BY place", select_rows(wanted, ""));
    let (tokens, names): (Vec<_>, Vec<_>) =
        claims.iter().map(|(token, name)| (token.to_string(), name.as_str().to_owned())).unzip();
    Statement::new(sql, |rows, sent| rows.iter().map(|row| parse_row(row, sent)).collect())
        .with(Type::TEXT_ARRAY, names)
        .with(Type::TEXT_ARRAY, tokens)
        .with(Type::INT8, micros(timeout))
        .writing()
}

/// Has a waiter count as alive for `timeout` without a connection, or with `None` no longer.
pub(super) fn waiter_heartbeat(
    name: &Name,
    token: Token,
    timeout: Option<Duration>,
) -> Statement<()> {
    let sql = match timeout {
        Some(_) => insert_heartbeats("SELECT $1, $2::uuid, false, $3"),
        None => {
            "DELETE FROM tenure_heartbeats WHERE name = $1 AND token = $2::uuid AND NOT is_holder"
                .into()
        }
    };
    Statement::new(sql, |_, _| Ok(()))
        .with_name(name)
        .with(Type::TEXT, token.to_string())
        .with(Type::INT8, timeout.map(micros))
        .writing()
}

/// A change to one lease, which is made whole or not at all.
#[derive(Default)]
pub(super) struct Update {
    /// The version that it was decided on, and when by the server's clock it may be made.
    pub version: Option<String>,
    pub window: Range<i64>,
    /// A sender and a number, by which a second try knows that the first went through.
    pub receipt: (String, i64),
    /// The sender's `lease_timeout`.
    pub timeout: Duration,
    /// `None` deletes the lease.
    pub record: Option<String>,
    /// For a deletion, the lease's last fence. For a new lease, the highest that any lease may have
    /// had when it was deleted.
    pub floor: i64,
    /// The old record was damaged, and is to be kept.
    pub is_repair: bool,
    pub value: Option<(Vec<u8>, Timestamp)>,
    pub cleared: Vec<Blob>,
    pub appended: Vec<(Blob, Vec<u8>)>,
    pub trims_history: bool,
    /// A holder whose first heartbeat this is.
    pub granted: Option<Token>,
    /// Participants whose heartbeats can go.
    pub gone: Vec<Token>,
    /// Each channel to notify, with its payload.
    pub notifications: Vec<(String, String)>,
}

pub(super) enum Outcome {
    /// With the lease's new version, which is not known if it was an earlier try that went through.
    Done(Option<String>),
    /// The lease has changed or the window has passed, so no try can go through any more.
    Outdated,
    /// Someone has the row locked. That may be an earlier try.
    Locked,
}

/// Compares and sets. The row in the answer is from just before.
pub(super) fn update(name: &Name, update: &Update) -> Statement<(Outcome, Row)> {
    let (history, first_heartbeat) =
        (kind(Blob::History), "SELECT $1, $16::uuid, true, $7 FROM saved WHERE $16 IS NOT NULL");
    let changes = format!(
        "locked AS (
             SELECT FROM tenure_leases lease WHERE name = $1 AND {VERSION} = $2 FOR UPDATE SKIP LOCKED),
         timely AS (
             SELECT CASE WHEN $2 IS NULL OR EXISTS (SELECT FROM locked)
                 THEN {CLOCK} BETWEEN $3 AND $4 AND ($2 IS NOT NULL OR $8 IS NULL OR {FLOOR} <= $20) END AS yes),
         erased AS (
             DELETE FROM tenure_leases USING timely WHERE yes AND $8 IS NULL AND name = $1 AND $2 IS NOT NULL),
         raised AS (
             INSERT INTO tenure_counters SELECT 'fence', $20 FROM timely WHERE yes AND $8 IS NULL
             ON CONFLICT (name) DO UPDATE SET value = greatest(tenure_counters.value, $20)),
         saved AS (
             INSERT INTO tenure_leases AS lease (name, record, value, value_obtained)
             SELECT $1, $8, $10, $11 FROM timely WHERE yes AND $8 IS NOT NULL
             ON CONFLICT (name) DO UPDATE SET record = $8,
                 damaged = CASE WHEN $9 THEN lease.record ELSE lease.damaged END,
                 value = nullif(coalesce($10, lease.value), ''), value_obtained = coalesce($11, lease.value_obtained)
             WHERE $2 IS NOT NULL RETURNING {VERSION} AS version),
         done AS (SELECT version FROM saved UNION ALL SELECT '' FROM timely WHERE yes AND $8 IS NULL),
         cleared AS (DELETE FROM tenure_logs USING saved WHERE name = $1 AND kind = ANY ($12)),
         appended AS (
             INSERT INTO tenure_logs (name, kind, bytes)
             SELECT $1, kind, bytes FROM saved, unnest($13, $14) AS log (kind, bytes)),
         trimmed AS (
             DELETE FROM tenure_logs USING saved WHERE $15 AND name = $1 AND kind = '{history}' AND position <= (
                 SELECT position FROM tenure_logs WHERE name = $1 AND kind = '{history}'
                 ORDER BY position DESC OFFSET {KEPT_RUNS} - 1 LIMIT 1)),
         granted AS ({}),
         gone AS (DELETE FROM tenure_heartbeats USING done WHERE name = $1 AND token = ANY ($17::uuid[])),
         receipt AS (
             INSERT INTO tenure_receipts SELECT $1, $5, $6, now() + $7 * interval '1 microsecond' FROM saved
             ON CONFLICT (name, link) DO UPDATE SET (serial, written) = (excluded.serial, excluded.written)),
         expired AS (
             DELETE FROM tenure_receipts USING saved
             WHERE name = $1 AND link <> $5 AND written < now() - interval '10 min')",
        insert_heartbeats(first_heartbeat)
    );
    let outcome = format!(
        ", (SELECT version FROM done),
         EXISTS (SELECT FROM tenure_receipts WHERE (name, link, serial) = ($1, $5, $6)),
         (SELECT yes FROM timely) IS NULL AND {VERSION} IS NOT DISTINCT FROM $2,
         (SELECT count(pg_notify(channel, payload)) FROM done, unnest($18, $19) AS note (channel, payload))"
    );
    let parse = |rows: &[Columns], sent| {
        let columns = &rows[0];
        let outcome = match columns.try_get(MORE)? {
            Some(version) => Outcome::Done(Some(version)),
            None if columns.try_get(MORE + 1)? => Outcome::Done(None),
            None if columns.try_get(MORE + 2)? => Outcome::Locked,
            None => Outcome::Outdated,
        };
        Ok((outcome, parse_row(columns, sent)?))
    };
    let (value, obtained) = update.value.clone().unzip();
    let (kinds, bytes): (Vec<_>, Vec<_>) =
        update.appended.iter().map(|(blob, bytes)| (kind(*blob), bytes.clone())).unzip();
    let (channels, payloads): (Vec<_>, Vec<_>) = update.notifications.iter().cloned().unzip();
    Statement::new(format!("WITH {changes} {}", select_rows(THE_LEASE, &outcome)), parse)
        .with_name(name)
        .with(Type::TEXT, update.version.clone()) // $2
        .with(Type::INT8, update.window.start) // $3
        .with(Type::INT8, update.window.end) // $4
        .with(Type::TEXT, update.receipt.0.clone()) // $5
        .with(Type::INT8, update.receipt.1) // $6
        .with(Type::INT8, micros(update.timeout)) // $7
        .with(Type::TEXT, update.record.clone()) // $8
        .with(Type::BOOL, update.is_repair) // $9
        .with(Type::BYTEA, value) // $10
        .with(Type::INT8, obtained.map(|at| i64::try_from(at.as_nanosecond()).unwrap_or(0))) // $11
        .with(Type::TEXT_ARRAY, Vec::from_iter(update.cleared.iter().copied().map(kind))) // $12
        .with(Type::TEXT_ARRAY, kinds) // $13
        .with(Type::BYTEA_ARRAY, bytes) // $14
        .with(Type::BOOL, update.trims_history) // $15
        .with(Type::TEXT, update.granted.map(|token| token.to_string())) // $16
        .with(Type::TEXT_ARRAY, Vec::from_iter(update.gone.iter().map(Token::to_string))) // $17
        .with(Type::TEXT_ARRAY, channels) // $18
        .with(Type::TEXT_ARRAY, payloads) // $19
        .with(Type::INT8, update.floor) // $20
        .writing()
}
