//! `status` and `history` on a terminal, over damaged leases, and over many.

use std::fs;

use crate::support::{Blow, Sandbox, Spawn, has_tool};

/// What a shell command shows on a terminal.
#[cfg(target_os = "linux")]
fn on_terminal(sandbox: &Sandbox, script: &str) -> String {
    let mut command = sandbox.command("script");
    command
        .args(["-qec", script, "/dev/null"])
        .env("TERM", "xterm")
        .env("SHELL", "/bin/sh")
        .env_remove("NO_COLOR");
    command.finish().exits(0).stdout
}

#[test]
#[cfg(target_os = "linux")]
fn colour_is_for_terminals_and_honours_no_color() {
    if !has_tool("script") {
        return;
    }
    let sandbox = Sandbox::new();
    sandbox.run("run job -- false").exits(1);
    for words in ["status", "status job", "history job"] {
        let shown = |prefix| on_terminal(&sandbox, &format!("{prefix} tenure {words}"));
        assert!(shown("").contains("\x1b[31mfailed (exit 1)"), "{words}");
        assert!(shown("NO_COLOR=").contains('\x1b'), "{words}");
        assert!(!shown("NO_COLOR=1").contains('\x1b'), "{words}");
        assert!(!shown("TERM=dumb").contains('\x1b'), "{words}");
        assert!(!sandbox.run(words).stdout.contains('\x1b'), "{words}");
    }
    assert!(!on_terminal(&sandbox, "tenure status --json").contains('\x1b'));
}

#[test]
#[cfg(target_os = "linux")]
fn history_draws_durations_as_bars_on_a_terminal_only() {
    if !has_tool("script") {
        return;
    }
    let sandbox = Sandbox::new();
    (0..4).for_each(|_| _ = sandbox.run("run job -- true").exits(0));
    let file = sandbox.lease_folder("job").join("history.jsonl");
    let mut history = String::new();
    for (line, seconds) in fs::read_to_string(&file).unwrap().lines().zip([0, 5, 21, 40]) {
        let mut run: serde_json::Value = serde_json::from_str(line).unwrap();
        run["started"] = "2027-01-01T00:00:00Z".into();
        run["finished"] = format!("2027-01-01T00:00:{seconds:02}Z").into();
        history += &format!("{run}\n");
    }
    fs::write(file, history).unwrap();

    let bars = |table: &str| -> Vec<String> {
        table.lines().skip(1).map(|row| row.chars().filter(|c| !c.is_ascii()).collect()).collect()
    };
    let expected = ["▏".into(), "██▌".into(), "█".repeat(10) + "▌", "█".repeat(20)];
    assert_eq!(bars(&on_terminal(&sandbox, "tenure history job")), expected);
    assert_eq!(bars(&sandbox.run("history job").stdout), [""; 4]);
}

#[test]
#[cfg(target_os = "linux")]
fn on_a_terminal_a_call_that_is_not_due_says_until_when() {
    if !has_tool("script") {
        return;
    }
    let sandbox = Sandbox::new();
    let call =
        |options| on_terminal(&sandbox, &format!("tenure run job --every 1h {options} -- true"));
    assert_eq!(call(""), "");
    assert!(call("").contains("'job' is not due until 2"));
    assert_eq!(call("-q"), "");
}

#[test]
fn check_names_an_orphaned_job() {
    let sandbox = Sandbox::new();
    let supervisor = sandbox.hold("run job", &sandbox.gate("gate"));
    sandbox.run("status --check").exits(0);
    supervisor.strike(Blow::Kill);
    supervisor.finish();
    sandbox.run("status --check").exits(1).says("'job' is orphaned");
}

#[test]
fn one_damaged_lease_hides_no_other() {
    let sandbox = Sandbox::new();
    for name in ["damaged", "newer", "sound"] {
        sandbox.run(&format!("run {name} -- true")).exits(0);
    }
    fs::write(sandbox.lease_folder("damaged").join("record.json"), "{\"vers").unwrap();
    fs::write(sandbox.lease_folder("newer").join("record.json"), r#"{"version":99}"#).unwrap();
    fs::write(sandbox.lease_folder("file"), "").unwrap();

    let table =
        sandbox.run("status").exits(125).says("'damaged' is damaged").says("upgrade tenure");
    let starts: Vec<Vec<_>> = table
        .stdout
        .lines()
        .map(|row| row.split("  ").filter(|cell| !cell.is_empty()).map(str::trim).take(2).collect())
        .collect();
    assert_eq!(
        starts[1..5],
        [
            ["damaged", "free (damaged)"],
            ["sound", "free"],
            ["file", "unreadable"],
            ["newer", "unreadable"]
        ]
    );
    assert_eq!(sandbox.run("status --json").exits(125).json()[1]["name"], "sound");
    let metrics = sandbox.run("status --prometheus").exits(0).stdout;
    for (name, value) in [("damaged", 1), ("newer", 1), ("file", 1), ("sound", 0)] {
        let labels = format!("{{lease=\"{name}\",store=\"{}\"}}", sandbox.open().location());
        assert!(metrics.contains(&format!("tenure_unreadable{labels} {value}")));
        assert!(metrics.contains(&format!("tenure_healthy{labels} {}", 1 - value)));
    }
    sandbox.run("run damaged -- true").exits(0);
    sandbox.run("status --prometheus --max-age 1h").exits(125);
    sandbox.run("status sound").exits(0);
}

#[test]
fn status_makes_as_many_system_calls_for_each_lease_however_many_there_are() {
    if !has_tool("strace") {
        return;
    }
    let sandbox = Sandbox::new();
    let calls_for_each = |count: usize| {
        let store = sandbox.open();
        for index in 0..count {
            store.lease(&index.to_string()).unwrap().acquire().unwrap().release().unwrap();
        }
        // Few descriptors, so that keeping one for each lease would fail.
        let table = sandbox.shell("ulimit -n 32; strace -o calls tenure status").finish().exits(0);
        assert_eq!(table.stdout.lines().count(), count + 2);
        sandbox.read("calls").lines().count() / count
    };
    assert!(calls_for_each(100) >= calls_for_each(1000));
}

#[test]
fn a_reader_that_has_gone_is_no_error() {
    let sandbox = Sandbox::new();
    for words in ["status", "history job", "completions bash", "man", "--help"] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let output = sandbox.tenure(words).stdout(writer).output().unwrap();
        assert_eq!((output.status.code(), &*output.stderr), (Some(0), &b""[..]), "{words}");
    }
}

#[test]
fn a_scheduled_failure_outlasts_the_record() {
    let sandbox = Sandbox::new();
    sandbox.run("run l --every 1h -- true").exits(0);
    sandbox.run("run l --every 1h --force -- false").exits(1);
    std::fs::remove_file(sandbox.path("store/l.lease/record.json")).unwrap();
    sandbox.run("status l --check").exits(1);
}
