//! Console events, which are all that Windows has for signals: catching them, and sending them.

use std::ffi::c_void;
use std::io;
use std::os::windows::io::{AsHandle, OwnedHandle};
use std::ptr::{null, null_mut};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use windows_sys::Win32::Foundation::STATUS_CONTROL_C_EXIT;
use windows_sys::Win32::System::Console::{
    CTRL_BREAK_EVENT, CTRL_C_EVENT, CTRL_CLOSE_EVENT, ENABLE_VIRTUAL_TERMINAL_PROCESSING,
    GetConsoleMode, SetConsoleCtrlHandler, SetConsoleMode,
};
use windows_sys::Win32::System::LibraryLoader::{GetModuleHandleW, GetProcAddress};
use windows_sys::Win32::System::SystemInformation::IMAGE_FILE_MACHINE_ARM64;
use windows_sys::Win32::System::Threading::{
    CreateRemoteThread, GetProcessInformation, IsWow64Process2, LPTHREAD_START_ROUTINE,
    PROCESS_CREATE_THREAD, PROCESS_MACHINE_INFORMATION, PROCESS_QUERY_INFORMATION,
    PROCESS_VM_OPERATION, PROCESS_VM_READ, PROCESS_VM_WRITE, ProcessMachineTypeInfo,
};
use windows_sys::core::{BOOL, s, w};

use super::event;
use super::handle::{check, own, raw};
use super::processes::this_process;
use super::wait::Source;
use crate::os::exit::Exit;
use crate::os::launch::{Interrupt, InterruptKind};
use crate::os::mutex::lock;

#[derive(Clone, Copy)]
#[repr(u32)]
pub(super) enum Keystroke {
    /// The one that most programs clean up at.
    CtrlC = CTRL_C_EVENT,
    /// It reaches a command that is sheltered from Ctrl-C.
    CtrlBreak = CTRL_BREAK_EVENT,
}

impl Keystroke {
    /// What [`Keystroke::press_in`] needs of a process.
    pub const ACCESS: u32 = PROCESS_CREATE_THREAD
        | PROCESS_QUERY_INFORMATION
        | PROCESS_VM_OPERATION
        | PROCESS_VM_READ
        | PROCESS_VM_WRITE;

    /// Does what a console does at the key: starts a thread in `process` that calls its handlers.
    /// `GenerateConsoleCtrlEvent` needs a console in common, which a scheduled task and its contender
    /// have not, and sends Ctrl-C only to everyone on it. Returns whether the thread started.
    pub fn press_in(self, process: &impl AsHandle) -> bool {
        // SAFETY: `CtrlRoutine` is a thread's start routine whose argument is the event, and
        // kernelbase.dll is at one address in all processes of one architecture.
        architecture(process) == architecture(&this_process())
            && unsafe {
                let routine = GetProcAddress(GetModuleHandleW(w!("kernelbase")), s!("CtrlRoutine"));
                let routine: LPTHREAD_START_ROUTINE = std::mem::transmute(routine);
                let (process, key) = (raw(process), self as usize as *const c_void);
                routine.is_some()
                    && own(CreateRemoteThread(process, null(), 0, routine, key, 0, null_mut()))
                        .is_ok()
            }
    }
}

/// Two numbers that differ between processes built for different processors. The first tells a 32-bit one.
fn architecture(process: &impl AsHandle) -> Option<(u16, u16)> {
    let (mut narrow, mut native, mut built_for) = (0, 0, PROCESS_MACHINE_INFORMATION::default());
    let (process, size) = (raw(process), size_of_val(&built_for) as u32);
    // SAFETY: the handle is open, and the answer is of the class and size given.
    unsafe {
        check(IsWow64Process2(process, &mut narrow, &mut native)).ok()?;
        // Only Arm runs 64-bit programs of two kinds, and Wine 8 aborts at this call.
        if native == IMAGE_FILE_MACHINE_ARM64 {
            GetProcessInformation(
                process,
                ProcessMachineTypeInfo,
                (&raw mut built_for).cast(),
                size,
            );
        }
    }
    Some((narrow, built_for.ProcessMachine))
}

pub(super) type Handler = unsafe extern "system" fn(u32) -> BOOL;

/// Has `handler` called at each event, before those that were added earlier.
pub(super) fn add_handler(handler: Handler) -> io::Result<()> {
    // SAFETY: every handler passed may run on any thread.
    check(unsafe { SetConsoleCtrlHandler(Some(handler), 1) })
}

/// What has been caught since the present [`Interrupts`] was made.
struct Caught {
    inbox: Arc<OwnedHandle>,
    waiting: Vec<InterruptKind>,
    count: usize,
}

static CAUGHT: Mutex<Option<Caught>> = Mutex::new(None);

