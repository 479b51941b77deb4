//! What the tests do in Unix's own way. `windows.rs` has the same names, but for the last section.

#![allow(unsafe_code, reason = "nothing safe sets a signal's action")]

use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Child, Command, ExitStatus};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use rustix::process::{Pid, Resource, Rlimit, Signal, WaitId, WaitIdOptions, getrlimit, setrlimit};

use super::sandbox::MARK;
use super::{Blow, Process, wait_until};

/// The exit code of a process that was killed, and of a `tenure` whose job was.
pub const KILLED: i32 = 137;
/// How `tenure` words that.
pub const WAS_KILLED: &str = "was killed by signal 9";
/// The exit code of a process that an interruption ended.
pub const INTERRUPTED: i32 = 143;

/// The exit code as a shell reports it.
pub fn exit_code(status: ExitStatus) -> i32 {
    status.code().or(status.signal().map(|signal| 128 + signal)).unwrap()
}

fn pid_of(pid: u32) -> Pid {
    Pid::from_raw(pid as i32).unwrap()
}

fn signal_for(blow: Blow) -> Signal {
    match blow {
        Blow::Kill => Signal::KILL,
        Blow::Interrupt => Signal::TERM,
        Blow::Freeze => Signal::STOP,
        Blow::Thaw => Signal::CONT,
    }
}

/// Strikes a process that the test started, directly or not.
pub fn strike(pid: u32, blow: Blow) {
    signal(pid, signal_for(blow));
}

/// The first letter of a process's state.
fn state(pid: u32) -> Option<u8> {
    let ps = Command::new("ps").args(["-o", "stat=", "-p", &pid.to_string()]).output().unwrap();
    ps.stdout.trim_ascii().first().copied()
}

/// A zombie is not alive.
pub fn is_alive(pid: u32) -> bool {
    !matches!(state(pid), None | Some(b'Z' | b'X'))
}

/// Freezes a process that the test started, and waits until it has stopped.
#[track_caller]
pub fn suspend(pid: u32) {
    strike(pid, Blow::Freeze);
    wait_until("a process to stop", || is_suspended(pid));
}

/// Waits for a child to end, and leaves it unreaped so that its id stays its own.
pub fn wait_for_end(pid: u32) {
    let ended = WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
    rustix::io::retry_on_intr(|| rustix::process::waitid(WaitId::Pid(pid_of(pid)), ended)).unwrap();
}

/// A process and what it starts: a process group.
#[derive(Debug)]
pub struct Tree(Pid);

impl Tree {
    pub fn spawn(command: &mut Command) -> (Child, Self) {
        let child = command.process_group(0).spawn().unwrap();
        let tree = Self(Pid::from_child(&child));
        (child, tree)
    }

    pub fn strike(&self, blow: Blow) {
        _ = rustix::process::kill_process_group(self.0, signal_for(blow));
    }
}

/// A handle on a process of a tree, which cannot come to mean another process.
#[cfg(target_os = "linux")]
pub struct Member(std::os::fd::OwnedFd);

#[cfg(target_os = "linux")]
impl Member {
    /// Returns whether the process was still there.
    pub fn strike(&self, blow: Blow) -> bool {
        rustix::process::pidfd_send_signal(&self.0, signal_for(blow)).is_ok()
    }
}

#[cfg(target_os = "linux")]
impl Tree {
    /// The command that this tree's `tenure` is running. A keeper is the child before it.
    pub fn job(&self, has_keeper: bool) -> Option<Member> {
        let path = format!("/proc/{0}/task/{0}/children", self.0.as_raw_pid());
        let children = fs::read_to_string(path).ok()?;
        let job = Pid::from_raw(children.split(' ').nth(has_keeper.into())?.parse().ok()?)?;
        let handle = rustix::process::pidfd_open(job, rustix::process::PidfdFlags::empty()).ok()?;
        (rustix::process::getpgid(Some(job)) == Ok(self.0)).then_some(Member(handle))
    }
}

