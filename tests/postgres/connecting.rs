//! Reaching the server: first use, passwords and TLS, and what a shared store cannot do.

use std::time::Instant;

use crate::proxy::Fault;
use crate::server::{Server, url};
use crate::support::{DEADLINE, Sandbox, Spawn};
use crate::{SHARED, schema_of, through_proxy};

#[test]
fn many_first_uses_at_once_create_the_tables_once() {
    let sandbox = Sandbox::new();
    let callers: Vec<_> = (0..16)
        .map(|_| sandbox.job("run l --wait -q", "echo $TENURE_FENCE >>fences").start())
        .collect();
    callers.into_iter().for_each(|caller| assert_eq!(caller.finish().exits(0).stderr, ""));
    let fences: Vec<u64> =
        sandbox.read("fences").lines().map(|line| line.parse().unwrap()).collect();
    assert!(fences.len() == 16 && fences.is_sorted_by(|one, next| one < next));
    let versions = SHARED.sql(&format!(
        "SELECT string_agg(version::text, ' ') FROM {}.tenure_schema",
        schema_of(&sandbox)
    ));
    assert_eq!(versions, "1");
}

#[test]
fn a_newer_schema_is_refused() {
    let sandbox = Sandbox::new();
    sandbox.run("run l -- true").exits(0);
    SHARED.sql(&format!("UPDATE {}.tenure_schema SET version = 2", schema_of(&sandbox)));
    sandbox.run("run l -- echo ran").exits(125).prints("").says("format version 2");
}

#[test]
fn an_unreachable_server_is_an_error_that_hides_the_password() {
    let sandbox = Sandbox::new();
    let (proxy, _) = through_proxy(&sandbox, 0);
    proxy.set(Some(Fault::RefuseUntil(Instant::now() + DEADLINE)));
    let store = format!("postgres://ann:hunter2@127.0.0.1:{}/jobs", proxy.port);
    let callers = ["run l -v -- echo ran", "status", "watch"]
        .map(|words| sandbox.tenure(words).env("TENURE_STORE", &store).start());
    for caller in callers {
        let done = caller
            .finish()
            .exits(125)
            .prints("")
            .says("cannot reach the store postgres://ann@127.0.0.1");
        assert!(!done.stderr.contains("hunter2") && done.stderr.lines().count() == 1, "{done:?}");
    }
    assert!(!sandbox.path("postgres:").exists());
}

#[test]
fn status_shows_the_host_of_each_holder() {
    let sandbox = Sandbox::new();
    let _holder = sandbox.hold("run l", &sandbox.gate("gate"));
    let host = rustix::system::uname().nodename().to_str().unwrap().to_owned();
    assert_eq!(sandbox.status("l")["holders"][0]["host"], host);
    sandbox.run("run l -- true").exits(75).says(&format!("on {host}"));
}

#[test]
fn every_boot_is_once_for_each_host() {
    let sandbox = Sandbox::new();
    sandbox.run("once l -- echo ran").prints("ran\n");
    sandbox.run("once l -- echo ran").prints("");
    // The same success, as another host would have written it.
    let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap();
    let (schema, swap) =
        (schema_of(&sandbox), format!("'{}', '{}'", boot.trim(), uuid::Uuid::new_v4()));
    SHARED.sql(&format!(
        "UPDATE {schema}.tenure_leases SET record = replace(record, {swap});
         UPDATE {schema}.tenure_logs SET bytes = replace(convert_from(bytes, 'UTF8'), {swap})::bytea"
    ));
    sandbox.run("once l -- echo ran").prints("ran\n");
    sandbox.run("once l -- echo ran").prints("");
}

#[test]
fn a_value_in_a_chosen_file_is_refused() {
    let sandbox = Sandbox::new();
    sandbox.run("refresh l --file token.json -- touch ran").exits(125).says("shared between hosts");
    assert!(!sandbox.path("ran").exists());
}

#[test]
fn a_name_is_never_read_as_sql() {
    let sandbox = Sandbox::new();
    let name = "'); DROP TABLE tenure_leases; -- \\ $1";
    sandbox.tenure("run").arg(name).args(["--label", name, "--", "true"]).finish().exits(0);
    assert_eq!(sandbox.run("status --json").json()[0]["last_run"]["label"], name);
}

#[test]
fn the_history_is_bounded() {
    let lease = Sandbox::new().lease("l");
    (0..620).for_each(|_| lease.acquire().unwrap().release().unwrap());
    assert!((500..=550).contains(&lease.history().unwrap().len()));
}

#[test]
fn tls_is_verified_and_a_password_stays_secret() {
    let server = Server::start(|server| {
        let certify = |name: &str, more: &str| {
            let words = format!(
                "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={name} -keyout {name}.key -out {name}.crt {more}"
            );
            server.run("openssl", &words.split_whitespace().collect::<Vec<_>>());
        };
        certify("ca", "");
        certify("stranger", "");
        certify(
            "server",
            "-CA ca.crt -CAkey ca.key -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1",
        );
        server
            .configure("ssl = on\nssl_cert_file = '../server.crt'\nssl_key_file = '../server.key'");
        let rules =
            "host all tenure 127.0.0.1/32 trust\nhostssl all ann 127.0.0.1/32 scram-sha-256\n";
        std::fs::write(server.path("data/pg_hba.conf"), rules).unwrap();
    });
    server.sql("CREATE ROLE ann SUPERUSER LOGIN PASSWORD 'hunter2'");
    let sandbox = Sandbox::new();
    let base = url(server.port, &sandbox.path("")).replace("tenure@", "ann@");
    let [ca, stranger] = ["ca.crt", "stranger.crt"]
        .map(|name| format!("sslrootcert={}", server.path(name).display()));
    let misnamed = format!("{}&hostaddr=127.0.0.1", base.replace("127.0.0.1", "misnamed.invalid"));
    let cases = [
        (format!("{base}&{ca}"), "hunter2", None),
        (format!("{base}&{ca}&sslmode=verify-full"), "hunter2", None),
        (format!("{}&{ca}", base.replace("ann@", "ann:hunter2@")), "ignored", None),
        (format!("{misnamed}&{ca}&sslmode=verify-ca"), "hunter2", None),
        (format!("{base}&sslmode=require&danger_accept_any_certificate=true"), "hunter2", None),
        (format!("{base}&{ca}"), "hunter2-wrong", Some("password authentication failed")),
        (base.clone(), "hunter2", None),
        (format!("{base}&sslmode=require"), "hunter2", Some("sslrootcert")),
        (format!("{base}&{stranger}&sslmode=require"), "hunter2", Some("invalid peer certificate")),
        (format!("{misnamed}&{ca}&sslmode=require"), "hunter2", Some("not valid for name")),
        (format!("{base}&sslmode=disable"), "hunter2", Some("no encryption")),
        (
            format!("{}&sslmode=require", sandbox.store.display()),
            "hunter2",
            Some("does not support TLS"),
        ),
    ];
    for (store, password, refusal) in cases {
        let mut caller = sandbox.tenure("run l -v -- tenure status l");
        let done = caller.env("TENURE_STORE", &store).env("PGPASSWORD", password).finish();
        assert!(!format!("{done:?}").contains("hunter2"), "{done:?}");
        done.exits(refusal.map_or(0, |_| 125)).says(refusal.unwrap_or("granted"));
    }
    let stored = server.sql("SELECT (SELECT string_agg(record, '') FROM tenure_leases) || string_agg(encode(bytes, 'escape'), '') FROM tenure_logs");
    assert!(!stored.contains("hunter2") && stored.contains("succeeded"));
}
