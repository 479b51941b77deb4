//! A folder and a store for one test.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde_json::Value;
use tempfile::TempDir;
use tenure::{Lease, Store};

use super::{Done, MINISH, Process, Spawn, minish, os, wait_for, wait_until};
use crate::SHELL;

/// The command under test. A build for Windows on another system gives its path without a drive.
fn tenure_path() -> PathBuf {
    std::path::absolute(env!("CARGO_BIN_EXE_tenure")).unwrap()
}

/// Marks every process of one sandbox with its folder, so that those alone are ended with it.
pub(super) const MARK: &str = "TEST_SANDBOX";
const ROLE: &str = "TEST_ROLE";

pub struct Sandbox {
    folder: TempDir,
    /// The value of `TENURE_STORE`.
    pub store: OsString,
}

/// In a process started by [`Sandbox::child`], the role that it was given.
pub fn role() -> Option<String> {
    std::env::var(ROLE).ok()
}

impl Sandbox {
    /// Uses the kind of store that the test binary's `store_in` makes, and runs scripts with its
    /// `SHELL`, which is [`MINISH`] or `sh`.
    pub fn new() -> Self {
        os::prepare_sandbox();
        let mut above = std::env::temp_dir();
        // There it is behind a symlink, and messages give a file's real path.
        if cfg!(target_os = "macos") {
            above = above.canonicalize().unwrap();
        }
        let folder = tempfile::Builder::new().prefix("tenure-test-").tempdir_in(above).unwrap();
        Self { store: crate::store_in(folder.path()), folder }
    }

    /// Whether the store is one that hosts share, where a dead holder is known only by its silence.
    pub fn is_remote(&self) -> bool {
        !Path::new(&self.store).is_absolute()
    }

    /// A path in the folder that commands run in.
    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.folder.path().join(name)
    }

    /// The folder of a plainly named lease in a file store.
    pub fn lease_folder(&self, name: &str) -> PathBuf {
        Path::new(&self.store).join(format!("{name}.lease"))
    }

    pub fn open(&self) -> Store {
        Store::open(&self.store).unwrap()
    }

    pub fn lease(&self, name: &str) -> Lease {
        self.open().lease(name).unwrap()
    }

    /// Any program, in this folder, with this store, and with the `tenure` under test first on `PATH`.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let path = std::env::var_os("PATH").unwrap_or_default();
        let mut folders = vec![tenure_path().parent().unwrap().to_owned()];
        folders.extend((SHELL == MINISH).then(|| minish::folder().to_owned()));
        folders.extend(std::env::split_paths(&path));
        let mut command = Command::new(program);
        for (name, _) in
            std::env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with("TENURE_"))
        {
            command.env_remove(name);
        }
        command
            .current_dir(self.folder.path())
            .stdin(Stdio::null())
            .env("PATH", std::env::join_paths(folders).unwrap());
        command.env("TENURE_STORE", &self.store).env(MARK, self.folder.path());
        command
    }

    /// `tenure` with `words` split at spaces. Add anything that holds a space with `arg`.
    pub fn tenure(&self, words: &str) -> Command {
        let mut command = self.command(tenure_path());
        command.args(words.split_whitespace());
        command
    }

    /// `tenure WORDS -- SHELL -c SCRIPT SHELL`. Further arguments are the script's `$1` and so on.
    pub fn job(&self, words: &str, script: &str) -> Command {
        let mut command = self.tenure(words);
        command.args(["--", SHELL, "-c", script, SHELL]);
        command
    }

    pub fn shell(&self, script: &str) -> Command {
        let mut command = self.command(SHELL);
        command.args(["-c", script]);
        command
    }

    /// A line that runs `script`, for an option such as `--unless` that hands it to the system's
    /// shell. The script goes in a file, since `sh` and `cmd` agree on no way to quote it.
    pub fn command_line(&self, script: &str) -> String {
        let file = format!("script-{}", uuid::Uuid::new_v4());
        self.write(&file, script);
        format!("{SHELL} {file}")
    }

    #[track_caller]
    pub fn run(&self, words: &str) -> Done {
        self.tenure(words).finish()
    }

    /// The calling test again in a process of its own, where [`role`] gives `role` and
    /// `Store::open_default` this store. Call it from the test's own thread.
    pub fn child(&self, role: &str) -> Command {
        let mut command = self.command(std::env::current_exe().unwrap());
        command
            .args(["--exact", std::thread::current().name().unwrap(), "--nocapture", "--quiet"])
            .env(ROLE, role);
        command
    }

    #[track_caller]
    pub fn status(&self, name: &str) -> Value {
        self.tenure("status --json").arg(name).finish().exits(0).json()
    }

    #[track_caller]
    pub fn wait_for_waiters(&self, name: &str, count: usize) {
        let lease = self.lease(name);
        wait_until(&format!("{count} waiters"), || lease.status().unwrap().waiters.len() == count);
    }

    /// A barrier called `name` for a script to stop at.
    pub fn gate(&self, name: &str) -> Gate {
        Gate(self.path(name))
    }

    /// Starts `tenure WORDS` on a job that stays at `gate`, and waits until it is there.
    #[track_caller]
    pub fn hold(&self, words: &str, gate: &Gate) -> Process {
        let process = self.job(words, &gate.script()).start();
        gate.reached();
        process
    }

    /// A file's text, which is empty if there is no such file.
    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.path(name), contents).unwrap();
    }

    /// Makes a program, on Unix. A shell copies it into place, since a file that this process had open for
    /// writing may be busy in another test's fork.
    #[track_caller]
    pub fn install(&self, name: &str, contents: impl AsRef<[u8]>) {
        self.write(&format!("{name}.draft"), contents);
        let script = r#"cp "$0.draft" "$0" && chmod 755 "$0" && rm "$0.draft""#;
        self.command("sh").args(["-c", script, name]).finish().exits(0);
    }

    /// Waits for a script to write a whole line to a file, and returns it.
    #[track_caller]
    pub fn wait_for_line(&self, name: &str) -> String {
        wait_for(name, || Some(self.read(name).split_once('\n')?.0.to_owned()))
    }
}

impl Drop for Sandbox {
    /// Ends the daemons and orphans that this test's processes left.
    fn drop(&mut self) {
        os::clear_sandbox(self.folder.path());
    }
}

/// A place where a script waits until the test lets it on.
pub struct Gate(PathBuf);

impl Gate {
    /// Shell code that writes its pid down, then waits for [`Gate::open`].
    pub fn script(&self) -> String {
        format!("echo $$ >'{0}'; while [ -e '{0}' ]; do sleep 0.02; done", self.0.display())
    }

    pub fn is_reached(&self) -> bool {
        self.0.exists()
    }

    /// Waits for a script to arrive, and returns its pid.
    #[track_caller]
    pub fn reached(&self) -> u32 {
        wait_for(&format!("a script to reach {}", self.0.display()), || {
            fs::read_to_string(&self.0).ok()?.strip_suffix('\n')?.parse().ok()
        })
    }

    /// Waits for a script to arrive, and lets it on.
    #[track_caller]
    pub fn open(&self) {
        self.reached();
        fs::remove_file(&self.0).unwrap();
    }
}
