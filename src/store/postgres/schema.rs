//! The tables: finding them on a new connection, and creating or migrating them.

use futures_util::future::join;
use tokio_postgres::error::SqlState;
use tokio_postgres::{Client, SimpleQueryMessage};

use super::address::Address;
use super::fault::Fault;
use crate::core::Token;
use crate::error::Error;

/// The first half of the key of the advisory lock under which tables are created. It spells "tenu".
const LOCKS: u32 = 1_952_804_469;

/// The version of the tables. Each record has a version of its own, so that an older release can finish its job.
const TABLES_VERSION: u64 = 1;

const NAME_THE_SCHEMA: &str = "add schema=SCHEMA to the URL";
/// How many waiters at the front of a queue stay connected to a pooler, which says nothing of its limits.
const POOLER_SEATS: usize = 8;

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
#[derive(Clone, Copy, Default)]
pub(super) struct Welcome {
    /// The server's session was begun for this connection, and ends with it. No pooler is in between.
    pub is_own_session: bool,
    /// How many waiters at the front of a queue may stay connected: a third of what the server allows.
    pub seats: usize,
    /// Our connections, from all hosts, take up more than two fifths of those that the server allows.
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

/// Begins a transaction, with settings that end with it.
pub(super) fn begin(address: &Address) -> String {
    let path =
        |schema: &String| format!(r#"SET LOCAL search_path = "{}";"#, schema.replace('"', r#""""#));
    // Commits are synchronous, because a grant that a crash of the server took back would let in a second holder.
    format!(
        "BEGIN ISOLATION LEVEL READ COMMITTED; {}
        SET LOCAL statement_timeout = '10s'; SET LOCAL lock_timeout = '1s'; SET LOCAL jit = off;
        SET LOCAL idle_in_transaction_session_timeout = '5s';
        SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off'",
        address.schema().map(path).unwrap_or_default()
    )
}

/// All that a new connection must ask.
fn greeting() -> String {
    // The default of `application_name` is the name that the session began with. A pooler begins its sessions
    // under a name of its own, or none, and sets its clients' names later.
    format!(
        "SELECT (SELECT max(version) FROM tenure_schema),
            current_setting('transaction_read_only')::boolean,
            to_regclass(relnamespace::regnamespace || '.tenure_heartbeats') IS NOT NULL,
            has_sequence_privilege(to_regclass('tenure_logs_position_seq'), 'USAGE, UPDATE'),
            (SELECT count(*) FROM pg_stat_get_activity(NULL) WHERE application_name = current_setting('application_name')),
            least(
                current_setting('max_connections')::int,
                (SELECT nullif(rolconnlimit, -1) FROM pg_roles WHERE rolname = session_user),
                (SELECT nullif(datconnlimit, -1) FROM pg_database WHERE datname = current_database())),
            current_setting('application_name') = set_config('application_name', NULL, true),
            CASE WHEN relnamespace = to_regnamespace(quote_ident(current_user)) THEN ({SCHEMAS}) END
        FROM pg_class WHERE oid = 'tenure_leases'::regclass"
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

/// Readies a connection. With `sets_up`, the tables are created if there are none.
pub(super) async fn greet(
    client: &Client,
    address: &Address,
    is_first: bool,
    sets_up: bool,
) -> Result<Welcome, Fault> {
    let greeting = format!("{}; {}", begin(address), greeting());
    let ask = || join(last_row(client, &greeting), client.batch_execute("COMMIT"));
    let mut was_set_up = false;
    let answer = match ask().await.0 {
        Err(error) if error.code() == Some(&SqlState::UNDEFINED_TABLE) => {
            create(client, address, sets_up).await?;
            was_set_up = true;
            ask().await.0?
        }
        answer => answer?,
    };
    let [version, read_only, migrated, sequence, ours, allowed, own, rivals] = answer;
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
        let migration =
            client.batch_execute(&format!("{}; {MIGRATE}; COMMIT", begin_alone(address))).await;
        migration.map_err(|error| match error.into() {
            Fault::Refused(cause) => Fault::Refused(format!(
                "{cause}; this version adds two tables, so connect once as the owner of the others"
            )),
            fault => fault,
        })?;
        was_set_up = true;
    }
    let ([ours, allowed], is_own_session) =
        ([ours, allowed].map(|it| it.parse::<usize>().unwrap_or(0)), own == "t");
    Ok(Welcome {
        is_own_session,
        seats: if is_own_session { allowed / 3 } else { POOLER_SEATS },
        is_crowded: is_own_session && 5 * ours > 2 * allowed,
        may_use_sequence: sequence != "f",
        was_set_up,
    })
}

/// Begins a transaction in which nobody else creates our tables, in any schema of the database.
fn begin_alone(address: &Address) -> String {
    format!(
        "{}; SET LOCAL lock_timeout = 0; SELECT pg_advisory_xact_lock({LOCKS}, 1)",
        begin(address)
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
        begin_alone(address)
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
        let schema =
            address.schema().map_or("of the search_path".into(), |name| format!("called {name:?}"));
        return Err(Fault::Refused(format!(
            "no schema {schema} exists with USAGE granted to this role"
        )));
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
