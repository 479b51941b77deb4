//! Several users, and several pid namespaces, in one store. These need root. The users are bare
//! numbers, with no accounts.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::process::Command;

use rustix::process::Signal;

use crate::support::{Done, Sandbox, Spawn, can_run_under, has_tool, is_alive, wait_until};

const ROOT: &str = "env";
const ALICE: &str = "setpriv --reuid 61001 --regid 61001 --groups 61000";
const BOB: &str = "setpriv --reuid 61002 --regid 61002 --groups 61000";
const OUTSIDER: &str = "setpriv --reuid 61003 --regid 61003 --clear-groups";
const CONTAINER: &str = "unshare --pid --fork --kill-child --mount-proc";

/// A sandbox that other users can enter, with a copy of `tenure`, a folder `open` that they can all
/// write to, and whatever `script` adds.
fn machine(script: &str) -> Option<Sandbox> {
    let sandbox = can_run_under(ALICE).then(Sandbox::new)?;
    let copy = "cp \"$(command -v tenure)\" . && chmod 755 . tenure && mkdir -m 1777 open";
    sandbox.shell(&format!("{copy} && {script}")).finish().exits(0);
    Some(sandbox)
}

/// A store for the group of Alice and Bob. It is not setgid, so `tenure` must see to the group.
const SHARED: &str = "mkdir -m 770 store && chgrp 61000 store";

/// `tenure ARGUMENTS` as `user`, with a umask that shares nothing.
fn as_user(sandbox: &Sandbox, user: &str, arguments: &str) -> Command {
    sandbox.under(user, &sandbox.shell(&format!("umask 077; exec ./tenure {arguments}")))
}

fn run(sandbox: &Sandbox, user: &str, arguments: &str) -> Done {
    as_user(sandbox, user, arguments).finish()
}

/// Holds `l` as `user` on a job that stays at the gate `open/gate`.
fn hold(sandbox: &Sandbox, user: &str, options: &str) -> crate::support::Process {
    let gate = sandbox.gate("open/gate");
    let mut command = as_user(sandbox, user, &format!("run l {options} -- sh -c \"$0\""));
    let process = command.arg(gate.script()).start();
    gate.reached();
    sandbox.wait_until_supervised("l");
    process
}

#[test]
fn root_and_users_exclude_each_other_and_hand_over() {
    for (first, second) in [(ROOT, ALICE), (ALICE, ROOT), (ALICE, BOB)] {
        let Some(sandbox) = machine(&format!("{SHARED} && echo a >items && chmod 644 items"))
        else {
            return;
        };
        let holder = hold(&sandbox, first, "--every 1h");
        run(&sandbox, second, "run l -- true").exits(75).says(&format!("pid {}", holder.pid()));
        let waiter = as_user(&sandbox, second, "run l --wait --every 1h -- echo again").start();
        sandbox.wait_for_waiters("l", 1);
        sandbox.gate("open/gate").open();
        assert_eq!(holder.finish().exits(0).stderr, "");
        waiter.finish().exits(0).prints("");
        for user in [first, second] {
            assert_eq!(run(&sandbox, user, "sweep l --items items -- true").exits(0).stderr, "");
        }
        assert_eq!(run(&sandbox, second, "history l --json").json().as_array().unwrap().len(), 3);
        run(&sandbox, second, "forget l").exits(0);
    }
}

#[test]
fn a_permission_error_is_never_busy() {
    let Some(sandbox) = machine(SHARED) else { return };
    let _holder = hold(&sandbox, ALICE, "");
    for words in ["run l -- true", "run l --wait -- true", "acquire l --ttl 1h", "status l"] {
        run(&sandbox, OUTSIDER, words).fails_with("check its owner and permissions");
    }
    for file in ["*.fifo", "record.json", ""] {
        sandbox.shell(&format!("chmod g= store/l.lease/{file}")).finish().exits(0);
        run(&sandbox, BOB, "run l -- true").fails_with("check its owner and permissions");
    }
}

