//! A rotated token outlives a kill, a full disk and a store that fails.

use std::fs;

use rustix::process::Signal;

use crate::support::tokens::{EXPIRED, FRESH, assert_private, kept, printing};
use crate::support::{Sandbox, Spawn, has_tool};

/// Kills `tenure` in the middle of a refresh whose command then prints `output`, with another caller
/// waiting. That one's command prints what it is handed on standard error, and exits 9.
fn successor(sandbox: &Sandbox, options: &str, output: &str) -> crate::support::Done {
    sandbox.refresh(options, EXPIRED).exits(0);
    let (gate, words) = (sandbox.gate("gate"), format!("refresh l -q {options}"));
    let victim = sandbox.job(&words, &format!("{}; {}", gate.script(), printing(output))).start();
    gate.reached();
    victim.signal(Signal::KILL);
    victim.finish().exits(137);
    let successor = sandbox.job(&words, "echo $TENURE_PREVIOUS $(cat) >handed; exit 9").start();
    sandbox.wait_for_waiters("l", 1);
    gate.open();
    successor.finish()
}

#[test]
fn what_a_killed_refresh_obtained_is_adopted_by_the_next_caller() {
    for options in ["", "--file token.json"] {
        let sandbox = Sandbox::new();
        assert_eq!(successor(&sandbox, options, FRESH).exits(0).prints(FRESH).stderr, "");
        sandbox.run(&format!("refresh l {options} -- false")).exits(0).prints(FRESH);
    }
}

#[test]
fn a_plain_token_is_adopted_only_if_its_command_exited_0() {
    for (exit, served) in [(0, "rotated"), (1, "again")] {
        let sandbox = Sandbox::new();
        let (gate, words) = (sandbox.gate("gate"), "refresh l -q --lifetime 1h");
        let script = format!("{}; printf rotated; exit {exit}", gate.script());
        let victim = sandbox.job(words, &script).start();
        gate.reached();
        victim.signal(Signal::KILL);
        victim.finish().exits(137);
        gate.open();
        sandbox.job(words, "printf again").finish().exits(0).prints(served);
        assert!(!sandbox.lease_folder("l").join(".value.receipt").exists());
    }
}

#[test]
fn a_command_that_kills_its_own_parent_is_still_seen_to_its_end() {
    let sandbox = Sandbox::new();
    let script = "kill -9 $PPID; sleep 0.1; printf rotated";
    sandbox.job("refresh l --lifetime 1h", script).finish().exits(0).prints("rotated");
}

#[test]
fn it_is_adopted_even_if_it_has_expired_since() {
    let (sandbox, rotated) = (Sandbox::new(), EXPIRED.replace("old", "rotated"));
    successor(&sandbox, "", &rotated).exits(9);
    assert_eq!(sandbox.read("handed"), format!("crashed {rotated}\n"));
}

#[test]
fn what_a_killed_refresh_left_that_is_no_value_is_kept_aside() {
    for output in [r#"{"token":"SECRET-cut"#, r#"{"error":"invalid_grant"}"#] {
        let sandbox = Sandbox::new();
        assert_eq!(kept(&successor(&sandbox, "", output).exits(9).stderr), output);
        assert_eq!(sandbox.read("handed"), format!("crashed {EXPIRED}\n"));
    }
}

#[test]
fn a_killed_leader_of_once_is_replaced_by_a_waiter() {
    let sandbox = Sandbox::new();
    let leader = sandbox.hold("once l", &sandbox.gate("gate"));
    let waiters = [(); 8].map(|()| sandbox.job("once l", "echo $TENURE_PREVIOUS >>runs").start());
    sandbox.wait_for_waiters("l", 8);
    leader.signal_group(Signal::KILL);
    waiters.into_iter().for_each(|waiter| _ = waiter.finish().exits(0));
    assert_eq!(sandbox.read("runs"), "crashed\n");
}

