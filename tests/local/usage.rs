//! The help, the completions, the man pages, and what a slip on the command line is told.

use std::time::Duration;

use assert_cmd::assert::Assert;

use crate::support::{Sandbox, Spawn, has_tool};

/// One call of `tenure`, whose whole output is to be compared. A mismatch is shown as a diff.
fn call(sandbox: &Sandbox, words: &str) -> Assert {
    assert_cmd::Command::from_std(sandbox.tenure(words)).timeout(Duration::from_secs(60)).assert()
}

/// Each subcommand that the help lists, with its own help.
pub fn subcommands(sandbox: &Sandbox) -> Vec<(String, String)> {
    let help = sandbox.run("--help").exits(0).stdout;
    let listed = help.split("Options:\n").next().unwrap().lines();
    let names = listed.filter_map(|line| line.strip_prefix("  ")?.split(' ').next());
    let help_of = |name| sandbox.run(&format!("{name} --help")).exits(0).stdout;
    let all: Vec<_> = names.map(|name| (name.to_owned(), help_of(name))).collect();
    assert!(all.len() >= 13, "{help}");
    all
}

/// The long options that a help lists, without their dashes.
pub fn options(help: &str) -> Vec<&str> {
    let lines = help.lines().filter(|line| line.starts_with("  -") || line.starts_with("      --"));
    lines.filter_map(|line| line.split_once("--")?.1.split([' ', '[']).next()).collect()
}

#[test]
fn each_slip_gets_its_one_line_and_changes_nothing() {
    let sandbox = Sandbox::new();
    for case in include_str!("usage.txt").split("\n\n") {
        let (words, message) = case.trim_end().split_once('\n').unwrap();
        let words = words.strip_prefix("$ tenure").unwrap();
        call(&sandbox, words).code(125).stdout("").stderr(format!("{message}\n"));
    }
    assert!(!sandbox.path("store").exists());
}

#[test]
fn habits_from_flock_just_work() {
    let sandbox = Sandbox::new();
    sandbox.run("run -n /srv/job echo -n no-dashes").exits(0).prints("no-dashes");
    assert_eq!(sandbox.status("/srv/job")["last_run"]["outcome"], "succeeded");
    for option in ["-c", "--command"] {
        sandbox.tenure("run -x job").args([option, "echo $((1 + 1))"]).finish().prints("2\n");
    }
    let _guard = sandbox.lease("job").request().shared().acquire().unwrap();
    sandbox.run("run -s job true").exits(0);
    for option in [
        "-n",
        "--nb",
        "--nonblock",
        "--nonblocking",
        "-w 0.01",
        "--timeout 0",
        "--wait 0",
        "--wait 0.01",
        "-xn",
    ] {
        sandbox.run(&format!("run {option} job true")).exits(75);
    }
    sandbox.run("run -n -E 7 job true").exits(7);
    sandbox.run("run --conflict-exit-code 0 job false").exits(0);
}

#[test]
fn a_name_may_start_with_a_dash_after_a_separator() {
    let sandbox = Sandbox::new();
    call(&sandbox, "run -- -job echo a").success().stdout("a\n");
    call(&sandbox, "run -- -job -- echo b").success().stdout("b\n");
    call(&sandbox, "run job -- echo -- c").success().stdout("-- c\n");
    assert_eq!(sandbox.lease("-job").history().unwrap().len(), 2);
}

#[test]
fn no_arguments_is_bad_usage_that_shows_the_help() {
    let sandbox = Sandbox::new();
    sandbox.run("").exits(125).prints("").says("Exit codes:");
    call(&sandbox, "--version").success().stdout(concat!(
        "tenure ",
        env!("CARGO_PKG_VERSION"),
        "\n"
    ));
}

#[test]
fn each_subcommand_has_a_help_with_an_example() {
    let sandbox = Sandbox::new();
    for (name, help) in subcommands(&sandbox) {
        let examples = help.split_once("\nExample").map_or("", |(_, rest)| rest);
        assert!(examples.contains(&format!("tenure {name}")), "{help}");
        call(&sandbox, &format!("help {name}")).success().stdout(help);
    }
}

