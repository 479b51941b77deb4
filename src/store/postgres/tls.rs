//! TLS to the server. Unlike libpq, it verifies another host's certificate in every mode.

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use rustls::CertificateError::{NotValidForName, NotValidForNameContext};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{
    WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature_with_raw_key,
};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{
    CertificateDer, PrivateKeyDer, ServerName, SubjectPublicKeyInfoDer, UnixTime,
};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use tokio_postgres::config::SslMode;
use tokio_postgres_rustls::MakeRustlsConnect;

use super::parameters::{Parameters, refuse};
use crate::error::{Error, Result};
use crate::os;

/// What to do about a certificate that is refused.
pub(super) fn remedy(refusal: &rustls::Error) -> &'static str {
    match refusal {
        rustls::Error::InvalidCertificate(NotValidForName | NotValidForNameContext { .. }) => {
            "a common name does not count, so connect by one of its subject alternative names, \
             or set sslmode=verify-ca, which checks no name"
        }
        _ => {
            "copy the server's own certificate (its ssl_cert_file) here and make that the URL's \
             sslrootcert=FILE, or name its CA there and connect by one of its subject alternative names"
        }
    }
}

/// What is checked of the server's certificate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Checks {
    /// Its issuer and its name.
    All,
    Issuer,
    None,
}

fn unusable(path: &Path, cause: impl std::fmt::Display) -> Error {
    Error::invalid(format_args!("cannot use {} for TLS: {cause}; give a PEM file", path.display()))
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let read = CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    Some(read.map_err(|cause| unusable(path, cause))?)
        .filter(|all| !all.is_empty())
        .ok_or_else(|| unusable(path, "it has no certificate"))
}

fn policy(parameters: &Parameters, is_loopback: bool) -> Result<(SslMode, Checks)> {
    // As in libpq, whoever names the system's roots means them to be used.
    let is_system = parameters.get("sslrootcert").is_some_and(|it| it == "system");
    let mode = parameters
        .get("sslmode")
        .map_or(if is_system { "verify-full" } else { "prefer" }, String::as_str);
    // This mode would accept no TLS at all, and nobody can stand between two ends on one host.
    let is_exempt = is_loopback && !parameters.contains_key("sslrootcert");
    let (ssl_mode, checks) = match mode {
        "disable" => (SslMode::Disable, Checks::All),
        "allow" | "prefer" if is_exempt => (SslMode::Prefer, Checks::None),
        "allow" | "prefer" => (SslMode::Prefer, Checks::All),
        "require" | "verify-full" => (SslMode::Require, Checks::All),
        "verify-ca" => (SslMode::Require, Checks::Issuer),
        _ => {
            return Err(refuse(
                "or PGSSLMODE has an unknown sslmode; use disable, prefer, require, verify-ca or verify-full",
            ));
        }
    };
    match parameters.get("danger_accept_any_certificate").map(String::as_str) {
        None | Some("false") => Ok((ssl_mode, checks)),
        Some("true") if !mode.starts_with("verify") => Ok((ssl_mode, Checks::None)),
        Some(_) => Err(refuse(
            "may set danger_accept_any_certificate only to true, and not with sslmode=verify-…",
        )),
    }
}

