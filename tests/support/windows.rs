//! What the tests do in Windows's own way. `unix.rs` has the same names.

#![allow(unsafe_code, reason = "std has no job objects, and reaches no process by its id")]

use std::ffi::{OsString, c_void};
use std::fs::File;
use std::io;
use std::os::windows::ffi::{OsStrExt, OsStringExt};
use std::os::windows::io::{AsHandle, AsRawHandle, FromRawHandle, OwnedHandle};
use std::os::windows::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, ExitStatus};
use std::ptr::{null, null_mut};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use windows_sys::Win32::Foundation::{
    FILETIME, HANDLE, INVALID_HANDLE_VALUE, LocalFree, STATUS_CONTROL_C_EXIT,
    STATUS_PROCESS_IS_TERMINATING, WAIT_TIMEOUT,
};
use windows_sys::Win32::Security::Authorization::{
    ConvertSecurityDescriptorToStringSecurityDescriptorW, SDDL_REVISION_1,
};
use windows_sys::Win32::Security::{DACL_SECURITY_INFORMATION, GetFileSecurityW};
use windows_sys::Win32::Storage::FileSystem::{LOCKFILE_EXCLUSIVE_LOCK, LockFileEx, UnlockFile};
use windows_sys::Win32::System::Console::{
    CTRL_BREAK_EVENT, CTRL_C_EVENT, CTRL_CLOSE_EVENT, SetConsoleCtrlHandler,
};
use windows_sys::Win32::System::IO::OVERLAPPED;
use windows_sys::Win32::System::JobObjects::{
    AssignProcessToJobObject, CreateJobObjectW, IsProcessInJob, JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE,
    JOBOBJECT_EXTENDED_LIMIT_INFORMATION, JobObjectBasicProcessIdList,
    JobObjectExtendedLimitInformation, QueryInformationJobObject, SetInformationJobObject,
    TerminateJobObject,
};
use windows_sys::Win32::System::LibraryLoader::{GetModuleHandleW, GetProcAddress};
use windows_sys::Win32::System::SystemServices::DLL_PROCESS_ATTACH;
use windows_sys::Win32::System::Threading::{
    CREATE_SUSPENDED, CreateRemoteThread, GetCurrentProcess, GetProcessTimes, INFINITE,
    LPTHREAD_START_ROUTINE, OpenProcess, PROCESS_ALL_ACCESS, PROCESS_SYNCHRONIZE,
    QueryFullProcessImageNameW, TerminateProcess, WaitForSingleObject,
};
use windows_sys::core::{BOOL, s, w};

use super::Blow;
use super::sandbox::MARK;

#[link(name = "ntdll")]
unsafe extern "system" {
    fn NtSuspendProcess(process: HANDLE) -> i32;
    fn NtResumeProcess(process: HANDLE) -> i32;
}

/// The exit code of a process that was killed, and of a `tenure` whose job was. The killer chooses
/// it, and the tests choose the one that `tenure` does.
pub const KILLED: i32 = STATUS_PROCESS_IS_TERMINATING;
/// How `tenure` words that.
pub const WAS_KILLED: &str = "exited with code 0xC000010A";
/// The exit code of a process that an interruption ended.
pub const INTERRUPTED: i32 = STATUS_CONTROL_C_EXIT;

pub fn exit_code(status: ExitStatus) -> i32 {
    status.code().unwrap()
}

#[track_caller]
fn check(succeeded: BOOL) {
    assert_ne!(succeeded, 0, "{}", io::Error::last_os_error());
}

/// # Safety
///
/// `handle` is what a call has just opened, or its sign of failure.
unsafe fn own(handle: HANDLE) -> Option<OwnedHandle> {
    let is_open = !handle.is_null() && handle != INVALID_HANDLE_VALUE;
    // SAFETY: it is open, and nothing else has it.
    is_open.then(|| unsafe { OwnedHandle::from_raw_handle(handle) })
}

