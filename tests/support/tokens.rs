//! Values for `tenure refresh`.

use std::fs;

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

#[track_caller]
pub fn assert_private(path: impl AsRef<std::path::Path>) {
    use std::os::unix::fs::MetadataExt;
    assert_eq!(fs::metadata(path).unwrap().mode() & 0o777, 0o600);
}
