//! Paths that are made on full and read-only disks, at and around mounts, and from two hosts.

use std::fs;

use rustix::process::Signal;
use tenure::CacheEntry;

use crate::cache::{BUILD, build, key_at, names_in};
use crate::disks::with_mounts;
use crate::support::{Process, Sandbox, Spawn, has_tool, is_alive};

const FULL: &str = "No space left on device";
const NO_BLOCKS: &str = "cat /dev/zero >cache/filler";
const NO_INODES: &str = "mkdir cache/filler && seq -f cache/filler/%g 64 | xargs touch";

#[track_caller]
fn sh(sandbox: &Sandbox, script: &str) {
    sandbox.shell(script).finish().exits(0);
}

fn with_a_small_cache(test: impl FnOnce(&Sandbox)) {
    let mount = "mkdir cache && mount -t tmpfs -o size=256k,nr_inodes=64 small cache";
    with_mounts(mount, "cache", test);
}

fn never(_: &std::path::Path) -> Result<(), &'static str> {
    Err("it was built")
}

#[test]
fn an_entry_is_used_and_removed_on_a_disk_with_no_blocks_or_no_inodes() {
    with_a_small_cache(|sandbox| {
        for (fill, has_record) in
            [NO_BLOCKS, NO_INODES].into_iter().flat_map(|it| [(it, true), (it, false)])
        {
            drop(sandbox.ensure(1));
            if !has_record {
                fs::remove_file(sandbox.path("cache/.it.tenure")).unwrap();
            }
            sandbox.shell(fill).finish().says(FULL);
            let guard = sandbox.entry().ensure(never).unwrap();
            assert!(!has_record || !sandbox.entry().try_remove().unwrap());
            drop(guard);
            assert!(sandbox.entry().try_remove().unwrap());
            assert_eq!(names_in(sandbox.path("cache")), ["filler"]);
            sh(sandbox, "rm -r cache/filler");
        }
    });
}

#[test]
fn a_rebuild_on_a_full_disk_fails_and_keeps_the_old_one() {
    with_a_small_cache(|sandbox| {
        drop(sandbox.ensure(1));
        for fill in [NO_BLOCKS, NO_INODES] {
            sandbox.shell(fill).finish().says(FULL);
            assert_ne!(sandbox.make("", 2).finish().code(), 0);
            drop(sandbox.entry().key("1").ensure(never).unwrap());
            sh(sandbox, "rm -r cache/filler");
            sandbox.assert_only(1);
        }
    });
}

#[test]
fn a_build_that_fills_the_disk_gives_the_room_back() {
    with_a_small_cache(|sandbox| {
        for options in ["", "--in-place"] {
            for fill in [r#"cat /dev/zero >"$o/c""#, r#"cd "$o"; seq 64 | xargs touch || exit 1"#] {
                sandbox.make_and(options, 1, fill).finish().exits(1).says(FULL);
                assert_eq!(names_in(sandbox.path("cache")), [""; 0]);
            }
        }
    });
}

#[test]
fn an_output_that_does_not_fit_fails_the_run_though_the_job_takes_no_notice_or_never_ends() {
    with_a_small_cache(|sandbox| {
        sandbox.make("--output", 1).finish().exits(0);
        for producer in ["seq 60000; true", "yes", "trap '' PIPE; yes & echo $! >pid"] {
            sandbox.make_and("--output", 2, producer).finish().exits(125).says(FULL);
            assert_eq!(sandbox.last_outcome("l"), "failed");
            sandbox.assert_only(1);
        }
        assert!(!is_alive(sandbox.wait_for_line("pid").parse().unwrap()));
    });
}

#[test]
fn a_read_only_cache_serves_its_hits_and_refuses_the_rest() {
    with_a_small_cache(|sandbox| {
        drop(sandbox.ensure(1));
        sh(sandbox, "echo >cache/plain && mount -o remount,bind,ro cache");
        assert_eq!(key_at(sandbox.entry().key("1").ensure(never).unwrap()), Some(1));
        drop(CacheEntry::at(sandbox.path("cache/plain")).ensure(never).unwrap());
        sandbox.make_and("", 1, "exit 9").finish().exits(0);
        sandbox.make("", 2).finish().fails_with("Read-only file system");
        assert!(sandbox.entry().try_remove().is_err());
        CacheEntry::clean(sandbox.path("cache")).unwrap();
        assert_eq!(sandbox.key(), Some(1));
    });
}