fn open(pid: u32, access: u32) -> Option<OwnedHandle> {
    // SAFETY: the call takes no pointer.
    unsafe { own(OpenProcess(access, 0, pid)) }
}

/// Strikes a process that the test started, directly or not. Ids are soon reused here, so one that
/// is in none of the tests' trees is left alone.
pub fn strike(pid: u32, blow: Blow) {
    let member = TREES.lock().unwrap().iter().find_map(|(_, tree)| tree.member(pid));
    member.inspect(|member| _ = member.strike(blow));
}

pub fn is_alive(pid: u32) -> bool {
    // SAFETY: the handle is open.
    let wait = |process: OwnedHandle| unsafe { WaitForSingleObject(process.as_raw_handle(), 0) };
    open(pid, PROCESS_SYNCHRONIZE).map(wait) == Some(WAIT_TIMEOUT)
}

pub fn processor_time(child: &Child) -> Duration {
    let [mut start, mut end, mut kernel, mut user] = [FILETIME::default(); 4];
    // SAFETY: the handle is open.
    check(unsafe {
        GetProcessTimes(child.as_raw_handle(), &mut start, &mut end, &mut kernel, &mut user)
    });
    [kernel, user].iter().map(|it| Duration::from_nanos(100) * it.dwLowDateTime).sum()
}

/// Freezes a process that the test started.
pub fn suspend(pid: u32) {
    strike(pid, Blow::Freeze);
}

/// Waits for a child to end. Its id stays its own until its `Child` is dropped.
pub fn wait_for_end(pid: u32) {
    let process = open(pid, PROCESS_SYNCHRONIZE).unwrap();
    // SAFETY: the handle is open.
    unsafe { WaitForSingleObject(process.as_raw_handle(), INFINITE) };
}

/// A handle on a process of a tree, which cannot come to mean another process.
pub struct Member(OwnedHandle);

impl Member {
    /// Returns whether the process was still there.
    pub fn strike(&self, blow: Blow) -> bool {
        let process = self.0.as_raw_handle();
        // SAFETY: the handle is open.
        unsafe {
            match blow {
                Blow::Kill => TerminateProcess(process, KILLED as u32) != 0,
                Blow::Interrupt => self.press(CTRL_BREAK_EVENT),
                Blow::Freeze => NtSuspendProcess(process) >= 0,
                Blow::Thaw => NtResumeProcess(process) >= 0,
            }
        }
    }

    /// Whether it runs the test binary. Any one of that file's names may be reported, but each has
    /// the binary's stem in it.
    fn is_minish(&self) -> bool {
        let binary = std::env::current_exe().unwrap();
        let mut path = [0; 1024];
        let (process, mut length) = (self.0.as_raw_handle(), path.len() as u32);
        // SAFETY: the handle is open, and `path` is of the length given.
        unsafe { QueryFullProcessImageNameW(process, 0, path.as_mut_ptr(), &mut length) };
        String::from_utf16_lossy(&path[..length as usize])
            .contains(binary.file_stem().unwrap().to_str().unwrap())
    }

    /// Does what a console does: starts a thread in the process that calls its handlers. Unlike
    /// `GenerateConsoleCtrlEvent`, this needs no console and can reach no other process.
    fn press(&self, key: u32) -> bool {
        // The call has no time limit, and under Wine it seems to hang if the process is just ending.
        let (member, (report, outcome)) = (Self(self.0.try_clone().unwrap()), mpsc::channel());
        std::thread::spawn(move || report.send(member.start_handlers(key)));
        self.kill_if_wine_hangs();
        outcome.recv_timeout(Duration::from_secs(5)).unwrap_or(true)
    }

