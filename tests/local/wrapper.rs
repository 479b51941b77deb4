//! A job starts and ends as it would if a shell had started it.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, Stdio};

use rustix::process::Signal;
use tenure::Store;
use tenure::job::{Exit, Job};

use crate::support::{
    DEADLINE, Process, Sandbox, Spawn, has_tool, is_alive, is_suspended, role, signal, wait_until,
};

#[test]
fn the_standard_streams_are_the_jobs_own() {
    let sandbox = Sandbox::new();
    let script = "printf 'a\\0b\\377' | tenure run l -- sh -c 'cat; printf oops >&2'";
    let done = sandbox.shell(script).finish().exits(0);
    assert_eq!((&done.bytes[..], &done.stderr[..]), (&b"a\0b\xff"[..], "oops"));
}

#[test]
fn closed_streams_stay_closed_and_no_message_lands_in_the_store() {
    let sandbox = Sandbox::new();
    sandbox.write("open.sh", "for n in 0 1 2; do [ -e /dev/fd/$n ] && exit 1; done; exit 7");
    sandbox.shell("tenure run l -v -- sh open.sh <&- >&- 2>&-").finish().exits(7);
    assert_eq!(sandbox.last_outcome("l"), "failed");
    assert_eq!(sandbox.run("run l -- true").exits(0).stderr, "");
}

#[test]
fn inherited_descriptors_reach_the_job_and_the_low_numbers_are_free() {
    let sandbox = Sandbox::new();
    let job = "echo 3 >&3; echo 9 >&9; for n in 4 5 6 7 8; do [ ! -e /dev/fd/$n ] || echo $n; done";
    let script = "tenure run l -- sh -c \"$0\" 3>&1 9>&1 4>&- 5>&- 6>&- 7>&- 8>&-";
    sandbox.shell(script).arg(job).finish().exits(0).prints("3\n9\n");
}

#[test]
fn arguments_and_the_environment_arrive_byte_for_byte() {
    let sandbox = Sandbox::new();
    let odd = OsStr::from_bytes(b"\xff \n*");
    let mut command = sandbox.job("run l", "printf '%s|' \"$ODD\" \"$@\"");
    let done = command.env("ODD", odd).arg(odd).args(["", "--", "--help"]).finish().exits(0);
    assert_eq!(done.bytes, b"\xff \n*|\xff \n*||--|--help|");
}

#[test]
fn exit_codes_and_deaths_read_as_in_a_shell() {
    let sandbox = Sandbox::new();
    let ends = [("exit 75", 75), ("exit 255", 255), ("kill $$", 143), ("kill -KILL $$", 137)];
    for (script, code) in ends {
        let done = sandbox.job("run l", script).finish();
        assert_eq!((done.status.code(), &done.stderr[..]), (Some(code), ""));
        assert_eq!(sandbox.status("l")["last_run"]["exit_code"], code);
    }
}

#[test]
fn a_command_that_is_missing_is_127_and_one_that_cannot_run_is_126() {
    let sandbox = Sandbox::new();
    sandbox.write("plain", "true");
    sandbox.install("foreign", "\x7fELF\0\0\0\0");
    sandbox.install("stranded", "#!/no/such/interpreter\n");
    let codes = [
        ("missing", 127),
        ("./missing", 127),
        ("", 127),
        ("./stranded", 127),
        ("plain", 126),
        ("./plain", 126),
        ("./foreign", 126),
        ("/", 126),
    ];
    // A process's first child reports in one way, and its later ones in another.
    let calls = ["run l --", "run l --unless false --"];
    for (words, (program, code)) in calls.into_iter().flat_map(|words| codes.map(|it| (words, it)))
    {
        let mut command = sandbox.tenure(words);
        let done = command.arg(program).env("PATH", sandbox.path("")).finish().exits(code);
        assert_eq!(done.says(&format!("cannot run '{program}'")).stderr.lines().count(), 1);
        assert_eq!(sandbox.last_outcome("l"), "failed");
    }
}

