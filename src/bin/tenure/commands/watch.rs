//! `tenure watch`.

use super::Subcommand;
use crate::args::Args;
use crate::{ERROR, Outcome, options, output};

pub const WATCH: Subcommand = Subcommand {
    name: "watch",
    about: "Print the present state, then a line of JSON for each change",
    define: |command| {
        command
            .arg(options::name().required(false).help("The lease [default: all of them]"))
            .arg(options::json().hide(true))
            .args(options::looking())
            .after_help("Example:\n  tenure watch backup | jq -r '.event + \" \" + .state'")
    },
    run,
    runs_a_job: false,
};

fn run(args: &Args) -> Outcome {
    let watch =
        if args.name().is_some() { args.lease()?.watch()? } else { args.store()?.watch()? };
    for event in watch {
        match event {
            Ok(event) if !output::show(output::json(&event)?)? => return Ok(0),
            Ok(_) => {}
            Err(error) => output::say(error),
        }
    }
    // A watch ends only when its store has failed.
    Ok(ERROR)
}
