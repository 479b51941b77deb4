//! Never two at once, whatever becomes of the server, the network or a `tenure`.

use std::ffi::OsString;
use std::time::Duration;

use rustix::process::Signal;
use tenure::{ErrorKind, Loss, Store};

use crate::proxy::{Fault, Proxy};
use crate::support::tokens::kept;
use crate::support::{Process, Sandbox, Spawn, can_run_under, is_alive, signal, wait_until};
use crate::{SHARED, schema_of, through_proxy, wait_for_heartbeat, with_own_server, with_timeout};

/// A job that ignores TERM, and whose every process has a plain `flock` on `witness`. Its daemon
/// has left the session and cleared its environment.
const STUBBORN: &str = "trap '' TERM; exec 9>witness; flock 9
    setsid -f env -i TEST_SANDBOX=\"$TEST_SANDBOX\" sleep 300; echo $$ >started; exec sleep 300";

/// Succeeds only if nothing of the stubborn job is left.
const SUCCESSOR: &str = "run l --wait -q -- flock -n witness true";

fn start_stubborn(sandbox: &Sandbox, store: &OsString) -> (Process, u32) {
    let holder = sandbox
        .tenure("run l --grace 1h -- sh -c")
        .arg(STUBBORN)
        .env("TENURE_STORE", store)
        .start();
    (holder, sandbox.wait_for_line("started").parse().unwrap())
}

/// A store for a holder that is to be cut off, and so has a short `lease_timeout`.
fn fragile(sandbox: &Sandbox) -> (Proxy, OsString) {
    let (proxy, store) = through_proxy(sandbox, 0);
    (proxy, with_timeout(&store, "4s"))
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "it needs setsid and flock")]
fn a_holder_that_is_cut_off_stops_its_job_before_anyone_takes_over() {
    let sandbox = Sandbox::new();
    let (proxy, store) = fragile(&sandbox);
    let (holder, _) = start_stubborn(&sandbox, &store);
    proxy.set(Some(Fault::Silence));
    // The holder's timeout counts, and not the shorter one of whoever comes next.
    let hasty = with_timeout(&sandbox.store, "2s");
    sandbox.tenure(SUCCESSOR).env("TENURE_STORE", hasty).finish().exits(0);
    holder.finish().exits(125).says("its heartbeat did not reach the store");
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "it needs setsid and flock")]
fn a_job_does_not_outlive_its_killed_tenure() {
    let sandbox = Sandbox::new();
    let (holder, _) = start_stubborn(&sandbox, &with_timeout(&sandbox.store, "6s"));
    holder.signal(Signal::KILL);
    holder.finish();
    // Its connection has dropped, and that proves nothing about its job.
    sandbox.run("run l -- true").exits(75);
    sandbox.run(SUCCESSOR).exits(0);
    assert_eq!(sandbox.run("history l --json").json()[0]["outcome"], "crashed");
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "it needs setsid and flock")]
fn the_lease_of_a_killed_tenure_is_free_once_its_job_is_gone() {
    let sandbox = Sandbox::new();
    let mut holder = sandbox.tenure("run l --also m --grace 0.2s -- sh -c");
    holder.arg(STUBBORN);
    let holder = holder.env("TENURE_STORE", with_timeout(&sandbox.store, "1h")).start();
    sandbox.wait_for_line("started");
    let successor = sandbox.queue_job("l", "", "/usr/bin/env flock -n witness true");
    holder.signal(Signal::KILL);
    successor.finish().exits(0);
    sandbox.run("run m --wait -- true").exits(0);
    assert_eq!(sandbox.lease("l").history().unwrap()[0].outcome.as_str(), "crashed");
}

