//! Issues an add-on's client certificate from a CA that an administrator has stored in a Credential.

use std::time::Duration;

use rcgen::{DnType, ExtendedKeyUsagePurpose, Issuer, KeyPair, PublicKeyData, SignatureAlgorithm};
use roadstead_model::api::add_on::Subject;
use rustls::{
    SignatureScheme,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    sign::{CertifiedKey, Signer},
};

use super::{leaf, tls};

static ALGORITHMS: [(SignatureScheme, &SignatureAlgorithm); 4] = [
    (
        SignatureScheme::ECDSA_NISTP256_SHA256,
        &rcgen::PKCS_ECDSA_P256_SHA256,
    ),
    (
        SignatureScheme::ECDSA_NISTP384_SHA384,
        &rcgen::PKCS_ECDSA_P384_SHA384,
    ),
    (SignatureScheme::ED25519, &rcgen::PKCS_ED25519),
    (SignatureScheme::RSA_PKCS1_SHA256, &rcgen::PKCS_RSA_SHA256),
];

/// No message quotes the key.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum SignerError {
    #[error("its tls.crt is not a certificate in PEM")]
    Certificate,
    #[error("its tls.crt is not the certificate of a CA")]
    NotAuthority,
    #[error("its tls.crt has expired, or is not valid yet")]
    Expired,
    #[error("its tls.key is not the key of tls.crt, in PEM and with no passphrase")]
    Key,
    #[error("its tls.crt has a subject that the hub cannot repeat as an issuer")]
    Subject,
    #[error("it cannot sign: {0}")]
    Signing(#[from] rcgen::Error),
}

/// Both in PEM.
pub struct ClientCertificate {
    pub certificate: String,
    pub key: String,
}

/// rcgen reads only PKCS #8, and OpenSSL and cert-manager also write the older formats, which rustls reads.
struct CaKey {
    signer: Box<dyn Signer>,
    algorithm: &'static SignatureAlgorithm,
    public: Vec<u8>,
}

impl PublicKeyData for CaKey {
    fn der_bytes(&self) -> &[u8] {
        &self.public
    }

    fn algorithm(&self) -> &'static SignatureAlgorithm {
        self.algorithm
    }
}

impl rcgen::SigningKey for CaKey {
    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, rcgen::Error> {
        self.signer
            .sign(message)
            .map_err(|_| rcgen::Error::RemoteKeyError)
    }
}

impl CaKey {
    fn parse(pem: &str, certificate: &CertificateDer<'static>, public: &[u8]) -> Option<Self> {
        let key = PrivateKeyDer::from_pem_slice(pem.as_bytes()).ok()?;
        let key = CertifiedKey::from_der(vec![certificate.clone()], key, &tls::provider())
            .ok()?
            .key;
        ALGORITHMS.iter().find_map(|(scheme, algorithm)| {
            Some(Self {
                signer: key.choose_scheme(&[*scheme])?,
                algorithm,
                public: public.to_vec(),
            })
        })
    }
}

pub fn issue(
    ca_certificate: &str,
    ca_key: &str,
    subject: &Subject,
    lifetime: Duration,
) -> Result<ClientCertificate, SignerError> {
    let der = CertificateDer::from_pem_slice(ca_certificate.as_bytes())
        .map_err(|_| SignerError::Certificate)?;
    let (_, ca) =
        x509_parser::parse_x509_certificate(&der).map_err(|_| SignerError::Certificate)?;
    if !ca.is_ca() {
        return Err(SignerError::NotAuthority);
    } else if !ca.validity().is_valid() {
        return Err(SignerError::Expired);
    }
    let public = &ca.public_key().subject_public_key.data;
    let issuer = Issuer::from_ca_cert_der(
        &der,
        CaKey::parse(ca_key, &der, public).ok_or(SignerError::Key)?,
    )?;

    let mut params = leaf(&subject.user, ExtendedKeyUsagePurpose::ClientAuth, lifetime);
    params.not_after = params.not_after.min(ca.validity().not_after.to_datetime());
    // rcgen keeps one value for each type, and takes the same OID under another name for another type.
    let groups = [
        DnType::OrganizationName,
        DnType::CustomDnType(vec![2, 5, 4, 10]),
    ];
    let units = [
        DnType::OrganizationalUnitName,
        DnType::CustomDnType(vec![2, 5, 4, 11]),
    ];
    let fields = groups.into_iter().zip(&subject.groups);
    for (field, value) in fields.chain(units.into_iter().zip(&subject.organization_unit)) {
        params.distinguished_name.push(field, value.as_str());
    }
    let key = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?;
    let certificate = params.signed_by(&key, &issuer)?;
    // A peer finds the CA by these bytes.
    let issued = x509_parser::parse_x509_certificate(certificate.der());
    if !issued.is_ok_and(|(_, it)| it.issuer().as_raw() == ca.subject().as_raw()) {
        return Err(SignerError::Subject);
    }
    Ok(ClientCertificate {
        certificate: certificate.pem(),
        key: key.serialize_pem(),
    })
}
