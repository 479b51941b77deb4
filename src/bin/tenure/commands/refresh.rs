//! `tenure refresh`.

use std::io::{self, Read};
use std::path::PathBuf;

use tenure::job::Refreshed;
use tenure::{Credential, MAX_VALUE_BYTES, Refresh};

use super::Subcommand;
use crate::args::{Args, DEFAULT_WAIT};
use crate::options::{self, duration, flag, option};
use crate::{Failure, Outcome, output};

pub const REFRESH: Subcommand = Subcommand {
    name: "refresh",
    about: "Print a stored value, refreshing it first if it has expired",
    define: |command| {
        command
            .arg(options::name())
            .arg(option("print", "KEY", "Print one field (a dotted path), raw, in place of the whole value"))
            .arg(option("expires", "KEY", "Where the JSON value states its expiry [default: expires_at, expiresAt or expires_in]"))
            .arg(duration("lifetime", "How long a value lasts that states no expiry, JSON or not"))
            .arg(duration("skew", "Refresh this long before expiry, and at most half the lifetime [default: 30s]"))
            .arg(options::path("file", "PATH", "Keep the value in this file, which a login tool may also write"))
            .arg(flag("rejected", "Standard input holds what this call printed and a server refused; refresh if it would print that again"))
            .args(options::waiting(options::WAIT_BY_DEFAULT))
            .args(options::job())
            .args(options::common())
            .after_help(
                "Example (20 callers, 1 token refresh):\n  \
                 tenure refresh api --print access_token -- ./rotate.sh\n\n\
                 COMMAND gets the old value on standard input, and prints the new one.",
            )
    },
    run,
    runs_a_job: true,
};

fn run(args: &Args) -> Outcome {
    let refresh = args.request(DEFAULT_WAIT)?.refresh();
    let refresh = args.apply(refresh, "file", |refresh, file: PathBuf| refresh.file(file));
    let refresh = args.apply(refresh, "retry-after", Refresh::retry_after);
    match args.job()?.refresh(refresh, &credential(args)?)? {
        Refreshed::Value(value) => output::deliver(&value).map(|()| 0),
        Refreshed::Failed(exit) => Ok(exit.pass_on()),
    }
}

fn credential(args: &Args) -> Result<Credential, Failure> {
    let credential =
        args.apply(Credential::new(), "print", |credential, path: String| credential.field(path));
    let credential =
        args.apply(credential, "expires", |credential, path: String| credential.expires(path));
    let credential = args.apply(credential, "lifetime", Credential::lifetime);
    let credential = args.apply(credential, "skew", Credential::skew);
    if !args.flag("rejected") {
        return Ok(credential);
    }
    let mut refused = Vec::new();
    // Twice the limit on a value is enough to tell that it matches none.
    let read = io::stdin().take(2 * MAX_VALUE_BYTES).read_to_end(&mut refused);
    read.map_err(|error| {
        Failure::Other(format!("cannot read the rejected value from standard input: {error}"))
    })?;
    Ok(credential.rejected(&refused)?)
}
