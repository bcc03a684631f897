//! A kubeconfig's `auth-provider: oidc`: refreshes the ID token, and saves it as kubectl does.
//!
//! kube's own saves nothing. Where a refresh token works only once, that would sign kubectl out.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use holdfast_common::text::{clipped, printable};
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use http::{HeaderValue, Request, Uri};
use kube::Config;
use kube::client::Body;
use kube::config::Kubeconfig;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::sync::Mutex;
use tokio::time::timeout;

use super::kubeconfig::UserEntry;
use super::transport::pool;
use crate::api::reply::{describe, read_body};
use crate::api::tls;

const ID_TOKEN: &str = "id-token";
const REFRESH_TOKEN: &str = "refresh-token";
/// A token this close to its end may expire on the way.
const MARGIN_SECONDS: f64 = 10.0;
const DEADLINE: Duration = Duration::from_secs(30);

/// The provider's `config` in the kubeconfig.
struct Settings(HashMap<String, String>);

pub(super) struct Oidc {
    settings: Mutex<Settings>,
    entry: Option<UserEntry>,
}

#[derive(Deserialize)]
struct Tokens {
    id_token: String,
    refresh_token: Option<String>,
}

impl Oidc {
    pub fn new(settings: HashMap<String, String>, entry: Option<UserEntry>) -> Self {
        let settings = Mutex::new(Settings(settings));
        Self { settings, entry }
    }

    pub async fn authorization(self: &Arc<Self>) -> anyhow::Result<HeaderValue> {
        // In a task, so that a request that is dropped cannot lose the new refresh token.
        let token = tokio::spawn(self.clone().id_token()).await??;
        let mut header = HeaderValue::try_from(format!("Bearer {token}"))?;
        header.set_sensitive(true);
        Ok(header)
    }

    async fn id_token(self: Arc<Self>) -> anyhow::Result<String> {
        let mut settings = self.settings.lock().await;
        // During a long drain, kubectl may have refreshed the tokens.
        if settings.valid_token().is_none()
            && let Some(saved) = self.entry.as_ref().and_then(saved_settings)
        {
            *settings = saved;
        }
        if let Some(token) = settings.valid_token() {
            return Ok(token.into());
        }
        let tokens = timeout(DEADLINE, settings.refresh()).await;
        let tokens = tokens.unwrap_or_else(|_| Err(anyhow!("the issuer does not answer")));
        let tokens = tokens.map_err(|error| {
            anyhow!("cannot refresh the kubeconfig's OIDC token: {error:#}; sign in again")
        })?;
        settings.0.insert(ID_TOKEN.into(), tokens.id_token.clone());
        let renewed = tokens.refresh_token.filter(|token| !token.is_empty());
        settings
            .0
            .extend(renewed.map(|it| (REFRESH_TOKEN.into(), it)));
        if let Some(entry) = &self.entry
            && let Err(error) = save(entry, &settings)
        {
            let file = entry.file.display();
            let text = format!("cannot save the new OIDC tokens in {file}: {error:#}");
            let _ = writeln!(io::stderr(), "warning: {}", printable(&text));
        }
        Ok(tokens.id_token)
    }
}

impl Settings {
    fn get(&self, key: &str) -> Option<&str> {
        self.0
            .get(key)
            .map(String::as_str)
            .filter(|it| !it.is_empty())
    }

    fn require(&self, key: &str) -> anyhow::Result<&str> {
        self.get(key)
            .with_context(|| format!("the user has no {key}"))
    }

    fn valid_token(&self) -> Option<&str> {
        #[derive(Deserialize)]
        struct Claims {
            exp: f64,
        }
        let token = self.get(ID_TOKEN)?;
        let claims = token.split('.').nth(1)?.trim_end_matches('=');
        let claims = BASE64_URL_SAFE_NO_PAD.decode(claims).ok()?;
        let Claims { exp } = serde_json::from_slice(&claims).ok()?;
        (exp - MARGIN_SECONDS > jiff::Timestamp::now().as_second() as f64).then_some(token)
    }

