//! One file that several leases, stores, users and tools refresh.

use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};

use rustix::process::Signal;
use tenure::{ErrorKind, RefreshError};

use crate::support::tokens::{SPEND, freshness, pair, printing};
use crate::support::{Done, Sandbox, Spawn, has_tool};

const FILE: &str = "--file token.json --print access_token";

fn with_expired_file() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("token.json", pair(1, -60));
    sandbox
}

fn strays(sandbox: &Sandbox) -> String {
    sandbox.shell("find . -name '*token.json.*'").finish().stdout
}

#[test]
fn other_names_stores_and_paths_wait_their_turn() {
    let (sandbox, others) = (
        with_expired_file(),
        [
            "b --file token.json",
            "a --store other --file token.json",
            "c --file symlink",
            "d --file hard",
        ],
    );
    symlink("token.json", sandbox.path("symlink")).unwrap();
    fs::hard_link(sandbox.path("token.json"), sandbox.path("hard")).unwrap();
    let gate = sandbox.gate("gate");
    let first =
        sandbox.job(&format!("refresh a {FILE}"), &format!("{}; {SPEND}", gate.script())).start();
    gate.reached();
    let waiters = others.map(|words| {
        sandbox.job(&format!("refresh {words} -v --print access_token"), SPEND).start()
    });
    waiters.iter().for_each(|waiter| waiter.wait_to_say("locked by"));
    let library = sandbox.lease("e").request().no_wait().refresh().file(sandbox.path("token.json"));
    let refused = library.get(freshness, |old| sandbox.issuer().rotate(old));
    assert!(matches!(refused, Err(RefreshError::Lease(error)) if error.kind() == ErrorKind::Busy));
    gate.open();
    for caller in waiters.into_iter().chain([first]) {
        caller.finish().exits(0).prints("a2\n");
    }
    assert_eq!(sandbox.requests(), "r1");
}

#[test]
fn a_shared_value_takes_turns_with_the_command_and_adopts_what_it_left() {
    let sandbox = with_expired_file();
    let gate = sandbox.gate("gate");
    let victim =
        sandbox.job(&format!("refresh a {FILE}"), &format!("{}; {SPEND}", gate.script())).start();
    gate.reached();
    let shared = tenure::SharedValue::at(sandbox.path("token.json"));
    let hurried = shared.clone().timeout(std::time::Duration::from_millis(1));
    assert_eq!(hurried.remove().unwrap_err().kind(), ErrorKind::TimedOut);
    victim.signal(Signal::KILL);
    victim.finish().exits(137);
    gate.open();
    let new = shared.get(freshness, |old| sandbox.issuer().rotate(old)).unwrap();
    assert_eq!((new["access_token"].as_str(), &*sandbox.requests()), (Some("a2"), "r1"));
    assert_eq!(strays(&sandbox), "");
}

#[test]
fn names_that_each_must_refresh_replay_no_token_as_the_file_is_made_and_replaced() {
    let sandbox = Sandbox::new();
    let rotate = |old: Option<u32>| sandbox.issuer().spend(&format!("r{}", old.unwrap_or(1)));
    std::thread::scope(|scope| {
        for name in ["a", "a", "b", "c", "d", "e", "f", "g"] {
            let refresh = sandbox.lease(name).request().refresh().file(sandbox.path("token.json"));
            scope.spawn(move || (0..5).for_each(|_| _ = refresh.get(|_| false, rotate).unwrap()));
        }
    });
    assert_eq!((sandbox.read("token.json"), strays(&sandbox)), ("41".into(), "".into()));
}

#[test]
fn another_name_waits_for_a_killed_callers_command_and_adopts_its_output() {
    adopts_through(&with_expired_file(), "token.json");
}

#[test]
fn a_killed_callers_output_is_found_through_a_symlink_and_from_another_store() {
    let sandbox = with_expired_file();
    symlink("token.json", sandbox.path("link")).unwrap();
    adopts_through(&sandbox, "link --store other");
    assert!(sandbox.read("token.json").contains("r2"));
    assert_eq!(strays(&sandbox), "");
}

