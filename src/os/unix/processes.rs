//! Looking at one process, and signalling those that are still the ones meant.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::io;
use std::process::{Child, Command};

use rustix::io::Errno;
use rustix::process::{Pid, Signal, WaitOptions};

use super::platform;
use super::stat::ProcessEntry;
use crate::core::Process;
use crate::os::launch::CHAIN_VARIABLE;
use crate::os::stop::Order;

pub(super) fn raw(pid: u32) -> Option<Pid> {
    Pid::from_raw(pid.try_into().ok()?)
}

fn entry(pid: u32) -> Option<ProcessEntry> {
    platform::examine(pid).ok()?
}

/// The process with this pid, if it is seen to be alive.
pub(crate) fn process(pid: u32) -> Option<Process> {
    Some(entry(pid)?.process)
}

/// Whether the process with this pid is seen to be suspended.
pub(crate) fn is_frozen(pid: u32) -> bool {
    entry(pid).is_some_and(|entry| entry.stopped)
}

/// Whether it is seen to be alive. One that is not may only be hidden: see [`is_gone`].
pub(crate) fn is_running(meant: Process) -> bool {
    process(meant.pid) == Some(meant)
}

/// Whether it is certain that a process has ended.
pub(crate) fn is_gone(process: Process) -> bool {
    match platform::examine(process.pid) {
        Ok(entry) => entry.is_none_or(|entry| entry.process != process),
        Err(_) => !is_in_use(process.pid),
    }
}

/// Whether any process has this pid. The kernel says so even of one that it does not show.
pub(super) fn is_in_use(pid: u32) -> bool {
    raw(pid).is_some_and(|pid| rustix::process::test_kill_process(pid) != Err(Errno::SRCH))
}

/// Those of `roots` that run, and their descendants, parents first. It takes no longer
/// on a machine with many processes.
pub(super) fn with_descendants(roots: &[Process]) -> Vec<Process> {
    let mut found: Vec<_> = roots.iter().copied().filter(|root| is_running(*root)).collect();
    let (mut seen, mut next) = (BTreeSet::from_iter(found.clone()), 0);
    while let Some(&parent) = found.get(next) {
        let children = platform::children(parent.pid).into_iter().filter_map(entry);
        let children: Vec<_> = children.filter(|child| child.parent == parent.pid).collect();
        // Its pid may have gone to a stranger meanwhile.
        if is_running(parent) {
            found.extend(children.iter().map(|child| child.process).filter(|it| seen.insert(*it)));
        }
        next += 1;
    }
    found
}

/// Returns whether it got the signal.
pub(super) fn signal(process: Process, signal: Signal) -> bool {
    // Opened before the check, so that it cannot name a later owner of the pid.
    let handle = platform::exit_handle(process.pid);
    is_running(process)
        && match handle.map(|handle| platform::signal_by_handle(handle, signal)) {
            Some(Ok(())) => true,
            Some(Err(Errno::SRCH)) => false,
            Some(Err(_)) | None => signal_pid(process.pid, signal),
        }
}

/// Safe only for a pid that cannot have been reused, such as that of a child not yet reaped.
pub(super) fn signal_pid(pid: u32, signal: Signal) -> bool {
    raw(pid).is_some_and(|pid| rustix::process::kill_process(pid, signal).is_ok())
}

/// Waits for a child that has ended or is about to, so that it leaves no zombie.
pub(super) fn reap(child: u32) {
    _ = rustix::io::retry_on_intr(|| rustix::process::waitpid(raw(child), WaitOptions::empty()));
}

/// The signals that carry out an order, for a job that is asked to end by `asking` or else by TERM. Returns
/// whether `send` reached anyone with the first.
pub(super) fn carry_out(
    order: Order,
    asking: Option<u8>,
    mut send: impl FnMut(Signal) -> bool,
) -> bool {
    let asking =
        asking.and_then(|number| Signal::from_named_raw(number.into())).unwrap_or(Signal::TERM);
    match order {
        Order::Terminate => (send(asking), send(Signal::CONT)).0,
        Order::Resume => send(Signal::CONT),
        Order::Kill => send(Signal::KILL),
    }
}

/// Signals a job's processes, given parents first, and returns whether any got the signal.
///
/// A job may run jobs of its own. Their supervisors pass signals on, so those jobs are sent only KILL
/// and CONT, and get nothing twice. A supervisor is known by its child's chain, which has its own, if
/// any, at the front. The one who adds the job's own `mark` is not another's supervisor.
pub(super) fn signal_job(processes: &[Process], mark: &str, sent: Signal) -> bool {
    let to_all = |all: &[Process]| all.iter().filter(|it| signal(**it, sent)).count() > 0;
    if [Signal::KILL, Signal::CONT].contains(&sent) {
        return to_all(processes);
    }
    let (mut chains, mut nested) = (BTreeMap::<_, Vec<u8>>::new(), BTreeSet::new());
    let mut direct = Vec::new();
    for ProcessEntry { process, parent, .. } in processes
        .iter()
        .filter_map(|member| entry(member.pid).filter(|entry| entry.process == *member))
    {
        let own = chain_of(process.pid).ok();
        let extends = |outer: &Vec<u8>| {
            let rest = own.as_ref().and_then(|own| own.strip_prefix(&outer[..]));
            rest.is_some_and(|rest| {
                (rest.starts_with(b" ") || (outer.is_empty() && !rest.is_empty()))
                    && !has_word(rest, mark)
            })
        };
        if nested.contains(&parent) || chains.get(&parent).is_some_and(extends) {
            nested.insert(process.pid);
        } else {
            chains.extend(own.map(|own| (process.pid, own)));
            direct.push(process);
        }
    }
    to_all(&direct)
}

pub(super) fn has_word(chain: &[u8], word: &str) -> bool {
    chain.split(|byte| *byte == b' ').any(|found| found == word.as_bytes())
}

/// The value of [`CHAIN_VARIABLE`] that a process was started with, which is empty if it had none.
pub(super) fn chain_of(pid: u32) -> io::Result<Vec<u8>> {
    let environment = platform::environment(pid)?;
    let mut pairs = environment.split(|byte| *byte == 0);
    let value =
        pairs.find_map(|pair| pair.strip_prefix(CHAIN_VARIABLE.as_bytes())?.strip_prefix(b"="));
    Ok(value.unwrap_or_default().to_vec())
}

/// The system's shell, about to run `line`.
pub(in crate::os) fn shell(line: &OsStr) -> Command {
    let mut shell = Command::new("/bin/sh");
    shell.arg("-c").arg(line);
    shell
}

/// Returns the way to kill what a `child` that has just begun starts, for as long as it has not been waited for.
pub(in crate::os) fn kill_tree(child: &Child) -> impl FnOnce() + use<> {
    let pid = child.id();
    move || {
        with_descendants(process(pid).as_slice())
            .into_iter()
            .for_each(|it| _ = signal(it, Signal::KILL))
    }
}
