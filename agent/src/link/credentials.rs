//! The agent's key and certificate. None of these types has `Debug`, because of the key.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use rcgen::{CertificateParams, KeyPair};
use roadstead_model::canonical;
use roadstead_proto::agent as wire;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot make or read a key")]
    Key(#[from] rcgen::Error),
    #[error("the {0} is not valid")]
    Certificate(&'static str),
}

/// Made by the agent. It never leaves the cluster.
#[derive(Clone)]
pub struct PrivateKey(Arc<KeyPair>);

impl PrivateKey {
    pub fn generate() -> Result<Self, Error> {
        Ok(Self(
            KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?.into(),
        ))
    }

    pub fn from_pem(pem: &str) -> Result<Self, Error> {
        Ok(Self(KeyPair::from_pem(pem)?.into()))
    }

    pub fn to_pem(&self) -> String {
        self.0.serialize_pem()
    }

    /// PKCS #10, in DER. It names nothing, because the hub decides what a certificate says.
    pub fn request(&self) -> Result<Vec<u8>, Error> {
        let request = CertificateParams::default().serialize_request(self.0.as_ref())?;
        Ok(request.der().to_vec())
    }
}

pub struct Credentials {
    pub key: PrivateKey,
    pub issued: wire::Credentials,
    /// By the agent's clock. The certificate's own start is backdated.
    pub received: Timestamp,
    /// The cluster that the certificate identifies.
    pub cluster: String,
    pub expires: Timestamp,
    /// Two while the hub rotates its CA.
    pub ca_fingerprints: Vec<String>,
    certificate: CertificateDer<'static>,
}

impl Credentials {
    pub fn new(
        key: PrivateKey,
        issued: wire::Credentials,
        received: Timestamp,
    ) -> Result<Self, Error> {
        let certificate = CertificateDer::from_pem_slice(issued.certificate_pem.as_bytes());
        let certificate = certificate.map_err(|_| Error::Certificate("certificate"))?;
        let authorities = CertificateDer::pem_slice_iter(issued.ca_pem.as_bytes());
        let fingerprints = authorities.map(|der| der.ok().map(|der| canonical::digest(&der)));
        let fingerprints = fingerprints
            .collect::<Option<Vec<_>>>()
            .filter(|all| !all.is_empty());
        let (cluster, expires) = read(&certificate).ok_or(Error::Certificate("certificate"))?;
        Ok(Self {
            ca_fingerprints: fingerprints.ok_or(Error::Certificate("CA certificate"))?,
            key,
            issued,
            received,
            cluster,
            expires,
            certificate,
        })
    }

    pub fn for_tls(&self) -> (Vec<CertificateDer<'static>>, PrivateKeyDer<'static>) {
        let key = PrivateKeyDer::Pkcs8(self.key.0.serialize_der().into());
        (vec![self.certificate.clone()], key)
    }

    pub fn renewal_time(&self) -> Timestamp {
        renewal_time(self.received, self.expires)
    }
}

fn read(der: &[u8]) -> Option<(String, Timestamp)> {
    let (_, certificate) = x509_parser::parse_x509_certificate(der).ok()?;
    let cluster = certificate.subject().iter_common_name().next()?;
    let expires = Timestamp::from_second(certificate.validity().not_after.timestamp()).ok()?;
    Some((cluster.as_str().ok()?.to_owned(), expires))
}

/// Renewal is due half-way through the certificate's life, which leaves the other half to ride out
/// an outage.
fn renewal_time(received: Timestamp, expires: Timestamp) -> Timestamp {
    let life = expires.duration_since(received);
    // A clock so far ahead that a new certificate looks expired must not renew in a loop.
    let wait = if life.is_positive() {
        life / 2
    } else {
        SignedDuration::from_hours(1)
    };
    received.saturating_add(wait).unwrap_or(expires)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn renewal_comes_half_way_and_never_at_once() {
        let at = |second| Timestamp::from_second(second).unwrap();
        assert_eq!(renewal_time(at(1000), at(3000)), at(2000));
        assert_eq!(renewal_time(at(5000), at(3000)), at(8600));
    }
}
