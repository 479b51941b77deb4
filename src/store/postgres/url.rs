//! A `postgres://` URL, taken apart into libpq's parameters.

use percent_encoding::percent_decode_str;

use super::parameters::{Parameters, known, refuse};
use crate::error::Result;

fn decode(text: &str) -> Result<String> {
    let decoded = percent_decode_str(text).decode_utf8();
    decoded.map(Into::into).map_err(|_| refuse("has a % escape that is not UTF-8"))
}

/// No error quotes a value, since in a malformed URL any of them may be the password.
pub(super) fn parse(url: &str) -> Result<Parameters> {
    let rest = url.split_once("://").map_or(url, |(_, rest)| rest);
    let (credentials, place) = rest.split_once('@').unwrap_or(("", rest));
    let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));
    if place.contains('@') || user.contains(['/', '?']) || credentials.contains("password=") {
        return Err(refuse("has an @ that does not come before the host; write it as %40"));
    }
    let (place, query) = place.split_once('?').unwrap_or((place, ""));
    if place.contains(['=', '&']) {
        return Err(refuse("has a parameter before its ?; write any @ in a parameter as %40"));
    }
    let (servers, database) = place.split_once('/').unwrap_or((place, ""));
    let (hosts, ports): (Vec<_>, Vec<_>) = servers.split(',').map(host_and_port).unzip();
    let mut parameters = Parameters::from([
        ("user", decode(user)?),
        ("password", decode(password)?),
        ("host", decode(&hosts.join(","))?),
        ("dbname", decode(database)?),
    ]);
    if ports.iter().any(|port| !port.is_empty()) {
        parameters.insert("port", ports.join(","));
    }
    parameters.retain(|_, value| !value.is_empty());
    let mut follows_password = false;
    for pair in query.split('&').filter(|pair| !pair.is_empty()) {
        let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
        match known(name) {
            Some(name) => _ = parameters.insert(name, decode(value)?),
            None if follows_password => {
                return Err(refuse(
                    "has an unknown parameter after its password; write any & in that as %26",
                ));
            }
            None => return Err(refuse(format_args!("has the unknown parameter {name:?}"))),
        }
        follows_password = name == "password";
    }
    Ok(parameters)
}

/// An IPv6 address has colons of its own, and so comes in brackets.
fn host_and_port(server: &str) -> (&str, &str) {
    match server.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
        Some((host, rest)) => (host, rest.strip_prefix(':').unwrap_or(rest)),
        None => server.split_once(':').unwrap_or((server, "")),
    }
}
