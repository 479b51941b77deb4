//! Catching signals on a job's behalf, and leaving the job the dispositions it would have had.

use std::ffi::{c_int, c_void};
use std::io;
use std::mem::zeroed;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, IntoRawFd, OwnedFd};
use std::ptr::null;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicUsize, Ordering};

use rustix::fs::{Mode, OFlags};
use rustix::process::Signal;

use super::platform;
use super::wait::pipe;
use crate::os::exit::Exit;

const CAUGHT: [Signal; 10] = [
    Signal::CHILD,
    Signal::TERM,
    Signal::INT,
    Signal::HUP,
    Signal::QUIT,
    Signal::USR1,
    Signal::USR2,
    Signal::ALARM,
    Signal::TSTP,
    Signal::CONT,
];

/// The signals that ask a process to end.
const ENDING: [Signal; 4] = [Signal::TERM, Signal::INT, Signal::HUP, Signal::QUIT];

/// Where the handler writes, or -1 while no [`Signals`] exists.
static SINK: AtomicI32 = AtomicI32::new(-1);

/// How many handlers are running. The sink is not closed under one that another thread is in.
static HANDLING: AtomicUsize = AtomicUsize::new(0);

/// How many of [`ENDING`] have been caught since the present [`Signals`] was made.
static REQUESTS_TO_END: AtomicUsize = AtomicUsize::new(0);

/// This is the `tenure` command. It has no handlers but those of this file, and if it ignores SIGPIPE, its
/// parent chose that and Rust's runtime did not.
static IS_COMMAND: AtomicBool = AtomicBool::new(false);

#[derive(Clone, Copy, Debug)]
pub(super) struct Caught {
    pub signal: Signal,
    pub from_terminal: bool,
}

/// Turns signals into bytes on a pipe for as long as it lives. Ignored signals stay ignored.
pub(super) struct Signals {
    reader: OwnedFd,
    _writer: OwnedFd,
    replaced: Vec<(c_int, libc::sigaction)>,
    /// What a child must set, so that no handler of ours runs in it and it ignores what we were told to.
    handed_down: Vec<(c_int, libc::sighandler_t)>,
    mask: libc::sigset_t,
}

extern "C" fn record(signal: c_int, info: *mut libc::siginfo_t, _: *mut c_void) {
    HANDLING.fetch_add(1, Ordering::SeqCst);
    if ENDING.iter().any(|ending| ending.as_raw() == signal) {
        REQUESTS_TO_END.fetch_add(1, Ordering::SeqCst);
    }
    // SAFETY: SA_SIGINFO makes `info` valid. `write` is async-signal-safe, and errno is put back.
    unsafe {
        let errno = *platform::errno_location();
        let note = [signal as u8, platform::is_from_terminal(&*info).into()];
        libc::write(SINK.load(Ordering::SeqCst), note.as_ptr().cast(), note.len());
        *platform::errno_location() = errno;
    }
    HANDLING.fetch_sub(1, Ordering::SeqCst);
}

extern "C" fn shrug(_: c_int, _: *mut libc::siginfo_t, _: *mut c_void) {}

fn action(handler: libc::sighandler_t) -> libc::sigaction {
    // SAFETY: all zeros is a valid `sigaction`, with an empty mask.
    let mut action: libc::sigaction = unsafe { zeroed() };
    action.sa_sigaction = handler;
    if ![libc::SIG_DFL, libc::SIG_IGN].contains(&handler) {
        action.sa_flags = libc::SA_SIGINFO | libc::SA_RESTART;
    }
    action
}

/// Returns the action for `signal`, after replacing it if `new` is given. Async-signal-safe.
fn swap(signal: c_int, new: Option<&libc::sigaction>) -> libc::sigaction {
    let mut old = action(libc::SIG_DFL);
    // SAFETY: both pointers are valid or null, and every handler passed is async-signal-safe.
    unsafe { libc::sigaction(signal, new.map_or(null(), |new| new), &mut old) };
    old
}

fn is_ignored(signal: Signal) -> bool {
    swap(signal.as_raw(), None).sa_sigaction == libc::SIG_IGN
}

/// Changes this thread's signal mask, and returns the old one.
fn change_mask(how: c_int, set: &libc::sigset_t) -> libc::sigset_t {
    let mut old = set_of(&[]);
    // SAFETY: both pointers are valid.
    unsafe { libc::pthread_sigmask(how, set, &mut old) };
    old
}

