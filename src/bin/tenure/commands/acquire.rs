//! `tenure acquire`.

use std::time::Duration;

use tenure::{Action, ErrorKind};

use super::Subcommand;
use crate::args::Args;
use crate::{Outcome, options, output};

pub const ACQUIRE: Subcommand =
    Subcommand {
        name: "acquire",
        about: "Take a lease for the steps of a script, and print its id",
        define: |command| {
            command
                .arg(options::name())
                .arg(options::duration(
                    "ttl",
                    "Let others take over once D passes without 'tenure renew' [default: 10s]",
                ))
                .arg(
                    options::option(
                        "id",
                        "ID",
                        "Hold under this id; if it holds already, restart its TTL",
                    )
                    .allow_hyphen_values(true),
                )
                .arg(options::json().help(
                    "Print the action (claim, proceed or defer), the id and the fence as JSON",
                ))
                .args(options::waiting(options::NO_WAIT_BY_DEFAULT))
                .args(options::sharing())
                .args(options::common())
                .after_help(
                    "Example:\n  \
                 id=$(tenure acquire deploy --ttl 5m) || exit\n  \
                 ./deploy.sh\n  \
                 tenure release deploy --id \"$id\"",
                )
        },
        run,
        runs_a_job: false,
    };

fn run(args: &Args) -> Outcome {
    let id = args.get::<String>("id");
    let receipt = match args.request(Duration::ZERO)?.acquire_detached(id.as_deref()) {
        Err(error)
            if args.flag("json")
                && matches!(
                    error.kind(),
                    ErrorKind::Busy | ErrorKind::TimedOut | ErrorKind::Lost(_)
                ) =>
        {
            output::show(output::json(
                &serde_json::json!({ "action": Action::Defer, "id": id.as_deref().map(str::trim), "fence": null }),
            )?)?;
            return Err(error.into());
        }
        granted => granted?,
    };
    let text =
        if args.flag("json") { output::json(&receipt)? } else { format!("{}\n", receipt.id) };
    let delivered = output::deliver(text.as_bytes());
    if delivered.is_err() && receipt.action == Action::Claim {
        // Nobody has learnt the id, so nobody else could release it.
        _ = args.lease()?.detached(&receipt.id)?.fail();
    }
    delivered.map(|()| 0)
}
