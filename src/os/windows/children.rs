//! What the command needs to run a file of jobs: children that outlive it, and hearing of their ends.

use std::ffi::OsString;
use std::fs::Metadata;
use std::io;
use std::os::windows::io::OwnedHandle;
use std::process::Command;
use std::time::Instant;

use super::console::{Interrupts, Keystroke};
use super::processes::exit_code;
use super::wait::{Source, wait};
use crate::os::{ChildEvent, Exit};

/// The children that this process has started through it.
pub struct Children {
    interrupts: Interrupts,
    running: Vec<(u32, OwnedHandle)>,
}

impl Children {
    /// Begins to catch console events.
    pub fn new() -> io::Result<Self> {
        Ok(Self {
            interrupts: Interrupts::catch()?.ok_or(io::ErrorKind::ResourceBusy)?,
            running: Vec::new(),
        })
    }

    /// Starts one, and returns its pid.
    pub fn start(&mut self, command: &mut Command) -> io::Result<u32> {
        let child = command.spawn()?;
        let pid = child.id();
        self.running.push((pid, child.into()));
        Ok(pid)
    }

    /// Asks each to end.
    pub fn stop(&self) {
        self.running.iter().for_each(|(_, process)| _ = Keystroke::CtrlBreak.press_in(process));
    }

    /// Sleeps until a console event comes, a child ends, or `until`.
    pub fn wait(&mut self, until: Option<Instant>) -> io::Result<Vec<ChildEvent>> {
        let ends = self.running.iter().map(|(_, process)| Source::of(process));
        wait([self.interrupts.source()].into_iter().chain(ends), until)?;
        let mut events: Vec<_> =
            self.interrupts.take().iter().map(|it| ChildEvent::Told(it.exit)).collect();
        self.running.retain(|(pid, process)| {
            let Some(code) = exit_code(process) else { return true };
            events.push(ChildEvent::Ended(*pid, Exit::Code(code)));
            false
        });
        Ok(events)
    }
}

/// Has `command` take this process's place. Where that cannot be done, it returns the command's exit code.
pub fn become_program(command: &mut Command) -> io::Result<u32> {
    let (mut children, _) =
        Children::new().and_then(|mut it| it.start(command).map(|pid| (it, pid)))?;
    loop {
        if let Some(ChildEvent::Ended(_, exit)) = children.wait(None)?.pop() {
            return Ok(exit.code());
        }
    }
}

/// Whether this process is root's, and someone else can write to a `file` that tells it what to run.
pub fn is_unsafe_for_root(_file: &Metadata) -> bool {
    false
}

/// The words before a line for the shell.
pub fn strict_shell() -> Vec<OsString> {
    super::user_shell().into()
}
