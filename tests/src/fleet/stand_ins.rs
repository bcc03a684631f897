//! Nodes with no kubelet, whose agents are one server that replays a recorded status.
//!
//! The Nodes, Leases and pods are in the real API server, and its real proxy carries each request.

use std::convert::Infallible;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, future, stream};
use holdfast_common::status::Status;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use jiff::Timestamp;
use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{Node, Pod};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::Api;
use kube::api::{Patch, PostParams};
use serde_json::{Value, from_value, json};
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use crate::agent::HOLDFAST;
use crate::lab::Lab;

const PORT: u16 = 9848;
/// The agents' addresses follow it. All are local to the sandbox.
const FIRST_ADDRESS: Ipv4Addr = Ipv4Addr::new(10, 77, 128, 0);
/// As many as the kubelet reports at most. They make up most of a Node.
const IMAGES: usize = 50;
/// As many as an agent keeps. They make up most of a status.
const MARKS: usize = 120;
const RECORDED: &str = include_str!("../../../common/src/fleet/tests/first-release/calm.json");

/// Stops when dropped.
pub struct StandInFleet {
    silent: Arc<AtomicUsize>,
    _server: JoinSet<()>,
}

impl StandInFleet {
    /// The lab must run no node controller, which would mark these nodes Unknown.
    pub async fn start(lab: &Lab, nodes: usize) -> Result<Self> {
        create_daemon_set(lab).await?;
        let created = stream::iter(0..nodes).map(|index| create_node(lab, index));
        created.buffer_unordered(8).try_collect::<()>().await?;

        let mut status: Status = serde_json::from_str(RECORDED)?;
        let timeline = &mut status.heartbeat.timeline;
        timeline.writes = (timeline.writes.iter().cycle().take(MARKS).cloned()).collect();
        timeline.attempts = (timeline.attempts.iter().cycle().take(MARKS).cloned()).collect();
        let listener = TcpListener::bind((Ipv4Addr::UNSPECIFIED, PORT)).await?;
        let (silent, mut server) = (Arc::<AtomicUsize>::default(), JoinSet::new());
        server.spawn(serve(listener, status, silent.clone()));
        Ok(Self {
            silent,
            _server: server,
        })
    }

    pub fn name(index: usize) -> String {
        format!("node-{index:04}")
    }

    /// The first `agents` take requests and never answer, as behind a firewall that drops packets.
    pub fn silence(&self, agents: usize) {
        self.silent.store(agents, Ordering::Relaxed);
    }
}

async fn serve(listener: TcpListener, mut status: Status, silent: Arc<AtomicUsize>) {
    while let Ok((stream, _)) = listener.accept().await {
        let Ok(IpAddr::V4(address)) = stream.local_addr().map(|it| it.ip()) else {
            continue;
        };
        let index = (address.to_bits() - FIRST_ADDRESS.to_bits()) as usize;
        status.node = StandInFleet::name(index);
        let body = serde_json::to_string(&status).expect("a status is plain data");
        let is_silent = index < silent.load(Ordering::Relaxed);
        let answer = service_fn(move |_| {
            let body = body.clone();
            async move {
                if is_silent {
                    future::pending::<()>().await;
                }
                Ok::<_, Infallible>(http::Response::new(body))
            }
        });
        let mut http = http1::Builder::new();
        tokio::spawn((http.keep_alive(false)).serve_connection(TokioIo::new(stream), answer));
    }
}

async fn create_node(lab: &Lab, index: usize) -> Result<()> {
    let (name, params) = (StandInFleet::name(index), PostParams::default());
    let image = |it| json!({ "names": [format!("image-{it}@sha256:{it:064}"), format!("image-{it}:1.0.0")] });
    let node = json!({
        "metadata": { "name": name, "labels": { "kubernetes.io/os": "linux" } },
        "status": {
            "conditions": [{ "type": "Ready", "status": "True" }],
            "images": (0..IMAGES).map(image).collect::<Vec<_>>(),
        },
    });
    (Api::<Node>::all(lab.client()).create(&params, &from_value(node)?)).await?;
    // An hour long, since nobody renews it.
    let spec = json!({ "leaseDurationSeconds": 3600, "renewTime": MicroTime(Timestamp::now()) });
    let lease = from_value(json!({ "metadata": { "name": name }, "spec": spec }))?;
    (Api::<Lease>::namespaced(lab.client(), "kube-node-lease").create(&params, &lease)).await?;

    let pods = Api::<Pod>::namespaced(lab.client(), HOLDFAST);
    pods.create(&params, &agent_pod(&name, PORT)?).await?;
    let address = Ipv4Addr::from_bits(FIRST_ADDRESS.to_bits() + index as u32);
    let running = json!({ "status": { "phase": "Running", "podIP": address } });
    (pods.patch_status(&name, &Default::default(), &Patch::Merge(running))).await?;
    Ok(())
}

fn pod_template(port: u16) -> Value {
    json!({
        "metadata": { "labels": { "app.kubernetes.io/name": HOLDFAST } },
        "spec": {
            "hostNetwork": true,
            "nodeSelector": { "kubernetes.io/os": "linux" },
            "tolerations": [{ "operator": "Exists" }],
            "serviceAccountName": HOLDFAST,
            // It waits for this, so a real kubelet reports its address and never starts it.
            "volumes": [{ "name": "missing", "configMap": { "name": "missing" } }],
            "containers": [{
                "name": HOLDFAST,
                "image": "holdfast:stand-in",
                "ports": [{ "name": "metrics", "containerPort": port }],
                "volumeMounts": [{ "name": "missing", "mountPath": "/missing" }],
            }],
        },
    })
}

/// A stand-in for the pod of an agent that listens on `port` of its node. It has the node's name.
pub fn agent_pod(node: &str, port: u16) -> Result<Pod> {
    let mut pod = pod_template(port);
    pod["metadata"]["name"] = node.into();
    pod["spec"]["nodeName"] = node.into();
    Ok(from_value(pod)?)
}

/// For a lab with no DaemonSet controller, where the test makes the pods.
pub async fn create_daemon_set(lab: &Lab) -> Result<()> {
    let template = pod_template(PORT);
    let labels = &template["metadata"]["labels"];
    let set = json!({
        "metadata": { "name": HOLDFAST, "labels": labels },
        "spec": { "selector": { "matchLabels": labels }, "template": template },
    });
    let sets = Api::<DaemonSet>::namespaced(lab.client(), HOLDFAST);
    sets.create(&Default::default(), &from_value(set)?).await?;
    Ok(())
}
