//! What happens around a holder: deleted files, a wrong clock, a freeze, a reused pid, a fork.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;

use rustix::process::{Pid, Signal, WaitOptions, geteuid, waitpid};
use serde_json::{Value, json};
use tenure::{ErrorKind, Loss, Store, Timestamp};

use crate::support::{Sandbox, Spawn, is_alive, role, suspend, wait_until};

/// Rewrites the record of `l` in place. Nobody else may be changing it.
fn edit_record(sandbox: &Sandbox, edit: impl FnOnce(&mut Value)) {
    let path = sandbox.lease_folder("l").join("record.json");
    let mut record = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
    edit(&mut record);
    fs::write(path, record.to_string()).unwrap();
}

#[test]
fn a_lease_stays_held_whatever_happens_to_its_files() {
    let harms = [
        "rm *",
        "rm record.json",
        "rm *.fifo",
        ": >record.json",
        "for file in *; do rm $file; : >$file; done",
    ];
    for (harm, loses_tenure) in harms.into_iter().flat_map(|harm| [(harm, false), (harm, true)]) {
        let sandbox = Sandbox::new();
        let gate = sandbox.gate("gate");
        let holder = sandbox.hold("run l", &gate);
        sandbox.wait_until_supervised("l");
        if loses_tenure {
            holder.signal(Signal::KILL);
        }
        sandbox.shell(harm).current_dir(sandbox.lease_folder("l")).finish().exits(0);
        sandbox.run("run l -- true").exits(75);
        let job = gate.reached();
        gate.open();
        wait_until("the job to end", || !is_alive(job));
        holder.finish().exits(if loses_tenure { 137 } else { 0 });
        sandbox.run("run l -- true").exits(0);
    }
}

#[test]
fn an_unreadable_waiter_is_not_listed_and_is_in_nobodys_way() {
    let sandbox = Sandbox::new();
    sandbox.run("run l -- true").exits(0);
    edit_record(&sandbox, |record| record["waiters"] = json!([{ "id": 7 }, null]));
    assert_eq!(sandbox.status("l")["waiters"], json!([]));
    sandbox.run("run l -- true").exits(0);
}

#[test]
fn cron_and_a_login_shell_find_the_same_lease() {
    let sandbox = Sandbox::new();
    // Root's default store is the machine's own, so root runs this as nobody.
    let prepare = "cp \"$(command -v tenure)\" . && mkdir -m 777 home && chmod 755 .";
    sandbox.shell(prepare).finish().exits(0);
    let mut login = sandbox.command("./tenure");
    if geteuid().is_root() {
        login.uid(65_534).gid(65_534);
    }
    let home = sandbox.path("home");
    login.env_remove("TENURE_STORE").env("HOME", &home);
    for variable in ["XDG_RUNTIME_DIR", "XDG_STATE_HOME", "TMPDIR"] {
        login.env(variable, home.join(variable));
    }
    let cron = format!("env -i HOME={} ./tenure run l -- true", home.display());
    login.args(["run", "l", "--"]).args(cron.split(' ')).finish().exits(75).says("held by env");
    assert!(home.join(".local/state/tenure/l.lease").is_dir());
}

/// Moves the times in the files of `l`, as they look once the clock has stepped the other way.
fn shift_times(sandbox: &Sandbox, years: i64) {
    fn shift(value: &mut Value, seconds: i64) {
        match value {
            Value::Array(items) => items.iter_mut().for_each(|item| shift(item, seconds)),
            Value::Object(fields) => fields.values_mut().for_each(|item| shift(item, seconds)),
            Value::String(text) => {
                if let Ok(time) = text.parse::<Timestamp>() {
                    *text = Timestamp::from_second(time.as_second() + seconds).unwrap().to_string();
                }
            }
            _ => {}
        }
    }
    let seconds = years * 366 * 86_400;
    edit_record(sandbox, |record| {
        shift(record, seconds);
        record["fence"] = json!(record["fence"].as_i64().unwrap() + seconds.max(0) * 1_000_000);
    });
    let path = sandbox.lease_folder("l").join("success.json");
    if let Ok(bytes) = fs::read(&path) {
        let mut ledger = serde_json::from_slice(&bytes).unwrap();
        shift(&mut ledger, seconds);
        fs::write(path, ledger.to_string()).unwrap();
    }
}

