//! Reading options' values, and passing them on.

use std::num::NonZeroU32;
use std::str::FromStr;

use clap::Arg;
use tenure::command_support::MAX_EXIT_CODE;

pub const NAME_HELP: &str = "The lease: any text of up to 200 bytes";

/// Calls a builder's methods for the options that were given.
pub trait Apply: Sized {
    /// Calls `method` with each of an option's values.
    fn apply<T>(self, values: impl IntoIterator<Item = T>, method: fn(Self, T) -> Self) -> Self {
        values.into_iter().fold(self, method)
    }

    fn apply_if(self, flag: bool, method: fn(Self) -> Self) -> Self {
        if flag { method(self) } else { self }
    }
}

impl<Builder> Apply for Builder {}

/// For `mut_args`: leaves these options out of a subcommand's help.
pub fn hide(fields: &'static [&str]) -> impl Fn(Arg) -> Arg {
    |option| if fields.contains(&option.get_id().as_str()) { option.hide(true) } else { option }
}

pub fn count(text: &str) -> Result<NonZeroU32, String> {
    number(text, "1 to 4294967295")
}

pub fn whole_number(text: &str) -> Result<u32, String> {
    number(text, "0 to 4294967295")
}

pub fn exit_code(text: &str) -> Result<u32, String> {
    let code = text.parse().ok().filter(|code| (0..=MAX_EXIT_CODE).contains(code));
    code.ok_or_else(|| format!("{text:?} is not a whole number from 0 to {MAX_EXIT_CODE}"))
}

pub fn fence(text: &str) -> Result<u64, String> {
    number(text, "0 up")
}

pub fn priority(text: &str) -> Result<i32, String> {
    number(text, "-2147483648 to 2147483647")
}

/// `range` says in words which numbers are a `T`.
fn number<T: FromStr>(text: &str, range: &str) -> Result<T, String> {
    text.parse().map_err(|_| format!("{text:?} is not a whole number from {range}"))
}