#[test]
fn no_removal_crosses_a_mount() {
    let removals: [fn(&Sandbox); 4] = [
        |sandbox| _ = sandbox.make("", 2).finish().exits(0),
        |sandbox| _ = sandbox.make("--in-place", 2).finish().exits(0),
        |sandbox| assert!(sandbox.entry().try_remove().unwrap()),
        |sandbox| drop(sandbox.ensure(2)),
    ];
    // A bind mount from the same filesystem has the same device number.
    with_a_small_cache(|sandbox| {
        for mount in ["--bind cache/data", "-t tmpfs other"] {
            for remove in removals {
                drop(sandbox.ensure(1));
                sh(sandbox, &format!("mkdir cache/data cache/it/m && mount {mount} cache/it/m"));
                sandbox.write("cache/it/m/precious", "kept");
                remove(sandbox);
                CacheEntry::clean(sandbox.path("cache")).unwrap();
                let find = "find cache -path '*/m/precious' -exec cat {} +";
                sandbox.shell(find).finish().prints("kept");
                sh(sandbox, r#"umount "$(find cache -name m)" && rm -r cache/data"#);
                CacheEntry::clean(sandbox.path("cache")).unwrap();
                assert_eq!(sandbox.strays(), [""; 0]);
            }
        }
    });
}

#[test]
fn a_volume_is_refused_before_the_work_and_is_filled_in_place() {
    let mount = "mkdir -p cache/it && mount -t tmpfs volume cache/it && mkdir cache/it/lost+found";
    with_mounts(mount, "cache/it", |sandbox| {
        let names = || names_in(sandbox.path("cache/it"));
        sandbox.write("cache/it/lost+found/12", "kept");
        for options in ["", "--force"] {
            let refused = sandbox.make_and(options, 1, "touch ran").finish();
            refused.fails_with("is a mount point").says("--in-place");
        }
        sandbox.run("once l --makes cache/it -- touch ran").fails_with("is a mount point");
        assert!(!sandbox.path("ran").exists());
        sandbox.run("once l --makes cache/it --in-place -- true").fails_with("made nothing");
        sandbox.make_and("--in-place", 1, "exit 3").finish().exits(3);
        assert_eq!(names(), ["lost+found"]);
        sandbox.make_and("--in-place", 1, r#"touch "$o/half"; kill -9 $PPID"#).finish().exits(137);
        for key in [1, 2] {
            sandbox.make("--in-place", key).finish().exits(0);
            sandbox.make_and("", key, "exit 9").finish().exits(0);
            sandbox.assert_only(key);
        }
        assert_eq!(names(), [".tenure", "a", "b", "lost+found"]);
        assert!(sandbox.entry().try_remove().is_err());
        assert_eq!(sandbox.read("cache/it/lost+found/12"), "kept");
    });
}

#[test]
fn a_file_that_is_a_mount_point_is_refused_before_the_work() {
    let mount = "mkdir cache && touch file cache/it && mount --bind file cache/it";
    with_mounts(mount, "cache/it", |sandbox| {
        for options in ["--output", "--force", "--force --in-place"] {
            sandbox.make_and(options, 1, "touch ran").finish().fails_with("is a mount point");
        }
        assert!(!sandbox.path("ran").exists());
        assert_eq!(names_in(sandbox.path("cache")), ["it"]);
    });
}

#[test]
fn a_folder_of_an_images_layer_counts_as_made_and_can_be_rebuilt_or_removed() {
    let mount = format!(
        "mkdir layers cache && mount -t tmpfs layers layers && cd layers && mkdir up work || exit
        for name in it in-place removed; do
            tenure once l --store ../early --key 1 --makes image/$name -- sh -c '{BUILD}' sh 1 || exit
        done
        mount -t overlay image -o lowerdir=image,upperdir=up,workdir=work,redirect_dir=off ../cache ||
            exit 99"
    );
    with_mounts(&mount, "cache layers", |sandbox| {
        let entry = |name| CacheEntry::at(sandbox.path("cache").join(name));
        sandbox.make_and("", 1, "exit 9").finish().exits(0);
        sandbox.make("", 2).finish().exits(0);
        sandbox.make_and("", 2, "exit 9").finish().exits(0);
        let in_place = entry("in-place").key("2").in_place().ensure(|new| build(new, 2));
        assert_eq!(key_at(in_place.unwrap()), Some(2));
        assert!(entry("removed").try_remove().unwrap() && entry("in-place").try_remove().unwrap());
        sandbox.assert_only(2);
    });
}

/// Runs `test` with `cache` seen through `one` and `two`, whose locks cannot see each other.
fn on_two_hosts(test: impl FnOnce(&Sandbox)) {
    let options = "-o attr_timeout=0,entry_timeout=0";
    let mount = format!(
        "mkdir cache one two && bindfs {options} cache one && bindfs {options} cache two || exit 99"
    );
    if has_tool("bindfs") {
        with_mounts(&mount, "one two", test);
    }
}

/// FUSE keeps a removed file under a hidden name for a moment, which can keep an empty folder of markers.
fn work_left(sandbox: &Sandbox) -> Vec<String> {
    let is_work = |name: &String| !name.starts_with(".fuse_hidden") && !name.ends_with(".builders");
    sandbox.strays().into_iter().filter(is_work).collect()
}

/// Starts a build of key 1 on `host`, and waits until it is half done and at the gate `HOST.gate`.
fn begin_on(sandbox: &Sandbox, host: &str) -> Process {
    let gate = sandbox.gate(&format!("{host}.gate"));
    let script = format!(
        r#"o=$TENURE_OUTPUT; mkdir -p "$o"; echo 1 >"$o/a"; {}; mkdir -p "$o"; echo 1 >"$o/b""#,
        gate.script()
    );
    let words = format!("once l --store {host}.store --makes {host}/it --key 1");
    let builder = sandbox.job(&words, &script).start();
    gate.reached();
    builder
}

#[test]
fn builders_on_hosts_that_cannot_see_each_others_locks_both_succeed() {
    on_two_hosts(|sandbox| {
        for first in [0, 1] {
            let mut builders =
                Vec::from(["one", "two"].map(|host| (host, begin_on(sandbox, host))));
            builders.rotate_left(first);
            for (host, builder) in builders {
                CacheEntry::clean(sandbox.path(host)).unwrap();
                sandbox.gate(&format!("{host}.gate")).open();
                builder.finish().exits(0);
                assert_eq!(sandbox.key(), Some(1));
            }
            assert_eq!(work_left(sandbox), [""; 0]);
            drop(sandbox.entry().key("1").ensure(never).unwrap());
            assert!(sandbox.entry().try_remove().unwrap());
        }
    });
}

#[test]
fn what_a_builder_on_another_host_left_stays_until_it_has_been_idle_for_a_day() {
    on_two_hosts(|sandbox| {
        let dead = begin_on(sandbox, "one");
        dead.signal_group(Signal::KILL);
        dead.finish();
        let left = work_left(sandbox);
        assert_eq!(left.len(), 1);
        let rebuild = |key: u32| {
            let entry = CacheEntry::at(sandbox.path("two/it")).key(key.to_string());
            drop(entry.ensure(|new| build(new, key)).unwrap());
        };
        let age = |hours, test| {
            let touch = format!("-exec touch -cd '{hours} hours ago' {{}} +");
            sh(sandbox, &format!("find cache -ignore_readdir_race {test} {touch}"));
        };
        // One file that has changed lately keeps all of it.
        for (key, hours, test) in [(2, 0, ""), (3, 23, ""), (4, 25, "! -name a")] {
            age(hours, test);
            rebuild(key);
            CacheEntry::clean(sandbox.path("two")).unwrap();
            assert_eq!(work_left(sandbox), left);
        }
        age(25, "");
        rebuild(5);
        assert_eq!((sandbox.key(), work_left(sandbox)), (Some(5), vec![]));
    });
}