#[test]
fn a_clock_step_causes_no_takeover_and_blocks_nothing_for_good() {
    for years in [-1, 1] {
        let sandbox = Sandbox::new();
        let old = sandbox.run("acquire l --id a --ttl 1h --json").exits(0).json()["fence"].clone();
        shift_times(&sandbox, years);
        sandbox.run("run l -- true").exits(75);
        sandbox.expire("l");
        let scheduled = || sandbox.job("run l --every 1d", "echo $TENURE_FENCE").finish().exits(0);
        assert!(scheduled().json().as_u64() > old.as_u64());
        shift_times(&sandbox, years);
        assert!(scheduled().json().is_u64());
        scheduled().prints("");
    }
}

#[test]
fn a_frozen_holder_with_no_ttl_goes_on_when_thawed() {
    let sandbox = Sandbox::new();
    let gate = sandbox.gate("gate");
    let holder = sandbox.hold("run l", &gate);
    sandbox.wait_until_supervised("l");
    holder.signal_group(Signal::STOP);
    suspend(holder.pid());
    // It has been frozen since the machine started.
    edit_record(&sandbox, |record| record["holders"][0]["renewed"]["micros"] = json!(1));
    sandbox.run("run l --wait=100ms -- true").exits(75);
    holder.signal_group(Signal::CONT);
    gate.open();
    holder.finish().exits(0);
    assert_eq!(sandbox.last_outcome("l"), "succeeded");
}

