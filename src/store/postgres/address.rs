//! A `postgres://` URL, and how to show it without its password.

use std::path::PathBuf;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use postgres::Config;
use postgres::config::{Host, SslMode};
use uuid::Uuid;

use super::tls::{Checks, Tls};
use crate::error::{Error, Result};
use crate::store::default_path;

const CONNECT_TIME: Duration = Duration::from_secs(3);

/// How long a connection may go unanswered before the kernel gives it up.
const SILENCE: Duration = Duration::from_secs(10);

/// The parameters that the `postgres` crate does not take, with libpq's variable for each.
const OWN_PARAMETERS: [(&str, Option<&str>); 6] = [
    ("sslmode", Some("PGSSLMODE")),
    ("sslrootcert", Some("PGSSLROOTCERT")),
    ("sslcert", Some("PGSSLCERT")),
    ("sslkey", Some("PGSSLKEY")),
    ("danger_accept_any_certificate", None),
    ("spool", None),
];

pub(super) struct Address {
    /// As it was given, so perhaps with a password.
    pub url: String,
    pub shown: String,
    pub config: Config,
    pub tls: Tls,
    spool: Option<PathBuf>,
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

impl Address {
    /// No error quotes any part of the URL, since in a malformed one any part may be the password.
    pub fn parse(url: &str) -> Result<Self> {
        let refuse =
            |fault: &str| Error::invalid(format_args!("the store's postgres:// URL {fault}"));
        let rest = url.split_once("://").map_or(url, |(_, rest)| rest);
        let (credentials, place) = rest.split_at(rest.find('@').map_or(0, |at| at + 1));
        let user = credentials.split(':').next().unwrap_or_default();
        if place.contains('@') || user.contains(['/', '?']) || credentials.contains("password=") {
            return Err(refuse("has an @ that does not come before the host; write it as %40"));
        }
        let (place, query) = place.split_once('?').unwrap_or((place, ""));
        if place.contains(['=', '&']) {
            return Err(refuse("has a parameter before its ?; write any @ in a parameter as %40"));
        }
        let mut own = OWN_PARAMETERS.map(|(_, name)| name.and_then(variable));
        let mut others = Vec::new();
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
            match OWN_PARAMETERS.iter().position(|(name, _)| *name == key) {
                Some(index) => {
                    own[index] = Some(percent_decode_str(value).decode_utf8_lossy().into_owned())
                }
                None => others.push(pair),
            }
        }
        let [mode, roots, certificate, key, accept_any, spool] = own;
        let mut config: Config = format!("postgres://{credentials}{place}?{}", others.join("&")).parse().map_err(|_| {
            refuse("has a bad port or an unknown parameter; write it as postgres://USER@HOST:PORT/DATABASE?sslmode=MODE")
        })?;
        let (ssl_mode, checks) = match mode.as_deref() {
            Some("disable") => (SslMode::Disable, Checks::All),
            None | Some("allow" | "prefer") => (SslMode::Prefer, Checks::All),
            Some("require" | "verify-full") => (SslMode::Require, Checks::All),
            Some("verify-ca") => (SslMode::Require, Checks::Issuer),
            Some(_) => {
                return Err(refuse(
                    "has an unknown sslmode; use disable, prefer, require, verify-ca or verify-full",
                ));
            }
        };
        let checks = match accept_any.as_deref() {
            None | Some("false") => checks,
            Some("true") if mode.is_none_or(|mode| !mode.starts_with("verify")) => Checks::None,
            Some(_) => {
                return Err(refuse(
                    "may set danger_accept_any_certificate only to true, and not with sslmode=verify-…",
                ));
            }
        };
        let tls = Tls::new(checks, roots, certificate.zip(key))?;
        fill_in(config.ssl_mode(ssl_mode));
        Ok(Self {
            url: url.to_owned(),
            shown: show(&config),
            config,
            tls,
            spool: spool.map(PathBuf::from),
        })
    }

    /// The local folder where a new value stays until the server has it.
    pub fn spool(&self) -> Result<PathBuf> {
        // Two stores in one database differ only in the options that pick their schema.
        let identity = format!("{} {:?}", self.shown, self.config.get_options());
        let own = || {
            Ok(default_path()?.join(format!(
                "spool-{}",
                Uuid::new_v5(&Uuid::nil(), identity.as_bytes()).simple()
            )))
        };
        self.spool.clone().map_or_else(own, Ok)
    }
}

/// Supplies what the URL leaves out.
fn fill_in(config: &mut Config) {
    if config.get_hosts().is_empty() && config.get_hostaddrs().is_empty() {
        config.host(&variable("PGHOST").unwrap_or_else(|| "/var/run/postgresql".into()));
    }
    if let (None, Some(user)) = (config.get_user(), variable("PGUSER")) {
        config.user(&user);
    }
    if let (None, Some(password)) = (config.get_password(), std::env::var_os("PGPASSWORD")) {
        config.password(password.as_encoded_bytes());
    }
    if config.get_connect_timeout().is_none() {
        config.connect_timeout(CONNECT_TIME);
    }
    if config.get_tcp_user_timeout().is_none() {
        config.tcp_user_timeout(SILENCE).keepalives_idle(SILENCE);
    }
    if config.get_application_name().is_none() {
        config.application_name("tenure");
    }
}

fn show(config: &Config) -> String {
    let names = config.get_hosts().iter().map(|host| match host {
        Host::Tcp(name) if name.contains(':') => format!("[{name}]"),
        Host::Tcp(name) => name.clone(),
        Host::Unix(folder) => folder.display().to_string().replace('/', "%2F"),
    });
    let addresses = config
        .get_hostaddrs()
        .iter()
        .map(ToString::to_string)
        .filter(|_| config.get_hosts().is_empty());
    let ports = config.get_ports().iter().cycle().chain([5432].iter().cycle());
    let hosts: Vec<_> =
        names.chain(addresses).zip(ports).map(|(host, port)| format!("{host}:{port}")).collect();
    let user = config.get_user().map_or(String::new(), |user| format!("{user}@"));
    format!("postgres://{user}{}/{}", hosts.join(","), config.get_dbname().unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shows_all_but_the_password() {
        let urls = [
            ("postgres://ann:hunter2@db/jobs", "postgres://ann@db:5432/jobs"),
            (
                "postgresql://ann:hun/ter2?@db:1,[::1]:2/jobs?sslmode=verify-ca",
                "postgres://ann@db:1,[::1]:2/jobs",
            ),
            ("postgres://db/jobs?password=hunter2&user=ann", "postgres://ann@db:5432/jobs"),
            ("postgres://ann@/jobs?host=%2Frun", "postgres://ann@%2Frun:5432/jobs"),
        ];
        for (url, shown) in urls {
            assert_eq!(Address::parse(url).unwrap().shown, shown);
        }
    }

    #[test]
    fn a_malformed_url_is_refused_without_being_quoted() {
        let urls = [
            "postgres://ann:x@hunter2@db/jobs",
            "postgres://ann:hunter2",
            "postgres://db:1/jobs?user=ann@srv&password=hunter2",
            "postgres://ann@db/jobs&password=hunter2",
            "postgres://db/jobs?password=hunter2@x",
            "postgres://db:1/jobs?password=x@hunter2",
            "postgres://db/jobs?password=x&hunter2=y",
            "postgres://db/jobs?sslmode=hunter2",
        ];
        for url in urls {
            let error = Address::parse(url).err().expect(url);
            assert!(!format!("{error} {error:?}").contains("hunter2"), "{error}");
        }
    }
}
