//! Sweeps that are killed, and the journal that they resume from.

use std::fs;
use std::path::PathBuf;

use rustix::process::Signal;

use crate::support::{Sandbox, Spawn, has_tool, wait_until};

/// Kills a sweep and its commands once it is at `fatal` and has saved `done` items.
fn kill_at(sandbox: &Sandbox, options: &str, items: &str, fatal: &str, done: u64) {
    let gate = sandbox.gate("gate");
    let script = format!("[ $1 != {fatal} ] || {{ {}; }}", gate.script());
    let sweep = sandbox.sweep(options, items, &script).start();
    gate.reached();
    wait_until("progress", || sandbox.status("l")["sweep"]["done"] == done);
    sweep.signal_group(Signal::KILL);
    sweep.finish();
    gate.open();
    wait_until("the lease to be free", || sandbox.status("l")["state"] == "free");
    sandbox.take_log();
}

fn journal(sandbox: &Sandbox) -> PathBuf {
    sandbox.lease_folder("l").join("sweep.jsonl")
}

#[test]
fn an_edited_list_loses_and_repeats_nothing() {
    let sandbox = Sandbox::new();
    kill_at(&sandbox, "--chunk 3", "a b c d e f g h", "e", 4);
    assert_eq!(sandbox.progress(), "interrupted 4/8, 0 failed");
    sandbox.sweep("--chunk 3 --resume", "x y d a e h f", "").finish().exits(0);
    assert_eq!(sandbox.take_log(), "x,y,e,h,f");
    assert_eq!(sandbox.progress(), "completed 7/7, 0 failed");
}

#[test]
fn only_the_items_in_flight_run_again_and_three_kills_are_three_strikes() {
    let sandbox = Sandbox::new();
    for _ in 0..3 {
        kill_at(&sandbox, "--jobs 2", "a b c d", "a", 3);
    }
    sandbox.sweep("--jobs 2 --resume", "a b c d", "").finish().exits(123);
    assert_eq!(sandbox.take_log(), "");
    sandbox.run("status l --failed").prints("a\n");
}

#[test]
fn an_item_that_kills_the_sweep_costs_its_neighbours_nothing() {
    let sandbox = Sandbox::new();
    // While they run together, neither ends before the kill.
    let script = "case $1 in
        bad) until [ -e started ]; do sleep 0.02; done; kill -9 0;;
        *) [ -e started ] || { touch started; sleep 600; };;
    esac";
    let codes =
        [(); 4].map(|()| sandbox.sweep("--jobs 2 --wait", "bad good", script).finish().code());
    assert_eq!(codes, [137, 137, 137, 123]);
    sandbox.run("status l --failed").prints("bad\n");
}

