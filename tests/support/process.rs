//! Processes that a test starts. Each is ended by its id when the test is.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus};

use rustix::process::{Pid, Signal};

use super::wait_for;

pub trait Spawn {
    /// Starts the command in a process group of its own, capturing its output.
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
        let [stdout, stderr] = [(); 2].map(|()| tempfile::tempfile().unwrap());
        self.stdout(stdout.try_clone().unwrap()).stderr(stderr.try_clone().unwrap());
        Process { child: self.process_group(0).spawn().unwrap(), stdout, stderr }
    }
}

pub struct Process {
    pub child: Child,
    stdout: File,
    stderr: File,
}

/// Under `nohup` or `&` the tests ignore some signals, and so would all that they start. A handler
/// that does nothing protects them as well, and is not inherited.
#[allow(unsafe_code, reason = "nothing safe sets a signal's action")]
pub(super) fn hand_down_default_signals() {
    extern "C" fn shrug(_: libc::c_int) {}
    static ONCE: std::sync::Once = std::sync::Once::new();
    ONCE.call_once(|| {
        for signal in [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT, libc::SIGTSTP] {
            // SAFETY: the handler does nothing, and any other action is put back as it was.
            unsafe {
                let before = libc::signal(signal, shrug as *const () as libc::sighandler_t);
                if before != libc::SIG_IGN {
                    libc::signal(signal, before);
                }
            }
        }
    });
}

fn contents(file: &File) -> Vec<u8> {
    let mut bytes = vec![0; file.metadata().unwrap().len() as usize];
    file.read_exact_at(&mut bytes, 0).unwrap();
    bytes
}

fn pid_of(pid: u32) -> Pid {
    Pid::from_raw(pid as i32).unwrap()
}

/// Signals a process that the test started, directly or not.
pub fn signal(pid: u32, signal: Signal) {
    _ = rustix::process::kill_process(pid_of(pid), signal);
}

/// A zombie is not alive.
pub fn is_alive(pid: u32) -> bool {
    let ps = Command::new("ps").args(["-o", "stat=", "-p", &pid.to_string()]).output().unwrap();
    !matches!(ps.stdout.trim_ascii().first(), None | Some(b'Z' | b'X'))
}

impl Process {
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, which: Signal) {
        signal(self.pid(), which);
    }

    /// Signals the process and all of its group.
    pub fn signal_group(&self, signal: Signal) {
        _ = rustix::process::kill_process_group(pid_of(self.pid()), signal);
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
            self.signal_group(Signal::KILL);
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
        self.status.code().or(self.status.signal().map(|signal| 128 + signal)).unwrap()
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
