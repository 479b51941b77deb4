//! Where real tools state a token's expiry, and how they spell it.

/// What the field under a key means.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Meaning {
    /// A time. Text must name its zone.
    Time,
    /// A time, in this machine's zone if it names none.
    LocalTime,
    /// Seconds from when the value was obtained.
    Lifetime,
}

/// Of two times in one object, the one listed first counts.
pub(super) const EXPIRY_KEYS: &[(&str, Meaning)] = &[
    ("expires_at", Meaning::Time),      // many OAuth servers and clients
    ("expiresAt", Meaning::Time),       // the AWS SSO cache
    ("expires_on", Meaning::Time),      // Azure's endpoints, az from 2.54, the MSAL cache
    ("expiresOn", Meaning::LocalTime),  // az
    ("ExpiresOn", Meaning::Time),       // Azure PowerShell's Get-AzAccessToken
    ("Expiry", Meaning::Time),          // a Go token whose fields have no JSON tags
    ("expiry", Meaning::Time),          // Go's oauth2, Google's Python library
    ("expiry_date", Meaning::Time),     // Google's Node.js library
    ("token_expiry", Meaning::Time),    // gcloud config config-helper
    ("expireTime", Meaning::Time),      // Google's generateAccessToken
    ("expiration_time", Meaning::Time), // Google's executable-sourced credentials
    ("Expiration", Meaning::Time),      // AWS STS, credential_process, the CLI's cache
    ("expiration", Meaning::Time),      // aws sso get-role-credentials
    ("expirationTimestamp", Meaning::Time), // Kubernetes' ExecCredential
    ("expires_in", Meaning::Lifetime),  // RFC 6749
    ("expiresIn", Meaning::Lifetime),   // aws sso-oidc create-token
    ("ExpiresIn", Meaning::Lifetime),   // Cognito
];

/// The keys of the time that a lifetime beside them counts from.
pub(super) const START_KEYS: &[&str] = &[
    "created",    // Google's PHP client
    "created_at", // Doorkeeper, and so GitLab
];

/// The keys of an access token, which states its own expiry if it is a JWT.
pub(super) const TOKEN_KEYS: &[&str] =
    &["access_token", "accessToken", "AccessToken", "token", "Token"];

/// The keys of an object that holds the token and its expiry.
pub(super) const WRAPPER_KEYS: &[&str] = &[
    "Credentials",          // AWS STS, the CLI's cache
    "roleCredentials",      // aws sso get-role-credentials
    "credential",           // gcloud config config-helper
    "status",               // Kubernetes' ExecCredential
    "AccessToken",          // the MSAL cache
    "accessToken",          // the cache of aws login
    "AuthenticationResult", // Cognito
    "tokens",
    "token",
];

/// The spellings of a time besides RFC 3339 and epoch numbers, for `strptime`. All are in UTC.
pub(super) const UTC_FORMATS: &[&str] = &[
    "%Y-%m-%dT%H:%M:%S%.fUTC",     // the AWS CLI's caches
    "%m/%d/%Y %I:%M:%S %p +00:00", // Azure App Service on Windows
    "%m/%d/%Y %H:%M:%S +00:00",    // Azure App Service on Linux
];

/// What `key` means, if it is in the table or its ending tells.
pub(super) fn meaning_of(key: &str) -> Option<Meaning> {
    let ends_with = |endings: [&str; 2]| endings.iter().any(|ending| key.ends_with(ending));
    let listed = EXPIRY_KEYS.iter().find(|(listed, _)| *listed == key);
    listed
        .map(|(_, meaning)| *meaning)
        .or(ends_with(["_in", "In"]).then_some(Meaning::Lifetime))
        .or(ends_with(["_at", "At"]).then_some(Meaning::Time))
}
