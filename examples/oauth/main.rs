//! Eight processes share an OAuth session whose refresh token works once, and all meet a 401
//! together. `client.rs` is the part to copy.
//!
//! Run it with `cargo run --example oauth`.

mod client;
mod server;

use std::error::Error;
use std::io::{self, Read};
use std::path::Path;
use std::process::{Command, Stdio};
use std::{env, fs};

use client::{Client, Failure, Session};
use server::Server;

const CLIENTS: usize = 8;
const SESSION: &str = "session.json";

type Result<T> = std::result::Result<T, Box<dyn Error>>;

fn main() -> Result<()> {
    if let [_, url, manner] = &env::args().collect::<Vec<_>>()[..] {
        return be_a_client(url, manner);
    }
    let (server, folder) = (Server::start()?, tempfile::tempdir()?);
    let log_in = || -> Result<()> {
        let session = Session::granted(&server.log_in().to_string(), "")?;
        Ok(fs::write(folder.path().join(SESSION), serde_json::to_vec(&session)?)?)
    };
    let run = |title: &str, manner, count| -> Result<Vec<String>> {
        let before = server.state().refreshes;
        let answers = run_clients(&server, folder.path(), manner, count)?;
        let state = server.state();
        let session = if state.revoked { "revoked" } else { "alive" };
        println!("{title}\n  refreshes: {}, session: {session}", state.refreshes - before);
        println!("  clients: {}", answers.join(", "));
        Ok(answers)
    };

    log_in()?;
    run("Without the lease", "alone", CLIENTS)?;
    assert_eq!(server.state().refreshes, CLIENTS);
    assert!(server.state().revoked);

    log_in()?;
    assert_eq!(run("With the lease", "lease", CLIENTS)?, ["ok"; CLIENTS]);
    assert_eq!(server.state().refreshes, 1);
    assert_eq!(server.state().calls, 2 * CLIENTS);
    assert!(!server.state().revoked);

    log_in()?;
    server.state().unavailable = true;
    assert_eq!(run("While the token endpoint is down", "lease", CLIENTS)?, ["try later"; CLIENTS]);
    server.state().unavailable = false;
    assert_eq!(run("Once it is back", "lease", CLIENTS)?, ["ok"; CLIENTS]);

    log_in()?;
    server.state().revoked = true;
    assert_eq!(run("When the token endpoint answers 401", "lease", CLIENTS)?, ["log in"; CLIENTS]);
    assert_eq!(server.state().refreshes, 1);

    log_in()?;
    server.state().refuses_all = true;
    assert_eq!(run("When the API refuses the new token too", "lease", 1)?, ["refused"]);
    assert_eq!(server.state().refreshes, 1);
    assert_eq!(server.state().calls, 2);
    Ok(())
}

/// Starts the clients, lets them go once all have loaded the session, and returns what each says.
fn run_clients(server: &Server, folder: &Path, manner: &str, count: usize) -> Result<Vec<String>> {
    let (start_line, signal) = io::pipe()?;
    let mut clients = Vec::new();
    for _ in 0..count {
        let mut command = Command::new(env::current_exe()?);
        command.args([&server.url, manner]).current_dir(folder);
        let mut client = command.stdin(start_line.try_clone()?).stdout(Stdio::piped()).spawn()?;
        client.stdout.as_mut().ok_or("no pipe")?.read_exact(&mut [0])?;
        clients.push(client);
    }
    drop(signal);
    let answers = clients.into_iter().map(|client| {
        let output = client.wait_with_output()?;
        assert!(output.status.success(), "a client failed");
        Ok(String::from_utf8(output.stdout)?)
    });
    answers.collect()
}

fn be_a_client(url: &str, manner: &str) -> Result<()> {
    let client = Client::new(url, "store".as_ref(), SESSION.as_ref())?;
    let session = client.session()?;
    println!();
    io::read_to_string(io::stdin())?;
    let answer = match manner {
        "lease" => client.call(&session),
        _ => client.call_without_the_lease(session),
    };
    match answer {
        Ok(_) => print!("ok"),
        Err(Failure::SessionGone) => print!("log in"),
        Err(Failure::Refused) => print!("refused"),
        Err(Failure::Passing(_)) => print!("try later"),
    }
    Ok(())
}
