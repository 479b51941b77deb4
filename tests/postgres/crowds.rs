//! Many holders and long queues, on a slow network and on a server that others need too.

use std::ffi::OsString;
use std::process::Command;

use crate::support::{Process, Sandbox, Spawn, wait_until};
use crate::{through_proxy, with_own_server, with_timeout};

/// Waits for each in turn, so that a long queue has a deadline for each step and not for them all.
fn all_succeed(processes: Vec<Process>) {
    processes.into_iter().for_each(|process| assert_eq!(process.finish().exits(0).stderr, ""));
}

/// Starts a job that appends `place` to the file `order`.
fn waiter(sandbox: &Sandbox, store: &OsString, place: usize) -> Process {
    let mut job = sandbox.job("run l --wait -q", &format!("echo {place} >>order"));
    job.env("TENURE_STORE", store).start()
}

/// Waits for a count to reach `goal`, with a deadline for each step.
fn reaches(what: &str, goal: usize, count: impl Fn() -> usize) {
    while let before = count()
        && before < goal
    {
        wait_until(what, || count() > before);
    }
}

/// A job that ends when the test lets go of the file `latch`. Unlike a gate, it does not poll.
fn latched(sandbox: &Sandbox, words: &str) -> Command {
    let mut command = sandbox.tenure(words);
    command.args(["--", "sh", "-c", "echo >>started; flock -s latch true"]);
    command
}

fn latch(sandbox: &Sandbox) -> std::fs::File {
    let file = std::fs::File::create(sandbox.path("latch")).unwrap();
    file.lock().unwrap();
    file
}

#[test]
fn shared_holders_finish_at_70_ms() {
    share_at_70_ms(20);
}

#[test]
fn a_holder_and_its_waiters_finish_at_70_ms() {
    queue_at_70_ms(60);
}

#[test]
fn a_long_queue_is_served_in_order_on_half_of_a_default_server() {
    queue_on_a_default_server(130);
}

#[test]
#[ignore = "takes minutes"]
fn the_same_holds_for_large_crowds() {
    share_at_70_ms(100);
    queue_at_70_ms(200);
    queue_on_a_default_server(500);
}

fn share_at_70_ms(count: usize) {
    let sandbox = Sandbox::new();
    let ((_proxy, store), latch) = (through_proxy(&sandbox, 70), latch(&sandbox));
    let store = with_timeout(&store, "1m");
    let start = |_| latched(&sandbox, "run l --shared").env("TENURE_STORE", &store).start();
    let holders = (0..count).map(start).collect();
    reaches("a holder to start", count, || sandbox.read("started").len());
    latch.unlock().unwrap();
    all_succeed(holders);
    let history = sandbox.lease("l").history().unwrap();
    assert_eq!(history.iter().filter(|run| run.exit_code == Some(0)).count(), count);
}

fn queue_at_70_ms(count: usize) {
    let sandbox = Sandbox::new();
    let ((_proxy, store), latch) = (through_proxy(&sandbox, 70), latch(&sandbox));
    let (store, lease) = (with_timeout(&store, "1m"), sandbox.lease("l"));
    let holder = latched(&sandbox, "run l").env("TENURE_STORE", &store).start();
    sandbox.wait_for_line("started");
    let mut waiters: Vec<_> = (0..count).map(|place| waiter(&sandbox, &store, place)).collect();
    reaches("a waiter to queue", count, || lease.status().unwrap().waiters.len());
    latch.unlock().unwrap();
    reaches("a waiter to be served", count, || sandbox.read("order").lines().count());
    waiters.push(holder);
    all_succeed(waiters);
}

fn queue_on_a_default_server(count: usize) {
    let (server, sandbox) = with_own_server(|server| server.configure("max_connections = 100"));
    let (store, lease) = (with_timeout(&sandbox.store, "1m"), sandbox.lease("l"));
    let guard = tenure::Store::open(&store).unwrap().lease("l").unwrap().acquire().unwrap();
    let assert_half_free = || {
        let query = "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'tenure'";
        let taken: usize = server.sql(query).parse().unwrap();
        assert!(taken <= 50, "{taken} connections");
    };
    let mut waiters = Vec::new();
    while waiters.len() < count {
        waiters.extend((waiters.len()..).take(10).map(|place| waiter(&sandbox, &store, place)));
        sandbox.wait_for_waiters("l", waiters.len());
        assert_half_free();
    }
    let place_of = |pid| waiters.iter().position(|waiter| waiter.pid() == pid).unwrap();
    let queue = lease.status().unwrap().waiters;
    let order: String = queue.iter().map(|waiter| format!("{}\n", place_of(waiter.pid))).collect();
    guard.release().unwrap();
    for served in (10..=count).step_by(10) {
        wait_until("ten to be served", || sandbox.read("order").lines().count() >= served);
        assert_half_free();
    }
    all_succeed(waiters);
    assert_eq!(sandbox.read("order"), order);
}

#[test]
fn a_server_with_no_connection_to_spare_is_waited_for() {
    let (server, sandbox) = with_own_server(|_| {});
    sandbox.run("run l -- true").exits(0);
    server.sql("CREATE ROLE ann LOGIN CONNECTION LIMIT 0 IN ROLE tenure");
    let store = with_timeout(&sandbox.store, "1m").to_str().unwrap().replace("tenure@", "ann@");
    let caller = sandbox.tenure("run l -- echo ran").env("TENURE_STORE", store).start();
    // So many tries take longer than a server that cannot be reached is given.
    wait_until("a dozen refusals", || {
        let log = std::fs::read_to_string(server.path("log")).unwrap();
        log.matches("too many connections").count() >= 12
    });
    server.sql("ALTER ROLE ann CONNECTION LIMIT -1");
    caller.finish().exits(0).prints("ran\n");
}