#[test]
fn path_is_searched_past_folders_and_files_that_cannot_run() {
    let sandbox = Sandbox::new();
    fs::create_dir_all(sandbox.path("a/tool")).unwrap();
    fs::create_dir(sandbox.path("b")).unwrap();
    sandbox.write("b/tool", "echo wrong");
    sandbox.install("tool", "#!/bin/sh\necho right");
    sandbox.tenure("run l -- tool").env("PATH", "none:a:b:").finish().exits(0).prints("right\n");
    sandbox.job("run l", "exit 3").env_remove("PATH").finish().exits(3);
}

#[test]
fn a_script_with_no_interpreter_line_is_run_by_the_shell() {
    let sandbox = Sandbox::new();
    sandbox.install("bare", "echo \"$#:$1\"; exit 4");
    sandbox.run("run l -- ./bare one two").exits(4).prints("2:one\n");
    sandbox.tenure("run l -- bare").env("PATH", sandbox.path("")).finish().exits(4).prints("0:\n");
}

#[test]
fn a_pipeline_ends_when_its_reader_does() {
    let sandbox = Sandbox::new();
    let done = sandbox.shell("{ tenure run l -- yes; echo $? >&2; } | head -n1").finish();
    assert_eq!(done.prints("y\n").stderr, "141\n");
}

#[test]
fn a_broken_standard_error_does_not_disturb_the_run() {
    let sandbox = Sandbox::new();
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let status = sandbox.job("run l -v", "exit 3").stderr(writer).status().unwrap();
    assert_eq!((status.code(), sandbox.last_outcome("l")), (Some(3), "failed"));
}

/// GNU `env` sets a program's signal state, and `/proc` shows it.
#[cfg(target_os = "linux")]
mod signal_state {
    use super::*;

    fn sandbox() -> Option<Sandbox> {
        let sandbox = Sandbox::new();
        let is_able = sandbox.shell("env --block-signal=HUP true").finish().code() == 0;
        if !is_able {
            eprintln!("skipped: this env cannot block signals");
        }
        is_able.then_some(sandbox)
    }

    #[test]
    fn ignored_and_blocked_signals_are_handed_down_and_nothing_else_is() {
        let Some(sandbox) = sandbox() else { return };
        let some = "PIPE,CHLD,INT,HUP,TERM,TSTP,CONT,XFSZ";
        for setting in ["--default-signal", "--ignore-signal=", "--block-signal="] {
            let setting = setting.replace('=', &format!("={some}"));
            let state = |wrapper| {
                let script = format!("env {setting} {wrapper} grep ^Sig[BI] /proc/self/status");
                sandbox.shell(&script).finish().exits(0).stdout
            };
            assert_eq!(state("tenure run l --"), state(""), "{setting}");
        }
    }

    #[test]
    fn an_ignored_signal_does_not_stop_the_job() {
        let Some(sandbox) = sandbox() else { return };
        let gate = sandbox.gate("gate");
        let script = "exec env --ignore-signal=HUP tenure run l -- sh -c \"$0\"";
        let holder = sandbox.shell(script).arg(gate.script()).start();
        gate.reached();
        holder.signal_group(Signal::HUP);
        gate.open();
        holder.finish().exits(0);
        assert_eq!(sandbox.last_outcome("l"), "succeeded");
    }

    #[test]
    fn a_blocked_signal_still_reaches_a_job_that_unblocks_it() {
        let Some(sandbox) = sandbox() else { return };
        let gate = sandbox.gate("gate");
        let script =
            "exec env --block-signal=HUP tenure run l -- env --default-signal=HUP sh -c \"$0\"";
        let holder = sandbox.shell(script).arg(gate.script()).start();
        gate.reached();
        holder.signal(Signal::HUP);
        holder.finish().exits(129);
    }
}

