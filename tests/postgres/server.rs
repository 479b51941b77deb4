//! A private PostgreSQL server on loopback, which ends when its owner does.

use std::net::TcpListener;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal};

/// The user `nobody`, since the server refuses to run as root.
const UNPRIVILEGED: u32 = 65534;

pub struct Server {
    pub port: u16,
    folder: PathBuf,
    /// Stops the server and removes its folder once its standard input closes, as it does however
    /// this process ends.
    janitor: Child,
}

/// A store on the server at `port`, with `folder` for values that cannot be saved there. A
/// holder that dies unseen costs its `lease_timeout`, so that is short.
pub fn url(port: u16, folder: &Path) -> String {
    format!(
        "postgres://tenure@127.0.0.1:{port}/postgres?lease_timeout=10s&spool={}",
        folder.join("spool").display()
    )
}

/// One of the server's programs, which Debian keeps off `PATH`.
pub fn program(name: &str) -> PathBuf {
    let versions = std::fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let found =
        versions.map(|version| version.path().join("bin").join(name)).filter(|path| path.exists());
    found.max().unwrap_or_else(|| name.into())
}

fn as_owner(program: impl AsRef<std::ffi::OsStr>, folder: &Path) -> Command {
    let mut command = Command::new(program);
    if rustix::process::geteuid().is_root() {
        command.uid(UNPRIVILEGED).gid(UNPRIVILEGED);
    }
    command.current_dir(folder).env("PGDATA", folder.join("data")).process_group(0);
    command
}

impl Server {
    /// `prepare` may change the server's files before it starts.
    pub fn start(prepare: impl FnOnce(&Self)) -> Self {
        let folder = tempfile::Builder::new().prefix("tenure-postgres-").tempdir().unwrap().keep();
        if rustix::process::geteuid().is_root() {
            std::os::unix::fs::chown(&folder, Some(UNPRIVILEGED), Some(UNPRIVILEGED)).unwrap();
        }
        let script = r#"read -r _; pid=$(head -n 1 data/postmaster.pid) && kill -CONT "$pid"; "$0" stop -m immediate; rm -rf "$1""#;
        let mut janitor = as_owner("sh", &folder);
        janitor.args(["-c", script]).arg(program("pg_ctl")).arg(&folder);
        let janitor = janitor
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let server = Self { port: free_port(), folder, janitor };
        server.run(
            program("initdb"),
            &["--no-sync", "--auth=trust", "--username=tenure", "--encoding=UTF8", "--locale=C"],
        );
        server.configure(&format!("port = {}\nlisten_addresses = '127.0.0.1'\nunix_socket_directories = ''\nmax_connections = 600", server.port));
        // Recovery otherwise syncs every file, one at a time.
        server.configure("fsync = off");
        prepare(&server);
        server.resume();
        server
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.join(name)
    }

    /// Runs a program as the server's user, in its folder.
    pub fn run(&self, program: impl AsRef<std::ffi::OsStr>, arguments: &[&str]) {
        let output = as_owner(&program, &self.folder).args(arguments).stdin(Stdio::null()).output();
        let output = output
            .unwrap_or_else(|error| panic!("{:?} must be installed: {error}", program.as_ref()));
        assert!(
            output.status.success(),
            "{output:?} {:?}",
            std::fs::read_to_string(self.path("log"))
        );
    }

    pub fn configure(&self, settings: &str) {
        let file = self.path("data/postgresql.conf");
        std::fs::write(&file, format!("{}{settings}\n", std::fs::read_to_string(&file).unwrap()))
            .unwrap();
    }

    /// Puts rules before those of `pg_hba.conf`, which trust everyone.
    pub fn allow(&self, rules: &str) {
        let file = self.path("data/pg_hba.conf");
        std::fs::write(&file, format!("{rules}\n{}", std::fs::read_to_string(&file).unwrap()))
            .unwrap();
    }

    /// Ends the server as a crash would.
    pub fn crash(&self) {
        self.run(program("pg_ctl"), &["stop", "--mode=immediate"]);
    }

    pub fn resume(&self) {
        self.run(program("pg_ctl"), &["start", "--log=log"]);
    }

    /// Signals the server and each of its children.
    pub fn signal(&self, signal: Signal) {
        let pid_file = std::fs::read_to_string(self.path("data/postmaster.pid")).unwrap();
        let parent = pid_file.lines().next().unwrap();
        let send = |pid: &str| {
            _ = rustix::process::kill_process(Pid::from_raw(pid.parse().unwrap()).unwrap(), signal)
        };
        send(parent);
        let children = Command::new("pgrep").args(["-P", parent]).output().unwrap().stdout;
        String::from_utf8(children).unwrap().lines().for_each(send);
    }

    /// What `statements` give, as text.
    pub fn sql(&self, statements: &str) -> String {
        Self::sql_at(self.port, statements)
    }

    /// The same by way of a pooler's `port`.
    pub fn sql_at(port: u16, statements: &str) -> String {
        let mut psql = Command::new(program("psql"));
        psql.args(["-XAtq", "-v", "ON_ERROR_STOP=1", "-c", statements]);
        let output =
            psql.arg(format!("postgres://tenure@127.0.0.1:{port}/postgres")).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap().trim().to_owned()
    }
}

/// A port below those that outgoing connections use, so that none takes it during a restart.
fn free_port() -> u16 {
    let candidates =
        std::iter::repeat_with(|| 10_000 + (uuid::Uuid::new_v4().as_u128() % 20_000) as u16);
    candidates.take(1000).find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok()).unwrap()
}

impl Drop for Server {
    fn drop(&mut self) {
        // This closes its standard input first.
        _ = self.janitor.wait();
    }
}

/// PgBouncer in transaction mode, in front of a [`Server`]. It too ends when its owner does.
pub struct Pooler {
    pub port: u16,
    janitor: Child,
}

impl Pooler {
    /// Its sessions take turns, so that one transaction seldom has that of the last.
    pub fn start(server: &Server, sessions: u32) -> Self {
        let port = free_port();
        let settings = format!(
            "[databases]\n* = host=127.0.0.1 port={} user=tenure\n[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\n\
            unix_socket_dir =\nauth_type = any\npool_mode = transaction\ndefault_pool_size = {sessions}\n\
            server_round_robin = 1\nserver_login_retry = 0.1\nmax_client_conn = 600\nlogfile = pooler-{port}.log\n",
            server.port
        );
        std::fs::write(server.path(&format!("pooler-{port}.ini")), settings).unwrap();
        let script =
            r#"PATH=$PATH:/usr/sbin; pgbouncer -q "pooler-$0.ini" & read -r _; kill -9 $!"#;
        let mut janitor = as_owner("sh", &server.folder);
        let janitor = janitor
            .args(["-c", script, &port.to_string()])
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .spawn()
            .unwrap();
        let (log, started) =
            (server.path(&format!("pooler-{port}.log")), std::time::Instant::now());
        while !std::fs::read_to_string(&log).is_ok_and(|log| log.contains("process up")) {
            assert!(
                started.elapsed().as_secs() < 60,
                "pgbouncer must be installed: {:?}",
                std::fs::read_to_string(&log)
            );
            std::thread::sleep(std::time::Duration::from_millis(10));
        }
        Self { port, janitor }
    }
}

impl Drop for Pooler {
    fn drop(&mut self) {
        _ = self.janitor.wait();
    }
}