#[test]
fn one_users_crash_frees_the_lease_for_another() {
    let Some(sandbox) = machine(SHARED) else { return };
    let holder = hold(&sandbox, ROOT, "");
    let waiter = as_user(&sandbox, BOB, "run l --wait -- printenv TENURE_PREVIOUS").start();
    sandbox.wait_for_waiters("l", 1);
    holder.signal_group(Signal::KILL);
    waiter.finish().exits(0).prints("crashed\n");
    sandbox.assert_tidy("l");
}

#[test]
fn a_job_that_a_thief_may_not_signal_is_stopped_by_its_own_supervisor() {
    let Some(sandbox) = machine(SHARED) else { return };
    let holder = hold(&sandbox, ALICE, "");
    run(&sandbox, BOB, "run l --steal -- true").exits(0);
    holder.finish().exits(75).says("stolen");
}

#[test]
fn root_leaves_a_users_own_store_usable_by_that_user() {
    let Some(sandbox) = machine("mkdir -m 700 store && chown 61001:61001 store") else { return };
    run(&sandbox, ROOT, "run l --every 1h -- true").exits(0);
    run(&sandbox, ROOT, "refresh l --lifetime 1h -- echo token").exits(0);
    run(&sandbox, ALICE, "run l --every 1h -- false").exits(0);
    run(&sandbox, ALICE, "refresh l --lifetime 1h -- false").exits(0).prints("token\n");
    assert_eq!(run(&sandbox, ALICE, "run l -- true").exits(0).stderr, "");
}

#[test]
fn a_value_stays_unreadable_to_the_rest_of_the_group() {
    let Some(sandbox) = machine(SHARED) else { return };
    let assert_hidden = || {
        let search = sandbox.shell("grep -rs hunter2 store");
        sandbox.under(BOB, &search).finish().prints("");
    };
    run(&sandbox, ALICE, "refresh l --lifetime 1us -- echo hunter2").exits(0);
    run(&sandbox, ALICE, "refresh l --lifetime 1us -- sh -c 'cat; false'").exits(1).says("kept");
    run(&sandbox, BOB, "refresh l --lifetime 1h -- echo mine").exits(125).prints("");
    assert_hidden();

    // Taken for a damaged record, the value is copied aside.
    sandbox.shell("cd store/l.lease && mv value record.json").finish().exits(0);
    run(&sandbox, ALICE, "run l -- true").exits(0).says("record.damaged");
    assert_hidden();
}

#[test]
fn a_new_store_is_private_whatever_the_umask() {
    let sandbox = Sandbox::new();
    sandbox.shell("umask 0; tenure refresh l --lifetime 1h -- echo token").finish().exits(0);
    sandbox.shell("find store -perm /077").finish().exits(0).prints("");
}

#[test]
fn a_store_that_anyone_can_write_to_is_refused() {
    let sandbox = Sandbox::new();
    sandbox.shell("mkdir -m 1777 store").finish().exits(0);
    sandbox.run("run l -- true").fails_with("any user can write");
    let claim = tenure::Store::open(&sandbox.store).and_then(|store| store.lease("l")?.acquire());
    assert_eq!(crate::support::refusal(claim), tenure::ErrorKind::UnsafeStore);
    sandbox.run("run l --store store/mine -- true").exits(0);
}

#[test]
fn a_store_in_a_folder_that_a_stranger_made_first_is_refused() {
    let squat = "mkdir -m 755 open/taken open/taken/store && chown -R 61003 open/taken";
    let Some(sandbox) = machine(&format!("{squat} && ln -s open/taken link")) else { return };
    for store in ["open/taken", "open/taken/store", "open/taken/new", "link", "link/store"] {
        for user in [ROOT, ALICE] {
            let words = format!("run l --store {store} -- true");
            run(&sandbox, user, &words).fails_with("is not safe: user 61003 made");
        }
    }
    let store = tenure::Store::open(sandbox.path("open/taken/store"));
    let claim = store.and_then(|store| store.lease("l")?.acquire());
    assert_eq!(crate::support::refusal(claim), tenure::ErrorKind::UnsafeStore);
    assert_eq!(fs::read_dir(sandbox.path("open/taken")).unwrap().count(), 1);
    run(&sandbox, ALICE, "run l --store open/mine -- true").exits(0);
    assert_eq!(sandbox.path("open/mine").metadata().unwrap().uid(), 61001);
}

