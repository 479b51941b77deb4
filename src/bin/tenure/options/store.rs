//! Where leases are kept, and how much is said about them.

use std::ffi::{OsStr, OsString};
use std::io::IsTerminal;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Args;
use tenure::{Lease, NoticeKind, Store};

use super::values::exit_code;
use crate::exit::WhenBusy;
use crate::output;

// Subcommands that only look hide -q and -v. They take them, since a script may pass one to every call.
#[derive(Args)]
#[group(skip)]
#[command(next_help_heading = "Store and messages")]
pub struct StoreOptions {
    /// A folder or a postgres:// URL [default: $TENURE_STORE, else /var/lib/tenure for root, else
    /// ~/.local/state/tenure]
    #[arg(long, value_name = "PATH")]
    pub store: Option<PathBuf>,
    /// Leave out the busy and waiting lines
    #[arg(short, long, overrides_with = "verbose")]
    pub quiet: bool,
    /// Explain each decision
    #[arg(short, long)]
    pub verbose: bool,
}

impl StoreOptions {
    pub fn open(&self) -> Result<Store> {
        let store = self.store.as_ref().map_or_else(Store::open_default, Store::open)?;
        let least = match (self.verbose, self.quiet) {
            (true, _) => NoticeKind::Decision,
            (_, true) => NoticeKind::Scheduled,
            _ if std::io::stderr().is_terminal() => NoticeKind::NotDue,
            _ => NoticeKind::Waiting,
        };
        Ok(store.observe(move |notice| {
            if notice.kind() >= least {
                output::say(notice);
            }
        }))
    }

    pub fn lease(&self, name: &OsStr) -> Result<Lease> {
        Ok(self.open()?.lease(name_as_text(name)?)?)
    }

    /// Fails if any name is bad.
    pub fn leases(&self, names: &[OsString]) -> Result<Vec<Lease>> {
        let store = self.open()?;
        names.iter().map(|name| Ok(store.lease(name_as_text(name)?)?)).collect()
    }

    pub fn when_busy(&self) -> WhenBusy {
        WhenBusy { quiet: self.quiet, code: None }
    }
}

// The options of every subcommand that can be turned away.
#[derive(Args)]
#[group(skip)]
pub struct Common {
    #[command(flatten)]
    pub store: StoreOptions,
    /// Exit with N in place of 75
    #[arg(short = 'E', long, alias = "conflict-exit-code")]
    #[arg(value_name = "N", value_parser = exit_code, allow_negative_numbers = true)]
    busy_exit: Option<u32>,
}

impl Common {
    pub fn when_busy(&self) -> WhenBusy {
        WhenBusy { code: self.busy_exit, ..self.store.when_busy() }
    }
}

fn name_as_text(name: &OsStr) -> Result<&str> {
    name.to_str().with_context(|| format!("the lease name {name:?} is not UTF-8; use one that is"))
}
