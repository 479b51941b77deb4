//! Making a path once.

use std::path::Path;
use std::{fs, io};

use tenure::{CacheEntry, ErrorKind, Loss, RunError};

use crate::support::{Blow, Sandbox, Spawn};

fn names_in(folder: impl AsRef<Path>) -> Vec<String> {
    let name = |entry: io::Result<fs::DirEntry>| entry.unwrap().file_name().into_string().unwrap();
    let mut names: Vec<_> = fs::read_dir(folder).unwrap().map(name).collect();
    names.sort();
    names
}

/// All that a cache holds once `it` is made.
const MADE: [&str; 2] = [".it.tenure", "it"];

fn make(sandbox: &Sandbox, options: &str, script: &str) -> crate::support::Done {
    sandbox.job(&format!("once l --makes cache/it {options}"), script).finish()
}

#[test]
fn one_of_a_crowd_makes_it_and_no_lease_is_left() {
    let sandbox = Sandbox::new();
    let script = r#"mkdir "$TENURE_OUTPUT"; echo whole >"$TENURE_OUTPUT/f"; [ ! -e cache/it ]"#;
    for done in sandbox.crowd("once l --makes cache/it", script) {
        done.exits(0);
    }
    assert_eq!((sandbox.read("runs"), sandbox.read("cache/it/f")), ("\n".into(), "whole\n".into()));
    assert_eq!(names_in(sandbox.path("cache")), MADE);
    assert_eq!(sandbox.open().leases().unwrap().count(), 0);
}

