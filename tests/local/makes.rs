//! `--makes`, where it meets processes, modes and links.

use std::fs;
use std::os::unix::fs::MetadataExt;

use crate::support::{Sandbox, Spawn, has_tool, is_alive};

fn make(sandbox: &Sandbox, options: &str, script: &str) -> crate::support::Done {
    sandbox.job(&format!("once l --makes it {options}"), script).finish()
}

#[test]
fn a_job_is_finished_when_its_background_processes_are_and_its_daemons_are_left_alone() {
    if !has_tool("setsid") {
        return;
    }
    let (sandbox, writer) = (Sandbox::new(), "while [ ! -e go ]; do sleep 0.02; done; echo two");
    let script = format!(
        r#"setsid sleep 600 & echo $! >daemon; {{ echo one; ({writer}) & }} >"$TENURE_OUTPUT""#
    );
    let job = sandbox.job("once l --makes it", &script).start();
    job.wait_to_say("which the job has left running");
    assert!(!sandbox.path("it").exists());
    sandbox.write("go", "");
    job.finish().exits(0);
    assert_eq!(sandbox.read("it"), "one\ntwo\n");
    assert!(is_alive(sandbox.wait_for_line("daemon").parse().unwrap()));
}

#[test]
fn the_writers_of_a_failed_try_are_gone_before_the_next_and_before_the_end() {
    let sandbox = Sandbox::new();
    let script =
        r#"[ -e pid ] && kill -0 "$(cat pid)" && touch overlap; sleep 600 & echo $! >pid; exit 3"#;
    make(&sandbox, "--in-place --retries 1 --retry-delay 1ms", script).exits(3);
    assert!(!sandbox.path("overlap").exists());
    assert!(!is_alive(sandbox.wait_for_line("pid").parse().unwrap()));
}

