//! `tenure run`.

use crate::support::{INTERRUPTED, KILLED, Sandbox, Spawn, is_alive, wait_until};

#[test]
fn a_second_copy_is_busy_and_names_the_holder() {
    let sandbox = Sandbox::new();
    let gate = sandbox.gate("gate");
    let holder = sandbox.hold("run l", &gate);
    sandbox.run("run l -- true").exits(75).says(&format!("held by minish (pid {}", holder.pid()));
    gate.open();
    holder.finish().exits(0);
    sandbox.run("run l -- true").exits(0);
}

#[test]
fn the_job_is_told_its_lease_its_claim_and_its_fence() {
    let sandbox = Sandbox::new();
    let gate = sandbox.gate("gate");
    let script = format!("echo $TENURE_NAME $TENURE_CLAIM $TENURE_FENCE; {}", gate.script());
    let holder = sandbox.job("run l --label nightly", &script).start();
    gate.reached();
    let shown = &sandbox.status("l")["holders"][0];
    assert_eq!((&shown["pid"], &shown["label"]), (&holder.pid().into(), &"nightly".into()));
    gate.open();
    let told = format!("l {} {}\n", shown["id"].as_str().unwrap(), shown["fence"]);
    assert_eq!(holder.finish().exits(0).prints(&told).stderr, "");
}

#[test]
fn the_job_is_told_how_the_last_run_ended() {
    let sandbox = Sandbox::new();
    let runs = [
        ("exit 0", 0, "none"),
        ("exit 3", 3, "succeeded"),
        ("kill -KILL $$", KILLED, "failed"),
        ("tenure renew --ttl 1ms; sleep 600", 124, "killed"),
        ("exit 0", 0, "expired"),
    ];
    for (script, code, previous) in runs {
        let script = format!("printf $TENURE_PREVIOUS; {script}");
        sandbox.job("run l", &script).finish().exits(code).prints(previous);
    }
}

#[test]
fn a_daemon_left_by_a_job_holds_nothing_and_is_left_alone() {
    let sandbox = Sandbox::new();
    let gate = sandbox.gate("daemon");
    sandbox.job("run l", &format!("({}; echo >survived) &", gate.script())).finish().exits(0);
    gate.reached();
    sandbox.run("run l -- true").exits(0);
    gate.open();
    sandbox.wait_for_line("survived");
}

#[test]
fn each_skip_names_the_holder_and_its_age_and_the_ttl_ends_it() {
    let sandbox = Sandbox::new();
    let holder = sandbox.hold("run l --ttl 1h", &sandbox.gate("hang"));
    for _ in 0..2 {
        let skip = sandbox.run("run l -- true").exits(75).says(&format!("pid {}", holder.pid()));
        let age = skip.stderr.trim_end().rsplit_once(" for ").unwrap().1;
        assert!(tenure::parse_duration(age).is_ok(), "{skip:?}");
        assert_eq!(skip.stderr.lines().count(), 1);
    }
    assert_eq!(sandbox.status("l")["busy_skips"], 2);
    sandbox.expire("l");
    holder.finish().exits(124).says("TTL ran out");
    sandbox.run("run l -- true").exits(0);
}

#[test]
fn a_failed_job_and_a_busy_lease_have_different_codes() {
    let sandbox = Sandbox::new();
    sandbox.run("run l -- false").exits(1);
    let _holder = sandbox.lease("l").acquire().unwrap();
    sandbox.run("run l -- false").exits(75);
    sandbox.run("run l --wait=10ms -- false").exits(75).says("gave up after 10ms");
    sandbox.run("run l --busy-exit 9 -- false").exits(9);
    assert_eq!(sandbox.run("run l -q -- false").exits(75).stderr, "");
}

#[test]
fn term_reaches_the_whole_job_which_holds_until_all_of_it_is_gone() {
    let sandbox = Sandbox::new();
    let (work, cleanup) = (sandbox.gate("work"), sandbox.gate("cleanup"));
    sandbox.write("cleanup.sh", cleanup.script());
    sandbox.write("work.sh", format!("trap 'minish cleanup.sh; exit' TERM; {}", work.script()));
    let mut holder = sandbox.job("run l --grace 1h", "echo $$ >shell; minish work.sh; :").start();
    work.reached();
    holder.interrupt();
    cleanup.reached();
    let shell = sandbox.wait_for_line("shell").parse().unwrap();
    wait_until("the shell to end", || !is_alive(shell));
    sandbox.run("run l -- true").exits(75);
    assert!(holder.is_running());
    cleanup.open();
    holder.finish().exits(INTERRUPTED);
    assert_eq!(sandbox.last_outcome("l"), "killed");
}

