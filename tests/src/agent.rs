//! The real `holdfast` binary, run beside a node of the lab.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};
use bytes::Bytes;
use holdfast_common::config::{Auto, Config, HeartbeatConfig, PlainHttpUrl};
use holdfast_common::status::Status;
use holdfast_common::time::Span;
use http::StatusCode;
use http_body_util::{BodyExt, Empty};
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;

use crate::deploy::grant_shipped_rights;
use crate::lab::{
    Identity, Kubeconfig, Kubelet, Lab, Process, Spec, Timers, holdfast_binary, unused_address,
    wait_for,
};

/// The namespace and the ServiceAccount of the lab's agents.
pub const HOLDFAST: &str = "holdfast";

const PATIENCE: Duration = Duration::from_secs(90);

/// A handle. Its files stay in place over restarts, as a pod's volumes would.
#[derive(Clone)]
pub struct Agent {
    pub node: String,
    pub namespace: String,
    pub kubeconfig: Kubeconfig,
    pub config_file: PathBuf,
    pub state_dir: PathBuf,
    pub status_address: SocketAddr,
    pub process: Process,
}

/// A lab whose agents have the chart's rights and limits.
pub async fn lab_of(servers: usize, timers: Timers) -> Result<Lab> {
    let lab = Lab::start(Spec {
        servers,
        timers,
        ..Spec::default()
    })
    .await?;
    grant_shipped_rights(&lab, HOLDFAST).await?;
    Ok(lab)
}

impl Agent {
    /// The defaults, but for what the lab does differently: the health port, and any short timers.
    pub fn config_for(lab: &Lab, kubelet: &Kubelet) -> Config {
        let mut config = Config::default();
        config.heartbeat.kubelet_health_url =
            PlainHttpUrl::try_from(kubelet.healthz_url()).expect("the lab's URL is valid");
        let timers = lab.timers();
        if !lab.has_default_timers() {
            config.heartbeat.grace_period = Auto::Fixed(Span(timers.grace_period));
            let one_extra_write = timers.kubelet_period() * 11 / 20 + HeartbeatConfig::LANDING;
            config.heartbeat.ride_through =
                Auto::Fixed(Span(timers.grace_period - one_extra_write));
        }
        config
    }

    /// Starts it with `api` as its seed address, and waits until it is ready. The Node must exist.
    pub async fn start(lab: &Lab, node: &str, api: SocketAddr, config: Config) -> Result<Self> {
        Self::start_in(HOLDFAST, lab, node, api, config).await
    }

    /// Agents in different namespaces share no limit of the drain's.
    pub async fn start_in(
        namespace: &str,
        lab: &Lab,
        node: &str,
        api: SocketAddr,
        mut config: Config,
    ) -> Result<Self> {
        config.status.listen = unused_address();
        let kubeconfig = lab
            .kubeconfig(&Identity::new(namespace, HOLDFAST).on_node(node), api)
            .await?;
        let config_file = lab.write(
            &format!("agents/{node}/config.yaml"),
            serde_saphyr::to_string(&config)?,
        )?;
        let state_dir = config_file.with_file_name("state");
        let process = spawn(lab, node, namespace, &kubeconfig, &config_file, &state_dir)?;
        let agent = Self {
            node: node.into(),
            namespace: namespace.into(),
            kubeconfig,
            config_file,
            state_dir,
            status_address: config.status.listen,
            process,
        };
        agent.wait_until_ready().await?;
        Ok(agent)
    }

    /// Kills it with SIGKILL if it runs, and starts it again. Does not wait, as the API may be down.
    pub async fn restart(&mut self, lab: &Lab) -> Result<()> {
        self.process.kill().await;
        self.process = spawn(
            lab,
            &self.node,
            &self.namespace,
            &self.kubeconfig,
            &self.config_file,
            &self.state_dir,
        )?;
        Ok(())
    }

    pub async fn wait_until_ready(&self) -> Result<()> {
        self.process
            .wait_until_ready(async || {
                self.get("/readyz")
                    .await
                    .is_ok_and(|(code, _)| code.is_success())
            })
            .await
    }

    pub async fn get(&self, route: &str) -> Result<(StatusCode, String)> {
        let client = Client::builder(TokioExecutor::new()).build_http::<Empty<Bytes>>();
        let (head, body) = client
            .get(format!("http://{}{route}", self.status_address).parse()?)
            .await?
            .into_parts();
        Ok((
            head.status,
            String::from_utf8(body.collect().await?.to_bytes().into())?,
        ))
    }

    pub async fn status(&self) -> Result<Status> {
        Ok(serde_json::from_str(&self.get("/status").await?.1)?)
    }

    /// Returns the first status that is `wanted`. `what` completes the sentence "waiting for ...".
    pub async fn wait_for_status(
        &self,
        what: &str,
        wanted: impl Fn(&Status) -> bool,
    ) -> Result<Status> {
        match wait_for(what, PATIENCE, async || {
            self.status().await.ok().filter(&wanted)
        })
        .await
        {
            Ok(status) => Ok(status),
            Err(error) => Err(error).context(format!("the last status:\n{}", self.status().await?)),
        }
    }
}

fn spawn(
    lab: &Lab,
    node: &str,
    namespace: &str,
    kubeconfig: &Kubeconfig,
    config_file: &Path,
    state_dir: &Path,
) -> Result<Process> {
    let mut command = Command::new(holdfast_binary()?);
    command.args(["run", "--node-name", node, "--namespace", namespace]);
    command
        .arg("--kubeconfig")
        .arg(&kubeconfig.path)
        .arg("--config")
        .arg(config_file)
        .arg("--state-dir")
        .arg(state_dir);
    lab.spawn(&format!("holdfast-{node}"), command)
}
