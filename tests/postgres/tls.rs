//! First contact with a server that offers TLS.

use crate::server::{Server, url};
use crate::support::{Sandbox, Spawn};
use crate::with_own_server;

/// How `server.crt` is made: as Debian's snakeoil is, and by the two recipes in PostgreSQL's manual.
const RECIPES: [&str; 3] = [
    "openssl req -new -x509 -nodes -subj /CN=db -addext basicConstraints=CA:FALSE \
         -addext subjectAltName=DNS:db -keyout server.key -out server.crt",
    "openssl req -new -x509 -nodes -text -subj /CN=db.example.com -keyout server.key -out server.crt",
    "openssl req -new -x509 -nodes -text -subj /CN=root.example.com -keyout root.key -out root.crt
     openssl req -new -nodes -text -subj /CN=db.example.com -keyout server.key -out server.csr
     openssl x509 -req -in server.csr -text -CA root.crt -CAkey root.key -CAcreateserial -out server.crt",
];

#[test]
fn a_stock_certificate_needs_nothing_on_this_host_and_one_remedy_where_it_is_verified() {
    for recipe in RECIPES {
        let (server, sandbox) = with_own_server(|server| {
            server.run("sh", &["-ec", recipe]);
            server.configure(
                "ssl = on\nssl_cert_file = '../server.crt'\nssl_key_file = '../server.key'",
            );
            server.configure(&format!("unix_socket_directories = '{}'", server.path("").display()));
        });
        let run = |store: &str, mode| {
            sandbox
                .tenure("run l -- true")
                .env("TENURE_STORE", store)
                .env("PGSSLMODE", mode)
                .finish()
        };
        let loopback = sandbox.store.to_str().unwrap();
        run(loopback, "").exits(0);
        run(&format!("{loopback}&host={}", server.path("").display()), "verify-full").exits(0);
        // This mode checks on loopback what the default checks of another host.
        run(loopback, "require").exits(125).says("ssl_cert_file").says("sslrootcert=FILE");
        let remedy = format!("{loopback}&sslrootcert={}", server.path("server.crt").display());
        run(&remedy, "require").exits(0);
        run(&remedy, "").exits(0);
        let misnamed = run(&remedy, "verify-full").exits(125).says("sslmode=verify-ca");
        assert!(!misnamed.stderr.contains("sslrootcert"), "{misnamed:?}");
        run(&remedy, "verify-ca").exits(0);
    }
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
        server
            .allow("hostssl all ann 127.0.0.1/32 scram-sha-256\nhost all ann 127.0.0.1/32 reject");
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
