//! Nodes that run pods, each on a machine of its own, with Holdfast installed from its chart.

use std::net::SocketAddr;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};
use futures::future::try_join_all;
use holdfast_common::status::Status;
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::Api;
use kube::api::ListParams;

use crate::agent::HOLDFAST;
use crate::command::run_async;
use crate::deploy::{self, Image};
use crate::lab::{BUSYBOX_IMAGE, Controller, Kubelet, Lab, Spec, holdfast_binary, wait_for};

const PATIENCE: Duration = Duration::from_secs(180);
const METRICS_PORT: u16 = 9848;

pub struct PodCluster {
    pub lab: Lab,
    kubelets: Vec<Kubelet>,
}

impl PodCluster {
    /// The control plane, with what creates pods and lists them in Services.
    pub async fn start(spec: Spec) -> Result<Self> {
        let mut spec = spec.with_workloads();
        spec.controllers.push(Controller::EndpointSlice);
        Ok(Self {
            lab: Lab::start(spec).await?,
            kubelets: Vec::new(),
        })
    }

    /// Each node has the image. A kubelet that goes through the balancer starts out on server A.
    pub async fn add_nodes(
        &mut self,
        nodes: &[(impl AsRef<str>, SocketAddr)],
        image: &Image,
    ) -> Result<()> {
        let (lab, others) = (&self.lab, self.lab.servers().split_off(1));
        (others.iter()).for_each(|it| lab.balancer().drop_target(it.address()));
        let started = try_join_all(nodes.iter().map(async |(name, api)| {
            let kubelet = lab.start_machine(name.as_ref(), *api).await?;
            kubelet.import_image(&image.archive).await?;
            anyhow::Ok(kubelet)
        }));
        self.kubelets.extend(started.await?);
        (others.iter()).for_each(|it| lab.balancer().add_target(it.address()));
        Ok(())
    }

    pub fn kubelet(&self, node: &str) -> &Kubelet {
        let found = self.kubelets.iter().find(|it| it.name() == node);
        found.expect("the node was added")
    }

    /// Installs or upgrades the chart on these nodes alone, and waits until each agent has settled.
    pub async fn install(&self, nodes: &[&str], flags: &[&str]) -> Result<()> {
        for node in nodes {
            let label = ["label", "node", node, "--overwrite", "protected=yes"];
            self.lab.kubectl(label).await?;
        }
        let chart = deploy::path("chart").display().to_string();
        let install = [
            "upgrade",
            "--install",
            HOLDFAST,
            &chart,
            "--create-namespace",
        ];
        let place = ["--namespace", HOLDFAST, "--set=nodeSelector.protected=yes"];
        self.lab
            .helm([&install[..], &place, flags].concat())
            .await?;
        let rollout = "rollout status daemonset/holdfast --namespace=holdfast --timeout=150s";
        self.lab.kubectl(rollout.split(' ')).await?;
        let servers = self.lab.servers();
        for node in nodes {
            self.wait_for_status(node, "the agent to settle", |status| {
                let heartbeat = &status.heartbeat;
                let direct = heartbeat.connections.iter().filter(|it| {
                    let is_server = |to: SocketAddr| servers.iter().any(|it| it.address() == to);
                    it.watch_is_current && it.path.socket_address().is_some_and(is_server)
                });
                direct.count() >= servers.len().min(2)
                    && heartbeat.timing.nodes.is_some()
                    && status.running_seconds.0 > 10.0
            })
            .await?;
        }
        Ok(())
    }

    pub fn status_address(&self, node: &str) -> SocketAddr {
        let machine = self.kubelet(node).machine().expect("each node has one");
        (machine.ip(), METRICS_PORT).into()
    }

    pub async fn status(&self, node: &str) -> Result<Status> {
        let mut command = Command::new(holdfast_binary()?);
        let address = format!("--address={}", self.status_address(node));
        command.args(["status", "--output=json", &address]);
        Ok(serde_json::from_str(&run_async(command).await?)?)
    }

    /// Returns the first status that is `wanted`. `what` completes the sentence "waiting for ...".
    pub async fn wait_for_status(
        &self,
        node: &str,
        what: &str,
        wanted: impl Fn(&Status) -> bool,
    ) -> Result<Status> {
        let fetch = async || {
            tokio::time::sleep(Duration::from_millis(400)).await;
            self.status(node).await.ok().filter(&wanted)
        };
        match wait_for(what, PATIENCE, fetch).await {
            Ok(status) => Ok(status),
            Err(error) => Err(error.context(self.status(node).await?.to_string())),
        }
    }

    pub async fn agent_pod(&self, node: &str) -> Result<String> {
        let pods = Api::<Pod>::namespaced(self.lab.client(), HOLDFAST);
        let on_node = ListParams::default().fields(&format!("spec.nodeName={node}"));
        let pod = pods.list(&on_node).await?.items.pop();
        pod.and_then(|it| it.metadata.name).context("no agent")
    }

    /// The keys of the node's taints.
    pub async fn taints(&self, node: &str) -> Result<Vec<String>> {
        let node = Api::<Node>::all(self.lab.client()).get(node).await?;
        let taints = node.spec.and_then(|it| it.taints).unwrap_or_default();
        Ok(taints.into_iter().map(|it| it.key).collect())
    }

    /// Creates a pod that is bound to the node, has the label `app`, and runs until [`Self::crash`].
    pub async fn create_pod(&self, name: &str, node: &str, app: &str) -> Result<()> {
        let orders = self.lab.write(&format!("pods/{name}/run"), "")?;
        let script = "while [ -e /orders/run ]; do busybox sleep 0.5; done; exit 1";
        let pod = serde_json::json!({
            "metadata": { "name": name, "labels": { "app": app } },
            "spec": {
                "nodeName": node, "hostNetwork": true, "restartPolicy": "Never",
                "containers": [{
                    "name": "main", "image": BUSYBOX_IMAGE, "command": ["busybox", "sh", "-c", script],
                    "volumeMounts": [{ "name": "orders", "mountPath": "/orders" }],
                }],
                "volumes": [{ "name": "orders", "hostPath": { "path": orders.parent() } }],
            },
        });
        let pod = serde_json::from_value(pod)?;
        Ok(self
            .pods()
            .create(&Default::default(), &pod)
            .await
            .map(drop)?)
    }

    pub fn crash(&self, pod: &str) -> Result<()> {
        let order = self.lab.directory().join(format!("pods/{pod}/run"));
        Ok(std::fs::remove_file(order)?)
    }

    pub async fn is_running(&self, pod: &str) -> Result<bool> {
        let status = self.pods().get(pod).await?.status;
        Ok(status.and_then(|it| it.phase).as_deref() == Some("Running"))
    }

    fn pods(&self) -> Api<Pod> {
        Api::namespaced(self.lab.client(), "default")
    }
}