#[test]
fn a_reused_pid_holds_nothing_and_gets_no_signal() {
    for contender in ["run l -- true", "run l --steal -- true", "release l --force"] {
        let sandbox = Sandbox::new();
        let holder = sandbox.job("run l --grace 0", "echo $$ >job; exec sleep 600").start();
        let job = sandbox.wait_for_line("job").parse().unwrap();
        sandbox.wait_until_supervised("l");
        holder.signal_group(Signal::KILL);
        holder.finish();
        wait_until("the job to die", || !is_alive(job));

        let gate = sandbox.gate("gate");
        let bystander = sandbox.shell(&gate.script()).start();
        edit_record(&sandbox, |record| {
            let job = &mut record["holders"][0]["tie"]["job"];
            (job["pid"], job["place"]["start"]) = (json!(bystander.pid()), json!(1));
            job["commands"] = json!([{ "pid": bystander.pid(), "start": 1 }]);
        });
        sandbox.run(contender).exits(0);
        gate.open();
        bystander.finish().exits(0);
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_record_that_others_can_write_gets_no_process_signalled_on_its_word() {
    let sandbox = Sandbox::new();
    fs::create_dir(&sandbox.store).unwrap();
    fs::set_permissions(&sandbox.store, fs::Permissions::from_mode(0o770)).unwrap();
    let holder = sandbox.hold("run l --grace 0", &sandbox.gate("job"));
    sandbox.wait_until_supervised("l");
    holder.signal_group(Signal::KILL);
    holder.finish();

    let gate = sandbox.gate("gate");
    let bystander =
        sandbox.shell(&format!("cut -d' ' -f22 /proc/$$/stat; {}", gate.script())).start();
    let (pid, start) = (gate.reached(), bystander.stdout().trim().parse::<u64>().unwrap());
    edit_record(&sandbox, |record| {
        record["holders"][0]["tie"]["job"]["commands"] = json!([{ "pid": pid, "start": start }]);
    });
    sandbox.run("run l --steal -- true").exits(75).says(&format!("pid {pid} survives"));
    gate.open();
    bystander.finish().exits(0);
    sandbox.run("run l -- true").exits(0);
}

#[test]
fn a_killed_guard_frees_the_lease_and_wakes_its_waiter() {
    if role().is_some() {
        let _guard = Store::open_default().unwrap().lease("l").unwrap().acquire().unwrap();
        std::thread::sleep(crate::support::DEADLINE);
        return;
    }
    let sandbox = Sandbox::new();
    let holder = sandbox.child("holder").start();
    wait_until("the grant", || sandbox.status("l")["state"] == "held");
    let waiter = sandbox.job("run l --wait", "echo $TENURE_PREVIOUS").start();
    sandbox.wait_for_waiters("l", 1);
    holder.signal(Signal::KILL);
    waiter.finish().exits(0).prints("crashed\n");
}

#[test]
#[allow(unsafe_code, reason = "nothing safe forks without an exec")]
fn a_guard_dropped_in_a_forked_child_releases_nothing() {
    if role().is_none() {
        Sandbox::new().child("forker").finish().exits(0);
        return;
    }
    let lease = Store::open_default().unwrap().lease("l").unwrap();
    let guard = lease.acquire().unwrap();
    // SAFETY: this process runs one test, so no other thread is at work.
    let child = unsafe { libc::fork() };
    if child == 0 {
        let renewal = guard.renew().map_err(|error| error.kind());
        drop(guard);
        let is_busy = lease.try_acquire().is_err_and(|error| error.kind() == ErrorKind::Busy);
        drop(lease);
        std::process::exit((!is_busy || renewal != Err(ErrorKind::Lost(Loss::Gone))).into());
    }
    let (_, status) = waitpid(Pid::from_raw(child), WaitOptions::empty()).unwrap().unwrap();
    assert_eq!(status.exit_status(), Some(0));
    assert_eq!(lease.try_acquire().unwrap_err().kind(), ErrorKind::Busy);
    guard.release().unwrap();
}

#[test]
fn a_store_that_cannot_be_written_is_an_error_and_never_busy() {
    let sandbox = Sandbox::new();
    sandbox.write("file", "");
    fs::create_dir(sandbox.path("locked")).unwrap();
    fs::set_permissions(sandbox.path("locked"), fs::Permissions::from_mode(0o500)).unwrap();
    let stores = [("file/store", "use another path"), ("locked", "permissions")];
    // No permission holds root back.
    for (store, remedy) in &stores[..if geteuid().is_root() { 1 } else { 2 }] {
        let refused = sandbox.run(&format!("run l --store {store} -- echo ran")).exits(125);
        assert_eq!(refused.prints("").says(store).says(remedy).stderr.lines().count(), 1);
    }
}

#[test]
fn a_record_from_a_newer_release_is_refused_and_left_as_it_is() {
    let sandbox = Sandbox::new();
    sandbox.run("acquire l --ttl 1h --id a").exits(0);
    edit_record(&sandbox, |record| record["version"] = json!(99));
    let record = || fs::read(sandbox.lease_folder("l").join("record.json")).unwrap();
    let before = record();
    for words in ["run l -- echo ran", "acquire l --ttl 1h", "renew l --id a", "release l --force"]
    {
        let refused = sandbox.run(words).exits(125).prints("").says("upgrade");
        assert_eq!(refused.stderr.lines().count(), 1);
    }
    assert_eq!(record(), before);
}

#[test]
fn a_fence_from_a_wrong_clock_is_still_passed_after_forget() {
    let sandbox = Sandbox::new();
    sandbox.run("run l -- true").exits(0);
    edit_record(&sandbox, |record| record["fence"] = json!(4_000_000_000_000_000_u64));
    sandbox.run("forget l").exits(0);
    sandbox.job("run l", "echo $TENURE_FENCE").finish().prints("4000000000000001\n");
}

#[test]
fn disable_with_wait_stops_a_job_at_its_ttl_when_its_tenure_cannot() {
    let sandbox = Sandbox::new();
    let gate = sandbox.gate("gate");
    let holder = sandbox.hold("run l --ttl 1h", &gate);
    holder.signal(Signal::KILL);
    let id = sandbox.status("l")["holders"][0]["id"].as_str().unwrap().to_owned();
    sandbox.run(&format!("renew l --id {id} --ttl 100ms")).exits(0);
    sandbox.run("disable l --wait").exits(0);
    let status = sandbox.status("l");
    assert_eq!(
        (&status["state"], &status["last_run"]["outcome"]),
        (&json!("free"), &json!("expired"))
    );
    sandbox.run("run l -- true").exits(75).says("disabled");
}

#[test]
fn a_condition_or_a_notifier_ends_with_a_tenure_that_is_told_to() {
    for option in ["--if", "--notify"] {
        let sandbox = Sandbox::new();
        let script = "sleep 600 & echo $! >new; mv new pid; wait";
        let call = sandbox.tenure("run l").args([option, script, "--", "false"]).start();
        wait_until("the script", || sandbox.path("pid").exists());
        call.signal(Signal::TERM);
        wait_until("its end", || !is_alive(sandbox.read("pid").trim().parse().unwrap()));
        assert_eq!(call.finish().code(), 143);
    }
}
