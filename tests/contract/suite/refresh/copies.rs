//! What is kept of outputs and old values, and the calls that log in and out.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Barrier;
use std::{fs, thread};

use serde_json::{Value, json};
use tenure::{ErrorKind, RefreshError, SharedValue};

use crate::support::Sandbox;
use crate::support::tokens::{EXPIRED, FRESH, kept};

fn files_under(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths.flat_map(|path| if path.is_dir() { files_under(&path) } else { vec![path] }).collect()
}

/// The contents of the files in the sandbox that `is_wanted` picks by name and contents.
fn contents(sandbox: &Sandbox, is_wanted: impl Fn(&str, &str) -> bool) -> BTreeSet<String> {
    let read = |path: PathBuf| {
        let text = fs::read_to_string(&path).ok()?;
        is_wanted(path.file_name()?.to_str()?, &text).then_some(text)
    };
    files_under(&sandbox.path("")).into_iter().filter(|it| it.is_file()).filter_map(read).collect()
}

fn copies(sandbox: &Sandbox) -> BTreeSet<String> {
    contents(sandbox, |name, _| name.contains(".kept-"))
}

/// Runs `test` on a value in the store, in a file under a lease, and in a file with no lease. It
/// gets the options under which the command refreshes the same value.
fn in_every_home(test: impl Fn(&Sandbox, &SharedValue, &str)) {
    let sandbox = Sandbox::new();
    test(&sandbox, &sandbox.lease("l").request().refresh(), "");
    if sandbox.store.to_str().is_some_and(|store| store.starts_with("postgres")) {
        return;
    }
    let sandbox = Sandbox::new();
    test(&sandbox, &sandbox.lease("l").request().refresh().file(sandbox.path("f")), "--file f");
    let sandbox = Sandbox::new();
    test(&sandbox, &SharedValue::at(sandbox.path("f")), "--file f");
}

#[test]
fn the_first_and_the_latest_output_since_the_last_good_value_are_kept() {
    let sandbox = Sandbox::new();
    for round in ["a", "b"] {
        sandbox.refresh("", &EXPIRED.replace("old", round)).exits(0);
        assert!(copies(&sandbox).is_empty());
        for call in 1..=5 {
            let output = format!("{round}{call}");
            assert_eq!(kept(&sandbox.refresh("", &output).exits(125).stderr), output);
        }
        assert_eq!(copies(&sandbox), [format!("{round}1"), format!("{round}5")].into());
    }
}