#[test]
fn a_journal_that_is_cut_anywhere_repeats_only_what_was_cut_off() {
    let (sandbox, items) = (Sandbox::new(), ["a", "b", "c"]);
    kill_at(&sandbox, "", "a b c", "c", 2);
    let (lease, whole) = (sandbox.lease("l"), fs::read_to_string(journal(&sandbox)).unwrap());
    for cut in whole.find('\n').unwrap()..whole.len() {
        // A power cut can leave zeros where a write never reached the disk.
        let zeros = if cut % 3 == 0 { "\0\0\0" } else { "" };
        let torn = format!("{}{zeros}", &whole[..cut]);
        let is_whole = |line: &str| torn.lines().any(|kept| kept == line);
        if !is_whole(whole.lines().next().unwrap()) {
            continue;
        }
        fs::write(journal(&sandbox), &torn).unwrap();
        // One item a call, so that each call must read what the last one wrote after the tear.
        let mut seen = Vec::new();
        let mut step = || {
            let sweep = lease.sweep(items).chunk(1).budget(std::time::Duration::ZERO);
            let work = |item: &&'static str| {
                seen.push(*item);
                Ok::<_, String>(())
            };
            sweep.run(work).unwrap().unwrap().progress().done
        };
        (0..3).find(|_| step() == 3).unwrap();
        let lost = items.iter().filter(|item| !is_whole(&format!(r#"{{"done":["{item}",null]}}"#)));
        assert!(seen.iter().eq(lost), "{seen:?} after {torn:?}");
    }
}

#[test]
fn a_journal_with_no_header_begins_again_and_says_so() {
    let sandbox = Sandbox::new();
    kill_at(&sandbox, "", "a b", "b", 1);
    fs::write(journal(&sandbox), "garbage").unwrap();
    sandbox.sweep("", "a b", "").finish().exits(0).says("damaged");
    assert_eq!(sandbox.take_log(), "a,b");
}

#[test]
fn the_journal_has_a_salted_digest_of_the_command_and_none_of_its_words() {
    let digests = [(); 2].map(|()| {
        let sandbox = Sandbox::new();
        sandbox.sweep("", "a", "exit 255 # hunter2").finish().exits(255);
        sandbox.shell("grep -r hunter2 \"$TENURE_STORE\"").finish().exits(1);
        let journal = fs::read_to_string(journal(&sandbox)).unwrap();
        let header: serde_json::Value =
            serde_json::from_str(journal.lines().next().unwrap()).unwrap();
        header["work"]["hash"].as_str().unwrap().to_owned()
    });
    assert_ne!(digests[0], digests[1]);
}

#[test]
fn a_journal_with_no_digest_resumes_and_takes_on_that_of_its_command() {
    let sandbox = Sandbox::new();
    sandbox.run("run l -- true").exits(0);
    let header = r#"{"version":1,"began":"2027-01-01T03:00:00Z","completed":false}"#;
    fs::write(journal(&sandbox), format!("{header}\n{}\n", r#"{"done":["a",null]}"#)).unwrap();
    sandbox.sweep("", "a b", "exit 255").finish().exits(255);
    sandbox.sweep("", "a b", "").finish().exits(125).says("--resume");
    assert_eq!(sandbox.take_log(), "b");
}

#[test]
fn a_finished_cycle_leaves_only_its_failures_in_the_journal() {
    let sandbox = Sandbox::new();
    for _ in 0..2 {
        let work = |number: &u32| if *number == 7 { Err("seven") } else { Ok(()) };
        sandbox.lease("l").sweep(0..100).chunk(50).run(work).unwrap();
        assert_eq!(fs::read_to_string(journal(&sandbox)).unwrap().lines().count(), 2);
    }
}

#[test]
fn each_chunk_is_synced_before_the_next_starts() {
    let sandbox = Sandbox::new();
    if !has_tool("strace") || sandbox.shell("strace -o trace true").finish().code() != 0 {
        return;
    }
    let traced =
        "seq 5 | strace -o trace -y -s 99 -e fdatasync,write tenure sweep l --chunk 2 -- true";
    sandbox.shell(traced).finish().exits(0);
    let trace = sandbox.read("trace");
    let steps = trace.lines().filter(|line| line.contains("sweep.jsonl")).filter_map(|line| {
        line.contains("start").then_some("start").or(line.contains("sync(").then_some("sync"))
    });
    assert_eq!(steps.collect::<Vec<_>>().join(" "), "start start sync start start sync start sync");
}

#[test]
fn with_several_jobs_no_more_than_a_chunk_of_ends_goes_unsynced() {
    let sandbox = Sandbox::new();
    if !has_tool("strace") || sandbox.shell("strace -o trace true").finish().code() != 0 {
        return;
    }
    let traced = "seq 20 | strace -o trace -y -s 999 -e fdatasync,write \
                  tenure sweep l --chunk 3 --jobs 5 -- true";
    sandbox.shell(traced).finish().exits(0);
    let trace = sandbox.read("trace");
    let journal: String = trace.lines().filter(|line| line.contains("sweep.jsonl>")).collect();
    let ends: Vec<_> = journal.split("fdatasync(").map(|it| it.matches("done").count()).collect();
    assert_eq!(ends, [3, 3, 3, 3, 3, 3, 2, 0]);
}

#[test]
fn a_sweep_that_resumes_onto_an_emptied_file_says_so() {
    for (redirect, is_told) in [(">", true), (">>", false)] {
        let sandbox = Sandbox::new();
        let call = format!(
            "seq 2 | tenure sweep l --chunk 1 --budget 1ms -- sh -c 'sleep 0.01' {redirect}out"
        );
        assert_eq!(sandbox.shell(&call).finish().exits(0).stderr, "");
        assert_eq!(sandbox.shell(&call).finish().exits(0).stderr.contains("use >>"), is_told);
    }
}