#[test]
fn a_keeper_whose_search_is_slow_still_stops_the_job_in_time() {
    // Each listing of the machine's processes takes far longer than the lease lasts.
    let slow = "strace -f -o /dev/null -P /proc -e inject=openat:delay_enter=60s";
    if !can_run_under(slow) {
        return;
    }
    let sandbox = Sandbox::new();
    let words = format!("{slow} tenure run l --grace 1s -- sh -c");
    let job = "trap '' TERM; exec 9>witness; flock 9; echo $PPID >started; sleep 300 & wait";
    let mut holder = sandbox.command("env");
    holder.args(words.split(' ')).arg(job).env("TENURE_STORE", with_timeout(&sandbox.store, "4s"));
    let _holder = holder.start();
    let tenure = sandbox.wait_for_line("started").parse().unwrap();
    (0..2).for_each(|_| wait_for_heartbeat(&sandbox));
    signal(tenure, Signal::KILL);
    sandbox.run(SUCCESSOR).exits(0);
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "it needs setsid and flock")]
fn the_job_of_a_frozen_tenure_is_stopped_before_anyone_takes_over() {
    let sandbox = Sandbox::new();
    let (holder, _) = start_stubborn(&sandbox, &with_timeout(&sandbox.store, "4s"));
    holder.signal(Signal::STOP);
    sandbox.run(SUCCESSOR).exits(0);
    holder.signal(Signal::CONT);
    holder.finish().exits(125).says("heartbeat");
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "it needs setsid and flock")]
fn a_frozen_server_stops_the_job_and_is_never_taken_for_busy() {
    let (server, sandbox) = with_own_server(|_| {});
    let (holder, job) = start_stubborn(&sandbox, &with_timeout(&sandbox.store, "4s"));
    server.signal(Signal::STOP);
    sandbox.run("run l -- touch ran").exits(125).says("does not answer");
    wait_until("the job to be stopped", || !is_alive(job));
    holder.finish().exits(125);
    server.signal(Signal::CONT);
    sandbox.run(SUCCESSOR).exits(0);
    assert!(!sandbox.path("ran").exists());
}

#[test]
fn a_restart_of_the_server_is_ridden_out_by_holder_and_waiters() {
    let (server, sandbox) = with_own_server(|_| {});
    let gate = sandbox.gate("gate");
    let holder = sandbox.hold("run l", &gate);
    let waiters = [1, 2].map(|place| {
        let waiter = sandbox.job("run l --wait -q", &format!("echo {place} >>order")).start();
        sandbox.wait_for_waiters("l", place);
        waiter
    });
    let watch = sandbox.tenure("watch l").start();
    wait_until("the first line", || watch.stdout().contains("initial"));
    server.crash();
    server.resume();

    // The claim outlasts its timeout only if the heartbeats have gone on.
    sandbox.run("run l --wait=11s -q -- true").exits(75);
    sandbox.wait_for_waiters("l", 2);
    gate.open();
    holder.finish().exits(0);
    waiters.into_iter().for_each(|waiter| _ = waiter.finish().exits(0));
    assert_eq!(sandbox.read("order"), "1\n2\n");
    wait_until("the watch to report a release", || watch.stdout().contains("released"));
}

#[test]
fn a_job_rides_out_an_outage_of_two_thirds_of_its_timeout() {
    let sandbox = Sandbox::new();
    let ((proxy, store), gate) = (through_proxy(&sandbox, 0), sandbox.gate("gate"));
    let mut holder = sandbox.job("run l", &gate.script());
    let holder = holder.env("TENURE_STORE", with_timeout(&store, "24s")).start();
    gate.reached();
    proxy.set(Some(Fault::Silence));
    std::thread::sleep(Duration::from_secs(16));
    proxy.set(None);
    wait_for_heartbeat(&sandbox);
    gate.open();
    assert_eq!(holder.finish().exits(0).stderr, "");
}

#[test]
fn a_heartbeat_does_not_wait_for_the_row_of_its_lease() {
    let sandbox = Sandbox::new();
    let (gate, schema) = (sandbox.gate("gate"), schema_of(&sandbox));
    let holder = sandbox.hold("run l", &gate);
    SHARED.sql(&format!(
        "SET statement_timeout = '30s'; SET search_path = {schema};
         DO $$ DECLARE before bigint; BEGIN
             PERFORM FROM tenure_leases FOR UPDATE;
             SELECT received INTO STRICT before FROM tenure_heartbeats;
             WHILE (SELECT received FROM tenure_heartbeats) < before + 900000 LOOP
                 PERFORM pg_sleep(0.05);
             END LOOP;
         END $$"
    ));
    gate.open();
    holder.finish().exits(0);
}