#[test]
fn a_signal_that_asks_for_no_end_is_passed_on_and_the_job_succeeds() {
    let sandbox = Sandbox::new();
    let gate = sandbox.gate("gate");
    let script = format!("trap 'echo >got' USR1; {}", gate.script());
    let holder = sandbox.job("run l", &script).start();
    gate.reached();
    holder.signal(Signal::USR1);
    sandbox.wait_for_line("got");
    gate.open();
    holder.finish().exits(0);
    assert_eq!(sandbox.last_outcome("l"), "succeeded");
}

#[test]
fn a_signal_to_reload_reaches_the_command_and_not_its_workers() {
    let signals = [Signal::HUP, Signal::USR1, Signal::USR2, Signal::ALARM];
    for which in signals {
        let sandbox = Sandbox::new();
        let [daemon, worker] = ["daemon", "worker"].map(|name| sandbox.gate(name));
        let traps = "trap 'echo >got' HUP USR1 USR2 ALRM";
        let script = format!("{traps}; sh -c \"$1\" & {}; wait $!", daemon.script());
        let holder = sandbox.job("run l", &script).arg(worker.script()).start();
        daemon.reached();
        worker.reached();
        holder.signal(which);
        sandbox.wait_for_line("got");
        worker.open();
        daemon.open();
        holder.finish().exits(0);
    }
}

#[test]
fn a_refresh_outlives_an_interrupt_or_a_hangup_of_its_whole_group() {
    for which in [Signal::INT, Signal::QUIT, Signal::HUP] {
        let sandbox = Sandbox::new();
        let gate = sandbox.gate("gate");
        let script = format!("{}; echo token", gate.script());
        let holder = sandbox.job("refresh l --lifetime 1h --grace 1h", &script).start();
        gate.reached();
        holder.signal_group(which);
        gate.open();
        holder.finish().exits(0).prints("token\n");
    }
}

#[test]
fn a_refresh_that_sets_its_own_handler_outlives_an_interrupt_too() {
    if !has_tool("perl") {
        return;
    }
    let sandbox = Sandbox::new();
    let script = r#"$SIG{INT} = sub { exit 1 }; open F, ">gate"; print F "$$\n"; close F;
        select undef, undef, undef, 0.02 while -e "gate"; print "token\n""#;
    let holder =
        sandbox.tenure("refresh l --lifetime 1h --grace 1h -- perl -e").arg(script).start();
    sandbox.gate("gate").reached();
    holder.signal_group(Signal::INT);
    holder.wait_to_say("interrupt again");
    sandbox.gate("gate").open();
    holder.finish().exits(0).prints("token\n");
}

#[test]
fn if_the_job_dies_of_int_so_does_tenure() {
    let sandbox = Sandbox::new();
    assert_eq!(sandbox.job("run l", "kill -INT $$").finish().status.signal(), Some(2));
    assert_eq!(sandbox.last_outcome("l"), "killed");
    assert_eq!(sandbox.job("run l", "exit 130").finish().status.code(), Some(130));
}

#[test]
fn a_command_that_exits_when_told_to_leaves_no_worker_behind() {
    let sandbox = Sandbox::new();
    let gate = sandbox.gate("worker");
    sandbox.write("worker.sh", format!("trap '' HUP; {}", gate.script()));
    let holder = sandbox.job("run l", "trap 'exit 9' HUP; sh worker.sh & wait").start();
    let worker = gate.reached();
    holder.signal(Signal::HUP);
    holder.finish().exits(9);
    assert!(!is_alive(worker));
}

#[test]
fn tstp_and_cont_sent_to_tenure_alone_suspend_and_resume_the_job() {
    let sandbox = Sandbox::new();
    let holder = sandbox.job("run l", "echo $$ >job; exec sleep 600").start();
    let job = sandbox.wait_for_line("job").parse().unwrap();
    holder.signal(Signal::TSTP);
    wait_until("both to stop", || is_suspended(holder.pid()) && is_suspended(job));
    holder.signal(Signal::CONT);
    wait_until("the job to go on", || !is_suspended(job));
    holder.signal(Signal::TERM);
    holder.finish().exits(143);
}

