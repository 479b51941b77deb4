//! Finding a program as a shell does, and giving it its arguments.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::windows::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::os::launch::CommandLine;

/// The endings of what can be started. `PATHEXT` orders them, and also lists scripts, which cannot be.
const DEFAULT_ENDINGS: &str = ".com;.exe;.bat;.cmd";

/// The program and the option by which this user's own shell runs a line.
pub fn user_shell() -> [OsString; 2] {
    let system = std::env::var_os("SystemRoot").unwrap_or(r"C:\Windows".into());
    let usual = || Path::new(&system).join(r"System32\cmd.exe").into();
    let named = std::env::var_os("ComSpec").filter(|shell| !shell.is_empty());
    // No AutoRun commands, and the line is all that stands between the outer quotes.
    [named.unwrap_or_else(usual), "/d /s /c".into()]
}

/// For a batch file, std quotes each argument so that `cmd` reads it as text, and refuses one that
/// cannot be.
pub(super) fn command_for(line: &CommandLine) -> io::Result<Command> {
    let words = match line {
        CommandLine::Script(script) => return Ok(through_shell(script)),
        CommandLine::Words(words) => words,
    };
    match &words[..] {
        [shell @ .., script] if shell == user_shell() => Ok(through_shell(script)),
        [program, arguments @ ..] => {
            let mut command = Command::new(locate(program).ok_or(io::ErrorKind::NotFound)?);
            command.args(arguments);
            Ok(command)
        }
        [] => Err(io::ErrorKind::NotFound.into()),
    }
}

/// `cmd` reads its own command line, and does not know the quoting that other programs do.
pub(in crate::os) fn through_shell(script: &OsStr) -> Command {
    let [shell, options] = user_shell();
    let mut command = Command::new(shell);
    let quote = OsStr::new("\"");
    command.raw_arg(options).raw_arg([quote, script, quote].into_iter().collect::<OsString>());
    command
}

/// As in PowerShell, a bare name is not looked for in the working folder, which may be anyone's.
fn locate(program: &OsStr) -> Option<PathBuf> {
    let endings = std::env::var("PATHEXT").unwrap_or(DEFAULT_ENDINGS.into()).to_ascii_lowercase();
    let program = Path::new(program);
    // Beside `npm.cmd` is a script called `npm`, which is for another system's shell.
    let as_it_is = program.extension().map(|_| "");
    let can_start = |ending: &&str| DEFAULT_ENDINGS.split(';').any(|it| it == *ending);
    let complete = |file: PathBuf| {
        let endings = as_it_is.into_iter().chain(endings.split(';').filter(can_start));
        let with = |ending| [file.as_os_str(), OsStr::new(ending)].join(OsStr::new(""));
        endings.map(|ending| PathBuf::from(with(ending))).find(|file| file.is_file())
    };
    if program.file_name() != Some(program.as_os_str()) {
        let file = std::path::absolute(program).ok()?;
        // One that is there but is no program is tried, so that the failure gives the reason.
        return complete(file.clone()).or(file.exists().then_some(file));
    }
    let path = std::env::var_os("PATH")?;
    let folders = std::env::split_paths(&path).filter(|folder| !folder.as_os_str().is_empty());
    folders.filter_map(|folder| std::path::absolute(folder.join(program)).ok()).find_map(complete)
}