#[test]
fn a_job_told_to_stop_has_never_succeeded() {
    let sandbox = Sandbox::new();
    let stops = [
        ("TERM", 0, "killed"),
        #[cfg(unix)]
        ("HUP", 0, "killed"),
        ("ttl", 124, "expired"),
        ("force", 75, "stolen"),
    ];
    for (stop, code, outcome) in stops {
        let gate = sandbox.gate(stop);
        let script = format!("trap 'exit 0' TERM HUP; {}", gate.script());
        let holder = sandbox.job("run l --every 1h", &script).start();
        gate.reached();
        match stop {
            "TERM" => holder.interrupt(),
            #[cfg(unix)]
            "HUP" => holder.signal(rustix::process::Signal::HUP),
            "ttl" => sandbox.expire("l"),
            _ => _ = sandbox.run("release l --force").exits(0),
        }
        holder.finish().exits(code);
        assert_eq!(sandbox.last_outcome("l"), outcome);
        assert!(sandbox.status("l")["last_success"].is_null());
    }
}

#[test]
fn the_ttl_stops_a_job_with_nobody_else_looking() {
    let sandbox = Sandbox::new();
    let stopped = sandbox.run("run l --ttl 50ms -- sleep 600").exits(124).says("TTL ran out");
    assert_eq!(stopped.stderr.lines().count(), 1);
    assert_eq!(sandbox.last_outcome("l"), "expired");
}

#[test]
fn renew_inside_a_job_needs_no_arguments() {
    let sandbox = Sandbox::new();
    let gate = sandbox.gate("gate");
    let script = format!("tenure renew && tenure renew --ttl 9h && {}", gate.script());
    let holder = sandbox.job("run l --ttl 1h", &script).start();
    gate.reached();
    let claim = &sandbox.lease("l").status().unwrap().holders[0];
    assert!(claim.expires.unwrap().duration_since(claim.since).as_hours() >= 8);
    gate.open();
    holder.finish().exits(0);
}

#[test]
fn renew_inside_nested_jobs_reaches_the_outer_lease_by_name() {
    let sandbox = Sandbox::new();
    sandbox
        .job("run outer -- tenure run inner", "tenure renew outer --ttl 1ms; sleep 600")
        .finish()
        .exits(124)
        .says("'outer' timed out after 1ms");
}

#[test]
fn a_job_being_stopped_cannot_renew() {
    let sandbox = Sandbox::new();
    let gate = sandbox.gate("gate");
    let script = format!("trap 'tenure renew; echo $?; exit' TERM; {}", gate.script());
    let holder = sandbox.job("run l --grace 1h", &script).start();
    gate.reached();
    sandbox.expire("l");
    holder.finish().exits(124).prints("75\n");
}

#[test]
fn forty_processes_lose_no_update_and_see_rising_fences() {
    let sandbox = Sandbox::new();
    sandbox.write("count", "0");
    let update = "n=$(cat count); echo $TENURE_FENCE >>fences; echo $((n + 1)) >count";
    let crowd: Vec<_> = (0..40).map(|_| sandbox.job("run l --wait", update).start()).collect();
    crowd.into_iter().for_each(|process| _ = process.finish().exits(0));
    assert_eq!(sandbox.read("count"), "40\n");
    let fences: Vec<u64> =
        sandbox.read("fences").lines().map(|line| line.parse().unwrap()).collect();
    assert!(fences.is_sorted_by(|earlier, later| earlier < later), "{fences:?}");
    assert!(fences[39] < 1 << 53);
}

#[test]
fn only_verbose_explains_a_run_that_goes_well() {
    let sandbox = Sandbox::new();
    assert_eq!(sandbox.run("run l -- true").exits(0).prints("").stderr, "");
    sandbox.run("run l -v -- true").exits(0).prints("").says("granted").says("released");
}

#[test]
fn an_output_file_is_replaced_only_once_its_last_writer_has_ended() {
    let (sandbox, late) = (Sandbox::new(), "(sleep 0.3; echo late) & echo early");
    sandbox.job("run l --output dump", late).finish().exits(0);
    assert_eq!(sandbox.read("dump"), "early\nlate\n");
    sandbox.job("run l --output dump --ttl 300ms", "sleep 600 & echo other").finish().exits(124);
    assert_eq!(sandbox.read("dump"), "early\nlate\n");
}
