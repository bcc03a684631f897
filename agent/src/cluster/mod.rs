//! What the agent follows in the cluster besides its Lease. None of it grows with the cluster.
//!
//! The heartbeat's machine starts and stops each request, as a [`Job`].

mod dns;
mod follow;
mod survey;

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use holdfast_common::client::Job;
use holdfast_common::config::{Config, Endpoint};
use holdfast_common::heartbeat::Event;
use holdfast_common::status::Readiness;
use k8s_openapi::api::core::v1::Node;
use k8s_openapi::api::discovery::v1::EndpointSlice;
use tokio::sync::watch;

pub(crate) use self::dns::resolve_names;
use self::follow::Follower;
pub use self::survey::{survey, survey_regularly};
use crate::config::Settings;
use crate::heartbeat::Handle;
use crate::{cordon, taint};

pub const ENDPOINT_SLICES: &str = "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices";

/// Tells the heartbeat each API server's address. The heartbeat reads `api.discover` itself.
pub async fn follow_api_servers(
    client: kube::Client,
    heartbeat: Handle,
    _config: watch::Receiver<Arc<Config>>,
) {
    let seen = |slice| heartbeat.tell(Event::Discovered(api_servers(&slice)));
    let slice = Follower::new(&client, ENDPOINT_SLICES, "kubernetes", seen);
    heartbeat
        .serve_job(Job::WatchServers, || slice.watch())
        .await;
}

pub fn api_servers(slice: &EndpointSlice) -> Vec<Endpoint> {
    let https = slice
        .ports
        .iter()
        .flatten()
        .find(|port| port.name.as_deref() == Some("https"));
    let Some(port) = https.and_then(|port| u16::try_from(port.port?).ok()) else {
        return Vec::new();
    };
    let ready = slice.endpoints.iter().filter(|endpoint| {
        endpoint.conditions.as_ref().and_then(|state| state.ready) != Some(false)
    });
    let addresses = ready.filter_map(|endpoint| endpoint.addresses.first()?.parse::<IpAddr>().ok());
    addresses
        .map(|address| SocketAddr::new(address, port).into())
        .collect()
}

/// Passes this node's labels to the config, its condition to the heartbeat, and all of it to the drain.
/// Sets and removes the taint.
pub async fn follow_node(
    client: kube::Client,
    node_name: String,
    heartbeat: Handle,
    settings: Settings,
    published: watch::Sender<Option<Arc<Node>>>,
) {
    let seen = |mut node: Node| {
        cordon::trim_managed_fields(&mut node);
        if let Some(status) = &mut node.status {
            status.images = None;
        }
        // The override comes first, so that the drain never sees the Node under the wrong config.
        settings.labels_seen(node.metadata.labels.clone().unwrap_or_default());
        if let Some(readiness) = readiness(&node) {
            heartbeat.tell(Event::NodeSeen(readiness));
        }
        heartbeat.tell(Event::TaintSeen(taint::is_on(&node)));
        published.send_replace(Some(Arc::new(node)));
    };
    let node = Follower::new(&client, "/api/v1/nodes", &node_name, seen);
    let set_taint = async |wanted| {
        // The machine starts these jobs only once it has been told of the Node.
        let known = published.borrow().clone().unwrap_or_default();
        let set = node.take_reply(taint::set(&client, &known, wanted)).await;
        set.inspect_err(|error| tracing::warn!(why = error.to_string(), "cannot change the taint"))
    };
    tokio::join!(
        heartbeat.serve_job(Job::Taint, || set_taint(true)),
        heartbeat.serve_job(Job::Untaint, || set_taint(false)),
        heartbeat.serve_job(Job::WatchNode, || node.watch()),
        heartbeat.serve_job(Job::ReadNode, || node.read()),
    );
}

fn readiness(node: &Node) -> Option<Readiness> {
    let ready = node
        .status
        .as_ref()?
        .conditions
        .as_ref()?
        .iter()
        .find(|condition| condition.type_ == "Ready")?;
    Some(match ready.status.as_str() {
        "True" => Readiness::Ready,
        "False" => Readiness::NotReady,
        _ => Readiness::Unknown,
    })
}
