//! Each sync comes before the report that rests on it.

use std::process::Command;

use crate::support::{Sandbox, Spawn};
use crate::trace::{can_trace, trace};

/// Asserts that the trace has these calls in this order. Each is a name's start and some of its text.
#[track_caller]
fn assert_order(sandbox: &Sandbox, command: &Command, steps: &[(&str, &str)]) {
    let (done, calls) = trace(sandbox, "", command);
    done.exits(0);
    let mut rest = calls.iter();
    for (name, text) in steps {
        let found = rest.any(|call| call.name.starts_with(name) && call.text.contains(text));
        assert!(found, "no {name} of {text} in its place:\n{}", sandbox.read("trace"));
    }
}

#[test]
fn a_success_and_the_new_folders_above_it_are_synced_before_the_exit() {
    if !can_trace() {
        return;
    }
    let sandbox = Sandbox::new();
    let steps = [
        ("write", ".tmp>"),
        ("fsync", ".tmp>"),
        ("rename", "\"success.json\""),
        ("fsync", "<~/a/b/store/l.lease>"),
        ("fsync", "<~/a/b/store>"),
        ("fsync", "<~/a/b>"),
        ("fsync", "<~/a>"),
        ("fsync", "<~>"),
        ("exit", "(0)"),
    ];
    assert_order(&sandbox, &sandbox.tenure("run l --store a/b/store --every 1h -- true"), &steps);
}

#[test]
fn a_value_has_its_room_before_the_command_and_is_synced_before_it_is_printed() {
    if !can_trace() {
        return;
    }
    for (option, folder) in [("", "<~/store/l.lease>"), ("--file value", "<~>")] {
        let sandbox = Sandbox::new();
        let steps = [
            ("fallocate", ".draft-"),
            ("clone", ""),
            ("fsync", ".draft-"),
            ("rename", "\"value\""),
            ("fsync", folder),
            ("write", "\"token"),
        ];
        let refresh = sandbox.tenure(&format!("refresh l --lifetime 1h {option} -- echo token"));
        assert_order(&sandbox, &refresh, &steps);
    }
}

#[test]
fn a_chunk_is_synced_before_the_next_starts_and_the_success_before_the_journal_goes() {
    if !can_trace() {
        return;
    }
    let sandbox = Sandbox::new();
    sandbox.write("items", "a\nb\nc\n");
    let steps = [
        ("fsync", ".tmp>"),
        ("rename", "\"sweep.jsonl\""),
        ("fsync", "l.lease>"),
        ("clone", ""),
        ("clone", ""),
        ("write", r#"done\":[\"b"#),
        ("fdatasync", "sweep.jsonl>"),
        ("clone", ""),
        ("fdatasync", "sweep.jsonl>"),
        ("fsync", ".0.tmp>"),
        ("fsync", ".1.tmp>"),
        ("rename", "\"success.json\""),
        ("rename", "\"sweep.jsonl\""),
        ("fsync", "l.lease>"),
        ("exit", "(0)"),
    ];
    assert_order(
        &sandbox,
        &sandbox.tenure("sweep l --items items --every 1h --chunk 2 -- true"),
        &steps,
    );
}

#[test]
fn a_plain_run_syncs_nothing() {
    if !can_trace() {
        return;
    }
    let sandbox = Sandbox::new();
    let (done, calls) = trace(&sandbox, "", &sandbox.tenure("run l -- true"));
    done.exits(0);
    assert!(calls.iter().all(|call| !call.name.contains("sync")));
}

#[test]
fn a_detached_claim_is_synced_before_its_id_is_printed() {
    if !can_trace() {
        return;
    }
    let sandbox = Sandbox::new();
    let steps = [
        ("pwrite", "record.json>"),
        ("fdatasync", "record.json>"),
        ("fsync", "<~/store/l.lease>"),
        ("fsync", "<~/store>"),
        ("write", "(1<"),
    ];
    assert_order(&sandbox, &sandbox.tenure("acquire l --ttl 1h"), &steps);
}

#[test]
fn the_mark_of_unfinished_work_is_synced_before_the_work_and_an_output_before_the_success() {
    if !can_trace() {
        return;
    }
    let sandbox = Sandbox::new();
    let steps = [
        ("rename", "\"success.json\""),
        ("fsync", "<~/store/l.lease>"),
        ("clone", ""),
        ("fsync", ".tenure-"),
        ("rename", "/dump\""),
        ("fsync", "<~>"),
        ("rename", "\"success.json\""),
    ];
    assert_order(&sandbox, &sandbox.tenure("once l --unless false --output dump -- true"), &steps);
}

#[test]
fn a_tree_is_synced_and_then_a_record_that_matches_no_key_before_the_rename() {
    if !can_trace() {
        return;
    }
    let sandbox = Sandbox::new();
    let steps = [
        ("fsync", "-it/a>"),
        ("fsync", "-it>"),
        ("pwrite", "unfinished"),
        ("fsync", "/.it.tenure>"),
        ("fsync", "<~/cache>"),
        ("rename", "\"~/cache/it\""),
        ("fsync", "<~/cache>"),
        ("pwrite", "made"),
        ("fsync", "/.it.tenure>"),
        ("exit", "(0)"),
    ];
    assert_order(&sandbox, &sandbox.make("", 1), &[&[("fsync", "<~>")], &steps[..]].concat());
    assert_order(&sandbox, &sandbox.make("", 2), &steps);
}

#[test]
fn a_path_is_marked_unfinished_before_it_is_cleared_and_synced_before_it_is_marked_made() {
    if !can_trace() {
        return;
    }
    let sandbox = Sandbox::new();
    drop(sandbox.ensure(1));
    let steps = [
        ("pwrite", "unfinished"),
        ("fsync", "/.it.tenure>"),
        ("fsync", "<~/cache>"),
        ("rename", "\"~/cache/it\""),
        ("clone", ""),
        ("fsync", "<~/cache/it/a>"),
        ("fsync", "<~/cache/it>"),
        ("fsync", "<~/cache>"),
        ("pwrite", "made"),
        ("fsync", "/.it.tenure>"),
        ("exit", "(0)"),
    ];
    assert_order(&sandbox, &sandbox.make("--in-place", 2), &steps);
}

#[test]
fn a_big_tree_is_synced_in_one_call_and_a_small_one_waits_for_no_other_writes() {
    if !can_trace() {
        return;
    }
    let sandbox = Sandbox::new();
    let kind = sandbox.shell("stat -f -c %T .").finish().stdout;
    if !["ext2/ext3", "xfs", "btrfs", "tmpfs", "overlayfs"].contains(&kind.trim()) {
        return eprintln!("skipped: syncfs is not used on {kind}");
    }
    let count =
        |name: &str| sandbox.read("trace").lines().filter(|it| it.starts_with(name)).count();
    assert_order(&sandbox, &sandbox.make("", 1), &[]);
    assert_eq!(count("syncfs(") + count("sync("), 0);
    let small = count("fsync(");
    let big = sandbox.make_and("", 2, r#"cd "$o" && seq 300 | xargs touch"#);
    let steps = [("syncfs", "~/cache/"), ("pwrite", "unfinished"), ("rename", "\"~/cache/it\"")];
    assert_order(&sandbox, &big, &steps);
    assert!(count("syncfs(") == 1 && count("fsync(") < small);

    let big = sandbox.make_and("", 3, r#"cd "$o" && seq 300 | xargs touch"#);
    trace(&sandbox, "-e inject=syncfs:error=EIO", &big).0.fails_with("sync");
    sandbox.assert_only(2);
}
