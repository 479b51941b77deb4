//! Job objects. Whatever a member starts is a member too, so a job's processes need no search.

use std::io;
use std::os::windows::io::{AsHandle, OwnedHandle};
use std::ptr::{null, null_mut};
use std::sync::mpsc;
use std::time::Duration;

use windows_sys::Win32::Foundation::{ERROR_MORE_DATA, STATUS_PROCESS_IS_TERMINATING};
use windows_sys::Win32::System::JobObjects::{
    AssignProcessToJobObject, CreateJobObjectW, IsProcessInJob, JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE,
    JOBOBJECT_BASIC_PROCESS_ID_LIST, JOBOBJECT_EXTENDED_LIMIT_INFORMATION,
    JobObjectBasicProcessIdList, JobObjectExtendedLimitInformation, OpenJobObjectW,
    QueryInformationJobObject, SetInformationJobObject, TerminateJobObject,
};
use windows_sys::Win32::System::SystemServices::{JOB_OBJECT_QUERY, JOB_OBJECT_TERMINATE};
use windows_sys::Win32::System::Threading::PROCESS_QUERY_INFORMATION;

use super::console::Keystroke;
use super::event::{global_name, is_set};
use super::handle::{check, is_among, own, raw};
use super::processes::{self, LOOK};
use super::security::{Descriptor, Object};
use crate::core::{Process, Token};
use crate::os::stop::{Left, Order, Tree};

/// How long the request to end is given to reach all of a job's processes.
const ASKING_TIME: Duration = Duration::from_millis(250);

/// What a job gets from those who keep its claims.
pub(crate) enum Lent {
    /// It keeps the lease held for as long as the job has it open.
    Handle(OwnedHandle),
    /// The job must run in this, and must not be given a handle on it.
    Watched(JobObject),
    Nothing,
}

pub(crate) struct JobObject(pub(super) OwnedHandle);

impl JobObject {
    /// Makes one whose processes are killed when its last handle is closed. With the `token` of a
    /// claim, others can open it.
    pub(super) fn create(token: Option<Token>) -> io::Result<Self> {
        let private = Descriptor::private(Object::Named)?;
        let name = token.map(|token| global_name(token, "job"));
        let name = name.as_ref().map_or(null(), |name| name.as_ptr());
        // SAFETY: any name ends with a NUL, and the descriptor outlives the call.
        let job = Self(unsafe { own(CreateJobObjectW(&private.attributes(), name)) }?);
        job.set_limits(JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE).map(|()| job)
    }

    /// The job of the claim with this token, or `None` if it has none.
    pub(super) fn open(token: Token) -> io::Result<Option<Self>> {
        let (name, access) = (global_name(token, "job"), JOB_OBJECT_QUERY | JOB_OBJECT_TERMINATE);
        // SAFETY: the name ends with a NUL.
        match unsafe { own(OpenJobObjectW(access, 0, name.as_ptr())) } {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
            opened => opened.map(|handle| Some(Self(handle))),
        }
    }

    /// Lets its processes outlive its last handle.
    pub(super) fn set_free(&self) -> io::Result<()> {
        self.set_limits(0)
    }

    fn set_limits(&self, flags: u32) -> io::Result<()> {
        let mut limits = JOBOBJECT_EXTENDED_LIMIT_INFORMATION::default();
        limits.BasicLimitInformation.LimitFlags = flags;
        let (class, size) = (JobObjectExtendedLimitInformation, size_of_val(&limits) as u32);
        // SAFETY: `limits` is of the class and size given.
        check(unsafe {
            SetInformationJobObject(raw(&self.0), class, (&raw const limits).cast(), size)
        })
    }

    pub(super) fn add(&self, process: &impl AsHandle) -> io::Result<()> {
        // SAFETY: both handles are open.
        check(unsafe { AssignProcessToJobObject(raw(&self.0), raw(process)) })
    }

