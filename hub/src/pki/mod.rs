//! The hub's certificate authority, and the identities in the certificates that it issues. `server`
//! sets it up, `agents` issues agents' certificates with it, and `replicas` those for calls between
//! replicas.

mod authorities;
pub mod ca_store;
pub mod custom_signer;
pub mod provided_certificate;
pub mod tls;

use std::{
    fs, io,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;
use rcgen::{
    BasicConstraints, CertificateParams, CertificateSigningRequestParams, DistinguishedName,
    DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair, KeyUsagePurpose, PublicKey,
};
use roadstead_model::canonical;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use serde::{Deserialize, Serialize};
use time::OffsetDateTime;

pub use self::authorities::{Authorities, AuthoritySet, ClientTrust};
use crate::system::{data_dir, random};

const FORMAT_VERSION: u32 = 1;
pub const AUTHORITY_FILE: &str = "ca.json";
/// The certificate alone, for clients such as curl and grpcurl.
pub const CERTIFICATE_FILE: &str = "ca.crt";
/// Every agent pins the CA, so it must outlive the fleet.
const AUTHORITY_LIFETIME: Duration = Duration::from_hours(30 * 365 * 24);
/// The organisation in a replica's client certificate. An agent's has none.
const REPLICA_ORGANIZATION: &str = "roadstead:replicas";
/// Certificates start this early, for peers whose clocks are behind.
const BACKDATE: Duration = Duration::from_hours(24);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read or write {}", path.display())]
    File { path: PathBuf, source: io::Error },
    #[error("{} is damaged; restore it from a backup, since every agent trusts the CA in it", .0.display())]
    Damaged(PathBuf),
    #[error("{} has format version {found}, and this release reads only {FORMAT_VERSION}; run a newer roadstead-hub", path.display())]
    Newer { path: PathBuf, found: u32 },
    #[error("the database has no CA")]
    Missing,
    #[error("cannot issue a certificate")]
    Issue(#[from] rcgen::Error),
    #[error("cannot set up TLS")]
    Tls(#[from] rustls::Error),
    #[error("cannot set up the check of agents' certificates")]
    Verifier(#[from] rustls::server::VerifierBuilderError),
}

#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Stored {
    format_version: u32,
    certificate: String,
    key: String,
    /// The fingerprints of the hub's earlier CAs.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    replaces: Vec<String>,
}

pub struct Authority {
    replaces: Vec<String>,
    issuer: Issuer<'static, KeyPair>,
    pem: String,
    der: CertificateDer<'static>,
    text: String,
}

impl Authority {
    pub fn generate() -> Result<Self, Error> {
        Self::generate_replacing(Vec::new())
    }

    /// A new CA that records this one and its predecessors.
    pub fn successor(&self) -> Result<Self, Error> {
        Self::generate_replacing([&self.replaces[..], &[self.fingerprint()]].concat())
    }

    fn generate_replacing(replaces: Vec<String>) -> Result<Self, Error> {
        let text = canonical::to_value(&Stored {
            replaces,
            ..generate()?
        })
        .to_string();
        Self::parse(&text, Path::new("the new CA"))
    }

    /// Whether this CA took the place of `earlier`, in one rotation or several.
    pub fn replaces(&self, earlier: &Self) -> bool {
        self.replaces.contains(&earlier.fingerprint())
    }

    /// `None` if there is no such file.
    pub fn read(path: &Path) -> Result<Option<Self>, Error> {
        match fs::read(path) {
            Ok(bytes) => Self::parse(&String::from_utf8_lossy(&bytes), path).map(Some),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(source) => Err(Error::File {
                path: path.to_owned(),
                source,
            }),
        }
    }

    /// `origin` is for messages.
    pub fn parse(text: &str, origin: &Path) -> Result<Self, Error> {
        let stored: Stored = serde_json::from_str(text).unwrap_or_default();
        if stored.format_version > FORMAT_VERSION {
            return Err(Error::Newer {
                path: origin.to_owned(),
                found: stored.format_version,
            });
        }
        let authority = || {
            let der = CertificateDer::from_pem_slice(stored.certificate.as_bytes()).ok()?;
            let key = KeyPair::from_pem(&stored.key).ok()?;
            Some(Self {
                issuer: Issuer::from_ca_cert_der(&der, key).ok()?,
                pem: stored.certificate,
                replaces: stored.replaces,
                der,
                text: text.to_owned(),
            })
        };
        authority().ok_or_else(|| Error::Damaged(origin.to_owned()))
    }

    /// The stored form, which has the key.
    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn certificate_pem(&self) -> &str {
        &self.pem
    }

    pub fn certificate(&self) -> &CertificateDer<'static> {
        &self.der
    }

    /// SHA-256 of the certificate, in hex. Join tokens carry it.
    pub fn fingerprint(&self) -> String {
        canonical::digest(&self.der)
    }

    /// A serving certificate's chain, and its new key. The chain includes the CA, because a joining
    /// agent knows only the CA's fingerprint.
    pub fn issue_serving(
        &self,
        names: &[String],
        lifetime: Duration,
    ) -> Result<(Vec<CertificateDer<'static>>, PrivateKeyDer<'static>), Error> {
        let key = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?;
        let mut params = leaf(
            "roadstead-hub",
            ExtendedKeyUsagePurpose::ServerAuth,
            lifetime,
        );
        params.subject_alt_names = CertificateParams::new(names)?.subject_alt_names;
        let certificate = params.signed_by(&key, &self.issuer)?;
        let chain = vec![certificate.der().clone(), self.der.clone()];
        Ok((chain, PrivateKeyDer::Pkcs8(key.serialize_der().into())))
    }

    /// A client certificate and a new key, for one call to another replica.
    pub fn issue_replica(
        &self,
    ) -> Result<(CertificateDer<'static>, PrivateKeyDer<'static>), Error> {
        let key = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?;
        let purpose = ExtendedKeyUsagePurpose::ClientAuth;
        let mut params = leaf("roadstead-hub", purpose, BACKDATE);
        let subject = &mut params.distinguished_name;
        subject.push(DnType::OrganizationName, REPLICA_ORGANIZATION);
        let certificate = params.signed_by(&key, &self.issuer)?.der().clone();
        Ok((
            certificate,
            PrivateKeyDer::Pkcs8(key.serialize_der().into()),
        ))
    }

    /// A client certificate, in PEM, that identifies one cluster's agent.
    pub fn issue_agent(
        &self,
        key: &PublicKey,
        cluster: &str,
        registration: &str,
        generation: u64,
        lifetime: Duration,
    ) -> Result<String, Error> {
        let mut params = leaf(cluster, ExtendedKeyUsagePurpose::ClientAuth, lifetime);
        let subject = &mut params.distinguished_name;
        subject.push(DnType::OrganizationalUnitName, registration);
        subject.push(DnType::LocalityName, generation.to_string());
        Ok(params.signed_by(key, &self.issuer)?.pem())
    }
}

/// The public key of a PKCS #10 request whose signature is valid. Everything else in the request,
/// such as a CA flag, is ignored.
pub fn requested_key(request_der: &[u8]) -> Result<PublicKey, rcgen::Error> {
    Ok(CertificateSigningRequestParams::from_der(&request_der.into())?.public_key)
}

/// TLS has already checked who signed the certificate.
pub fn is_replica(certificate_der: &[u8]) -> bool {
    x509_parser::parse_x509_certificate(certificate_der).is_ok_and(|(_, certificate)| {
        let mut organisations = certificate.subject().iter_organization();
        organisations.any(|it| it.as_str().is_ok_and(|name| name == REPLICA_ORGANIZATION))
    })
}

/// What an agent's certificate says. TLS has already checked who signed it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct AgentIdentity {
    pub cluster: String,
    /// Identifies one join. It stays the same across renewals, and is accepted only while the
    /// ManagedCluster has the same registration.
    pub registration: String,
    /// How often an administrator has had the certificate rotated. It is the subject's locality.
    pub generation: u64,
    pub expires: Timestamp,
    pub certificate: Arc<CertificateDer<'static>>,
}

