//! `tenure refresh`.

mod copies;
mod failures;

use std::fs::File;

use crate::support::tokens::{EXPIRED, FRESH, kept, printing};
use crate::support::{Done, KILLED, Sandbox, Spawn, WAS_KILLED, wait_until};

fn with_expired_value() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.refresh("", EXPIRED).exits(0).prints(EXPIRED);
    sandbox
}

#[test]
fn the_command_gets_the_old_value_and_nothing_the_first_time() {
    let sandbox = Sandbox::new();
    sandbox.assert_next_refresh_gets("", "");
    sandbox.refresh("", EXPIRED).exits(0);
    sandbox.assert_next_refresh_gets("", EXPIRED);
}

#[test]
fn a_usable_value_is_printed_without_taking_the_lease() {
    let sandbox = Sandbox::new();
    sandbox.refresh("", FRESH).exits(0);
    let _guard = sandbox.lease("l").acquire().unwrap();
    assert_eq!(sandbox.run("refresh l --no-wait -- false").exits(0).prints(FRESH).stderr, "");
}

#[test]
fn twenty_callers_spend_the_token_once() {
    let sandbox = with_expired_value();
    for caller in sandbox.crowd("refresh l --print token", &printing(FRESH)) {
        caller.exits(0).prints("SECRET-new\n");
    }
    assert_eq!(sandbox.read("runs"), "\n");
}

#[test]
fn a_failed_refresh_runs_once_and_all_twenty_report_it() {
    let sandbox = with_expired_value();
    for caller in sandbox.crowd("refresh l", "exit 7") {
        caller.exits(7).prints("").says("code 7");
    }
    assert_eq!(sandbox.read("runs"), "\n");
    sandbox.refresh("--retry-after 1h", FRESH).exits(75).prints("").says("not retrying");
    sandbox.assert_next_refresh_gets("", EXPIRED);
}

fn reject(sandbox: &Sandbox, options: &str, refused: &str, script: &str) -> Done {
    sandbox.write("refused", refused);
    let mut command = sandbox.job(&format!("refresh l --rejected {options}"), script);
    command.stdin(File::open(sandbox.path("refused")).unwrap()).finish()
}

#[test]
fn a_caller_with_a_stale_copy_is_handed_the_newer_value() {
    let sandbox = Sandbox::new();
    let loaded = sandbox.refresh("--print token", &FRESH.replace("new", "old")).exits(0).stdout;
    reject(&sandbox, "--print token", &loaded, &printing(FRESH)).exits(0).prints("SECRET-new\n");
    reject(&sandbox, "--print token", &loaded, "exit 9").exits(0).prints("SECRET-new\n");
}

#[test]
fn a_rejected_value_is_recognised_however_the_shell_passed_it_on() {
    let sandbox = Sandbox::new();
    sandbox.refresh("", FRESH).exits(0);
    for (options, refused) in
        [("--print token", "SECRET-new"), ("--print token", "SECRET-new\r\n"), ("", FRESH)]
    {
        reject(&sandbox, options, refused, "exit 9").exits(9);
    }
    reject(&sandbox, "", "\n", "exit 9").exits(125).says("the rejected value is empty");
}

#[test]
fn print_and_expires_take_dotted_paths() {
    let sandbox = Sandbox::new();
    let value = r#"{"a.b":{"token":"x\"é","until":"2999-01-01T00:00:00Z","n":[1.50,{"k": 2}]}}"#;
    sandbox.refresh("--expires a.b.until", value).exits(0).prints(value);
    let print = |key| sandbox.run(&format!("refresh l --expires a.b.until --print {key} -- false"));
    print("a.b.token").exits(0).prints("x\"é\n");
    print("a.b.n.0").exits(0).prints("1.50\n");
    print("a.b.n.1").exits(0).prints("{\"k\": 2}\n");
    print("a.c").exits(125).prints("").says("has no field \"a.c\"");
}

#[test]
fn a_lifetime_serves_for_any_bytes() {
    let sandbox = Sandbox::new();
    for script in [r"printf 'a\000\377\r\n'", "exit 9"] {
        let done = sandbox.job("refresh l --lifetime 1h", script).finish().exits(0);
        assert_eq!(done.bytes, b"a\0\xff\r\n");
    }
    wait_until("it to expire", || sandbox.refresh("--lifetime 50ms", "b").exits(0).stdout == "b");
}

