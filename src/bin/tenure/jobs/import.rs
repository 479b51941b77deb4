//! Turning a user's crontab into a file of jobs that behaves the same.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::fs::File;
use std::path::Path;

use anyhow::{Context, Result};
use tenure::{Every, printable};
use toml::Value;

use super::file::{check_unicode, read_text};
use crate::output;

/// What has each job behave as it does under cron.
const AS_CRON: &str = r#"[defaults]
# As in cron, output is passed on, and a failure waits for the job's next time. A job's `within` keeps
# a time that was missed from being made up. Add a `ttl` or a `notify` to hear of a job that hangs.
log = false
retry-after = "next"
"#;
/// The variables that only tell cron how to send mail.
const FOR_MAIL: [&str; 4] = ["MAILTO", "MAILFROM", "CONTENT_TYPE", "CONTENT_TRANSFER_ENCODING"];
/// Commands that only prepare for the one that follows.
const PREAMBLES: &str = ". [ [[ cd command export sleep source test";
/// Programs that say less of a job than what they run does.
const WRAPPERS: &str = "bash chronic cronic env exec flock ionice nice node nohup perl php python python3 ruby sh sudo time timeout";

/// A job's keys, or those that a crontab's variables have given so far.
#[derive(Clone, Default)]
struct Keys {
    own: BTreeMap<&'static str, Value>,
    env: BTreeMap<String, String>,
}

#[derive(Default)]
struct Import {
    keys: Keys,
    /// The keys as they were at the first job.
    defaults: Option<Keys>,
    /// How many jobs have had each name.
    names: BTreeMap<String, usize>,
    /// What comes before the first variable or job, and all that follows.
    heading: String,
    body: String,
    warnings: Vec<String>,
}

pub fn run(crontab: Option<&Path>) -> Result<u32> {
    let text = match crontab.filter(|path| path.as_os_str() != "-") {
        Some(path) => File::open(path)
            .map_err(Into::into)
            .and_then(read_text)
            .with_context(|| format!("cannot read {}", path.display()))?,
        None => read_text(std::io::stdin()).context("cannot read the crontab")?,
    };
    let (file, warnings) = convert(&text);
    warnings.iter().for_each(output::say);
    output::deliver(file.as_bytes()).map(|()| 0)
}

/// Also returns what could not be carried over.
pub fn convert(crontab: &str) -> (String, Vec<String>) {
    let mut import = Import::default();
    import.set("SHELL", "/bin/sh");
    import.keys.env.clear();
    if let Some(home) = std::env::home_dir().as_deref().and_then(Path::to_str) {
        import.keys.own.insert("dir", home.into());
    }
    for (line, number) in crontab.lines().map(str::trim_start).zip(1..) {
        let carried = match line.chars().next() {
            None | Some('#') => {
                import.comment(line);
                Ok(())
            }
            Some('0'..='9' | '*' | '@' | '-' | '~') => {
                import.add_job(line.trim_start_matches('-'), number)
            }
            Some(_) => import.add_variable(line, number),
        };
        if let Err(fault) = carried {
            import.comment(&format!("# Not carried over: {line}"));
            import.warnings.push(format!("line {number} is not carried over: {fault}"));
        }
    }
    let defaults = import.defaults.unwrap_or(import.keys).besides(&Keys::default());
    let file =
        format!("{}\n\n{AS_CRON}{defaults}\n{}", import.heading.trim(), import.body.trim_start());
    (file.trim().to_owned() + "\n", import.warnings)
}

impl Import {
    fn comment(&mut self, line: &str) {
        if !(line.is_empty() && self.body.ends_with("\n\n")) {
            _ = writeln!(self.body, "{}", printable(&line.replace('\t', " ")));
        }
        if line.is_empty() && self.defaults.is_none() {
            self.heading += &std::mem::take(&mut self.body);
        }
    }

    fn add_variable(&mut self, line: &str, number: usize) -> Result<(), String> {
        check_unicode(line)?;
        let (name, value) = line.split_once('=').ok_or("it is neither a job nor a variable")?;
        let (name, value) = (unquoted(name), unquoted(value));
        if FOR_MAIL.contains(&name) {
            return Err(format!(
                "tenure sends no mail, so set {name} in the crontab that runs the tick, or use notify"
            ));
        } else if name.is_empty() || name.contains(char::is_whitespace) || line.contains('\0') {
            return Err("it is neither a job nor a variable".into());
        }
        if name == "CRON_TZ" {
            self.warnings.push(format!("line {number} sets the zone, as in cronie; Debian's cron ignores it, so check which you want"));
        }
        self.set(name, value);
        Ok(())
    }

    fn set(&mut self, name: &str, value: &str) {
        let Keys { own, env } = &mut self.keys;
        let machines = || jiff::tz::TimeZone::system().iana_name().unwrap_or("UTC").to_owned();
        match name {
            "SHELL" => own.insert("shell", vec![value, "-c"].into()),
            "HOME" => own.insert("dir", value.into()),
            "CRON_TZ" if value.is_empty() => own.insert("zone", machines().into()),
            "CRON_TZ" => own.insert("zone", value.into()),
            // cron hands it to the job, and keeps to the machine's zone itself.
            "TZ" if !own.contains_key("zone") => own.insert("zone", machines().into()),
            "RANDOM_DELAY" => own.insert("splay", format!("{value}m").into()),
            _ => None,
        };
        if !["CRON_TZ", "RANDOM_DELAY"].contains(&name) {
            env.insert(name.into(), value.into());
        }
    }

