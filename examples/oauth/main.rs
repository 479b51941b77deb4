//! A user logs in, eight processes meet a 401 together, and the user logs out. The refresh token
//! works once. `client.rs` and `ctrl_c.rs` are the parts to copy.
//!
//! Run it with `cargo run --example oauth`.

mod client;
mod ctrl_c;
mod server;

use std::error::Error;
use std::io::{self, Read};
use std::path::Path;
use std::process::{Command, Stdio};
use std::{env, fs};

use client::{Client, Failure};
use ctrl_c::CtrlC;
use server::Server;

const CLIENTS: usize = 8;
const SESSION: &str = "session.json";

type Result<T> = std::result::Result<T, Box<dyn Error>>;

fn main() -> Result<()> {
    if let [_, url, manner] = &env::args().collect::<Vec<_>>()[..] {
        return be_a_client(url, manner);
    }
    let (server, folder) = (Server::start()?, tempfile::tempdir()?);
    let user = Client::new(&server.url, &folder.path().join(SESSION), CtrlC::install()?);
    let log_in = || user.log_in(&server.log_in().to_string());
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
    run("Each for itself", "alone", CLIENTS)?;
    assert_eq!(server.state().refreshes, CLIENTS);
    assert!(server.state().revoked);

    log_in()?;
    assert_eq!(run("Taking turns", "in turn", CLIENTS)?, ["ok"; CLIENTS]);
    assert_eq!(server.state().refreshes, 1);
    assert_eq!(server.state().calls, 2 * CLIENTS);
    assert!(!server.state().revoked);

    log_in()?;
    server.state().unavailable = true;
    assert_eq!(
        run("While the token endpoint is down", "in turn", CLIENTS)?,
        ["try later"; CLIENTS]
    );
    server.state().unavailable = false;
    assert_eq!(run("Once it is back", "in turn", CLIENTS)?, ["ok"; CLIENTS]);

    log_in()?;
    server.state().revoked = true;
    assert_eq!(
        run("When the token endpoint answers 401", "in turn", CLIENTS)?,
        ["log in"; CLIENTS]
    );
    assert_eq!(server.state().refreshes, 1);

    log_in()?;
    server.state().refuses_all = true;
    assert_eq!(run("When the API refuses the new token too", "in turn", 1)?, ["refused"]);
    assert_eq!(server.state().refreshes, 1);
    assert_eq!(server.state().calls, 2);

    #[cfg(unix)]
    {
        log_in()?;
        interrupt_a_rotation(&server, folder.path())?;
        assert_eq!(run("After Ctrl-C during a rotation", "in turn", 1)?, ["ok"]);
        assert_eq!(server.state().refreshes, 1);
    }

    assert!(user.is_logged_in()?);
    user.log_out()?;
    assert!(matches!(user.session(), Err(Failure::SessionGone)));
    println!("After a logout\n  files left: {}", fs::read_dir(folder.path())?.count());
    assert!(!user.is_logged_in()?);
    Ok(())
}

/// Has the server send Ctrl-C to a client whose token it has just spent.
#[cfg(unix)]
fn interrupt_a_rotation(server: &Server, folder: &Path) -> Result<()> {
    use std::os::unix::process::ExitStatusExt;

    use rustix::process::{Pid, Signal, kill_process};

    let mut command = Command::new(env::current_exe()?);
    command.args([&server.url, "in turn"]).current_dir(folder);
    let mut client = command.stdin(Stdio::piped()).stdout(Stdio::null()).spawn()?;
    let pid = Pid::from_child(&client);
    server.state().before_answer = Some(Box::new(move || _ = kill_process(pid, Signal::INT)));
    assert_eq!(client.wait()?.signal(), Some(Signal::INT.as_raw()));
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
    let client = Client::new(url, SESSION.as_ref(), CtrlC::install()?);
    let session = client.session()?;
    println!();
    io::read_to_string(io::stdin())?;
    let answer = match manner {
        "in turn" => client.call(&session),
        _ => client.call_out_of_turn(session),
    };
    match answer {
        Ok(_) => print!("ok"),
        Err(Failure::SessionGone) => print!("log in"),
        Err(Failure::Refused) => print!("refused"),
        Err(Failure::Passing(_)) => print!("try later"),
    }
    Ok(())
}