pub(super) fn configure(
    parameters: &Parameters,
    is_loopback: bool,
) -> Result<(SslMode, MakeRustlsConnect)> {
    let (mode, checks) = policy(parameters, is_loopback)?;
    let path = |name| parameters.get(name).map(PathBuf::from);
    let usual = || os::libpq_file(".postgresql/root.crt", "root.crt").filter(|path| path.exists());
    let roots = path("sslrootcert").or_else(usual);
    let roots = roots.filter(|path| checks != Checks::None && path.as_os_str() != "system");
    #[allow(deprecated, reason = "aws-lc, the other provider, would run at every start-up")]
    let provider = rustls::crypto::ring::default_provider();
    let verifier = Verifier {
        checks,
        insists_on_name: parameters.get("sslmode").is_some_and(|mode| mode == "verify-full"),
        given: roots.map(|path| certificates(&path)).transpose()?,
        roots: OnceLock::new(),
        algorithms: provider.signature_verification_algorithms,
    };
    let versions =
        match parameters.get("ssl_min_protocol_version").map(|it| it.to_lowercase()).as_deref() {
            None | Some("tlsv1" | "tlsv1.1" | "tlsv1.2") => rustls::DEFAULT_VERSIONS,
            Some("tlsv1.3") => &[&rustls::version::TLS13],
            Some(_) => {
                return Err(refuse(
                    "has an unknown ssl_min_protocol_version; use TLSv1.2 or TLSv1.3",
                ));
            }
        };
    let builder = ClientConfig::builder_with_provider(provider.into())
        .with_protocol_versions(versions)
        .map_err(Error::invalid)?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier));
    let mut config = match (path("sslcert"), path("sslkey")) {
        (None, None) => builder.with_no_client_auth(),
        (Some(certificate), Some(key)) => {
            let secret = PrivateKeyDer::from_pem_file(&key).map_err(|why| unusable(&key, why))?;
            let config = builder.with_client_auth_cert(certificates(&certificate)?, secret);
            config.map_err(|why| unusable(&key, why))?
        }
        _ => return Err(refuse("needs both sslcert and sslkey (or PGSSLCERT and PGSSLKEY)")),
    };
    // A server takes `sslnegotiation=direct` only from a client that names this protocol.
    config.alpn_protocols = vec![b"postgresql".into()];
    Ok((mode, MakeRustlsConnect::new(config)))
}

#[derive(Debug)]
struct Verifier {
    checks: Checks,
    /// The name is checked even on a certificate that is itself among those `given`.
    insists_on_name: bool,
    /// The certificates to trust, in place of the system's.
    given: Option<Vec<CertificateDer<'static>>>,
    /// Loaded at the first handshake, because reading the system's takes milliseconds.
    roots: OnceLock<RootCertStore>,
    algorithms: WebPkiSupportedAlgorithms,
}

type Verified<T> = Result<T, rustls::Error>;

impl Verifier {
    fn roots(&self) -> &RootCertStore {
        self.roots.get_or_init(|| {
            let system = || rustls_native_certs::load_native_certs().certs;
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(self.given.clone().unwrap_or_else(system));
            roots
        })
    }
}

/// The recipe in PostgreSQL's manual makes a version 1 certificate, which rustls reads only as a
/// root. So that is how its key is taken out.
fn public_key(certificate: &CertificateDer<'_>) -> Verified<SubjectPublicKeyInfoDer<'static>> {
    let mut store = RootCertStore::empty();
    store.add(certificate.clone())?;
    let contents = store.roots.first().map_or(&[][..], |root| &root.subject_public_key_info);
    // A root keeps the key without the header of its DER sequence.
    let header = match (contents.len() as u16).to_be_bytes() {
        [0, length @ ..0x80] => vec![0x30, length],
        [0, length] => vec![0x30, 0x81, length],
        [high, low] => vec![0x30, 0x82, high, low],
    };
    Ok([&header, contents].concat().into())
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Verified<ServerCertVerified> {
        // The very certificate that the user has named needs no issuer or name to vouch for it.
        let is_pinned = self.given.iter().flatten().any(|given| given == certificate);
        let parsed = || ParsedCertificate::try_from(certificate);
        if self.checks != Checks::None && !is_pinned {
            let (roots, algorithms) = (self.roots(), self.algorithms.all);
            verify_server_cert_signed_by_trust_anchor(&parsed()?, roots, chain, now, algorithms)?;
        }
        if self.checks == Checks::All && (self.insists_on_name || !is_pinned) {
            // What cannot be parsed is of version 1, which has no alternative names.
            verify_server_name(&parsed().or(Err(NotValidForName))?, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Verified<HandshakeSignatureValid> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Verified<HandshakeSignatureValid> {
        let key = public_key(certificate)?;
        verify_tls13_signature_with_raw_key(message, &key, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_loopback_goes_unverified_by_default() {
        let checks = |is_loopback| policy(&Parameters::new(), is_loopback).unwrap().1;
        assert_eq!([checks(false), checks(true)], [Checks::All, Checks::None]);
    }
}
