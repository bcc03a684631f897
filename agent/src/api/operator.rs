//! How the commands that an operator runs find the cluster.

use std::path::PathBuf;

use anyhow::Context;
use kube::Config;
use kube::config::{KubeConfigOptions, Kubeconfig};

#[derive(Debug, clap::Args)]
pub struct ClusterChoice {
    /// The kubeconfig to use [default: as kubectl]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context to use
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
}

impl ClusterChoice {
    pub async fn config(&self) -> anyhow::Result<Config> {
        let mut config = self.load().await.context("cannot find the cluster")?;
        // kube is built without proxy support, and would refuse to start over HTTPS_PROXY.
        config.proxy_url = None;
        // kube would retry for minutes, unseen and by a rule of its own.
        config.default_retry = false;
        Ok(config)
    }

    async fn load(&self) -> anyhow::Result<Config> {
        let options = KubeConfigOptions {
            context: self.context.clone(),
            ..Default::default()
        };
        Ok(match (&self.kubeconfig, &self.context) {
            (Some(path), _) => {
                Config::from_custom_kubeconfig(Kubeconfig::read_from(path)?, &options).await?
            }
            (None, Some(_)) => Config::from_kubeconfig(&options).await?,
            (None, None) => Config::infer().await?,
        })
    }
}
