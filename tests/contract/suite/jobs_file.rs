//! `tenure jobs`.

use std::collections::BTreeSet;

use crate::SHELL;
use crate::support::{Blow, Done, Process, Sandbox, Spawn, is_alive, strike, wait_until};

/// Writes `jobs.toml`, in one step since `up` may be reading it.
fn set_jobs(sandbox: &Sandbox, jobs: &str) {
    sandbox.write("new.toml", format!("[defaults]\nshell = [{SHELL:?}, '-c']\n{jobs}"));
    std::fs::rename(sandbox.path("new.toml"), sandbox.path("jobs.toml")).unwrap();
}

fn with_jobs(jobs: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    set_jobs(&sandbox, jobs);
    sandbox
}

fn tick(sandbox: &Sandbox) -> Done {
    sandbox.run("jobs tick jobs.toml")
}

fn up(sandbox: &Sandbox) -> Process {
    sandbox.tenure("jobs up jobs.toml").start()
}

fn job(name: &str, keys: &str, script: &str) -> String {
    format!("[jobs.{name}]\n{keys}\ncommand = {script:?}\n")
}

#[test]
fn a_tick_runs_what_is_due_and_then_what_follows_it_in_silence() {
    let sandbox = with_jobs(
        &[
            job("prune", "after = ['upload', 'dump']", "echo prune >>ran"),
            job("upload", "after = 'dump'", "cat app.sql >>ran; echo noise"),
            job("dump", "every = '1000d'\noutput = 'app.sql'", "echo dump"),
            job("restore", "", "echo restore >>ran"),
        ]
        .concat(),
    );
    for _ in 0..2 {
        assert_eq!(tick(&sandbox).exits(0).prints("").stderr, "");
        assert_eq!(sandbox.read("ran"), "dump\nprune\n");
    }
    sandbox.run("log upload").prints("noise\n");
}

#[test]
fn only_a_job_that_ran_and_failed_fails_a_tick() {
    let gate = Sandbox::new();
    let jobs = [
        job("bad", "every = '1000d'", "echo try >>ran; echo why; exit 75"),
        job("follower", "after = 'bad'", "echo follower >>ran"),
        job("busy", "every = '1000d'", "echo busy >>ran"),
        job("off", "every = '1000d'", "echo off >>ran"),
    ];
    let (sandbox, gate) = (with_jobs(&jobs.concat()), gate.gate("gate"));
    let _holder = sandbox.hold("run busy", &gate);
    sandbox.run("disable off").exits(0);
    tick(&sandbox).exits(1).says("why").says("'bad'");
    // It backs off for ten minutes.
    assert_eq!(tick(&sandbox).exits(0).stderr, "");
    assert_eq!(sandbox.read("ran"), "try\n");
}

#[test]
fn ticks_may_overlap_and_a_long_job_delays_no_other() {
    let sandbox = Sandbox::new();
    let gate = sandbox.gate("gate");
    let jobs = [
        job("a-long", "every = '1000d'", &format!("echo long >>long; {}", gate.script())),
        job("after-long", "after = 'a-long'", "echo after >>long"),
        job("short", "every = '0s'", "echo short >>short"),
        job("then", "after = 'short'", "echo then >>short"),
    ];
    set_jobs(&sandbox, &jobs.concat());
    let first = sandbox.tenure("jobs tick jobs.toml").start();
    gate.reached();
    wait_until("the follower to end", || sandbox.lease("then").history().unwrap().len() == 1);
    tick(&sandbox).exits(0);
    assert_eq!(sandbox.read("short"), "short\nthen\nshort\nthen\n");
    gate.open();
    first.finish().exits(0);
    assert_eq!(sandbox.read("long"), "long\nafter\n");
}

#[test]
fn a_job_that_is_not_due_is_still_reported_once() {
    let sandbox = Sandbox::new();
    let notifier = sandbox.command_line("echo $TENURE_NAME $TENURE_EVENT >>told");
    set_jobs(&sandbox, &format!("notify = {notifier:?}\n{}", job("l", "every = '1000d'", "true")));
    sandbox.run("run l --every 1000d -- false").exits(1);
    (0..2).for_each(|_| _ = tick(&sandbox).exits(0));
    sandbox.run("jobs start jobs.toml l").exits(0);
    assert_eq!(sandbox.read("told"), "l failed\nl recovered\n");
}

