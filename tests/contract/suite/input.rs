//! Names, and input that is refused.

use std::ffi::OsString;

use crate::support::{MINISH, Sandbox, Spawn, os};

#[test]
fn different_names_never_share_a_lease_and_none_leaves_the_store() {
    let sandbox = Sandbox::new();
    let outside = sandbox.path("outside");
    let short = "a/b|a_b|A/B|a%2Fb|a%2fb|a b|a| a|a |a.lease|.|..|../up|/|\u{e9}|e\u{301}|'; --";
    let mut names: Vec<_> = short.split('|').map(String::from).collect();
    names.extend(["x".repeat(200), "x".repeat(199), outside.to_str().unwrap().into()]);
    names.extend(["\u{e9}", "\u{e8}"].map(|last| "\u{e9}".repeat(99) + last));

    let store = sandbox.open();
    let _guards: Vec<_> =
        names.iter().map(|name| store.lease(name).unwrap().try_acquire().unwrap()).collect();
    for name in &names {
        sandbox.tenure("run").args([name, "--", "true"]).finish().exits(75);
    }
    names.sort();
    let listed: Vec<_> = store.leases().unwrap().map(|lease| lease.name().to_owned()).collect();
    assert_eq!(listed, names);
    for entry in std::fs::read_dir(sandbox.path("")).unwrap() {
        assert_eq!(entry.unwrap().path(), sandbox.store);
    }
}

#[test]
fn a_job_renews_under_the_longest_and_oddest_names() {
    let sandbox = Sandbox::new();
    for name in ["\u{e9}".repeat(100), "a b/$c%20".into()] {
        let script = "tenure renew && printf %s \"$TENURE_NAME\"";
        let job = ["--", MINISH, "-c", script];
        sandbox.tenure("run").arg(&name).args(job).finish().exits(0).prints(&name);
    }
}

#[test]
fn bad_input_gets_125_and_one_line_and_changes_nothing() {
    let sandbox = Sandbox::new();
    let long = "x".repeat(201);
    let too_high = u64::from(tenure::command_support::MAX_EXIT_CODE) + 1;
    let refusals: [(&str, OsString, &str); 14] = [
        ("run", "".into(), "1 to 200 bytes"),
        ("run", long.into(), "1 to 200 bytes"),
        ("run", "two\nlines".into(), "control character"),
        ("run", os::not_unicode(), "UTF-8"),
        ("run l --also", "".into(), "1 to 200 bytes"),
        ("run l --ttl", "soon".into(), "350ms"),
        ("run l --ttl", "0".into(), "longer"),
        ("run l --grace", "1e999".into(), "350ms"),
        ("run l", "--wait=-1s".into(), "350ms"),
        ("run l --busy-exit", too_high.to_string().into(), "from 0 to"),
        ("acquire l --ttl 1h --id", " ".into(), "id is empty"),
        ("renew l --id", "".into(), "id is empty"),
        ("renew", "l".into(), "--id"),
        ("release", "l".into(), "--force"),
    ];
    for (words, last, remedy) in refusals {
        let mut command = sandbox.tenure(words);
        command.arg(last);
        if words.starts_with("run") {
            command.args(["--", "echo", "ran"]);
        }
        let refused = command.finish().exits(125).prints("").says(remedy);
        assert_eq!(refused.stderr.lines().count(), 1, "{refused:?}");
    }
    sandbox.run("release l --id a").exits(75);
    assert_eq!(sandbox.open().leases().unwrap().count(), 0);
}
