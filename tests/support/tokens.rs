//! Values for `tenure refresh`.

use std::fs;
use std::io::Write;
use std::path::PathBuf;
use std::time::{Duration, UNIX_EPOCH};

use serde_json::Value;

pub use super::os::assert_private;
use super::{Done, Sandbox, Spawn};

pub const EXPIRED: &str = r#"{"token":"SECRET-old","expires_in":0}"#;
pub const FRESH: &str = r#"{"token":"SECRET-new","expires_in":3600}"#;

/// Shell code that prints `value`, which has no single quote in it.
pub fn printing(value: &str) -> String {
    format!("printf %s '{value}'")
}

impl Sandbox {
    /// `tenure refresh l OPTIONS` with a command that prints `value`.
    #[track_caller]
    pub fn refresh(&self, options: &str, value: &str) -> Done {
        self.job(&format!("refresh l {options}"), &printing(value)).finish()
    }

    /// Asserts that the next refresh of `l` is needed, and is handed `value`.
    #[track_caller]
    pub fn assert_next_refresh_gets(&self, options: &str, value: &str) {
        self.job(&format!("refresh l {options}"), "cat >handed; exit 9").finish().exits(9);
        assert_eq!(self.read("handed"), value);
    }
}

/// What is in the file that a message says something is kept in. The message shows none of it.
#[track_caller]
pub fn kept(message: &str) -> String {
    assert!(!message.contains("SECRET"), "{message}");
    let (_, rest) = message.split_once("kept in ").unwrap_or_else(|| panic!("{message}"));
    let path = rest.split([' ', ';', '\n']).next().unwrap();
    assert_private(path);
    fs::read_to_string(path).unwrap()
}

/// A mock server whose refresh token works once: `r1` buys `a2` and `r2`, and so on. Its state is in
/// the sandbox's files, so that scripts and closures can share it.
#[derive(Clone)]
pub struct Issuer(PathBuf);

/// A pair of tokens that has `left` seconds to live.
pub fn pair(generation: u32, left: i64) -> String {
    let expires_at = tenure::Timestamp::now().as_second() + left;
    format!(
        r#"{{"access_token":"a{generation}","refresh_token":"r{generation}","expires_at":{expires_at}}}"#
    )
}

/// Shell code that spends the refresh token on its standard input, and prints a pair good for an hour.
pub const SPEND: &str = r#"n=$(cat); n=${n#*\"refresh_token\"}; n=${n#*\"r}; n=${n%%\"*}
    echo "r$n" >>requests; mkdir "spent-r$n" || exit 77; n=$((n + 1))
    printf '{"access_token":"a%s","refresh_token":"r%s","expires_at":%s}' $n $n $(($(date +%s) + 3600))"#;

impl Sandbox {
    pub fn issuer(&self) -> Issuer {
        Issuer(self.path(""))
    }

    /// The refresh tokens that the [`Issuer`] has been sent.
    pub fn requests(&self) -> String {
        self.read("requests").split_whitespace().collect::<Vec<_>>().join(" ")
    }
}

impl Issuer {
    /// Returns the generation of the new pair.
    pub fn spend(&self, token: &str) -> Result<u32, String> {
        let log = fs::File::options().append(true).create(true).open(self.0.join("requests"));
        log.unwrap().write_all(format!("{token}\n").as_bytes()).unwrap();
        fs::create_dir(self.0.join(format!("spent-{token}"))).map_err(|_| "invalid_grant")?;
        Ok(token[1..].parse::<u32>().unwrap() + 1)
    }

    /// Spends the token of a [`pair`] for the next.
    pub fn rotate(&self, old: Option<Value>) -> Result<Value, String> {
        let generation = self.spend(old.unwrap()["refresh_token"].as_str().unwrap())?;
        Ok(serde_json::from_str(&pair(generation, 3600)).unwrap())
    }
}

/// The library's test of usability, for a [`pair`] that was issued for an hour.
pub fn freshness(pair: &Value) -> tenure::Freshness {
    let expires_at = UNIX_EPOCH + Duration::from_secs(pair["expires_at"].as_u64().unwrap());
    tenure::Freshness::of(expires_at, Duration::from_secs(3600))
}
