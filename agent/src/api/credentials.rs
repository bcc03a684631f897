//! The seed address, the CA and the agent's identity, kept up to date with their files.

use std::fs;
use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, anyhow, ensure};
use holdfast_common::config::Endpoint;
use http::{HeaderValue, Uri};
use kube::config::Kubeconfig;
use rustls::client::verify_server_name;
use rustls::pki_types::CertificateDer;
use rustls::server::ParsedCertificate;
use secrecy::ExposeSecret;
use tokio::sync::watch;

use super::tls;
use crate::files;

pub struct Credentials {
    /// The Service or kubeconfig address.
    pub seed: Endpoint,
    pub namespace: String,
    pub(super) seed_url: Uri,
    pub(super) seed_server_name: Option<String>,
    pub(super) tls: Arc<rustls::ClientConfig>,
    pub(super) authorization: Option<HeaderValue>,
    /// What `tls` was made from. While this stays the same, open connections stay in use.
    tls_inputs: Vec<Vec<u8>>,
    files: Vec<PathBuf>,
}

impl Credentials {
    /// From a kubeconfig, or else from the pod's ServiceAccount.
    pub fn load(kubeconfig: Option<&Path>) -> anyhow::Result<Self> {
        let (mut config, ca_file) = match kubeconfig {
            Some(path) => from_kubeconfig(path)
                .with_context(|| format!("cannot use the kubeconfig {}", path.display()))?,
            None => {
                let config =
                    kube::Config::incluster().context("not running in a pod: pass --kubeconfig")?;
                (config.clone(), config.root_cert_file)
            }
        };
        if let Some(path) = &ca_file {
            config.root_cert = Some(
                read_ca_bundle(path).with_context(|| format!("bad CA file {}", path.display()))?,
            );
        }
        // kube would read the file again during handshakes, on the heartbeat's thread.
        config.root_cert_file = None;

        let auth = &config.auth_info;
        ensure!(
            auth.exec.is_none()
                && auth.auth_provider.is_none()
                && auth.impersonate.is_none()
                && auth.username.is_none(),
            "the agent signs in with a token or a client certificate, not with a plugin, password or impersonation"
        );
        let token = match &auth.token_file {
            Some(path) => Some(
                fs::read_to_string(path)
                    .with_context(|| format!("cannot read the token file {path}"))?,
            ),
            None => auth
                .token
                .as_ref()
                .map(|token| token.expose_secret().to_owned()),
        };
        let identity_files = || {
            [&auth.client_certificate, &auth.client_key]
                .into_iter()
                .flatten()
                .map(PathBuf::from)
        };
        let tls_inputs = (config.root_cert.iter().flatten().cloned())
            .chain(auth.client_certificate_data.clone().map(String::into_bytes))
            .chain(identity_files().map(|path| fs::read(path).unwrap_or_default()));
        let other_files = [
            kubeconfig.map(Path::to_owned),
            ca_file,
            auth.token_file.as_ref().map(PathBuf::from),
        ];

        let url = &config.cluster_url;
        ensure!(
            url.scheme_str() == Some("https"),
            "the API server's address must start with https://, unlike {url}"
        );
        let authority = url.authority().map(ToString::to_string).unwrap_or_default();
        Ok(Self {
            seed: Endpoint::try_from(authority).map_err(|why| anyhow!(why))?,
            namespace: config.default_namespace.clone(),
            seed_url: url.clone(),
            seed_server_name: config.tls_server_name.clone(),
            tls: Arc::new(tls::client_config(&config)?),
            authorization: token.as_deref().map(bearer).transpose()?,
            tls_inputs: tls_inputs.collect(),
            files: identity_files()
                .chain(other_files.into_iter().flatten())
                .collect(),
        })
    }

    /// The seed stays as it was at the start.
    fn succeeding(self, earlier: &Self) -> Self {
        let tls = if self.tls_inputs == earlier.tls_inputs {
            earlier.tls.clone()
        } else {
            self.tls
        };
        Self {
            tls,
            seed: earlier.seed.clone(),
            seed_url: earlier.seed_url.clone(),
            ..self
        }
    }
}

