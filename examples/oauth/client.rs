//! An HTTP client that shares one OAuth session with other processes, through a file.

use std::fmt;
use std::path::Path;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use tenure::{Freshness, RefreshError, SharedValue};
use ureq::Agent;

use crate::ctrl_c::CtrlC;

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
    fn granted(json: &str, sent: &str) -> Result<Self, Failure> {
        #[derive(Deserialize)]
        struct Grant {
            access_token: String,
            refresh_token: Option<String>,
            expires_in: u32,
        }
        // serde's own message might quote a token.
        let Grant { access_token, refresh_token, expires_in } =
            serde_json::from_str(json).map_err(|_| passing("the new token cannot be read"))?;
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
    shared: SharedValue,
    ctrl_c: CtrlC,
}

impl Client {
    pub fn new(url: &str, file: &Path, ctrl_c: CtrlC) -> Self {
        let config = Agent::config_builder()
            .http_status_as_error(false)
            .timeout_global(Some(Duration::from_secs(30)))
            .proxy(None);
        let shared = SharedValue::at(file).timeout(Duration::from_secs(60));
        Self { agent: config.build().into(), url: url.into(), shared, ctrl_c }
    }

    /// Saves the server's answer to a login, in place of any session that was there.
    pub fn log_in(&self, answer: &str) -> Result<(), Failure> {
        self.shared.set(&Session::granted(answer, "")?).map_err(passing)
    }

    /// Looks, with no lock and no request.
    pub fn is_logged_in(&self) -> Result<bool, Failure> {
        Ok(matches!(self.shared.peek().map_err(passing)?, Some(Session::Active { .. })))
    }

    pub fn log_out(&self) -> Result<(), Failure> {
        self.shared.remove().map_err(passing)
    }

    /// The stored session, refreshed first if it has expired.
    pub fn session(&self) -> Result<Session, Failure> {
        self.settle(self.shared.get(Session::freshness, |old| self.rotate(old)))
    }

    /// Calls the API. On a 401 it has the session replaced, and retries exactly once.
    pub fn call(&self, session: &Session) -> Result<String, Failure> {
        match self.send(session) {
            Err(Failure::Refused) => {
                let next = self.shared.replace(session, Session::freshness, |old| self.rotate(old));
                self.send(&self.settle(next)?)
            }
            answer => answer,
        }
    }

    /// The mistake: it spends the refresh token that it loaded, which another may have spent since.
    pub fn call_out_of_turn(&self, session: Session) -> Result<String, Failure> {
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
        let Some(Session::Active { refresh_token, .. }) = old else {
            return Err(Failure::SessionGone);
        };
        // From here, so that the wait for another's refresh can still be interrupted.
        self.ctrl_c.hold();
        let form = [("grant_type", "refresh_token"), ("refresh_token", &refresh_token)];
        let request = self.agent.post(format!("{}/token", self.url));
        let mut response = request.send_form(form).map_err(passing)?;
        let body = response.body_mut().read_to_string().map_err(passing)?;
        match response.status().as_u16() {
            200 => Session::granted(&body, &refresh_token),
            400 if body.contains("invalid_grant") => Ok(Session::Gone),
            401 => Ok(Session::Gone),
            status => Err(passing(format_args!("the token endpoint answered {status}"))),
        }
    }

    /// Ends a refresh, which by now is saved or has failed.
    fn settle(
        &self,
        refreshed: Result<Session, RefreshError<Session, Failure>>,
    ) -> Result<Session, Failure> {
        self.ctrl_c.release();
        match refreshed {
            Ok(session) => Ok(session),
            Err(RefreshError::Work(failure)) => Err(failure),
            Err(RefreshError::Lease(error)) => Err(passing(error)),
            Err(RefreshError::Unsaved { value, error }) => {
                eprintln!("warning: {error}");
                Ok(value)
            }
        }
    }
}
