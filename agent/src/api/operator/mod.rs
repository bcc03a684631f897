//! How the commands that an operator runs find the cluster.

mod client;
mod kubeconfig;
mod oidc;
mod other_options;
mod plugin;
mod proxy;
mod transport;

use std::time::Duration;

use anyhow::Context;
use holdfast_common::time::{BadSpan, Span};
use kube::{Client, Config};

use self::kubeconfig::{Chosen, Overrides};
use self::other_options::OtherOptions;
use super::name::object_name;
use crate::flags::{self, Misuse};

/// kubectl's connection flags. A command that flattens them also gets those given before its name.
#[derive(Debug, Default, PartialEq, clap::Args)]
#[command(about = None, long_about = None, next_help_heading = "Connection, as in kubectl")]
pub struct ClusterChoice {
    #[command(flatten)]
    overrides: Overrides,
    /// The namespace that Holdfast is installed in [default: any]
    #[arg(long, short, value_name = "NAME", value_parser = namespace)]
    namespace: Option<String>,
    /// Give up on a single request after this long, such as 5s or 2m
    #[arg(long, value_name = "DURATION", value_parser = request_timeout)]
    request_timeout: Option<Span>,
    #[command(flatten)]
    others: OtherOptions,
}

impl ClusterChoice {
    /// The settings alone. A client that kube builds from them uses no proxy.
    pub async fn config(&self) -> anyhow::Result<Config> {
        Ok(self.choose()?.config)
    }

    /// Speaks HTTP/1.1 from a pool, so a request that is dropped closes its connection. It keeps to
    /// `--request-timeout`, and retries nothing.
    pub(crate) async fn client(&self) -> anyhow::Result<Client> {
        self.connect(None).await
    }

    /// As [`Self::client`], but a connection fails once it has been silent for `read_timeout`.
    pub(crate) async fn connect(&self, read_timeout: Option<Duration>) -> anyhow::Result<Client> {
        let mut chosen = self.choose()?;
        chosen.config.read_timeout = read_timeout;
        client::build(chosen, self.request_timeout()).await
    }

    /// From `--namespace` alone: the context's namespace is seldom Holdfast's.
    pub(crate) fn namespace(&self) -> Option<&str> {
        self.namespace.as_deref().filter(|name| !name.is_empty())
    }

    /// `None` if it is not given, or is zero.
    pub(crate) fn request_timeout(&self) -> Option<Duration> {
        let timeout = self.request_timeout.map(|span| span.0);
        timeout.filter(|timeout| !timeout.is_zero())
    }

    pub(crate) fn is_given(&self) -> bool {
        *self != Self::default()
    }

    /// Fails if any of the flags is given. `why` says why the command has no use for them.
    pub(crate) fn refuse(&self, why: &str) -> Result<(), Misuse> {
        match self.is_given() {
            true => Err(Misuse(format!("connection flags do not apply: {why}"))),
            false => Ok(()),
        }
    }

    fn choose(&self) -> anyhow::Result<Chosen> {
        self.overrides.choose().context("cannot find the cluster")
    }
}

fn namespace(text: &str) -> Result<String, String> {
    match text {
        "" => Ok(String::new()),
        _ => object_name(text),
    }
}

/// kubectl reads a bare number as seconds.
fn request_timeout(text: &str) -> Result<Span, BadSpan> {
    match text.parse::<u32>() {
        Ok(_) => flags::duration(&format!("{text}s")),
        Err(_) => flags::duration(text),
    }
}