#[test]
fn pid_namespaces_exclude_each_other_and_see_each_others_crashes() {
    for (first, second) in [(CONTAINER, ROOT), (ROOT, CONTAINER), (CONTAINER, CONTAINER)] {
        let Some(sandbox) = machine("true").filter(|_| can_run_under(CONTAINER)) else { return };
        let holder = hold(&sandbox, first, "");
        run(&sandbox, second, "run l -- true").exits(75);
        assert_eq!(run(&sandbox, second, "status l --json").json()["state"], "held");
        let waiter = as_user(&sandbox, second, "run l --wait -- printenv TENURE_PREVIOUS").start();
        sandbox.wait_for_waiters("l", 1);
        holder.signal_group(Signal::KILL);
        waiter.finish().exits(0).prints("crashed\n");
    }
}

#[test]
fn a_job_in_another_pid_namespace_is_never_signalled_or_replaced_while_it_lives() {
    let Some(sandbox) = machine("true").filter(|_| can_run_under(CONTAINER)) else { return };
    let holder = hold(&sandbox, ROOT, "--grace 0");
    let job = sandbox.gate("open/gate").reached();
    holder.signal(Signal::KILL);
    holder.finish().exits(137);
    run(&sandbox, CONTAINER, "run l --steal -- true").exits(75).says("cannot be reached from here");
    assert!(is_alive(job));
    sandbox.gate("open/gate").open();
    wait_until("the lease to be free", || run(&sandbox, CONTAINER, "run l -- true").code() == 0);
}

#[test]
fn a_job_that_hidepid_hides_is_held_and_not_orphaned() {
    let Some(sandbox) = machine(SHARED).filter(|_| can_run_under(CONTAINER)) else { return };
    let gate = sandbox.gate("open/gate");
    // In a pid namespace of its own, so that no kernel applies the option to the machine's `/proc`.
    let script = format!(
        "mount -o remount,hidepid=2 /proc || exit; {ALICE} ./tenure run l -- sh -c \"$0\" & \
         until [ -e open/gate ]; do sleep 0.02; done; {BOB} ./tenure status l --json"
    );
    let status = sandbox.under(CONTAINER, sandbox.shell(&script).arg(gate.script())).finish();
    assert_eq!(status.exits(0).json()["state"], "held");
}

#[test]
fn an_orphan_that_cannot_be_examined_is_named_as_a_suspect() {
    // A setgid program, as `ssh-agent` is, keeps its environment and descriptors from its own user.
    let agent = "cp /bin/sleep agent && chgrp 61009 agent && chmod 2755 agent";
    let Some(sandbox) = machine(&format!("{SHARED} && {agent}")) else { return };
    let job = "run l -- sh -c './agent 600 & echo $! >open/agent; kill -9 $PPID'";
    run(&sandbox, ALICE, job).exits(137);
    let named = format!("agent (pid {})", sandbox.wait_for_line("open/agent"));
    wait_until("its name", || {
        run(&sandbox, ALICE, "run l -- true").exits(75).stderr.contains(&named)
    });
}

#[test]
fn a_new_store_in_a_setgid_folder_that_a_group_can_write_to_is_the_groups() {
    for (mode, first, made, code) in
        [("2775", ALICE, 0o2770, 0), ("2770", ROOT, 0o2770, 0), ("775", ALICE, 0o700, 125)]
    {
        let volume = format!("mkdir volume && chgrp 61000 volume && chmod {mode} volume");
        let Some(sandbox) = machine(&volume) else { return };
        let once = "once l --store volume/state/store -- echo ran";
        run(&sandbox, first, once).exits(0).prints("ran\n");
        run(&sandbox, BOB, once).exits(code).prints("");
        run(&sandbox, OUTSIDER, once).exits(125);
        for folder in ["volume/state", "volume/state/store"] {
            assert_eq!(fs::metadata(sandbox.path(folder)).unwrap().mode() & 0o7777, made, "{mode}");
        }
    }
}

