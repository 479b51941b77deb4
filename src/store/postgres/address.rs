//! Where the store is and how to reach it: the URL, with libpq's variables for what it leaves out.

use std::fs::DirEntry;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tokio_postgres::Config;
use tokio_postgres::config::SslMode;
use tokio_postgres_rustls::MakeRustlsConnect;
use uuid::Uuid;

use super::parameters::{self, FOR_THE_DRIVER, Parameters, refuse};
use super::timeout::Timeout;
use super::{passfile, tls, url};
use crate::error::Result;
use crate::os::{self, default_store};

const DEFAULT_PORT: &str = "5432";

/// How the name of a default spool begins.
const SPOOL: &str = "spool-";

/// How long a connection may go unanswered before the kernel gives it up.
const SILENCE: Duration = Duration::from_secs(10);

pub(super) struct Address {
    /// As it was given, so perhaps with a password.
    pub url: String,
    pub shown: String,
    /// Never empty.
    pub servers: Vec<Server>,
    pub timeout: Timeout,
    /// Whether the URL itself picks the schema.
    pub names_schema: bool,
    /// A variable that picked the server, database or schema, and what the URL would say in its
    /// place. It may have been set for some other program, so no tables are created on its word.
    pub chosen_by: Option<(&'static str, &'static str)>,
    parameters: Parameters,
}

/// One of the URL's hosts.
pub(super) struct Server {
    pub config: Config,
    pub tls: MakeRustlsConnect,
    /// Why the password file was passed over.
    pub passfile_fault: Option<String>,
    shown: String,
}

fn sets_schema(parameters: &Parameters) -> bool {
    parameters.contains_key("schema")
        || parameters
            .get("options")
            .is_some_and(|options| options.to_lowercase().contains("search_path"))
}

fn list<'a>(parameters: &'a Parameters, name: &str) -> Vec<&'a str> {
    parameters.get(name).map_or(Vec::new(), |list| list.split(',').collect())
}

impl Address {
    pub fn parse(url: &str) -> Result<Self> {
        Self::resolve(url, |name| std::env::var(name).ok().filter(|value| !value.is_empty()))
    }

    fn resolve(url: &str, variable: impl Fn(&str) -> Option<String>) -> Result<Self> {
        let given = url::parse(url)?;
        let mut all = parameters::complete(&given, &variable)?;
        if let Some(addresses) = all.get("hostaddr").cloned()
            && (given.contains_key("hostaddr") && !given.contains_key("host")
                || !all.contains_key("host"))
        {
            all.insert("host", addresses);
        }
        let (hosts, ports) = (list(&all, "host"), list(&all, "port"));
        let (addresses, count) = (list(&all, "hostaddr"), hosts.len().max(1));
        if ![0, 1, count].contains(&ports.len()) || ![0, count].contains(&addresses.len()) {
            return Err(refuse("has a different number of hosts and of ports or addresses"));
        }
        let server = |index: usize| {
            let host = hosts.get(index).filter(|host| !host.is_empty()).unwrap_or(&os::LIBPQ_HOST);
            let port = ports.get(index).or(ports.first()).filter(|port| !port.is_empty());
            Server::new(&all, host, addresses.get(index).copied(), port.unwrap_or(&DEFAULT_PORT))
        };
        let servers = (0..count).map(server).collect::<Result<Vec<_>>>()?;
        let places: Vec<_> = servers.iter().map(|server| server.shown.as_str()).collect();
        let user = all.get("user").map_or(String::new(), |user| format!("{user}@"));
        let database = all.get("dbname").map_or("", String::as_str);
        Ok(Self {
            url: url.to_owned(),
            shown: format!("postgres://{user}{}/{database}", places.join(",")),
            servers,
            timeout: Timeout::parse(all.get("lease_timeout"))?,
            names_schema: sets_schema(&given) || all.contains_key("schema"),
            chosen_by: chosen_by(&given, &all),
            parameters: all,
        })
    }

