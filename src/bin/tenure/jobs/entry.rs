//! One job of a file: its keys as the words of a `tenure run`, and when that has something to do.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Error, Result, anyhow, bail};
use clap::{ArgAction, Args, FromArgMatches, ValueHint};
use tenure::command_support::{owes_alert, strict_shell, usual_period};
use tenure::job::{Job, RunOnly};
use tenure::{Lease, Request, Schedule, Store, Task};
use toml::de::DeValue;

use super::child::Starter;
use super::file::check_unicode;
use crate::commands::run::TaskOptions;
use crate::misuse;
use crate::options::{Apply, NO_WAIT, RetryAfter};

/// How long a job that has failed is left alone, unless its period is shorter.
const RETRY_AFTER: Duration = Duration::from_secs(600);
/// The keys that are not options of `run`.
const OWN_KEYS: [&str; 5] = ["command", "dir", "env", "zone", "shell"];

/// A key of a job or of the defaults, and where in the file it is.
#[derive(Clone, Copy)]
pub struct Setting<'a> {
    pub key: &'a str,
    pub value: &'a DeValue<'a>,
    pub offset: usize,
}

pub struct Entry {
    pub lease: Lease,
    /// Where in the file its `after` is.
    pub after_offset: usize,
    pub period: Option<Duration>,
    parsed: TaskOptions<NO_WAIT>,
    job: Job<RunOnly>,
    task: Task,
    options: Vec<String>,
    command: Vec<OsString>,
    dir: PathBuf,
    env: BTreeMap<String, OsString>,
}

/// What all the jobs of a file are made with.
pub struct Reader {
    definition: clap::Command,
    folder: PathBuf,
    shell: Option<Vec<OsString>>,
    /// By what a job's `store` says. The file's own is under `None`.
    stores: BTreeMap<Option<PathBuf>, Store>,
}

fn text(value: &DeValue<'_>) -> Result<String> {
    Ok(match value {
        DeValue::String(text) if text.contains('\0') => {
            bail!("it has a NUL, which no program can be given")
        }
        DeValue::String(text) => {
            check_unicode(text).map(|()| text.to_string()).map_err(Error::msg)?
        }
        DeValue::Integer(number) => {
            i128::from_str_radix(number.as_str(), number.radix())?.to_string()
        }
        DeValue::Float(number) => number.as_str().into(),
        DeValue::Boolean(flag) => flag.to_string(),
        other => bail!("it takes text or a number, and not this {}", other.type_str()),
    })
}

