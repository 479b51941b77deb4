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

/// How many job objects a claim may have at once. A command gets another if it cannot join the first, which
/// takes no one else once a Store app has been in it: <https://github.com/libuv/libuv/pull/4152>.
const MOST_PER_CLAIM: usize = 128;

fn name_of(token: Token, number: usize) -> Vec<u16> {
    // The first has the name that earlier releases know.
    if number == 0 {
        global_name(token, "job")
    } else {
        global_name(token, &format!("job-{number}"))
    }
}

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
    /// Makes one whose processes are killed when its last handle is closed. With the token of a
    /// claim and a number, others can open it.
    pub(super) fn create(name: Option<(Token, usize)>) -> io::Result<Self> {
        let private = Descriptor::private(Object::Named)?;
        let name = name.map(|(token, number)| name_of(token, number));
        let name = name.as_ref().map_or(null(), |name| name.as_ptr());
        // SAFETY: any name ends with a NUL, and the descriptor outlives the call.
        let job = Self(unsafe { own(CreateJobObjectW(&private.attributes(), name)) }?);
        job.set_limits(JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE).map(|()| job)
    }

    fn open(token: Token, number: usize, access: u32) -> io::Result<Option<Self>> {
        let name = name_of(token, number);
        // SAFETY: the name ends with a NUL.
        match unsafe { own(OpenJobObjectW(access, 0, name.as_ptr())) } {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
            opened => opened.map(|handle| Some(Self(handle))),
        }
    }

    /// Makes a further one for the claim with this token.
    pub(super) fn create_another(token: Token) -> io::Result<Self> {
        let is_free =
            |number: &usize| matches!(Self::open(token, *number, JOB_OBJECT_QUERY), Ok(None));
        let number = (1..MOST_PER_CLAIM).find(is_free);
        Self::create(Some((
            token,
            number.ok_or_else(|| io::Error::other("too many Store apps are running"))?,
        )))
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

    pub(super) fn is_empty(&self) -> bool {
        self.pids().is_ok_and(|pids| pids.is_empty())
    }
}

/// All the job objects of one claim, or the one of a command.
pub(super) struct JobObjects(pub Vec<JobObject>);

impl JobObjects {
    /// Those of the claim with this token. An elevated process's can be looked at by its user's plain shell
    /// only if that does not ask for the right `to_stop` them.
    pub fn open(token: Token, to_stop: bool) -> io::Result<Self> {
        let access = JOB_OBJECT_QUERY | if to_stop { JOB_OBJECT_TERMINATE } else { 0 };
        let all = (0..MOST_PER_CLAIM)
            .filter_map(|number| JobObject::open(token, number, access).transpose());
        all.collect::<io::Result<_>>().map(Self)
    }

    /// It leaves out the hosts of their consoles, which a process needs until it has ended.
    fn members(&self, access: u32) -> io::Result<Vec<(u32, OwnedHandle)>> {
        let all = self.0.iter().map(|job| job.members(access)).collect::<io::Result<Vec<_>>>()?;
        let is_host = |pid| processes::program_of(pid).is_some_and(|it| it.starts_with("conhost"));
        Ok(all.into_iter().flatten().filter(|(pid, _)| !is_host(*pid)).collect())
    }

    /// Those of their processes that can be examined, oldest first.
    pub(super) fn processes(&self) -> io::Result<Vec<Process>> {
        let identify = |(pid, handle)| Process { pid, start: processes::start_of(&handle) };
        let mut all: Vec<_> =
            self.members(PROCESS_QUERY_INFORMATION)?.into_iter().map(identify).collect();
        all.sort_by_key(|process| process.start);
        Ok(all)
    }

    pub(super) fn left(&self) -> Left {
        match self.0.iter().map(JobObject::pids).collect::<io::Result<Vec<_>>>() {
            Ok(all) if all.iter().all(Vec::is_empty) => Left::Nothing,
            Ok(_) => Left::Some,
            Err(_) => Left::Unknown,
        }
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
            Order::Kill => {
                let code = STATUS_PROCESS_IS_TERMINATING.cast_unsigned();
                // SAFETY: the handle is open.
                let kill = |job: &&JobObject| unsafe { TerminateJobObject(raw(&job.0), code) } != 0;
                self.0.iter().filter(kill).count() > 0
            }
        }
    }
}

/// Returns the way to kill what a `child` that has just begun starts.
pub(in crate::os) fn kill_tree(child: &std::process::Child) -> impl FnOnce() + use<> {
    let job =
        JobObject::create(None).and_then(|job| job.set_free().and(job.add(child)).map(|()| job));
    move || _ = JobObjects(job.into_iter().collect()).carry_out(Order::Kill, Keystroke::CtrlC)
}

/// The processes of a job that this process supervises, or of one of its commands.
pub(crate) struct OwnTree {
    pub(super) jobs: JobObjects,
    /// What asks them to end.
    pub(super) key: Keystroke,
    pub(super) was_asked: bool,
}

impl OwnTree {
    pub(super) fn new(job: JobObject) -> Self {
        Self { jobs: JobObjects(vec![job]), key: Keystroke::CtrlC, was_asked: false }
    }

    /// The pids of its processes. No daemon can be told from them.
    pub fn in_session(&mut self) -> Vec<u32> {
        self.jobs.processes().into_iter().flatten().map(|process| process.pid).collect()
    }
}

impl Tree for OwnTree {
    fn survey(&mut self) -> Left {
        self.jobs.left()
    }

    fn send(&mut self, order: Order) -> bool {
        self.was_asked |= order == Order::Terminate;
        self.jobs.carry_out(order, self.key)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_contender_finds_and_stops_a_command_in_a_further_job_object() {
        let token = Token::new_v4();
        let _first = JobObject::create(Some((token, 0))).unwrap();
        let another = JobObject::create_another(token).unwrap();
        let mut command = std::process::Command::new("cmd");
        let mut child = command
            .stdin(std::process::Stdio::piped())
            .stdout(std::process::Stdio::null())
            .spawn()
            .unwrap();
        let _input = child.stdin.take();
        another.add(&child).unwrap();
        let found = JobObjects::open(token, true).unwrap();
        assert_eq!(found.left(), Left::Some);
        assert!(found.carry_out(Order::Kill, Keystroke::CtrlC));
        assert_eq!(child.wait().unwrap().code(), Some(STATUS_PROCESS_IS_TERMINATING));
    }
}
