//! The system calls of one `tenure`, as strace sees them. Its job is not traced.

use std::collections::HashMap;
use std::process::Command;

use crate::support::{Done, Process, Sandbox, Spawn, can_run_under, wait_until};

pub fn can_trace() -> bool {
    can_run_under("strace -o /dev/null -e inject=fsync:error=EIO")
}

#[derive(Clone, Debug)]
pub struct Call {
    pub name: String,
    /// Which call of that name it was, from 1.
    pub ordinal: usize,
    /// The whole line, in which the sandbox's folder is `~`.
    pub text: String,
}

impl Call {
    /// Whether it does anything with the sandbox's `folder`, or below it.
    pub fn touches(&self, folder: &str) -> bool {
        let is_inert = ["close", "fcntl", "execve", "poll", "ppoll"].contains(&self.name.as_str());
        !is_inert && self.text.contains(&format!("~/{folder}"))
    }

    pub fn changes_something(&self) -> bool {
        let verbs = "write mk rename link rmdir truncate fallocate sync chmod chown utime flock";
        self.text.contains("O_CREAT")
            || verbs.split(' ').any(|verb| self.name.contains(verb)) && self.name != "readlink"
    }

    /// strace's option for giving this call the `fault`, such as `error=EIO`.
    pub fn injection(&self, fault: &str) -> String {
        format!("-e trace={0} -e inject={0}:{fault}:when={1}", self.name, self.ordinal)
    }
}

pub fn trace(sandbox: &Sandbox, options: &str, command: &Command) -> (Done, Vec<Call>) {
    let mut traced = sandbox.under(&format!("strace -o trace -y -s 200 {options}"), command);
    // Cargo's long library path would only add calls.
    let done = traced.env_remove("LD_LIBRARY_PATH").finish();
    (done, calls_so_far(sandbox))
}

fn calls_so_far(sandbox: &Sandbox) -> Vec<Call> {
    let folder = sandbox.path("").canonicalize().unwrap();
    let text = sandbox.read("trace").replace(folder.to_str().unwrap(), "~");
    let mut counts = HashMap::new();
    let calls = text.lines().filter_map(|line| {
        let (name, _) = line.split_once('(').filter(|_| line.starts_with(char::is_alphabetic))?;
        let ordinal = *counts.entry(name).and_modify(|count| *count += 1).or_insert(1);
        Some(Call { name: name.into(), ordinal, text: line.into() })
    });
    calls.collect()
}

/// The calls that `command` makes on the folder `cache`. `options` are for strace.
pub fn calls_on_cache(sandbox: &Sandbox, options: &str, command: &Command) -> Vec<Call> {
    trace(sandbox, options, command).1.into_iter().filter(|call| call.touches("cache")).collect()
}

/// Starts `command`, and waits until it is frozen just after the last of `calls`, which are the first of
/// its [`calls_on_cache`]. `None` if the freeze met another, since a call's number can shift with timing.
pub fn freeze_after(
    sandbox: &Sandbox,
    options: &str,
    calls: &[Call],
    command: &Command,
) -> Option<Process> {
    let injection = calls.last()?.injection("signal=STOP");
    let strace = format!("strace -D -o trace -y -s 200 {options} {injection} -e trace=all");
    let mut process = sandbox.under(&strace, command).env_remove("LD_LIBRARY_PATH").start();
    let is_frozen = || sandbox.read("trace").contains("stopped by SIGSTOP");
    wait_until("the freeze", || is_frozen() || !process.is_running());
    let made = calls_so_far(sandbox);
    let count = made.iter().filter(|call| call.touches("cache")).count();
    (is_frozen() && count == calls.len() && made.last()?.touches("cache")).then_some(process)
}

/// Says which fault a failed assertion came after.
pub struct Context(pub String);

impl Drop for Context {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("after {}", self.0);
        }
    }
}