fn words(value: &DeValue<'_>) -> Result<Vec<OsString>> {
    let list = value.as_array().filter(|list| !list.is_empty());
    let list =
        list.ok_or_else(|| anyhow!(r#"give a list with the program first, such as ["sh", "-c"]"#))?;
    list.iter().map(|word| text(word.get_ref()).map(Into::into)).collect()
}

/// A path, in which a `~` at the start stands for the home folder.
fn path(value: &DeValue<'_>) -> Result<String> {
    let path = text(value)?;
    let Ok(rest) = Path::new(&path).strip_prefix("~") else { return Ok(path) };
    let home = std::env::home_dir().context("there is no home folder")?;
    home.join(rest).to_str().map(Into::into).context("the home folder's name is not Unicode")
}

impl Reader {
    pub fn new(folder: PathBuf, store: Store) -> Self {
        let definition =
            TaskOptions::<NO_WAIT>::augment_args(clap::Command::new("run").disable_help_flag(true));
        Self { definition, folder, shell: None, stores: [(None, store)].into() }
    }

    /// Adds the options that a key stands for.
    fn add_options(
        &self,
        Setting { key, value, .. }: Setting<'_>,
        options: &mut Vec<String>,
    ) -> Result<()> {
        let mut known = self.definition.get_arguments().filter(|it| !it.is_hide_set());
        let Some(option) = known.find(|it| it.get_long() == Some(key)) else {
            if value.is_table() {
                bail!(
                    r#"there is no such table; put a name with a dot in quotes, as in [jobs."a.b"]"#
                );
            }
            bail!(self.unknown(key))
        };
        let is_flag = matches!(option.get_action(), ArgAction::SetTrue);
        let read = if option.get_value_hint() == ValueHint::AnyPath { path } else { text };
        match value {
            DeValue::Boolean(false) => {}
            DeValue::Boolean(true) if is_flag || option.is_require_equals_set() => {
                options.push(format!("--{key}"))
            }
            _ if is_flag => bail!("write true or false"),
            DeValue::Boolean(true) => bail!("it takes a value, or false to drop the default"),
            DeValue::Array(list) if matches!(option.get_action(), ArgAction::Append) => {
                for item in list {
                    options.push(format!("--{key}={}", read(item.get_ref())?));
                }
            }
            value => options.push(format!("--{key}={}", read(value)?)),
        }
        Ok(())
    }

    fn unknown(&self, key: &str) -> String {
        let tidied = key.trim_start_matches('-').replace('_', "-").to_lowercase();
        let parsed = self.definition.clone().try_get_matches_from(["run", &format!("--{tidied}x")]);
        let similar = parsed.err().and_then(|error| {
            misuse::context(&error, clap::error::ContextKind::SuggestedArg).pop()
        });
        let meant = match tidied.as_str() {
            "timeout" => Some("ttl"),
            "schedule" | "cron" => Some("every"),
            _ => similar
                .as_deref()
                .map(|option| option.trim_start_matches('-'))
                .filter(|it| it.get(..1) == tidied.get(..1)),
        };
        let all =
            format!("the keys are the long options of 'tenure run', and {}", OWN_KEYS.join(", "));
        format!("there is no such key; {}", meant.map_or(all, |key| format!("did you mean {key}?")))
    }

    /// Makes the job `name`. Of two `settings` with one key, the later counts.
    pub fn entry(&mut self, name: &str, settings: &[Setting<'_>]) -> Result<Entry> {
        let last = |key| settings.iter().rfind(|it| it.key == key);
        let (mut options, mut env) = (Vec::new(), BTreeMap::new());
        for setting in settings {
            if setting.key == "env" {
                let table = setting
                    .value
                    .as_table()
                    .ok_or_else(|| anyhow!(r#"write it as {{ NAME = "value" }}"#))?;
                for (name, value) in table {
                    if name.get_ref().is_empty() || name.get_ref().contains(['=', '\0']) {
                        bail!("{:?} cannot be the name of a variable", name.get_ref());
                    }
                    env.insert(name.get_ref().to_string(), OsString::from(text(value.get_ref())?));
                }
            } else if !OWN_KEYS.contains(&setting.key)
                && last(setting.key).is_some_and(|it| it.offset == setting.offset)
            {
                self.add_options(*setting, &mut options)?;
            }
        }
        let dir = last("dir").map(|it| path(it.value)).transpose()?;
        let dir = self.folder.join(dir.unwrap_or_default());
        let zone = last("zone").map(|it| text(it.value)).transpose()?;
        env.extend(zone.map(|zone| ("CRON_TZ".into(), zone.into())));
        let shell = last("shell").map(|it| words(it.value)).transpose()?;
        let command = match last("command").ok_or_else(|| anyhow!("it has no command"))?.value {
            DeValue::String(line) if line.trim().is_empty() => bail!("it is empty"),
            line @ DeValue::String(_) => {
                let shell =
                    shell.unwrap_or_else(|| self.shell.get_or_insert_with(strict_shell).clone());
                [shell, vec![text(line)?.into()]].concat()
            }
            list => words(list)?,
        };
        if last("log").is_none() {
            options.push("--log".into());
        }
        let mut parsed = self.parse(name, &options)?;
        let period = parsed.schedule.every.and_then(usual_period);
        if last("retry-after").is_none() {
            let (retry_after, value) = if period.is_some_and(|period| period < RETRY_AFTER) {
                (RetryAfter::Next, "next".into())
            } else {
                (RetryAfter::Pause(RETRY_AFTER), RETRY_AFTER.as_secs().to_string())
            };
            parsed.job.retry_after = Some(retry_after);
            options.push(format!("--retry-after={value}"));
        }
        // It goes in the environment, since a URL may hold a password.
        options.retain(|option| !option.starts_with("--store="));
        let named =
            parsed.common.store.store.take().or_else(|| env.get("TENURE_STORE").map(Into::into));
        let store = self.store(named, &dir)?;
        let lease = store.lease(name)?;
        parsed.makes = parsed.makes.map(|path| dir.join(path));
        let cron_zone = env.get("CRON_TZ").cloned().or_else(|| std::env::var_os("CRON_TZ"));
        let own_zone = cron_zone
            .filter(|zone| !zone.is_empty())
            .or_else(|| env.get("TZ").cloned())
            .and_then(|zone| zone.into_string().ok());
        let (job, task) =
            parsed.build(&lease, Request::task, Schedule::new().apply(own_zone, Schedule::zone))?;
        job.check(task.clone())?;
        env.insert("TENURE_STORE".into(), store.address().into());
        let after_offset = last("after").map_or(0, |it| it.offset);
        Ok(Entry { lease, after_offset, period, parsed, job, task, options, command, dir, env })
    }

    fn parse(&mut self, name: &str, options: &[String]) -> Result<TaskOptions<NO_WAIT>> {
        let words = ["run"]
            .into_iter()
            .chain(options.iter().map(String::as_str))
            .chain(["--", name, "COMMAND"]);
        let matches = self.definition.try_get_matches_from_mut(words);
        matches
            .and_then(|mut it| TaskOptions::from_arg_matches_mut(&mut it))
            .map_err(|error| anyhow!(misuse::of_keys(&error)))
    }

    fn store(&mut self, named: Option<PathBuf>, dir: &Path) -> Result<Store> {
        let named =
            named.map(|it| if it.to_string_lossy().contains("://") { it } else { dir.join(it) });
        if let Some(location) = &named
            && !self.stores.contains_key(&named)
        {
            self.stores.insert(named.clone(), Store::open(location)?);
        }
        Ok(self.stores[&named].clone())
    }
}

impl Entry {
    pub fn name(&self) -> &str {
        self.lease.name()
    }

    pub fn after(&self) -> &[String] {
        &self.parsed.schedule.after
    }

    /// Whether its lease keeps a schedule.
    pub fn is_scheduled(&self) -> bool {
        self.parsed.schedule.every.is_some()
            || self.parsed.schedule.key.is_some()
            || !self.after().is_empty()
    }

    /// How long it is until it is due, if time alone will bring that.
    pub fn time_until_due(&self) -> tenure::Result<Option<Duration>> {
        if self.is_scheduled() || self.parsed.makes.is_some() || self.parsed.unless.is_some() {
            self.job.time_until_due(self.task.clone())
        } else {
            Ok(None)
        }
    }

    /// Whether it fails the health check, and no call is waiting for it already.
    pub fn is_unwell(&self) -> bool {
        self.lease.status().is_ok_and(|it| !it.problems.is_empty() && it.waiters.is_empty())
    }

    /// The call that runs it if it is due. `tenure` is this program.
    pub fn call(&self, tenure: &Path, starter: Starter) -> Command {
        let mut call =
            self.run(tenure, self.options.iter().map(String::as_str).chain([starter.as_option()]));
        call.stdin(Stdio::null());
        call
    }

    /// The call that runs it now, and shows its output.
    pub fn by_hand(&self, tenure: &Path) -> Command {
        self.run(
            tenure,
            self.options.iter().map(String::as_str).filter(|it| *it != "--log").chain(["--force"]),
        )
    }

    /// The call that delivers an alert and runs nothing, if one is owed.
    pub fn alert(&self, tenure: &Path) -> tenure::Result<Option<Command>> {
        let Some(notifier) = &self.parsed.results.notify else { return Ok(None) };
        Ok(owes_alert(&self.lease)?.then(|| {
            let mut call = self.in_its_place(tenure);
            if !self.dir.is_dir() {
                call.current_dir(".");
            }
            let notify = [OsString::from("--notify"), notifier.clone()].join("=".as_ref());
            call.args(["status", "-q"]).arg(notify).args(["--", self.name()]).stdin(Stdio::null());
            call
        }))
    }

    pub fn cannot_start(&self) -> String {
        format!("cannot start '{}' in its dir, {}", self.name(), self.dir.display())
    }

    fn run<'a>(&self, tenure: &Path, options: impl Iterator<Item = &'a str>) -> Command {
        let mut call = self.in_its_place(tenure);
        call.arg("run").args(options).args(["--", self.name(), "--"]).args(&self.command);
        call
    }

    fn in_its_place(&self, tenure: &Path) -> Command {
        let mut call = Command::new(tenure);
        call.current_dir(&self.dir).envs(&self.env);
        call
    }
}
