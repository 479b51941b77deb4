//! Reading a file of jobs, and running one on Unix.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;

use crate::support::{Done, Sandbox, Spawn, can_run_under, has_tool, wait_until};

const GOOD: &str = "[jobs.good]\nevery = '0s'\ncommand = 'echo >>good'\n";

fn tick(sandbox: &Sandbox, jobs: &str) -> Done {
    sandbox.write("jobs.toml", jobs);
    sandbox.run("jobs tick jobs.toml")
}

#[test]
fn a_mistake_is_named_by_line_and_key_and_stops_only_its_job_and_the_followers() {
    for (key, said) in [
        ("evry = '1h'", "evry of 'bad': there is no such key; did you mean every?"),
        ("retry_after = '1h'", "did you mean retry-after?"),
        ("ttl = '2 hourz'", "ttl of 'bad': \"2 hourz\" is not a duration"),
        ("ttl = ['1h']", "ttl of 'bad': it takes text or a number"),
        ("log = 'yes'", "log of 'bad': write true or false"),
        ("after = 'nobody'", "after of 'bad': there is no job 'nobody'"),
        ("after = 'then'", "after of 'bad': it makes a circle"),
        ("within = '1m'", "within of 'bad': a time to start within needs a cron expression"),
        ("retry-delay = 1", "retry-delay of 'bad': it needs retries"),
        ("enabled = false", "there is no such key; the keys are"),
        ("a.b = 1", "put a name with a dot in quotes"),
        ("shell = 'zsh'", "shell of 'bad': give a list"),
        ("env = ['A=1']", "env of 'bad': write it as"),
    ] {
        let sandbox = Sandbox::new();
        let bad = format!("[jobs.bad]\n{key}\nevery = '0s'\ncommand = 'echo >bad'\n");
        let jobs = format!("{GOOD}{bad}[jobs.then]\nafter = 'bad'\ncommand = 'echo >bad'\n");
        tick(&sandbox, &jobs).exits(125).says("jobs.toml, line 5: ").says(said);
        assert_eq!((sandbox.read("good"), sandbox.read("bad")), ("\n".into(), "".into()), "{key}");
        assert!(sandbox.run("jobs status jobs.toml").exits(125).says(said).stdout.contains("good"));
        sandbox.run("jobs start jobs.toml bad").exits(125).says(said);
        sandbox.run("jobs start jobs.toml good").exits(0);
    }
}

#[test]
fn a_mistake_outside_a_job_is_named_once() {
    let sandbox = Sandbox::new();
    let other = GOOD.replace("jobs.good", "jobs.other");
    let done = tick(&sandbox, &format!("[defaults]\nttl = 'x'\n{GOOD}{other}")).exits(125);
    assert_eq!(done.says("line 2: ttl in the defaults").stderr.lines().count(), 1);
    tick(&sandbox, &format!("[job.l]\n{GOOD}")).exits(125).says("line 1: job: a file has only");
    tick(&sandbox, "[jobs.l]\nevery = 'daily'").exits(125).says("line 1: 'l': it has no command");
    tick(&sandbox, "\n[jobs.l]\nevery = daily").exits(125).says("line 3: it is not valid TOML");
}

#[test]
fn a_file_may_have_crlf_and_a_byte_order_mark() {
    let sandbox = Sandbox::new();
    let jobs =
        "\u{feff}[jobs.l]\nevery = '0s'\ncommand = \"\"\"\necho a >>ran\necho b >>ran\n\"\"\"\n";
    tick(&sandbox, &jobs.replace('\n', "\r\n")).exits(0);
    assert_eq!(sandbox.read("ran"), "a\nb\n");
}

#[test]
fn a_file_may_be_utf16_and_another_encoding_stops_only_a_job_that_it_garbles() {
    let sandbox = Sandbox::new();
    let utf16 =
        format!("\u{feff}{GOOD}").encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>();
    sandbox.write("jobs.toml", utf16);
    sandbox.run("jobs tick jobs.toml").exits(0);
    let latin = b"# caf\xe9\n[jobs.bad]\nevery = '0s'\ncommand = 'touch caf\xe9'\n";
    sandbox.write("jobs.toml", [latin, GOOD.as_bytes()].concat());
    sandbox.run("jobs tick jobs.toml").exits(125).says("line 4: command of 'bad': it is not UTF-8");
    assert_eq!(sandbox.read("good"), "\n\n");
}

