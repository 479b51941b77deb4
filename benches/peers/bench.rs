//! Running contestants in turn, and printing how they compare.

use std::ffi::OsStr;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal};
use tempfile::TempDir;
use tenure::{Lease, Store};

/// A folder on the disk that the build is on, which commands run in and keep their store in.
pub struct Bench(TempDir);

/// The full path of a program, so that no contestant pays for a search.
pub fn find(program: &str) -> PathBuf {
    let path = std::env::var_os("PATH").unwrap();
    let found =
        std::env::split_paths(&path).map(|folder| folder.join(program)).find(|path| path.is_file());
    found.unwrap_or_else(|| panic!("{program} is not on PATH; run scripts/bench"))
}

/// Has every contestant read from the disk anew, as an installed program is. One that was just
/// written is cached in larger pieces, and starts faster than it would on the next day.
pub fn level_the_cache() {
    let folder = find("tenure").with_file_name("");
    let ours = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    for path in ours.chain(["flock", "timeout", "setlock", "bkt", "xargs"].map(find)) {
        let file = std::fs::File::open(path).unwrap();
        file.sync_all().unwrap();
        #[cfg(target_os = "linux")]
        rustix::fs::fadvise(&file, 0, None, rustix::fs::Advice::DontNeed).unwrap();
    }
}

impl Bench {
    pub fn new() -> Self {
        Self(tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn lease(&self, name: &str) -> Lease {
        Store::open(self.path("store")).unwrap().lease(name).unwrap()
    }

    /// `line` split at spaces, with an environment like cron's. A word that starts with `@` is a
    /// program to find.
    pub fn command(&self, line: &str) -> Command {
        let mut words = line
            .split_whitespace()
            .map(|word| word.strip_prefix('@').map_or_else(|| word.into(), find));
        let mut command = Command::new(words.next().unwrap());
        command
            .args(words)
            .current_dir(self.0.path())
            .env_clear()
            .stdin(Stdio::null())
            .stdout(Stdio::null());
        command.envs([("LANG", "C.UTF-8"), ("PATH", "/usr/bin:/bin")]);
        command.envs([
            ("HOME", self.0.path()),
            ("TMPDIR", self.0.path()),
            ("TENURE_STORE", &self.path("store")),
        ]);
        command
    }

    /// The median seconds that each command line takes.
    pub fn race<const N: usize>(&self, rounds: usize, lines: [&str; N]) -> [f64; N] {
        let mut commands = lines.map(|line| self.command(line));
        race(rounds, |index| time(|| succeed(&mut commands[index])))
    }

    pub fn output(&self, line: &str, last: impl AsRef<OsStr>) -> String {
        let output = self.command(line).arg(last).stdout(Stdio::piped()).output().unwrap();
        assert!(output.status.success(), "{line}: {output:?}");
        String::from_utf8(output.stdout).unwrap()
    }
}

pub fn succeed(command: &mut Command) {
    assert!(command.status().unwrap().success(), "{command:?} failed");
}

pub fn time(work: impl FnOnce()) -> f64 {
    let started = Instant::now();
    work();
    started.elapsed().as_secs_f64()
}

/// The seconds that each of `count` calls takes.
pub fn each(count: usize, mut work: impl FnMut()) -> f64 {
    time(|| (0..count).for_each(|_| work())) / count as f64
}

/// Measures every contestant once a round, and returns their medians. The order is shuffled, since
/// each program starts with the caches that the last one left.
pub fn race<const N: usize>(rounds: usize, mut measure: impl FnMut(usize) -> f64) -> [f64; N] {
    let mut samples = [(); N].map(|()| Vec::new());
    for round in 0..rounds {
        let mut order: [usize; N] = std::array::from_fn(|index| index);
        order.sort_by_key(|index| {
            BuildHasherDefault::<DefaultHasher>::new().hash_one((round, *index))
        });
        order.into_iter().for_each(|index| samples[index].push(measure(index)));
    }
    samples.map(|mut samples| {
        samples.sort_by(f64::total_cmp);
        samples[samples.len() / 2]
    })
}

pub fn wait_until(mut probe: impl FnMut() -> bool) {
    let started = Instant::now();
    while !probe() {
        assert!(started.elapsed() < Duration::from_secs(120), "gave up waiting");
        std::thread::sleep(Duration::from_millis(2));
    }
}

/// The peak resident kilobytes in the text of a `/proc/PID/status`.
pub fn peak_kilobytes(status: &str) -> f64 {
    status
        .lines()
        .find_map(|line| line.strip_prefix("VmHWM:")?.trim().strip_suffix(" kB")?.parse().ok())
        .unwrap()
}

/// A process in a group of its own, which is killed when this is dropped.
pub struct Group(pub Child);

impl Group {
    pub fn start(command: &mut Command) -> Self {
        Self(command.process_group(0).spawn().unwrap())
    }

    pub fn kill(&self) {
        _ = rustix::process::kill_process_group(Pid::from_child(&self.0), Signal::KILL);
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        if self.0.try_wait().unwrap().is_none() {
            self.kill();
            self.0.wait().unwrap();
        }
    }
}

pub fn write_lines(path: &Path, count: usize) {
    std::fs::write(path, (0..count).map(|item| format!("item-{item}\n")).collect::<String>())
        .unwrap();
}

/// One line of a table, of times in seconds.
pub fn row(work: &str, ours: f64, peer: &str, theirs: f64) {
    let show = |seconds: f64| match seconds {
        ..1e-4 => format!("{:.1} µs", seconds * 1e6),
        ..1e-2 => format!("{:.0} µs", seconds * 1e6),
        _ => format!("{:.0} ms", seconds * 1e3),
    };
    row_in(show, work, ours, peer, theirs);
}

pub fn row_in(show: fn(f64) -> String, work: &str, ours: f64, peer: &str, theirs: f64) {
    let ratio = ours / theirs;
    println!("| {work} | {} | {peer} | {} | {ratio:.2}× |", show(ours), show(theirs));
}
