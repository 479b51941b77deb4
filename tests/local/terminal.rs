//! Jobs on a real terminal, under an interactive shell.

#![cfg(target_os = "linux")]

use std::fs::File;
use std::io::{Read, Write};
use std::process::Child;

use rustix::pty::{self, OpenptFlags};

use crate::support::{Sandbox, Spawn, has_tool, is_suspended, suspend, wait_until};

const CTRL_C: &str = "\x03";
const CTRL_Z: &str = "\x1a";

struct Terminal {
    keyboard: File,
    shell: Child,
    /// What has been shown and not yet expected.
    screen: String,
    sandbox: Sandbox,
}

impl Terminal {
    fn open() -> Option<Self> {
        if !has_tool("bash") || !has_tool("setsid") {
            return None;
        }
        let sandbox = Sandbox::new();
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let keyboard = File::from(pty::openpt(flags).unwrap());
        pty::unlockpt(&keyboard).unwrap();
        rustix::io::ioctl_fionbio(&keyboard, true).unwrap();
        let device = || pty::ioctl_tiocgptpeer(&keyboard, flags).unwrap();
        let mut command = sandbox.command("setsid");
        command.args(["-c", "bash", "--norc", "--noediting", "-i"]);
        command.env("PS1", "<$?>").env("HISTFILE", "").env_remove("PROMPT_COMMAND");
        let shell = command.stdin(device()).stdout(device()).stderr(device()).spawn().unwrap();
        let mut terminal = Self { keyboard, shell, screen: String::new(), sandbox };
        terminal.prompts(0);
        Some(terminal)
    }

    fn types(&mut self, keys: &str) {
        self.keyboard.write_all(keys.as_bytes()).unwrap();
    }

    /// Waits for `text`, and returns what was shown before it.
    #[track_caller]
    fn shows(&mut self, text: &str) -> String {
        wait_until(text, || {
            let mut bytes = Vec::new();
            _ = self.keyboard.read_to_end(&mut bytes);
            print!("{}", String::from_utf8_lossy(&bytes));
            self.screen += &String::from_utf8_lossy(&bytes);
            self.screen.contains(text)
        });
        let screen = std::mem::take(&mut self.screen);
        let (before, after) = screen.split_once(text).unwrap();
        self.screen = after.into();
        before.into()
    }

    /// Waits for the prompt after a command that ended with `code`.
    #[track_caller]
    fn prompts(&mut self, code: u8) -> String {
        self.shows(&format!("<{code}>"))
    }

    /// Types `line`, in which `job.sh` is `script`, and waits until that has printed "ready".
    #[track_caller]
    fn starts(&mut self, line: &str, script: &str) {
        self.sandbox.write("job.sh", script);
        self.types(&format!("{line}\n"));
        self.shows("ready");
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        _ = self.shell.kill();
        _ = self.shell.wait();
    }
}

const RUN: &str = "tenure run l --ttl 1h -- sh job.sh";
const ECHO: &str = "echo $$ >job; echo ready; read line; echo \"read $line\"";

#[test]
fn a_job_in_a_script_reads_the_terminal() {
    let Some(mut terminal) = Terminal::open() else { return };
    terminal.starts(&format!("sh -c '{RUN}; :'"), "echo ready; head -n1 | tr a-z A-Z");
    terminal.types("typed\n");
    assert!(terminal.prompts(0).contains("TYPED"));
}

#[test]
fn ctrl_c_arrives_once() {
    let Some(mut terminal) = Terminal::open() else { return };
    let traps = "trap 'echo INT >>got' INT; trap 'echo USR1 >>got; exit 5' USR1";
    let script = format!("{traps}; echo $PPID >tenure; echo ready; while :; do sleep 0.02; done");
    terminal.starts("sh -c 'trap : INT; tenure run l -- sh job.sh; exit $?'", &script);
    // Held back, so that a second INT could not merge with the first.
    let tenure = terminal.sandbox.wait_for_line("tenure").parse().unwrap();
    suspend(tenure);
    terminal.types(CTRL_C);
    terminal.sandbox.wait_for_line("got");
    let wake = format!("kill -CONT {tenure}; kill -USR1 {tenure}");
    terminal.sandbox.shell(&wake).finish().exits(0);
    terminal.prompts(5);
    assert_eq!(terminal.sandbox.read("got"), "INT\nUSR1\n");
}

#[test]
fn ctrl_c_ends_a_shell_loop() {
    let Some(mut terminal) = Terminal::open() else { return };
    terminal.starts(&format!("bash -c 'while :; do {RUN}; done'"), ECHO);
    terminal.types(CTRL_C);
    terminal.prompts(130);
    assert_eq!(terminal.sandbox.last_outcome("l"), "killed");
}

#[test]
fn ctrl_c_ends_a_wait_and_leaves_the_queue() {
    let Some(mut terminal) = Terminal::open() else { return };
    let _held = terminal.sandbox.lease("l").acquire().unwrap();
    terminal.types("tenure run l --wait -- true\n");
    terminal.sandbox.wait_for_waiters("l", 1);
    terminal.types(CTRL_C);
    terminal.prompts(130);
    terminal.sandbox.wait_for_waiters("l", 0);
}

