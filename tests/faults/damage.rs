//! Files that are deleted, planted or made up.

use std::fs;
use std::os::unix::fs::symlink;

use serde_json::{Value, json};
use tenure::ErrorKind;

use crate::support::{Sandbox, Spawn, wait_until};

fn delete(sandbox: &Sandbox, chosen: impl Fn(&str) -> bool) {
    for name in sandbox.files_of("l").iter().filter(|name| chosen(name)) {
        fs::remove_file(sandbox.lease_folder("l").join(name)).unwrap();
    }
}

#[test]
fn a_guard_keeps_its_lease_however_often_every_file_is_deleted() {
    let sandbox = Sandbox::new();
    let guard = sandbox.lease("l").acquire().unwrap();
    for _ in 0..3 {
        delete(&sandbox, |_| true);
        sandbox.run("run l -- true").exits(75);
        guard.renew().unwrap();
    }
    guard.release().unwrap();
    sandbox.run("run l -- true").exits(0);
}

#[test]
fn a_guard_that_could_not_hear_of_its_eviction_does_not_return_when_the_record_is_lost() {
    for loss in ["rm store/l.lease/*", ": >store/l.lease/record.json"] {
        let sandbox = Sandbox::new();
        let robbed = sandbox.lease("l").acquire().unwrap();
        delete(&sandbox, |name| name.ends_with(".fifo"));
        let thief = sandbox.lease("l").request().steal().acquire().unwrap();
        sandbox.shell(loss).finish().exits(0);
        assert!(matches!(robbed.renew().unwrap_err().kind(), ErrorKind::Lost(_)), "{loss}");
        thief.renew().unwrap();
    }
}

#[test]
fn nothing_planted_in_a_store_is_followed_or_hangs_a_caller() {
    let files = ["record.json", "record.spare", "record.damaged", "success.json", "history.jsonl"];
    let files = files.into_iter().chain(["sweep.jsonl", "value", ".value.draft-1-after-none"]);
    let calls = "tenure run l --every 1h -- true; tenure refresh l --lifetime 1h -- echo token;
        tenure sweep l --items items -- true; tenure status l; tenure history l; tenure forget l";
    let secret = r#"{"secret":"hunter2"}"#;
    for file in files {
        for plant in ["ln -s ../../victim", "ln -s ../../absent", "ln ../../victim", "mkfifo"] {
            let sandbox = Sandbox::new();
            sandbox.write("items", "a\n");
            sandbox.write("victim", secret);
            let prepare = format!(
                "mkdir -m 2770 store store/l.lease; cd store/l.lease; echo damage >record.json
                rm -f {file}; {plant} {file}"
            );
            sandbox.shell(&prepare).finish().exits(0);
            let done = sandbox.shell(calls).finish();
            let said = done.stdout + &done.stderr;
            assert!(!said.contains("hunter2") && !said.contains("panicked"), "{file}: {said}");
            assert_eq!(sandbox.read("victim"), secret, "{plant} {file}");
            assert!(!sandbox.path("absent").exists(), "{plant} {file}");
        }
    }
}

#[test]
fn a_symlink_in_place_of_a_lease_is_refused() {
    let sandbox = Sandbox::new();
    sandbox.shell("mkdir -m 2770 store elsewhere; touch elsewhere/file").finish().exits(0);
    symlink("../elsewhere", sandbox.lease_folder("l")).unwrap();
    sandbox.run("run l -- true").fails_with("symlink");
    sandbox.run("forget l").fails_with("symlink");
    assert_eq!(sandbox.files_of("l"), ["file"]);
}

#[test]
fn a_made_up_record_in_a_shared_store_gets_no_bystander_signalled() {
    let sandbox = Sandbox::new();
    sandbox.shell("mkdir -m 2770 store").finish().exits(0);
    let gates = ["model", "bystander"].map(|name| sandbox.gate(name));
    let model = sandbox.hold("run l --grace 0", &gates[0]);
    sandbox.wait_until_supervised("l");
    let path = sandbox.lease_folder("l").join("record.json");
    let mut record: Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
    gates[0].open();
    model.finish().exits(0);

    // The bystander is named as the job's command, and its parent as the supervisor.
    let parent = sandbox.shell(r#"sh -c "$0"; echo $?"#).arg(gates[1].script()).start();
    let process = |pid: u32| {
        let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
        json!({ "pid": pid, "start": stat.split(' ').nth(21).unwrap().parse::<u64>().unwrap() })
    };
    let job = &mut record["holders"][0]["tie"]["job"];
    job["commands"] = json!([process(gates[1].reached())]);
    job["pid"] = parent.pid().into();
    job["place"]["start"] = process(parent.pid())["start"].clone();
    fs::write(&path, record.to_string()).unwrap();

    sandbox.run("run l --steal -- true").exits(75).says("could not be stopped");
    gates[1].open();
    parent.finish().exits(0).prints("0\n");
    wait_until("the lease to be free", || sandbox.run("run l -- true").code() == 0);
}
