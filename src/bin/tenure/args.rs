//! Turns parsed options into the library's types.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::ArgMatches;
use tenure::job::Job;
use tenure::{Detached, Lease, NoticeKind, Request, Store};

use crate::{Failure, misuse, output};

/// How long `once` and `refresh` wait unless told otherwise.
pub const DEFAULT_WAIT: Duration = Duration::from_secs(600);

pub struct Args {
    matches: ArgMatches,
    words: Vec<OsString>,
}

impl Args {
    pub fn new(matches: ArgMatches, words: Vec<OsString>) -> Self {
        Self { matches, words }
    }

    /// An option's value. One that this subcommand does not have is not given.
    pub fn get<T: Clone + Send + Sync + 'static>(&self, name: &str) -> Option<T> {
        self.all(name).next().cloned()
    }

    fn all<T: Clone + Send + Sync + 'static>(&self, name: &str) -> impl Iterator<Item = &T> {
        self.matches.try_get_many(name).ok().flatten().into_iter().flatten()
    }

    pub fn flag(&self, name: &str) -> bool {
        self.get(name) == Some(true)
    }

    /// Passes each value given for an option to a builder's method.
    pub fn apply<B, T: Clone + Send + Sync + 'static>(
        &self,
        builder: B,
        name: &str,
        method: impl Fn(B, T) -> B,
    ) -> B {
        self.all(name).cloned().fold(builder, method)
    }

    /// Calls a builder's method if a flag is given.
    pub fn apply_if<B>(&self, builder: B, name: &str, method: impl Fn(B) -> B) -> B {
        if self.flag(name) { method(builder) } else { builder }
    }

    pub fn store(&self) -> Result<Store, Failure> {
        let store = self.get::<PathBuf>("store").map_or_else(Store::open_default, Store::open)?;
        let least = match (self.flag("verbose"), self.flag("quiet")) {
            (true, _) => NoticeKind::Decision,
            (_, true) => NoticeKind::Warning,
            _ => NoticeKind::Waiting,
        };
        Ok(store.observe(move |notice| {
            if notice.kind() >= least {
                output::say(notice);
            }
        }))
    }

    pub fn name(&self) -> Option<OsString> {
        self.get("name")
    }

    pub fn lease(&self) -> Result<Lease, Failure> {
        self.lease_named(self.name().unwrap_or_default())
    }

    pub fn lease_named(&self, name: OsString) -> Result<Lease, Failure> {
        let name = name.into_string().map_err(|name| {
            Failure::Other(format!("the lease name {name:?} is not UTF-8; use one that is"))
        })?;
        Ok(self.store()?.lease(&name)?)
    }

    /// The request that the options describe. With no option about waiting, it waits for `wait`.
    pub fn request(&self, wait: Duration) -> Result<Request, Failure> {
        let request = self.lease()?.request();
        let request = match self.get("wait").or(self.get("timeout")) {
            _ if self.flag("steal") => request.steal(),
            _ if self.flag("no-wait") => request.no_wait(),
            Some(limit) => request.timeout(limit),
            None if self.matches.contains_id("wait") => request,
            None => request.timeout(wait),
        };
        let request = self.apply_if(request, "shared", Request::shared);
        let request = self.apply(request, "slots", Request::slots);
        let request = self.apply(request, "ttl", Request::ttl);
        let request = self.apply(request, "priority", Request::priority);
        let request = self.apply(request, "label", |request, label: String| request.label(label));
        let request = self.apply(request, "also", |request, name: String| request.also(name));
        Ok(self.apply(request, "flock", |request, file: PathBuf| request.flock(file)))
    }

    pub fn job(&self) -> Result<Job, Failure> {
        let command: Vec<OsString> = match self.get::<OsString>("shell") {
            Some(script) => vec!["/bin/sh".into(), "-c".into(), script],
            None => {
                let parsed = self.all::<OsString>("command").count();
                misuse::command_in(&self.words, parsed).map_err(Failure::Other)?.to_vec()
            }
        };
        let mut command = command.into_iter();
        let job = Job::new(command.next().unwrap_or_default()).args(command);
        let job = self.apply(job, "grace", Job::grace);
        Ok(self.apply(job, "unless", |job, test: OsString| job.unless(test)))
    }

    /// The claim that `--id` and `--fence` pick out.
    pub fn claim(&self, lease: &Lease) -> Result<Option<Detached>, Failure> {
        Ok(self
            .get::<String>("id")
            .map(|id| lease.detached(&id))
            .transpose()?
            .map(|claim| self.apply(claim, "fence", Detached::fence)))
    }
}