    /// A handler that ends its process first ends the other threads. Wine 8.0 then waits for ever if one of those
    /// had a mutex of Wine's own. This kills the process shortly before a test would give up on it.
    fn kill_if_wine_hangs(&self) {
        // SAFETY: both names end in NUL.
        let wine = unsafe { GetProcAddress(GetModuleHandleW(w!("ntdll")), s!("wine_get_version")) };
        let (member, limit) =
            (Self(self.0.try_clone().unwrap()), (super::DEADLINE * 2 / 3).as_millis() as u32);
        if wine.is_some() {
            std::thread::spawn(move || {
                // SAFETY: the handle is open.
                if unsafe { WaitForSingleObject(member.0.as_raw_handle(), limit) } == WAIT_TIMEOUT {
                    member.strike(Blow::Kill);
                }
            });
        }
    }

    fn start_handlers(&self, key: u32) -> bool {
        // SAFETY: `CtrlRoutine` is a thread's start routine whose argument is the event, and
        // kernelbase.dll is at the same address in every process of one architecture.
        unsafe {
            let routine = GetProcAddress(GetModuleHandleW(w!("kernelbase")), s!("CtrlRoutine"));
            let routine: LPTHREAD_START_ROUTINE = std::mem::transmute(routine.unwrap());
            let (process, event) = (self.0.as_raw_handle(), key as *const c_void);
            own(CreateRemoteThread(process, null(), 0, routine, event, 0, null_mut())).is_some()
        }
    }
}

/// A process and what it starts: a job object, whose processes die when its last clone is dropped.
#[derive(Clone)]
pub struct Tree {
    root: u32,
    job: Arc<OwnedHandle>,
    /// Only these are thawed, since `tenure` may have suspended another for its own reasons.
    frozen: Arc<Mutex<Vec<Member>>>,
}

impl std::fmt::Debug for Tree {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "Tree({}, live: {:?})", self.root, self.pids())
    }
}

/// Each tree with its sandbox's folder, so that a daemon lives for as long as its sandbox.
static TREES: Mutex<Vec<(OsString, Tree)>> = Mutex::new(Vec::new());

impl Tree {
    pub fn spawn(command: &mut Command) -> (Child, Self) {
        let mut limits = JOBOBJECT_EXTENDED_LIMIT_INFORMATION::default();
        limits.BasicLimitInformation.LimitFlags = JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE;
        // Suspended, so that it starts nothing outside the job.
        let child = command.creation_flags(CREATE_SUSPENDED).spawn().unwrap();
        // SAFETY: both handles are open, and `limits` is of the class and size given.
        let tree = unsafe {
            let tree = Self {
                job: own(CreateJobObjectW(null(), null())).unwrap().into(),
                root: child.id(),
                frozen: Arc::default(),
            };
            let (class, size) = (JobObjectExtendedLimitInformation, size_of_val(&limits) as u32);
            check(SetInformationJobObject(tree.handle(), class, (&raw const limits).cast(), size));
            check(AssignProcessToJobObject(tree.handle(), child.as_raw_handle()));
            NtResumeProcess(child.as_raw_handle());
            tree
        };
        let mark = command.get_envs().find(|(name, _)| *name == MARK).and_then(|(_, it)| it);
        let mut trees = TREES.lock().unwrap();
        trees.retain(|(_, tree)| !tree.pids().is_empty());
        trees.push((mark.unwrap_or_default().into(), tree.clone()));
        (child, tree)
    }

    fn handle(&self) -> HANDLE {
        self.job.as_raw_handle()
    }

    pub fn strike(&self, blow: Blow) {
        let mut frozen = self.frozen.lock().unwrap();
        match blow {
            // SAFETY: the handle is open.
            Blow::Kill => check(unsafe { TerminateJobObject(self.handle(), KILLED as u32) }),
            Blow::Interrupt => self.members().for_each(|member| _ = member.strike(blow)),
            Blow::Freeze => frozen.extend(self.members().filter(|member| member.strike(blow))),
            Blow::Thaw => frozen.drain(..).for_each(|member| _ = member.strike(blow)),
        }
    }