#[test]
fn a_path_that_exists_needs_no_lease_and_force_replaces_it() {
    let sandbox = Sandbox::new();
    make(&sandbox, "", r#"echo old >"$TENURE_OUTPUT""#).exits(0);
    let reader = sandbox.lease("l").request().shared().acquire().unwrap();
    make(&sandbox, "--no-wait", "false").exits(0);
    assert_eq!(
        sandbox.lease("l").ensure(sandbox.path("cache/it"), |_| Err::<(), _>(())).unwrap(),
        None
    );
    drop(reader);
    make(&sandbox, "--force", r#"mkdir "$TENURE_OUTPUT""#).exits(0);
    assert!(sandbox.path("cache/it").is_dir());
    assert_eq!(names_in(sandbox.path("cache")), MADE);
}

#[test]
fn a_failure_or_a_success_that_made_nothing_leaves_no_file_and_is_remembered() {
    let sandbox = Sandbox::new();
    make(&sandbox, "", r#"echo half >"$TENURE_OUTPUT"; exit 3"#).exits(3);
    make(&sandbox, "", "true").exits(125).says("made nothing").says("TENURE_OUTPUT");
    assert_eq!(names_in(sandbox.path("cache")), [""; 0]);
    sandbox.run("status --check").exits(1).says("has failed");
    make(&sandbox, "", r#"echo $TENURE_PREVIOUS; echo >"$TENURE_OUTPUT""#)
        .exits(0)
        .prints("failed\n");
    assert_eq!(sandbox.open().leases().unwrap().count(), 0);
}

#[test]
fn the_next_builder_removes_what_a_crash_left() {
    let sandbox = Sandbox::new();
    let gate = sandbox.gate("gate");
    let script = format!(r#"mkdir "$TENURE_OUTPUT"; echo >"$TENURE_OUTPUT/f"; {}"#, gate.script());
    let builder = sandbox.job("once l --makes cache/it", &script).start();
    gate.reached();
    builder.tree.strike(Blow::Kill);
    builder.finish();
    make(&sandbox, "", r#"echo whole >"$TENURE_OUTPUT""#).exits(0);
    assert_eq!(names_in(sandbox.path("cache")), MADE);
}

#[test]
fn a_builder_that_has_lost_the_lease_installs_nothing() {
    let sandbox = Sandbox::new();
    let (lease, path) = (sandbox.lease("l"), sandbox.path("cache/it"));
    let late = lease.ensure(&path, |new| {
        fs::write(new, "late")?;
        sandbox
            .job("once l --steal --makes cache/it", r#"echo thief >"$TENURE_OUTPUT""#)
            .finish()
            .exits(0);
        fs::read(new)
    });
    let Err(RunError::Lease(error)) = late else { panic!("{late:?}") };
    assert!(matches!(error.kind(), ErrorKind::Lost(Loss::Stolen | Loss::Gone)), "{error}");
    assert_eq!(sandbox.read("cache/it"), "thief\n");
    assert_eq!(names_in(sandbox.path("cache")), MADE);
}

#[test]
fn a_new_key_or_a_missing_path_has_it_built_again() {
    let sandbox = Sandbox::new();
    let build = |key, file| {
        make(
            &sandbox,
            &format!("--key {key}"),
            &format!(r#"mkdir "$TENURE_OUTPUT"; touch "$TENURE_OUTPUT/{file}""#),
        )
    };
    for (key, file, found) in [(1, "a", "a"), (1, "b", "a"), (2, "c", "c")] {
        build(key, file).exits(0);
        assert_eq!(names_in(sandbox.path("cache/it")), [found]);
    }
    fs::remove_dir_all(sandbox.path("cache/it")).unwrap();
    build(2, "d").exits(0);
    assert_eq!(
        (names_in(sandbox.path("cache")), names_in(sandbox.path("cache/it"))),
        (MADE.map(String::from).to_vec(), vec!["d".into()])
    );
}

#[test]
fn a_success_counts_only_for_the_path_that_it_made() {
    let sandbox = Sandbox::new();
    let task = |key| sandbox.lease("l").request().once().key(key);
    let builds = |name, key| {
        task(key).ensure(sandbox.path(name), |new, _| fs::write(new, key)).unwrap().is_some()
    };
    for (name, key) in [("a", "1"), ("b", "1"), ("a", "2"), ("b", "2")] {
        assert!(builds(name, key), "{name} {key}");
    }
    assert!(!builds("./b", "2") && !builds("a", "2"));
    task("3").run(|_| io::Result::Ok(())).unwrap();
    assert!(builds("b", "3"));
}

#[test]
fn what_another_lease_has_made_meanwhile_stays() {
    let sandbox = Sandbox::new();
    for (name, file) in [("file", None), ("folder", Some("f"))] {
        let path = sandbox.path("cache").join(name);
        let inside = |path: &Path| file.map_or(path.into(), |file| path.join(file));
        let build = |new: &Path, text| {
            file.map_or(Ok(()), |_| fs::create_dir(new))?;
            fs::write(inside(new), text)
        };
        let late = sandbox.lease("l").ensure(&path, |new| {
            sandbox.lease("m").ensure(&path, |new| build(new, "first")).unwrap();
            build(new, "second")
        });
        assert_eq!(fs::read_to_string(inside(&path)).unwrap(), "first");
        assert_eq!(late.unwrap(), None);
    }
    assert_eq!(names_in(sandbox.path("cache")).len(), 4);
}

#[test]
fn a_job_that_fails_is_told_of_a_path_that_it_wrote_directly() {
    let sandbox = Sandbox::new();
    make(&sandbox, "", "echo half >cache/it; exit 3").exits(3).says("will take it as made");
    assert_eq!(make(&sandbox, "--force", "exit 3").exits(3).stderr, "");
}

#[test]
fn a_waiter_shares_only_the_failure_of_its_own_work() {
    for (leader, waiter, code) in [
        ("once l --makes a", "--makes a", 3),
        ("once l --makes a", "--makes b", 0),
        ("once l --key 1", "--key 1", 3),
        ("once l --key 1", "--key 2", 0),
        ("run l", "--makes a", 0),
    ] {
        let sandbox = Sandbox::new();
        let gate = sandbox.gate("gate");
        let leader = sandbox.job(leader, &format!("{}; exit 3", gate.script())).start();
        gate.reached();
        let script = r#"[ "$TENURE_OUTPUT" = "" ] || echo >"$TENURE_OUTPUT""#;
        let waiter = sandbox.job(&format!("once l {waiter}"), script).start();
        sandbox.wait_for_waiters("l", 1);
        gate.open();
        leader.finish().exits(3);
        waiter.finish().exits(code);
    }
}

/// Spawning the calls shows that their futures are `Send`.
#[cfg(feature = "tokio")]
#[tokio::test]
async fn tasks_build_once_and_take_over_from_one_that_was_dropped() {
    let sandbox = Sandbox::new();
    let (began, has_begun) = tokio::sync::oneshot::channel();
    let (lease, path) = (sandbox.lease("l"), sandbox.path("cache/it"));
    let stuck = tokio::spawn(lease.request().once().ensure_async(path.clone(), async |new, _| {
        fs::write(new, "half")?;
        began.send(()).unwrap();
        std::future::pending::<io::Result<()>>().await
    }));
    has_begun.await.unwrap();
    let tasks = [(); 5].map(|()| (lease.clone(), path.clone())).map(|(lease, path)| {
        tokio::spawn(
            async move { lease.ensure_async(path, async |new| fs::write(new, "whole")).await },
        )
    });
    stuck.abort();
    let mut builds = 0;
    for task in tasks {
        builds += task.await.unwrap().unwrap().iter().count();
    }
    assert_eq!((builds, sandbox.read("cache/it").as_str()), (1, "whole"));
    crate::support::wait_until("the tidying", || names_in(sandbox.path("cache")) == MADE);
}

#[test]
fn nobody_but_its_own_job_is_told_that_a_path_is_made_while_the_lease_is_held() {
    let sandbox = Sandbox::new();
    make(&sandbox, "", r#"echo old >"$TENURE_OUTPUT""#).exits(0);
    sandbox.job("run l", "tenure run l --makes cache/it -- false").finish().exits(0);
    let cleaner = sandbox.lease("l").acquire().unwrap();
    make(&sandbox, "--no-wait", "false").exits(75);
    let own = sandbox.lease("l").request().under(&cleaner).once();
    assert_eq!(own.ensure(sandbox.path("cache/it"), |_, _| Err::<(), _>(())).unwrap(), None);
    let waiter = sandbox.job("once l --makes cache/it", r#"echo new >"$TENURE_OUTPUT""#).start();
    sandbox.wait_for_waiters("l", 1);
    fs::remove_file(sandbox.path("cache/it")).unwrap();
    drop(cleaner);
    waiter.finish().exits(0);
    assert_eq!(sandbox.read("cache/it"), "new\n");
}

#[test]
fn the_key_and_the_time_of_a_build_go_with_the_path_to_another_lease() {
    let sandbox = Sandbox::new();
    make(&sandbox, "--key 1 --every 1h", r#"echo old >"$TENURE_OUTPUT""#).exits(0);
    fs::create_dir(sandbox.path("copy")).unwrap();
    for name in MADE {
        fs::copy(sandbox.path("cache").join(name), sandbox.path("copy").join(name)).unwrap();
    }
    let other = |options: &str| sandbox.run(&format!("once m --makes copy/it {options} -- false"));
    other("--key 1 --every 1h").exits(0);
    other("").exits(0);
    other("--key 2").exits(1);
    other("--key 1 --every 1ms").exits(1);
    // Neither failure has touched it.
    other("--key 1").exits(0);
}

#[test]
fn only_force_replaces_a_folder_that_was_not_made_here() {
    let sandbox = Sandbox::new();
    let (path, script) =
        (sandbox.path("cache/it"), r#"mkdir "$TENURE_OUTPUT"; touch "$TENURE_OUTPUT/new""#);
    let plant = || {
        _ = fs::remove_dir_all(&path);
        fs::create_dir_all(&path).unwrap();
        sandbox.write("cache/it/mine", "");
    };
    // The second time, it has the record of an earlier build beside it.
    for _ in 0..2 {
        plant();
        make(&sandbox, "", "false").exits(0);
        for options in ["--key 2", "--every 1ms", "--key 2 --in-place"] {
            make(&sandbox, options, script).exits(125).says("did not make").says("--force");
        }
        assert_eq!(names_in(&path), ["mine"]);
        assert_eq!(names_in(sandbox.path("cache")), ["it"]);
        make(&sandbox, "--key 1 --force", script).exits(0);
        assert_eq!(names_in(&path), ["new"]);
        if cfg!(windows) {
            break;
        }
    }
}

#[test]
fn an_empty_folder_is_made_only_if_it_was_built_so() {
    let sandbox = Sandbox::new();
    fs::create_dir_all(sandbox.path("cache/it")).unwrap();
    make(&sandbox, "", "exit 3").exits(3);
    make(&sandbox, "", r#"mkdir "$TENURE_OUTPUT""#).exits(0);
    make(&sandbox, "", "exit 3").exits(0);
    make(&sandbox, "--force", r#"mkdir "$TENURE_OUTPUT"; touch "$TENURE_OUTPUT/f""#).exits(0);
    fs::remove_file(sandbox.path("cache/it/f")).unwrap();
    make(&sandbox, "", "exit 3").exits(3);
}

#[test]
fn a_build_in_place_counts_only_once_it_has_succeeded() {
    let sandbox = Sandbox::new();
    let gate = sandbox.gate("gate");
    let half = r#"mkdir "$TENURE_OUTPUT"; touch cache/it/half"#;
    make(&sandbox, "--in-place", &format!("{half}; exit 3")).exits(3);
    assert_eq!(names_in(sandbox.path("cache")), [""; 0]);
    let crashing = sandbox
        .job("once l --makes cache/it --in-place", &format!("{half}; {}", gate.script()))
        .start();
    gate.reached();
    sandbox.run("run m --makes cache/it --in-place -- false").exits(75).says("being built by");
    crashing.tree.strike(Blow::Kill);
    crashing.finish();
    make(&sandbox, "--in-place", r#"mkdir "$TENURE_OUTPUT" && touch cache/it/whole"#).exits(0);
    make(&sandbox, "--in-place", "false").exits(0);
    assert_eq!(names_in(sandbox.path("cache/it")), ["whole"]);
    assert_eq!(names_in(sandbox.path("cache")), MADE);
}

#[test]
fn to_the_command_a_guard_in_the_way_of_a_rebuild_is_a_busy_lease() {
    let sandbox = Sandbox::new();
    let entry = CacheEntry::at(sandbox.path("cache/it")).key("1");
    let guard = entry.ensure(|new| fs::write(new, "old")).unwrap();
    make(&sandbox, "--key 1", "false").exits(0);
    make(&sandbox, "--key 2 --no-wait", "false").exits(75).says("in use");
    let rebuild =
        sandbox.job("once l --makes cache/it --key 2", r#"echo new >"$TENURE_OUTPUT""#).start();
    rebuild.wait_to_say("waiting for");
    make(&sandbox, "--key 1 --no-wait", "false").exits(0);
    assert_eq!(sandbox.read("cache/it"), "old");
    drop(guard);
    rebuild.finish().exits(0);
    drop(entry.key("2").ensure(|_| Err::<(), _>(())).unwrap());
    assert_eq!(sandbox.read("cache/it"), "new\n");
    assert_eq!(sandbox.lease("l").history().unwrap().len(), 1);
}
