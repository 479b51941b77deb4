//! Files given to `refresh --file`, as tools and people write them.

mod expiry;
mod sharing;
mod unknown_fields;

use std::fs;
use std::os::unix::fs::symlink;

use tenure::Timestamp;

use crate::support::tokens::{EXPIRED, FRESH, assert_private};
use crate::support::{Done, Sandbox};

/// Its command fails, so exit 1 means that the token has expired.
fn token_in(sandbox: &Sandbox, contents: impl AsRef<[u8]>, options: &str) -> Done {
    sandbox.write("token.json", contents);
    sandbox.run(&format!("refresh l --file token.json --print token {options} -- false"))
}

#[test]
fn layout_line_ends_and_a_byte_order_mark_make_no_difference() {
    let sandbox = Sandbox::new();
    let pretty = "{\n\t\"expires_in\" : 3600,\n\t\"token\" : \"a\\/\\u00e9\"\n}\n\n";
    for text in [pretty.to_owned(), pretty.replace('\n', "\r\n"), format!("\u{feff}\n{pretty}")] {
        token_in(&sandbox, &text, "").exits(0).prints("a/é\n");
        let lease = sandbox.lease("l");
        let typed = lease.request().refresh().file(sandbox.path("token.json"));
        let value: serde_json::Value = typed.get(|_| true, |_| Err(())).unwrap();
        assert_eq!(value["token"], "a/é");
    }
}

#[test]
fn every_spelling_of_an_expiry_reads_alike() {
    let sandbox = Sandbox::new();
    for (left, code) in [(1800, 0), (-1800, 1)] {
        let at = Timestamp::from_second(Timestamp::now().as_second() + left).unwrap();
        let (seconds, west) = (at.as_second(), jiff::tz::offset(-8));
        for spelling in [
            format!("{seconds}"),
            format!("{seconds}.25"),
            format!("{seconds}250"),
            format!("{:e}", seconds as f64),
            format!("\"{seconds}\""),
            format!("\"{seconds}250\""),
            format!("\"{at}\""),
            format!("\"{at:.7}\""),
            format!("\"{}\"", at.display_with_offset(west)),
            format!("\"{at}\"").replace('T', " ").replace('Z', "+00:00"),
        ] {
            for key in ["expires_at", "expiresAt"] {
                let text = format!(r#"{{"token":"t","{key}":{spelling}}}"#);
                assert_eq!(token_in(&sandbox, &text, "").code(), code, "{text}");
            }
        }
    }
}

#[test]
fn expires_in_counts_from_when_the_file_was_written() {
    let sandbox = Sandbox::new();
    for lifetime in ["3600", "\"3600\"", "3599.5"] {
        token_in(&sandbox, format!(r#"{{"token":"t","expires_in":{lifetime}}}"#), "").exits(0);
        let file = fs::File::open(sandbox.path("token.json")).unwrap();
        for (age, options, is_due) in
            [(3000, "", false), (3000, "--skew 20m", true), (3580, "", true), (-86_400, "", true)]
        {
            let written = Timestamp::from_second(Timestamp::now().as_second() - age).unwrap();
            file.set_modified(written.try_into().unwrap()).unwrap();
            let done = sandbox.run(&format!("refresh l --file token.json {options} -- false"));
            assert_eq!(done.stderr.contains("exited with code 1"), is_due, "{done:?}");
        }
    }
}

#[test]
fn a_time_of_expiry_outranks_a_lifetime() {
    let text = r#"{"token":"t","expires_in":3600,"expires_at":1000000000}"#;
    token_in(&Sandbox::new(), text, "--lifetime 1h").exits(1);
}

#[test]
fn an_unreadable_file_is_named_and_left_as_it_is() {
    let sandbox = Sandbox::new();
    let utf16 = format!("\u{feff}{FRESH}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let texts: [(Vec<u8>, _); 6] = [
        (utf16, "JSON object in UTF-8"),
        (FRESH[..20].into(), "JSON object"),
        (FRESH.replace('}', ",\n}").into(), "(line 2, column 1)"),
        (r#"{"token":"SECRET","expires_at":"2999-01-01T00:00:00"}"#.into(), "--expires"),
        (r#"{"token":"SECRET","expires_at":"01/02/2999"}"#.into(), "--expires"),
        (vec![b'x'; tenure::MAX_VALUE_BYTES as usize + 1], "16 MiB"),
    ];
    for (text, why) in texts {
        let done = token_in(&sandbox, &text, "").exits(125).says("token.json").says(why);
        assert!(!done.stderr.contains("SECRET"));
        assert!(fs::read(sandbox.path("token.json")).unwrap() == text);
    }
}

#[test]
fn a_new_file_is_private_and_a_symlink_stays_a_symlink() {
    let sandbox = Sandbox::new();
    symlink("secrets/token.json", sandbox.path("link")).unwrap();
    for value in [EXPIRED, FRESH] {
        sandbox.refresh("--file link", value).exits(0);
        assert_eq!(sandbox.read("secrets/token.json"), value);
    }
    assert!(sandbox.path("link").is_symlink());
    assert_private(sandbox.path("link"));
    assert_eq!(fs::read_dir(sandbox.path("secrets")).unwrap().count(), 1);
}
