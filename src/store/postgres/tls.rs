//! TLS to the server. Unlike libpq, it verifies the certificate in every mode.

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::error::{Error, Result};

/// What is checked of the server's certificate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Checks {
    /// Its issuer and its name.
    All,
    Issuer,
    None,
}

pub(super) struct Tls(pub MakeRustlsConnect);

fn unusable(path: &Path, cause: impl std::fmt::Display) -> Error {
    Error::invalid(format_args!("cannot use {} for TLS: {cause}; give a PEM file", path.display()))
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let read = CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    Some(read.map_err(|cause| unusable(path, cause))?)
        .filter(|all| !all.is_empty())
        .ok_or_else(|| unusable(path, "it has no certificate"))
}

impl Tls {
    /// `roots` and `identity` (a certificate and its key) name PEM files.
    pub fn new(
        checks: Checks,
        roots: Option<String>,
        identity: Option<(String, String)>,
    ) -> Result<Self> {
        let usual = || {
            Some(std::env::home_dir()?.join(".postgresql/root.crt")).filter(|path| path.exists())
        };
        let roots =
            roots.map(PathBuf::from).or_else(usual).filter(|path| path.as_os_str() != "system");
        let given = roots.map(|path| certificates(&path)).transpose()?;
        #[allow(deprecated, reason = "aws-lc, the other provider, would run at every start-up")]
        let provider = rustls::crypto::ring::default_provider();
        let verifier = Verifier {
            checks,
            given,
            roots: OnceLock::new(),
            algorithms: provider.signature_verification_algorithms,
        };
        let builder = ClientConfig::builder_with_provider(provider.into())
            .with_safe_default_protocol_versions();
        let builder = builder
            .map_err(Error::invalid)?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let config = match identity {
            None => builder.with_no_client_auth(),
            Some((certificate, key)) => {
                let failed = |cause: &dyn std::fmt::Display| unusable(key.as_ref(), cause);
                let secret = PrivateKeyDer::from_pem_file(&key).map_err(|cause| failed(&cause))?;
                builder
                    .with_client_auth_cert(certificates(certificate.as_ref())?, secret)
                    .map_err(|cause| failed(&cause))?
            }
        };
        Ok(Self(MakeRustlsConnect::new(config)))
    }
}

#[derive(Debug)]
struct Verifier {
    checks: Checks,
    /// The certificates to trust, in place of the system's.
    given: Option<Vec<CertificateDer<'static>>>,
    /// Loaded at the first handshake, because reading the system's takes milliseconds.
    roots: OnceLock<RootCertStore>,
    algorithms: WebPkiSupportedAlgorithms,
}

type Verified<T> = Result<T, rustls::Error>;

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Verified<ServerCertVerified> {
        if self.checks != Checks::None {
            let parsed = ParsedCertificate::try_from(certificate)?;
            // A self-signed certificate that the user has named is trusted as it stands.
            if !self.given.iter().flatten().any(|given| given == certificate) {
                let roots = self.roots.get_or_init(|| {
                    let mut roots = RootCertStore::empty();
                    roots.add_parsable_certificates(
                        self.given
                            .clone()
                            .unwrap_or_else(|| rustls_native_certs::load_native_certs().certs),
                    );
                    roots
                });
                verify_server_cert_signed_by_trust_anchor(
                    &parsed,
                    roots,
                    chain,
                    now,
                    self.algorithms.all,
                )?;
            }
            if self.checks == Checks::All {
                verify_server_name(&parsed, name)?;
            }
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
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