#[test]
fn a_login_during_the_refresh_stands_and_the_output_is_kept() {
    let sandbox = Sandbox::new();
    sandbox.write("token.json", EXPIRED);
    let login = FRESH.replace("new", "from-login");
    let script = format!("{} >token.json; {}", printing(&login), printing(FRESH));
    let done = sandbox.job("refresh l --file token.json", &script).finish();
    assert_eq!(kept(&done.exits(0).prints(&login).says("someone else rewrote").stderr), FRESH);
    assert_eq!(sandbox.read("token.json"), login);
}

#[test]
fn output_that_could_not_be_installed_is_adopted_once_the_fault_is_gone() {
    let sandbox = Sandbox::new();
    sandbox.write("token.json", EXPIRED);
    let script = format!("mv token.json away; mkdir token.json; {}", printing(FRESH));
    let done = sandbox.job("refresh l --file token.json", &script).finish();
    assert_eq!(kept(&done.exits(125).stderr), FRESH);
    sandbox.shell("rmdir token.json; mv away token.json").finish().exits(0);
    sandbox.run("refresh l --file token.json -- false").exits(0).prints(FRESH);
}

#[test]
fn the_same_failure_again_and_again_is_kept_once() {
    let sandbox = Sandbox::new();
    for _ in 0..3 {
        sandbox.job("refresh l --file folder/token", "echo denied; exit 1").finish().exits(1);
    }
    assert_eq!(fs::read_dir(sandbox.path("folder")).unwrap().count(), 1);
}

#[test]
fn the_value_is_private_and_in_no_other_file_of_the_store() {
    let sandbox = Sandbox::new();
    for value in [EXPIRED, FRESH] {
        sandbox.write("new", value);
        sandbox.shell("umask 0; tenure refresh l -- cat new").finish().exits(0);
    }
    assert_private(sandbox.lease_folder("l").join("value"));
    let search = "find store -type f -exec grep -l SECRET {} +";
    sandbox.shell(search).finish().prints("store/l.lease/value\n");
}

#[test]
fn the_value_is_synced_and_in_place_before_it_is_printed() {
    let sandbox = Sandbox::new();
    if !has_tool("strace") || sandbox.shell("strace -o trace true").finish().code() != 0 {
        return;
    }
    sandbox.write("new", FRESH);
    let traced = "strace -o trace -y -e trace=fsync,write,/rename tenure refresh l -- cat new";
    sandbox.shell(traced).finish().exits(0);
    let trace = sandbox.read("trace");
    let mut calls = trace.lines();
    for (call, target) in [
        ("fsync", ".draft-"),
        ("rename", "\"value\""),
        ("fsync", "l.lease>"),
        ("write(1", "SECRET"),
    ] {
        assert!(calls.any(|line| line.starts_with(call) && line.contains(target)), "{trace}");
    }
}

#[test]
fn a_full_disk_stops_a_refresh_before_it_starts_and_never_after() {
    let sandbox = Sandbox::new();
    let mount = "mkdir -p store && mount -t tmpfs -o size=512k,mode=700 none store";
    let on_small_disk = |script: &str| {
        let mut unshare = sandbox.command("unshare");
        unshare.args(["-rm", "sh", "-ec", &format!("{mount}; {script}")]).finish()
    };
    if !has_tool("unshare") || on_small_disk("true").code() != 0 {
        return eprintln!("skipped: a filesystem cannot be mounted here");
    }
    sandbox.write("old", EXPIRED);
    sandbox.write("new", FRESH);
    let done = on_small_disk(
        "tenure refresh l -- cat old >/dev/null
         fill='cat /dev/zero >store/filler 2>/dev/null || true'
         sh -c \"$fill\"
         tenure refresh l -- touch spent || echo $?
         rm store/filler
         tenure refresh l -- sh -c \"$fill; cat new\"
         tenure refresh l -- false",
    );
    done.exits(0).says("free some space").prints(&format!("125\n{FRESH}{FRESH}"));
    assert!(!sandbox.path("spent").exists());
}