#[test]
fn a_guard_that_is_cut_off_is_told_and_fenced() {
    let sandbox = Sandbox::new();
    let (proxy, store) = fragile(&sandbox);
    let guard = Store::open(store).unwrap().lease("l").unwrap().acquire().unwrap();
    proxy.set(Some(Fault::Silence));
    assert_eq!(guard.wait_lost(Duration::MAX).unwrap(), Some(Loss::Silent));
    proxy.set(None);
    assert!(sandbox.lease("l").acquire().unwrap().fence() > guard.fence());
    assert_eq!(guard.renew().unwrap_err().kind(), ErrorKind::Lost(Loss::Silent));
}

#[test]
fn a_commit_whose_reply_is_lost_is_resolved_either_way() {
    let sandbox = Sandbox::new();
    let (proxy, store) = through_proxy(&sandbox, 0);
    // A sweep commits a claim, journal lines, a success and a release. Each is lost in turn.
    for spared in 0..6 {
        for fault in [Fault::LoseReply(spared), Fault::LoseCommit(spared)] {
            let name = format!("{fault:?}");
            sandbox.write("items", "a\nb\n");
            proxy.set(Some(fault));
            let mut sweep = sandbox.job(&format!("sweep {name} --items items"), "echo $1");
            assert_eq!(
                sweep.env("TENURE_STORE", &store).finish().exits(0).prints("a\nb\n").stderr,
                ""
            );
            assert_eq!(proxy.fault(), None, "{fault:?} did not strike");
            let history = sandbox.run(&format!("history {name} --json")).json();
            assert_eq!(
                (history.as_array().unwrap().len(), &history[0]["outcome"]),
                (1, &"succeeded".into())
            );
        }
    }
    // Running this one again would find no claim, and report that it was lost.
    let id = sandbox.run("acquire l --ttl 1h").exits(0).stdout;
    proxy.set(Some(Fault::LoseReply(0)));
    sandbox.tenure(&format!("release l --id {id}")).env("TENURE_STORE", &store).finish().exits(0);
    assert_eq!((proxy.fault(), &sandbox.status("l")["state"]), (None, &"free".into()));
}

#[test]
fn a_value_that_cannot_be_saved_is_kept_in_a_local_file() {
    let sandbox = Sandbox::new();
    let ((proxy, store), gate) = (fragile(&sandbox), sandbox.gate("gate"));
    let script = format!(r#"echo '{{"token":"SECRET","expires_in":3600}}'; {}"#, gate.script());
    let refresh = sandbox.job("refresh l", &script).env("TENURE_STORE", store).start();
    gate.reached();
    proxy.set(Some(Fault::Silence));
    gate.open();
    let done = refresh.finish().exits(125).prints("").says("is kept in");
    assert!(kept(&done.stderr).contains("SECRET"));
}

#[test]
fn a_holder_outlasts_damage_to_its_record() {
    let (server, sandbox) = with_own_server(|_| {});
    let gate = sandbox.gate("gate");
    let holder = sandbox.hold("run l", &gate);
    server.sql("UPDATE tenure_leases SET record = 'junk'");
    sandbox.run("run l -- true").exits(75);
    wait_until("the holder to be restored", || {
        sandbox.status("l")["holders"][0]["pid"] == holder.pid()
    });
    gate.open();
    holder.finish().exits(0);
    sandbox.run("run l --wait -q -- true").exits(0);
}

#[test]
fn a_grant_that_is_confirmed_late_is_still_alive() {
    let sandbox = Sandbox::new();
    let (proxy, store) = through_proxy(&sandbox, 0);
    proxy.set(Some(Fault::LoseReplyThenRefuse(Duration::from_secs(3))));
    let guard = Store::open(store).unwrap().lease("l").unwrap().acquire().unwrap();
    // The grant was written again, which was its latest heartbeat.
    let age = SHARED.sql(&format!(
        "SELECT received - (record::json #>> '{{holders,0,renewed,micros}}')::bigint
         FROM {0}.tenure_heartbeats, {0}.tenure_leases",
        schema_of(&sandbox)
    ));
    assert!(age.parse::<u64>().unwrap() >= 3_000_000);
    guard.check().unwrap();
    guard.release().unwrap();
}

#[test]
fn a_watch_ends_with_an_error_when_the_server_stays_away() {
    let (server, sandbox) = with_own_server(|_| {});
    let store = with_timeout(&sandbox.store, "3s");
    let watch = sandbox.tenure("watch l").env("TENURE_STORE", store).start();
    wait_until("the first line", || watch.stdout().contains("initial"));
    server.crash();
    watch.finish().exits(125).says("cannot reach the store");
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "it needs setsid and flock")]
fn a_job_whose_keeper_is_killed_is_stopped_and_its_hook_is_told() {
    let sandbox = Sandbox::new();
    let mut holder = sandbox.tenure("run l --grace 1h --on-failure");
    let holder =
        holder.args(["echo $TENURE_OUTCOME $TENURE_EXIT_CODE", "--", "sh", "-c", STUBBORN]).start();
    sandbox.wait_for_line("started");
    let children =
        std::fs::read_to_string(format!("/proc/{0}/task/{0}/children", holder.pid())).unwrap();
    signal(children.split(' ').next().unwrap().parse().unwrap(), Signal::KILL);
    holder.finish().exits(125).prints("killed 137\n").says("lease-keeper process has died");
    assert_eq!(sandbox.last_outcome("l"), "killed");
    sandbox.run(SUCCESSOR).exits(0);
}