    pub fn schema(&self) -> Option<&String> {
        self.parameters.get("schema")
    }

    /// The local folder where a new value stays until the server has it.
    pub fn spool(&self) -> Result<PathBuf> {
        if let Some(folder) = self.parameters.get("spool") {
            return Ok(folder.into());
        }
        // Two stores in one database differ only in the options that pick their schema.
        let has_options = sets_schema(&self.parameters) || self.url.contains("options=");
        let options =
            if has_options { self.schema().or(self.parameters.get("options")) } else { None };
        let identity = format!("{} {options:?}", self.shown);
        let id = Uuid::new_v5(&Uuid::nil(), identity.as_bytes());
        Ok(default_store()?.join(format!("{SPOOL}{}", id.simple())))
    }
}

/// The spools of other URLs, any of which may be another spelling of the same store.
pub(super) fn spools_beside(spool: &Path) -> impl Iterator<Item = PathBuf> {
    let entries = spool.parent().and_then(|parent| parent.read_dir().ok()).into_iter().flatten();
    let is_spool = |entry: &DirEntry| entry.file_name().to_string_lossy().starts_with(SPOOL);
    entries.flatten().filter(is_spool).map(|entry| entry.path()).filter(move |path| path != spool)
}

fn chosen_by(given: &Parameters, all: &Parameters) -> Option<(&'static str, &'static str)> {
    let is_filled = |name, default: &str| {
        !given.contains_key(name) && all.get(name).is_some_and(|value| value != default)
    };
    // A service that the URL names is the URL's own choice.
    if given.get("service").is_some_and(|name| !name.is_empty()) {
        return None;
    }
    let choices = [
        (is_filled("hostaddr", ""), "PGHOSTADDR", "the address"),
        (is_filled("host", os::LIBPQ_HOST), "PGHOST", "the host"),
        (is_filled("port", DEFAULT_PORT), "PGPORT", "the port"),
        (is_filled("dbname", ""), "PGDATABASE", "the database"),
        // A database that nothing names is the one named after the user.
        (is_filled("user", "") && !all.contains_key("dbname"), "PGUSER", "the database"),
        (sets_schema(all) && !sets_schema(given), "PGOPTIONS", "schema=SCHEMA"),
    ];
    let (_, variable, part) = choices.into_iter().find(|(chose, ..)| *chose)?;
    Some((if all.contains_key("service") { "PGSERVICE" } else { variable }, part))
}

/// The settings that `tokio-postgres` reads by itself, and our defaults for them.
fn driver_config(parameters: &Parameters) -> Result<Config> {
    let (mut text, mut config) = (String::new(), Config::new());
    for name in FOR_THE_DRIVER.split_whitespace() {
        let Some(value) = parameters.get(name) else { continue };
        text += &format!("{name}='{}' ", value.replace('\\', "\\\\").replace('\'', "\\'"));
        config = text
            .parse()
            .map_err(|_| refuse(format_args!("or its variable has a bad value for {name}")))?;
    }
    if config.get_tcp_user_timeout().is_none() {
        config.tcp_user_timeout(SILENCE);
    }
    if !parameters.contains_key("keepalives_idle") {
        config.keepalives_idle(SILENCE);
    }
    if config.get_application_name().is_none() {
        config.application_name("tenure");
    }
    match parameters.get("target_session_attrs").map(String::as_str) {
        None | Some("any" | "read-write" | "primary") => Ok(config),
        Some(_) => {
            Err(refuse("has a target_session_attrs that does not ask for the primary; remove it"))
        }
    }
}

