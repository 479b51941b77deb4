//! Expiry, as real tools write it.

use std::fs::File;
use std::time::{Duration, SystemTime};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use jiff::tz::{TimeZone, offset};
use tenure::{Freshness, Timestamp};

use super::token_in;
use crate::support::tokens::{FRESH, SPEND, printing};
use crate::support::{Sandbox, Spawn};

fn in_seconds(left: i64) -> Timestamp {
    Timestamp::from_second(Timestamp::now().as_second() + left).unwrap()
}

fn jwt(at: Timestamp) -> String {
    format!(
        "e30.{}.sig",
        URL_SAFE_NO_PAD.encode(format!(r#"{{"sub":"???","exp":{}}}"#, at.as_second()))
    )
}

/// What each tool writes for a token that expires `at`, on a machine nine hours east of UTC.
fn samples(at: Timestamp) -> Vec<String> {
    let (seconds, jwt) = (at.as_second(), jwt(at));
    let aws = at.strftime("%Y-%m-%dT%H:%M:%SUTC");
    let local = at.to_zoned_datetime(TimeZone::fixed(offset(9)));
    vec![
        format!(r#"{{"access_token":"t","expires_in":3600,"expiry":"{at:.9}"}}"#),
        format!(r#"{{"Version":1,"AccessKeyId":"k","Expiration":"{at}"}}"#),
        format!(r#"{{"ProviderType":"sso","Credentials":{{"Expiration":"{aws}"}}}}"#),
        format!(
            r#"{{"accessToken":"t","expiresAt":"{aws}","registrationExpiresAt":"2999-01-01T00:00:00Z"}}"#
        ),
        format!(r#"{{"accessToken":{{"accessKeyId":"k","expiresAt":"{at}"}},"clientId":"c"}}"#),
        format!(r#"{{"roleCredentials":{{"expiration":{seconds}000}}}}"#),
        format!(r#"{{"expires_in":"3599","expires_on":"{seconds}"}}"#),
        format!(r#"{{"expiresOn":"{}"}}"#, local.strftime("%Y-%m-%d %H:%M:%S.000000")),
        format!(r#"{{"expiresOn":"2001-01-01 00:00:00.000000","expires_on":{seconds}}}"#),
        format!(r#"{{"expires_on":"{}"}}"#, at.strftime("%-m/%-d/%Y %-I:%M:%S %p +00:00")),
        format!(r#"{{"expires_on":"{}"}}"#, at.strftime("%m/%d/%Y %H:%M:%S +00:00")),
        format!(
            r#"{{"AccessToken":{{"a.b-c":{{"secret":"t","expires_on":"{seconds}"}}}},"Account":{{}}}}"#
        ),
        format!(r#"{{"access_token":"t","expiry_date":{seconds}000}}"#),
        format!(r#"{{"configuration":{{}},"credential":{{"token_expiry":"{at}"}}}}"#),
        format!(r#"{{"accessToken":"t","expireTime":"{at}"}}"#),
        format!(r#"{{"version":1,"success":true,"expiration_time":{seconds}}}"#),
        format!(
            r#"{{"kind":"ExecCredential","status":{{"token":"t","expirationTimestamp":"{at}"}}}}"#
        ),
        format!(r#"{{"last_refresh":"never","tokens":{{"access_token":"{jwt}"}}}}"#),
        format!(r#"{{"access_token":"{jwt}","expires_in":3600}}"#),
        format!("{jwt}\n"),
        format!(r#"{{"access_token":"t","expires_in":3600,"created":{}}}"#, seconds - 3600),
        format!(r#"{{"access_token":"t","expires_in":7200,"created_at":{}}}"#, seconds - 7200),
        format!(r#"{{"Token":"t","ExpiresOn":"{}"}}"#, at.display_with_offset(offset(0))),
        format!(r#"{{"Token":"t","ExpiresOn":"\/Date({seconds}000)\/"}}"#),
        format!(r#"{{"AccessToken":"t","Expiry":"{at}"}}"#),
    ]
}

#[test]
fn what_real_tools_write_is_read_with_no_option() {
    let sandbox = Sandbox::new();
    for (left, code) in [(1800, 0), (-1800, 1)] {
        for sample in samples(in_seconds(left)) {
            sandbox.write("token", &sample);
            let done =
                sandbox.tenure("refresh l --file token -- false").env("TZ", "XXX-9").finish();
            assert_eq!(
                (done.code(), done.stderr.is_empty()),
                (code, code == 0),
                "{sample}: {done:?}"
            );
        }
    }
}

#[test]
fn the_expiry_is_that_of_the_printed_field() {
    let (sandbox, dead) = (Sandbox::new(), jwt(in_seconds(-60)));
    let live = in_seconds(1800);
    sandbox.write(
        "t",
        format!(
            r#"{{"a":{{"key":"A","expiry":"{live}"}},"b":{{"key":"B","expiry":1}},"c":"{dead}"}}"#
        ),
    );
    for (key, code) in [("a.key", 0), ("b.key", 1), ("c", 1)] {
        sandbox.run(&format!("refresh l --file t --print {key} -- false")).exits(code);
    }
}

#[test]
fn a_time_that_is_unreadable_or_ambiguous_is_quoted_but_a_secret_is_not() {
    let sandbox = Sandbox::new();
    for (time, why) in [("2999-01-01T00:00:00", "no time zone"), ("01/02/2999", "RFC 3339")] {
        let text = format!(
            r#"{{"token":"SECRET","expires_in":3600,"expires_at":"{time}","until":"{time}"}}"#
        );
        token_in(&sandbox, &text, "").exits(125).says(time).says(why);
        token_in(&sandbox, &text, "--expires until").exits(125).says(time);
        assert!(!token_in(&sandbox, &text, "--expires token").exits(125).stderr.contains("SECRET"));
    }
}

#[test]
fn a_time_of_zero_states_no_expiry_and_one_is_long_past() {
    let sandbox = Sandbox::new();
    for zero in ["0", "\"0\"", "null", "\"\"", "\"0001-01-01T00:00:00Z\""] {
        let text = format!(r#"{{"token":"t","expiry":{zero}}}"#);
        token_in(&sandbox, &text, "").exits(125).says("states no expiry");
        token_in(&sandbox, &text, "--lifetime 1h").exits(0);
        token_in(&sandbox, text.replace('{', r#"{"expires_in":3600,"#), "").exits(0);
    }
    for options in ["", "--expires expiry"] {
        token_in(&sandbox, r#"{"token":"t","expiry":1}"#, options).exits(1);
    }
}

#[test]
fn cognitos_lifetime_is_read() {
    let sandbox = Sandbox::new();
    for (lifetime, code) in [(3600, 0), (0, 1)] {
        let result = format!(r#"{{"token":"t{lifetime}","ExpiresIn":{lifetime}}}"#);
        token_in(&sandbox, &result, "").exits(code);
        sandbox.write(
            "f",
            format!(r#"{{"ChallengeParameters":{{}},"AuthenticationResult":{result}}}"#),
        );
        sandbox.run("refresh f --file f -- false").exits(code);
    }
}

#[test]
fn a_small_number_under_an_unknown_key_is_a_lifetime() {
    let (sandbox, options) = (Sandbox::new(), "--expires auth.lease_duration");
    let text = r#"{"token":"t","auth":{"lease_duration":2764800}}"#;
    token_in(&sandbox, text, options).exits(0);
    token_in(&sandbox, text.replace("2764800", "1700000000"), options).exits(1);
}

#[test]
fn a_reply_that_is_no_jwt_does_not_replace_one() {
    let (sandbox, live) = (Sandbox::new(), jwt(in_seconds(1800)));
    sandbox.write("token", jwt(in_seconds(-60)));
    sandbox.refresh("--file token", "Service Unavailable").exits(125).says("the old value stands");
    sandbox.refresh("--file token", &live).exits(0).prints(&live);
}

fn set_age(sandbox: &Sandbox, seconds: u64) {
    let file = File::open(sandbox.path("token.json")).unwrap();
    file.set_modified(SystemTime::now() - Duration::from_secs(seconds)).unwrap();
}

#[test]
fn touch_revives_no_value() {
    let sandbox = Sandbox::new();
    sandbox.write("token.json", r#"{"access_token":"a1","refresh_token":"r1","expires_in":3600}"#);
    let call =
        |script| sandbox.job("refresh l --file token.json --print access_token", script).finish();
    set_age(&sandbox, 7200);
    call("exit 69").exits(69);
    set_age(&sandbox, 0);
    call(SPEND).exits(0).prints("a2\n");
}

/// Two accounts whose tokens last an hour.
fn accounts(x: &str, y: &str) -> String {
    let account = |token| format!(r#"{{"access_token":"{token}","expires_in":3600}}"#);
    format!(r#"{{"x":{},"y":{}}}"#, account(x), account(y))
}

#[test]
fn refreshing_one_account_makes_no_younger_another_that_its_lease_has_seen() {
    for (is_linked, then) in [(false, ""), (true, ""), (false, "| tee new; mv new token.json")] {
        let sandbox = Sandbox::new();
        sandbox.write("token.json", accounts("x1", "y1"));
        if is_linked {
            std::fs::hard_link(sandbox.path("token.json"), sandbox.path("link")).unwrap();
        }
        set_age(&sandbox, 7200);
        let call = |name: &str, options: &str, value: String| {
            let words = format!("refresh {name} --file token.json --print {name}.access_token");
            let mut job = sandbox.job(&format!("{words} {options}"), &(printing(&value) + then));
            job.stdin(File::open(sandbox.path("refused")).unwrap()).finish().exits(0)
        };
        sandbox.write("refused", "x2");
        sandbox.run("refresh y --file token.json --print y.access_token -- false").exits(1);
        call("x", "", accounts("x2", "y1")).prints("x2\n");
        call("x", "--rejected", accounts("x3", "y1")).prints("x3\n");
        call("y", "", accounts("x3", "y2")).prints("y2\n");
        call("x", "", accounts("x4", "y2")).prints("x3\n");
    }
}

#[test]
fn a_tool_that_rewrites_one_account_makes_another_no_younger() {
    let sandbox = Sandbox::new();
    let call = || sandbox.run("refresh y --file token.json --print y.access_token -- false");
    sandbox.write("token.json", accounts("x1", "y1"));
    set_age(&sandbox, 7200);
    call().exits(1);
    sandbox.write("token.json", accounts("x2", "y1").replace(',', ",\n"));
    call().exits(1);
}

#[test]
fn touch_revives_no_value_in_the_store() {
    let sandbox = Sandbox::new();
    // The output is a file, and its time is when the value was obtained.
    let long_ago = format!("{}; touch -t 200101010000 /dev/fd/1", printing(FRESH));
    sandbox.job("refresh l", &long_ago).finish().exits(0);
    sandbox.shell(r#"touch "$TENURE_STORE"/*.lease/value"#).finish().exits(0);
    sandbox.assert_next_refresh_gets("", FRESH);
}

#[test]
fn the_same_bytes_are_new_again_after_a_refresh() {
    for script in [printing(FRESH), format!("{} | tee token.json", printing(FRESH))] {
        let sandbox = Sandbox::new();
        sandbox.write("token.json", FRESH);
        set_age(&sandbox, 7200);
        sandbox.job("refresh l --file token.json", &script).finish().exits(0);
        assert_eq!(sandbox.run("refresh l --file token.json -- false").exits(0).stderr, "");
    }
}

#[test]
fn the_library_shares_a_token_that_lasts_no_longer_than_the_skew() {
    let (sandbox, lifetime) = (Sandbox::new(), Duration::from_secs(30));
    let rotate = |_| sandbox.issuer().spend("r1");
    // Each call sees the token as it is on arrival, however slow this machine is.
    let on_arrival = |_: &u32| Freshness::of(SystemTime::now() + lifetime, lifetime);
    for _ in 0..3 {
        assert_eq!(sandbox.lease("l").refresh(on_arrival, rotate).unwrap(), 2);
    }
    assert_eq!(sandbox.requests(), "r1");
}