    async fn refresh(&self) -> anyhow::Result<Tokens> {
        #[derive(Deserialize)]
        struct Discovery {
            token_endpoint: String,
        }
        let grant = [
            ("grant_type", "refresh_token"),
            ("refresh_token", self.require(REFRESH_TOKEN)?),
        ];
        let (id, secret) = (self.require("client-id")?, self.get("client-secret"));
        let issuer = self.require("idp-issuer-url")?.trim_end_matches('/');
        let discovery = Request::get(format!("{issuer}/.well-known/openid-configuration"));
        let Discovery { token_endpoint } = self.call(discovery.body(Body::empty())?).await?;

        let post = || {
            Request::post(&token_endpoint).header(CONTENT_TYPE, "application/x-www-form-urlencoded")
        };
        let escaped =
            |text: &str| String::from_iter(form_urlencoded::byte_serialize(text.as_bytes()));
        let basic = format!("{}:{}", escaped(id), escaped(secret.unwrap_or_default()));
        let basic = format!("Basic {}", BASE64_STANDARD.encode(basic));
        let in_header = post().header(AUTHORIZATION, basic).body(form(grant))?;
        if let Ok(tokens) = self.call(in_header).await {
            return Ok(tokens);
        }
        // Some issuers take the client's name only in the form. kubectl tries both, in this order.
        let client = [("client_id", id)]
            .into_iter()
            .chain(secret.map(|it| ("client_secret", it)));
        self.call(post().body(form(client.chain(grant)))?).await
    }

    async fn call<T: DeserializeOwned>(&self, request: Request<Body>) -> anyhow::Result<T> {
        let url: Uri = request.uri().clone();
        let mut config = Config::new(url.clone());
        let authority = tls::data_or_file(
            self.get("idp-certificate-authority-data"),
            self.get("idp-certificate-authority"),
        );
        let roots = authority.and_then(|pem| pem.as_deref().map(tls::certificates).transpose());
        let roots = roots.context("bad idp-certificate-authority")?;
        config.root_cert = roots.map(|roots| roots.iter().map(|it| it.to_vec()).collect());
        let pool = pool(&config, tls::client_config(&config)?, None)?;
        let response = pool.request(request).await;
        let response = response.map_err(|error| anyhow!("{url}: {}", describe(&error)))?;
        let (status, body) = (response.status(), read_body(response.into_body()).await?);
        if !status.is_success() {
            let said = clipped(String::from_utf8_lossy(&body).trim(), 300);
            bail!("{url} answered {status}: {said}");
        }
        serde_json::from_slice(&body).with_context(|| format!("bad answer from {url}"))
    }
}

fn form<'a>(pairs: impl IntoIterator<Item = (&'a str, &'a str)>) -> Body {
    let mut form = form_urlencoded::Serializer::new(String::new());
    form.extend_pairs(pairs).finish().into_bytes().into()
}

fn settings_in<'a>(
    file: &'a mut Kubeconfig,
    user: &str,
) -> Option<&'a mut HashMap<String, String>> {
    let user = file.auth_infos.iter_mut().find(|it| it.name == user)?;
    Some(&mut user.auth_info.as_mut()?.auth_provider.as_mut()?.config)
}

fn saved_settings(entry: &UserEntry) -> Option<Settings> {
    let mut file = Kubeconfig::read_from(&entry.file).ok()?;
    settings_in(&mut file, &entry.name).cloned().map(Settings)
}

/// Takes kubectl's lock, and writes in place, which keeps the file's owner, mode and links.
fn save(entry: &UserEntry, settings: &Settings) -> anyhow::Result<()> {
    let lock = entry.file.with_added_extension("lock");
    File::create_new(&lock).with_context(|| format!("cannot create {}", lock.display()))?;
    let rewrite = || {
        // `read_from` would make the file's relative paths absolute.
        let text = fs::read_to_string(&entry.file)?;
        let file = Kubeconfig::from_yaml(text.trim_start_matches('\u{feff}'));
        let mut file = file.ok().context("it is no longer a kubeconfig")?;
        let saved = settings_in(&mut file, &entry.name).context("the user is gone")?;
        saved.clone_from(&settings.0);
        anyhow::Ok(fs::write(&entry.file, serde_saphyr::to_string(&file)?)?)
    };
    let written = rewrite();
    fs::remove_file(&lock)?;
    written
}