/// Under `nohup` or `&` the tests ignore some signals, and so would all that they start. A handler
/// that does nothing protects them as well, and is not inherited.
pub fn prepare_sandbox() {
    extern "C" fn shrug(_: libc::c_int) {}
    static ONCE: std::sync::Once = std::sync::Once::new();
    ONCE.call_once(|| {
        // macOS starts a program with room for 256 descriptors, which all its tests would share.
        let files = getrlimit(Resource::Nofile);
        if files.current.is_some_and(|current| current < 1024) {
            _ = setrlimit(Resource::Nofile, Rlimit { current: Some(1024), ..files });
        }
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

/// Kills the processes that are marked as this sandbox's. Where there is no `/proc`, a script at a
/// gate ends when the folder goes.
pub fn clear_sandbox(folder: &Path) {
    let mark = format!("{MARK}={}", folder.display());
    for entry in fs::read_dir("/proc").into_iter().flatten().flatten() {
        let environment = fs::read(entry.path().join("environ")).unwrap_or_default();
        if environment.split(|byte| *byte == 0).any(|pair| pair == mark.as_bytes())
            && let Ok(pid) = entry.file_name().to_string_lossy().parse()
        {
            strike(pid, Blow::Kill);
        }
    }
}

#[track_caller]
pub fn assert_private(path: impl AsRef<Path>) {
    assert_eq!(fs::metadata(path).unwrap().mode() & 0o777, 0o600);
}

/// An argument that is not Unicode.
pub fn not_unicode() -> OsString {
    OsString::from_vec(vec![0xff])
}

// For `minish`.

pub const NULL_DEVICE: &str = "/dev/null";

static STOP_REQUEST: AtomicBool = AtomicBool::new(false);

/// This process's arguments, which musl does not give to `std` before `main`.
pub fn arguments() -> Vec<String> {
    if cfg!(target_env = "musl") {
        let line = fs::read("/proc/self/cmdline").unwrap_or_default();
        return String::from_utf8_lossy(&line).split_terminator('\0').map(String::from).collect();
    }
    std::env::args_os().map(|word| word.to_string_lossy().into()).collect()
}

pub fn prepare_script() {}

pub fn standard_streams() -> [File; 3] {
    [io::stdin().as_fd(), io::stdout().as_fd(), io::stderr().as_fd()]
        .map(|stream| stream.try_clone_to_owned().unwrap().into())
}

/// From now on these signals are ignored, or else noted as requests to stop.
pub fn trap(signals: &[&str], ignore: bool) {
    extern "C" fn note(_: libc::c_int) {
        STOP_REQUEST.store(true, SeqCst);
    }
    let action = if ignore { libc::SIG_IGN } else { note as *const () as libc::sighandler_t };
    for name in signals {
        let signal = match *name {
            "TERM" => libc::SIGTERM,
            "INT" => libc::SIGINT,
            "HUP" => libc::SIGHUP,
            _ => panic!("minish cannot trap {name}"),
        };
        // SAFETY: the handler only stores to an atomic.
        unsafe { libc::signal(signal, action) };
    }
}

pub fn has_stop_request() -> bool {
    STOP_REQUEST.load(SeqCst)
}

pub fn take_stop_request() -> bool {
    STOP_REQUEST.swap(false, SeqCst)
}

/// Ends this process as if it had been killed.
pub fn die() -> ! {
    strike(std::process::id(), Blow::Kill);
    loop {
        std::thread::park();
    }
}

// For the tests that only run on Unix.

/// Signals a process that the test started, directly or not.
pub fn signal(pid: u32, signal: Signal) {
    _ = rustix::process::kill_process(pid_of(pid), signal);
}

pub fn is_suspended(pid: u32) -> bool {
    state(pid) == Some(b'T')
}

impl Process {
    pub fn signal(&self, which: Signal) {
        signal(self.pid(), which);
    }

    /// Signals the process and all of its group.
    pub fn signal_group(&self, signal: Signal) {
        _ = rustix::process::kill_process_group(self.tree.0, signal);
    }
}

/// Whether a refresh's command, which ignores Ctrl-C, can be asked to end.
pub fn can_ask_a_refresh_to_end() -> bool {
    true
}

/// Writes `bytes` so that no other process's append lands on them.
pub fn write_whole(mut file: &File, bytes: &[u8]) -> std::io::Result<()> {
    std::io::Write::write_all(&mut file, bytes)
}
