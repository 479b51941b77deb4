//! Lists and progress for `tenure sweep`.

use std::process::Command;

use super::Sandbox;

impl Sandbox {
    /// `tenure sweep l OPTIONS` over `items`, which are split at spaces. Each command adds a line with
    /// its arguments to the file `log`, and then runs `script`.
    pub fn sweep(&self, options: &str, items: &str, script: &str) -> Command {
        self.write("items", items.replace(' ', "\n"));
        self.job(&format!("sweep l --items items {options}"), &format!("echo $* >>log; {script}"))
    }

    /// The lines of `log` since the last call, joined by commas.
    pub fn take_log(&self) -> String {
        let log = self.read("log").lines().collect::<Vec<_>>().join(",");
        self.write("log", "");
        log
    }

    /// What `status` says of the sweep of `l`, as in `paused 2/5, 1 failed`.
    pub fn progress(&self) -> String {
        let sweep = &self.status("l")["sweep"];
        let state = sweep["state"].as_str().unwrap_or("none");
        format!("{state} {}/{}, {} failed", sweep["done"], sweep["total"], sweep["failed"])
    }
}
