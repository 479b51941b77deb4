//! `tenure forget`.

use super::Subcommand;
use crate::options;

pub const FORGET: Subcommand = Subcommand {
    name: "forget",
    about: "Delete a lease's history, successes, value and sweep",
    define: |command| {
        command
            .arg(options::name())
            .args(options::common())
            .after_help("Example (exits 75 while it is held or waited for):\n  tenure forget cache")
    },
    run: |args| Ok(args.lease()?.forget().map(|()| 0)?),
    runs_a_job: false,
};
