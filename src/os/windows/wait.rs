//! Sleeping until one of several things is ready.

use std::ffi::c_void;
use std::io;
use std::os::windows::io::OwnedHandle;
use std::ptr::null_mut;
use std::time::Instant;

use windows_sys::Win32::Foundation::{HANDLE, INVALID_HANDLE_VALUE, WAIT_FAILED, WAIT_TIMEOUT};
use windows_sys::Win32::System::Threading::{
    INFINITE, RegisterWaitForSingleObject, UnregisterWaitEx, WT_EXECUTEINWAITTHREAD,
    WT_EXECUTEONLYONCE, WaitForMultipleObjects,
};

use super::event;
use super::handle::{check, raw};

/// The most handles that one thread can wait for.
const MOST_AT_ONCE: usize = 64;

/// Something to sleep on: events, timers or processes. It is ready once any of them is.
#[derive(Clone, Copy)]
pub(crate) struct Source<'a>(pub(super) &'a [OwnedHandle]);

impl<'a> Source<'a> {
    pub(super) fn of(handle: &'a OwnedHandle) -> Self {
        Self(std::slice::from_ref(handle))
    }

    pub(super) fn is_ready(self) -> bool {
        self.0.iter().any(event::is_set)
    }
}

/// Sleeps until one of `sources` is ready, or `until`. It may return early. Returns whether one is
/// ready.
pub(crate) fn wait<'a>(
    sources: impl IntoIterator<Item = Source<'a>>,
    until: Option<Instant>,
) -> io::Result<bool> {
    let handles: Vec<_> = sources.into_iter().flat_map(|source| source.0).collect();
    if (1..=MOST_AT_ONCE).contains(&handles.len()) {
        return wait_for_few(&handles, until);
    }
    let any = event::unnamed()?;
    let ring = || event::set(&any);
    let alarms = handles.iter().map(|handle| Alarm::new(handle, &ring));
    let _alarms = alarms.collect::<io::Result<Vec<_>>>()?;
    Ok(wait_for_few(&[&any], until)? || handles.iter().any(event::is_set))
}

fn wait_for_few(handles: &[&OwnedHandle], until: Option<Instant>) -> io::Result<bool> {
    let mut handles: Vec<_> = handles.iter().map(raw).collect();
    // The call refuses a handle that is listed twice.
    handles.sort();
    handles.dedup();
    let left = until.map(|until| until.saturating_duration_since(Instant::now()));
    let millis = |nanos: u128| nanos.div_ceil(1_000_000).min((INFINITE - 1).into()) as u32;
    let timeout = left.map_or(INFINITE, |left| millis(left.as_nanos()));
    // SAFETY: the handles are open, and there are as many as is said.
    match unsafe { WaitForMultipleObjects(handles.len() as u32, handles.as_ptr(), 0, timeout) } {
        WAIT_FAILED => Err(io::Error::last_os_error()),
        outcome => Ok(outcome != WAIT_TIMEOUT),
    }
}

/// [`wait`] for a tokio task.
#[cfg(feature = "tokio")]
pub(crate) async fn wait_async(sources: &[Source<'_>], until: Option<Instant>) -> io::Result<()> {
    let any = tokio::sync::Notify::new();
    let ring = || any.notify_one();
    let mut alarms = Vec::new();
    for source in sources {
        for handle in source.0 {
            alarms.push(Alarm::new(handle, &ring)?);
        }
    }
    match until {
        Some(until) => _ = tokio::time::timeout_at(until.into(), any.notified()).await,
        None => any.notified().await,
    }
    Ok(())
}

/// Has one of the system's own threads call a function once a handle is ready.
struct Alarm<'a> {
    registration: HANDLE,
    _borrowed: (&'a OwnedHandle, &'a (dyn Fn() + Sync)),
}

// SAFETY: any thread may end a registration.
unsafe impl Send for Alarm<'_> {}

impl<'a> Alarm<'a> {
    fn new<F: Fn() + Sync>(handle: &'a OwnedHandle, ring: &'a F) -> io::Result<Self> {
        unsafe extern "system" fn call<F: Fn()>(ring: *mut c_void, _timed_out: bool) {
            // SAFETY: this is the pointer that was registered.
            unsafe { (*ring.cast::<F>())() }
        }
        let (mut registration, flags) = (null_mut(), WT_EXECUTEONLYONCE | WT_EXECUTEINWAITTHREAD);
        let (object, context) = (raw(handle), std::ptr::from_ref(ring).cast());
        // SAFETY: the handle and the function outlive the registration. A future that is leaked
        // with one in it is pinned, and leaks them too.
        check(unsafe {
            let callback = Some(call::<F> as _);
            RegisterWaitForSingleObject(
                &mut registration,
                object,
                callback,
                context,
                INFINITE,
                flags,
            )
        })?;
        Ok(Self { registration, _borrowed: (handle, ring) })
    }
}

impl Drop for Alarm<'_> {
    fn drop(&mut self) {
        // SAFETY: it is registered. This form of the call waits for a callback that has begun.
        unsafe { UnregisterWaitEx(self.registration, INVALID_HANDLE_VALUE) };
    }
}