/// Brings a stopped [`ECHO`] job back, and sees it to a good end.
fn finishes_in_the_foreground(mut terminal: Terminal) {
    terminal.sandbox.run("run l -- true").exits(75);
    terminal.types("fg\ntyped\n");
    assert!(terminal.prompts(0).contains("read typed"));
    assert_eq!(terminal.sandbox.last_outcome("l"), "succeeded");
}

#[test]
fn ctrl_z_suspends_the_job_with_its_lease_and_fg_resumes_it() {
    let Some(mut terminal) = Terminal::open() else { return };
    terminal.starts(RUN, ECHO);
    let job = terminal.sandbox.wait_for_line("job").parse().unwrap();
    terminal.types(CTRL_Z);
    terminal.prompts(148);
    assert!(is_suspended(job));
    terminal.types("fg\n");
    wait_until("the job to go on", || !is_suspended(job));
    terminal.types(CTRL_Z);
    terminal.prompts(148);
    finishes_in_the_foreground(terminal);
}

#[test]
fn a_job_that_suspends_itself_gives_the_prompt_back() {
    let Some(mut terminal) = Terminal::open() else { return };
    terminal.starts(RUN, "echo ready; kill -TSTP $$; read line; echo \"read $line\"");
    terminal.prompts(148);
    finishes_in_the_foreground(terminal);
}

#[test]
fn a_job_that_ignores_ctrl_z_keeps_the_terminal() {
    let Some(mut terminal) = Terminal::open() else { return };
    terminal.starts(RUN, &format!("trap '' TSTP; {ECHO}"));
    terminal.types(CTRL_Z);
    terminal.shows("^Z");
    terminal.types("typed\n");
    assert!(terminal.prompts(0).contains("read typed"));
}

#[test]
fn a_background_job_that_reads_the_terminal_stops_until_fg() {
    let Some(mut terminal) = Terminal::open() else { return };
    terminal.starts(&format!("set -b; {RUN} & wait $!; (exit 9)"), ECHO);
    terminal.prompts(9);
    finishes_in_the_foreground(terminal);
}

#[test]
fn a_logger_gets_the_last_words_of_a_job_that_is_stopped() {
    let Some(mut terminal) = Terminal::open() else { return };
    let script = "trap 'echo last words; exit' TERM; echo ready; while :; do sleep 0.02; done";
    terminal.starts(&format!("{RUN} > >(tee log)"), script);
    terminal.sandbox.expire("l");
    terminal.prompts(124);
    wait_until("the log", || terminal.sandbox.read("log") == "ready\nlast words\n");
}

#[test]
fn ctrl_c_leaves_a_sweep_resumable_and_fails_no_item() {
    let Some(mut terminal) = Terminal::open() else { return };
    let script = "[ $1 = 1 ] || { echo ready; exec sleep 600; }";
    terminal.starts("seq 3 | TERM=xterm tenure sweep l -- sh job.sh", script);
    terminal.types(CTRL_C);
    terminal.prompts(130);
    assert_eq!(terminal.sandbox.progress(), "interrupted 1/3, 0 failed");
    terminal
        .sandbox
        .shell("seq 3 | tenure sweep l --resume -- echo")
        .finish()
        .exits(0)
        .prints("2\n3\n");
}

const REFRESH: &str = "tenure refresh l --lifetime 1h --grace 1h -- sh job.sh";

#[test]
fn the_first_ctrl_c_leaves_a_refresh_to_finish() {
    let Some(mut terminal) = Terminal::open() else { return };
    terminal.starts(REFRESH, "echo ready >&2; head -n1 /dev/tty");
    terminal.types(CTRL_C);
    terminal.shows("interrupt again");
    terminal.types("token\n");
    terminal.prompts(0);
    terminal.sandbox.run("refresh l --lifetime 1h -- false").exits(0).prints("token\n");
}

#[test]
fn the_second_ctrl_c_leaves_a_refreshs_prompt_and_the_loop_around_it() {
    for prelude in [":", "trap '' TERM"] {
        let Some(mut terminal) = Terminal::open() else { return };
        let script = format!("{prelude}; echo ready >&2; head -n1 /dev/tty");
        terminal.starts(&format!("bash -c 'while :; do {REFRESH}; done'"), &script);
        terminal.types(CTRL_C);
        terminal.shows("interrupt again");
        terminal.types(CTRL_C);
        terminal.prompts(130);
        assert_eq!(terminal.sandbox.last_outcome("l"), "killed");
    }
}

#[test]
fn a_hangup_reaches_the_whole_job() {
    // The kernel tells a session's leader, and a shell tells its jobs.
    for launch in ["exec ", ""] {
        let Some(mut terminal) = Terminal::open() else { return };
        let gate = terminal.sandbox.gate("worker");
        terminal.sandbox.write("worker.sh", gate.script());
        let script = "setsid sh worker.sh & trap '' HUP; echo ready; wait";
        terminal.starts(&format!("{launch}{RUN}"), script);
        gate.reached();
        terminal.keyboard = File::open("/dev/null").unwrap();
        wait_until("the job to end", || terminal.sandbox.status("l")["state"] == "free");
        assert_eq!(terminal.sandbox.last_outcome("l"), "killed");
    }
}