fn set_of(signals: &[Signal]) -> libc::sigset_t {
    // SAFETY: `sigemptyset` initialises the set that `sigaddset` then adds valid signals to.
    unsafe {
        let mut set = zeroed();
        libc::sigemptyset(&mut set);
        signals.iter().for_each(|signal| _ = libc::sigaddset(&mut set, signal.as_raw()));
        set
    }
}

impl Signals {
    /// Returns `None` if this process is catching them already. A job must be able to hear its `stop_signal`,
    /// though a shell has what it starts in the background ignore INT and QUIT.
    pub fn catch(stop_signal: Option<u8>) -> io::Result<Option<Self>> {
        Self::catch_only(&CAUGHT, stop_signal)
    }

    fn catch_only(wanted: &[Signal], stop_signal: Option<u8>) -> io::Result<Option<Self>> {
        let (reader, writer) = pipe()?;
        if SINK
            .compare_exchange(-1, writer.as_raw_fd(), Ordering::SeqCst, Ordering::SeqCst)
            .is_err()
        {
            return Ok(None);
        }
        let catching = action(record as *const () as libc::sighandler_t);
        let (mut replaced, mut handed_down) = (Vec::with_capacity(wanted.len()), Vec::new());
        let is_command = IS_COMMAND.load(Ordering::Relaxed);
        for number in 1..platform::SIGNAL_LIMIT {
            let is_wanted = wanted.iter().any(|signal| signal.as_raw() == number);
            let is_stop = stop_signal == u8::try_from(number).ok();
            if is_command && !is_wanted && !is_stop {
                continue;
            }
            let old = swap(number, None);
            let is_ignored = old.sa_sigaction == libc::SIG_IGN;
            // While SIGCHLD is ignored the kernel discards exit statuses, so it is caught regardless.
            let is_caught = is_wanted && (!is_ignored || number == libc::SIGCHLD);
            if is_caught {
                replaced.push((number, swap(number, Some(&catching))));
            }
            let stays_ignored = is_ignored && !is_stop && (number != libc::SIGPIPE || is_command);
            let inherited = if stays_ignored { libc::SIG_IGN } else { libc::SIG_DFL };
            if is_caught || old.sa_sigaction != inherited {
                handed_down.push((number, inherited));
            }
        }
        // The job inherits the old mask, and decides for itself when to take what is passed on.
        let mask = change_mask(libc::SIG_UNBLOCK, &set_of(wanted));
        Ok(Some(Self { reader, _writer: writer, replaced, handed_down, mask }))
    }

    /// Readable while a signal is waiting to be taken.
    pub fn fd(&self) -> BorrowedFd<'_> {
        self.reader.as_fd()
    }

    pub fn take(&self) -> Vec<Caught> {
        let caught = |note: &[u8]| {
            Some(Caught {
                signal: Signal::from_named_raw(note[0].into())?,
                from_terminal: note[1] != 0,
            })
        };
        let (mut all, mut notes) = (Vec::new(), [0; 256]);
        loop {
            let length = rustix::io::read(&self.reader, &mut notes).unwrap_or(0);
            all.extend(notes[..length].chunks_exact(2).filter_map(caught));
            if length < notes.len() {
                return all;
            }
        }
    }

    /// Stops catching, and lets each signal that was not taken have the effect it would have had.
    pub fn hand_back(&mut self) {
        self.restore();
        for caught in self.take() {
            _ = rustix::process::kill_process(rustix::process::getpid(), caught.signal);
        }
    }

    fn restore(&mut self) {
        change_mask(libc::SIG_SETMASK, &self.mask);
        for (signal, old) in self.replaced.drain(..) {
            swap(signal, Some(&old));
        }
    }

    /// Runs `start` with every signal blocked, so that no handler runs in a child that shares memory.
    pub(super) fn blocked<T>(start: impl FnOnce() -> T) -> T {
        let before = Self::block_all();
        let result = start();
        change_mask(libc::SIG_SETMASK, &before);
        result
    }

    /// Returns the old mask. Async-signal-safe.
    pub(super) fn block_all() -> libc::sigset_t {
        let mut all = set_of(&[]);
        // SAFETY: the set is valid.
        unsafe { libc::sigfillset(&mut all) };
        change_mask(libc::SIG_SETMASK, &all)
    }

    /// Runs `work` with the signals held off by which a terminal stops a background group.
    pub(super) fn unstopped<T>(work: impl FnOnce() -> T) -> T {
        let before = change_mask(libc::SIG_BLOCK, &set_of(&[Signal::TTIN, Signal::TTOU]));
        let result = work();
        change_mask(libc::SIG_SETMASK, &before);
        result
    }

    /// In a new child, puts back the signal state that this process was given, apart from
    /// `withheld`. Those are both ignored and blocked, since programs often undo one of the two.
    /// Async-signal-safe.
    pub(super) fn hand_down(&self, withheld: &[Signal]) {
        for (signal, handler) in &self.handed_down {
            swap(*signal, Some(&action(*handler)));
        }
        let mut mask = self.mask;
        for signal in withheld {
            swap(signal.as_raw(), Some(&action(libc::SIG_IGN)));
            // SAFETY: the set and the signal are valid.
            unsafe { libc::sigaddset(&mut mask, signal.as_raw()) };
        }
        change_mask(libc::SIG_SETMASK, &mask);
    }
}