    fn add_job(&mut self, line: &str, number: usize) -> Result<(), String> {
        check_unicode(line)?;
        let (mut fields, mut rest) = (Vec::new(), line);
        while fields.len() < if line.starts_with('@') { 1 } else { 5 } {
            let (field, after) = rest
                .split_once([' ', '\t'])
                .ok_or("a job has five fields or an @ word, and then a command")?;
            fields.push(field);
            rest = after.trim_start();
        }
        let (every, mut keys) = (fields.join(" "), self.keys.clone());
        match every.parse::<Every>().map_err(|error| error.to_string())? {
            _ if rest.is_empty() || rest.contains('\0') => {
                return Err("it has no command that can be run".into());
            }
            _ if rest.contains("tenure jobs tick") => {
                return Err("it is a tick, which stays in the crontab".into());
            }
            Every::Boot => self.warnings.push(format!(
                "line {number} will also run at the first tick, as if the machine had just started"
            )),
            _ => _ = keys.own.insert("within", "1m".into()),
        }
        // In cronie this mails the output only of a failure.
        if let Some(command) = rest.strip_prefix("-n ") {
            keys.own.insert("log", true.into());
            rest = command;
        }
        if rest.split_whitespace().next() == Some("root") {
            self.warnings.push(format!("line {number} starts with root; if that is a user, as in /etc/crontab, take it out of the command"));
        }
        if rest.contains(r"\\") {
            self.warnings.push(format!("line {number} has two backslashes, which are kept, as in cronie; Debian's cron makes one of them"));
        }
        let name = self.unique(name_for(rest));
        let own = keys.besides(self.defaults.get_or_insert_with(|| self.keys.clone()));
        let [every, command] = [every, without_percents(rest)].map(Value::from);
        _ = writeln!(self.body, "[jobs.{name}]\nevery = {every}\ncommand = {command}\n{own}");
        Ok(())
    }

    fn unique(&mut self, name: String) -> String {
        let count = self.names.entry(name.clone()).or_default();
        *count += 1;
        match *count {
            1 => name,
            count => self.unique(format!("{name}-{count}")),
        }
    }
}

impl Keys {
    /// The lines for those that the `defaults` do not give.
    fn besides(&self, defaults: &Self) -> String {
        let own = self.own.iter().filter(|(key, value)| defaults.own.get(*key) != Some(value));
        let env = self.env.iter().filter(|(name, value)| defaults.env.get(*name) != Some(value));
        let env: toml::Table =
            env.map(|(name, value)| (name.clone(), value.as_str().into())).collect();
        let env = (!env.is_empty()).then(|| Value::from(env));
        own.map(|(key, value)| (*key, value))
            .chain(env.iter().map(|env| ("env", env)))
            .map(|(key, value)| format!("{key} = {value}\n"))
            .collect()
    }
}

fn unquoted(text: &str) -> &str {
    let text = text.trim();
    ['"', '\'']
        .into_iter()
        .find_map(|quote| text.strip_prefix(quote)?.strip_suffix(quote))
        .unwrap_or(text)
}

/// To cron, a `%` with no backslash ends a line, and the lines after the first are the command's input.
fn without_percents(text: &str) -> String {
    let (mut lines, mut characters) = (vec![String::new()], text.chars());
    while let (Some(character), Some(line)) = (characters.next(), lines.last_mut()) {
        match (character, if character == '\\' { characters.next() } else { None }) {
            ('%', _) => lines.push(String::new()),
            (_, Some('%')) => line.push('%'),
            (_, escaped) => line.extend([character].into_iter().chain(escaped)),
        }
    }
    let command = lines.remove(0);
    lines.pop_if(|last| last.is_empty());
    if lines.is_empty() {
        return command;
    }
    let input: Vec<_> =
        lines.iter().map(|line| format!("'{}'", line.replace('\'', r"'\''"))).collect();
    // On a line of its own, so that a comment at the command's end hides nothing.
    format!("printf '%s\\n' {} | (\n{command}\n)", input.join(" "))
}

/// The name of the first program that does the work, without its folder or its ending.
fn name_for(command: &str) -> String {
    let stem = |word: &str| {
        Path::new(word.trim_matches(['"', '\'', '(', ')', '{', '}']))
            .file_stem()
            .map_or(word.to_owned(), |it| it.to_string_lossy().into())
    };
    let is_among = |names: &str, word: &str| names.split(' ').any(|name| name == word);
    let is_telling = |word: &&str| {
        word.contains(|it: char| it.is_ascii_alphabetic())
            && !word.starts_with(|it: char| it.is_ascii_digit() || "-<>".contains(it))
            && !stem(word).starts_with('$')
            && !word.contains('=')
            && !word.ends_with(".lock")
            && !is_among(WRAPPERS, &stem(word))
    };
    let command = command.replace(r"\%", "");
    let steps = command
        .split([';', '&', '|', '%'])
        .map(|step| step.trim_start_matches([' ', '\t', '(', '{', '!']).split_whitespace());
    let mut steps =
        steps.filter(|words| words.clone().next().is_some_and(|first| !is_among(PREAMBLES, first)));
    let name = steps.find_map(|mut words| words.find(is_telling)).map_or("job".into(), stem);
    name.chars()
        .take(60)
        .map(|it| if it.is_ascii_alphanumeric() || it == '_' { it } else { '-' })
        .collect()
}