#[test]
fn a_job_cannot_follow_one_in_another_store() {
    let jobs = format!("{GOOD}[jobs.then]\nafter = 'good'\nstore = 'other'\ncommand = 'true'\n");
    tick(&Sandbox::new(), &jobs)
        .exits(125)
        .says("line 5: after of 'then': 'good' has another store");
}

#[test]
fn a_list_is_run_as_it_stands_and_a_pipeline_fails_if_any_part_does() {
    let sandbox = Sandbox::new();
    let list = "[jobs.l]\nevery = '0s'\nlog = false\ncommand = ['echo', '$HOME', '*', '--', 1]";
    tick(&sandbox, list).exits(0).prints("$HOME * -- 1\n");
    if has_tool("bash") {
        tick(&sandbox, "[jobs.l]\nevery = '0s'\ncommand = 'false | cat'").exits(1);
    }
}

#[test]
fn a_job_replaces_or_drops_a_default_and_has_its_own_zone() {
    let sandbox = Sandbox::new();
    let defaults = "[defaults]\nevery = 'daily'\nok-exit = [3, 4]\ncommand = 'exit 3'\n";
    let jobs = "[jobs.a]\nzone = 'XYZ-9'\n[jobs.b]\nok-exit = 4\n[jobs.c]\nevery = false\n";
    tick(&sandbox, &[defaults, jobs].concat()).exits(1);
    let outcomes = ["a", "b", "c"].map(|name| sandbox.status(name)["last_run"]["outcome"].clone());
    assert_eq!(serde_json::json!(outcomes), serde_json::json!(["succeeded", "failed", null]));
    let due = sandbox.status("a").to_string();
    assert!(due.contains("T15:00:00"), "{due}");
}

#[test]
fn a_job_whose_folder_is_gone_is_reported_and_still_has_its_notifier_run() {
    let sandbox = Sandbox::new();
    sandbox.run("run l -- false").exits(1);
    let job = "[jobs.l]\nevery = '0s'\ndir = 'gone'\nnotify = 'echo >>told'\ncommand = 'true'";
    tick(&sandbox, job).exits(125).says("cannot start 'l' in");
    assert_eq!(sandbox.read("told"), "\n");
}

#[test]
fn root_refuses_a_file_that_others_can_write_to() {
    let sandbox = Sandbox::new();
    sandbox.write("jobs.toml", GOOD);
    std::fs::set_permissions(sandbox.path("jobs.toml"), Permissions::from_mode(0o664)).unwrap();
    let done = sandbox.run("jobs tick jobs.toml");
    if sandbox.shell("id -u").finish().stdout == "0\n" {
        done.exits(125).says("others can write to it");
        assert_eq!(sandbox.read("good"), "");
    } else {
        done.exits(0);
    }
}

#[cfg(target_os = "linux")]
#[test]
fn as_pid_1_it_reaps_orphans() {
    const AS_INIT: &str = "unshare -rpf --mount-proc --kill-child";
    let sandbox = Sandbox::new();
    if !can_run_under(AS_INIT) {
        return;
    }
    // The orphan outlives its job's `tenure`. An entry of /proc lasts until its process is reaped.
    let gate = sandbox.gate("gate");
    sandbox.write("orphan", gate.script());
    let watch = "while [ -e /proc/$(cat pid) ]; do sleep 0.02; done; echo >reaped";
    sandbox.write(
        "jobs.toml",
        format!(
            "[jobs.l]\nevery = '1000d'\ncommand = 'sh orphan & echo $! >pid'\n\
             [jobs.watch]\nafter = 'l'\ncommand = '{watch}'"
        ),
    );
    let init = sandbox.under(AS_INIT, &sandbox.tenure("jobs up jobs.toml")).start();
    init.wait_to_say("'watch' started");
    gate.open();
    wait_until("the orphan to be reaped", || sandbox.path("reaped").exists());
}

#[test]
fn a_job_may_name_its_own_store_by_key_or_by_variable() {
    let sandbox = Sandbox::new();
    for (key, store) in [("store = 'one'", "one"), ("env.TENURE_STORE = 'two'", "two")] {
        tick(&sandbox, &format!("{GOOD}{key}")).exits(0);
        sandbox.run(&format!("status good --store {store} --max-age 1h")).exits(0);
    }
    assert!(!sandbox.path("store").exists());
}