/// A doc comment on a struct of options would take the description's place.
#[test]
fn each_help_opens_with_the_description_in_the_list_of_subcommands() {
    let sandbox = Sandbox::new();
    let list = sandbox.run("--help").exits(0).stdout;
    for (name, help) in subcommands(&sandbox) {
        let listed = list.lines().find_map(|line| line.strip_prefix(&format!("  {name} ")));
        assert_eq!(help.lines().next(), listed.map(str::trim));
    }
}

#[test]
fn the_help_groups_subcommands_under_headings() {
    let sandbox = Sandbox::new();
    let help = sandbox.run("--help").exits(0).stdout;
    for (heading, name) in [("Running jobs:", "\n  jobs "), ("Looking:", "\n  log ")] {
        let group = help.split("\n\n").find(|group| group.starts_with(heading));
        assert!(group.is_some_and(|group| group.contains(name)), "{heading}\n{help}");
    }
    sandbox.run("help").exits(0).prints(&help);
}

#[test]
fn the_help_groups_options_under_headings() {
    let help = Sandbox::new().run("run --help").exits(0).stdout;
    for (heading, option) in [
        ("When to run:", "every"),
        ("The job:", "ttl"),
        ("Waiting:", "no-wait"),
        ("Other holders:", "steal"),
        ("Store and messages:", "busy-exit"),
    ] {
        let group = help.split("\n\n").find(|group| group.starts_with(heading));
        assert!(group.is_some_and(|group| options(group).contains(&option)), "{heading}\n{help}");
    }
}

#[test]
fn completions_and_man_pages_have_every_option() {
    let sandbox = Sandbox::new();
    sandbox.run("man pages").exits(0).prints("");
    sandbox.run("man").exits(0).prints(&sandbox.read("pages/tenure.1"));
    let scripts =
        ["bash", "zsh", "fish"].map(|it| sandbox.run(&format!("completions {it}")).exits(0));
    for (name, help) in subcommands(&sandbox) {
        let page = sandbox.read(&format!("pages/tenure-{name}.1")).replace(r"\-", "-");
        assert!(page.contains(".SH \"EXAMPLE"), "{page}");
        for option in options(&help) {
            assert!(page.contains(&format!("--{option}")), "{name} {option}");
            assert!(scripts.iter().all(|script| script.stdout.contains(option)), "{option}");
        }
    }
}

#[test]
fn man_pages_render_without_a_warning() {
    if !has_tool("groff") {
        return;
    }
    let sandbox = Sandbox::new();
    let script = "tenure man pages; for page in pages/*; do groff -man -ww -z -Tutf8 $page; done";
    assert_eq!(sandbox.shell(script).finish().exits(0).stderr, "");
}

#[test]
fn bash_completes_subcommands_and_options() {
    if !has_tool("bash") {
        return;
    }
    let script = r#"eval "$(tenure completions bash)"
        try() { COMP_WORDS=(tenure "$@"); COMP_CWORD=$#; _tenure tenure "${!#}" ""; echo "${COMPREPLY[@]}"; }
        try hi; try run --ev"#;
    Sandbox::new()
        .command("bash")
        .args(["-c", script])
        .finish()
        .exits(0)
        .prints("history\n--every\n");
}

#[test]
fn a_script_given_with_c_runs_in_the_users_shell() {
    let sandbox = Sandbox::new();
    sandbox.tenure("run l -c words").env("SHELL", "echo").finish().exits(0).prints("-c words\n");
}

#[test]
fn seconds_after_wait_are_its_limit_unless_they_are_the_name_or_the_jobs() {
    let sandbox = Sandbox::new();
    sandbox.run("run --wait 0 l echo --wait 1").exits(0).prints("--wait 1\n");
    sandbox.run("run l echo --wait 1").exits(0).prints("--wait 1\n");
    sandbox.job("run --wait 7", "echo $TENURE_NAME").finish().exits(0).prints("7\n");
}
