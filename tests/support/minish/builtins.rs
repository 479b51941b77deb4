//! The commands that a script can use. Each arm of [`call`] shows the forms that one takes.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::Path;
use std::str::FromStr;
use std::time::{Duration, Instant, UNIX_EPOCH};

use super::run::{Shell, Streams};
use super::{misuse, os};
use crate::support::DEADLINE;

pub fn call(shell: &mut Shell, name: &str, words: &[&str], streams: &Streams) -> io::Result<i32> {
    let (mut input, mut output) = (&*streams.0[0], &*streams.0[1]);
    let verdict = |holds: bool| Ok(i32::from(!holds));
    match (name, words) {
        (":" | "true", _) => {}
        ("false", _) => return Ok(1),
        ("exit", []) => std::process::exit(shell.code),
        ("exit", [code]) => std::process::exit(number(code)),
        ("kill", ["-9" | "-KILL", pid]) if number::<u32>(pid) == std::process::id() => os::die(),

        // One write each, so that lines from several processes never mix.
        ("echo", _) => os::write_whole(output, (words.join(" ") + "\n").as_bytes())?,
        ("printf", [format, values @ ..]) => os::write_whole(output, &printf(format, values))?,
        ("date", [format @ ("+%s" | "+%s%3N")]) => {
            let millis = UNIX_EPOCH.elapsed().unwrap().as_millis();
            writeln!(output, "{}", if *format == "+%s" { millis / 1000 } else { millis })?;
        }
        ("cat", []) => _ = io::copy(&mut input, &mut output)?,
        ("cat", files) => files.iter().try_for_each(|file| output.write_all(&fs::read(file)?))?,
        ("read", [variable]) => {
            let (line, is_whole) = read_line(input)?;
            shell.variables.insert(variable.to_string(), line.trim().into());
            return verdict(is_whole);
        }

        ("test", words) | ("[", [words @ .., "]"]) => return verdict(test(words)),
        // The text is not a pattern.
        ("grep", ["-q" | "-qs", text, file]) => return verdict(has_text(file, text)),

        ("touch", [file]) => _ = File::options().append(true).create(true).open(file)?,
        // Not in `sh`. Makes standard output, which is a file, look as if it was written in 2001.
        ("backdate", []) => output.set_modified(UNIX_EPOCH + Duration::from_secs(1_000_000_000))?,
        ("mkdir", [folder]) => fs::create_dir(folder)?,
        ("rmdir", [folder]) => fs::remove_dir(folder)?,
        ("rm", [file]) => fs::remove_file(file)?,
        ("rm", ["-f", file]) => _ = fs::remove_file(file),
        ("mv", [from, to]) => fs::rename(from, to)?,

        ("sleep", [seconds]) => _ = wait(Duration::from_secs_f64(number(seconds)), || false),
        // These two are not in `sh`. They wait for a file to exist, or to have some text in it.
        ("wait-for", [file]) => return verdict(wait(DEADLINE, || Path::new(file).exists())),
        ("wait-for", [file, text]) => return verdict(wait(DEADLINE, || has_text(file, text))),
        ("wait", []) => {
            let mut has_ended =
                |child: &mut std::process::Child| child.try_wait().unwrap().is_some();
            return verdict(wait(Duration::MAX, || {
                shell.background.iter_mut().all(&mut has_ended)
            }));
        }
        ("wait", [pid]) => {
            let child = shell.background.iter_mut().find(|child| child.id() == number::<u32>(pid));
            let child = child.unwrap_or_else(|| misuse("wait: not a child"));
            wait(Duration::MAX, || child.try_wait().unwrap().is_some());
            return Ok(child.try_wait()?.map_or(1, os::exit_code));
        }
        // A script has one trap. On Windows, any signal stands for Ctrl-C and Ctrl-Break.
        ("trap", [script, signals @ ..]) => {
            shell.trap = script.to_string();
            os::trap(signals, script.is_empty());
        }
        _ => misuse(format_args!("cannot run {name} with {words:?}")),
    }
    Ok(0)
}

pub fn number<T: FromStr>(text: &str) -> T {
    text.parse().unwrap_or_else(|_| misuse(format_args!("{text:?} is not a number")))
}

fn has_text(file: &str, text: &str) -> bool {
    fs::read_to_string(file).is_ok_and(|contents| contents.contains(text))
}

/// Whether `probe` came to hold within `limit`, and before a trap was due.
fn wait(limit: Duration, mut probe: impl FnMut() -> bool) -> bool {
    let started = Instant::now();
    while !probe() {
        let waited = started.elapsed();
        if waited >= limit || os::has_stop_request() {
            return false;
        }
        let pause = (waited / 8).clamp(Duration::from_millis(1), Duration::from_millis(20));
        std::thread::sleep(pause.min(limit - waited));
    }
    true
}

/// Reads no further than the line's end, and says whether it had one.
fn read_line(mut input: &File) -> io::Result<(String, bool)> {
    let (mut line, mut byte) = (Vec::new(), [0]);
    while input.read(&mut byte)? == 1 && byte != *b"\n" {
        line.extend(byte);
    }
    Ok((String::from_utf8_lossy(&line).into(), byte == *b"\n"))
}

fn test(words: &[&str]) -> bool {
    match *words {
        [left, "=", right] => left == right,
        [left, "!=", right] => left != right,
        [left, "-eq", right] => number::<i64>(left) == number::<i64>(right),
        [left, "-lt", right] => number::<i64>(left) < number::<i64>(right),
        [left, "-gt", right] => number::<i64>(left) > number::<i64>(right),
        ["!", ref rest @ ..] => !test(rest),
        ["-n", text] => !text.is_empty(),
        ["-z", text] => text.is_empty(),
        ["-e", path] => Path::new(path).exists(),
        ["-d", path] => Path::new(path).is_dir(),
        ["-f", path] => Path::new(path).is_file(),
        ["-s", path] => fs::metadata(path).is_ok_and(|file| file.len() > 0),
        _ => misuse(format_args!("cannot test {words:?}")),
    }
}

/// Knows `%s`, `\n`, `\r`, `\t` and three octal digits. The format repeats while values are left.
fn printf(format: &str, mut values: &[&str]) -> Vec<u8> {
    let (mut printed, mut rest) = (Vec::new(), format.as_bytes());
    loop {
        let (bytes, length): (&[u8], _) = match *rest {
            [] if values.is_empty() || !format.contains("%s") => return printed,
            [] => {
                rest = format.as_bytes();
                continue;
            }
            [b'%', b's', ..] => (values.split_off_first().map_or(b"", |it| it.as_bytes()), 2),
            [b'\\', b'n', ..] => (b"\n", 2),
            [b'\\', b'r', ..] => (b"\r", 2),
            [b'\\', b't', ..] => (b"\t", 2),
            [b'\\', high @ b'0'..=b'3', middle @ b'0'..=b'7', low @ b'0'..=b'7', ..] => {
                (&[(high - b'0') * 64 + (middle - b'0') * 8 + (low - b'0')], 4)
            }
            [b'%' | b'\\', ..] => misuse(format_args!("cannot print the format {format:?}")),
            _ => (&rest[..1], 1),
        };
        printed.extend(bytes);
        rest = &rest[length..];
    }
}
