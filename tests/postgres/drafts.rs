//! The output of a refresh whose `tenure` was killed, which waits in a local folder.

use rustix::process::Signal;

use crate::support::tokens::{EXPIRED, FRESH, printing};
use crate::support::{Sandbox, Spawn};

#[test]
fn it_is_adopted_under_another_spelling_of_the_url_and_by_no_other_store() {
    // Root's default store does not follow HOME.
    let is_root = rustix::process::geteuid().is_root();
    for old in [Some(EXPIRED), None] {
        let (sandbox, stranger) = (Sandbox::new(), Sandbox::new());
        let refresh = |of: &Sandbox, host: &str, script: &str| {
            let given = format!("&spool={}", of.path("spool").display());
            let id = host.replace('.', "") + crate::schema_of(of);
            let own = format!("&spool={}", sandbox.path(format!("spool-{id}")).display());
            let url = of.store.to_str().unwrap().replace(&given, if is_root { &own } else { "" });
            let url = url.replace("127.0.0.1", host) + "&hostaddr=127.0.0.1";
            let mut job = sandbox.job("refresh l -q", script);
            job.env("TENURE_STORE", url).env("HOME", sandbox.path("")).start()
        };
        if let Some(old) = old {
            refresh(&sandbox, "127.0.0.1", &printing(old)).finish().exits(0);
        }
        let gate = sandbox.gate("gate");
        let script = format!("{}; {}", printing(FRESH), gate.script());
        let victim = refresh(&sandbox, "127.0.0.1", &script);
        gate.reached();
        victim.signal(Signal::KILL);
        victim.finish();
        refresh(&stranger, "localhost", "exit 9").finish().exits(9);
        refresh(&sandbox, "localhost", "exit 9").finish().exits(0).prints(FRESH);
    }
}

#[test]
fn forget_deletes_the_log_that_a_killed_tenure_left_on_this_host() {
    let (sandbox, logs) = (Sandbox::new(), "find spool -name '*.log' | wc -l | tr -d ' '");
    let gate = sandbox.gate("gate");
    let job = sandbox.job("run l --log", &format!("echo secret; {}", gate.script())).start();
    gate.reached();
    job.signal(Signal::KILL);
    let count = || sandbox.command("sh").args(["-c", logs]).finish();
    count().prints("1\n");
    crate::support::wait_until("the lease to be forgotten", || sandbox.run("forget l").code() == 0);
    count().prints("0\n");
}
