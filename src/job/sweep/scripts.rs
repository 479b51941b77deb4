//! Finding the words of a command line that a shell will read as code.

/// Shells that take their first operand as a script if `-c` is among the options before it.
const SHELLS: [&str; 19] = [
    "sh", "ash", "bash", "rbash", "csh", "tcsh", "dash", "hush", "ksh", "lksh", "mksh", "oksh",
    "pdksh", "rksh", "osh", "posh", "yash", "zsh", "rzsh",
];

/// Programs that take a script as the value of `-c`, which may come after their operands.
const WITH_SCRIPT_OPTION: [&str; 6] = ["su", "runuser", "fish", "nu", "elvish", "xonsh"];

/// Programs that take a lock's name, and then `-c` with a script or else a command of its own.
const LOCKERS: [&str; 2] = ["flock", "tenure"];

/// Programs that run another, by how many operands of their own may come before it.
const RUNNERS: [&str; 4] = [
    "busybox caffeinate chronic chrt command doas eatmydata env exec fakeroot firejail ionice ltrace nice \
     nocache nohup nsenter pkexec prlimit setpriv setsid stdbuf strace sudo systemd-run taskset time \
     timeout tini toybox unbuffer unshare watch wsl xargs xvfb-run",
    "bundle chroot conda flock gosu ip micromamba pipenv pixi poetry runuser ssh su su-exec uv",
    "bwrap direnv find incus kubectl lxc mise nix oc parallel tenure",
    "docker docker-compose nerdctl podman",
];

/// The places in `words` of the program, and of each word that may be one which it runs in turn. A word after
/// an option may be either that option's value or the program.
fn programs(words: &[&[u8]]) -> Vec<usize> {
    let (mut places, mut operands_left) = (Vec::new(), Some(0));
    for (index, word) in words.iter().enumerate() {
        let Some(left) = operands_left else { break };
        places.push(index);
        let is_it = |name: &str| name.as_bytes() == program(word);
        let is_operand = index == 0
            || !(matches!(word.first(), Some(b'-' | b'0'..=b'9'))
                || word.contains(&b'=')
                || (words[index - 1].starts_with(b"-") && words[index - 1] != b"--"));
        if let Some(own) = RUNNERS.iter().position(|names| names.split(' ').any(is_it)) {
            operands_left = Some(own);
        } else if is_operand && !is_among(word, &SHELLS) {
            operands_left = left.checked_sub(1);
        }
    }
    places
}

/// The scripts in `words`.
pub(super) fn scripts<'a>(words: &[&'a [u8]]) -> Vec<&'a [u8]> {
    let mut scripts = Vec::new();
    for index in programs(words) {
        let word = words[index];
        if is_among(word, &SHELLS) {
            scripts.extend(script_operand(&words[index + 1..]));
        } else if is_among(word, &WITH_SCRIPT_OPTION) {
            scripts.extend(script_values(&words[index + 1..]));
        } else if is_among(word, &LOCKERS) {
            let own = words[index + 1..].split(|word| *word == b"--").next().unwrap_or_default();
            // Such a script is always the last word, with no operand but the name before it.
            if let [before @ .., b"-c" | b"--command", script] = own {
                let operands =
                    before.iter().filter(|word| !word.starts_with(b"-") && !is_number(word));
                let most = if program(word) == b"flock" { 1 } else { usize::MAX };
                scripts.extend((operands.count() <= most).then_some(script));
            }
        }
    }
    scripts
}

fn is_among(word: &[u8], names: &[&str]) -> bool {
    names.iter().any(|name| name.as_bytes() == program(word))
}

fn is_number(word: &[u8]) -> bool {
    word.iter().all(|byte| byte.is_ascii_digit() || *byte == b'.')
}

/// The script of a shell that would take the word after `words` for its `$0`.
pub(super) fn script_before_name<'a>(words: &[&'a [u8]]) -> Option<&'a [u8]> {
    let last = *words.last()?;
    let is_last =
        |index: usize| script_operand(&words[index + 1..]).is_some_and(|it| std::ptr::eq(it, last));
    let mut shells = programs(words).into_iter().filter(|index| is_among(words[*index], &SHELLS));
    shells.any(is_last).then_some(last)
}

/// Whether `cmd` or PowerShell would read a word that came after `words` as code. They join all that
/// follows `/c` or `-Command` into one script.
pub(super) fn ends_in_script(words: &[&[u8]]) -> bool {
    let places = programs(words);
    let words: Vec<_> = words.iter().map(|it| String::from_utf8_lossy(it).to_lowercase()).collect();
    places.into_iter().any(|index| {
        let (word, mut arguments) = (&words[index], words[index + 1..].iter());
        // An option may be cut short, as `-c` or `-comm`.
        let is_option = |word: &str, full: &str| {
            word.strip_prefix(['-', '/']).is_some_and(|it| !it.is_empty() && full.starts_with(it))
        };
        let names_a_file = |word: &&String| is_option(word, "file");
        match word.rsplit(['/', '\\']).next().unwrap_or(word).trim_end_matches(".exe") {
            "cmd" => arguments
                .any(|it| it.starts_with('/') && it.split('/').any(|it| ["c", "k"].contains(&it))),
            "pwsh" => {
                arguments.take_while(|it| !names_a_file(it)).any(|it| is_option(it, "command"))
            }
            // Here `-Command` is the default.
            "powershell" => {
                (index == 0 || arguments.len() > 0) && !arguments.any(|it| names_a_file(&it))
            }
            _ => false,
        }
    })
}

