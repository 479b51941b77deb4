//! A subcommand's options, whole or cut down to those that one command line uses.

use std::ffi::OsString;

use clap::{Arg, ArgGroup, Command};

/// Start-up is most of a call's cost, and the parser's share of it grows with each option it is given.
pub struct Definition<'a> {
    pub command: Command,
    /// If there are any, the options that they cannot be naming are left out.
    words: Option<&'a [OsString]>,
}

impl<'a> Definition<'a> {
    pub fn new(command: Command, words: Option<&'a [OsString]>) -> Self {
        Self { command, words }
    }

    pub fn arg(self, option: Arg) -> Self {
        let is_named = |words: &[OsString]| words.iter().any(|word| may_name(word, &option));
        let command = if option.is_positional() || self.words.is_none_or(is_named) {
            self.command.arg(option)
        } else {
            // Other options may still refer to it.
            self.command.group(ArgGroup::new(option.get_id().clone()))
        };
        Self { command, ..self }
    }

    pub fn args(self, options: impl IntoIterator<Item = Arg>) -> Self {
        options.into_iter().fold(self, Self::arg)
    }

    pub fn after_help(self, text: &'static str) -> Self {
        Self { command: self.command.after_help(text), ..self }
    }
}

fn may_name(word: &OsString, option: &Arg) -> bool {
    match word.as_encoded_bytes() {
        [b'-', b'-'] => false,
        [b'-', b'-', rest @ ..] => (option.get_long().into_iter())
            .chain(option.get_all_aliases().into_iter().flatten())
            .any(|long| rest.starts_with(long.as_bytes())),
        [b'-', rest @ ..] => (option.get_short().into_iter())
            .chain(option.get_all_short_aliases().into_iter().flatten())
            .any(|short| rest.iter().any(|byte| char::from(*byte) == short)),
        _ => false,
    }
}