impl Drop for Signals {
    fn drop(&mut self) {
        self.restore();
        SINK.store(-1, Ordering::SeqCst);
        while HANDLING.load(Ordering::SeqCst) > 0 {
            std::thread::yield_now();
        }
        REQUESTS_TO_END.store(0, Ordering::SeqCst);
    }
}

/// Holds off the signals that would end the `tenure` command, until it is dropped. Another program's are left alone.
pub(in crate::os) struct HeldEnd(Option<Signals>);

impl HeldEnd {
    pub fn hold() -> Self {
        let is_command = IS_COMMAND.load(Ordering::Relaxed);
        Self(if is_command { Signals::catch_only(&ENDING, None).ok().flatten() } else { None })
    }

    pub fn is_asked_for(&self) -> bool {
        self.0.is_some() && requests_to_end() > 0
    }
}

impl Drop for HeldEnd {
    fn drop(&mut self) {
        self.0.iter_mut().for_each(Signals::hand_back);
    }
}

/// How many signals have asked this process to end, while it is catching them.
pub(crate) fn requests_to_end() -> usize {
    REQUESTS_TO_END.load(Ordering::SeqCst)
}

/// Takes the default action for `signal`, whatever is set for it. Async-signal-safe.
pub(super) fn raise(signal: c_int) {
    let before = swap(signal, Some(&action(libc::SIG_DFL)));
    let mask = change_mask(libc::SIG_UNBLOCK, &set_of(Signal::from_named_raw(signal).as_slice()));
    // SAFETY: it has no preconditions.
    unsafe { libc::raise(signal) };
    change_mask(libc::SIG_SETMASK, &mask);
    swap(signal, Some(&before));
}

/// Ends this process by `signal` without a core dump. Async-signal-safe.
pub(super) fn die_quietly(signal: c_int) {
    let none = rustix::process::Rlimit { current: Some(0), maximum: Some(0) };
    _ = rustix::process::setrlimit(rustix::process::Resource::Core, none);
    raise(signal);
}

impl Exit {
    /// How a command that Ctrl-C killed ends.
    pub(crate) const INTERRUPTED: Self = Self::by(Signal::INT);
    /// How one ends that wrote to a pipe with no reader.
    pub(crate) const BROKEN_PIPE: Self = Self::by(Signal::PIPE);

    pub(super) const fn by(signal: Signal) -> Self {
        Self::Signal(signal.as_raw() as u8)
    }

    /// Whether something killed the command, so that what it left is unfinished work.
    pub(crate) fn is_killed(self) -> bool {
        matches!(self, Self::Signal(_))
    }

    /// [`Exit::code`], except that if the job died of Ctrl-C, so does this process. A shell goes on
    /// with its loop after Ctrl-C unless the command that it waits for dies of it.
    pub fn pass_on(self) -> u32 {
        if self == Self::INTERRUPTED {
            // It returns only in an init process, which the kernel protects.
            raise(libc::SIGINT);
        }
        self.code()
    }
}

/// Does the set-up that Rust's runtime would have, in a way that no child can see.
pub(crate) fn prepare_process() {
    IS_COMMAND.store(true, Ordering::Relaxed);
    // A handler turns these into plain write errors, and exec resets it.
    for signal in [Signal::PIPE, Signal::XFSZ].into_iter().filter(|signal| !is_ignored(*signal)) {
        swap(signal.as_raw(), Some(&action(shrug as *const () as libc::sighandler_t)));
    }
    // A closed standard stream is filled, or a record would take its number and get our messages.
    for stream in 0..3 {
        // SAFETY: F_GETFD only asks whether a descriptor is open.
        if unsafe { libc::fcntl(stream, libc::F_GETFD) } == -1 {
            _ = rustix::fs::open(c"/dev/null", OFlags::RDWR | OFlags::CLOEXEC, Mode::empty())
                .map(OwnedFd::into_raw_fd);
        }
    }
}
