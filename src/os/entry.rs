//! The entry point of the `tenure` command, which is compiled into that and not into the library.
//!
//! It bypasses Rust's runtime, which would ignore SIGPIPE and open closed standard streams before we
//! could see what the job ought to inherit.

#![allow(unsafe_code)]

use std::ffi::{OsString, c_char, c_int};

// SAFETY: the crate is `no_main`, so this is the only symbol of that name.
#[unsafe(no_mangle)]
extern "C" fn main(count: c_int, words: *const *const c_char) -> c_int {
    tenure::job::prepare_process();
    // SAFETY: these are what the C runtime passed.
    crate::usage::run(unsafe { arguments(count, words) }).cast_signed()
}

/// With musl, `std::env::args_os` is empty unless Rust's runtime has run.
///
/// # Safety
///
/// `words` must point to `count` C strings.
#[cfg(unix)]
unsafe fn arguments(count: c_int, words: *const *const c_char) -> Vec<OsString> {
    use std::os::unix::ffi::OsStringExt;
    // SAFETY: the caller vouches for the pointers.
    let word = |index| unsafe { std::ffi::CStr::from_ptr(*words.add(index)) };
    let indexes = 0..usize::try_from(count).unwrap_or(0);
    indexes.map(|index| OsString::from_vec(word(index).to_bytes().into())).collect()
}

/// The C runtime's words are in a code page, which has lost some characters.
///
/// # Safety
///
/// It has no preconditions here.
#[cfg(windows)]
unsafe fn arguments(_: c_int, _: *const *const c_char) -> Vec<OsString> {
    std::env::args_os().collect()
}

/// Has a console event end this process with the code that Windows would give. Wine's is 0, as if
/// the work were done. The loader calls this before any thread can deliver one.
#[cfg(windows)]
#[used]
#[unsafe(link_section = ".CRT$XLC")]
static AT_LOAD: extern "system" fn(usize, u32, usize) = {
    use windows_sys::Win32::Foundation::STATUS_CONTROL_C_EXIT;
    use windows_sys::Win32::System::Console::{CTRL_CLOSE_EVENT, SetConsoleCtrlHandler};
    use windows_sys::Win32::System::SystemServices::DLL_PROCESS_ATTACH;

    extern "system" fn end(event: u32) -> i32 {
        if event <= CTRL_CLOSE_EVENT { std::process::exit(STATUS_CONTROL_C_EXIT) } else { 0 }
    }
    extern "system" fn at_load(_module: usize, reason: u32, _: usize) {
        if reason == DLL_PROCESS_ATTACH {
            // SAFETY: the handler may run on any thread.
            unsafe { SetConsoleCtrlHandler(Some(end), 1) };
        }
    }
    at_load
};

/// musl's allocator maps and unmaps pages so often that it would undo what musl saves at start-up.
#[cfg(target_env = "musl")]
#[global_allocator]
static ALLOCATOR: dlmalloc::GlobalDlmalloc = dlmalloc::GlobalDlmalloc;

// A plain build would load libgcc_s at every start, for a tenth of a run's cost, to get an unwinder
// that only a backtrace uses. With one supplied here, the linker leaves that library out.
#[cfg(all(target_os = "linux", target_env = "gnu", not(target_feature = "crt-static")))]
#[link(name = "gcc_eh", kind = "static", modifiers = "-bundle,+whole-archive")]
unsafe extern "C" {}
