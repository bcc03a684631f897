//! The TLS settings that a kubeconfig gives.

use std::fs;
use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use kube::Config;
use kube::client::ConfigExt;
use kube::config::AuthInfo;
use rustls::ClientConfig;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use secrecy::ExposeSecret;

/// Runs no plugin. Unlike kube's own, it takes an X.509 v1 client certificate, as MicroK8s issues.
pub(super) fn client_config(config: &Config) -> anyhow::Result<ClientConfig> {
    let mut anonymous = config.clone();
    anonymous.auth_info = AuthInfo::default();
    let mut tls = (anonymous.rustls_client_config()).context("cannot set up TLS")?;
    if let Some(identity) = identity(&config.auth_info, tls.crypto_provider())? {
        tls.client_auth_cert_resolver = Arc::new(SingleCertAndKey::from(identity));
    }
    Ok(tls)
}

fn identity(user: &AuthInfo, crypto: &CryptoProvider) -> anyhow::Result<Option<CertifiedKey>> {
    let chain = data_or_file(
        user.client_certificate_data.as_deref(),
        user.client_certificate.as_deref(),
    );
    let key = data_or_file(
        user.client_key_data.as_ref().map(|it| it.expose_secret()),
        user.client_key.as_deref(),
    );
    let (chain, key) = match (
        chain.context("cannot read the client certificate")?,
        key.context("cannot read the client key")?,
    ) {
        (None, None) => return Ok(None),
        (Some(chain), Some(key)) => (chain, key),
        _ => bail!("a client certificate and its key go together, but only one is given"),
    };
    let chain = certificates(&chain).context("bad client certificate")?;
    let key = PrivateKeyDer::from_pem_slice(&key)
        .context("the client key must be an unencrypted PEM key")?;
    let key = (crypto.key_provider.load_private_key(key))
        .context("the client key must be RSA of 2048 to 4096 bits, P-256, P-384 or Ed25519")?;
    // rustls would parse the certificate to compare the keys, and it parses only v3.
    let is_certified = |public: &[u8]| chain[0].windows(public.len()).any(|it| it == public);
    ensure!(
        key.public_key().is_none_or(|public| is_certified(&public)),
        "the client key does not belong to the client certificate"
    );
    Ok(Some(CertifiedKey::new(chain, key)))
}

/// The content of a kubeconfig's `NAME-data`, or else of the file `NAME`.
pub(super) fn data_or_file(
    data: Option<&str>,
    file: Option<&str>,
) -> anyhow::Result<Option<Vec<u8>>> {
    if let Some(data) = data.filter(|it| !it.is_empty()) {
        let data: String = data.split_whitespace().collect();
        return Ok(Some(BASE64_STANDARD.decode(data).context("not base64")?));
    }
    let read = |path: &str| fs::read(path).with_context(|| path.to_owned());
    file.filter(|it| !it.is_empty()).map(read).transpose()
}

pub(super) fn certificates(pem: &[u8]) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let certificates = CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>()?;
    ensure!(!certificates.is_empty(), "it holds no certificate");
    Ok(certificates)
}
