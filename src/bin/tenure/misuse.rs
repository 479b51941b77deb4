//! Saying in one line what is wrong with a command line, and what to write.

use std::error::Error as _;
use std::ffi::OsString;

use clap::Command;
use clap::error::{ContextKind, ContextValue, ErrorKind};

const HOLD_ACROSS_STEPS: &str =
    "to hold a lease across a script's steps, use 'tenure acquire' and 'tenure release'";

/// Puts the parser's complaint about `words` in our own terms.
pub fn describe(error: &clap::Error, named: Option<&Command>, words: &[OsString]) -> String {
    let Some(command) = named else { return without_subcommand(error) };
    let help = format!("see 'tenure {} --help'", command.get_name());
    let subject = context(error, ContextKind::InvalidArg);
    let first = subject.first().map_or("", String::as_str);
    match error.kind() {
        ErrorKind::MissingRequiredArgument => missing(&subject, command, &words[2..], help),
        ErrorKind::ValueValidation if error.source().is_some() => {
            let cause = error.source().map(ToString::to_string).unwrap_or_default();
            format!("{}: {cause}", bare(first))
        }
        ErrorKind::InvalidValue
            if context(error, ContextKind::InvalidValue).concat().is_empty() =>
        {
            format!("{} needs a value; {help}", bare(first))
        }
        ErrorKind::ArgumentConflict if error.get(ContextKind::PriorArg).is_some() => {
            let others = context(error, ContextKind::PriorArg);
            let others: Vec<_> = others.iter().map(|it| bare(it)).collect();
            format!("{} cannot be used with {}; leave one out", bare(first), others.join(" or "))
        }
        ErrorKind::UnknownArgument => {
            let similar = context(error, ContextKind::SuggestedArg);
            match (flock_habit(first).filter(|_| command.get_name() == "run"), similar.first()) {
                (Some(advice), _) => format!("{first} is an option of flock only; {advice}"),
                (_, Some(similar)) => {
                    format!("there is no option {first}; did you mean {similar}?")
                }
                _ if first.starts_with('-') => format!("there is no option {first}; {help}"),
                _ => format!("unexpected '{first}'; quote a name that has spaces, or {help}"),
            }
        }
        _ => format!("{}; {help}", in_one_line(error)),
    }
}

/// The same for options that were given as the keys of a job.
pub fn of_keys(error: &clap::Error) -> String {
    let keys = |kind| {
        context(error, kind)
            .iter()
            .map(|it| bare(it).trim_start_matches('-'))
            .collect::<Vec<_>>()
            .join(" or ")
    };
    match (error.kind(), error.source()) {
        (_, Some(cause)) => cause.to_string(),
        (ErrorKind::MissingRequiredArgument, _) => {
            format!("it needs {}", keys(ContextKind::InvalidArg))
        }
        (ErrorKind::ArgumentConflict, _) => {
            format!(
                "{} cannot be used with {}; leave one out",
                keys(ContextKind::InvalidArg),
                keys(ContextKind::PriorArg)
            )
        }
        _ => in_one_line(error),
    }
}

/// `given` are the words after the subcommand.
fn missing(arguments: &[String], command: &Command, given: &[OsString], help: String) -> String {
    let names: Vec<_> = match given {
        // The parser has taken the command for the name.
        [.., separator, _] if separator == "--" && !arguments.concat().starts_with('-') => {
            vec!["NAME"]
        }
        _ => arguments.iter().map(|it| bare(it)).collect(),
    };
    let verb = if names.len() == 1 { "is" } else { "are" };
    let operands =
        given.iter().map(|word| word.to_string_lossy()).filter(|it| !it.starts_with('-'));
    let remedy = match (&operands.collect::<Vec<_>>()[..], command.get_overridden_usage()) {
        // flock(1) locks a descriptor when it is given a number and no command.
        ([only], _) if command.get_name() == "run" && only.parse::<u8>().is_ok() => {
            HOLD_ACROSS_STEPS.into()
        }
        (_, Some(usage)) => format!("write '{usage}'"),
        (_, None) => help,
    };
    format!("{} {verb} missing; {remedy}", names.join(" and "))
}