impl Server {
    fn new(parameters: &Parameters, host: &str, address: Option<&str>, port: &str) -> Result<Self> {
        let get = |name| parameters.get(name).map(String::as_str);
        let mut config = driver_config(parameters)?;
        config.host(host).port(port.parse().map_err(|_| {
            refuse("or PGPORT has a bad port; write it as postgres://USER@HOST:PORT/DATABASE")
        })?);
        if let Some(address) = address {
            config.hostaddr(address.parse().map_err(|_| refuse("has a bad value for hostaddr"))?);
        }
        // The name that the driver logs in under if it is given none.
        let own_user = || whoami::username().unwrap_or_default();
        let user = get("user").map_or_else(own_user, str::to_owned);
        let database = get("dbname").unwrap_or(&user);
        config.user(&user).dbname(database);
        if let Some(options) = get("options") {
            config.options(options);
        }
        let look_up = || {
            let usual = || os::libpq_file(".pgpass", "pgpass.conf");
            let path = get("passfile").map(PathBuf::from).or_else(usual).unwrap_or_default();
            let host = if host == os::LIBPQ_HOST { "localhost" } else { host };
            passfile::look_up(&path, [host, port, database, &user])
        };
        let password = get("password").map_or_else(look_up, |password| Ok(Some(password.into())));
        if let Ok(Some(password)) = &password {
            config.password(password);
        }

        let target = address.unwrap_or(host);
        let is_loopback =
            target == "localhost" || target.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
        // As in libpq, a socket takes no TLS whatever the settings.
        let (mode, tls) = match target.starts_with('/') {
            true => (SslMode::Disable, tls::configure(&Parameters::new(), true)?.1),
            false => tls::configure(parameters, is_loopback)?,
        };
        config.ssl_mode(mode);
        let shown = match host.contains(':') {
            true => format!("[{host}]:{port}"),
            false => format!("{}:{port}", host.replace('/', "%2F")),
        };
        Ok(Self { config, tls, passfile_fault: password.err(), shown })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `variables` are words like `PGPORT=1`.
    fn resolve(url: &str, variables: &str) -> Result<Address> {
        let value = |name: &str| {
            let mut words = variables.split(' ').filter_map(|word| word.split_once('='));
            words.find(|(key, _)| *key == name).map(|(_, value)| value.to_owned())
        };
        Address::resolve(url, value)
    }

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
            assert_eq!(resolve(url, "").unwrap().shown, shown);
        }
    }

    #[test]
    fn variables_fill_in_only_what_the_url_leaves_out() {
        let cases = [
            ("a@db:1/jobs", "PGHOST=x PGPORT=2 PGDATABASE=y PGUSER=z", "a@db:1/jobs", None),
            ("db/jobs", "PGPORT=5432 PGUSER=z PGOPTIONS=-cwork_mem=1MB", "z@db:5432/jobs", None),
            ("/jobs", "PGHOST=x", "x:5432/jobs", Some("PGHOST")),
            ("db/jobs", "PGPORT=2", "db:2/jobs", Some("PGPORT")),
            ("db", "PGDATABASE=y", "db:5432/y", Some("PGDATABASE")),
            ("db", "PGUSER=z", "z@db:5432/", Some("PGUSER")),
            ("db/jobs", "PGOPTIONS=-csearch_path=s", "db:5432/jobs", Some("PGOPTIONS")),
        ];
        for (url, variables, shown, chosen_by) in cases {
            let address = resolve(&format!("postgres://{url}"), variables).unwrap();
            assert_eq!(address.shown, format!("postgres://{shown}"));
            assert_eq!(address.chosen_by.map(|(variable, _)| variable), chosen_by);
        }
    }

    #[test]
    fn a_bad_parameter_is_named() {
        let cases = [
            ("lease_timeuot=5", "\"lease_timeuot\""),
            ("lease_timeout=0", "lease_timeout"),
            ("lease_timeout=soon", "lease_timeout"),
            ("connect_timeout=x", "connect_timeout"),
            ("sslcert=me.crt", "sslkey"),
            ("sslkey=me.key", "sslcert"),
        ];
        for (query, named) in cases {
            let error = resolve(&format!("postgres://db/jobs?{query}"), "").err().expect(query);
            assert!(error.to_string().contains(named), "{error}");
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
            let error = resolve(url, "").err().expect(url);
            assert!(!format!("{error} {error:?}").contains("hunter2"), "{error}");
        }
    }
}
