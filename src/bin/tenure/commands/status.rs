//! `tenure status`.

use std::time::Duration;

use tenure::{Status, format_duration};

use super::Subcommand;
use crate::args::Args;
use crate::options::{self, flag};
use crate::table::{self, Cell, Tone, relative};
use crate::{ERROR, Failure, Outcome, output, prometheus, summary};

pub const STATUS: Subcommand = Subcommand {
    name: "status",
    about: "Show who holds what, and why a job did not run",
    define: |command| {
        command
            .arg(options::name().required(false).help("One lease, in full [default: a table of all]"))
            .arg(options::json())
            .arg(flag("prometheus", "Print metrics in node_exporter's text format").conflicts_with("json"))
            .arg(options::duration("max-age", "Exit 1 unless the last success is this recent; with -q, print only what is not"))
            .arg(flag("failed", "List the items that failed in the last sweep, to be fed back in").requires("name").conflicts_with_all(["prometheus", "max-age"]))
            .arg(flag("null", "End each failed item with NUL").short('0').requires("failed").conflicts_with("json"))
            .args(options::looking())
            .after_help("Examples:\n  tenure status\n  tenure status backup --max-age 26h\n  tenure status urls --failed | tenure sweep retry -- curl -fsS {}")
    },
    run,
    runs_a_job: false,
};

fn run(args: &Args) -> Outcome {
    if args.flag("failed") {
        return failed_items(args);
    }
    let (store, mut statuses, mut unreadable) = (args.store()?, Vec::new(), Vec::new());
    let (is_one, max_age) = (args.name().is_some(), args.get("max-age"));
    if is_one {
        statuses.push(args.lease()?.status()?);
    } else {
        for lease in store.leases()? {
            match lease.status() {
                Ok(status) => statuses.push(status),
                Err(error) => {
                    output::say(error);
                    unreadable.push(lease.name().to_owned());
                }
            }
        }
    }
    output::show(match statuses.first().filter(|_| is_one) {
        _ if args.flag("prometheus") => prometheus::render(&statuses, &unreadable),
        Some(status) if args.flag("json") => output::json(status)?,
        None if args.flag("json") => output::json(&statuses)?,
        _ if args.flag("quiet") && max_age.is_some() => String::new(),
        Some(status) => summary::in_full(status, &store.location()),
        None => summary::overview(&statuses, &unreadable, &store.location()),
    })?;
    for (name, damage) in
        statuses.iter().filter_map(|status| Some((&status.name, status.damage.as_ref()?)))
    {
        output::say(format_args!(
            "the record of '{name}' is damaged: {damage}; the next claim sets it aside"
        ));
    }
    match max_age {
        Some(max_age) if !is_healthy(&statuses, max_age) => Ok(1),
        // The metrics report an unreadable lease, and a failure would keep them all from being published.
        None if args.flag("prometheus") => Ok(0),
        _ if unreadable.is_empty() => Ok(0),
        _ => Ok(ERROR),
    }
}

fn is_healthy(statuses: &[Status], max_age: Duration) -> bool {
    let stale: Vec<_> = statuses.iter().filter(|status| !status.is_fresh(max_age)).collect();
    for status in &stale {
        let (name, limit) = (&status.name, format_duration(max_age));
        output::say(match status.last_success.max(status.last_fresh) {
            Some(time) => format!(
                "'{name}' last succeeded {}, which is not within {limit}",
                relative(time, status.read_at)
            ),
            None => format!("'{name}' has never succeeded"),
        });
    }
    if statuses.is_empty() {
        output::say("nothing in this store has succeeded");
    }
    stale.is_empty() && !statuses.is_empty()
}

fn failed_items(args: &Args) -> Outcome {
    let items = args.lease()?.failed_items()?;
    let end = if args.flag("null") { 0 } else { b'\n' };
    let text = |key| String::from_utf8_lossy(key);
    if args.flag("json") {
        let items: Vec<_> = items
            .iter()
            .map(|item| serde_json::json!({ "item": text(&item.key), "reason": item.reason }))
            .collect();
        output::show(output::json(&items)?)?;
    } else if table::is_terminal() {
        output::show(table::render(
            &items
                .iter()
                .map(|item| vec![Cell::plain(text(&item.key)), Cell::new(&item.reason, Tone::Bad)])
                .collect::<Vec<_>>(),
        ))?;
    } else if items.iter().any(|item| item.key.contains(&end)) {
        return Err(Failure::Other(
            "a failed item has a newline in it, and would be read back as two; pass -0".into(),
        ));
    } else {
        output::show(
            items.iter().flat_map(|item| item.key.iter().copied().chain([end])).collect::<Vec<_>>(),
        )?;
    }
    Ok(0)
}
