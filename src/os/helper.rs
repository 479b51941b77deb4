//! Helpers: processes for work that must go on though a job's supervisor is killed or frozen.
//!
//! A helper is this same program, started afresh with a variable that names its *role*. The library takes
//! it over before `main`, so a program that embeds a job needs to do nothing for that. Its *orders* are JSON
//! on its standard input, and it answers once, with a number.

use std::ffi::CStr;
use std::fs::File;
use std::io;
use std::process::{Command, Stdio};

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::backend::{self, Helper};

pub(super) const ROLE_VARIABLE: &str = "TENURE_HELPER";

#[derive(Clone, Copy)]
pub(crate) struct Role {
    /// What a list of processes shows.
    pub name: &'static CStr,
    /// It outlives its supervisor as a matter of course, so it is nobody's child.
    #[cfg_attr(windows, allow(dead_code, reason = "no process is another's to reap"))]
    pub is_detached: bool,
    /// Returns `None` if it was given no orders that it can read.
    pub work: fn() -> Option<()>,
}

/// Has [`serve`] called with these roles before `main`, in every program that links the library.
macro_rules! serve_at_start {
    ($roles:expr) => {
        // SAFETY: the C runtime calls what is in this section, once the allocator and the environment work.
        #[allow(unsafe_code)]
        #[used]
        #[cfg_attr(target_os = "linux", unsafe(link_section = ".init_array"))]
        #[cfg_attr(target_os = "macos", unsafe(link_section = "__DATA,__mod_init_func"))]
        #[cfg_attr(windows, unsafe(link_section = ".CRT$XCU"))]
        static AT_START: extern "C" fn() = {
            extern "C" fn at_start() {
                $crate::os::serve($roles);
            }
            at_start
        };
    };
}
pub(crate) use serve_at_start;

/// If this process was started as a helper, does that work and exits.
pub(crate) fn serve(roles: &[Role]) {
    let Some(name) = std::env::var_os(ROLE_VARIABLE) else { return };
    let role = roles.iter().find(|role| role.name.to_bytes() == name.as_encoded_bytes());
    if let Some(role) = role
        && check_helpers().is_ok()
    {
        backend::become_helper(*role);
        backend::exit_helper(if (role.work)().is_some() { 0 } else { 125 });
    }
}

/// Fails if starting this program again would not start a helper.
pub(crate) fn check_helpers() -> io::Result<()> {
    backend::why_no_helpers().map_or(Ok(()), |why| Err(io::Error::other(why)))
}

impl Helper {
    /// Starts one, and gives it `orders` and copies of `files`.
    pub fn start(role: Role, orders: &impl Serialize, files: &[&File]) -> io::Result<Self> {
        check_helpers()?;
        let (input, output) = io::pipe()?;
        let mut command = Command::new(backend::own_program()?);
        command.env(ROLE_VARIABLE, &*role.name.to_string_lossy());
        command.stdin(input).stdout(Stdio::null()).stderr(Stdio::null());
        let (helper, numbers) = Self::spawn(command, role, files)?;
        io::Write::write_all(&mut &output, &serde_json::to_vec(&(orders, numbers))?)
            .map(|()| helper)
    }
}

/// In a helper, what [`Helper::start`] was given, and the way to answer.
pub(crate) fn take_orders<T: DeserializeOwned>() -> Option<(T, Vec<File>, backend::Reply)> {
    let text = io::read_to_string(io::stdin()).ok()?;
    let (orders, numbers): (T, Vec<usize>) = serde_json::from_str(&text).ok()?;
    let (files, reply) = backend::adopt(&numbers)?;
    Some((orders, files, reply))
}
