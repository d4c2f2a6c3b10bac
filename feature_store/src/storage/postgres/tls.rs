//! What each `sslmode` asks of a connection, as libpq defines it.
//!
//! See <https://www.postgresql.org/docs/current/libpq-ssl.html>.

use std::path::Path;
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::WebPkiSupportedAlgorithms;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, RootCertStore, SignatureScheme};
use tokio_postgres::config::SslMode;
use tokio_postgres_rustls::MakeRustlsConnect;
use x509_cert::der::{Decode, Encode};
use x509_cert::ext::pkix::SubjectAltName;
use x509_cert::ext::pkix::name::GeneralName;
use x509_cert::{Certificate, TbsCertificate};

use super::url::{Parameters, refusal};
use crate::Result;

#[derive(Debug, Clone, Copy, PartialEq, PartialOrd, strum::EnumString)]
#[strum(serialize_all = "kebab-case")]
enum Mode {
    Disable,
    Allow,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

pub struct Tls {
    /// The ways to try a host, in order.
    pub attempts: &'static [SslMode],
    pub connector: MakeRustlsConnect,
}

fn unreadable(parameter: &str, file: &Path, cause: impl std::fmt::Display) -> crate::Error {
    refusal(format_args!("{parameter} {}: {cause}", file.display()))
}

fn certificates(parameter: &str, file: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let read = CertificateDer::pem_file_iter(file).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let read = read.map_err(|error| unreadable(parameter, file, error))?;
    if read.is_empty() { Err(unreadable(parameter, file, "it holds no PEM certificate")) } else { Ok(read) }
}

impl Tls {
    pub fn new(parameters: &Parameters) -> Result<Self> {
        let trusts_system = parameters.get("sslrootcert") == Some("system");
        let mode = parameters.get("sslmode").unwrap_or(if trusts_system { "verify-full" } else { "prefer" }).parse();
        let mode: Mode =
            mode.map_err(|_| refusal("sslmode must be disable, allow, prefer, require, verify-ca or verify-full"))?;
        let root_file = parameters.file("sslrootcert", ".postgresql/root.crt");
        let roots = match mode {
            Mode::VerifyFull if trusts_system => Some(rustls_native_certs::load_native_certs().certs),
            _ if trusts_system => return Err(refusal("sslrootcert=system needs sslmode=verify-full")),
            Mode::Disable => None,
            // libpq passes over a file that is named and missing, so that a slip of the pen turns the check off.
            _ if root_file.exists() || parameters.get("sslrootcert").is_some() => {
                Some(certificates("sslrootcert", &root_file)?)
            }
            Mode::VerifyCa | Mode::VerifyFull => {
                return Err(refusal("this sslmode needs sslrootcert: a file of authorities, or `system`"));
            }
            _ => None,
        };

        #[expect(
            deprecated,
            reason = "ring lacks post-quantum key exchange, but builds several times faster than aws-lc"
        )]
        let provider = rustls::crypto::ring::default_provider();
        let verifier = Verifier::new(roots, mode == Mode::VerifyFull, provider.signature_verification_algorithms);
        let builder =
            rustls::ClientConfig::builder_with_provider(provider.into()).with_safe_default_protocol_versions();
        let builder = builder.map_err(refusal)?.dangerous().with_custom_certificate_verifier(Arc::new(verifier));
        let own_file = parameters.file("sslcert", ".postgresql/postgresql.crt");
        let mut config = if mode != Mode::Disable && (own_file.exists() || parameters.get("sslcert").is_some()) {
            let key_file = parameters.file("sslkey", ".postgresql/postgresql.key");
            let key =
                PrivateKeyDer::from_pem_file(&key_file).map_err(|error| unreadable("sslkey", &key_file, error))?;
            let config = builder.with_client_auth_cert(certificates("sslcert", &own_file)?, key);
            config.map_err(|error| unreadable("sslcert", &own_file, error))?
        } else {
            builder.with_no_client_auth()
        };
        config.alpn_protocols = vec![b"postgresql".into()];
        let attempts: &[SslMode] = match mode {
            Mode::Disable => &[SslMode::Disable],
            Mode::Allow => &[SslMode::Disable, SslMode::Require],
            Mode::Prefer => &[SslMode::Prefer, SslMode::Disable],
            Mode::Require | Mode::VerifyCa | Mode::VerifyFull => &[SslMode::Require],
        };
        Ok(Self { attempts, connector: MakeRustlsConnect::new(config) })
    }
}

#[derive(Debug)]
struct Verifier {
    /// Without these, any certificate will do.
    roots: Option<(Vec<CertificateDer<'static>>, RootCertStore)>,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Verifier {
    fn new(
        roots: Option<Vec<CertificateDer<'static>>>,
        checks_name: bool,
        algorithms: WebPkiSupportedAlgorithms,
    ) -> Self {
        let with_store = |roots: Vec<CertificateDer<'static>>| {
            let mut store = RootCertStore::empty();
            store.add_parsable_certificates(roots.iter().cloned());
            (roots, store)
        };
        Self { roots: roots.map(with_store), checks_name, algorithms }
    }
}

fn parse(certificate: &CertificateDer<'_>) -> Result<Certificate, rustls::Error> {
    Certificate::from_der(certificate).map_err(|_| CertificateError::BadEncoding.into())
}

/// The common name counts only where no alternative name is of the host's kind.
fn has_common_name(certificate: &TbsCertificate, host: &ServerName<'_>) -> bool {
    let Ok(others) = certificate.get_extension::<SubjectAltName>() else { return false };
    let is_of_its_kind = |name: &GeneralName| match host {
        ServerName::IpAddress(_) => matches!(name, GeneralName::IpAddress(_)),
        _ => matches!(name, GeneralName::DnsName(_)),
    };
    let Ok(Some(name)) = certificate.subject().common_name() else { return false };
    let (name, host) = (name.value().to_ascii_lowercase(), host.to_str().to_ascii_lowercase());
    let is_wildcard = host.split_once('.').is_some_and(|(_, domain)| name.strip_prefix("*.") == Some(domain));
    (name == host || is_wildcard) && !others.iter().flat_map(|(_, names)| &names.0).any(is_of_its_kind)
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        host: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let Some((roots, store)) = &self.roots else { return Ok(ServerCertVerified::assertion()) };
        let parsed = ParsedCertificate::try_from(certificate)?;
        if roots.contains(certificate) {
            // A self-signed certificate is its own authority, which rustls would refuse.
            let validity = *parse(certificate)?.tbs_certificate().validity();
            let [first, last] = [validity.not_before, validity.not_after].map(|time| time.to_unix_duration().as_secs());
            (first..=last).contains(&now.as_secs()).ok_or(CertificateError::Expired)?;
        } else {
            rustls::client::verify_server_cert_signed_by_trust_anchor(
                &parsed,
                store,
                intermediates,
                now,
                self.algorithms.all,
            )?;
        }
        if self.checks_name
            && let Err(mismatch) = rustls::client::verify_server_name(&parsed, host)
            && !has_common_name(parse(certificate)?.tbs_certificate(), host)
        {
            return Err(mismatch);
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        rustls::crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    /// By the bare key, since rustls cannot read the version 1 certificates that older OpenSSL makes.
    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        let key = parse(certificate)?.tbs_certificate().subject_public_key_info().to_der();
        let key = key.map_err(|_| CertificateError::BadEncoding)?;
        rustls::crypto::verify_tls13_signature_with_raw_key(message, &key.into(), signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