#[test]
fn a_store_that_root_creates_in_a_users_folder_is_that_users() {
    let Some(sandbox) = machine("mkdir home && chown 61001:61001 home") else { return };
    let every = "run l --store home/state/store --every 1h";
    run(&sandbox, ROOT, &format!("{every} -- true")).exits(0);
    sandbox.shell("find home -type d ! -uid 61001").finish().exits(0).prints("");
    run(&sandbox, ALICE, &format!("{every} -- false")).exits(0);
    assert_eq!(run(&sandbox, ALICE, &format!("{every} --force -- true")).exits(0).stderr, "");
}

#[test]
fn a_user_builds_on_after_root_has_built_or_been_killed_in_that_users_folder() {
    for options in ["", "--in-place", "--output"] {
        for (more, code) in [("", 0), ("kill -9 $PPID", 137)] {
            let _context = crate::trace::Context(format!("{options} {more}"));
            let Some(sandbox) = machine("mkdir cache && chown 61001:61001 cache") else { return };
            if options == "--output" {
                sandbox.shell("touch cache/it && chown 61001:61001 cache/it").finish().exits(0);
            }
            let make = |user: &str, key, more| {
                let store = if user == ROOT { "store" } else { "open/store" };
                let job = sandbox.make_and(&format!("--store {store} {options}"), key, more);
                let mut command = sandbox.shell(r#"umask 022; exec ./tenure "$@""#);
                sandbox.under(user, command.arg("sh").args(job.get_args())).finish()
            };
            make(ROOT, 1, more).exits(code);
            sandbox.wait_for_builders();
            for key in [1, 2, 3] {
                make(ALICE, key, "").exits(0);
                assert_eq!(sandbox.key(), Some(key));
            }
            // Only root can remove root's files.
            tenure::CacheEntry::clean(sandbox.path("cache")).unwrap();
            sandbox.assert_only(3);
        }
    }
}

#[test]
fn an_access_list_is_kept_and_a_folders_default_adds_nothing_to_it() {
    for options in ["--output", "", "--in-place"] {
        for list in ["-m u:61001:rx", "-b"] {
            let Some(sandbox) = machine("mkdir cache").filter(|_| has_tool("setfacl")) else {
                return;
            };
            sandbox.make(options, 1).finish().exits(0);
            let set = format!(
                "chmod u=rwx,g=,o= cache/it && setfacl {list} cache/it && setfacl -dm u:61002:rwx cache"
            );
            if sandbox.shell(&set).finish().code() != 0 {
                return eprintln!("skipped: this filesystem has no access lists");
            }
            let rights = || sandbox.shell("getfacl -acn cache/it").finish().exits(0).stdout;
            let before = rights();
            sandbox.make(options, 2).finish().exits(0);
            assert_eq!((sandbox.key(), rights()), (Some(2), before), "{options} {list}");
        }
    }
}

#[test]
fn a_job_that_cannot_be_stopped_is_reported_by_its_own_tenure_and_by_a_quiet_caller() {
    let as_bob = r#"cp "$(command -v setpriv)" bob && chown 61002 bob && chmod 4755 bob"#;
    let Some(sandbox) = machine(&format!("{SHARED} && {as_bob}")) else { return };
    if sandbox.shell(&format!("{ALICE} ./bob --reuid 61002 true")).finish().code() != 0 {
        return eprintln!("skipped: the sandbox's filesystem ignores setuid");
    }
    let job =
        "./bob --reuid 61002 sh -c 'echo >open/began; until [ -e open/go ]; do sleep 0.05; done'";
    let call = |rest: &str| {
        sandbox.shell(&format!("exec {ALICE} ./tenure run l -q --grace 0s --ttl 1h {rest}"))
    };
    let own = call(&format!("--log -- {job}")).start();
    sandbox.wait_for_line("open/began");
    let id = sandbox.status("l")["holders"][0]["id"].as_str().unwrap().to_owned();
    sandbox.run(&format!("renew l --id {id} --ttl 1ms")).exits(0);
    own.wait_to_say("cannot be stopped");
    call("-- true").finish().exits(75).says("could not be stopped");
    sandbox.write("open/go", "");
    own.finish().exits(124).says("timed out after 1ms");
}