#[test]
fn the_first_and_the_latest_old_value_that_had_more_than_its_successor_are_kept() {
    let sandbox = Sandbox::new();
    let value = |key: u32| format!(r#"{{"expires_at":1,"a":[{{"b":{{"k{key}":1}}}}]}}"#);
    sandbox.refresh("", &value(1)).exits(0);
    for key in 2..=5 {
        assert_eq!(kept(&sandbox.refresh("", &value(key)).exits(0).stderr), value(key - 1));
    }
    let with_more = value(5).replace(":1}", r#":2,"more":1}"#);
    assert!(!sandbox.refresh("", &with_more).exits(0).stderr.contains("kept"));
    assert_eq!(copies(&sandbox), [value(1), value(4)].into());
    sandbox.refresh("--lifetime 1h", "plain").exits(0).says("another form");
    assert_eq!(copies(&sandbox), [value(1), with_more].into());
}

#[test]
fn a_closure_that_removes_a_profile_leaves_no_copy_of_it() {
    in_every_home(|sandbox, shared, _| {
        shared.set(&json!({"a": {"refresh_token": "SECRET"}, "b": {"token": "t"}})).unwrap();
        let without_a = json!({"b": {"token": "t"}});
        shared.get(|_| false, |_| Ok::<_, ()>(without_a.clone())).unwrap();
        assert_eq!(shared.peek().unwrap(), Some(without_a));
        assert_eq!(contents(sandbox, |_, text| text.contains("SECRET")), [].into());
    });
}

#[test]
fn logging_in_or_out_leaves_nothing_of_the_old_session() {
    for logs_in in [true, false] {
        in_every_home(|sandbox, shared, options| {
            sandbox.refresh(options, r#"{"more":"SECRET-0","expires_in":0}"#).exits(0);
            sandbox.refresh(options, EXPIRED).exits(0).says("kept in");
            sandbox.refresh(options, "SECRET-2").exits(125).says("kept in");
            let new = logs_in.then(|| json!({"user": "new", "expires_in": 3600}));
            new.as_ref().map_or_else(|| shared.remove(), |new| shared.set(new)).unwrap();
            assert_eq!(contents(sandbox, |_, text| text.contains("SECRET")), [].into());
            assert_eq!(shared.peek().unwrap(), new);
            let expected = new.map_or(FRESH.into(), |new| new.to_string());
            sandbox.refresh(options, FRESH).exits(0).prints(&expected);
        });
    }
}

#[test]
fn a_login_replaces_what_cannot_be_read_and_a_logout_needs_no_session() {
    in_every_home(|_, shared, _| {
        shared.remove().unwrap();
        assert_eq!(shared.peek::<Value>().unwrap(), None);
        shared.update(|_| Ok::<_, ()>(b"{SECRET".into())).unwrap();
        let unreadable = shared.peek::<Value>().unwrap_err();
        assert!(
            unreadable.kind() == ErrorKind::BadValue && !unreadable.to_string().contains("SECRET")
        );
        shared.set("token").unwrap();
        assert_eq!(shared.peek().unwrap(), Some("token".to_owned()));
    });
}

#[test]
fn a_logout_waits_for_a_refresh_in_flight_and_a_peek_does_not() {
    in_every_home(|_, shared, _| {
        shared.set(&1).unwrap();
        let (rotating, (is_waiting, waited)) = (&Barrier::new(2), std::sync::mpsc::channel());
        thread::scope(|scope| {
            let rotate = move |_| {
                rotating.wait();
                waited.recv().map(|()| 2)
            };
            scope.spawn(|| assert_eq!(shared.get(|_| false, rotate).unwrap(), 2));
            rotating.wait();
            assert_eq!(shared.peek().unwrap(), Some(1));
            shared.clone().on_wait(move |_| _ = is_waiting.send(())).remove().unwrap();
        });
        assert_eq!(shared.peek::<u32>().unwrap(), None);
    });
}

#[test]
fn a_closure_that_has_lost_its_lease_does_not_undo_a_logout() {
    let sandbox = Sandbox::new();
    let shared = sandbox.lease("l").request().refresh();
    let log_in_slowly = |_| {
        sandbox.run("release l --force").exits(0);
        thread::scope(|scope| scope.spawn(|| shared.remove()).join().unwrap())
            .map(|()| "SECRET".to_owned())
    };
    assert!(matches!(shared.get(|_| true, log_in_slowly), Err(RefreshError::Unsaved { .. })));
    assert_eq!(contents(&sandbox, |_, text| text.contains("SECRET")), [].into());
}

#[test]
fn no_update_is_lost_and_one_that_fails_changes_nothing() {
    in_every_home(|_, shared, _| {
        let append =
            |old: Option<Vec<u8>>| Ok::<_, ()>([old.unwrap_or_default(), b"x".into()].concat());
        thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| (0..5).for_each(|_| _ = shared.update(append).unwrap()));
            }
        });
        assert!(matches!(shared.update(|_| Err(7)), Err(RefreshError::Work(7))));
        assert_eq!(shared.update(append).unwrap(), b"x".repeat(21));
    });
}

#[test]
fn a_call_from_inside_its_own_closure_is_a_deadlock() {
    in_every_home(|_, shared, _| {
        let failed = shared.get(|_| false, |_| shared.remove());
        assert!(matches!(failed, Err(RefreshError::Work(it)) if it.kind() == ErrorKind::Deadlock));
    });
}

#[cfg(feature = "tokio")]
#[test]
fn each_call_that_waits_has_an_async_form() {
    in_every_home(|_, shared, _| {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(async {
            let next = |old: Option<u32>| async move { old.map(|old| old + 1).ok_or(()) };
            shared.set_async(&1).await.unwrap();
            assert_eq!(shared.get_async(|it| *it > 1, next).await.unwrap(), 2);
            assert_eq!(shared.replace_async(&2, |_| true, next).await.unwrap(), 3);
            shared
                .update_async(|old| async { old.map(|it| it.repeat(2)).ok_or(()) })
                .await
                .unwrap();
            assert_eq!(shared.peek().unwrap(), Some(33));
            shared.remove_async().await.unwrap();
            assert_eq!(shared.peek::<u32>().unwrap(), None);
        });
    });
}
