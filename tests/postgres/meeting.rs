//! Callers who mean the same store reach the same tables, whatever their role and environment.

use crate::server::Server;
use crate::support::{Done, Sandbox, Spawn};
use crate::with_own_server;

const TABLES: &str = "SELECT count(*) FROM pg_tables WHERE tablename = 'tenure_leases'";

fn as_role(sandbox: &Sandbox, role: &str) -> String {
    sandbox.store.to_str().unwrap().replace("tenure@", &format!("{role}@"))
}

fn run(sandbox: &Sandbox, store: &str, variables: &[(&str, &str)]) -> Done {
    let mut caller = sandbox.tenure("run l -- true");
    caller.env("TENURE_STORE", store).envs(variables.iter().copied()).finish()
}

/// The grants that the manual gives for a second role.
fn documented_grants() -> &'static str {
    let manual = include_str!("../../docs/postgres.md");
    manual.split("```sql\n").nth(1).unwrap().split("```").next().unwrap()
}

#[test]
fn variables_lead_to_tables_but_never_create_them() {
    let (server, sandbox) = with_own_server(|_| {});
    server.sql("CREATE SCHEMA other");
    let (port, whole) = (server.port.to_string(), sandbox.store.to_str().unwrap());
    let cases = [
        (whole.replace("/postgres?", "?"), ("PGDATABASE", "postgres"), "the database"),
        (whole.replace(&format!(":{port}/"), "/"), ("PGPORT", &port), "the port"),
        (whole.to_owned(), ("PGOPTIONS", "-c search_path=other,public"), "schema="),
    ];
    for (store, variable, part) in &cases {
        run(&sandbox, store, &[*variable]).exits(125).says(variable.0).says(&format!("put {part}"));
    }
    assert_eq!(server.sql(TABLES), "0");
    let _holder = sandbox.hold("run l", &sandbox.gate("gate"));
    for (store, variable, _) in &cases {
        run(&sandbox, store, &[*variable]).exits(75);
    }
}

#[test]
fn a_second_set_of_tables_is_created_only_in_a_schema_that_the_url_names() {
    let (server, sandbox) = with_own_server(|_| {});
    for role in ["ann", "bob"] {
        server.sql(&format!("CREATE ROLE {role} LOGIN; CREATE SCHEMA AUTHORIZATION {role}"));
    }
    let [ann, bob] = ["ann", "bob"].map(|role| as_role(&sandbox, role));
    run(&sandbox, &ann, &[]).exits(0);
    run(&sandbox, &bob, &[]).exits(125).says("(ann)").says("schema=");
    assert_eq!(server.sql(TABLES), "1");
    run(&sandbox, &format!("{bob}&options=-csearch_path%3Dbob"), &[]).exits(0);
    run(&sandbox, &bob, &[]).exits(125).says("several schemas (ann, bob)");
}

#[test]
fn a_second_role_needs_the_documented_grants_and_no_more() {
    let (server, sandbox) = with_own_server(|_| {});
    sandbox.run("run l -- true").exits(0);
    let (grants, store) = (documented_grants(), as_role(&sandbox, "web"));
    let (tables, _) = grants.split_once("GRANT USAGE ON SEQUENCE").unwrap();
    server.sql(&format!("CREATE ROLE web LOGIN; {tables}"));
    run(&sandbox, &store, &[]).exits(125).says("GRANT USAGE ON SEQUENCE");
    assert_eq!(sandbox.status("l")["state"], "free");
    server.sql(grants);
    let script = r#"tenure once l -- true && tenure refresh l -- echo '{"expires_in":60}' || exit
        echo a | tenure sweep l -- true && tenure history l && tenure forget l"#;
    assert_eq!(sandbox.shell(script).env("TENURE_STORE", store).finish().exits(0).stderr, "");
}

#[test]
fn a_password_comes_from_a_private_password_file() {
    let (server, sandbox) = with_own_server(|server| {
        server.allow("host all ann 127.0.0.1/32 scram-sha-256");
    });
    server.sql("CREATE ROLE ann SUPERUSER LOGIN PASSWORD 'hun:ter2'");
    let (store, home) = (as_role(&sandbox, "ann"), sandbox.path(""));
    let (line, home) = (format!("127.0.0.1:{}:*:ann:hun\\:ter2\n", server.port), home.to_str());
    sandbox.write(".pgpass", line);
    let set_mode = |mode| sandbox.command("chmod").args([mode, ".pgpass"]).finish().exits(0);
    set_mode("644");
    run(&sandbox, &store, &[("HOME", home.unwrap())]).exits(125).says("mode 0600");
    set_mode("600");
    run(&sandbox, &store, &[("HOME", home.unwrap())]).exits(0);
    run(&sandbox, &store, &[("PGPASSFILE", ".pgpass")]).exits(0);
}

#[test]
fn a_host_list_finds_the_primary() {
    let (primary, sandbox) = with_own_server(|_| {});
    let standby = Server::start(|server| {
        server.resume();
        server.crash();
        std::fs::write(server.path("data/standby.signal"), "").unwrap();
    });
    let _holder = sandbox.hold("run l", &sandbox.gate("gate"));
    let both = format!("@127.0.0.1:{},", standby.port);
    run(&sandbox, &sandbox.store.to_str().unwrap().replace('@', &both), &[]).exits(75);
    assert_eq!([primary.sql(TABLES), standby.sql(TABLES)], ["1", "0"]);
}