    /// As at a console, all of its processes get it.
    pub fn press_ctrl_c(&self) {
        self.members().for_each(|member| _ = member.press(CTRL_C_EVENT));
    }

    /// Tells all of its processes that their console is closing.
    pub fn close_console(&self) {
        self.members().for_each(|member| _ = member.press(CTRL_CLOSE_EVENT));
    }

    /// The script that this tree's `tenure` is running.
    pub fn job(&self, _has_keeper: bool) -> Option<Member> {
        let others = self.pids().into_iter().filter(|pid| *pid != self.root);
        others.filter_map(|pid| self.member(pid)).find(Member::is_minish)
    }

    /// The root comes first, so that a slow test does not have it see the others die unwarned.
    fn members(&self) -> impl Iterator<Item = Member> {
        let mut pids = self.pids();
        pids.sort_by_key(|pid| *pid != self.root);
        pids.into_iter().filter_map(|pid| self.member(pid))
    }

    fn pids(&self) -> Vec<u32> {
        /// `JOBOBJECT_BASIC_PROCESS_ID_LIST` with room for more than one.
        #[repr(C)]
        struct List {
            assigned: u32,
            listed: u32,
            pids: [usize; 1024],
        }
        let mut list = List { assigned: 0, listed: 0, pids: [0; 1024] };
        let (class, size) = (JobObjectBasicProcessIdList, size_of::<List>() as u32);
        // SAFETY: the handle is open, and `list` is of the class and size given.
        check(unsafe {
            QueryInformationJobObject(
                self.handle(),
                class,
                (&raw mut list).cast(),
                size,
                null_mut(),
            )
        });
        list.pids[..list.listed as usize].iter().map(|pid| *pid as u32).collect()
    }

    fn member(&self, pid: u32) -> Option<Member> {
        let (process, mut is_member) = (open(pid, PROCESS_ALL_ACCESS)?, 0);
        // SAFETY: both handles are open.
        unsafe { IsProcessInJob(process.as_raw_handle(), self.handle(), &mut is_member) };
        (is_member != 0).then_some(Member(process))
    }
}

pub fn prepare_sandbox() {}

/// Kills the processes that were started in this sandbox, and lets them leave its folder.
pub fn clear_sandbox(folder: &Path) {
    let trees: Vec<_> = TREES.lock().unwrap().extract_if(.., |(mark, _)| mark == folder).collect();
    for (_, tree) in trees {
        tree.strike(Blow::Kill);
        super::wait_until("a sandbox's processes to end", || tree.pids().is_empty());
    }
}

/// Asserts that the file has an access list, and that this names no group of ordinary users.
#[track_caller]
pub fn assert_private(path: impl AsRef<Path>) {
    let path: Vec<_> = path.as_ref().as_os_str().encode_wide().chain([0]).collect();
    let (mut buffer, mut text, mut length) = ([0_u64; 1024], null_mut(), 0);
    let (size, part) = (size_of_val(&buffer) as u32, DACL_SECURITY_INFORMATION);
    // SAFETY: `buffer` is of the size given, and `text` is read within its length and then freed.
    let list = unsafe {
        let descriptor = buffer.as_mut_ptr().cast();
        check(GetFileSecurityW(path.as_ptr(), part, descriptor, size, &mut length));
        let convert = ConvertSecurityDescriptorToStringSecurityDescriptorW;
        check(convert(descriptor, SDDL_REVISION_1, part, &mut text, &mut length));
        let list = String::from_utf16_lossy(std::slice::from_raw_parts(text, length as usize));
        LocalFree(text.cast());
        list
    };
    // Everyone, and the authenticated, built-in, interactive and guest users.
    let is_open = ["WD", "AU", "BU", "IU", "BG"].iter().any(|it| list.contains(&format!(";{it})")));
    assert!(list.contains("(A;") && !is_open, "{list}");
}