impl AgentIdentity {
    pub fn of(certificate_der: &Arc<CertificateDer<'static>>) -> Option<Self> {
        let (_, certificate) = x509_parser::parse_x509_certificate(certificate_der).ok()?;
        let subject = certificate.subject();
        let cluster = subject.iter_common_name().next()?;
        let registration = subject.iter_organizational_unit().next()?;
        let generation = match subject.iter_locality().next() {
            Some(locality) => locality.as_str().ok()?.parse().ok()?,
            None => 0,
        };
        Some(Self {
            generation,
            certificate: certificate_der.clone(),
            cluster: cluster.as_str().ok()?.to_owned(),
            registration: registration.as_str().ok()?.to_owned(),
            expires: Timestamp::from_second(certificate.validity().not_after.timestamp()).ok()?,
        })
    }
}

fn generate() -> Result<Stored, Error> {
    // During a rotation a client has two CAs, and finds the right one by its name.
    let name = format!("roadstead-ca-{}", hex::encode(random::bytes::<4>()));
    let key = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?;
    let mut params = params(&name, AUTHORITY_LIFETIME);
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    Ok(Stored {
        format_version: FORMAT_VERSION,
        certificate: params.self_signed(&key)?.pem(),
        key: key.serialize_pem(),
        replaces: Vec::new(),
    })
}

