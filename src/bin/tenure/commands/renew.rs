//! `tenure renew`.

use std::env;

use tenure::Detached;

use super::Subcommand;
use crate::args::Args;
use crate::{Failure, Outcome, options};

pub const RENEW: Subcommand = Subcommand {
    name: "renew",
    about: "Restart a claim's TTL",
    define: |command| {
        command
            .arg(
                options::name()
                    .required(false)
                    .help("The lease [default: that of the job this runs in]"),
            )
            .args(options::claim())
            .arg(options::duration("ttl", "Change the TTL to D"))
            .args(options::common())
            .after_help(
                "Examples:\n  tenure renew deploy --id \"$id\"\n  tenure renew    # inside a job",
            )
    },
    run,
    runs_a_job: false,
};

fn run(args: &Args) -> Outcome {
    let outside = || {
        Failure::Other(
            "outside the job that holds it, renewing takes the lease's NAME and --id ID".into(),
        )
    };
    let own_name = env::var_os("TENURE_NAME");
    let lease = args.lease_named(args.name().or(own_name.clone()).ok_or_else(outside)?)?;
    let own_id =
        env::var("TENURE_CLAIM").ok().filter(|_| own_name.is_some_and(|name| name == lease.name()));
    let own_claim =
        || own_id.and_then(|id| lease.detached(&id).ok()).or_else(|| lease.enclosing_claim());
    let claim = args
        .claim(&lease)?
        .or_else(|| Some(args.apply(own_claim()?, "fence", Detached::fence)))
        .ok_or_else(outside)?;
    args.get("ttl").map_or_else(|| claim.renew(), |ttl| claim.renew_for(ttl))?;
    Ok(0)
}
