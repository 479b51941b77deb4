//! `minish`: the part of `sh` that tests need, the same on every platform.
//!
//! | What | Supported |
//! |---|---|
//! | Lists | `a; b`, `a && b`, `a \|\| b`, `! a`, `{ a; }`, `(a)`, `a &`, `a \| b`, `# comment` |
//! | Control | `if a; then b; else c; fi`, `while a; do b; done`, `until a; do b; done`, `f() { a; }` |
//! | Words | `'…'`, `"…"`, `\x`, `name=value`, `$name`, `${name}`, `$1`, `$*`, `$#`, `$?`, `$$`, `$!` |
//! | Computing | `$(a)`, `$((n + 1))`, `${name#*text}`, `${name%%text*}` |
//! | Files | `<f`, `>f`, `>>f`, `<>f`, `2>f`, `>&2`, `2>&1` |
//! | Commands | Those in [`builtins`], `tenure`, `minish`, and any program given by a path |
//!
//! Anything else ends the script with a message and the code [`MISUSE`], so a test cannot come to
//! rely on a Unix tool. Unlike in `sh`, every variable is exported, `$$` in `(a)` or `a &` is that
//! child's own id, and the left side of a pipe ends before the right side starts.
//!
//! The program is the test binary itself under another name. So it is always built and up to date,
//! whichever tests cargo was asked for, and `cargo install` never sees it.

mod builtins;
mod parse;
mod run;

use std::env::consts::EXE_SUFFIX;
use std::fmt::Display;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use super::os;
use run::{Shell, Streams};

pub const MINISH: &str = "minish";

/// The exit code of a script that asks for something that `minish` does not have.
pub const MISUSE: i32 = 99;

/// The names that the program goes by. All but the first are builtins, for `tenure run l -- true`.
const NAMES: [&str; 8] = [MINISH, "cat", "echo", "false", "sleep", "test", "touch", "true"];

/// A folder for `PATH` that has the program under each of its names.
pub fn folder() -> &'static Path {
    static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| {
        let binary = std::env::current_exe().unwrap();
        let folder = binary.with_extension("tools");
        fs::create_dir_all(&folder).unwrap();
        // Several processes of one test binary may get here at once.
        let lock = fs::File::create(folder.join("lock")).unwrap();
        lock.lock().unwrap();
        let built = |path: &Path| path.metadata().and_then(|file| file.modified()).ok();
        for link in NAMES.map(|name| folder.join(format!("{name}{EXE_SUFFIX}"))) {
            if built(&link) != built(&binary) {
                _ = fs::remove_file(&link);
                fs::hard_link(&binary, &link).unwrap();
            }
        }
        folder
    });
    &FOLDER
}

/// Has the loader call [`take_over`] before `main`, since the test harness would read the arguments
/// as its own and write to standard output.
#[used]
#[allow(unsafe_code, reason = "nothing safe runs before the harness")]
#[cfg_attr(target_os = "linux", unsafe(link_section = ".init_array"))]
#[cfg_attr(target_os = "macos", unsafe(link_section = "__DATA,__mod_init_func"))]
#[cfg_attr(windows, unsafe(link_section = ".CRT$XCU"))]
static BEFORE_MAIN: extern "C" fn() = take_over;

/// Returns only if this process was started under the test binary's own name.
extern "C" fn take_over() {
    let arguments = os::arguments();
    let called = arguments.first().and_then(|program| Path::new(program).file_stem());
    let Some(name) = NAMES.into_iter().find(|name| called == Some(name.as_ref())) else { return };
    os::prepare_script();
    let streams = Streams::inherited();
    let code = match (name, &arguments[1..]) {
        (MINISH, [option, script, rest @ ..]) if option == "-c" => {
            Shell::new(rest).run_script(script, &streams)
        }
        (MINISH, rest @ [file, ..]) => {
            let script = fs::read_to_string(file).unwrap_or_else(|error| misuse(error));
            Shell::new(rest).run_script(&script, &streams)
        }
        (MINISH, []) => misuse("expected -c SCRIPT, or a file"),
        (_, rest) => Shell::new(&[]).call(name, rest, &streams),
    };
    std::process::exit(code)
}

fn misuse(problem: impl Display) -> ! {
    eprintln!("minish: {problem} (tests/support/minish/mod.rs lists what a script may use)");
    std::process::exit(MISUSE)
}
