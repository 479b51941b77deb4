//! An OAuth server on the loopback interface, with one session. A refresh token works once, and
//! using it again revokes the session.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard};

use serde_json::{Value, json};

#[derive(Default)]
pub struct State {
    /// The requests to `/token`, whatever came of them.
    pub refreshes: usize,
    /// The requests to `/api`, whatever came of them.
    pub calls: usize,
    pub revoked: bool,
    /// `/token` answers 503.
    pub unavailable: bool,
    /// `/api` answers 401, even to a new token.
    pub refuses_all: bool,
    /// `/token` leaves the refresh token valid, and answers with this in its place.
    pub unrotated: Option<Value>,
    /// `/token` calls this before its next answer.
    pub before_answer: Option<Box<dyn FnOnce() + Send>>,
    /// How many times the tokens have been rotated.
    generation: usize,
}

pub struct Server {
    pub url: String,
    state: Arc<Mutex<State>>,
}

impl Server {
    /// Serves on a free port until the process ends.
    pub fn start() -> io::Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let server =
            Self { url: format!("http://{}", listener.local_addr()?), state: Arc::default() };
        let state = server.state.clone();
        std::thread::spawn(move || {
            listener.incoming().flatten().for_each(|stream| _ = serve(&stream, &state));
        });
        Ok(server)
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    /// Starts the session afresh. The access token that it gives looks good for an hour, but the
    /// server has withdrawn it, so a client's first call meets a 401.
    pub fn log_in(&self) -> Value {
        *self.state() = State::default();
        json!({ "access_token": "withdrawn", "refresh_token": "refresh-0", "expires_in": 3600 })
    }
}

impl State {
    fn token(&mut self, form: &str) -> (u16, Value) {
        self.refreshes += 1;
        self.before_answer.take().into_iter().for_each(|call| call());
        let has = |pair: &str| form.split('&').any(|given| given == pair);
        if self.unavailable {
            (503, json!({ "error": "temporarily_unavailable" }))
        } else if !has("grant_type=refresh_token") {
            (400, json!({ "error": "unsupported_grant_type" }))
        } else if self.revoked {
            (401, json!({ "error": "invalid_grant" }))
        } else if !has(&format!("refresh_token=refresh-{}", self.generation)) {
            self.revoked = true;
            (400, json!({ "error": "invalid_grant" }))
        } else if let Some(refresh) = &self.unrotated {
            let access = format!("access-{}", self.generation);
            (200, json!({ "access_token": access, "refresh_token": refresh, "expires_in": 3600 }))
        } else {
            self.generation += 1;
            let [access, refresh] =
                ["access", "refresh"].map(|kind| format!("{kind}-{}", self.generation));
            (200, json!({ "access_token": access, "refresh_token": refresh, "expires_in": 3600 }))
        }
    }

    fn api(&mut self, authorization: &str) -> (u16, Value) {
        self.calls += 1;
        let is_current = authorization == format!("Bearer access-{}", self.generation);
        if is_current && !self.revoked && !self.refuses_all {
            (200, json!("hello"))
        } else {
            (401, json!({ "error": "invalid_token" }))
        }
    }
}

/// Answers one request, with just enough of HTTP for that.
fn serve(mut stream: &TcpStream, state: &Mutex<State>) -> io::Result<()> {
    let mut reader = BufReader::new(stream);
    let lines = reader.by_ref().lines().map_while(Result::ok);
    let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
    let header = |name: &str| {
        let mut headers = head.iter().filter_map(|line| line.split_once(':'));
        headers.find(|(key, _)| key.eq_ignore_ascii_case(name)).map_or("", |(_, text)| text.trim())
    };
    let form = io::read_to_string(reader.take(header("content-length").parse().unwrap_or(0)))?;
    let (status, body) = match head.first().and_then(|line| line.split(' ').nth(1)) {
        Some("/token") => state.lock().unwrap().token(&form),
        Some("/api") => state.lock().unwrap().api(header("authorization")),
        _ => (404, Value::Null),
    };
    let body = body.to_string();
    let head = format!("Content-Length: {}\r\nConnection: close", body.len());
    stream.write_all(format!("HTTP/1.1 {status} \r\n{head}\r\n\r\n{body}").as_bytes())
}
