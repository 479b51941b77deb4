//! Locks and caches that need no store, and `--makes`.

use std::fs::{self, File};
use std::hint::black_box;
use std::io;
use std::path::Path;

use tenure::{CacheEntry, FileLock};

use crate::bench::{Bench, each, race, row, succeed, time};

const CALLS: usize = 5000;

pub fn run(bench: &Bench) {
    let path = bench.path("lock");
    let [ours, fd_lock] = race(21, |index| match index {
        0 => each(CALLS, || drop(FileLock::at(&path).acquire().unwrap())),
        _ => each(CALLS, || {
            let file = File::options().write(true).create(true).truncate(false).open(&path);
            drop(fd_lock::RwLock::new(file.unwrap()).write().unwrap());
        }),
    });
    row("`FileLock`, acquire and drop", ours, "open + `fd-lock` + close", fd_lock);
    hits(bench);
    for files in [3, 300, 3000, 30_000] {
        builds(bench, files);
    }
    outputs(bench);
}

fn hits(bench: &Bench) {
    let (made, lock, lease) = (bench.path("made"), bench.path("lock"), bench.lease("made"));
    let never = |_: &Path| Err::<(), _>("it is made");
    drop(CacheEntry::at(&made).key("v1").ensure(|new| fill(new, 1)).unwrap());
    let [plain, keyed, leased, peer] = race(21, |index| match index {
        0 => each(CALLS, || drop(CacheEntry::at(&made).ensure(never).unwrap())),
        1 => each(CALLS, || drop(CacheEntry::at(&made).key("v1").ensure(never).unwrap())),
        2 => each(CALLS, || _ = lease.ensure(&made, never).unwrap()),
        _ => each(CALLS, || {
            let file = File::open(&lock).unwrap();
            file.lock_shared().unwrap();
            black_box(made.metadata().unwrap());
        }),
    });
    let beside = "open + shared lock + `stat` + close";
    row("A hit of `CacheEntry::ensure`, with its guard", plain, beside, peer);
    row("The same with a key", keyed, beside, peer);
    row("A hit of `Lease::ensure`", leased, beside, peer);
}

fn fill(folder: &Path, files: usize) -> io::Result<()> {
    fs::create_dir(folder)?;
    (0..files).try_for_each(|number| fs::write(folder.join(number.to_string()), [b'x'; 1000]))
}

fn builds(bench: &Bench, files: usize) {
    let mut paths = (0..).map(|number| bench.path(&format!("tree-{files}-{number}")));
    let [ours, unsynced] = race(if files > 3000 { 3 } else { 9 }, |index| {
        let path = paths.next().unwrap();
        // Or the sync of one contestant would pay for the other's writes.
        rustix::fs::sync();
        match index {
            0 => time(|| drop(CacheEntry::at(&path).ensure(|new| fill(new, files)).unwrap())),
            _ => time(|| {
                let new = path.with_extension("new");
                fill(&new, files).and_then(|()| fs::rename(new, &path)).unwrap()
            }),
        }
    });
    row(&format!("Building a folder of {files} files"), ours, "the same with no sync", unsynced);
}

fn outputs(bench: &Bench) {
    for megabytes in [10, 100] {
        let print = format!("head -c {megabytes}M /dev/zero");
        let [ours, shell] = race(9, |index| {
            let mut command =
                bench.command(["@tenure run out --output out -- sh -c", "@sh -c"][index]);
            let by_hand = format!("{print} >out.new && sync out.new && mv out.new out");
            time(|| succeed(command.arg([&print, &by_hand][index])))
        });
        row(&format!("`--output` of {megabytes} MB"), ours, "`>`, `sync` and `mv`", shell);
    }
}
