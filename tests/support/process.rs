//! Processes that a test starts. Each is ended by its id when the test is.

use std::process::{Child, Command, ExitStatus};

use tempfile::NamedTempFile;

use super::os::{self, Tree};
use super::wait_for;

/// What a test can do to a process on every platform.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Blow {
    Kill,
    /// Asks it to stop: TERM, or Ctrl-Break.
    Interrupt,
    Freeze,
    Thaw,
}

pub trait Spawn {
    /// Starts the command as a [`Tree`] of its own, capturing its output.
    fn start(&mut self) -> Process;

    /// Runs the command to its end.
    #[track_caller]
    fn finish(&mut self) -> Done {
        self.start().finish()
    }
}

impl Spawn for Command {
    fn start(&mut self) -> Process {
        // Files and not pipes, so that a daemon which keeps them open holds no test up.
        let [stdout, stderr] = [(); 2].map(|()| NamedTempFile::new().unwrap());
        self.stdout(stdout.reopen().unwrap()).stderr(stderr.reopen().unwrap());
        let (child, tree) = Tree::spawn(self);
        Process { child, tree, stdout, stderr }
    }
}

pub struct Process {
    pub child: Child,
    pub tree: Tree,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

fn contents(file: &NamedTempFile) -> Vec<u8> {
    std::fs::read(file).unwrap()
}

impl Process {
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn strike(&self, blow: Blow) {
        os::strike(self.pid(), blow);
    }

    pub fn interrupt(&self) {
        self.strike(Blow::Interrupt);
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    /// What it has written so far.
    pub fn stdout(&self) -> String {
        String::from_utf8_lossy(&contents(&self.stdout)).into_owned()
    }

    pub fn stderr(&self) -> String {
        String::from_utf8_lossy(&contents(&self.stderr)).into_owned()
    }

    #[track_caller]
    pub fn finish(mut self) -> Done {
        let status = wait_for("a process to end", || self.child.try_wait().unwrap());
        Done { status, bytes: contents(&self.stdout), stdout: self.stdout(), stderr: self.stderr() }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // Until it is reaped, its pid cannot name another process or group.
        if self.is_running() {
            self.tree.strike(Blow::Kill);
            _ = self.child.kill();
            _ = self.child.wait();
        }
    }
}

#[derive(Debug)]
pub struct Done {
    pub status: ExitStatus,
    /// Standard output, exactly.
    pub bytes: Vec<u8>,
    pub stdout: String,
    pub stderr: String,
}

impl Done {
    /// The exit code as a shell reports it.
    pub fn code(&self) -> i32 {
        os::exit_code(self.status)
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code(), code, "stdout: {:?}, stderr: {:?}", self.stdout, self.stderr);
        self
    }

    /// Asserts that standard error has `text` in it.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(self.stderr.contains(text), "{text:?} is not in {:?}", self.stderr);
        self
    }

    #[track_caller]
    pub fn prints(self, text: &str) -> Self {
        assert_eq!(self.stdout, text, "stderr: {:?}", self.stderr);
        self
    }

    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self:?}"))
    }
}