#[test]
fn start_runs_a_job_now_in_its_folder_and_shows_its_output() {
    let keys = "every = '1000d'\ndir = 'sub'\nenv = { B = 2 }";
    let job = job("l", keys, "cat here; echo $A $B; exit $CODE");
    let sandbox = with_jobs(&format!("env = {{ A = 'one', B = 'none' }}\n{job}"));
    std::fs::create_dir(sandbox.path("sub")).unwrap();
    sandbox.write("sub/here", "sub\n");
    for code in [3, 0, 0] {
        let mut start = sandbox.tenure("jobs start jobs.toml l");
        start.env("CODE", code.to_string()).finish().exits(code).prints("sub\none 2\n");
    }
    tick(&sandbox).exits(0);
    assert_eq!(sandbox.lease("l").history().unwrap().len(), 3);
    sandbox.run("jobs start jobs.toml other").exits(125).says("has no job 'other'");
}

#[test]
fn a_tilde_starts_a_path_in_the_home_folder_and_is_otherwise_text() {
    let keys = "every = '1d'\ndir = '~/sub'\noutput = '~/out'\nlabel = '~/label'";
    let sandbox = with_jobs(&job("l", keys, "cat here"));
    std::fs::create_dir_all(sandbox.path("home/sub")).unwrap();
    sandbox.write("home/sub/here", "sub\n");
    let home = if cfg!(windows) { "USERPROFILE" } else { "HOME" };
    sandbox.tenure("jobs tick jobs.toml").env(home, sandbox.path("home")).finish().exits(0);
    assert_eq!(sandbox.read("home/out"), "sub\n");
    assert_eq!(sandbox.status("l")["last_run"]["label"], "~/label");
}

#[test]
fn status_is_of_exactly_the_jobs_in_the_file() {
    let sandbox = with_jobs(&(job("new", "every = '1000d'", "true") + &job("by-hand", "", "true")));
    sandbox.run("run removed -- false").exits(1);
    let all = sandbox.run("jobs status jobs.toml --json").exits(0).json();
    let names: Vec<_> = all.as_array().unwrap().iter().map(|it| &it["name"]).collect();
    assert_eq!(names, ["by-hand", "new"]);
    sandbox.run("jobs status jobs.toml --check -q").exits(1).says("'new'");
    sandbox.run("run new -- true").exits(0);
    sandbox.run("jobs status jobs.toml --check -q").exits(1).says("with its schedule");
    sandbox.run("jobs status jobs.toml by-hand --check -q").exits(0);
    sandbox.run("jobs status jobs.toml removed").exits(125).says("has no job 'removed'");
    tick(&sandbox).exits(0);
    sandbox.run("jobs status jobs.toml --check -q").exits(0).prints("");
}

#[test]
fn up_runs_jobs_again_and_again_and_takes_only_a_good_file() {
    let beat = job("beat", "every = '200ms'", "true");
    let sandbox = with_jobs(&(beat.clone() + &job("then", "after = 'beat'", "echo >>then")));
    let up = up(&sandbox);
    wait_until("three rounds", || sandbox.read("then").len() >= 3);
    up.wait_to_say("'beat' started");
    up.wait_to_say("'then' succeeded after");
    set_jobs(&sandbox, "[jobs.beat");
    up.wait_to_say("line 3: it is not valid TOML");
    let rounds = sandbox.read("then").len();
    wait_until("more rounds", || sandbox.read("then").len() >= rounds + 2);
    set_jobs(&sandbox, &(beat + &job("new", "every = '1000d'", "exit 3")));
    up.wait_to_say("'new' failed (exit 3) after");
    assert_eq!(up.stderr().matches("not valid TOML").count(), 1);
}

#[test]
fn up_stops_its_jobs_when_it_is_told_to_and_leaves_them_when_it_is_killed() {
    let sandbox = Sandbox::new();
    let gate = sandbox.gate("gate");
    let keys = "every = '1000d'\nretry-after = '0s'\ngrace = '1s'";
    set_jobs(&sandbox, &job("l", keys, &gate.script()));
    let first = up(&sandbox);
    let pid = gate.reached();
    first.interrupt();
    first.finish().exits(0).says("'l' killed");
    assert!(!is_alive(pid));

    gate.open();
    let second = up(&sandbox);
    gate.reached();
    second.strike(Blow::Kill);
    sandbox.run("run l -- true").exits(75);
    gate.open();
    wait_until("the job to succeed", || sandbox.status("l")["last_run"]["outcome"] == "succeeded");
}

