//! An HTTP client that shares one OAuth session with other processes, through a file.

use std::fmt;
use std::path::Path;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use tenure::{Freshness, Refresh, RefreshError, Store};
use ureq::Agent;

/// The end of a session is stored like a new token. So every process learns of it from one request,
/// and none asks again until the user has logged in.
#[derive(PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Session {
    Active {
        access_token: String,
        refresh_token: String,
        expires_at: SystemTime,
        lifetime: Duration,
    },
    Gone,
}

impl Session {
    /// Reads the token endpoint's answer to the refresh token `sent`. A server that does not rotate
    /// leaves the refresh token out, or gives null or "".
    pub fn granted(json: &str, sent: &str) -> serde_json::Result<Self> {
        #[derive(Deserialize)]
        struct Grant {
            access_token: String,
            refresh_token: Option<String>,
            expires_in: u32,
        }
        let Grant { access_token, refresh_token, expires_in } = serde_json::from_str(json)?;
        let refresh_token = refresh_token.filter(|new| !new.is_empty()).unwrap_or(sent.into());
        let lifetime = Duration::from_secs(expires_in.into());
        let expires_at = SystemTime::now() + lifetime;
        Ok(Self::Active { access_token, refresh_token, expires_at, lifetime })
    }

    fn freshness(&self) -> Freshness {
        match self {
            Self::Active { expires_at, lifetime, .. } => Freshness::of(*expires_at, *lifetime),
            // There is nothing to gain by refreshing it.
            Self::Gone => Freshness::Fresh,
        }
    }
}

#[derive(Debug)]
pub enum Failure {
    /// The user must log in again.
    SessionGone,
    /// The API refuses even a new token, so another refresh would not help.
    Refused,
    /// The session may well be fine, and a later call may work.
    Passing(String),
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::SessionGone => "the session is gone; log in again",
            Self::Refused => "the API refuses this session's tokens",
            Self::Passing(cause) => cause,
        })
    }
}

impl std::error::Error for Failure {}

fn passing(cause: impl ToString) -> Failure {
    Failure::Passing(cause.to_string())
}

pub struct Client {
    agent: Agent,
    url: String,
    shared: Refresh,
}

impl Client {
    pub fn new(url: &str, store: &Path, file: &Path) -> tenure::Result<Self> {
        let config = Agent::config_builder()
            .http_status_as_error(false)
            .timeout_global(Some(Duration::from_secs(30)))
            .proxy(None);
        let request = Store::open(store)?.lease("oauth")?.request();
        let shared = request.timeout(Duration::from_secs(60)).refresh().file(file);
        Ok(Self { agent: config.build().into(), url: url.into(), shared })
    }

    /// The stored session, refreshed first if it has expired.
    pub fn session(&self) -> Result<Session, Failure> {
        self.shared.get(Session::freshness, |old| self.rotate(old)).or_else(recover)
    }

    /// Calls the API. On a 401 it refreshes through the lease, and retries exactly once.
    pub fn call(&self, session: &Session) -> Result<String, Failure> {
        match self.send(session) {
            Err(Failure::Refused) => {
                let next = self.shared.replace(session, Session::freshness, |old| self.rotate(old));
                self.send(&next.or_else(recover)?)
            }
            answer => answer,
        }
    }

    /// The mistake: it spends the refresh token that it loaded, which another may have spent since.
    pub fn call_without_the_lease(&self, session: Session) -> Result<String, Failure> {
        match self.send(&session) {
            Err(Failure::Refused) => self.send(&self.rotate(Some(session))?),
            answer => answer,
        }
    }

    fn send(&self, session: &Session) -> Result<String, Failure> {
        let Session::Active { access_token, .. } = session else {
            return Err(Failure::SessionGone);
        };
        let request = self.agent.get(format!("{}/api", self.url));
        let request = request.header("Authorization", format!("Bearer {access_token}"));
        let mut response = request.call().map_err(passing)?;
        match response.status().as_u16() {
            200 => response.body_mut().read_to_string().map_err(passing),
            401 => Err(Failure::Refused),
            status => Err(passing(format_args!("the API answered {status}"))),
        }
    }

    /// It does not go through [`Client::call`], so a 401 here cannot start another refresh.
    fn rotate(&self, old: Option<Session>) -> Result<Session, Failure> {
        let Some(Session::Active { refresh_token, .. }) = old else { return Ok(Session::Gone) };
        let form = [("grant_type", "refresh_token"), ("refresh_token", &refresh_token)];
        let request = self.agent.post(format!("{}/token", self.url));
        let mut response = request.send_form(form).map_err(passing)?;
        let body = response.body_mut().read_to_string().map_err(passing)?;
        match response.status().as_u16() {
            // serde's own message might quote a token.
            200 => Session::granted(&body, &refresh_token)
                .map_err(|_| passing("the new token cannot be read")),
            400 if body.contains("invalid_grant") => Ok(Session::Gone),
            401 => Ok(Session::Gone),
            status => Err(passing(format_args!("the token endpoint answered {status}"))),
        }
    }
}

fn recover(error: RefreshError<Session, Failure>) -> Result<Session, Failure> {
    match error {
        RefreshError::Work(failure) => Err(failure),
        // This includes a failed refresh that another process made while this one waited.
        RefreshError::Lease(error) => Err(passing(error)),
        RefreshError::Unsaved { value, error } => {
            eprintln!("warning: {error}");
            Ok(value)
        }
    }
}
