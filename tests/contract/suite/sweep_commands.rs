//! A sweep's command line: where the item goes in it, and what happens when it changes.

use std::time::Duration;

use tenure::ErrorKind;

use crate::support::{Done, Sandbox, Spawn};

/// Sweeps `a b c` with `version` in the command line, and fails the cycle at the item `fatal`.
fn deploy(sandbox: &Sandbox, options: &str, version: &[&str], fatal: &str) -> Done {
    sandbox.write("items", "a\nb\nc\n");
    sandbox.write("fatal", fatal);
    let script = "echo $TENURE_ITEM >>log; ! grep -q $TENURE_ITEM fatal || exit 255";
    sandbox.job(&format!("sweep l --items items {options}"), script).args(version).finish()
}

#[test]
fn another_command_may_not_skip_what_the_first_one_did() {
    for (options, rest) in [("--restart", "a,b,c"), ("--resume", "c"), ("--every 1ms", "a,b,c")] {
        let sandbox = Sandbox::new();
        deploy(&sandbox, "", &["v1"], "c").exits(255);
        sandbox.take_log();
        for options in ["", "--every 1h", "--every 1h --force"] {
            deploy(&sandbox, options, &["v2"], "").exits(125).says("--restart").says("--resume");
        }
        assert_eq!(sandbox.progress(), "failed 2/3, 0 failed");
        deploy(&sandbox, options, &["v2"], "").exits(0);
        assert_eq!(sandbox.take_log(), rest, "{options}");
    }
}

#[test]
fn a_cycle_belongs_to_the_command_that_resumed_it() {
    let sandbox = Sandbox::new();
    deploy(&sandbox, "", &["v1"], "b").exits(255);
    deploy(&sandbox, "--resume", &["v2"], "c").exits(255);
    deploy(&sandbox, "", &["v1"], "").exits(125);
    deploy(&sandbox, "--every 1ms", &["v2"], "").exits(0);
    assert_eq!(sandbox.take_log(), "a,b,b,c,c");
}

#[test]
fn the_same_letters_in_other_words_are_another_command() {
    let sandbox = Sandbox::new();
    deploy(&sandbox, "", &["x", "y"], "b").exits(255);
    for other in [&["xy"][..], &["x y"], &["xy", ""], &["x", "{}", "y"]] {
        deploy(&sandbox, "", other, "").exits(125);
    }
    deploy(&sandbox, "--jobs 2 --chunk 5", &["x", "y", "{}"], "").exits(0);
}

#[test]
fn another_command_that_would_skip_nothing_begins_afresh_without_the_strikes() {
    let sandbox = Sandbox::new();
    (0..3).for_each(|_| _ = deploy(&sandbox, "", &["v1"], "a").exits(255));
    deploy(&sandbox, "", &["v2"], "b").exits(255);
    sandbox.sweep("", "b c", "").finish().exits(0);
    assert_eq!(sandbox.take_log(), "a,a,a,a,b,b,c");
}

#[test]
fn a_library_sweep_can_name_its_work() {
    let (sandbox, mut seen) = (Sandbox::new(), Vec::new());
    let sweep = |id| sandbox.lease("l").sweep(0..3).work_id(id).chunk(1).budget(Duration::ZERO);
    let mut work = |number: &u32| {
        seen.push(*number);
        Ok::<_, String>(())
    };
    sweep("v1").run(&mut work).unwrap();
    sweep("v1").run(&mut work).unwrap();
    assert_eq!(sweep("v2").run(&mut work).unwrap_err().kind(), ErrorKind::Invalid);
    sweep("v2").resume().run(&mut work).unwrap();
    assert_eq!(seen, [0, 1, 2]);
    assert!(!format!("{:?}", sweep("hunter2")).contains("104, 117"));
}

#[test]
fn a_token_is_replaced_inside_arguments_and_braces_are_left_alone() {
    let sandbox = Sandbox::new();
    sandbox.write("items", "a@\nb\n");
    let sweep = |line: &str| sandbox.run(&format!("sweep l --items items {line}")).exits(0);
    sweep("-I {} -- echo {} {}.bak {}{}").prints("a@ a@.bak a@a@\nb b.bak bb\n");
    sweep("-I @ -- echo {} {.} x@").prints("{} {.} xa@\n{} {.} xb\n");
    sweep("-I @ -- echo {}").prints("{} a@\n{} b\n");
    sweep("-I @ --batch -- echo first --in=@ last").prints("first --in=a@ --in=b last\n");
    let mut shell = sandbox.job("sweep l --items items -I @", "echo $1");
    shell.arg("@.bak").finish().exits(0).prints("a@.bak\nb.bak\n");
}

#[test]
fn a_token_is_refused_where_the_item_would_become_code() {
    let sandbox = Sandbox::new();
    sandbox.write("items", "a; touch ran\n");
    let sweep =
        |line: &str| sandbox.shell(&format!("tenure sweep l --items items {line}")).finish();
    for shell in ["sh -c", "env A=b /bin/sh -ec", "timeout 60 sh -o errexit -c --"] {
        sweep(&format!("-I @ -- {shell} 'echo @'")).exits(125).says(r#"'echo "$1"' sh @"#);
    }
    sweep("-I @ -- ./@.sh").exits(125).says("never run as a program");
    sweep("-I '' -- echo").exits(125).says("empty");
    assert!(!sandbox.path("ran").exists());
}

#[test]
fn every_copy_of_an_item_counts_towards_the_limit_of_a_batch() {
    let sandbox = Sandbox::new();
    let (length, limit) = if cfg!(windows) { (4000, "30 KiB") } else { (60_000, "512 KiB") };
    sandbox
        .write("items", (0..5).map(|n| format!("{n}{}\n", "x".repeat(length))).collect::<String>());
    sandbox.run("sweep l --items items --batch -I @ -- true @").exits(0);
    sandbox.run("sweep l --items items --batch -I @ -- true @ @.bak").exits(125).says(limit);
}

#[test]
fn a_list_in_utf16_is_read_by_its_byte_order_mark() {
    let sandbox = Sandbox::new();
    for bytes in [u16::to_le_bytes, u16::to_be_bytes] {
        let list = "\u{feff}a b\r\n\r\n\u{e9}\u{a0a}\u{1f600}\r\n".encode_utf16().flat_map(bytes);
        sandbox.write("list", list.collect::<Vec<_>>());
        let done = sandbox.run("sweep l --items list -- echo");
        done.exits(0).prints("a b\n\u{e9}\u{a0a}\u{1f600}\n");
    }
}
