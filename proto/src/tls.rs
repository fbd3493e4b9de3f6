//! TLS for clusters that span machines.
//!
//! A cluster has one certificate authority, which is part of its secret. Every server issues itself a
//! short-lived certificate from it, and a new one well before that expires. Every token carries the
//! authority's [`Pin`], so a client needs nothing else to know that it has reached the right cluster.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose,
};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::{PrivateKeyDer, TrustAnchor};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use rustls::version::{TLS12, TLS13};
use rustls::{ClientConfig, RootCertStore, ServerConfig, SupportedProtocolVersion};
use serde::{Deserialize, Serialize};

use crate::units::{self, Millis};
use crate::{Error, Result};

const DAY: Millis = 24 * 60 * 60 * 1000;
/// A server's certificate is valid from a day before it is issued, for clocks that disagree, until this long after.
const CERTIFICATE_LIFETIME: Millis = 30 * DAY;
const RENEW_AFTER: Millis = 10 * DAY;

#[derive(Serialize, Deserialize)]
pub struct Authority {
    certificate_pem: String,
    key_pem: String,
    pin: Pin,
}

/// The authority's name and public key: all that it takes to check a server's certificate.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Pin {
    subject: Vec<u8>,
    public_key: Vec<u8>,
}

impl Pin {
    fn roots(self) -> RootCertStore {
        RootCertStore::from_iter([TrustAnchor {
            subject: self.subject.into(),
            subject_public_key_info: self.public_key.into(),
            name_constraints: None,
        }])
    }
}

impl Authority {
    pub(crate) fn generate() -> Result<Self> {
        let key = KeyPair::generate().map_err(unusable)?;
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, "Quern CA");
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        let certificate = params.self_signed(&key).map_err(unusable)?;

        let mut store = RootCertStore::empty();
        store.add(certificate.der().clone()).map_err(unusable)?;
        let anchor = &store.roots[0];
        let pin =
            Pin { subject: anchor.subject.to_vec(), public_key: anchor.subject_public_key_info.to_vec() };
        Ok(Self { certificate_pem: certificate.pem(), key_pem: key.serialize_pem(), pin })
    }

    /// For browsers, WebHDFS clients and others that take a CA file.
    pub fn certificate_pem(&self) -> &str {
        &self.certificate_pem
    }

    pub(crate) fn pin(&self) -> &Pin {
        &self.pin
    }

    pub(crate) fn server_config(self: &Arc<Self>, host: &str) -> Result<ServerConfig> {
        let certificates = Certificates::new(self.clone(), host, units::now())?;
        let builder = ServerConfig::builder_with_provider(provider()).with_protocol_versions(&[&TLS13]);
        Ok(builder.map_err(unusable)?.with_no_client_auth().with_cert_resolver(Arc::new(certificates)))
    }

    fn issue(&self, host: &str, now: Millis) -> Result<Arc<CertifiedKey>> {
        let at = |millis| rcgen::date_time_ymd(1970, 1, 1) + Duration::from_millis(millis);
        let mut params =
            CertificateParams::new([host, "localhost", "127.0.0.1"].map(String::from)).map_err(unusable)?;
        params.distinguished_name.push(DnType::CommonName, host);
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        params.use_authority_key_identifier_extension = true;
        (params.not_before, params.not_after) = (at(now.saturating_sub(DAY)), at(now + CERTIFICATE_LIFETIME));

        let signer = KeyPair::from_pem(&self.key_pem).map_err(unusable)?;
        let issuer = Issuer::from_ca_cert_pem(&self.certificate_pem, signer).map_err(unusable)?;
        let key = KeyPair::generate().map_err(unusable)?;
        let chain = vec![params.signed_by(&key, &issuer).map_err(unusable)?.into()];
        let key = PrivateKeyDer::Pkcs8(key.serialize_der().into());
        Ok(Arc::new(CertifiedKey::from_der(chain, key, &provider()).map_err(unusable)?))
    }
}

