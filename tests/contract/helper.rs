//! The tests' own tools: `minish`, and what is done to processes.

use crate::support::minish::MISUSE;
use crate::support::{
    Blow, INTERRUPTED, KILLED, Sandbox, Spawn, is_alive, strike, suspend, wait_until,
};

/// A script, what it prints when its arguments are `a b` and `c`, and its exit code.
const SCRIPTS: [(&str, &str, i32); 18] = [
    ("", "", 0),
    ("echo one; exit 3; echo two # three", "one\n", 3),
    (r#"printf '%s|' $1 "$1" '$1' \$1 "\"${2}x" $3 "" $#"#, r#"a|b|a b|$1|$1|"cx||2|"#, 0),
    (r"printf 'a\tb\101\r\n'; echo $*", "a\tbA\r\na b c\n", 0),
    ("false && echo no || echo $?; ! true", "1\n", 1),
    ("if [ $2 = c ]; then echo yes; else echo no; fi; if false; then :; fi", "yes\n", 0),
    ("until [ $((n + 0)) -eq 2 ]; do n=$((n + 1)); echo $n; done", "1\n2\n", 0),
    ("echo a >f; { echo b; echo c >&2; } >>f 2>&1; cat f; cat <f | cat", "a\nb\nc\na\nb\nc\n", 0),
    ("echo long >f; printf x 1<>f; read line <f; echo $line >/dev/null; echo $line", "xong\n", 0),
    ("x=$(echo a; false); echo $? \"$x\"", "1 a\n", 0),
    ("x=1; (x=2; echo $x $2; exit 4); echo $? $x", "2 c\n4 1\n", 0),
    ("(echo late; exit 5) & wait $!", "late\n", 5),
    ("mkdir d; touch d/f; [ -f d/f ] && [ ! -s d/f ] && mv d/f g && rmdir d && rm g", "", 0),
    ("echo abc >f; grep -q b f && ! grep -qs b missing", "", 0),
    ("f() { echo $*; }; f x y; (f z); echo $2", "x y\nz\nc\n", 0),
    (r#"x='k:"v"'; x=${x#*\"}; echo ${x%%\"*} ${x#*z}"#, "v v\"\n", 0),
    ("cat missing", "", 1),
    ("echo last; kill -9 $$", "last\n", KILLED),
];

#[test]
fn minish_runs_a_script_as_sh_does() {
    for shell in if cfg!(unix) { &["minish", "sh"][..] } else { &["minish"] } {
        for (script, output, code) in SCRIPTS {
            let sandbox = Sandbox::new();
            let done = sandbox.command(shell).args(["-c", script, "name", "a b", "c"]).finish();
            assert_eq!((&*done.stdout, done.code()), (output, code), "{shell}: {script}: {done:?}");
        }
    }
}

#[test]
fn minish_refuses_what_it_does_not_have() {
    let sandbox = Sandbox::new();
    for script in ["ls", "sh -c true", "for a in b; do :; done", "echo 'open", "echo ${a:-b}"] {
        sandbox.shell(script).finish().exits(MISUSE).prints("").says("minish: ");
    }
}

#[test]
fn a_command_line_reaches_minish_through_the_systems_shell() {
    let sandbox = Sandbox::new();
    let [shell, option] = if cfg!(windows) { ["cmd", "/c"] } else { ["sh", "-c"] };
    let line = sandbox.command_line(r#"echo '"%a% & $b"'; exit 3"#);
    sandbox.command(shell).args([option, &line]).finish().exits(3).prints("\"%a% & $b\"\n");
}

#[test]
fn an_interruption_ends_a_script_or_runs_its_trap() {
    for (trap, code) in [(":", INTERRUPTED), ("trap 'exit 7' TERM", 7)] {
        let sandbox = Sandbox::new();
        let gate = sandbox.gate("gate");
        let script = sandbox.shell(&format!("{trap}; {}", gate.script())).start();
        gate.reached();
        script.interrupt();
        script.finish().exits(code);
    }
}

#[test]
fn a_frozen_script_goes_on_when_thawed() {
    let sandbox = Sandbox::new();
    let script = sandbox.shell("echo >ready; wait-for go; echo on").start();
    sandbox.wait_for_line("ready");
    suspend(script.pid());
    sandbox.write("go", "");
    sandbox.shell("sleep 0.1").finish().exits(0);
    assert_eq!(script.stdout(), "");
    script.strike(Blow::Thaw);
    script.finish().exits(0).prints("on\n");
}

#[test]
fn a_daemon_lives_until_it_is_killed_or_its_sandbox_goes() {
    let sandbox = Sandbox::new();
    let start = || sandbox.shell("sleep 600 & printf $!").finish().stdout.parse().unwrap();
    let (first, second) = (start(), start());
    assert!(is_alive(first));
    strike(first, Blow::Kill);
    wait_until("the first to end", || !is_alive(first));
    assert!(is_alive(second));
    drop(sandbox);
    // Without `/proc`, a sandbox cannot find its daemons.
    if cfg!(target_os = "macos") {
        strike(second, Blow::Kill);
    }
    wait_until("the second to end", || !is_alive(second));
}
