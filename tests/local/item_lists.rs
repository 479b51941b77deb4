//! Lists of items as people save them, and how an item reaches its command.

use crate::support::{Done, Sandbox, Spawn};

/// Sweeps `list` with a command that prints each item in brackets.
fn sweep(sandbox: &Sandbox, options: &str, list: impl AsRef<[u8]>) -> Done {
    sandbox.write("list", list);
    sandbox.run(&format!("sweep l --items list {options} -- printf [%s]"))
}

fn utf16(text: &str, bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(bytes).collect()
}

#[test]
fn line_ends_byte_order_marks_blanks_and_repeats_make_no_difference() {
    let sandbox = Sandbox::new();
    for list in [
        "a b\né\n",
        "a b\né",
        "a b\r\né\r\n",
        "a b\r\r\né\n",
        "\u{feff}a b\r\n\u{feff}é\r\n",
        "\n\na b\n \t\r\né\n\n",
        "a b\né\na b\r\n",
    ] {
        sweep(&sandbox, "", list).exits(0).prints("[a b][é]");
    }
    sweep(&sandbox, "-0", "\u{feff}a\nb\0\0c\r\0\n").exits(0).prints("[a\nb][c\r]");
}

#[test]
fn an_item_arrives_byte_for_byte_and_is_never_read_as_code() {
    let sandbox = Sandbox::new();
    let items = b" a\t \n$(touch ran); `touch ran`\n'\"\\\n-n\n*\n{}\n# no comment\ncaf\xe9\n";
    sandbox.write("list", items);
    for script in [r#"printf '%s\n' "$1""#, r#"printf '%s\n' "$TENURE_ITEM"; cat"#] {
        let done = sandbox.job("sweep l --items list", script).finish();
        assert_eq!(done.exits(0).bytes, items);
    }
    assert!(!sandbox.path("ran").exists());
}

#[test]
fn a_placeholder_must_be_a_whole_argument() {
    let sandbox = Sandbox::new();
    let sweep =
        |command: &str| sandbox.shell(&format!("echo a | tenure sweep l -- {command}")).finish();
    sweep("echo {} x {}").exits(0).prints("a x a\n");
    sweep("echo {} {}.bak").exits(125).prints("").says("-I {}");
    for form in ["{.}", "{/}", "{//}", "{/.}", "{#}", "{%}"] {
        sweep(&format!("echo '{form}'")).exits(125).prints("").says(form);
        sweep(&format!("echo {{}} '${form}/{form}.png'")).exits(125).prints("").says(form);
    }
    sweep(r#"sh -c 'echo "${1}" ${#} ${#1} a{2}' sh {}"#).exits(0).prints("a 1 1 a{2}\n");
    sweep("sh -c 'echo {}'").exits(125).prints("").says(r#"sh -c 'echo "$1"' sh {}"#);
    sweep("{}").exits(125).says("never run as a program");
}

#[test]
fn a_list_that_is_not_text_is_named_and_none_of_it_runs() {
    let sandbox = Sandbox::new();
    let lists: [(Vec<u8>, _); 3] = [
        (utf16("a\nb\n", u16::to_le_bytes), "save UTF-16 as UTF-8"),
        ("a\nb\0c\0".into(), "line 2 has a NUL byte"),
        ("a\rb\r".into(), "carriage return inside line 1"),
    ];
    for (list, why) in lists {
        sweep(&sandbox, "", list).exits(125).prints("").says("list: ").says(why);
    }
    sandbox.run("sweep l --items missing -- true").exits(125).says("missing");
    sandbox.run("sweep l --items . -- true").exits(125).says("directory");
}

#[test]
fn an_item_may_be_64_kib_and_a_batch_512_kib() {
    let sandbox = Sandbox::new();
    let longest = "x".repeat(64 << 10);
    sweep(&sandbox, "", format!("\u{feff}{longest}\r\n")).exits(0).prints(&format!("[{longest}]"));
    sweep(&sandbox, "", format!("a\n{longest}x\n")).exits(125).prints("").says("64 KiB at line 2");
    let eight: String = (0..8).map(|n| format!("{n}{}\n", &longest[1..])).collect();
    sweep(&sandbox, "--batch", &eight).exits(125).prints("").says("512 KiB").says("--chunk");
    sweep(&sandbox, "--batch --chunk 7", &eight).exits(0);
}

#[test]
fn a_script_that_would_lose_its_first_item_to_its_name_is_refused() {
    let sandbox = Sandbox::new();
    let sweep =
        |tail: &str| sandbox.shell(&format!("printf 'a\\nb\\n' | tenure sweep l {tail}")).finish();
    sweep(r#"--batch -- sh -c 'echo "$@"'"#).exits(125).says("add a name after the script");
    sweep(r#"-- sh -c 'echo "$1"' {}"#).exits(125);
    sweep(r#"--batch -- sh -c 'echo "$@"' sh"#).exits(0).prints("a b\n");
    sweep(r#"--batch -- sh -c 'echo "$0" "$@"'"#).exits(0).prints("a b\n");
    sweep(r#"-- sh -c 'echo "$TENURE_ITEM"'"#).exits(0).prints("a\nb\n");
}
