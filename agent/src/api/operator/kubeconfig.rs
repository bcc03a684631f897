//! Picks a cluster and a user from the kubeconfig files and the flags, by kubectl's rules.

use std::path::PathBuf;
use std::{env, fmt};

use anyhow::{Context as _, anyhow, ensure};
use kube::Config;
use kube::config::{
    AuthInfo, Cluster, Context, Kubeconfig, NamedAuthInfo, NamedCluster, NamedContext,
};

use crate::api::reply::describe;

#[derive(Debug, Default, PartialEq, clap::Args)]
pub(super) struct Overrides {
    /// The kubeconfig to use [default: $KUBECONFIG, or ~/.kube/config]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context to use
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
    /// The kubeconfig's cluster to use
    #[arg(long, value_name = "NAME")]
    cluster: Option<String>,
    /// The kubeconfig's user to use
    #[arg(long, value_name = "NAME")]
    user: Option<String>,
    /// The API server's address
    #[arg(long, short, value_name = "URL")]
    server: Option<String>,
    /// The bearer token to sign in with
    #[arg(long)]
    token: Option<Secret>,
    /// The user to impersonate
    #[arg(long = "as", value_name = "USER")]
    as_user: Option<String>,
    /// A group to impersonate; may be repeated
    #[arg(long, value_name = "GROUP")]
    as_group: Vec<String>,
    /// The UID to impersonate
    #[arg(long, value_name = "UID")]
    as_uid: Option<String>,
    /// The CA that signed the API server's certificate
    #[arg(long, value_name = "FILE", hide_short_help = true)]
    certificate_authority: Option<String>,
    /// The certificate to sign in with
    #[arg(long, value_name = "FILE", hide_short_help = true)]
    client_certificate: Option<String>,
    /// The key of --client-certificate
    #[arg(long, value_name = "FILE", hide_short_help = true)]
    client_key: Option<String>,
    /// The name to expect in the API server's certificate
    #[arg(long, value_name = "NAME", hide_short_help = true)]
    tls_server_name: Option<String>,
    /// Do not check the API server's certificate
    #[arg(long, hide_short_help = true)]
    insecure_skip_tls_verify: bool,
    /// The name for basic authentication
    #[arg(long, value_name = "NAME", hide_short_help = true)]
    username: Option<String>,
    /// The password for basic authentication
    #[arg(long, hide_short_help = true)]
    password: Option<Secret>,
}

#[derive(Clone, PartialEq)]
struct Secret(String);

impl From<String> for Secret {
    fn from(text: String) -> Self {
        Self(text)
    }
}

impl AsRef<str> for Secret {
    fn as_ref(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("..")
    }
}

pub(super) struct Chosen {
    pub config: Config,
    /// The cluster's `proxy-url`.
    pub proxy_url: Option<String>,
    pub user_entry: Option<UserEntry>,
}

/// Where a user is defined.
#[derive(Clone)]
pub(super) struct UserEntry {
    pub file: PathBuf,
    pub name: String,
}

/// An empty value counts as none, as in `--context "$UNSET"`.
fn given(value: &Option<impl AsRef<str>>) -> Option<String> {
    let text = value.as_ref()?.as_ref();
    (!text.is_empty()).then(|| text.into())
}

/// The kubeconfig files that exist. The first to define a name wins.
struct Files(Vec<(PathBuf, Kubeconfig)>);

impl Files {
    fn find<'a, T>(
        &'a self,
        kind: &str,
        name: &str,
        entries: impl Fn(&'a Kubeconfig) -> &'a [T],
        name_of: impl Fn(&T) -> &str,
    ) -> anyhow::Result<(&'a PathBuf, &'a T)>
    where
        T: 'a,
    {
        let mut files = self.0.iter();
        let found = files.find_map(|(path, file)| {
            Some((path, entries(file).iter().find(|it| name_of(it) == name)?))
        });
        found.ok_or_else(|| anyhow!("the kubeconfig has no {kind} {name:?}"))
    }
}

impl Overrides {
    pub fn choose(&self) -> anyhow::Result<Chosen> {
        let files = self.read_files()?;
        let current = || {
            files
                .0
                .iter()
                .find_map(|(_, it)| given(&it.current_context))
        };
        let mut context = Context::default();
        if let Some(name) = given(&self.context).or_else(current) {
            let (_, found) = files.find("context", &name, |it| &it.contexts, |it| &it.name)?;
            context = found.context.clone().unwrap_or_default();
        }

        let mut cluster = Cluster::default();
        if let Some(name) = given(&self.cluster).or(given(&Some(&context.cluster))) {
            let (_, found) = files.find("cluster", &name, |it| &it.clusters, |it| &it.name)?;
            cluster = found.cluster.clone().unwrap_or_default();
        }
        let (mut user, mut user_entry) = (AuthInfo::default(), None);
        if let Some(name) = given(&self.user).or(given(&context.user)) {
            match files.find("user", &name, |it| &it.auth_infos, |it| &it.name) {
                Ok((file, found)) => {
                    user = found.auth_info.clone().unwrap_or_default();
                    let file = file.clone();
                    user_entry = Some(UserEntry { file, name });
                }
                Err(error) if given(&self.user).is_some() => return Err(error),
                // kubectl lets a context name a user that does not exist.
                Err(_) => {}
            }
        }
        if given(&cluster.server).or(given(&self.server)).is_none() {
            let pod = Config::incluster().ok().with_context(|| self.no_server())?;
            cluster.server = Some(pod.cluster_url.to_string());
            cluster.certificate_authority = pod.root_cert_file.map(|it| it.display().to_string());
            (user, context.namespace) = (pod.auth_info, Some(pod.default_namespace));
        }

        self.override_cluster(&mut cluster);
        self.override_user(&mut user)?;
        let proxy_url = given(&cluster.proxy_url);
        Ok(Chosen {
            config: config(cluster, user, context.namespace)?,
            proxy_url,
            user_entry,
        })
    }

