//! Each sync comes before the report that rests on it.

use std::process::Command;

use crate::support::Sandbox;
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
