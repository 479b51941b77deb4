//! `tenure status`.

use std::ffi::OsString;
use std::time::Duration;

use anyhow::{Result, bail};
use tenure::command_support::{last_lines, relative};
use tenure::{Lease, Store, command_support, format_duration, job, parse_duration};

use crate::options::{StoreOptions, hide};
use crate::table::{self, Cell, Tone};
use crate::{exit, output, prometheus, summary};

const EXAMPLES: &str = "Examples:
  tenure status
  tenure status --check -q
  tenure status backup --max-age 26h
  tenure status urls --failed | tenure sweep retry -- curl -fsS {}";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES, mut_args = hide(&["quiet", "verbose"]))]
pub struct Status {
    /// One lease, in full [default: a table of all]
    name: Option<OsString>,
    #[command(flatten)]
    options: StatusOptions,
    /// List the items that failed in the last sweep, to be fed back in
    #[arg(long, requires = "name", conflicts_with_all = ["prometheus", "max_age", "check", "notify"])]
    failed: bool,
    /// End each failed item with NUL
    #[arg(short = '0', long, requires = "failed", conflicts_with = "json")]
    null: bool,
    #[command(flatten)]
    pub store: StoreOptions,
}

#[derive(clap::Args)]
#[group(skip)]
pub struct StatusOptions {
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Print metrics in node_exporter's text format
    #[arg(long, conflicts_with = "json")]
    prometheus: bool,
    /// Exit 1, saying why, if a job has failed or is overdue, a lease is expired or orphaned, or
    /// the store is empty; with -q, print only that
    #[arg(long)]
    check: bool,
    /// Exit 1 unless the last success is this recent; with -q, print only what is not
    #[arg(long, value_name = "D", value_parser = parse_duration, allow_negative_numbers = true)]
    max_age: Option<Duration>,
    /// Run this shell command once for each lease that has started to fail the check, or has recovered;
    /// with -q, print no table
    #[arg(long, value_name = "CMD")]
    notify: Option<OsString>,
}

impl Status {
    pub fn run(&self) -> Result<u32> {
        let store = self.store.open()?;
        let leases = match &self.name {
            Some(name) if self.failed => return self.failed_items(&self.store.lease(name)?),
            Some(name) => vec![self.store.lease(name)?],
            None => store.leases()?.collect(),
        };
        let subject = Subject {
            is_one: self.name.is_some(),
            never_called: &|lease, _| {
                (self.name.is_some() && lease.exists().is_ok_and(|exists| !exists))
                    .then(|| output::never_used(lease))
            },
            leases: &leases,
            store: &store,
        };
        self.options.show(subject, self.store.quiet)
    }

    fn failed_items(&self, lease: &Lease) -> Result<u32> {
        let items = lease.failed_items()?;
        let end = if self.null { 0 } else { b'\n' };
        let text = |key| String::from_utf8_lossy(key);
        if self.options.json {
            let items: Vec<_> = items
                .iter()
                .map(|item| serde_json::json!({ "item": text(&item.key), "reason": item.reason }))
                .collect();
            output::show(output::json(&items)?)?;
        } else if table::is_terminal() {
            let row = |key, reason| vec![Cell::plain(text(key)), Cell::new(reason, Tone::Bad)];
            let rows: Vec<_> = items.iter().map(|item| row(&item.key, &item.reason)).collect();
            output::show(table::render(&rows))?;
        } else if items.iter().any(|item| item.key.contains(&end)) {
            bail!("a failed item has a newline in it, and would be read back as two; pass -0");
        } else {
            let lines = items.iter().flat_map(|item| item.key.iter().copied().chain([end]));
            output::show(lines.collect::<Vec<_>>())?;
        }
        Ok(0)
    }
}

/// What a status is of.
pub struct Subject<'a> {
    pub store: &'a Store,
    pub leases: &'a [Lease],
    /// Says so of one that should have been called by now.
    pub never_called: &'a dyn Fn(&Lease, &tenure::Status) -> Option<String>,
    /// It is one lease, to be shown in full.
    pub is_one: bool,
}