#[test]
fn three_ups_run_each_period_once_and_go_on_when_two_are_lost() {
    let script = "echo in $TENURE_FENCE $HOST >>ran; echo out $TENURE_FENCE $HOST >>ran";
    let sandbox = with_jobs(
        &(job("beat", "every = '500ms'", script) + &job("only", "every = '1000d'", "echo >>only")),
    );
    let start = |host| sandbox.tenure("jobs up jobs.toml").env("HOST", host).start();
    let mut ups = Vec::from(["a", "b", "c"].map(start));
    wait_until("the rare job to end", || !sandbox.lease("only").history().unwrap().is_empty());
    let beats = || sandbox.read("ran").matches("out").count();
    while let (before, Some(last)) = (beats(), ups.last()) {
        wait_until("more beats", || beats() >= before + 3);
        last.strike(Blow::Kill);
        ups.pop();
    }
    sandbox.run("disable beat --wait").exits(0);
    let (ran, mut fences) = (sandbox.read("ran"), BTreeSet::new());
    for pair in ran.lines().collect::<Vec<_>>().chunks_exact(2) {
        assert_eq!(pair[0].replace("in", "out"), pair[1], "{ran}");
        assert!(fences.insert(pair[0].split(' ').nth(1)), "{ran}");
    }
    let runs = sandbox.lease("beat").history().unwrap();
    let runs: Vec<_> =
        runs.iter().filter(|run| run.outcome == tenure::Outcome::Succeeded).collect();
    for pair in runs.windows(2) {
        assert!(pair[1].started.duration_since(pair[0].started).as_millis() >= 475);
    }
    assert_eq!(sandbox.read("only"), "\n");
}

#[test]
fn up_reports_a_job_of_its_own_that_hangs() {
    let sandbox = Sandbox::new();
    let notifier = sandbox.command_line("echo $TENURE_EVENT >>told");
    let keys = format!("every = '200ms'\nnotify = {notifier:?}");
    set_jobs(&sandbox, &job("l", &keys, &sandbox.gate("gate").script()));
    let _up = up(&sandbox);
    assert_eq!(sandbox.wait_for_line("told"), "overdue");
}

#[test]
fn up_lets_a_follower_in_though_its_upstream_is_always_due() {
    let jobs = job("a", "every = '0s'", "echo a >>ran") + &job("b", "after = 'a'", "echo b >>ran");
    let sandbox = with_jobs(&jobs);
    let _up = up(&sandbox);
    wait_until("three rounds", || sandbox.read("ran").matches('b').count() >= 3);
}

#[test]
fn another_up_takes_a_job_over_from_a_host_that_is_lost() {
    let sandbox = Sandbox::new();
    let gate = sandbox.gate("gate");
    let script = format!("echo $HOST >>hosts; [ -e lost ] || {{ {}; }}", gate.script());
    set_jobs(&sandbox, &job("l", "every = '2s'\nretry-after = '0s'", &script));
    let start = |host| sandbox.tenure("jobs up jobs.toml").env("HOST", host).start();
    let ups = ["0", "1", "2"].map(start);
    let (job, lost) = (gate.reached(), sandbox.wait_for_line("hosts"));
    sandbox.write("lost", "");
    let supervisor = sandbox.lease("l").status().unwrap().holders[0].pid.unwrap();
    ups[lost.parse::<usize>().unwrap()].strike(Blow::Kill);
    strike(supervisor, Blow::Kill);
    // In a store that hosts share, its watchdog sees to the job.
    if !sandbox.is_remote() {
        strike(job, Blow::Kill);
    }
    wait_until("a success", || !sandbox.status("l")["last_success"].is_null());
    assert_eq!(sandbox.lease("l").history().unwrap()[0].outcome, tenure::Outcome::Crashed);
    assert_ne!(sandbox.read("hosts").lines().nth(1).unwrap(), lost);
}