/// Whether a refresh's command, which ignores Ctrl-C, can be asked to end. Under Wine 8.0 such a process
/// ignores Ctrl-Break too.
pub fn can_ask_a_refresh_to_end() -> bool {
    if is_wine() {
        eprintln!("skipped: Wine drops Ctrl-Break in a new process group");
    }
    !is_wine()
}

fn is_wine() -> bool {
    // SAFETY: both names end with a NUL.
    unsafe { GetProcAddress(GetModuleHandleW(w!("ntdll")), s!("wine_get_version")) }.is_some()
}

/// An argument that is not Unicode.
pub fn not_unicode() -> OsString {
    OsString::from_wide(&[0xd800])
}

// For `minish`.

pub const NULL_DEVICE: &str = "NUL";

static IS_TRAPPED: AtomicBool = AtomicBool::new(false);
static IS_IGNORED: AtomicBool = AtomicBool::new(false);
static STOP_REQUEST: AtomicBool = AtomicBool::new(false);

pub fn arguments() -> Vec<String> {
    std::env::args_os().map(|word| word.to_string_lossy().into()).collect()
}

/// Has Ctrl-C and Ctrl-Break end any test process as Windows would, where Wine would have it exit 0.
/// The loader calls it before any thread can deliver one.
#[used]
#[unsafe(link_section = ".CRT$XLC")]
static AT_LOAD: extern "system" fn(usize, u32, usize) = {
    extern "system" fn handle(_: u32) -> BOOL {
        if !IS_TRAPPED.load(SeqCst) {
            end_with(INTERRUPTED);
        }
        STOP_REQUEST.store(!IS_IGNORED.load(SeqCst), SeqCst);
        1
    }
    extern "system" fn at_load(_module: usize, reason: u32, _: usize) {
        if reason == DLL_PROCESS_ATTACH {
            // SAFETY: the handler may run on any thread.
            unsafe { SetConsoleCtrlHandler(Some(handle), 1) };
        }
    }
    at_load
};

pub fn prepare_script() {}

/// Writes `bytes` so that no other process's append lands on them, which under Wine takes a lock.
pub fn write_whole(mut file: &File, bytes: &[u8]) -> io::Result<()> {
    let (handle, far, mut place) = (file.as_raw_handle(), 1 << 29, OVERLAPPED::default());
    place.Anonymous.Anonymous.OffsetHigh = far;
    // SAFETY: the file is open, and not for overlapped I/O. What cannot be locked is refused.
    let is_locked = is_wine()
        && unsafe { LockFileEx(handle, LOCKFILE_EXCLUSIVE_LOCK, 0, 1, 0, &mut place) != 0 };
    let written = io::Write::write_all(&mut file, bytes);
    // SAFETY: the file is open.
    is_locked.then(|| unsafe { UnlockFile(handle, 0, far, 1, 0) });
    written
}

pub fn standard_streams() -> [File; 3] {
    [io::stdin().as_handle(), io::stdout().as_handle(), io::stderr().as_handle()]
        .map(|stream| stream.try_clone_to_owned().unwrap().into())
}

/// From now on Ctrl-C and Ctrl-Break are ignored, or else noted as requests to stop.
pub fn trap(_signals: &[&str], ignore: bool) {
    IS_IGNORED.store(ignore, SeqCst);
    IS_TRAPPED.store(true, SeqCst);
}

pub fn has_stop_request() -> bool {
    STOP_REQUEST.load(SeqCst)
}

pub fn take_stop_request() -> bool {
    STOP_REQUEST.swap(false, SeqCst)
}

/// Ends this process as if it had been killed.
pub fn die() -> ! {
    end_with(KILLED)
}

fn end_with(code: i32) -> ! {
    // SAFETY: the calls take no pointer.
    unsafe { TerminateProcess(GetCurrentProcess(), code as u32) };
    unreachable!()
}
