//! libpq's variables and parameters are honoured or refused.

use std::io::Read;
use std::net::TcpListener;

use crate::support::{Sandbox, Spawn};
use crate::{SHARED, with_own_server};

#[test]
fn a_service_chooses_the_database_that_it_does_for_psql() {
    let (server, sandbox) = with_own_server(|_| {});
    server.sql("CREATE DATABASE prod");
    sandbox.write("services", "\u{feff}[other]\r\ndbname=x\r\n\r\n[prod]\r\n# live\r\ndbname=prod\r\n[bad]\r\nsslmode: require\r\n");
    let whole = sandbox.store.to_str().unwrap();
    let run = |store: &str, service| {
        let mut caller = sandbox.tenure("run l -- true");
        caller
            .envs([("TENURE_STORE", store), ("PGSERVICEFILE", "services"), ("PGSERVICE", service)])
            .finish()
    };
    let unnamed = whole.replace("/postgres?", "?");
    run(&unnamed, "prod").exits(125).says("PGSERVICE may have been set for another program");
    run(&format!("{unnamed}&service=prod"), "other").exits(0);
    run(&unnamed, "prod").exits(0);
    assert_eq!(server.sql("SELECT to_regclass('tenure_leases')"), "");
    run(&unnamed, "missing").exits(125).says("no service file has it");
    run(&unnamed, "bad").exits(125).says("line 8 of services");
    // The URL goes before the service.
    run(whole, "other").exits(0);
}

#[test]
fn what_protects_the_login_is_never_ignored() {
    let sandbox = Sandbox::new();
    let run = |variable, value, more| {
        let store = format!("{}{more}", sandbox.store.display());
        sandbox.tenure("run l -- true").env("TENURE_STORE", store).env(variable, value).finish()
    };
    for (variable, value, said) in [
        ("PGCHANNELBINDING", "require", "channel binding"),
        ("PGREQUIREAUTH", "scram-sha-256", "PGREQUIREAUTH"),
        ("PGGSSENCMODE", "require", "PGGSSENCMODE"),
        ("PGSSLCRL", "list.pem", "PGSSLCRL"),
        ("PGREQUIREPEER", "postgres", "PGREQUIREPEER"),
        ("PGREQUIRESSL", "1", "PGREQUIRESSL"),
        ("PGSSLROOTCERT", "system", "TLS"),
        ("PGTARGETSESSIONATTRS", "standby", "target_session_attrs"),
    ] {
        run(variable, value, "").exits(125).says(said);
    }
    run("PGREQUIREAUTH", "md5", "&require_auth=").exits(0);
    run("PGGSSENCMODE", "prefer", "&gssencmode=disable&client_encoding=UTF8&sslsni=1").exits(0);
}

#[test]
fn direct_tls_names_its_protocol() {
    let (sandbox, server) = (Sandbox::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    let store = format!(
        "postgres://u@{}/db?sslmode=require&sslnegotiation=direct",
        server.local_addr().unwrap()
    );
    let _caller = sandbox.tenure("status").env("TENURE_STORE", store).start();
    let (mut client, mut header) = (server.accept().unwrap().0, [0; 5]);
    client.read_exact(&mut header).unwrap();
    let mut hello = vec![0; u16::from_be_bytes([header[3], header[4]]).into()];
    client.read_exact(&mut hello).unwrap();
    assert!(hello.windows(11).any(|it| it == b"\x0apostgresql"));
}

#[test]
fn the_name_of_a_schema_stays_text() {
    let sandbox = Sandbox::new();
    let id = uuid::Uuid::new_v4().simple();
    let store = format!("{}&schema=A%22;%20{id}", sandbox.store.display());
    let run = || sandbox.tenure("run l -- true").env("TENURE_STORE", &store).finish();
    run().exits(125).says("no schema called");
    SHARED.sql(&format!(r#"CREATE SCHEMA "A""; {id}""#));
    run().exits(0);
    assert_eq!(SHARED.sql(&format!(r#"SELECT name FROM "A""; {id}".tenure_leases"#)), "l");
}