#[test]
fn a_value_that_lasts_less_than_the_skew_is_still_shared() {
    let sandbox = Sandbox::new();
    let soon = tenure::Timestamp::now().as_second() + 3600;
    let value = format!(r#"{{"expires_at":{soon}}}"#);
    sandbox.refresh("--skew 2h", &value).exits(0);
    sandbox.run("refresh l --skew 2h -- false").exits(0).prints(&value);
}

#[test]
fn output_that_is_not_adopted_is_kept_and_the_old_value_stands() {
    let sandbox = with_expired_value();
    for (options, output, then, code, why) in [
        ("", FRESH, "exit 3", 3, "exited with code 3"),
        ("", FRESH, "kill -9 $$", KILLED, WAS_KILLED),
        ("", r#"{"token":"SECRET-cut"#, "", 125, "not a whole JSON object"),
        ("", &format!("Refreshing...\n{FRESH}"), "", 125, "not JSON"),
        ("", "<html>SECRET</html>", "", 125, "not JSON"),
        ("", r#"{"error":"invalid_grant"}"#, "", 125, "shares no key"),
        ("--lifetime 1h --print token", r#"{"message":"slow down"}"#, "", 125, "no field"),
        ("--print token", r#"{"token":" ","expires_in":9}"#, "", 125, "blank"),
        ("--print token", r#"{"token":null,"expires_in":9}"#, "", 125, "\"token\""),
        ("--print tokne", FRESH, "", 125, "check the key given to --print"),
    ] {
        let script = format!("{}; {then}", printing(output));
        let done = sandbox.job(&format!("refresh l {options}"), &script).finish();
        assert_eq!(kept(&done.exits(code).prints("").says(why).stderr), output);
    }
    sandbox.refresh("", " \n").exits(125).says("is empty");
    sandbox.run("refresh l -- ./missing").exits(127);
    sandbox.assert_next_refresh_gets("", EXPIRED);
}

#[test]
fn a_value_whose_expiry_is_unreadable_is_saved_because_the_old_one_is_spent() {
    let sandbox = with_expired_value();
    let value = r#"{"token":"SECRET-new","until":32503680000,"error":null}"#;
    assert_eq!(kept(&sandbox.refresh("", value).exits(125).stderr), EXPIRED);
    sandbox.run("refresh l -- false").exits(125).prints("").says("--expires").says("--lifetime");
    sandbox.run("refresh l --expires until -- false").exits(0).prints(value);
    sandbox.run("refresh l --lifetime 1h -- false").exits(0).prints(value);
}

#[test]
fn a_daemon_that_the_command_leaves_cannot_write_into_the_value() {
    let sandbox = Sandbox::new();
    let gate = sandbox.gate("gate");
    let script = format!("{}; ({}; echo noise; echo >wrote) &", printing(FRESH), gate.script());
    sandbox.job("refresh l", &script).finish().exits(0);
    gate.open();
    sandbox.wait_for_line("wrote");
    sandbox.run("refresh l -- false").exits(0).prints(FRESH);
}

#[test]
fn a_value_of_16_mib_is_the_largest() {
    let sandbox = Sandbox::new();
    let zeros = |size: u64| {
        sandbox.write("zeros", vec![0; size as usize]);
        "cat zeros"
    };
    let refresh = |script: &str| sandbox.job("refresh l --lifetime 1h", script).finish();
    refresh(zeros(tenure::MAX_VALUE_BYTES + 1)).exits(125).prints("").says("limit of 16 MiB");
    refresh("while cat zeros; do :; done").exits(125).says("limit of 16 MiB");
    let largest = refresh(zeros(tenure::MAX_VALUE_BYTES)).exits(0);
    assert_eq!(largest.bytes.len() as u64, tenure::MAX_VALUE_BYTES);
}

#[test]
fn term_lets_the_command_finish_and_saves_its_value() {
    let sandbox = with_expired_value();
    let gate = sandbox.gate("gate");
    let script = format!("{}; {}", gate.script(), printing(FRESH));
    let caller = sandbox.job("refresh l -v --grace 1h", &script).start();
    gate.reached();
    caller.interrupt();
    wait_until("the signal to arrive", || caller.stderr().contains("got signal"));
    gate.open();
    caller.finish().prints(FRESH);
    sandbox.run("refresh l -- false").exits(0).prints(FRESH);
}

#[test]
fn a_command_that_outlasts_the_grace_is_stopped_and_the_next_is_told() {
    let sandbox = with_expired_value();
    let gate = sandbox.gate("gate");
    let script = format!("printf SECRET-half; {}", gate.script());
    let caller = sandbox.job("refresh l --grace 50ms", &script).start();
    gate.reached();
    caller.interrupt();
    assert_eq!(kept(&caller.finish().prints("").stderr), "SECRET-half");
    sandbox.job("refresh l", "echo $TENURE_PREVIOUS >&2; exit 9").finish().says("killed\n");
}

#[test]
fn a_refresh_that_lost_its_lease_leaves_whole_output_for_the_next_holder() {
    if !crate::support::os::can_ask_a_refresh_to_end() {
        return;
    }
    let expire = "tenure renew --ttl 1ms";
    for (loss, code, exit) in [(expire, 124, 0), ("echo >ready", 75, 0), (expire, 124, 1)] {
        let sandbox = with_expired_value();
        let script =
            format!("sleep 60 & trap 'exit {exit}' TERM; {}; {loss}; wait", printing(FRESH));
        let caller = sandbox.job("refresh l --ttl 1h", &script).start();
        if code == 75 {
            sandbox.wait_for_line("ready");
            sandbox.run("release l --force").exits(0);
        }
        assert_eq!(kept(&caller.finish().exits(code).prints("").stderr), FRESH);
        let stored = sandbox.lease("l").refresh(|_: &serde_json::Value| true, |_| Err(()));
        assert_eq!(stored.unwrap()["token"], "SECRET-old");
        match exit {
            0 => _ = sandbox.run("refresh l -- false").exits(0).prints(FRESH),
            _ => sandbox.assert_next_refresh_gets("", EXPIRED),
        }
    }
}

#[test]
fn no_report_or_message_shows_a_value() {
    let sandbox = with_expired_value();
    let watch = sandbox.tenure("watch l").start();
    wait_until("the first line", || !watch.stdout().is_empty());
    let mut shown = sandbox.refresh("-v", FRESH).exits(0).stderr;
    wait_until("the value's arrival", || watch.stdout().contains(r#""event":"value""#));
    shown += &reject(&sandbox, "-v", FRESH, &printing(r#"{"SECRET":"#)).exits(125).stderr;
    for words in [
        "status",
        "status l",
        "status --json",
        "status --prometheus",
        "history l",
        "history l --json",
    ] {
        shown += &sandbox.run(words).exits(0).stdout;
    }
    shown += &watch.stdout();
    assert!(!shown.contains("SECRET"), "{shown}");
}
