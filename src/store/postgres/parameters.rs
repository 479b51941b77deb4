//! libpq's parameters, which come from the URL, then a service file, then the environment.
//!
//! One that chooses the server or protects the login is honoured or refused, and never ignored.

use std::collections::BTreeMap;
use std::path::PathBuf;

use crate::core::without_bom;
use crate::error::{Error, Result};
use crate::os;

/// Values by name. Lists are separated by commas.
pub(super) type Parameters = BTreeMap<&'static str, String>;

/// Those that go to `tokio-postgres` as they are.
pub(super) const FOR_THE_DRIVER: &str = "application_name channel_binding connect_timeout keepalives keepalives_idle \
    keepalives_interval keepalives_retries load_balance_hosts sslnegotiation tcp_user_timeout";
const HONOURED: &str = "host hostaddr port user password passfile dbname options service sslmode sslrootcert sslcert \
    sslkey ssl_min_protocol_version danger_accept_any_certificate target_session_attrs lease_timeout schema spool";
const HARMLESS: &str = "client_encoding connection_limit fallback_application_name gssdelegation gsslib keepalives_count krbsrvname \
    max_protocol_version pgbouncer pool_timeout sslcompression sslpassword supa";
/// Those that cannot be honoured, each with the values that ask for nothing more than is done anyway.
const UNSUPPORTED: [(&str, &str); 11] = [
    ("gssencmode", "disable prefer"),
    ("min_protocol_version", "3.0"),
    ("require_auth", ""),
    ("requirepeer", ""),
    ("requiressl", "0"),
    ("ssl_max_protocol_version", "TLSv1.3"),
    ("sslaccept", "strict"),
    ("sslcertmode", "allow"),
    ("sslcrl", ""),
    ("sslcrldir", ""),
    ("sslsni", "1"),
];

pub(super) fn refuse(fault: impl std::fmt::Display) -> Error {
    Error::invalid(format_args!("the store's postgres:// URL {fault}"))
}

fn names() -> impl Iterator<Item = &'static str> {
    let lists = [FOR_THE_DRIVER, HONOURED, HARMLESS].into_iter().flat_map(str::split_whitespace);
    lists.chain(UNSUPPORTED.map(|(name, _)| name))
}

pub(super) fn known(name: &str) -> Option<&'static str> {
    names().find(|known| *known == name)
}

/// The variable that gives a parameter, if libpq has one.
pub(super) fn variable_for(name: &str) -> Option<String> {
    match name {
        "dbname" => Some("PGDATABASE".into()),
        "connect_timeout" => Some("PGCONNECT_TIMEOUT".into()),
        "application_name"
        | "danger_accept_any_certificate"
        | "lease_timeout"
        | "schema"
        | "spool" => None,
        _ => Some(format!("PG{}", name.replace('_', "").to_uppercase())),
    }
}

/// Fills in what the URL has not `given`. An empty value there stands for the default.
pub(super) fn complete(
    given: &Parameters,
    variable: impl Fn(&str) -> Option<String>,
) -> Result<Parameters> {
    let mut all: Parameters =
        names().filter_map(|name| Some((name, variable(&variable_for(name)?)?))).collect();
    if let Some(name) = given.get("service").or(all.get("service")).filter(|name| !name.is_empty())
    {
        all.extend(service(name, &variable)?);
    }
    all.extend(given.clone());
    all.retain(|_, value| !value.is_empty());
    for (name, harmless) in UNSUPPORTED {
        if all.get(name).is_some_and(|value| !harmless.split(' ').any(|it| it == value)) {
            let variable = variable_for(name).unwrap_or_default();
            return Err(refuse(format_args!(
                "or {variable} asks for {name}, which tenure cannot honour; protect the login with sslmode=verify-full \
                or channel_binding=require, and end the URL's {name}= with no value"
            )));
        }
    }
    Ok(all)
}

/// The section called `name` in the user's service file, or else in the system's.
fn service(name: &str, variable: impl Fn(&str) -> Option<String>) -> Result<Parameters> {
    let own = variable("PGSERVICEFILE")
        .map(PathBuf::from)
        .or_else(|| os::libpq_file(".pg_service.conf", ".pg_service.conf"));
    let system = PathBuf::from(variable("PGSYSCONFDIR").unwrap_or("/etc/postgresql-common".into()));
    let refused = |fault: String| {
        Error::invalid(format_args!("cannot use the PostgreSQL service {name:?}: {fault}"))
    };
    for path in own.into_iter().chain([system.join("pg_service.conf")]).filter(|path| path.exists())
    {
        let bytes = std::fs::read(&path).map_err(|cause| Error::file("read", &path, cause))?;
        let text = String::from_utf8_lossy(without_bom(&bytes));
        let mut lines = text
            .lines()
            .map(str::trim)
            .zip(1..)
            .filter(|(line, _)| !line.is_empty() && !line.starts_with('#'));
        if lines.any(|(line, _)| line.starts_with(&format!("[{name}]"))) {
            let setting = |(line, number): (&str, u32)| {
                let setting = line
                    .split_once('=')
                    .and_then(|(name, value)| Some((known(name)?, value.to_owned())));
                setting.ok_or_else(|| {
                    refused(format!(
                        "line {number} of {} is not a known NAME=VALUE",
                        path.display()
                    ))
                })
            };
            // Reversed, so that the first of two values counts.
            let section: Vec<_> = lines.take_while(|(line, _)| !line.starts_with('[')).collect();
            return section.into_iter().rev().map(setting).collect();
        }
    }
    Err(refused(
        "no service file has it; check PGSERVICE, and name the file in PGSERVICEFILE".into(),
    ))
}