#[test]
fn a_build_that_knows_its_temporary_path_is_refused_and_works_in_place() {
    for knows in [
        r#"printf '#!%s/sh\n' "$PWD" >run"#,
        r##"printf "#!/bin/sh\n'''exec' %s/python\n" "$PWD" >run"##,
        r#"ln -s "$PWD/lib" link"#,
    ] {
        let sandbox = Sandbox::new();
        let script = format!(r#"mkdir "$TENURE_OUTPUT" && cd "$TENURE_OUTPUT" && {knows}"#);
        make(&sandbox, "", &script).exits(125).says("--in-place");
        assert!(!sandbox.path("it").exists());
        make(&sandbox, "--in-place", &script).exits(0);
    }
}

#[test]
fn a_replacement_is_never_more_open_than_what_it_replaces() {
    for option in ["", "--in-place"] {
        let sandbox = Sandbox::new();
        let build = |key, script| {
            make(&sandbox, &format!("--key {key} {option}"), &format!("umask 022; {script}"))
                .exits(0);
            sandbox.path("it").metadata().unwrap().mode() & 0o777
        };
        assert_eq!(build(1, r#"touch "$TENURE_OUTPUT"; chmod 640 "$TENURE_OUTPUT""#), 0o640);
        assert_eq!(build(2, r#"touch "$TENURE_OUTPUT""#), 0o640);
        assert_eq!(build(3, r#"mkdir "$TENURE_OUTPUT""#), 0o750);
        assert_eq!(build(4, r#"mkdir -m 700 "$TENURE_OUTPUT""#), 0o700);
    }
}

#[test]
fn what_can_never_be_replaced_is_refused_before_the_work() {
    let sandbox = Sandbox::new();
    sandbox.shell("mkfifo it").finish().exits(0);
    for options in ["", "--force", "--force --in-place"] {
        make(&sandbox, options, "touch ran").exits(125).says("cannot be replaced");
    }
    assert!(!sandbox.path("ran").exists());
}

#[test]
fn a_lease_with_a_success_of_0_2_0_may_replace_its_path_once() {
    let sandbox = Sandbox::new();
    let script = r#"mkdir "$TENURE_OUTPUT"; touch "$TENURE_OUTPUT/f""#;
    make(&sandbox, "--key 1", script).exits(0);
    // As that release left things: its ledger was the only record.
    let ledger: serde_json::Value =
        serde_json::from_str(&sandbox.read("store/l.lease/success.json")).unwrap();
    let success = &ledger["account"]["success"];
    let old =
        serde_json::json!({ "version": 1, "last": success, "boots": [], "key": success["key"] });
    sandbox.write("store/l.lease/success.json", old.to_string());
    fs::remove_file(sandbox.path("store/l.lease/record.json")).unwrap();
    fs::remove_file(sandbox.path(".it.tenure")).unwrap();
    make(&sandbox, "--key 1", "false").exits(0);
    make(&sandbox, "--key 2", script).exits(0);
    fs::remove_file(sandbox.path(".it.tenure")).unwrap();
    make(&sandbox, "--key 3", script).exits(125).says("did not make");
}

#[test]
fn a_release_does_not_make_a_deleted_store_again() {
    let sandbox = Sandbox::new();
    let guard = sandbox.lease("l").acquire().unwrap();
    fs::remove_dir_all(&sandbox.store).unwrap();
    guard.succeed().unwrap();
    assert_eq!(sandbox.run("run l -- rm -rf store").exits(0).stderr, "");
    assert!(!sandbox.path("store").exists());
}

#[test]
fn the_folders_above_a_new_store_follow_the_umask() {
    let sandbox = Sandbox::new();
    sandbox.shell("umask 027; tenure run l --store a/b/store -- true").finish().exits(0);
    let modes =
        ["a", "a/b", "a/b/store"].map(|it| sandbox.path(it).metadata().unwrap().mode() & 0o777);
    assert_eq!(modes, [0o750, 0o750, 0o700]);
}

#[test]
fn a_virtualenv_is_refused_and_works_in_place() {
    let sandbox = Sandbox::new();
    if !has_tool("python3") {
        return;
    }
    // pip takes seconds to install, so this writes a script as that would.
    let script = r#"python3 -m venv --without-pip "$TENURE_OUTPUT" && cd "$TENURE_OUTPUT" &&
        printf '#!%s/bin/python\nprint("ran")\n' "$PWD" >bin/tool && chmod +x bin/tool"#;
    make(&sandbox, "", script).exits(125).says("--in-place");
    make(&sandbox, "--in-place", script).exits(0);
    sandbox.shell("it/bin/tool").finish().exits(0).prints("ran\n");
}

#[test]
fn a_path_with_an_unset_variable_at_its_end_costs_nobody_the_folder_above() {
    let sandbox = Sandbox::new();
    sandbox.shell("mkdir -p project/src && echo precious >project/src/main.c").finish().exits(0);
    for options in ["--key 1", "--every 1h", "--key 1 --in-place"] {
        let words = format!("once l --makes project/ {options}");
        sandbox.job(&words, r#"echo >"$TENURE_OUTPUT""#).finish().exits(125).says("did not make");
        assert_eq!(sandbox.read("project/src/main.c"), "precious\n");
    }
}

#[test]
fn a_crash_that_follows_a_builder_that_was_told_to_stop_leaves_nothing_for_good() {
    let sandbox = Sandbox::new();
    let [(mut first, at_first), (mut second, at_second)] = ["first", "second"].map(|name| {
        let gate = sandbox.gate(name);
        let script = format!(
            r#"mkdir "$TENURE_OUTPUT"; (cd "$TENURE_OUTPUT"; seq 500 | xargs touch); {}"#,
            gate.script()
        );
        (sandbox.job("once l --makes cache/it", &script), gate)
    });
    let first = first.start();
    at_first.reached();
    let second = second.start();
    sandbox.wait_for_waiters("l", 1);
    first.interrupt();
    first.finish().exits(143);
    let job = at_second.reached();
    second.signal_group(rustix::process::Signal::KILL);
    second.finish();
    crate::support::wait_until("its job to end", || !is_alive(job));
    for words in ["once l --makes cache/it", "once l --makes cache/it --force"] {
        sandbox.job(words, r#"echo >"$TENURE_OUTPUT""#).finish().exits(0);
    }
    sandbox.shell("LC_ALL=C ls -A cache").finish().prints(".it.tenure\nit\n");
}

#[test]
fn a_cache_that_is_deleted_during_a_build_leaves_no_half_that_passes_for_made() {
    let half = r#"mkdir -p "$TENURE_OUTPUT"; rm -rf cache; mkdir -p "$TENURE_OUTPUT"; touch "$TENURE_OUTPUT/half""#;
    for (options, then, code) in [("", "", 125), ("--in-place", "exit 3", 3)] {
        let sandbox = Sandbox::new();
        sandbox
            .job(&format!("once l --makes cache/it {options}"), &format!("{half}; {then}"))
            .finish()
            .exits(code);
        assert!(!sandbox.path("cache/it").exists());
    }
}

#[test]
fn a_store_inside_the_path_is_refused() {
    Sandbox::new()
        .run("once l --store it/store --makes it -- true")
        .exits(125)
        .says("the store is inside");
}

#[test]
fn output_waits_for_a_guard_on_its_file() {
    let sandbox = Sandbox::new();
    let guard =
        tenure::CacheEntry::at(sandbox.path("it")).ensure(|new| fs::write(new, "old")).unwrap();
    sandbox.run("run l --output it -- echo new").exits(75);
    drop(guard);
    sandbox.run("run l --output it -- echo new").exits(0);
    assert_eq!(sandbox.read("it"), "new\n");
}

#[test]
fn what_a_crash_left_of_an_output_goes_though_the_next_has_another_name() {
    let sandbox = Sandbox::new();
    fs::create_dir(sandbox.path("dumps")).unwrap();
    sandbox.job("run l --output dumps/monday", "echo half; kill -9 $PPID").finish();
    sandbox.run("run l --wait=1m --output dumps/tuesday -- echo whole").exits(0);
    sandbox.shell("ls -A dumps").finish().prints("tuesday\n");
}

#[test]
fn a_failure_is_over_once_the_same_path_is_found_made() {
    let sandbox = Sandbox::new();
    sandbox.write("other", "");
    sandbox.run("run l --makes out -- false").exits(1);
    sandbox.run("run l --makes other -- false").exits(0);
    sandbox.run("status l --check").exits(1);
    sandbox.write("out", "by hand");
    sandbox.run("run l --makes out -- false").exits(0);
    assert!(!sandbox.run("status l").stdout.contains("has failed"));
}

#[test]
fn a_request_ensures_a_path_with_its_options_and_an_error_has_its_cause() {
    let sandbox = Sandbox::new();
    let (lease, path) = (sandbox.lease("l"), sandbox.path("out"));
    let ensure = |path| lease.request().no_wait().ensure(path, |new| fs::write(new, "made"));
    let held = lease.acquire().unwrap();
    let busy = ensure(path.clone()).map_err(tenure::RunError::flatten).unwrap_err();
    assert_eq!(busy.kind(), std::io::ErrorKind::WouldBlock);
    drop(held);
    assert!(ensure(path.clone()).unwrap().is_some() && sandbox.read("out") == "made");
    let error = anyhow::Error::from(ensure(path.join("below")).unwrap_err());
    assert!(error.root_cause().is::<std::io::Error>(), "{error:?}");
}
