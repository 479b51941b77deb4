//! Through PgBouncer in transaction mode, whose sessions other programs share.

use crate::server::{Pooler, Server};
use crate::support::{Sandbox, Spawn, wait_until};
use crate::{SHARED, wait_for_heartbeat};

fn behind_pooler(sessions: u32) -> (Pooler, Sandbox) {
    let (pooler, mut sandbox) = (Pooler::start(&SHARED, sessions), Sandbox::new());
    let [direct, pooled] = [SHARED.port, pooler.port].map(|port| format!(":{port}/"));
    sandbox.store = sandbox.store.to_str().unwrap().replace(&direct, &pooled).into();
    (pooler, sandbox)
}

#[test]
fn nothing_is_left_in_a_session_that_others_share() {
    let (pooler, sandbox) = behind_pooler(1);
    let state = || {
        let state = "SELECT string_agg(name || setting, ' ') FROM pg_settings WHERE name NOT LIKE 'plpgsql%';
            SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid();
            SELECT count(*) FROM pg_listening_channels(); SELECT count(*) FROM pg_prepared_statements";
        Server::sql_at(pooler.port, state)
    };
    let (before, gate) = (state(), sandbox.gate("gate"));
    let holder = sandbox.hold("run l --log", &gate);
    let (waiter, watch) = (sandbox.queue_job("l", "-q", "true"), sandbox.tenure("watch").start());
    wait_until("the first line", || watch.stdout().contains("initial"));
    assert_eq!(state(), before);
    gate.open();
    [holder, waiter].into_iter().for_each(|it| _ = it.finish().exits(0));
    wait_until("the watch to report a release", || watch.stdout().contains("released"));
    assert_eq!(state(), before);
}

#[test]
fn a_job_lasts_though_each_heartbeat_has_another_session() {
    let (pooler, sandbox) = behind_pooler(3);
    let open_session = || Server::sql_at(pooler.port, "SELECT pg_sleep(0.3)");
    std::thread::scope(|scope| (0..3).for_each(|_| _ = scope.spawn(open_session)));
    let gate = sandbox.gate("gate");
    let holder = sandbox.hold("run l", &gate);
    (0..20).for_each(|_| wait_for_heartbeat(&sandbox));
    gate.open();
    assert_eq!(holder.finish().exits(0).stderr, "");
}

#[test]
fn options_are_refused_with_what_to_write() {
    let (_pooler, sandbox) = behind_pooler(1);
    let mut caller = sandbox.tenure("run l -- true");
    caller.env("PGOPTIONS", "-csearch_path=x").finish().exits(125).says("schema=SCHEMA");
}
