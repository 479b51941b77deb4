//! This process as the parent of a job: it starts its commands in a job object, and catches console
//! events for it.
//!
//! Each command is given the claim's presence and a handle on the job object, and what it starts may
//! inherit them. So the job keeps its lease if this process is killed. When the last process that has
//! them ends, the lease is free and Windows kills the rest.

use std::ffi::OsString;
use std::io;
use std::os::windows::io::{AsHandle, OwnedHandle};
use std::os::windows::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use windows_sys::Win32::Foundation::HANDLE;
use windows_sys::Win32::System::Threading::{CREATE_NEW_PROCESS_GROUP, CREATE_SUSPENDED};

use super::console::{Interrupts, Keystroke, requests_to_end};
use super::handle::{check, give, raw};
use super::helper::Helper;
use super::job_object::{JobObject, Lent, OwnTree};
use super::processes::{exit_code, start_of};
use super::wait::{Source, wait};
use super::{exit_file, program};
use crate::core::{ClaimRef, Process, Token};
use crate::os::exit::Exit;
use crate::os::launch::{Child, Interrupt, Launch, SpawnError};
use crate::os::stop::{Order, Tree};

// std does not give out a child's first thread, which `ResumeThread` would need.
#[link(name = "ntdll")]
unsafe extern "system" {
    fn NtResumeProcess(process: HANDLE) -> i32;
}

/// How long the writer of an exit file is waited for, once its command has ended.
const EXIT_FILE_TIME: Duration = Duration::from_secs(10);

/// How much later than a command this process may hear of the same Ctrl-C.
const KEY_DELAY: Duration = Duration::from_millis(250);

/// The variables that every command of a job gets.
pub(crate) struct Environment(Vec<(OsString, OsString)>);

impl Environment {
    pub fn new(variables: impl IntoIterator<Item = (OsString, OsString)>) -> Self {
        Self(variables.into_iter().collect())
    }
}

/// The processes that must be told from a job's. None need be, since they are not in its job object.
pub(crate) fn descendants() -> Vec<Process> {
    Vec::new()
}

fn soon_ends(process: &impl AsHandle) -> bool {
    let until = Some(Instant::now() + Duration::from_secs(2));
    let process = process.as_handle().try_clone_to_owned();
    process.and_then(|it| wait([Source::of(&it)], until)).unwrap_or(false)
}

struct Running {
    pid: u32,
    process: OwnedHandle,
    exit_file_writer: Option<Helper>,
}

pub(crate) struct Parent {
    environment: Environment,
    lent: Vec<OwnedHandle>,
    /// That of the claim, which names its job objects.
    token: Token,
    tree: OwnTree,
    running: Vec<Running>,
    interrupts: Interrupts,
}

impl Parent {
    /// `mark` is the job's own word in its chain. Returns `None` if this process is the parent of a
    /// job already.
    pub fn start(
        mark: String,
        _spared: &[Process],
        environment: Environment,
        all_lent: Vec<Lent>,
        _stop_signal: Option<u8>,
    ) -> io::Result<Option<Self>> {
        let Some(interrupts) = Interrupts::catch()? else { return Ok(None) };
        let (mut lent, mut watched) = (Vec::new(), None);
        for it in all_lent {
            match it {
                Lent::Handle(handle) => lent.push(handle),
                Lent::Watched(job) => watched = Some(job),
                Lent::Nothing => {}
            }
        }
        let token = ClaimRef::parse(&mark).map(|claim| claim.id).unwrap_or_default();
        let job = match watched {
            Some(job) => job,
            None => {
                let job = JobObject::create(Some((token, 0)))?;
                lent.push(job.0.try_clone()?);
                job
            }
        };
        let tree = OwnTree::new(job);
        Ok(Some(Self { environment, lent, token, tree, running: Vec::new(), interrupts }))
    }

    /// The whole job.
    pub fn tree(&mut self) -> &mut OwnTree {
        &mut self.tree
    }

