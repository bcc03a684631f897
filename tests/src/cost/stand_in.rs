//! A stand-in for a kubelet, where two cores cannot run hundreds of real ones.
//!
//! It renews its Lease as a kubelet does, with a node's own certificate. It speaks HTTP/1.1, so
//! a timeout gets it a new connection, where a kubelet would stay on a stalled server.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::Result;
use futures::future;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::Node;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::Api;
use kube::api::PostParams;
use serde_json::json;
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::lab::{Lab, unused_address};

const PERIOD: Duration = Duration::from_secs(10);
const CALL_TIMEOUT: Duration = Duration::from_secs(10);

/// Stops when dropped.
pub struct StandInKubelet {
    pub healthz: SocketAddr,
    _tasks: JoinSet<()>,
}

impl StandInKubelet {
    /// Registers a Ready node. `phase`, from 0 to 1, delays its first renewal.
    pub async fn start(lab: &Lab, name: &str, phase: f64) -> Result<Self> {
        let client = lab.node_client(name, lab.balancer().address()).await?;
        let now = Timestamp::now();
        let ready = json!({ "type": "Ready", "status": "True", "lastHeartbeatTime": now });
        let node = json!({ "metadata": { "name": name }, "status": { "conditions": [ready] } });
        Api::<Node>::all(client.clone())
            .create(&as_kubelet(), &serde_json::from_value(node)?)
            .await?;
        let leases = Api::<Lease>::namespaced(client, "kube-node-lease");
        let lease = json!({
            "metadata": { "name": name },
            "spec": { "holderIdentity": name, "leaseDurationSeconds": 40, "renewTime": MicroTime(now) },
        });
        let lease = serde_json::from_value(lease)?;
        let mut lease = leases.create(&as_kubelet(), &lease).await?;

        let (healthz, name, mut tasks) = (unused_address(), name.to_owned(), JoinSet::new());
        tasks.spawn(answer_health_checks(TcpListener::bind(healthz).await?));
        tasks.spawn(async move {
            sleep(PERIOD.mul_f64(phase)).await;
            loop {
                renew(&leases, &name, &mut lease).await;
                sleep(PERIOD.mul_f64(1.0 + 0.04 * fastrand::f64())).await;
            }
        });
        Ok(Self {
            healthz,
            _tasks: tasks,
        })
    }
}

fn as_kubelet() -> PostParams {
    PostParams {
        field_manager: Some("kubelet".into()),
        ..PostParams::default()
    }
}

/// Five writes of the cached copy, then a read and five more. A conflict costs a read too.
async fn renew(leases: &Api<Lease>, name: &str, cached: &mut Lease) {
    for attempt in 1..=10 {
        cached.spec.get_or_insert_default().renew_time = Some(MicroTime(Timestamp::now()));
        match timeout(CALL_TIMEOUT, leases.replace(name, &as_kubelet(), cached)).await {
            Ok(Ok(written)) => return *cached = written,
            Ok(Err(kube::Error::Api(status))) if status.is_conflict() => {}
            _ if attempt == 5 => {}
            _ => continue,
        }
        *cached = read(leases, name).await;
    }
}

async fn read(leases: &Api<Lease>, name: &str) -> Lease {
    let mut wait = Duration::from_millis(200);
    loop {
        if let Ok(Ok(lease)) = timeout(CALL_TIMEOUT, leases.get(name)).await {
            return lease;
        }
        sleep(wait).await;
        wait = (wait * 2).min(Duration::from_secs(7));
    }
}

async fn answer_health_checks(listener: TcpListener) {
    while let Ok((stream, _)) = listener.accept().await {
        let ok = service_fn(|_| future::ok::<_, Infallible>(http::Response::new("ok".to_owned())));
        tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), ok));
    }
}