/// Trusts the pinned authority and no other.
pub(crate) fn client_config(pin: Option<Pin>) -> Result<ClientConfig> {
    client_with(pin.map_or_else(RootCertStore::empty, Pin::roots), &[&TLS13])
}

/// Trusts the authority that `token` pins, if it pins one.
pub fn pinned_by(token: &crate::auth::Token) -> Result<Option<ClientConfig>> {
    token.pin().map(|pin| client_config(Some(pin))).transpose()
}

/// For other people's servers. Ours speak only TLS 1.3, but Hadoop's by default speak only 1.2.
pub fn trusting(roots: RootCertStore) -> Result<ClientConfig> {
    client_with(roots, &[&TLS13, &TLS12])
}

fn client_with(roots: RootCertStore, versions: &[&'static SupportedProtocolVersion]) -> Result<ClientConfig> {
    let builder = ClientConfig::builder_with_provider(provider()).with_protocol_versions(versions);
    Ok(builder.map_err(unusable)?.with_root_certificates(roots).with_no_client_auth())
}

/// One server's certificate, renewed by the first handshake that finds it old.
struct Certificates {
    authority: Arc<Authority>,
    host: String,
    current: Mutex<(Millis, Arc<CertifiedKey>)>,
}

impl Certificates {
    fn new(authority: Arc<Authority>, host: &str, now: Millis) -> Result<Self> {
        let current = Mutex::new((now, authority.issue(host, now)?));
        Ok(Self { authority, host: host.to_owned(), current })
    }

    fn at(&self, now: Millis) -> Arc<CertifiedKey> {
        let mut current = self.current.lock();
        // A clock that was set back would leave the certificate not yet valid.
        if !(current.0.saturating_sub(DAY / 24)..current.0 + RENEW_AFTER).contains(&now) {
            match self.authority.issue(&self.host, now) {
                Ok(renewed) => *current = (now, renewed),
                Err(error) => tracing::error!(%error, "cannot renew this server's certificate"),
            }
        }
        current.1.clone()
    }
}

impl ResolvesServerCert for Certificates {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        Some(self.at(units::now()))
    }
}

impl fmt::Debug for Certificates {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Certificates").field("host", &self.host).finish_non_exhaustive()
    }
}

#[allow(
    deprecated,
    reason = "ring has no post-quantum exchange, but every job links this, and it builds in seconds"
)]
pub fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

fn unusable(error: impl fmt::Display) -> Error {
    Error::invalid("TLS certificate", error)
}

#[cfg(test)]
mod tests {
    use tokio_rustls::{TlsAcceptor, TlsConnector};

    use super::*;

    #[tokio::test]
    async fn our_servers_speak_only_tls_1_3() {
        let authority = Arc::new(Authority::generate().unwrap());
        let acceptor = TlsAcceptor::from(Arc::new(authority.server_config("n1.example").unwrap()));
        for (version, is_accepted) in [(&TLS12, false), (&TLS13, true)] {
            let config = client_with(authority.pin().clone().roots(), &[version]).unwrap();
            let (near, far) = tokio::io::duplex(1 << 16);
            let connecting =
                TlsConnector::from(Arc::new(config)).connect("localhost".try_into().unwrap(), near);
            let (_, accepted) = tokio::join!(connecting, acceptor.accept(far));
            assert_eq!(accepted.is_ok(), is_accepted);
        }
    }

    #[test]
    fn a_certificate_is_renewed_before_it_expires_and_when_the_clock_goes_back() {
        let start = units::now();
        let certificates =
            Certificates::new(Arc::new(Authority::generate().unwrap()), "n1.example", start).unwrap();
        let first = certificates.at(start).cert.clone();
        assert_eq!(certificates.at(start + DAY).cert, first);
        let second = certificates.at(start + CERTIFICATE_LIFETIME / 2).cert.clone();
        assert_ne!(second, first);
        assert_ne!(certificates.at(start + CERTIFICATE_LIFETIME / 2 - DAY).cert, second);
    }
}