    /// Ready when there is an interrupt to take or a command to reap.
    pub fn sources(&self) -> impl Iterator<Item = Source<'_>> {
        let commands = self.running.iter().map(|command| Source::of(&command.process));
        commands.chain([self.interrupts.source()])
    }

    /// Starts a command, unless there is an interrupt to take or one of `vetoes` is ready.
    ///
    /// It looks once the command is in the job object and before it runs, so whoever makes one ready
    /// and then looks in the job either prevents the command or finds it.
    pub fn spawn<'a>(
        &mut self,
        launch: &Launch<'_>,
        mut vetoes: impl Iterator<Item = Source<'a>>,
    ) -> Result<Child<OwnTree>, SpawnError> {
        let mut command = program::command_for(launch.line).map_err(SpawnError::Exec)?;
        self.prepare(&mut command, launch).map_err(SpawnError::System)?;
        // Until it is set free, this kills the command if we die: suspended, it would never end.
        let own = JobObject::create(None).map_err(SpawnError::System)?;
        let mut child = command.spawn().map_err(SpawnError::Exec)?;
        let mut admit = || {
            let jobs = &mut self.tree.jobs.0;
            if jobs[0].add(&child).is_err() {
                let another = JobObject::create_another(self.token)?;
                another.add(&child)?;
                give(&another.0, &child)?;
                let in_use: Vec<_> = jobs.drain(1..).filter(|job| !job.is_empty()).collect();
                jobs.extend(in_use.into_iter().chain([another]));
            }
            own.add(&child)?;
            self.lent.iter().try_for_each(|handle| give(handle, &child).map(drop))?;
            let start = |file| exit_file::start(&child, file, launch.streams[1], &self.lent);
            let exit_file_writer = launch.exit_file.map(start).transpose()?;
            if self.interrupts.source().is_ready() || vetoes.any(Source::is_ready) {
                return Ok(None);
            }
            // SAFETY: the handle is open.
            check((unsafe { NtResumeProcess(raw(&child)) } >= 0).into())?;
            own.set_free().map(|()| Some(exit_file_writer))
        };
        // Windows denies access to a process that someone is killing. That is the command's own end.
        let admitted = admit().or_else(|cause| {
            let is_killed = cause.kind() == io::ErrorKind::PermissionDenied && soon_ends(&child);
            if is_killed { Ok(Some(None)) } else { Err(SpawnError::System(cause)) }
        });
        let exit_file_writer =
            admitted.and_then(|it| it.ok_or(SpawnError::Vetoed)).inspect_err(|_| {
                _ = child.kill().and_then(|()| child.wait());
            })?;
        if launch.is_sheltered {
            self.tree.key = Keystroke::CtrlBreak;
        }
        let (pid, start) = (child.id(), start_of(&child));
        self.running.push(Running { pid, process: child.into(), exit_file_writer });
        let tree = launch.mark.map(|_| OwnTree::new(own));
        Ok(Child { pid, process: Some(Process { pid, start }), tree })
    }

    fn prepare(&self, command: &mut Command, launch: &Launch<'_>) -> io::Result<()> {
        let shared = self.environment.0.iter().map(|(name, value)| (name, value));
        command.env_clear().envs(shared).envs(launch.variables.iter().copied());
        let [input, output, errors] = launch.streams.map(|stream| {
            stream.map_or(Ok(Stdio::inherit()), |it| it.try_clone().map(Stdio::from))
        });
        command.stdin(input?).stdout(output?).stderr(errors?);
        // The processes of a new group ignore Ctrl-C.
        let shelter = if launch.is_sheltered { CREATE_NEW_PROCESS_GROUP } else { 0 };
        command.creation_flags(CREATE_SUSPENDED | shelter);
        Ok(())
    }

    /// The console events that have come since the last call.
    pub fn interrupts(&mut self) -> Vec<Interrupt> {
        self.interrupts.take()
    }

    /// Gives the job an interrupt, unless it has had it.
    pub fn pass_on(&mut self, interrupt: Interrupt) {
        if !interrupt.from_terminal {
            self.tree.send(Order::Terminate);
        }
    }

    /// The commands that have ended since the last call, by pid.
    pub fn reap(&mut self) -> Vec<(u32, Exit)> {
        let mut ended = Vec::new();
        self.running.retain(|command| {
            let Some(code) = exit_code(&command.process) else { return true };
            if let Some(helper) = &command.exit_file_writer {
                _ = wait([helper.source()], Some(Instant::now() + EXIT_FILE_TIME));
            }
            ended.push((command.pid, Exit::Code(code)));
            false
        });
        // A console tells its processes of a key one by one, so a command can die of it before this
        // process has heard. That death must not pass for the command's own failure.
        let is_explained = self.tree.was_asked || requests_to_end() > 0;
        if !is_explained && ended.iter().any(|(_, exit)| *exit == Exit::INTERRUPTED) {
            _ = wait([self.interrupts.source()], Some(Instant::now() + KEY_DELAY));
        }
        ended
    }

    /// A console has no Ctrl-Z.
    pub fn unstopped<T>(work: impl FnOnce() -> T) -> T {
        work()
    }

    pub fn follow_suspension(&mut self) {}

    /// Stops catching console events, and lets each that was not taken have the effect it would have had.
    pub fn hand_back(self) {
        self.interrupts.hand_back();
    }
}

impl Drop for Parent {
    /// What a job leaves behind when its commands have ended is left alone.
    fn drop(&mut self) {
        if self.running.is_empty() {
            self.tree.jobs.0.iter().for_each(|job| _ = job.set_free());
        }
    }
}