/// The console is closing, so [`record`] does not return. Adding or removing a handler would wait for it.
static IS_CLOSING: AtomicBool = AtomicBool::new(false);

extern "system" fn record(event: u32) -> BOOL {
    let kind = match event {
        CTRL_C_EVENT => InterruptKind::Keyboard,
        CTRL_BREAK_EVENT => InterruptKind::Terminate,
        CTRL_CLOSE_EVENT => InterruptKind::Hangup,
        _ => return 0,
    };
    match &mut *lock(&CAUGHT) {
        Some(caught) => {
            IS_CLOSING.fetch_or(kind == InterruptKind::Hangup, SeqCst);
            caught.waiting.push(kind);
            caught.count += 1;
            event::set(&caught.inbox);
        }
        None => return 0,
    }
    if kind == InterruptKind::Hangup {
        // The process ends when this returns, or when the system has waited five seconds for it.
        std::thread::sleep(Duration::from_secs(60));
    }
    1
}

/// Catches console events for as long as it lives.
pub(super) struct Interrupts(Arc<OwnedHandle>);

impl Interrupts {
    /// Returns `None` if this process is catching them already.
    pub fn catch() -> io::Result<Option<Self>> {
        let inbox = Arc::new(event::unnamed()?);
        match &mut *lock(&CAUGHT) {
            Some(_) => return Ok(None),
            slot => {
                *slot = Some(Caught { inbox: Arc::clone(&inbox), waiting: Vec::new(), count: 0 })
            }
        }
        let catching = Self(inbox);
        if !IS_CLOSING.load(SeqCst) {
            add_handler(record)?;
        }
        Ok(Some(catching))
    }

    /// Ready while there is one to take.
    pub fn source(&self) -> Source<'_> {
        Source::of(&self.0)
    }

    pub fn take(&self) -> Vec<Interrupt> {
        let mut caught = lock(&CAUGHT);
        event::reset(&self.0);
        let kinds = caught.iter_mut().flat_map(|caught| caught.waiting.drain(..));
        // Programs send Ctrl-Break to ask one process to end, so the job may not have had it.
        let from_terminal = |kind| kind != InterruptKind::Terminate;
        let exit = Exit::INTERRUPTED;
        kinds.map(|kind| Interrupt { kind, exit, from_terminal: from_terminal(kind) }).collect()
    }

    /// Stops catching, and lets each that was not taken have the effect it would have had.
    pub fn hand_back(&self) {
        let caught = lock(&CAUGHT).take();
        for kind in caught.into_iter().flat_map(|caught| caught.waiting) {
            let key = if kind == InterruptKind::Keyboard {
                Keystroke::CtrlC
            } else {
                Keystroke::CtrlBreak
            };
            key.press_in(&this_process());
        }
    }
}

impl Drop for Interrupts {
    fn drop(&mut self) {
        lock(&CAUGHT).take_if(|caught| Arc::ptr_eq(&caught.inbox, &self.0));
        if !IS_CLOSING.load(SeqCst) {
            // SAFETY: it has no preconditions.
            unsafe { SetConsoleCtrlHandler(Some(record), 0) };
        }
    }
}

/// On Unix this holds off the signals that would end the command. A console's events reach its children by themselves.
pub(in crate::os) struct HeldEnd;

impl HeldEnd {
    pub fn hold() -> Self {
        Self
    }

    pub fn is_asked_for(&self) -> bool {
        false
    }
}

/// How many console events have asked this process to end, while it is catching them.
pub(crate) fn requests_to_end() -> usize {
    lock(&CAUGHT).as_ref().map_or(0, |caught| caught.count)
}

/// Whether `stream` is a console that takes escape sequences. It is switched to do so if it can be.
pub fn can_draw_on(stream: impl AsHandle) -> bool {
    let (console, mut mode) = (raw(&stream), 0);
    // SAFETY: the handle is open, or is null, which the calls refuse.
    unsafe {
        GetConsoleMode(console, &mut mode) != 0
            && SetConsoleMode(console, mode | ENABLE_VIRTUAL_TERMINAL_PROCESSING) != 0
    }
}

impl Exit {
    /// How a command that Ctrl-C killed ends.
    pub(crate) const INTERRUPTED: Self = Self::Code(STATUS_CONTROL_C_EXIT.cast_unsigned());
    /// Windows has no code for a writer whose reader has gone, so this is the one that Unix shows.
    pub(crate) const BROKEN_PIPE: Self = Self::Code(141);

    /// Whether something killed the command, so that what it left is unfinished work. The system's
    /// codes for a crash or an interruption all start with 0xC.
    pub(crate) fn is_killed(self) -> bool {
        self.code() >> 28 == 0xC
    }

    /// [`Exit::code`], which on Windows is all that a shell needs to know of a Ctrl-C.
    pub fn pass_on(self) -> u32 {
        self.code()
    }
}