fn params(common_name: &str, lifetime: Duration) -> CertificateParams {
    let now = OffsetDateTime::now_utc();
    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    params
        .distinguished_name
        .push(DnType::CommonName, common_name);
    // rcgen derives its default serial number from the key, so a repeated join would repeat it.
    params.serial_number = Some(uuid::Uuid::new_v4().as_bytes().to_vec().into());
    params.not_before = now - BACKDATE;
    params.not_after = now + lifetime.min(AUTHORITY_LIFETIME);
    params
}

fn leaf(name: &str, purpose: ExtendedKeyUsagePurpose, lifetime: Duration) -> CertificateParams {
    let mut params = params(name, lifetime);
    params.is_ca = IsCa::ExplicitNoCa;
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    params.extended_key_usages = vec![purpose];
    // Python 3.13 and later refuse a certificate without it.
    params.use_authority_key_identifier_extension = true;
    params
}

/// Leaves a file alone that has this content already.
fn write_if_changed(path: &Path, text: &str) -> Result<(), Error> {
    match fs::read_to_string(path) {
        Ok(present) if present == text => Ok(()),
        _ => write(path, text.as_bytes()),
    }
}

fn write(path: &Path, bytes: &[u8]) -> Result<(), Error> {
    data_dir::write_private(path, bytes).map_err(|source| Error::File {
        path: path.to_owned(),
        source,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_contributes_only_its_key() {
        let authority = Authority::generate().unwrap();
        let mut asked = CertificateParams::new(["localhost".to_owned()]).unwrap();
        asked.distinguished_name.push(DnType::CommonName, "other");
        asked.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        let request = asked.serialize_request(&KeyPair::generate().unwrap());
        let key = requested_key(request.unwrap().der()).unwrap();

        let pem = authority.issue_agent(&key, "c1", "r1", 0, Duration::from_mins(1));
        let der = CertificateDer::from_pem_slice(pem.unwrap().as_bytes()).unwrap();
        let identity = AgentIdentity::of(&Arc::new(der.clone())).unwrap();
        assert_eq!((&*identity.cluster, &*identity.registration), ("c1", "r1"));
        let (replica, _) = authority.issue_replica().unwrap();
        assert!(
            !is_replica(&der)
                && is_replica(&replica)
                && AgentIdentity::of(&Arc::new(replica.clone())).is_none()
        );
        let (_, parsed) = x509_parser::parse_x509_certificate(&der).unwrap();
        let usage = parsed.extended_key_usage().unwrap().unwrap().value;
        assert!(usage.client_auth && !usage.server_auth && !parsed.is_ca());
        assert!(parsed.subject_alternative_name().unwrap().is_none());
    }
}
