//! Carries out the drain.

pub mod cli;

use std::sync::Arc;

use holdfast_common::config::Config;
use holdfast_common::drain::DrainStatus;
use holdfast_common::time::BootId;
use k8s_openapi::api::core::v1::Node;
use tokio::sync::watch;

use crate::store::Store;

/// What the agent lends to the drain.
pub struct Context {
    /// Follows the path that works. It neither retries nor sets a deadline.
    pub client: kube::Client,
    pub node_name: String,
    pub namespace: String,
    pub boot_id: BootId,
    pub config: watch::Receiver<Arc<Config>>,
    /// This node, without `managedFields` and `status.images`. `None` until it has been read.
    pub node: watch::Receiver<Option<Arc<Node>>>,
    pub store: Store,
    pub status: watch::Sender<Option<DrainStatus>>,
}

/// Answers drain requests until it is dropped.
pub async fn run(_context: Context) {
    std::future::pending().await
}
