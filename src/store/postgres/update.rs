//! The statement that changes a lease, by comparing and setting.

use std::ops::Range;
use std::time::Duration;

use jiff::Timestamp;
use tokio_postgres::types::Type;

use super::row::{Row, micros};
use super::statements::{
    Beat, CLOCK, Columns, FLOOR, MORE, Statement, THE_LEASE, VERSION, insert_heartbeats, kind,
    parse_row, select_rows,
};
use crate::core::{Name, Token};
use crate::store::Blob;

/// How many runs of each lease are kept, at the least.
const KEPT_RUNS: u32 = 500;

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
    /// The sender's first heartbeat as a holder, or as a waiter.
    pub beat: Option<Beat>,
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

impl Update {
    /// The steps of its statement. Planning takes the server longer than the change does, so those that have
    /// nothing to do are left out. `done` has a row, with the new version, if the change is made.
    fn steps(&self) -> String {
        let mut steps = vec![format!(
            "locked AS (
                SELECT FROM tenure_leases lease WHERE name = $1 AND {VERSION} = $2 FOR UPDATE SKIP LOCKED),
            timely AS (
                SELECT CASE WHEN $2 IS NULL OR EXISTS (SELECT FROM locked)
                THEN {CLOCK} BETWEEN $3 AND $4 AND ($2 IS NOT NULL OR $8 IS NULL OR {FLOOR} <= $20) END AS yes)"
        )];
        steps.push(match self.record {
            None => "done AS (SELECT '' AS version FROM timely WHERE yes),
                erased AS (DELETE FROM tenure_leases USING done WHERE name = $1 AND $2 IS NOT NULL),
                raised AS (
                    INSERT INTO tenure_counters SELECT 'fence', $20 FROM done
                    ON CONFLICT (name) DO UPDATE SET value = greatest(tenure_counters.value, $20))".into(),
            Some(_) => format!(
                "done AS (
                    INSERT INTO tenure_leases AS lease (name, record, value, value_obtained)
                    SELECT $1, $8, $10, $11 FROM timely WHERE yes
                    ON CONFLICT (name) DO UPDATE SET record = $8,
                        damaged = CASE WHEN $9 THEN lease.record ELSE lease.damaged END,
                        value = nullif(coalesce($10, lease.value), ''),
                        value_obtained = coalesce($11, lease.value_obtained)
                    WHERE $2 IS NOT NULL RETURNING {VERSION} AS version),
                receipt AS (
                    INSERT INTO tenure_receipts SELECT $1, $5, $6, now() + $7 * interval '1 microsecond' FROM done
                    ON CONFLICT (name, link) DO UPDATE SET (serial, written) = (excluded.serial, excluded.written)),
                expired AS (
                    DELETE FROM tenure_receipts USING done
                    WHERE name = $1 AND link <> $5 AND written < now() - interval '10 min')"
            ),
        });
        let history = format!("name = $1 AND kind = '{}'", kind(Blob::History));
        let trim = format!(
            "trimmed AS (DELETE FROM tenure_logs USING done WHERE {history} AND position <= (
                SELECT position FROM tenure_logs WHERE {history}
                ORDER BY position DESC OFFSET {KEPT_RUNS} - 1 LIMIT 1))"
        );
        let clear =
            "cleared AS (DELETE FROM tenure_logs USING done WHERE name = $1 AND kind = ANY ($12))";
        let append = "appended AS (INSERT INTO tenure_logs (name, kind, bytes)
            SELECT $1, kind, bytes FROM done, unnest($13, $14) AS log (kind, bytes))";
        let beat = format!(
            "first_beat AS ({})",
            insert_heartbeats("SELECT $1, $16::uuid, $15, $21 FROM done")
        );
        let gone = "gone AS (DELETE FROM tenure_heartbeats USING done WHERE name = $1 AND token = ANY ($17::uuid[]))";
        let is_saved = self.record.is_some();
        let optional = [
            (is_saved && !self.cleared.is_empty(), clear),
            (is_saved && !self.appended.is_empty(), append),
            (is_saved && self.trims_history, &trim),
            (self.beat.is_some(), &beat),
            (!self.gone.is_empty(), gone),
        ];
        steps.extend(
            optional.iter().filter(|(is_needed, _)| *is_needed).map(|(_, step)| step.to_string()),
        );
        steps.join(", ")
    }

    /// The row in the answer is from just before the change.
    pub fn statement(&self, name: &Name) -> Statement<(Outcome, Row)> {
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
        let ((value, obtained), beat) = (self.value.clone().unzip(), self.beat.as_ref());
        Statement::new(format!("WITH {} {}", self.steps(), select_rows(THE_LEASE, &outcome)), parse)
            .with_name(name)
            .with(Type::TEXT, self.version.clone()) // $2
            .with(Type::INT8, self.window.start) // $3
            .with(Type::INT8, self.window.end) // $4
            .with(Type::TEXT, self.receipt.0.clone()) // $5
            .with(Type::INT8, self.receipt.1) // $6
            .with(Type::INT8, micros(self.timeout)) // $7
            .with(Type::TEXT, self.record.clone()) // $8
            .with(Type::BOOL, self.is_repair) // $9
            .with(Type::BYTEA, value) // $10
            .with(Type::INT8, obtained.map(|at| i64::try_from(at.as_nanosecond()).unwrap_or(0))) // $11
            .with_each(Type::TEXT_ARRAY, &self.cleared, |blob| kind(*blob)) // $12
            .with_each(Type::TEXT_ARRAY, &self.appended, |(blob, _)| kind(*blob)) // $13
            .with_each(Type::BYTEA_ARRAY, &self.appended, |(_, bytes)| bytes.clone()) // $14
            .with(Type::BOOL, beat.map(|it| it.is_holder)) // $15
            .with(Type::TEXT, beat.map(|it| it.who.0.to_string())) // $16
            .with_each(Type::TEXT_ARRAY, &self.gone, Token::to_string) // $17
            .with_each(Type::TEXT_ARRAY, &self.notifications, |(channel, _)| channel.clone()) // $18
            .with_each(Type::TEXT_ARRAY, &self.notifications, |(_, payload)| payload.clone()) // $19
            .with(Type::INT8, self.floor) // $20
            .with(Type::INT8, beat.map(|it| micros(it.timeout))) // $21
            .writing()
    }
}
