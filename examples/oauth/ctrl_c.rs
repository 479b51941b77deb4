//! Holding Ctrl-C off while a token is on its way. The server has spent the old one by then, so a
//! program that ended before the new one was saved would log its user out.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use signal_hook::consts::SIGINT;
use signal_hook::{flag, low_level};

pub struct CtrlC {
    may_end: Arc<AtomicBool>,
    was_pressed: Arc<AtomicBool>,
}

impl CtrlC {
    /// Until [`CtrlC::hold`], Ctrl-C still ends the program at once.
    pub fn install() -> io::Result<Self> {
        let ctrl_c = Self { may_end: Arc::new(true.into()), was_pressed: Arc::default() };
        flag::register_conditional_default(SIGINT, ctrl_c.may_end.clone())?;
        flag::register(SIGINT, ctrl_c.was_pressed.clone())?;
        // A second Ctrl-C is not held off.
        flag::register(SIGINT, ctrl_c.may_end.clone())?;
        Ok(ctrl_c)
    }

    pub fn hold(&self) {
        self.may_end.store(false, SeqCst);
    }

    /// Ends the program if Ctrl-C was pressed while it was held off.
    pub fn release(&self) {
        self.may_end.store(true, SeqCst);
        if self.was_pressed.load(SeqCst) {
            _ = low_level::raise(SIGINT);
        }
    }
}
