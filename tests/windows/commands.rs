//! Finding programs, giving them arguments, and reading their exit codes.

use crate::support::{Sandbox, Spawn};

#[test]
fn a_program_is_found_by_pathext_and_never_in_the_working_folder() {
    let sandbox = Sandbox::new();
    std::fs::create_dir(sandbox.path("my tools")).unwrap();
    sandbox.write("my tools/tool", "#!/bin/sh\n");
    sandbox.write("my tools/tool.bat", "@exit 3\r\n");
    sandbox.write("my tools/tool.cmd", "@exit 4\r\n");
    sandbox.write("planted.cmd", "@exit 5\r\n");
    let run = |program: &str, endings: &str| {
        let mut command = sandbox.tenure("run l --");
        command.arg(program).env("PATH", sandbox.path("my tools")).env("PATHEXT", endings).finish()
    };
    run("tool", ".EXE;.BAT;.CMD").exits(3);
    run("TOOL", ".CMD;.BAT").exits(4);
    run("tool.cmd", ".BAT").exits(4);
    run("tool", ".EXE").exits(127);
    run("planted", ".CMD").exits(127).says(r"put .\ before");
    run(r".\planted", ".CMD").exits(5);
}

#[test]
fn a_line_for_the_shell_reaches_cmd_as_it_was_written() {
    let sandbox = Sandbox::new();
    sandbox.write("a b", "");
    let line = r#"if exist "a b" (echo "%TENURE_NAME%") else exit 1"#;
    sandbox.tenure("run l -c").arg(line).finish().exits(0).prints("\"l\"\r\n");
    let unless =
        |test: &str| sandbox.tenure("run l --unless").args([test, "--", "echo", "ran"]).finish();
    unless(line).exits(0).prints("");
    unless(&line.replace("a b", "a c")).exits(0).prints("ran\n");
}

#[test]
fn exit_codes_have_32_bits() {
    let sandbox = Sandbox::new();
    for code in [256, 259, 70_000, -1] {
        sandbox.tenure("run l -c").arg(format!("exit {code}")).finish().exits(code);
        let run = sandbox.lease("l").status().unwrap().last_run.unwrap();
        assert_eq!((run.outcome.as_str(), run.exit_code), ("failed", Some(code.cast_unsigned())));
    }
    let _held = sandbox.lease("l").acquire().unwrap();
    sandbox.run("run l --busy-exit 70000 -- true").exits(70_000);
}

#[test]
fn an_item_stays_text_when_the_command_is_a_batch_file() {
    let sandbox = Sandbox::new();
    sandbox.write("each.cmd", "@echo %1\r\n");
    sandbox.write("list", "a b\nx & touch ran\ny | touch ran\nz > ran\n\" & touch ran & \"\n");
    let done = sandbox.run(r"sweep l --items list -- .\each.cmd").exits(0);
    assert!(done.stdout.starts_with("\"a b\"\r\n\"x & touch ran\"\r\n"), "{done:?}");
    assert_eq!(done.stdout.lines().count(), 5, "{done:?}");
    sandbox.run("sweep l --items list -- cmd /c each.cmd").exits(125).says("as code");
    assert!(!sandbox.path("ran").exists());
}

#[test]
fn a_sweep_refuses_an_item_that_no_program_here_can_be_given() {
    let sandbox = Sandbox::new();
    for (item, why) in [(b"caf\xe9".to_vec(), "not UTF-8"), (vec![b'x'; 31 << 10], "30 KiB")] {
        sandbox.write("list", [b"first\n", &item[..]].concat());
        sandbox.run("sweep l --items list -- echo").exits(125).prints("").says(why);
    }
}