fn from_kubeconfig(path: &Path) -> anyhow::Result<(kube::Config, Option<PathBuf>)> {
    let file = Kubeconfig::read_from(path)?;
    let context = file
        .contexts
        .iter()
        .find(|context| Some(&context.name) == file.current_context.as_ref());
    let cluster_name = context.and_then(|context| Some(&context.context.as_ref()?.cluster));
    let cluster = file
        .clusters
        .iter()
        .find(|cluster| Some(&cluster.name) == cluster_name);
    let ca_file = cluster.and_then(|cluster| {
        cluster
            .cluster
            .as_ref()?
            .certificate_authority
            .as_ref()
            .map(PathBuf::from)
    });
    Ok((kube::Config::try_from(file)?, ca_file))
}

/// Refuses a bundle that is cut short, where kube would take the certificates before the cut.
fn read_ca_bundle(path: &Path) -> anyhow::Result<Vec<Vec<u8>>> {
    Ok(tls::certificates(&fs::read(path)?)?
        .iter()
        .map(|certificate| certificate.to_vec())
        .collect())
}

fn bearer(token: &str) -> anyhow::Result<HeaderValue> {
    let token = token.trim_start_matches('\u{feff}').trim();
    ensure!(!token.is_empty(), "the token is empty");
    let mut header = HeaderValue::try_from(format!("Bearer {token}"))
        .context("the token is not one line of text")?;
    header.set_sensitive(true);
    Ok(header)
}

/// The credentials in use, and why newer files are not.
#[derive(Clone)]
pub struct CredentialSource {
    kubeconfig: Option<PathBuf>,
    current: watch::Sender<Arc<Credentials>>,
    error: watch::Sender<Option<String>>,
    /// The last that an API server presented, and that passed verification.
    server_certificate: watch::Sender<Option<CertificateDer<'static>>>,
}

impl CredentialSource {
    pub fn load(kubeconfig: Option<PathBuf>) -> anyhow::Result<Self> {
        let current = watch::Sender::new(Arc::new(Credentials::load(kubeconfig.as_deref())?));
        Ok(Self {
            kubeconfig,
            current,
            error: watch::Sender::new(None),
            server_certificate: watch::Sender::new(None),
        })
    }

    pub fn current(&self) -> Arc<Credentials> {
        self.current.borrow().clone()
    }

    pub fn error(&self) -> Option<String> {
        self.error.borrow().clone()
    }

    /// The address of the `kubernetes` Service, in a pod that was given it.
    pub(crate) fn service_address(&self) -> Option<SocketAddr> {
        (self.current().seed.socket_address()).filter(|_| self.kubeconfig.is_none())
    }

    pub(super) fn server_presented(&self, certificate: &CertificateDer<'_>) {
        (self.server_certificate).send_replace(Some(certificate.clone().into_owned()));
    }

    /// Whether the API servers' certificate lists `address`.
    pub(crate) fn is_certified(&self, address: IpAddr) -> bool {
        let certificate = self.server_certificate.borrow();
        let parsed = (certificate.as_ref()).and_then(|it| ParsedCertificate::try_from(it).ok());
        parsed.is_some_and(|it| verify_server_name(&it, &address.into()).is_ok())
    }

    /// Returns once `tls` is no longer current.
    pub(super) async fn replaced(&self, tls: &Arc<rustls::ClientConfig>) {
        let mut current = self.current.subscribe();
        // It cannot fail, since `self` holds the sender.
        let _ = current.wait_for(|it| !Arc::ptr_eq(&it.tls, tls)).await;
    }

    /// Picks up rotated files. A bad one leaves the last good credentials in use.
    pub async fn follow(self) {
        let mut known = Vec::new();
        loop {
            let earlier = self.current();
            known = files::changed(&earlier.files, &known).await;
            let kubeconfig = self.kubeconfig.clone();
            let loaded =
                tokio::task::spawn_blocking(move || Credentials::load(kubeconfig.as_deref())).await;
            match loaded.unwrap_or_else(|panic| Err(panic.into())) {
                Ok(credentials) => {
                    self.current
                        .send_replace(Arc::new(credentials.succeeding(&earlier)));
                    self.error.send_replace(None);
                }
                Err(error) => {
                    let why = format!("{error:#}");
                    tracing::warn!(
                        why,
                        "the changed credentials are ignored; the last good ones stay in use"
                    );
                    self.error.send_replace(Some(why));
                }
            }
        }
    }
}
