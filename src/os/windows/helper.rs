//! Work that should go on though this process is killed or frozen.
//!
//! The `tenure` command starts itself again for it. A program that embeds the library cannot be
//! started so, and there the same work runs in a thread.

use std::io::{self, Write};
use std::os::windows::io::{BorrowedHandle, FromRawHandle, OwnedHandle};
use std::os::windows::process::CommandExt;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use windows_sys::Win32::System::Threading::DETACHED_PROCESS;
use windows_sys::core::BOOL;

use super::console::add_handler;
use super::handle::give;
use super::wait::{Source, wait};

/// The variable that gives a helper its role. Its standard input has a number and then its handles.
const ROLE_VARIABLE: &str = "TENURE_HELPER";

/// How long a helper whose work is all but done is waited for.
pub(super) const LAST_STEP: Duration = Duration::from_secs(10);

/// This program calls [`serve`] when it starts.
static IS_SERVED: AtomicBool = AtomicBool::new(false);

#[derive(Clone, Copy)]
pub(super) struct Role {
    pub name: &'static str,
    pub work: fn(u64, Vec<OwnedHandle>),
}

/// Its process or thread.
pub(super) struct Helper(OwnedHandle);

impl Helper {
    /// Has the role's work done with `number` and with copies of `handles`.
    pub fn start(role: Role, number: u64, handles: &[BorrowedHandle<'_>]) -> io::Result<Self> {
        if !IS_SERVED.load(Ordering::Relaxed) {
            let copies = handles.iter().map(BorrowedHandle::try_clone_to_owned);
            let copies = copies.collect::<io::Result<_>>()?;
            let thread = std::thread::Builder::new().name(role.name.into());
            return Ok(Self(thread.spawn(move || (role.work)(number, copies))?.into()));
        }
        let program = std::env::current_exe()?;
        let mut command = Command::new(&program);
        command.env(ROLE_VARIABLE, role.name).creation_flags(DETACHED_PROCESS);
        // A folder that a process works in cannot be removed.
        command.current_dir(program.ancestors().last().unwrap_or(&program));
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        let (mut child, mut orders) = (command.spawn()?, number.to_string());
        for handle in handles {
            orders += &format!(" {}", give(handle, &child)?);
        }
        child.stdin.take().map(|mut input| input.write_all(orders.as_bytes())).transpose()?;
        Ok(Self(child.into()))
    }

    /// Ready once it has ended.
    pub fn into_handle(self) -> OwnedHandle {
        self.0
    }

    /// Waits a while for it to end.
    pub fn wait(&self) {
        _ = wait([Source::of(&self.0)], Some(Instant::now() + LAST_STEP));
    }
}

/// If this process was started as a helper, does that work and exits.
pub(super) fn serve(roles: &[Role]) {
    extern "system" fn ignore(_: u32) -> BOOL {
        1
    }
    IS_SERVED.store(true, Ordering::Relaxed);
    // A command line is a user's, whatever the environment says.
    let name = std::env::var_os(ROLE_VARIABLE).filter(|_| std::env::args_os().len() == 1);
    let Some(role) = name.and_then(|name| roles.iter().find(|it| name == it.name)) else { return };
    // It is in any job that its supervisor is in, and must see its own job out when that is stopped.
    _ = add_handler(ignore);
    let orders = io::read_to_string(io::stdin()).unwrap_or_default();
    let mut numbers = orders.split(' ').map_while(|word| word.parse::<u64>().ok());
    if let Some(number) = numbers.next() {
        // SAFETY: the supervisor made these handles for this process, which has no other use of them.
        let handles = numbers.map(|it| unsafe { OwnedHandle::from_raw_handle(it as usize as _) });
        (role.work)(number, handles.collect());
    }
    std::process::exit(0);
}
