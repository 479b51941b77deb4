//! Stores that releases 0.1.0 and 0.2.0 made, and may still be using.
//!
//! The first locks a lease's row for each change, and keeps a holder's heartbeat in the record.

use crate::support::{Sandbox, Spawn, refusal, wait_until};
use crate::{SHARED, schema_of};

const NOW: &str = "(extract(epoch FROM clock_timestamp()) * 1000000)::bigint";

fn sql(sandbox: &Sandbox, statements: &str) -> String {
    SHARED.sql(&format!("SET search_path = {}; {statements}", schema_of(sandbox)))
}

fn released_store() -> Sandbox {
    let sandbox = Sandbox::new();
    sql(&sandbox, include_str!("store-0.1.0.sql"));
    sandbox
}

/// Dates the heartbeat of the job on `busy` this many seconds ago.
fn old_heartbeat(sandbox: &Sandbox, age: u32) {
    let path = "'{holders,0,heartbeat,micros}'";
    let record = format!("jsonb_set(record::jsonb, {path}, to_jsonb({NOW} - {age} * 1000000))");
    sql(sandbox, &format!("UPDATE tenure_leases SET record = {record} WHERE name = 'busy'"));
}

#[test]
fn a_released_store_opens_whole() {
    let sandbox = released_store();
    sandbox.run("run nightly --every 36500d -- echo ran").exits(0).prints("");
    assert_eq!(sandbox.run("history nightly --json").json()[0]["outcome"], "succeeded");
    assert_eq!(sandbox.run("refresh token -- false").exits(0).json()["access_token"], "kept");
    sandbox.write("items", "a\nb\nc\n");
    sandbox.run("sweep list --items items -- echo").exits(0).prints("b\nc\n");
    sandbox.run("run deploy -- true").exits(75);
    sandbox.run("release deploy --id release-42").exits(0);
    // Under a higher version, the released program would refuse to reconnect.
    assert_eq!(sql(&sandbox, "SELECT max(version) FROM tenure_schema"), "1");
}

#[test]
fn the_owner_migrates_for_every_role() {
    let (sandbox, role) = (released_store(), format!("r{}", uuid::Uuid::new_v4().simple()));
    let schema = schema_of(&sandbox);
    SHARED.sql(&format!(
        "CREATE ROLE {role} LOGIN; GRANT USAGE ON SCHEMA {schema} TO {role};
         GRANT ALL ON ALL TABLES IN SCHEMA {schema} TO {role};
         GRANT USAGE ON ALL SEQUENCES IN SCHEMA {schema} TO {role}"
    ));
    let store = sandbox.store.to_str().unwrap().replace("tenure@", &format!("{role}@"));
    let run = || sandbox.tenure("run l -- true").env("TENURE_STORE", &store).finish();
    run().exits(125).says("connect once as the owner");
    sandbox.run("status").exits(0);
    assert_eq!(run().exits(0).stderr, "");
}

#[test]
fn a_released_holder_lives_by_the_heartbeat_in_its_record() {
    let sandbox = released_store();
    let lease = sandbox.lease("busy");
    lease.status().unwrap();
    old_heartbeat(&sandbox, 0);
    assert_eq!(refusal(lease.try_acquire()), tenure::ErrorKind::Busy);
    old_heartbeat(&sandbox, 11);
    sandbox.run("run busy -- true").exits(0);
}

#[test]
fn a_store_of_release_0_2_0_opens_whole() {
    let sandbox = Sandbox::new();
    sql(&sandbox, include_str!("store-0.2.0.sql"));
    crate::support::upgrade::check_store_of_0_2_0(&sandbox);
}

#[test]
fn looking_at_a_store_makes_no_table() {
    let sandbox = Sandbox::new();
    for (call, code) in [
        ("status", 0),
        ("status l", 0),
        ("status --check", 1),
        ("history l", 0),
        ("log l", 1),
        ("status l --failed", 0),
    ] {
        sandbox.run(call).exits(code);
    }
    let count =
        format!("SELECT count(*) FROM pg_tables WHERE schemaname = '{}'", schema_of(&sandbox));
    assert_eq!(sql(&sandbox, &count), "0");
}

#[test]
fn a_grant_that_the_released_version_is_making_is_not_overtaken() {
    let sandbox = released_store();
    sandbox.run("run l -- true").exits(0);
    let schema = schema_of(&sandbox);
    // It has found the lease free, and writes its grant only after our caller has tried to.
    let grant = format!(
        "SET statement_timeout = '60s';
         DO $$ BEGIN
             PERFORM FROM tenure_leases WHERE name = 'l' FOR UPDATE;
             WHILE NOT EXISTS (SELECT FROM pg_stat_activity
                     WHERE application_name = '{schema}' AND pid IN (SELECT pid FROM pg_locks WHERE mode = 'RowShareLock')) LOOP
                 PERFORM pg_sleep(0.01), pg_stat_clear_snapshot();
             END LOOP;
             UPDATE tenure_leases SET record = (SELECT record FROM tenure_leases WHERE name = 'deploy')
             WHERE name = 'l';
         END $$"
    );
    std::thread::scope(|scope| {
        scope.spawn(|| sql(&sandbox, &grant));
        let free = "SELECT name FROM tenure_leases WHERE name = 'l' FOR UPDATE SKIP LOCKED";
        wait_until("the row to be locked", || sql(&sandbox, free).is_empty());
        let store = format!("{}&application_name={schema}", sandbox.store.display());
        let mut caller = sandbox.tenure("run l -- true");
        caller.env("TENURE_STORE", store).finish().exits(75).says("release-42");
    });
}