fn adopts_through(sandbox: &Sandbox, file: &str) {
    let gate = sandbox.gate("gate");
    let victim =
        sandbox.job(&format!("refresh a {FILE}"), &format!("{}; {SPEND}", gate.script())).start();
    gate.reached();
    victim.signal(Signal::KILL);
    victim.finish().exits(137);
    let other =
        sandbox.job(&format!("refresh b -v --print access_token --file {file}"), SPEND).start();
    other.wait_to_say("locked by");
    gate.open();
    other.finish().exits(0).prints("a2\n");
    assert_eq!(sandbox.requests(), "r1");
}

#[test]
fn one_names_failure_is_not_anothers() {
    let sandbox = with_expired_file();
    let gate = sandbox.gate("gate");
    let failing =
        sandbox.job(&format!("refresh a {FILE}"), &format!("{}; exit 69", gate.script())).start();
    gate.reached();
    let other = sandbox.job(&format!("refresh b -v {FILE}"), SPEND).start();
    other.wait_to_say("locked by");
    gate.open();
    failing.finish().exits(69);
    other.finish().exits(0).prints("a2\n");
}

#[test]
fn a_requests_own_flock_is_held_while_a_file_is_refreshed() {
    let sandbox = with_expired_file();
    let (lock, file) = (sandbox.path("vendor.lock"), sandbox.path("token.json"));
    let rotate = |old| {
        assert!(fs::File::open(&lock).unwrap().try_lock().is_err());
        sandbox.issuer().rotate(old)
    };
    let refresh = sandbox.lease("l").request().flock(&lock).refresh().file(file);
    assert_eq!(refresh.get(freshness, rotate).unwrap()["access_token"], "a2");
}

#[test]
fn a_command_that_saves_the_file_itself_or_touches_it_has_succeeded() {
    for then in [
        "mv new token.json; cat token.json",
        "tee token.json <new",
        "touch -t 203001010000 token.json; cat new",
    ] {
        let sandbox = with_expired_file();
        let done =
            sandbox.job(&format!("refresh l {FILE}"), &format!("({SPEND}) >new; {then}")).finish();
        assert_eq!(done.exits(0).prints("a2\n").stderr, "");
        assert_eq!(sandbox.status("l")["last_run"]["outcome"], "succeeded");
        assert!(sandbox.read("token.json").contains("r2"));
        assert_eq!(strays(&sandbox), "");
    }
}

#[test]
fn a_refresh_that_fails_returns_what_someone_saved_meanwhile() {
    let sandbox = with_expired_file();
    let script = format!("{} >token.json; exit 77", printing(&pair(7, 3600)));
    sandbox
        .job(&format!("refresh l {FILE}"), &script)
        .finish()
        .exits(0)
        .prints("a7\n")
        .says("code 77");

    sandbox.write("token.json", pair(1, -60));
    let overtaken = |old| {
        sandbox.write("token.json", pair(sandbox.issuer().spend("r1")?, 3600));
        sandbox.issuer().rotate(old)
    };
    let refresh = sandbox.lease("l").request().refresh().file(sandbox.path("token.json"));
    assert_eq!(refresh.get(freshness, overtaken).unwrap()["access_token"], "a2");
}

#[test]
fn a_file_that_a_group_shares_keeps_its_mode() {
    let sandbox = with_expired_file();
    sandbox.shell("chmod 660 token.json").finish().exits(0);
    sandbox.job(&format!("refresh l {FILE}"), SPEND).finish().exits(0).prints("a2\n");
    assert_eq!(fs::metadata(sandbox.path("token.json")).unwrap().mode() & 0o777, 0o660);
}

