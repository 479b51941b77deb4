//! Tests that need something of the machine: a tracer, a namespace or another user.

use std::process::Command;

use super::{Sandbox, Spawn};

/// Whether `wrapper`, such as `unshare -m`, works here. If not, this says that the test is skipped.
pub fn can_run_under(wrapper: &str) -> bool {
    if !wrapper.split(' ').next().is_some_and(super::has_tool) {
        return false;
    }
    let script = format!("{wrapper} true");
    let probe = Command::new("sh").args(["-c", &script]).finish();
    if !probe.status.success() {
        eprintln!("skipped: `{script}` fails here: {}", probe.stderr.trim());
    }
    probe.status.success()
}

impl Sandbox {
    /// `command`, run by `wrapper`, whose words are split at spaces.
    pub fn under(&self, wrapper: &str, command: &Command) -> Command {
        let mut words = wrapper.split_whitespace();
        let mut wrapped = self.command(words.next().unwrap());
        wrapped.args(words).arg(command.get_program()).args(command.get_args());
        wrapped.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
        wrapped
    }

    /// The names of the files in a lease's folder, in order.
    pub fn files_of(&self, lease: &str) -> Vec<String> {
        let entries = std::fs::read_dir(self.lease_folder(lease)).into_iter().flatten();
        let mut names: Vec<_> =
            entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    /// Asserts that a lease's folder has nothing in it that belongs to a single participant.
    #[track_caller]
    pub fn assert_tidy(&self, lease: &str) {
        let lasting = ["record.json", "record.spare", "record.damaged", "success.json", "value"];
        let mut strays = self.files_of(lease);
        strays.retain(|name| !lasting.contains(&name.as_str()) && !name.ends_with(".jsonl"));
        strays.retain(|name| !name.starts_with("value.kept-") && name != "value.seen");
        // One that a kill left is replaced at the next refresh.
        strays.retain(|name| name != ".value.receipt");
        assert_eq!(strays, [""; 0]);
    }
}
