//! What a sweep shows on a terminal.

#![cfg(target_os = "linux")]

use std::fs::File;
use std::io::Read;

use rustix::process::Signal;
use rustix::pty::{self, OpenptFlags};

use crate::support::{Process, Sandbox, Spawn, wait_for, wait_until};

/// A sweep of `a`, `b` and `c` whose output goes to a pseudo-terminal.
struct Shown {
    sweep: Process,
    terminal: File,
    emulator: vt100::Parser,
}

impl Shown {
    fn start(sandbox: &Sandbox, options: &str, script: &str) -> Self {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let terminal = File::from(pty::openpt(flags).unwrap());
        pty::unlockpt(&terminal).unwrap();
        rustix::io::ioctl_fionbio(&terminal, true).unwrap();
        let device = pty::ptsname(&terminal, []).unwrap().into_string().unwrap();
        sandbox.write("items", "a\nb\nc\n");
        sandbox.write("item.sh", script);
        let line = format!(
            "exec >{device} 2>&1; stty rows 24 cols 80 <{device}
             exec tenure sweep l --items items {options} -- sh item.sh"
        );
        let sweep = sandbox.shell(&line).env("TERM", "xterm").start();
        Self { sweep, terminal, emulator: vt100::Parser::default() }
    }

    fn screen(&mut self) -> Vec<String> {
        let mut bytes = Vec::new();
        _ = self.terminal.read_to_end(&mut bytes);
        self.emulator.process(&bytes);
        let rows = self.emulator.screen().rows(0, 80).map(|row| row.trim_end().to_owned());
        rows.filter(|row| !row.is_empty()).collect()
    }

    /// Waits for the bar to show `text`, and returns the rows above it.
    fn above(&mut self, text: &str) -> Vec<String> {
        wait_for(text, || {
            let mut rows = self.screen();
            rows.pop_if(|bar| bar.contains(text) && bar.ends_with("left")).map(|_| rows)
        })
    }

    /// Waits for the sweep to end, and for the screen to come to end with `rows`.
    fn ends_with(&mut self, rows: &[&str]) -> Vec<String> {
        let rows: Vec<_> = rows.iter().map(ToString::to_string).collect();
        wait_until("the sweep to end", || {
            self.screen();
            !self.sweep.is_running()
        });
        wait_for(&format!("{rows:?}"), || Some(self.screen()).filter(|all| all.ends_with(&rows)))
    }
}

#[test]
fn the_bar_stays_below_the_items_output_and_goes_at_the_end() {
    let sandbox = Sandbox::new();
    let gate = sandbox.gate("gate");
    let script = format!(
        "printf '%s ' $1; [ $1 != c ] || {{ {}; }}; echo out; echo $1 err >&2; [ $1 != a ]",
        gate.script()
    );
    let mut shown = Shown::start(&sandbox, "", &script);
    let before = ["a out", "a err", "b out", "b err"];
    wait_until("two items", || shown.above("2/3, 1 failed") == before);
    gate.open();
    let summary = "tenure: 1 of 3 items failed; list them with 'tenure status l --failed'";
    let after = ["c out", "c err", summary];
    assert_eq!(shown.ends_with(&after), [&before[..], &after].concat());
}

#[test]
fn an_interrupted_sweep_takes_its_bar_away_and_the_next_starts_where_it_was() {
    let sandbox = Sandbox::new();
    let script = "[ $1 != c ] || exec sleep 600; echo $1";
    let mut shown = Shown::start(&sandbox, "", script);
    shown.above("2/3, 0 failed");
    shown.sweep.signal(Signal::TERM);
    assert_eq!(shown.ends_with(&["a", "b"]).len(), 2);
    assert!(Shown::start(&sandbox, "", script).above("2/3, 0 failed, ? left").is_empty());
}

#[test]
fn the_last_output_arrives_though_it_has_no_newline_and_a_daemon_is_left() {
    let sandbox = Sandbox::new();
    let script = "[ $1 = c ] || exit 0; sleep 600 & seq 9000; printf 'no newline'";
    let mut shown = Shown::start(&sandbox, "", script);
    shown.ends_with(&["8999", "9000", "no newline"]);
    shown.sweep.finish().exits(0);
}

#[test]
fn quiet_leaves_the_terminal_to_the_items() {
    let sandbox = Sandbox::new();
    let mut shown = Shown::start(&sandbox, "-q", "[ -t 1 ] && [ -t 2 ] && printf $1");
    assert_eq!(shown.ends_with(&["abc"]).len(), 1);
}