    fn pids(&self) -> io::Result<Vec<u32>> {
        let mut room = 64;
        loop {
            let mut buffer = vec![0_usize; room];
            let (class, size) = (JobObjectBasicProcessIdList, size_of_val(&buffer[..]) as u32);
            let list = buffer.as_mut_ptr().cast::<JOBOBJECT_BASIC_PROCESS_ID_LIST>();
            // SAFETY: the buffer is of the size given, and is read only as far as it was filled.
            unsafe {
                let query = QueryInformationJobObject;
                match check(query(raw(&self.0), class, list.cast(), size, null_mut())) {
                    Err(cause) if is_among(&cause, &[ERROR_MORE_DATA]) => room *= 4,
                    Err(cause) => return Err(cause),
                    Ok(()) => {
                        let first = (&raw const (*list).ProcessIdList).cast::<usize>();
                        let indexes = 0..(*list).NumberOfProcessIdsInList as usize;
                        return Ok(indexes.map(|index| *first.add(index) as u32).collect());
                    }
                }
            }
        }
    }

    /// Opens the processes that run in it. A pid that has since gone to a stranger is left out.
    fn members(&self, access: u32) -> io::Result<Vec<(u32, OwnedHandle)>> {
        let member = |pid| {
            let (process, mut is_member) = (processes::open(pid, access | LOOK).ok()?, 0);
            // SAFETY: both handles are open.
            unsafe { IsProcessInJob(raw(&process), raw(&self.0), &mut is_member) };
            (is_member != 0 && !is_set(&process)).then_some((pid, process))
        };
        Ok(self.pids()?.into_iter().filter_map(member).collect())
    }

    /// Those of its processes that can be examined, oldest first.
    pub(super) fn processes(&self) -> io::Result<Vec<Process>> {
        let identify = |(pid, handle)| Process { pid, start: processes::start_of(&handle) };
        let mut all: Vec<_> =
            self.members(PROCESS_QUERY_INFORMATION)?.into_iter().map(identify).collect();
        all.sort_by_key(|process| process.start);
        Ok(all)
    }

    pub(super) fn left(&self) -> Left {
        self.pids()
            .map_or(Left::Unknown, |it| if it.is_empty() { Left::Nothing } else { Left::Some })
    }

    /// Returns whether the order reached any process. It asks them to end by pressing `key`.
    pub(super) fn carry_out(&self, order: Order, key: Keystroke) -> bool {
        match order {
            Order::Terminate => {
                let members = self.members(Keystroke::ACCESS).unwrap_or_default();
                // In a thread, so that a process which does not answer cannot hold up the kill.
                let (report, outcome) = mpsc::channel();
                let press = move || {
                    let reached = members.iter().filter(|(_, process)| key.press_in(process));
                    _ = report.send(reached.count() > 0);
                };
                std::thread::Builder::new().spawn(press).is_ok()
                    && outcome.recv_timeout(ASKING_TIME).unwrap_or(true)
            }
            Order::Resume => false,
            // SAFETY: the handle is open.
            Order::Kill => unsafe {
                TerminateJobObject(raw(&self.0), STATUS_PROCESS_IS_TERMINATING.cast_unsigned()) != 0
            },
        }
    }
}

/// The processes of a job that this process supervises, or of one of its commands.
pub(crate) struct OwnTree {
    pub(super) job: JobObject,
    /// What asks them to end.
    pub(super) key: Keystroke,
    pub(super) was_asked: bool,
}

impl OwnTree {
    pub(super) fn new(job: JobObject) -> Self {
        Self { job, key: Keystroke::CtrlC, was_asked: false }
    }

    /// The pids of its processes, apart from the hosts of their consoles. No daemon can be told from them.
    pub fn in_session(&mut self) -> Vec<u32> {
        let is_host = |pid: &u32| {
            super::processes::program_of(*pid).is_some_and(|it| it.starts_with("conhost"))
        };
        let pids = self.job.processes().into_iter().flatten().map(|process| process.pid);
        pids.filter(|pid| !is_host(pid)).collect()
    }
}

impl Tree for OwnTree {
    fn survey(&mut self) -> Left {
        self.job.left()
    }

    fn send(&mut self, order: Order) -> bool {
        self.was_asked |= order == Order::Terminate;
        self.job.carry_out(order, self.key)
    }
}
