//! The system calls of one `tenure`, as strace sees them. Its job is not traced.

use std::collections::HashMap;
use std::process::Command;

use crate::support::{Done, Sandbox, Spawn, can_run_under};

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
    pub fn touches_store(&self) -> bool {
        let is_inert = ["close", "fcntl", "execve", "poll", "ppoll"].contains(&self.name.as_str());
        !is_inert && self.text.contains("~/store")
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
    let folder = sandbox.path("").canonicalize().unwrap();
    let text = sandbox.read("trace").replace(folder.to_str().unwrap(), "~");
    let mut counts = HashMap::new();
    let calls = text.lines().filter_map(|line| {
        let (name, _) = line.split_once('(').filter(|_| line.starts_with(char::is_alphabetic))?;
        let ordinal = *counts.entry(name).and_modify(|count| *count += 1).or_insert(1);
        Some(Call { name: name.into(), ordinal, text: line.into() })
    });
    (done, calls.collect())
}
