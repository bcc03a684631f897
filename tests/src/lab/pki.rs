//! Certificates and keys.

use std::sync::Arc;

use anyhow::Result;
use rcgen::{
    BasicConstraints, Certificate, CertificateParams, CertifiedIssuer, DnType,
    ExtendedKeyUsagePurpose, IsCa, KeyPair, KeyUsagePurpose, PKCS_ECDSA_P256_SHA256,
};
use rustls::pki_types::PrivateKeyDer;
use tokio_rustls::TlsAcceptor;

/// A lab has two CAs. Servers start on the first; the second is there to rotate to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ca {
    First,
    Second,
}

pub struct Authority(CertifiedIssuer<'static, KeyPair>);

pub struct Credential {
    pub certificate: Certificate,
    pub key: KeyPair,
}

/// P-256 is quick to generate, unlike RSA. With rcgen's default, P-384, handshakes cost several
/// times what they do in a usual cluster.
pub fn new_key() -> Result<KeyPair> {
    Ok(KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)?)
}

impl Authority {
    pub fn new(name: &str) -> Result<Self> {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, name);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.key_usages = vec![
            KeyUsagePurpose::KeyCertSign,
            KeyUsagePurpose::DigitalSignature,
        ];
        Ok(Self(CertifiedIssuer::self_signed(params, new_key()?)?))
    }

    pub fn pem(&self) -> String {
        self.0.pem()
    }

    /// `names` are DNS names and IP addresses.
    pub fn server(&self, names: Vec<String>) -> Result<Credential> {
        self.issue(
            CertificateParams::new(names)?,
            ExtendedKeyUsagePurpose::ServerAuth,
        )
    }

    pub fn client(&self, user: &str, group: &str) -> Result<Credential> {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, user);
        params
            .distinguished_name
            .push(DnType::OrganizationName, group);
        self.issue(params, ExtendedKeyUsagePurpose::ClientAuth)
    }

    fn issue(
        &self,
        mut params: CertificateParams,
        purpose: ExtendedKeyUsagePurpose,
    ) -> Result<Credential> {
        params.extended_key_usages = vec![purpose];
        let key = new_key()?;
        Ok(Credential {
            certificate: params.signed_by(&key, &self.0)?,
            key,
        })
    }
}

impl Credential {
    /// Certificate and key together: Kubernetes reads either from such a file.
    pub fn pem(&self) -> String {
        self.certificate.pem() + &self.key.serialize_pem()
    }

    pub fn acceptor(&self) -> Result<TlsAcceptor> {
        let key = PrivateKeyDer::Pkcs8(self.key.serialize_der().into());
        #[expect(
            deprecated,
            reason = "ring lacks post-quantum key exchange, but is what kube uses"
        )]
        let provider = rustls::crypto::ring::default_provider();
        let mut config = rustls::ServerConfig::builder_with_provider(provider.into())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(vec![self.certificate.der().clone()], key)?;
        config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
        Ok(Arc::new(config).into())
    }
}