impl StatusOptions {
    pub fn show(
        &self,
        Subject { store, leases, never_called, is_one }: Subject<'_>,
        is_quiet: bool,
    ) -> Result<u32> {
        let (mut statuses, mut readable, mut unreadable) = (Vec::new(), Vec::new(), Vec::new());
        for lease in leases {
            match lease.status() {
                Ok(status) => {
                    statuses.push(status);
                    readable.push(lease);
                }
                Err(error) if is_one => return Err(error.into()),
                Err(error) => {
                    output::say(error);
                    unreadable.push(lease.name().to_owned());
                }
            }
        }
        // What has never been used could never fail, and may be a slip in the name or in the store.
        let is_checked = self.check || self.prometheus || self.notify.is_some();
        let checked = readable.iter().zip(&statuses).filter(|_| is_checked);
        let (unused, remarks): (Vec<_>, Vec<_>) = checked
            .filter_map(|(lease, status)| Some((*lease, never_called(lease, status)?)))
            .unzip();
        output::show(match statuses.first().filter(|_| is_one) {
            _ if self.prometheus => {
                prometheus::render(&statuses, &unreadable, &store.location(), &unused)
            }
            Some(status) if self.json => output::json(status)?,
            None if self.json => output::json(&statuses)?,
            _ if is_quiet && (self.check || self.max_age.is_some() || self.notify.is_some()) => {
                String::new()
            }
            Some(status) => {
                let output = last_lines(readable[0], status);
                summary::in_full(status, &store.location()) + &output.unwrap_or_default()
            }
            None => summary::overview(&statuses, &unreadable, &store.location()),
        })?;
        for (name, damage) in
            statuses.iter().filter_map(|status| Some((&status.name, status.damage.as_ref()?)))
        {
            output::say(format_args!(
                "the record of '{name}' is damaged: {damage}; the next claim sets it aside"
            ));
        }
        let mut is_told = true;
        if let Some(command) = &self.notify {
            for lease in readable {
                is_told &= job::notify(lease, command).map_err(output::say).is_ok();
            }
        }
        let empty = leases
            .is_empty()
            .then(|| format!("the store {} is missing or has no leases", store.location()));
        let missing = remarks.into_iter().chain(empty);
        let is_well = if self.check {
            is_well(&statuses, missing)
        } else {
            // No alert could ever come from those.
            missing.filter(|_| self.notify.is_some()).for_each(output::say);
            true
        };
        match self.max_age {
            Some(max_age) if !is_fresh(&statuses, max_age) => Ok(1),
            _ if !is_well => Ok(1),
            _ if !is_told => Ok(exit::ERROR),
            // The metrics report an unreadable lease, and a failure would keep them all from being published.
            None if self.prometheus && !self.check => Ok(0),
            _ if unreadable.is_empty() => Ok(0),
            _ => Ok(exit::ERROR),
        }
    }
}

/// Names each problem.
fn is_well(statuses: &[tenure::Status], unused: impl Iterator<Item = String>) -> bool {
    let problems = statuses.iter().flat_map(|status| {
        status
            .problems
            .iter()
            .map(move |it| format!("'{}' {}", status.name, command_support::problem(*it, status)))
    });
    unused.chain(problems).map(output::say).count() == 0
}

fn is_fresh(statuses: &[tenure::Status], max_age: Duration) -> bool {
    let stale: Vec<_> = statuses.iter().filter(|status| !status.is_fresh(max_age)).collect();
    for status in &stale {
        let (name, limit) = (&status.name, format_duration(max_age));
        let age = match status.last_success.max(status.last_fresh) {
            Some(time) => {
                format!(
                    "last succeeded {}, which is not within {limit}",
                    relative(time, status.read_at)
                )
            }
            None => "has never succeeded".into(),
        };
        let passed_over = status.unscheduled_success.map_or(String::new(), |time| {
            format!(
                "; a run {} does not count, since it had no schedule ('tenure forget' drops the schedule)",
                relative(time, status.read_at)
            )
        });
        output::say(format_args!("'{name}' {age}{passed_over}"));
    }
    if statuses.is_empty() {
        output::say("nothing in this store has succeeded");
    }
    stale.is_empty() && !statuses.is_empty()
}
