//! Where the store is, who may read it, and files that other programs keep open.

use std::fs::{self, File};
use std::os::windows::fs::OpenOptionsExt;
use std::path::Path;
use std::time::Duration;

use windows_sys::Win32::Storage::FileSystem::FILE_SHARE_READ;

use crate::support::os::assert_private;
use crate::support::{Sandbox, Spawn};

const REFRESH: &str = "refresh l --lifetime 1h";

/// Opens a file as a scanner might: nobody can write, replace or delete it meanwhile.
fn scan(path: impl AsRef<Path>) -> File {
    File::options().read(true).share_mode(FILE_SHARE_READ).open(path).unwrap()
}

#[test]
fn the_default_store_is_in_local_application_data_and_all_of_it_is_private() {
    let sandbox = Sandbox::new();
    let mut command = sandbox.job(REFRESH, "echo token");
    command.env_remove("TENURE_STORE").env("LOCALAPPDATA", sandbox.path("data"));
    command.finish().exits(0);
    let lease = sandbox.path("data/tenure/l.lease");
    assert_eq!(fs::read_to_string(lease.join("value")).unwrap(), "token\n");
    lease.ancestors().take(2).for_each(assert_private);
    lease.read_dir().unwrap().for_each(|entry| assert_private(entry.unwrap().path()));
}

#[test]
fn paths_may_be_longer_than_260_characters() {
    let mut sandbox = Sandbox::new();
    let deep = sandbox.path(["d".repeat(100), "e".repeat(100), "f".repeat(100)].join("\\"));
    sandbox.store = deep.join("store").into();
    let echo = ["--", "echo", "text"];
    sandbox.tenure(REFRESH).args(echo).finish().exits(0).prints("text\n");
    for (words, file) in [("run l --output", "out"), ("refresh l --lifetime 1h --file", "token")] {
        sandbox.tenure(words).arg(deep.join(file)).args(echo).finish().exits(0);
        assert_eq!(fs::read_to_string(deep.join(file)).unwrap(), "text\n");
    }
}

#[test]
fn a_lease_may_have_the_name_of_a_device_or_differ_only_in_case() {
    let sandbox = Sandbox::new();
    let store = sandbox.open();
    let names = ["CON", "a", "a.", "a:b", "aux.txt", "com1", "con", "console", "nul"];
    let _guards = names.map(|name| store.lease(name).unwrap().try_acquire().unwrap());
    assert!(store.leases().unwrap().map(|lease| lease.name().to_owned()).eq(names));
    assert!(sandbox.lease_folder("%63on").is_dir() && sandbox.lease_folder("console").is_dir());
}

#[test]
fn a_waiter_is_woken_whichever_way_it_spells_the_store() {
    let sandbox = Sandbox::new();
    let guard = sandbox.lease("l").acquire().unwrap();
    let shouted = sandbox.store.to_ascii_uppercase();
    // Unless it is woken, it would not look again within its time.
    let waiter = sandbox.job("run l --wait=25s", "true").env("TENURE_STORE", shouted).start();
    sandbox.wait_for_waiters("l", 1);
    drop(guard);
    let _queued_behind = sandbox.lease("l").acquire().unwrap();
    assert_eq!(sandbox.last_outcome("l"), "succeeded");
    waiter.finish().exits(0);
}

#[test]
fn a_store_on_a_network_share_is_refused_before_it_is_touched() {
    let sandbox = Sandbox::new();
    // No host can have this name.
    for store in [r"\\<>\share\store", r"\\?\UNC\<>\share\store"] {
        let done = sandbox.tenure("run l -- echo ran").env("TENURE_STORE", store).finish();
        done.exits(125).prints("").says("a network drive");
    }
}

#[test]
fn a_scanner_that_has_the_stores_files_open_for_a_moment_fails_nothing() {
    let sandbox = Sandbox::new();
    let lease = sandbox.lease("l");
    sandbox.run("run l --every 1h -- true").exits(0);
    for name in ["record.json", "occupied", "success.json"] {
        let scanned = scan(sandbox.lease_folder("l").join(name));
        let scanner = std::thread::spawn(move || {
            std::thread::sleep(Duration::from_millis(100));
            drop(scanned);
        });
        sandbox.lease("l").forget().unwrap();
        scanner.join().unwrap();
        assert_eq!(lease.status().unwrap().last_success, None);
        sandbox.run("run l --every 1h -- echo ran").exits(0).prints("ran\n");
    }
}

#[test]
fn a_reader_of_the_stores_files_is_not_taken_for_a_holder() {
    let sandbox = Sandbox::new();
    sandbox.run("run l -- true").exits(0);
    let _reader = File::open(sandbox.lease_folder("l").join("occupied")).unwrap();
    fs::remove_file(sandbox.lease_folder("l").join("record.json")).unwrap();
    sandbox.run("run l -- true").exits(0);
}

#[test]
fn a_token_file_that_a_program_keeps_open_is_rewritten_in_place() {
    let sandbox = Sandbox::new();
    sandbox.write("token", r#"{"access_token": "old", "expires_at": 1000000000}"#);
    let sharing = FILE_SHARE_READ | windows_sys::Win32::Storage::FileSystem::FILE_SHARE_WRITE;
    let kept = File::options().read(true).share_mode(sharing).open(sandbox.path("token")).unwrap();
    let new = r#"{"access_token": "new", "expires_in": 3600}"#;
    sandbox.tenure("refresh l --file token -- echo").arg(new).finish().exits(0);
    assert!(std::io::read_to_string(kept).unwrap().contains("new"));
}

/// Wine lets others read locked bytes and Windows does not, so this asks where the locks are.
#[test]
fn no_lock_covers_bytes_that_others_must_read() {
    let sandbox = Sandbox::new();
    sandbox.write("token", r#"{"access_token": "old", "expires_at": 1000000000}"#);
    let _refresh = sandbox.hold("refresh l --file token", &sandbox.gate("gate"));
    let can_lock = |name| File::open(sandbox.path(name)).unwrap().try_lock().is_ok();
    assert!(can_lock("token") && !can_lock(".token.tenure-lock"));
}

#[test]
fn a_flock_file_is_locked_as_other_programs_lock_it() {
    let sandbox = Sandbox::new();
    let theirs = File::create(sandbox.path("lock")).unwrap();
    theirs.lock().unwrap();
    sandbox.run("run l --flock lock -- true").exits(75);
    let gate = sandbox.gate("gate");
    let holder = sandbox.job("run l --wait --flock lock", &gate.script()).start();
    drop(theirs);
    gate.reached();
    assert!(File::open(sandbox.path("lock")).unwrap().try_lock().is_err());
    gate.open();
    holder.finish().exits(0);
}
