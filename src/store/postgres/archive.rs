//! Logs on the server: a row of `tenure_logs` for each block, whose position is the block's offset.

use std::fs::File;
use std::sync::Arc;

use tokio_postgres::types::Type;

use super::client::Client;
use super::statements::Statement;
use crate::core::Name;
use crate::error::{Error, Result};
use crate::os::{LogBuffer, Piece};
use crate::store::logs::{Archive, LogName};

/// A block that is not full is written again as it grows, so that short lines do not take a row each.
const BLOCK: u64 = 8 << 10;

/// Heartbeats use the same connection, and must not wait long behind one statement.
const BLOCKS_AT_ONCE: usize = 16;

pub(super) struct ServerArchive {
    pub client: Arc<Client>,
    pub lease: Name,
}

impl ServerArchive {
    /// A statement that changes rows, in which `$1` is the lease and `$2` the log.
    fn change(&self, name: LogName, sql: &str) -> Statement<()> {
        let statement = Statement::new(sql, |_, _| Ok(())).writing();
        statement.with_name(&self.lease).with(Type::TEXT, name.to_string())
    }

    /// Writes `blocks`, and drops all between the head and `kept_from`.
    fn write(&self, name: LogName, blocks: &[(i64, &[u8])], kept_from: u64) -> Result<()> {
        let sql = "WITH trimmed AS (
                DELETE FROM tenure_logs WHERE name = $1 AND kind = $2 AND position >= $5 AND position < $6)
            INSERT INTO tenure_logs (name, kind, position, bytes) SELECT $1, $2, * FROM unnest($3, $4)
            ON CONFLICT (name, kind, position) DO UPDATE SET bytes = excluded.bytes
            WHERE length(excluded.bytes) > length(tenure_logs.bytes)";
        let (offsets, bytes): (Vec<_>, Vec<_>) =
            blocks.iter().map(|(offset, bytes)| (*offset, bytes.to_vec())).unzip();
        let statement = self.change(name, sql).with(Type::INT8_ARRAY, offsets);
        let statement = statement.with(Type::BYTEA_ARRAY, bytes);
        let gap = [LogBuffer::HEAD, kept_from].map(u64::cast_signed);
        self.client.ask(statement.with(Type::INT8, gap[0]).with(Type::INT8, gap[1]))
    }
}

impl Archive for ServerArchive {
    fn names(&self) -> Result<Vec<LogName>> {
        let sql = "SELECT DISTINCT kind FROM tenure_logs WHERE name = $1 AND kind LIKE '%.log'";
        let statement = Statement::new(sql, |rows, _| {
            Ok(rows.iter().filter_map(|row| LogName::parse(row.try_get(0).ok()?)).collect())
        });
        self.client.read(statement.with_name(&self.lease))
    }

    fn read(&self, fence: u64, from: u64) -> Result<Vec<Piece>> {
        let sql = "SELECT position, bytes FROM tenure_logs
            WHERE name = $1 AND kind = ANY ($2) AND position + length(bytes) > $3 ORDER BY position";
        let statement = Statement::new(sql, |rows, _| {
            let piece = |row: &tokio_postgres::Row| {
                Ok(Piece {
                    offset: row.try_get::<_, i64>(0)?.unsigned_abs(),
                    bytes: row.try_get(1)?,
                })
            };
            rows.iter().map(piece).collect()
        });
        let names = LogName::both(fence).map(|name| name.to_string()).to_vec();
        let statement = statement.with_name(&self.lease).with(Type::TEXT_ARRAY, names);
        self.client.ask(statement.with(Type::INT8, from.cast_signed()))
    }

    fn copy(&self, fence: u64, file: &File, from: u64) -> Result<u64> {
        let pieces = LogBuffer::read(file, from - from % BLOCK);
        let pieces = pieces.map_err(|cause| Error::os("read the log", cause))?;
        let end = pieces.last().map_or(from, Piece::end);
        let mut blocks = Vec::new();
        for Piece { offset, bytes } in &pieces {
            let start = offset.next_multiple_of(BLOCK);
            let whole = bytes.get((start - offset) as usize..).unwrap_or_default();
            let offsets = (start.cast_signed()..).step_by(BLOCK as usize);
            blocks.extend(offsets.zip(whole.chunks(BLOCK as usize)));
        }
        // A log with nothing in it has a row too, which shows that there is one.
        blocks.extend((end == 0).then_some((0, &[][..])));
        let kept_from = if end > LogBuffer::CAPACITY { end - LogBuffer::TAIL } else { 0 };
        let name = LogName { fence, went_well: false };
        blocks.chunks(BLOCKS_AT_ONCE).try_for_each(|some| self.write(name, some, kept_from))?;
        Ok(end)
    }

    fn mark_went_well(&self, fence: u64) -> Result<()> {
        let [old, new] = LogName::both(fence);
        let sql = "UPDATE tenure_logs SET kind = $3 WHERE name = $1 AND kind = $2";
        self.client.ask(self.change(old, sql).with(Type::TEXT, new.to_string()))
    }

    fn remove(&self, name: LogName) -> Result<()> {
        self.client.ask(self.change(name, "DELETE FROM tenure_logs WHERE name = $1 AND kind = $2"))
    }
}