/// Calls twice on `box/token.json`, with mounts of its own that `mounts` makes.
fn refresh_after(sandbox: &Sandbox, mounts: &str) -> Option<Done> {
    let run = |script: &str| sandbox.command("unshare").args(["-rm", "sh", "-ec", script]).finish();
    sandbox.shell("mkdir box; : >box/token.json").finish().exits(0);
    if !has_tool("unshare") || run(mounts).code() != 0 {
        eprintln!("skipped: a file cannot be mounted here");
        return None;
    }
    sandbox.write("spend", SPEND);
    let call = "tenure refresh l --file box/token.json --print access_token -- sh spend";
    Some(run(&format!("{mounts}; {call}; {call}")))
}

#[test]
fn a_mounted_file_is_written_in_place_even_in_a_read_only_folder() {
    for folder in ["true", "mount --bind box box; mount -o remount,bind,ro box"] {
        let sandbox = Sandbox::new();
        sandbox.write("token.json", pair(1, -60) + &" ".repeat(100));
        let mounts = format!("{folder}; mount --bind token.json box/token.json");
        let Some(done) = refresh_after(&sandbox, &mounts) else { return };
        done.exits(0).prints("a2\na2\n");
        let saved = sandbox.read("token.json");
        assert!(saved.contains("r2") && saved.ends_with('}'), "{saved}");
        assert_eq!((sandbox.requests(), strays(&sandbox)), ("r1".into(), "".into()));
    }
}

#[test]
fn no_token_is_spent_for_a_file_that_cannot_be_saved() {
    let sandbox = with_expired_file();
    let mounts = "mount --bind token.json box/token.json; mount -o remount,bind,ro box/token.json";
    let Some(done) = refresh_after(&sandbox, mounts) else { return };
    done.exits(125).says("cannot replace or write box/token.json");
    assert_eq!(sandbox.requests(), "");
}

#[test]
fn a_killed_callers_output_is_adopted_after_the_file_is_touched_or_laid_out_anew() {
    let sandbox = with_expired_file();
    let gate = sandbox.gate("gate");
    let victim =
        sandbox.job(&format!("refresh a {FILE}"), &format!("{SPEND}; {}", gate.script())).start();
    gate.reached();
    victim.signal(Signal::KILL);
    victim.finish().exits(137);
    gate.open();
    sandbox.write("token.json", sandbox.read("token.json").replace(',', ",\n  "));
    sandbox.job(&format!("refresh a {FILE} --wait=1m"), SPEND).finish().exits(0).prints("a2\n");
    assert_eq!(sandbox.requests(), "r1");
}

#[test]
fn one_accounts_success_leaves_the_output_that_anothers_failure_kept() {
    let (sandbox, both) = (Sandbox::new(), |x: &str, y: &str| format!(r#"{{"x":{x},"y":{y}}}"#));
    let (old, new) = (pair(1, -60), pair(2, 3600));
    sandbox.write("token.json", both(&old, &old));
    let call = |name: &str, script: String| {
        sandbox
            .job(&format!("refresh {name} --file token.json --print {name}.access_token"), &script)
            .finish()
    };
    let failed = call("x", printing(&both(&new, &old)) + "; exit 1").exits(1);
    call("y", printing(&both(&old, &new))).exits(0);
    call("x", "echo invalid_grant; exit 1".into()).exits(1);
    assert_eq!(crate::support::tokens::kept(&failed.stderr), both(&new, &old));
}

#[test]
fn a_command_that_renames_over_the_file_still_has_its_turn() {
    let (sandbox, replace) = (with_expired_file(), "cp token.json new; mv new token.json");
    let gate = sandbox.gate("gate");
    let first = sandbox
        .job(&format!("refresh a {FILE}"), &format!("{replace}; {}; {SPEND}", gate.script()))
        .start();
    gate.reached();
    let second = sandbox.job(&format!("refresh b -v {FILE}"), SPEND).start();
    second.wait_to_say("locked by");
    gate.open();
    for caller in [first, second] {
        caller.finish().exits(0).prints("a2\n");
    }
    assert_eq!((sandbox.requests(), strays(&sandbox)), ("r1".into(), "".into()));
}
