//! The statements that read and write leases. They keep bytes, and decide nothing.
//!
//! Each is a transaction by itself, takes one round trip, and can be sent twice without harm. None is prepared,
//! since the next may run in another session.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use futures_util::future::join3;
use jiff::Timestamp;
use tokio_postgres::types::{ToSql, Type};

use super::address::Address;
use super::fault::Fault;
use super::row::{Row, micros, server_time};
use super::schema;
use crate::core::{Heartbeat, Name, Token};
use crate::path::Stored;
use crate::store::Blob;

/// Where every change to a record is announced, with the lease's name.
pub(super) const CHANGES: &str = "tenure_changes";

pub(super) const CLOCK: &str = "(extract(epoch FROM clock_timestamp()) * 1000000)::bigint";

/// `xmin` is the transaction that last wrote a row. A standby that takes over may use one again.
pub(super) const VERSION: &str = "lease.xmin || encode(sha256(textsend(lease.record)), 'base64')";

pub(super) const FLOOR: &str =
    "coalesce((SELECT value FROM tenure_counters WHERE name = 'fence'), 0)";

type Parameter = (Box<dyn ToSql + Send + Sync>, Type);
pub(super) type Columns = tokio_postgres::Row;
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

    /// Adds an array, with the `part` of each item.
    pub fn with_each<I, P: ToSql + Send + Sync + 'static>(
        self,
        kind: Type,
        items: &[I],
        part: fn(&I) -> P,
    ) -> Self {
        self.with(kind, items.iter().map(part).collect::<Vec<_>>())
    }

    pub fn with_name(self, name: &Name) -> Self {
        self.with(Type::TEXT, name.as_str().to_owned())
    }

    /// Runs it in a transaction that has our settings. All three messages are queued in one poll, so they
    /// travel together, and nothing else that this thread sends comes between them.
    pub async fn run(
        &self,
        driver: &tokio_postgres::Client,
        address: &Address,
    ) -> Result<T, Fault> {
        let parameters = self.parameters.iter();
        let parameters: Vec<(&(dyn ToSql + Sync), _)> =
            parameters.map(|(value, kind)| (&**value as _, kind.clone())).collect();
        let (begin, sent) = (schema::begin(address), Instant::now());
        let (begun, rows, committed) = join3(
            driver.batch_execute(&begin),
            driver.query_typed(&self.sql, &parameters),
            driver.batch_execute("COMMIT"),
        )
        .await;
        let rows = begun.and(rows)?;
        committed?;
        Ok((self.parse)(&rows, sent)?)
    }
}

/// Selects a [`Row`] and then `more` for each name in `wanted`, a table of that name.
pub(super) fn select_rows(wanted: &str, more: &str) -> String {
    let ledger = select_blob(Blob::Ledger, "wanted.name");
    format!(
        "SELECT coalesce(lease.record, ''), {VERSION}, ({ledger}), {CLOCK}, heard.*, {FLOOR} {more}
        FROM {wanted} LEFT JOIN tenure_leases lease USING (name), LATERAL (
               SELECT array_agg(token::text), array_agg(received), array_agg(timeout), array_agg(is_holder)
               FROM tenure_heartbeats WHERE name = wanted.name) heard"
    )
}

/// The table `wanted` for the one lease that is named by `$1`.
pub(super) const THE_LEASE: &str = "(SELECT $1 AS name) wanted";

/// The index of the first column after those of a [`Row`].
pub(super) const MORE: usize = 9;

pub(super) fn parse_row(columns: &Columns, sent: Instant) -> Parsed<Row> {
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
        floor: columns.try_get(8)?,
        heartbeats: heartbeats.filter_map(|(id, last)| Some((id.parse().ok()?, last))).collect(),
        sent,
        received: Instant::now(),
    })
}

pub(super) fn kind(blob: Blob) -> &'static str {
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

/// Every lease, or `only` one, with a number that differs after each change to it.
pub(super) fn leases(only: Option<&Name>) -> Statement<BTreeMap<Name, String>> {
    let sql = "SELECT name, xmin::text FROM tenure_leases WHERE $1 IS NULL OR name = $1";
    let parse = |rows: &[Columns], _| {
        let lease =
            |row: &Columns| Some((Name::new(row.try_get(0).ok()?).ok()?, row.try_get(1).ok()?));
        Ok(rows.iter().filter_map(lease).collect())
    };
    Statement::new(sql, parse).with(Type::TEXT, only.map(|name| name.as_str().to_owned()))
}

/// Records a heartbeat for each name, token, kind and timeout that `select` gives.
pub(super) fn insert_heartbeats(select: &str) -> String {
    format!(
        "INSERT INTO tenure_heartbeats (name, token, is_holder, timeout, received)
         SELECT *, {CLOCK} FROM ({select}) beat ON CONFLICT (name, token) DO UPDATE
         SET (is_holder, timeout, received) = (excluded.is_holder, excluded.timeout, excluded.received)
         WHERE excluded.is_holder OR NOT tenure_heartbeats.is_holder"
    )
}

/// A sign of life, after which a participant counts as alive for `timeout`.
pub(super) struct Beat {
    pub who: (Token, Name),
    pub is_holder: bool,
    pub timeout: Duration,
}

/// The heartbeats of all of a process's participants. The answer is the lease of each, in their order.
pub(super) fn heartbeat(beats: &[Beat]) -> Statement<Vec<Row>> {
    let wanted =
        "unnest($1, $2, $3, $4) WITH ORDINALITY wanted (name, token, is_holder, timeout, place)";
    let insert =
        insert_heartbeats(&format!("SELECT name, token::uuid, is_holder, timeout FROM {wanted}"));
    let sql = format!("WITH beat AS ({insert}) {} ORDER BY place", select_rows(wanted, ""));
    Statement::new(sql, |rows, sent| rows.iter().map(|row| parse_row(row, sent)).collect())
        .with_each(Type::TEXT_ARRAY, beats, |it| it.who.1.as_str().to_owned())
        .with_each(Type::TEXT_ARRAY, beats, |it| it.who.0.to_string())
        .with_each(Type::BOOL_ARRAY, beats, |it| it.is_holder)
        .with_each(Type::INT8_ARRAY, beats, |it| micros(it.timeout))
        .writing()
}
