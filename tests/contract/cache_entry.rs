//! `CacheEntry`.

use std::path::Path;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Barrier, mpsc};
use std::time::Duration;
use std::{fs, io, thread};

use tenure::{CacheEntry, ErrorKind, RunError};

use crate::support::{Blow, DEADLINE, Sandbox, Spawn, role, served, wait_until};

fn names_in(sandbox: &Sandbox) -> Vec<String> {
    let name = |entry: io::Result<fs::DirEntry>| entry.unwrap().file_name().into_string().unwrap();
    let mut names: Vec<_> = fs::read_dir(sandbox.path("cache")).unwrap().map(name).collect();
    names.sort();
    names
}

fn never(_: &Path) -> io::Result<()> {
    panic!("it was built")
}

fn kind_of<T: std::fmt::Debug>(result: Result<T, RunError<io::Error>>) -> ErrorKind {
    let Err(RunError::Lease(error)) = result else { panic!("{result:?}") };
    error.kind()
}

#[test]
fn of_a_crowd_one_builds_each_key_and_all_hold_their_guards_together() {
    let sandbox = Sandbox::new();
    let (builds, together) = (AtomicU32::new(0), Barrier::new(8));
    for key in ["1", "2"] {
        thread::scope(|scope| {
            for _ in 0..8 {
                scope.spawn(|| {
                    let entry = CacheEntry::at(sandbox.path("cache/it")).key(key);
                    let guard = entry.ensure(|new| {
                        builds.fetch_add(1, Ordering::SeqCst);
                        fs::create_dir(new).and_then(|()| fs::write(new.join("key"), key))
                    });
                    together.wait();
                    assert_eq!(fs::read_to_string(guard.unwrap().join("key")).unwrap(), key);
                });
            }
        });
    }
    assert_eq!(
        (builds.into_inner(), names_in(&sandbox)),
        (2, vec![".it.tenure".into(), "it".into()])
    );
}

#[test]
fn a_waiter_is_told_who_builds_and_tries_for_itself_if_that_fails() {
    let sandbox = Sandbox::new();
    let (entry, mut waiter) = (CacheEntry::at(sandbox.path("cache/it")), None);
    let failed = entry.ensure(|new| {
        fs::write(new, "half")?;
        assert_eq!(kind_of(entry.ensure(never)), ErrorKind::Deadlock);
        assert!(!entry.try_remove().unwrap());
        let (sender, receiver) = mpsc::channel();
        let entry = entry.clone().on_wait(move |builders| sender.send(builders[0].pid).unwrap());
        waiter = Some(thread::spawn(move || entry.ensure(|new| fs::write(new, "whole")).map(drop)));
        assert_eq!(receiver.recv_timeout(DEADLINE).unwrap(), Some(std::process::id()));
        Err::<(), _>(io::Error::other("no network"))
    });
    assert!(matches!(failed, Err(RunError::Work(_))));
    served(waiter.unwrap()).unwrap();
    assert_eq!(sandbox.read("cache/it"), "whole");
}

#[test]
fn a_guard_keeps_it_from_being_removed_or_rebuilt() {
    let sandbox = Sandbox::new();
    let entry = CacheEntry::at(sandbox.path("cache/it"));
    let guard = entry.clone().key("1").ensure(|new| fs::write(new, "1")).unwrap();
    drop(entry.ensure(never).unwrap());
    assert!(!entry.try_remove().unwrap());
    assert_eq!(kind_of(entry.clone().key("2").ensure(never)), ErrorKind::Deadlock);
    assert_eq!(kind_of(entry.clone().key(" ").ensure(never)), ErrorKind::Invalid);
    drop(guard);
    assert!(entry.try_remove().unwrap() && entry.try_remove().unwrap());
    assert_eq!(names_in(&sandbox), [""; 0]);
}

