//! The options that several subcommands share.

use std::ffi::OsString;
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::str::FromStr;

use clap::{Arg, ArgAction, ValueHint, value_parser};
use tenure::{Every, parse_duration};

pub fn flag(name: &'static str, help: &'static str) -> Arg {
    Arg::new(name).long(name).help(help).action(ArgAction::SetTrue)
}

pub fn option(name: &'static str, value: &'static str, help: &'static str) -> Arg {
    Arg::new(name).long(name).value_name(value).help(help)
}

pub fn duration(name: &'static str, help: &'static str) -> Arg {
    option(name, "D", help).value_parser(parse_duration).allow_negative_numbers(true)
}

pub fn path(name: &'static str, value: &'static str, help: &'static str) -> Arg {
    option(name, value, help).value_parser(value_parser!(PathBuf)).value_hint(ValueHint::AnyPath)
}

/// An option that takes a whole number. `range` says in words which numbers are a `T`.
fn number<T>(name: &'static str, range: &'static str, help: &'static str) -> Arg
where
    T: FromStr + Clone + Send + Sync + 'static,
{
    let parse = move |text: &str| {
        text.parse::<T>().map_err(|_| format!("{text:?} is not a whole number from {range}"))
    };
    option(name, "N", help).value_parser(parse).allow_negative_numbers(true)
}

/// An option that takes a whole number from 1 up.
pub fn count(name: &'static str, help: &'static str) -> Arg {
    number::<NonZeroU32>(name, "1 to 4294967295", help)
}

pub fn name() -> Arg {
    Arg::new("name")
        .value_name("NAME")
        .help("The lease: any text of up to 200 bytes")
        .value_parser(value_parser!(OsString))
        .required(true)
}

pub fn json() -> Arg {
    flag("json", "Print JSON")
}

fn store() -> Arg {
    path(
        "store",
        "PATH",
        "A folder or a postgres:// URL [default: $TENURE_STORE, else /var/lib/tenure for root, else ~/.local/state/tenure]",
    )
}

/// The options of every subcommand that can be turned away.
pub fn common() -> [Arg; 4] {
    [
        store(),
        number::<u8>("busy-exit", "0 to 255", "Exit with N in place of 75")
            .short('E')
            .alias("conflict-exit-code"),
        flag("quiet", "Leave out the busy and waiting lines").short('q').overrides_with("verbose"),
        flag("verbose", "Explain each decision").short('v'),
    ]
}

/// The options of the subcommands that only look. They have nothing to silence or explain, but a
/// script may pass `-q` or `-v` to every call.
pub fn looking() -> [Arg; 3] {
    let [store, _, quiet, verbose] = common();
    [store, quiet.hide(true), verbose.hide(true)]
}

/// `help` says what happens without these.
pub fn waiting(help: &'static str) -> [Arg; 5] {
    [
        duration("wait", help)
            .num_args(0..=1)
            .require_equals(true)
            .overrides_with_all(["no-wait", "timeout"]),
        flag("no-wait", "Exit 75 at once if the lease is busy")
            .short('n')
            .aliases(["nonblocking", "nonblock", "nb"])
            .overrides_with("timeout"),
        // flock(1)'s spelling of --wait=D.
        duration("timeout", "").short('w').hide(true),
        number::<i32>(
            "priority",
            "-2147483648 to 2147483647",
            "Higher is served first; equals go in arrival order [default: 0]",
        ),
        option("label", "TEXT", "Text to show in status and history").allow_hyphen_values(true),
    ]
}

pub const NO_WAIT_BY_DEFAULT: &str = "Queue for the lease, for at most D if given";
pub const WAIT_BY_DEFAULT: &str = "Queue for at most D, or with no D for ever [default: 10m]";

pub fn sharing() -> [Arg; 4] {
    [
        flag("shared", "Hold the lease together with other shared holders").short('s'),
        count("slots", "Hold it as one of at most N; where callers differ, the smallest N counts")
            .conflicts_with("shared"),
        flag("steal", "Stop the present holders, then go ahead of the queue")
            .conflicts_with_all(["wait", "timeout", "shared", "slots"]),
        // flock(1)'s spelling of the default.
        flag("exclusive", "")
            .short('x')
            .short_alias('e')
            .hide(true)
            .conflicts_with_all(["shared", "slots"]),
    ]
}

pub fn every() -> Arg {
    option("every", "P", "Run only if due: hourly, daily, weekly, monthly, boot, or a duration since the last success began").value_parser(Every::from_str)
}

/// The options of every subcommand that runs a command.
pub fn job() -> [Arg; 4] {
    [
        duration("ttl", "Stop the job once it goes D without 'tenure renew' [default: no limit]"),
        duration("grace", "The time between TERM and KILL when the job is stopped [default: 10s]"),
        duration("retry-after", "After a failed run, turn callers away for D"),
        Arg::new("command")
            .value_name("COMMAND")
            .help("The command and its arguments, after --")
            .value_parser(value_parser!(OsString))
            .value_hint(ValueHint::CommandWithArguments)
            .num_args(1..)
            .trailing_var_arg(true)
            .required(true),
    ]
}

/// The options that pick out a claim.
pub fn claim() -> [Arg; 2] {
    [
        option("id", "ID", "The id that 'tenure acquire' printed").allow_hyphen_values(true),
        number::<u64>("fence", "0 up", "Act only on the grant with this fence"),
    ]
}
