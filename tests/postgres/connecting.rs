//! Reaching the server: first use, and what a shared store cannot do.

use std::time::Instant;

use crate::proxy::Fault;
use crate::support::{DEADLINE, Sandbox, Spawn};
use crate::{SHARED, schema_of, through_proxy};

#[test]
fn many_first_uses_at_once_create_the_tables_once() {
    let sandbox = Sandbox::new();
    let callers: Vec<_> = (0..16)
        .map(|_| sandbox.job("run l --wait -q", "echo $TENURE_FENCE >>fences").start())
        .collect();
    callers.into_iter().for_each(|caller| assert_eq!(caller.finish().exits(0).stderr, ""));
    let fences: Vec<u64> =
        sandbox.read("fences").lines().map(|line| line.parse().unwrap()).collect();
    assert!(fences.len() == 16 && fences.is_sorted_by(|one, next| one < next));
    let versions = SHARED.sql(&format!(
        "SELECT string_agg(version::text, ' ') FROM {}.tenure_schema",
        schema_of(&sandbox)
    ));
    assert_eq!(versions, "1");
}

#[test]
fn a_newer_schema_is_refused() {
    let sandbox = Sandbox::new();
    sandbox.run("run l -- true").exits(0);
    SHARED.sql(&format!("UPDATE {}.tenure_schema SET version = 2", schema_of(&sandbox)));
    sandbox.run("run l -- echo ran").exits(125).prints("").says("format version 2");
}

#[test]
fn an_unreachable_server_is_an_error_that_hides_the_password() {
    let sandbox = Sandbox::new();
    let (proxy, _) = through_proxy(&sandbox, 0);
    proxy.set(Some(Fault::RefuseUntil(Instant::now() + DEADLINE)));
    let store = format!("postgres://ann:hunter2@127.0.0.1:{}/jobs", proxy.port);
    let callers = ["run l -v -- echo ran", "status", "watch"]
        .map(|words| sandbox.tenure(words).env("TENURE_STORE", &store).start());
    for caller in callers {
        let done = caller
            .finish()
            .exits(125)
            .prints("")
            .says("cannot reach the store postgres://ann@127.0.0.1");
        assert!(!done.stderr.contains("hunter2") && done.stderr.lines().count() == 1, "{done:?}");
    }
    assert!(!sandbox.path("postgres:").exists());
}

#[test]
fn status_shows_the_host_of_each_holder() {
    let sandbox = Sandbox::new();
    let _holder = sandbox.hold("run l", &sandbox.gate("gate"));
    let host = rustix::system::uname().nodename().to_str().unwrap().to_owned();
    assert_eq!(sandbox.status("l")["holders"][0]["host"], host);
    sandbox.run("run l -- true").exits(75).says(&format!("on {host}"));
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "it reads /proc")]
fn every_boot_is_once_for_each_host() {
    let sandbox = Sandbox::new();
    sandbox.run("once l -- echo ran").prints("ran\n");
    sandbox.run("once l -- echo ran").prints("");
    // The same success, as another host would have written it.
    let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap();
    let (schema, swap) =
        (schema_of(&sandbox), format!("'{}', '{}'", boot.trim(), uuid::Uuid::new_v4()));
    SHARED.sql(&format!(
        "UPDATE {schema}.tenure_leases SET record = replace(record, {swap});
         UPDATE {schema}.tenure_logs SET bytes = replace(convert_from(bytes, 'UTF8'), {swap})::bytea"
    ));
    sandbox.run("once l -- echo ran").prints("ran\n");
    sandbox.run("once l -- echo ran").prints("");
}

#[test]
fn a_value_in_a_chosen_file_is_refused() {
    let sandbox = Sandbox::new();
    sandbox.run("refresh l --file token.json -- touch ran").exits(125).says("shared between hosts");
    assert!(!sandbox.path("ran").exists());
}

#[test]
fn a_name_is_never_read_as_sql() {
    let sandbox = Sandbox::new();
    let name = "'); DROP TABLE tenure_leases; -- \\ $1";
    sandbox.tenure("run").arg(name).args(["--label", name, "--", "true"]).finish().exits(0);
    assert_eq!(sandbox.run("status --json").json()[0]["last_run"]["label"], name);
}

#[test]
fn the_history_is_bounded() {
    let sandbox = Sandbox::new();
    let lease = sandbox.lease("l");
    let run = |_| lease.acquire().unwrap().release().unwrap();
    run(0);
    SHARED.sql(&format!(
        "INSERT INTO {0}.tenure_logs (name, kind, bytes)
         SELECT name, kind, bytes FROM {0}.tenure_logs, generate_series(1, 600)",
        schema_of(&sandbox)
    ));
    (0..50).for_each(run);
    let count = SHARED.sql(&format!("SELECT count(*) FROM {}.tenure_logs", schema_of(&sandbox)));
    assert!((500..=550).contains(&count.parse().unwrap()), "{count}");
}

#[test]
fn fences_rise_after_a_lease_is_forgotten_with_a_fence_ahead_of_the_clock() {
    const AHEAD: u64 = 4_000_000_000_000_000;
    let sandbox = Sandbox::new();
    sandbox.run("run l -- true").exits(0);
    SHARED.sql(&format!(
        "UPDATE {}.tenure_leases SET record = jsonb_set(record::jsonb, '{{fence}}', '{AHEAD}')",
        schema_of(&sandbox)
    ));
    for fence in [AHEAD + 1, AHEAD + 2] {
        sandbox.run("forget l").exits(0);
        assert_eq!(sandbox.lease("l").acquire().unwrap().fence(), fence);
    }
}