#[test]
fn a_job_whose_heartbeats_are_refused_is_stopped_with_the_servers_words() {
    let sandbox = Sandbox::new();
    let (holder, _) = start_stubborn(&sandbox, &with_timeout(&sandbox.store, "4s"));
    let table = format!("{}.tenure_heartbeats", schema_of(&sandbox));
    SHARED.sql(&format!("ALTER TABLE {table} ADD CONSTRAINT no_more CHECK (false) NOT VALID"));
    holder.finish().exits(125).says("its heartbeat did not reach").says("no_more");
}

#[test]
fn a_result_that_the_server_did_not_confirm_may_have_been_recorded() {
    let sandbox = Sandbox::new();
    let ((proxy, store), gate) = (fragile(&sandbox), sandbox.gate("gate"));
    let holder = sandbox.job("run l", &gate.script()).env("TENURE_STORE", store).start();
    gate.reached();
    proxy.set(Some(Fault::LoseReplyThenRefuse(Duration::from_secs(600))));
    gate.open();
    holder.finish().exits(0).says("recording that may have failed");
    assert_eq!(sandbox.status("l")["last_run"]["outcome"], "succeeded");
}

#[cfg(feature = "tokio")]
#[tokio::test]
async fn dropping_a_guard_in_a_task_does_not_wait_for_the_server() {
    let sandbox = Sandbox::new();
    let (proxy, store) = through_proxy(&sandbox, 0);
    let lease = Store::open(with_timeout(&store, "1h")).unwrap().lease("l").unwrap();
    let guard = lease.acquire_async().await.unwrap();
    proxy.set(Some(Fault::Silence));
    drop(guard);
    proxy.set(None);
    let next = lease.acquire_async().await.unwrap();
    assert_eq!(lease.history().unwrap().pop().unwrap().outcome, tenure::Outcome::Released);
    drop(next);
    lease.request().no_wait().acquire_async().await.unwrap().release_async().await.unwrap();
}

#[test]
fn a_queue_keeps_its_order_through_an_outage_in_which_its_holder_ends() {
    let sandbox = Sandbox::new();
    let ((proxy, store), gate) = (through_proxy(&sandbox, 0), sandbox.gate("gate"));
    let start = |script: &str| {
        sandbox
            .job("run l --wait -q", script)
            .env("TENURE_STORE", with_timeout(&store, "1m"))
            .start()
    };
    let mut all = vec![start(&gate.script())];
    gate.reached();
    for place in 1..=5 {
        all.push(start(&format!("echo {place} >>order")));
        sandbox.wait_for_waiters("l", place);
    }
    proxy.set(Some(Fault::Silence));
    sandbox.wait_for_waiters("l", 0);
    gate.open();
    proxy.set(None);
    all.into_iter().for_each(|it| _ = it.finish().exits(0));
    assert_eq!(sandbox.read("order"), "1\n2\n3\n4\n5\n");
}