/// A program's name without its folder or its version: `ksh` for `/bin/ksh93`.
fn program(word: &[u8]) -> &[u8] {
    let mut name = word.rsplit(|byte| *byte == b'/').next().unwrap_or(word);
    while let [rest @ .., b'0'..=b'9' | b'.' | b'-'] = name {
        name = rest;
    }
    name
}

/// The script among a shell's arguments, as in `-euo pipefail -c -- SCRIPT`.
fn script_operand<'a>(arguments: &[&'a [u8]]) -> Option<&'a [u8]> {
    let (mut has_script, mut values_due) = (false, 0);
    for (index, argument) in arguments.iter().enumerate() {
        match *argument {
            b"-" | b"--" => return arguments.get(index + 1).copied().filter(|_| has_script),
            b"--rcfile" | b"--init-file" | b"--emulate" => values_due = 1,
            [b'-', b'-', ..] => values_due = 0,
            [b'-' | b'+', letters @ ..] => {
                has_script |= letters.contains(&b'c');
                // `-o` takes the next word, unless its value is joined to it as in `-opipefail`.
                let is_joined = letters.len() > 4 && letters[0] == b'o';
                let named = letters.iter().filter(|letter| letter.eq_ignore_ascii_case(&b'o'));
                values_due = if is_joined { 0 } else { named.count() };
            }
            _ if values_due > 0 => values_due -= 1,
            operand => return has_script.then_some(operand),
        }
    }
    None
}

/// The values of `-c` and of its long forms, whether joined to the option or after it.
fn script_values<'a>(arguments: &[&'a [u8]]) -> Vec<&'a [u8]> {
    let mut scripts = Vec::new();
    for (index, argument) in arguments.iter().enumerate() {
        let next = arguments.get(index + 1).copied();
        let joined = match *argument {
            // What follows is another program with options of its own: `runuser -u me -- gzip -c`.
            b"--" if arguments[..index].iter().any(|word| matches!(*word, b"-u" | b"--user")) => {
                break;
            }
            [b'-', b'-', option @ ..] => {
                let mut parts = option.splitn(2, |byte| *byte == b'=');
                let name = parts.next().unwrap_or_default();
                let is_script = name.starts_with(b"com") || name.ends_with(b"-command");
                is_script.then(|| parts.next().unwrap_or_default())
            }
            [b'-', letters @ ..] => letters.splitn(2, |letter| *letter == b'c').nth(1),
            _ => None,
        };
        scripts.extend(joined.and_then(|value| if value.is_empty() { next } else { Some(value) }));
    }
    scripts
}

#[cfg(test)]
mod tests {
    fn has_script_x(line: &str) -> bool {
        let words: Vec<_> = line.split(' ').map(str::as_bytes).collect();
        super::scripts(&words).contains(&&b"X"[..])
    }

    #[test]
    fn a_script_is_found_wherever_its_shell_stands() {
        for line in [
            "sh -c X",
            "/usr/bin/ksh93 -c X name",
            "env A=b bash-5.2 -ec X",
            "sudo -u me timeout 5 dash -ce X",
            "busybox sh -c -e -- X",
            "bash --norc --rcfile rc -euo pipefail -O extglob -c X",
            "bash -co pipefail +x X",
            "zsh -opipefail -c X",
            "zsh -c -opipefail X",
            "sh -c wrapper sh sh -c X",
            "docker compose exec -T web nice -n 5 sh -c X",
            "ssh -p 22 host sh -c X",
            "su -c X me",
            "su - me -lc X",
            "su me -- -c X",
            "su me -cX",
            "runuser me --command=X",
            "su --session-command X",
            "fish -c X",
            "flock -w 5 file -c X",
            "tenure run name --ttl 1h -c X",
        ] {
            assert!(has_script_x(line), "{line}");
        }
    }

    #[test]
    fn cmd_and_powershell_read_all_the_rest_as_a_script() {
        let ends_in_script = |line: &str| {
            super::ends_in_script(&line.split(' ').map(str::as_bytes).collect::<Vec<_>>())
        };
        for line in
            ["cmd /c echo", r"C:\Windows\CMD.EXE /d/C a.cmd", "pwsh -nop -c ls", "powershell ls"]
        {
            assert!(ends_in_script(line), "{line}");
        }
        for line in [
            "a.cmd /c",
            "grep -e powershell -l",
            "echo cmd /c",
            "pwsh a.ps1",
            "pwsh -File a.ps1 -c",
            "powershell -f a.ps1",
        ] {
            assert!(!ends_in_script(line), "{line}");
        }
    }

    #[test]
    fn the_arguments_of_a_script_or_of_another_program_are_no_script() {
        for line in [
            "sh -c script sh X",
            "sh -c script X",
            "bash -eo pipefail -c script -- X",
            "bash --norc X",
            "sh file.sh -c X",
            "gzip -c X",
            "grep -e bash -c X",
            "timeout 5s grep sh -c X",
            "ssh -c X",
            "flock file gzip -c X",
            "tenure run name -- gzip -c X",
            "su me -c script X",
            "runuser -u me -- gzip -c X",
        ] {
            assert!(!has_script_x(line), "{line}");
        }
    }
}