#[test]
fn it_waits_for_the_command_until_that_is_past_its_ttl() {
    let sandbox = Sandbox::new();
    let (entry, gate) = (CacheEntry::at(sandbox.path("cache/it")), sandbox.gate("gate"));
    let script = format!(r#"echo command >"$TENURE_OUTPUT"; {}"#, gate.script());
    let builder = sandbox.job("once l --makes cache/it", &script).start();
    gate.reached();
    assert_eq!(kind_of(entry.clone().timeout(Duration::ZERO).ensure(never)), ErrorKind::Busy);
    assert_eq!(
        kind_of(entry.clone().timeout(Duration::from_millis(20)).ensure(never)),
        ErrorKind::TimedOut
    );
    gate.open();
    drop(entry.ensure(never).unwrap());
    builder.finish().exits(0);

    let request = sandbox.lease("l").request().ttl(Duration::from_millis(50));
    let late = request.once().key("2").ensure(sandbox.path("cache/it"), |new, _| {
        let entry = entry.key("2");
        served(thread::spawn(move || entry.ensure(|new| fs::write(new, "next")).map(drop)))
            .unwrap();
        fs::write(new, "late")
    });
    assert_eq!((late.unwrap(), sandbox.read("cache/it").as_str()), (None, "next"));
}

#[test]
fn clean_removes_what_the_dead_and_the_deleted_left_and_nothing_else() {
    if let Some(name) = role() {
        let entry = CacheEntry::at(Path::new("cache").join(&name));
        let entry = if name == "in-place" { entry.in_place() } else { entry };
        let built = entry.ensure(|new| {
            fs::write(new, "half")?;
            fs::write(&name, "")?;
            wait_until("the test to let it on", || !Path::new(&name).exists());
            io::Result::Ok(())
        });
        return drop(built.unwrap());
    }
    let sandbox = Sandbox::new();
    let [alive, dead, in_place] = ["alive", "dead", "in-place"].map(|name| {
        let builder = sandbox.child(name).start();
        wait_until("a builder to begin", || sandbox.path(name).exists());
        builder
    });
    for builder in [dead, in_place] {
        builder.strike(Blow::Kill);
        builder.finish();
    }
    for name in ["kept", "deleted"] {
        drop(
            CacheEntry::at(sandbox.path("cache").join(name))
                .ensure(|new| fs::write(new, ""))
                .unwrap(),
        );
    }
    fs::remove_file(sandbox.path("cache/deleted")).unwrap();
    sandbox.write("cache/.notes.tenure", "a user's own");
    CacheEntry::clean(sandbox.path("cache")).unwrap();
    CacheEntry::clean(sandbox.path("missing")).unwrap();
    fs::remove_file(sandbox.path("alive")).unwrap();
    alive.finish().exits(0);
    assert_eq!(
        names_in(&sandbox),
        [".alive.tenure", ".kept.tenure", ".notes.tenure", "alive", "kept"]
    );
}

#[test]
fn a_name_of_any_length_has_a_record() {
    let sandbox = Sandbox::new();
    let entry = CacheEntry::at(sandbox.path("cache").join("n".repeat(255))).key("1");
    drop(entry.ensure(|new| fs::write(new, "")).unwrap());
    CacheEntry::clean(sandbox.path("cache")).unwrap();
    drop(entry.ensure(never).unwrap());
    assert!(entry.try_remove().unwrap());
    assert_eq!(names_in(&sandbox), [""; 0]);
}

#[cfg(feature = "tokio")]
#[test]
fn a_dropped_build_is_gone_by_the_time_that_its_runtime_is() {
    let sandbox = Sandbox::new();
    let (path, lease) = (sandbox.path("cache/it"), sandbox.lease("l"));
    for has_lease in [false, true] {
        let (began, has_begun) = mpsc::channel();
        let build = async move |new: &Path| {
            fs::create_dir(new)?;
            (0..100).try_for_each(|number| fs::write(new.join(number.to_string()), ""))?;
            began.send(()).unwrap();
            std::future::pending::<io::Result<()>>().await
        };
        let (runtime, path, lease) =
            (tokio::runtime::Runtime::new().unwrap(), path.clone(), lease.clone());
        match has_lease {
            true => drop(runtime.spawn(async move { lease.ensure_async(path, build).await })),
            false => drop(runtime.spawn(CacheEntry::at(path).ensure_async(build))),
        }
        has_begun.recv_timeout(DEADLINE).unwrap();
        drop(runtime);
        assert_eq!(names_in(&sandbox), [""; 0]);
    }
}

#[cfg(feature = "tokio")]
#[test]
fn what_a_dropped_build_in_place_goes_on_writing_is_not_made() {
    let sandbox = Sandbox::new();
    let (entry, (began, has_begun)) =
        (CacheEntry::at(sandbox.path("cache/it")).in_place(), mpsc::channel());
    let runtime = tokio::runtime::Runtime::new().unwrap();
    runtime.spawn(entry.ensure_async(async move |_: &Path| {
        began.send(()).unwrap();
        std::future::pending::<io::Result<()>>().await
    }));
    has_begun.recv_timeout(DEADLINE).unwrap();
    drop(runtime);
    sandbox.write("cache/it", "half");
    let guard = entry.ensure(|new| fs::write(new, "whole")).unwrap();
    assert_eq!(fs::read_to_string(guard.path()).unwrap(), "whole");
}
