//! `--within`, `--retry-after next` and `--if`.

use std::process::Command;

use crate::support::{Sandbox, Spawn};

/// `tenure WORDS --every CRON`, where the expression's one time of the day was three minutes ago.
fn just_after_its_time(sandbox: &Sandbox, words: &str, time: tenure::Timestamp) -> Command {
    let time = time.checked_sub(std::time::Duration::from_secs(180)).unwrap();
    let mut call = sandbox.tenure(words);
    call.env("CRON_TZ", "UTC").arg("--every").arg(time.strftime("%M %H * * *").to_string());
    call
}

#[test]
fn work_starts_within_its_window_or_not_at_all() {
    let (sandbox, now) = (Sandbox::new(), tenure::Timestamp::now());
    sandbox.write("items", "ran\n");
    for (kind, command) in [
        ("run a", "echo ran"),
        ("once b", "echo ran"),
        ("sweep c --items items", "echo"),
        ("run d --key new", "echo ran"),
    ] {
        let call = |options| {
            just_after_its_time(&sandbox, &format!("{kind} {options}"), now)
                .arg("--")
                .args(command.split(' '))
                .finish()
                .exits(0)
        };
        call("--within 1m").prints("");
        call("--within 1h").prints("ran\n");
        call("--within 1h").prints("");
        call("--within 1m --force").prints("ran\n");
    }
    just_after_its_time(&sandbox, "run e --within 1m --makes made", now)
        .args(["--", "false"])
        .finish()
        .exits(0);
    assert!(sandbox.run("status e").stdout.contains("not due for another 23h"));
    for bad in [
        "--within 1m",
        "--within 1m --every 1h",
        "--within 1m --every boot",
        "--within 0 --every daily",
    ] {
        sandbox.run(&format!("run f {bad} -- true")).exits(125);
    }
}

#[test]
fn a_failure_waits_for_the_next_time() {
    let (sandbox, now) = (Sandbox::new(), tenure::Timestamp::now());
    let call = |options: &str, program| {
        just_after_its_time(&sandbox, &format!("run l --retry-after next {options}"), now)
            .args(["--", program])
            .finish()
    };
    call("", "false").exits(1);
    call("", "true").exits(75).says("not retrying 'l' for another 23h");
    assert!(
        sandbox.run("status l").stdout.contains("backing off after a failure, for another 23h")
    );
    call("--force", "true").exits(0);
    sandbox.run("once m --retry-after next -- false").exits(1);
    sandbox.run("once m --retry-after next -- true").exits(75).says("until the next boot");
    sandbox.run("run n --every 0s --retry-after next -- false").exits(1);
    sandbox.run("run n --every 0s --retry-after next -- true").exits(0);
    sandbox.run("run o --retry-after next -- true").exits(125).says("needs a period");
    sandbox.run("refresh o --retry-after next -- true").exits(125).says("no scheduled time");
}

#[test]
fn an_unmet_condition_runs_nothing_and_leaves_the_work_due() {
    let sandbox = Sandbox::new();
    let (condition, hook) =
        (sandbox.command_line("echo >>asked; [ -d drive ]"), sandbox.command_line("echo >>hooks"));
    let calls = [
        ("run a --output drive/a", "echo a"),
        ("once b --makes drive/b", r#"echo b >"$TENURE_OUTPUT""#),
        ("sweep c --items drive/a", "echo $1 >drive/c"),
    ];
    let call_all = |options: &str| {
        for (words, script) in calls {
            let mut call = sandbox.tenure(&format!("{words} --every 1000d {options} --if"));
            call.args([
                &condition,
                "--on-success",
                &hook,
                "--on-failure",
                &hook,
                "--",
                crate::SHELL,
                "-c",
                script,
                "sh",
            ]);
            assert_eq!(call.finish().exits(0).stderr.is_empty(), options != "--force");
        }
    };
    call_all("");
    call_all("--force");
    assert!(!sandbox.path("drive").exists() && !sandbox.path("hooks").exists());
    let status = sandbox.status("a");
    assert!(
        status["schedule"].is_object()
            && status["last_fresh"].is_null()
            && status["last_run"].is_null()
    );
    assert!(sandbox.run("status a").stdout.contains("its --if has not succeeded"));
    std::fs::create_dir(sandbox.path("drive")).unwrap();
    (0..2).for_each(|_| call_all(""));
    assert_eq!((sandbox.read("drive/c"), sandbox.read("hooks").len()), ("a\n".into(), 3));
    assert!((9..=12).contains(&sandbox.read("asked").len()), "it is asked only while work is due");
    assert!(!sandbox.run("status a").stdout.contains("--if"));
    sandbox.tenure("run a --if").args([" ", "--", "true"]).finish().exits(125).says("empty");
}

#[test]
fn a_condition_is_asked_again_after_a_long_wait() {
    let sandbox = Sandbox::new();
    let guard = sandbox.lease("l").acquire().unwrap();
    sandbox.write("mounted", "");
    let condition = sandbox.command_line("[ -e mounted ]");
    let waiter =
        sandbox.tenure("run l --wait --if").args([&condition, "--", "echo", "ran"]).start();
    waiter.wait_to_say("waiting for");
    std::fs::remove_file(sandbox.path("mounted")).unwrap();
    drop(guard);
    waiter.finish().exits(0).prints("");
}

#[test]
fn every_one_of_several_conditions_must_be_met() {
    let sandbox = Sandbox::new();
    let [yes, no] = ["true", "false"].map(|script| sandbox.command_line(script));
    for (first, second, output) in [(&no, &yes, ""), (&yes, &no, ""), (&yes, &yes, "ran\n")] {
        let mut run = sandbox.tenure("run l");
        run.args(["--if", first, "--if", second, "--", "echo", "ran"]).finish().prints(output);
    }
    sandbox.tenure("run l --force --if").args([&no, "--", "true"]).finish().says("not met");
    sandbox.run("run l --within 1h -- true").exits(125).says("--every is missing");
}
