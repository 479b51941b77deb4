//! `tenure jobs import`.

use crate::support::{Done, Sandbox, Spawn};

/// Leaves the result in `jobs.toml`, and checks that it has no mistake.
fn import(sandbox: &Sandbox, crontab: impl AsRef<[u8]>) -> Done {
    sandbox.write("crontab", crontab);
    std::fs::create_dir_all(sandbox.path("home")).unwrap();
    let mut import = sandbox.shell("tenure jobs import <crontab");
    let done = import.env("HOME", sandbox.path("home")).finish().exits(0);
    sandbox.write("jobs.toml", &done.stdout);
    sandbox.run("jobs status jobs.toml").exits(0);
    done
}

#[test]
fn a_job_gets_the_variables_above_it_its_home_and_its_input() {
    let sandbox = Sandbox::new();
    let crontab = "A = 'one '\n# Greets.\n* * * * * echo \"$A$B\" 100\\% >out\nB=two\n\
                   @daily\tcat; echo $B # remark%it's%b\\%c\n";
    let done = import(&sandbox, crontab.replace('\n', "\r\n"));
    assert!(done.stdout.contains("# Greets.\n[jobs.echo]\n"), "{}", done.stdout);
    assert_eq!(done.stderr, "");
    sandbox.run("jobs start jobs.toml echo").exits(0);
    assert_eq!(sandbox.read("home/out"), "one  100%\n");
    sandbox.run("jobs start jobs.toml cat").exits(0).prints("it's\nb%c\ntwo\n");
}

#[test]
fn names_come_from_the_commands_and_differ() {
    let commands = [
        "cd /srv && nice -n 19 /usr/bin/python3 bin/report.py",
        "flock -n /tmp/a.lock ./backup.sh a",
        "X=1 ./backup.sh b",
        "test -x /usr/sbin/rotate && /usr/sbin/rotate",
        "[ \"$(date +\\%d)\" = 01 ] && $HOME/bin/bill.sh",
        "[ 1 ]",
    ];
    let done = import(&Sandbox::new(), commands.map(|it| format!("0 3 * * * {it}\n")).concat());
    let names: Vec<_> = done.stdout.lines().filter_map(|it| it.strip_prefix("[jobs.")).collect();
    assert_eq!(names, ["report]", "backup]", "backup-2]", "rotate]", "bill]", "job]"]);
}

#[test]
fn nothing_is_made_up_or_retried() {
    let done = import(&Sandbox::new(), "0 3 * * * a\n");
    for line in ["within = \"1m\"", "retry-after = \"next\""] {
        assert!(done.stdout.lines().any(|it| it == line), "{}", done.stdout);
    }
}

#[test]
fn what_cannot_be_carried_over_is_a_comment_and_a_warning() {
    let lines = [
        "MAILTO=ops@example.com",
        "61 * * * * a",
        "0 3 * * *",
        "what is this",
        "* * * * * tenure jobs tick f",
    ];
    let done = import(&Sandbox::new(), lines.join("\n") + "\n@hourly b");
    for (line, number) in lines.iter().zip(1..) {
        assert!(done.stdout.contains(&format!("# Not carried over: {line}\n")), "{}", done.stdout);
        assert!(done.stderr.contains(&format!("line {number} is not")), "{}", done.stderr);
    }
    assert!(done.stdout.contains("[jobs.b]"));
}

#[test]
fn bytes_that_are_not_utf8_cost_only_the_job_or_variable_that_has_them() {
    let done = import(&Sandbox::new(), b"# caf\xe9\nA=caf\xe9\n@daily a caf\xe9\n@hourly b");
    assert_eq!(done.stderr.matches("it is not UTF-8").count(), 2, "{}", done.stderr);
    assert_eq!(done.stdout.matches("[jobs.").count(), 1, "{}", done.stdout);
}

#[test]
fn what_crons_disagree_on_gets_a_warning() {
    let done = import(&Sandbox::new(), "CRON_TZ=UTC\r@daily grep 'a\\\\b'\r");
    done.says("line 1 sets the zone").says("line 2 has two backslashes");
}
