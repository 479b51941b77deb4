//! The tables: finding them on a new connection, and creating or migrating them.

use tokio_postgres::error::SqlState;
use tokio_postgres::{Client, SimpleQueryMessage};

use super::address::Address;
use super::fault::Fault;
use crate::core::Token;
use crate::error::Error;

/// The first half of the key of our advisory locks. It spells "tenu".
const LOCKS: u32 = 1_952_804_469;

/// The version of the tables. Each record has a version of its own, so that an older release can finish its job.
const TABLES_VERSION: u64 = 1;

const NAME_THE_SCHEMA: &str = "add options=-csearch_path%3DSCHEMA to the URL";

const CREATE: &str = "
    CREATE TABLE IF NOT EXISTS tenure_schema (version bigint PRIMARY KEY);
    CREATE TABLE IF NOT EXISTS tenure_leases (
        name text PRIMARY KEY,
        record text NOT NULL DEFAULT '',
        damaged text,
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

/// Adds the two tables that release 0.1.0 did not have, with the grants of the others. There is no foreign key,
/// whose check would make a heartbeat wait for its lease's row.
const MIGRATE: &str = "
    DO $$ DECLARE
        leases pg_class := (SELECT pg_class FROM pg_class WHERE oid = 'tenure_leases'::regclass);
        heartbeats text := leases.relnamespace::regnamespace || '.tenure_heartbeats';
        counters text := leases.relnamespace::regnamespace || '.tenure_counters';
        granted record;
    BEGIN
        IF to_regclass(heartbeats) IS NOT NULL THEN RETURN; END IF;
        EXECUTE format('CREATE TABLE %s (
            name text,
            token uuid,
            is_holder boolean NOT NULL,
            received bigint NOT NULL,
            timeout bigint NOT NULL,
            PRIMARY KEY (name, token))', heartbeats);
        EXECUTE format('CREATE TABLE IF NOT EXISTS %s (name text PRIMARY KEY, value bigint NOT NULL)', counters);
        FOR granted IN SELECT * FROM aclexplode(coalesce(leases.relacl, acldefault('r', leases.relowner))) LOOP
            EXECUTE format('GRANT %s ON %s, %s TO %s', granted.privilege_type, heartbeats, counters,
                CASE granted.grantee WHEN 0 THEN 'PUBLIC' ELSE granted.grantee::regrole::text END);
        END LOOP;
    END $$";

/// Every schema of the database that has a set of our tables.
const SCHEMAS: &str = "
    SELECT string_agg(relnamespace::regnamespace::text, ', ' ORDER BY oid) FROM pg_class
    WHERE relname = 'tenure_leases' AND relkind = 'r'";

/// What a new connection has found out.
#[derive(Clone, Copy)]
pub(super) struct Welcome {
    /// Our connections, from all hosts, take up more than a quarter of those that the server allows.
    pub is_crowded: bool,
    /// Without this grant a claim could be made, and its end could not be recorded.
    pub may_use_sequence: bool,
    /// The tables had to be created or migrated first.
    pub was_set_up: bool,
}

/// The channel on which the participants of the client `key` are woken.
pub(super) fn channel(key: u64) -> String {
    format!("tenure_{key:x}")
}

/// Everything that a new connection must say and ask, as one message.
fn greeting(key: u64) -> String {
    // The keepalives end the session of a host that has vanished. Commits are synchronous, because
    // a grant that a crash of the server took back would let in a second holder. The first advisory
    // lock shows that this client is connected, and the second is there to be counted.
    format!(
        "SET statement_timeout = '10s'; SET lock_timeout = '1s'; SET jit = off;
         SET tcp_keepalives_idle = 3; SET tcp_keepalives_interval = 1; SET tcp_keepalives_count = 3;
         SET tcp_user_timeout = 6000;
         SET default_transaction_isolation = 'read committed';
         SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off';
         SELECT pg_advisory_lock_shared(({key})::bigint), pg_advisory_lock_shared({LOCKS}, 2);
         LISTEN {channel};
         SELECT (SELECT max(version) FROM tenure_schema),
             current_setting('transaction_read_only')::boolean,
             to_regclass(relnamespace::regnamespace || '.tenure_heartbeats') IS NOT NULL,
             has_sequence_privilege(to_regclass('tenure_logs_position_seq'), 'USAGE, UPDATE'),
             4 * (SELECT count(*) FROM pg_locks WHERE (classid, objid, objsubid) = ({LOCKS}, 2, 2)) > least(
                 current_setting('max_connections')::int,
                 (SELECT nullif(rolconnlimit, -1) FROM pg_roles WHERE rolname = session_user),
                 (SELECT nullif(datconnlimit, -1) FROM pg_database WHERE datname = current_database())),
             CASE WHEN relnamespace = to_regnamespace(quote_ident(current_user)) THEN ({SCHEMAS}) END
         FROM pg_class WHERE oid = 'tenure_leases'::regclass",
        channel = channel(key),
        key = key.cast_signed(),
    )
}

/// The last row that `statements` give, with an empty text for each NULL.
async fn last_row<const N: usize>(
    client: &Client,
    statements: &str,
) -> Result<[String; N], tokio_postgres::Error> {
    let answers = client.simple_query(statements).await?;
    let row = answers.iter().rev().find_map(|answer| match answer {
        SimpleQueryMessage::Row(row) => Some(row),
        _ => None,
    });
    let column = |index| row?.try_get(index).ok()?;
    Ok(std::array::from_fn(|index| column(index).unwrap_or_default().to_owned()))
}

/// Readies a connection of the client `key`.
pub(super) async fn greet(
    client: &Client,
    address: &Address,
    key: u64,
    is_first: bool,
    sets_up: bool,
) -> Result<Welcome, Fault> {
    let mut was_set_up = false;
    let answer = match last_row(client, &greeting(key)).await {
        Err(error) if error.code() == Some(&SqlState::UNDEFINED_TABLE) => {
            create(client, address, sets_up).await?;
            was_set_up = true;
            last_row(client, &greeting(key)).await?
        }
        answer => answer?,
    };
    let [version, read_only, migrated, sequence, crowded, rivals] = answer;
    if let Some(version) = version.parse().ok().filter(|version| *version > TABLES_VERSION) {
        return Err(
            Error::newer_format(format_args!("the store {}", address.shown), version).into()
        );
    }
    if read_only == "t" {
        return Err(Fault::Passing("the server is read-only".into()));
    }
    // The default search path begins with the role's own schema, where other roles do not look.
    if is_first && !address.names_schema && rivals.contains(", ") {
        return Err(Fault::Refused(format!(
            "it has tables in several schemas ({rivals}), whose callers do not meet; {NAME_THE_SCHEMA}"
        )));
    }
    if migrated != "t" {
        let migration = client.batch_execute(&format!("{}; {MIGRATE}; COMMIT", begin())).await;
        migration.map_err(|error| match error.into() {
            Fault::Refused(cause) => Fault::Refused(format!(
                "{cause}; this version adds two tables, so connect once as the owner of the others"
            )),
            fault => fault,
        })?;
        was_set_up = true;
    }
    Ok(Welcome { is_crowded: crowded == "t", may_use_sequence: sequence != "f", was_set_up })
}

/// Begins a transaction in which nobody else creates our tables, in any schema of the database.
fn begin() -> String {
    format!(
        "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL lock_timeout = 0;
         SET LOCAL idle_in_transaction_session_timeout = '5s';
         SELECT pg_advisory_xact_lock({LOCKS}, 1)"
    )
}

/// Creates the tables, unless callers who should meet would then use different ones.
async fn create(client: &Client, address: &Address, sets_up: bool) -> Result<(), Fault> {
    if let Some((variable, part)) = address.chosen_by {
        return Err(Fault::Refused(format!(
            "it has no tables yet, and {variable} may have been set for another program; put {part} in the URL"
        )));
    }
    // Read from the catalog, because this session may remember that there was no such table.
    let look = format!(
        "{}; SELECT ({SCHEMAS}), current_schema(), EXISTS (
             SELECT FROM pg_class JOIN pg_namespace space ON space.oid = relnamespace
             WHERE relname = 'tenure_schema' AND nspname = ANY (current_schemas(false)))",
        begin()
    );
    let [schemas, target, exists] = last_row(client, &look).await?;
    if exists == "t" {
        return Ok(client.batch_execute("COMMIT").await?);
    }
    if !schemas.is_empty() && !address.names_schema {
        return Err(Fault::Refused(format!(
            "its tables are in a schema that this role does not search ({schemas}); grant it USAGE there, and {NAME_THE_SCHEMA}"
        )));
    }
    if target.is_empty() {
        let why = "no schema of the search_path exists with USAGE granted to this role";
        return Err(Fault::Refused(why.into()));
    }
    if !sets_up {
        return Err(Fault::NoTables);
    }
    let version = format!("INSERT INTO tenure_schema VALUES ({TABLES_VERSION})");
    Ok(client.batch_execute(&format!("{CREATE} {version}; {MIGRATE}; COMMIT")).await?)
}

/// The key of the client that a participant belongs to.
pub(super) fn key_of(token: Token) -> u64 {
    token.as_u64_pair().0
}