fn without_subcommand(error: &clap::Error) -> String {
    let word = context(error, ContextKind::InvalidSubcommand).concat();
    let order = "a subcommand comes first, as in 'tenure run NAME -- COMMAND'";
    match (error.kind(), context(error, ContextKind::InvalidArg).first()) {
        (ErrorKind::InvalidSubcommand, _) => {
            let similar = match word.as_str() {
                "list" | "ls" | "show" => Some("status".into()),
                "lock" => Some("acquire".into()),
                "unlock" => Some("release".into()),
                _ => context(error, ContextKind::SuggestedSubcommand).pop(),
            };
            let otherwise = if word.contains('/') { order } else { "'tenure --help' lists them" };
            let remedy = similar.map_or(otherwise.into(), |it| format!("did you mean '{it}'?"));
            format!("there is no subcommand '{word}'; {remedy}")
        }
        (ErrorKind::UnknownArgument, Some(word)) => format!("{word} is out of place; {order}"),
        _ => format!("{}; {order}", in_one_line(error)),
    }
}

/// What to do in place of an option of flock(1) that has no meaning here.
fn flock_habit(option: &str) -> Option<&'static str> {
    match option {
        "-o" | "--close" => {
            Some("leave it out, since what a finished job leaves running holds nothing")
        }
        "-F" | "--no-fork" => Some("leave it out, since tenure passes signals on to the job"),
        "-u" | "--unlock" => Some(HOLD_ACROSS_STEPS),
        _ => None,
    }
}

pub fn context(error: &clap::Error, kind: ContextKind) -> Vec<String> {
    match error.get(kind) {
        Some(ContextValue::String(one)) => vec![one.clone()],
        Some(ContextValue::Strings(several)) => several.clone(),
        _ => Vec::new(),
    }
}

/// `--wait` of `--wait[=<D>]`, and `NAME` of `<NAME>`.
fn bare(argument: &str) -> &str {
    argument.split([' ', '[', ']', '<', '>']).find(|part| !part.is_empty()).unwrap_or(argument)
}

/// The parser's own words, up to its first tip.
fn in_one_line(error: &clap::Error) -> String {
    let text = error.to_string();
    let cause = text.trim_start_matches("error: ").lines().map(str::trim);
    cause.take_while(|line| !line.is_empty()).collect::<Vec<_>>().join(" ")
}

/// The job's command, given that the parser took the last `parsed` of `words` for it.
///
/// The `--` may be left out, so a slip could otherwise run the wrong word as the program.
pub fn command_in(words: &[OsString], parsed: usize) -> Result<&[OsString], String> {
    let (before, command) = words.split_at(words.len().saturating_sub(parsed));
    let Some(first) = command.first() else { return Ok(command) };
    match before {
        [.., last] if last == "--" => return Ok(command),
        // The name came after a `--`, which only one that starts with a dash has to.
        [.., separator, name] if separator == "--" => {
            return match command {
                [again, command @ ..] if again == "--" && !command.is_empty() => Ok(command),
                _ if name.as_encoded_bytes().starts_with(b"-") => Ok(command),
                _ => Err(format!("NAME is missing; put it before '-- {}'", name.display())),
            };
        }
        _ => {}
    }
    let is_duration =
        |word: &OsString| word.to_str().is_some_and(|word| tenure::parse_duration(word).is_ok());
    let has_separator = command.iter().any(|word| word == "--");
    let mut pairs = words.windows(2).take(before.len());
    match pairs.find(|pair| {
        pair[0] == "--wait" && is_duration(&pair[1]) && (has_separator || pair[1] == *first)
    }) {
        Some(pair) => Err(format!(
            "--wait takes its limit after an equals sign; write --wait={}",
            pair[1].display()
        )),
        None if has_separator => Err(format!(
            "unexpected '{}' before --; put -- before the whole command, and quote a name that has spaces",
            first.display()
        )),
        None => Ok(command),
    }
}
