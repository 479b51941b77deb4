//! `tenure watch`.

use std::ffi::OsString;

use crate::options::{StoreOptions, hide};
use crate::{exit, output};

const EXAMPLE: &str = r#"Example:
  tenure watch backup | jq -r '.event + " " + .state'"#;

#[derive(clap::Args)]
#[command(after_help = EXAMPLE, mut_args = hide(&["quiet", "verbose"]))]
pub struct Watch {
    /// The lease [default: all of them]
    name: Option<OsString>,
    // It prints JSON either way.
    #[arg(long, hide = true)]
    json: bool,
    #[command(flatten)]
    pub store: StoreOptions,
}

impl Watch {
    pub fn run(&self) -> anyhow::Result<u32> {
        let watch = match &self.name {
            Some(name) => self.store.lease(name)?.watch()?,
            None => self.store.open()?.watch()?,
        };
        for event in watch {
            match event {
                Ok(event) if !output::show(output::json(&event)?)? => return Ok(0),
                Ok(_) => {}
                Err(error) => output::say(error),
            }
        }
        // A watch ends only when its store has failed.
        Ok(exit::ERROR)
    }
}