#[test]
fn a_job_that_is_suspended_alone_is_still_stopped_at_its_ttl() {
    let sandbox = Sandbox::new();
    let holder = sandbox.job("run l --grace 1h", "echo $$ >job; kill -TSTP $$").start();
    let job = sandbox.wait_for_line("job").parse().unwrap();
    wait_until("the job to stop", || is_suspended(job));
    sandbox.expire("l");
    holder.finish().exits(124);
}

/// Starts `tenure` with a child of its own, as `tenure run … > >(logger)` does.
fn with_logger(sandbox: &Sandbox, script: &str) -> (Process, u32) {
    let logger = sandbox.gate("logger");
    let launch = "sh -c \"$0\" & exec tenure run l -- sh -c \"$1\"";
    (sandbox.shell(launch).args([&logger.script(), script]).start(), logger.reached())
}

#[test]
fn a_child_that_tenure_was_born_with_is_neither_signalled_nor_awaited() {
    let sandbox = Sandbox::new();
    let gate = sandbox.gate("gate");
    let (holder, logger) = with_logger(&sandbox, &gate.script());
    gate.reached();
    holder.signal(Signal::TERM);
    holder.finish().exits(143);
    assert!(is_alive(logger));
}

#[test]
fn a_jobs_orphans_are_reaped_beside_a_child_that_tenure_was_born_with() {
    let sandbox = Sandbox::new();
    let gate = sandbox.gate("gate");
    let wait = "pid=$(sleep 0.02 >&- & echo $!); while kill -0 $pid; do sleep 0.01; done";
    let (holder, logger) = with_logger(&sandbox, &format!("{}; {wait}", gate.script()));
    gate.reached();
    signal(logger, Signal::KILL);
    gate.open();
    holder.finish().exits(0);
}

#[test]
fn a_signal_during_the_unless_test_keeps_the_job_from_starting() {
    let sandbox = Sandbox::new();
    let gate = sandbox.gate("gate");
    let test = format!("trap 'exit 1' TERM; {}", gate.script());
    let holder = sandbox.tenure("run l --unless").args([&test, "--", "echo", "ran"]).start();
    gate.reached();
    holder.signal(Signal::TERM);
    holder.finish().exits(143).prints("");
}

#[test]
fn a_rust_program_runs_jobs_in_turn_and_gets_its_children_and_signals_back() {
    if role().is_none() {
        let sandbox = Sandbox::new();
        assert_eq!(sandbox.child("host").finish().status.signal(), Some(15));
        assert_eq!(sandbox.read("out"), "out\n");
        return;
    }
    let lease = Store::open_default().unwrap().lease("l").unwrap();
    let run = |job: Job| job.run(lease.request()).unwrap().unwrap();
    let mut own = Command::new("cat").stdin(Stdio::piped()).spawn().unwrap();
    let output = fs::File::create("out").unwrap();
    assert_eq!(run(Job::new("echo").args(["out"]).stdout(output)), Exit::Code(0));
    // Rust's runtime ignores SIGPIPE, which is no wish of the program's caller.
    assert_eq!(run(Job::new("sh").args(["-c", "kill -PIPE $$"])), Exit::Signal(13));
    assert!(own.wait().unwrap().success());
    signal(std::process::id(), Signal::TERM);
    std::thread::sleep(DEADLINE);
}

#[test]
fn a_child_that_another_thread_starts_during_the_wait_is_no_part_of_the_job() {
    if role().is_none() {
        Sandbox::new().child("host").finish().exits(0);
        return;
    }
    let lease = Store::open_default().unwrap().lease("l").unwrap();
    let (guard, request) = (lease.acquire().unwrap(), lease.request());
    // A command that dies by a signal has the rest of its job stopped.
    let job = std::thread::spawn(|| Job::new("sh").args(["-c", "kill $$"]).run(request));
    wait_until("the job to queue", || lease.status().unwrap().waiters.len() == 1);
    let mut own = Command::new("cat").stdin(Stdio::piped()).spawn().unwrap();
    drop(guard);
    assert_eq!(job.join().unwrap().unwrap(), Some(Exit::Signal(15)));
    assert!(own.wait().unwrap().success());
}
