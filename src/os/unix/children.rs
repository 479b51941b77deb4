//! What the command needs to run a file of jobs: children that outlive it, and hearing of their ends.

use std::ffi::OsString;
use std::fs::Metadata;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Instant;

use rustix::process::{Signal, WaitOptions};

use super::processes::signal_pid;
use super::program;
use super::signals::{Signals, raise};
use super::wait::{Source, wait};
use crate::os::{ChildEvent, Exit};

/// All of this process's children. It reaps those that it did not start too, as an init process must.
pub struct Children {
    signals: Signals,
    /// Those that it started and has not reaped, whose pids therefore cannot have been reused.
    pids: Vec<u32>,
}

impl Children {
    /// Begins to catch signals.
    pub fn new() -> io::Result<Self> {
        let signals = Signals::catch(None)?.ok_or(io::ErrorKind::ResourceBusy)?;
        Ok(Self { signals, pids: Vec::new() })
    }

    /// Starts one in a process group of its own, so that it is told to end only once, and returns its pid.
    pub fn start(&mut self, command: &mut Command) -> io::Result<u32> {
        let pid = command.process_group(0).spawn()?.id();
        self.pids.push(pid);
        Ok(pid)
    }

    /// Asks each to end, even one that is suspended.
    pub fn stop(&self) {
        for pid in &self.pids {
            _ = signal_pid(*pid, Signal::TERM);
            _ = signal_pid(*pid, Signal::CONT);
        }
    }

    /// Sleeps until a signal comes, a child ends, or `until`.
    pub fn wait(&mut self, until: Option<Instant>) -> io::Result<Vec<ChildEvent>> {
        wait([Source(self.signals.fd())], until)?;
        let mut events = Vec::new();
        for caught in self.signals.take() {
            match caught.signal {
                Signal::HUP if !caught.from_terminal => {}
                Signal::TERM | Signal::INT | Signal::QUIT | Signal::HUP => {
                    events.push(ChildEvent::Told(Exit::by(caught.signal)))
                }
                Signal::TSTP => raise(libc::SIGTSTP),
                _ => {}
            }
        }
        while let Ok(Some((pid, status))) = rustix::process::wait(WaitOptions::NOHANG) {
            let pid = pid.as_raw_pid().cast_unsigned();
            let killed = Exit::Signal(status.terminating_signal().unwrap_or_default() as u8);
            self.pids.retain(|other| *other != pid);
            let exit = status.exit_status().map_or(killed, |code| Exit::Code(code.cast_unsigned()));
            events.push(ChildEvent::Ended(pid, exit));
        }
        Ok(events)
    }
}

/// Has `command` take this process's place. Where that cannot be done, it returns the command's exit code.
pub fn become_program(command: &mut Command) -> io::Result<u32> {
    Err(command.exec())
}

/// Whether this process is root's, and someone else can write to a `file` that tells it what to run.
pub fn is_unsafe_for_root(file: &Metadata) -> bool {
    rustix::process::geteuid().is_root() && (file.uid() != 0 || file.mode() & 0o022 != 0)
}

/// The words before a line for the shell, which has a pipeline fail if any part of it does, where it can.
pub fn strict_shell() -> Vec<OsString> {
    match program::locate("bash".as_ref()).and_then(std::path::absolute) {
        Ok(bash) => vec![bash.into(), "-o".into(), "pipefail".into(), "-c".into()],
        Err(_) => vec!["/bin/sh".into(), "-c".into()],
    }
}