    fn paths(&self) -> Vec<PathBuf> {
        let listed = env::var_os("KUBECONFIG").filter(|list| !list.is_empty());
        match (&self.kubeconfig, listed) {
            (Some(path), _) => vec![path.clone()],
            (None, Some(list)) => env::split_paths(&list).collect(),
            (None, None) => {
                Vec::from_iter(env::home_dir().map(|it| it.join(".kube").join("config")))
            }
        }
    }

    /// Only a file that `--kubeconfig` names has to exist.
    fn read_files(&self) -> anyhow::Result<Files> {
        let mut paths = self.paths();
        paths.retain(|path| self.kubeconfig.is_some() || path.try_exists().unwrap_or(true));
        let read = |path: PathBuf| match Kubeconfig::read_from(&path) {
            Ok(file) => Ok((path, file)),
            Err(error) => {
                // A YAML error goes on to quote the file, with its secrets.
                let cause = describe(&error);
                let cause = cause.lines().next().unwrap_or_default();
                Err(anyhow!(
                    "cannot read the kubeconfig {}: {cause}",
                    path.display()
                ))
            }
        };
        paths
            .into_iter()
            .map(read)
            .collect::<Result<_, _>>()
            .map(Files)
    }

    fn no_server(&self) -> String {
        let paths = Vec::from_iter(self.paths().iter().map(|it| it.display().to_string()));
        format!(
            "no current context with a server in {}: set KUBECONFIG, or pass --kubeconfig, --context or --server",
            paths.join(", ")
        )
    }

    fn override_cluster(&self, cluster: &mut Cluster) {
        if let Some(server) = given(&self.server) {
            (cluster.server, cluster.tls_server_name) = (Some(server), None);
        }
        if let Some(server) = cluster.server.as_mut().filter(|it| !it.contains("://")) {
            server.insert_str(0, "https://");
        }
        cluster.tls_server_name = given(&self.tls_server_name).or(given(&cluster.tls_server_name));
        let authority = given(&self.certificate_authority);
        if authority.is_some() || self.insecure_skip_tls_verify {
            cluster.insecure_skip_tls_verify = Some(authority.is_none());
            cluster.certificate_authority = authority;
            cluster.certificate_authority_data = None;
        }
    }

    fn override_user(&self, user: &mut AuthInfo) -> anyhow::Result<()> {
        let (token, username) = (given(&self.token), given(&self.username));
        let in_clear = given(&self.server).is_some_and(|url| url.starts_with("http://"));
        if token.is_some() || username.is_some() || in_clear {
            (user.token, user.username) = (token.map(Into::into), username);
            (user.token_file, user.auth_provider, user.exec) = (None, None, None);
        }
        if let Some(password) = given(&self.password) {
            user.password = Some(password.into());
        }
        if let Some(path) = given(&self.client_certificate) {
            (user.client_certificate, user.client_certificate_data) = (Some(path), None);
        }
        if let Some(path) = given(&self.client_key) {
            (user.client_key, user.client_key_data) = (Some(path), None);
        }
        // kubectl runs no plugin for a user who has a certificate.
        if given(&user.client_certificate)
            .or(given(&user.client_certificate_data))
            .is_some()
        {
            user.exec = None;
        }

        user.impersonate = given(&self.as_user).or(given(&user.impersonate));
        user.impersonate_uid = given(&self.as_uid).or(given(&user.impersonate_uid));
        if !self.as_group.is_empty() {
            user.impersonate_groups = Some(self.as_group.clone());
        }
        let has_groups = user.impersonate_groups.iter().flatten().next().is_some();
        ensure!(
            user.impersonate.is_some() || !(has_groups || user.impersonate_uid.is_some()),
            "a group or a UID can be impersonated only with a user: add --as"
        );
        Ok(())
    }
}

/// kube makes a `Config` only from a whole kubeconfig.
fn config(cluster: Cluster, user: AuthInfo, namespace: Option<String>) -> anyhow::Result<Config> {
    let context = Context {
        user: Some(String::new()),
        namespace,
        ..Context::default()
    };
    let unnamed = Kubeconfig {
        current_context: Some(String::new()),
        contexts: vec![NamedContext {
            context: Some(context),
            ..NamedContext::default()
        }],
        clusters: vec![NamedCluster {
            cluster: Some(cluster),
            ..NamedCluster::default()
        }],
        auth_infos: vec![NamedAuthInfo {
            auth_info: Some(user),
            ..NamedAuthInfo::default()
        }],
        ..Kubeconfig::default()
    };
    // kube's errors repeat their causes.
    let mut config = Config::try_from(unnamed).map_err(|error| anyhow!("{error}"))?;
    // kube is built without proxy support, and would refuse to start.
    config.proxy_url = None;
    // kube would retry for minutes, unseen and by a rule of its own.
    config.default_retry = false;
    Ok(config)
}
