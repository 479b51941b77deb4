//! The library, called in a loop.

use std::fs::File;
use std::hint::black_box;
use std::path::Path;
use std::process::Stdio;

use serde::{Deserialize, Serialize};
use tenure::{Lease, Store};

use crate::bench::{Bench, each, race, row};

const CALLS: usize = 5000;

const FILELOCK: &str = "
import filelock, sys, time
lock, calls = filelock.FileLock('python.lock'), int(sys.argv[1])
started = time.perf_counter()
for _ in range(calls):
    lock.acquire()
    lock.release()
print((time.perf_counter() - started) / calls)";

#[derive(Serialize, Deserialize)]
struct Token {
    access_token: String,
    refresh_token: String,
    expires_at: u64,
}

pub fn run(bench: &Bench) {
    let (lease, file) = (bench.lease("a"), bench.path("lock"));
    let mut python = bench.command("@python3 -c");
    python.args([FILELOCK, "1000"]).envs(std::env::vars_os()).stdout(Stdio::piped());
    let lock_file = |path: &Path| {
        let file = File::options().write(true).create(true).truncate(false).open(path).unwrap();
        drop(fd_lock::RwLock::new(file).write().unwrap());
    };
    let take = |lease: &Lease| lease.acquire().unwrap().release().unwrap();
    let store = bench.path("store");
    let [kept, fd_lock, filelock, opened] = race(21, |index| match index {
        0 => each(CALLS, || take(&lease)),
        1 => each(CALLS, || lock_file(&file)),
        2 => String::from_utf8(python.output().unwrap().stdout).unwrap().trim().parse().unwrap(),
        _ => each(CALLS / 10, || take(&Store::open(&store).unwrap().lease("b").unwrap())),
    });
    let peer = "open + `fd-lock` + close";
    row("Acquire + release, handle kept", kept, peer, fd_lock);
    row("Acquire + release, handle kept", kept, "Python `filelock`", filelock);
    row("Open the store, acquire and release", opened, peer, fd_lock);

    let mut names = (0..).map(|number| format!("new-{number}"));
    let [ours, fd_lock] = race(21, |index| {
        each(CALLS / 20, || match (index, names.next().unwrap()) {
            (0, name) => take(&Store::open(&store).unwrap().lease(&name).unwrap()),
            (_, name) => lock_file(&bench.path(&name)),
        })
    });
    row("The same on a name never used", ours, "the same on a new file", fd_lock);

    for (size, label, calls) in [(100, "small", CALLS), (1 << 19, "1 MB", 20)] {
        let lease = bench.lease(&size.to_string());
        let file = bench.path(&format!("store/{size}.lease/value"));
        let rotate = |_| {
            Ok::<_, ()>(Token {
                access_token: "a".repeat(size),
                refresh_token: "r".repeat(size),
                expires_at: 1,
            })
        };
        lease.refresh(|_: &Token| false, rotate).unwrap();
        let shared = tenure::SharedValue::at(&file);
        let [ours, storeless, plain] = race(21, |index| match index {
            1 => each(calls, || {
                drop(black_box(shared.get(|token: &Token| token.expires_at > 0, rotate).unwrap()))
            }),
            0 => each(calls, || {
                drop(black_box(
                    lease.refresh(|token: &Token| token.expires_at > 0, rotate).unwrap(),
                ))
            }),
            _ => each(calls, || {
                drop(black_box(
                    serde_json::from_slice::<Token>(&std::fs::read(&file).unwrap()).unwrap(),
                ))
            }),
        });
        row(
            &format!("`refresh` with a usable {label} value"),
            ours,
            "reading and parsing its file",
            plain,
        );
        row("the same with `SharedValue`", storeless, "reading and parsing its file", plain);
    }
}
