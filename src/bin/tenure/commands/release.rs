//! `tenure release`.

use super::Subcommand;
use crate::args::Args;
use crate::{Failure, Outcome, options};

pub const RELEASE: Subcommand = Subcommand {
    name: "release",
    about: "Give up a lease that 'acquire' took, or evict its holders",
    define: |command| {
        command
            .arg(options::name())
            .args(options::claim())
            .arg(
                options::flag("force", "Stop and evict whoever holds it")
                    .conflicts_with_all(["id", "fence"]),
            )
            .args(options::common())
            .after_help(
                "Examples:\n  tenure release deploy --id \"$id\"\n  tenure release deploy --force",
            )
    },
    run,
    runs_a_job: false,
};

fn run(args: &Args) -> Outcome {
    let lease = args.lease()?;
    match args.claim(&lease)? {
        Some(claim) => claim.release()?,
        None if args.flag("force") => lease.force_release()?,
        None => {
            return Err(Failure::Other(
                "say whose claim to release with --id ID, or evict anyone with --force".into(),
            ));
        }
    }
    Ok(0)
}
