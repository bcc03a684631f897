//! Collects the status from the parts of the agent.

use holdfast_common::drain::DrainStatus;
use holdfast_common::status::Status;
use holdfast_common::time::Uptime;
use tokio::sync::watch;

use super::Metrics;
use crate::api::CredentialSource;
use crate::config::Settings;
use crate::store::Store;
use crate::{clock, heartbeat};

/// Published copies only, so that a reader blocks nothing and needs no API server.
pub struct Sources {
    pub node_name: String,
    pub started_at: Uptime,
    pub heartbeat: heartbeat::Handle,
    pub drain: watch::Receiver<Option<DrainStatus>>,
    pub settings: Settings,
    pub store: Store,
    pub credentials: CredentialSource,
    pub metrics: Metrics,
}

impl Sources {
    pub(super) fn status(&self) -> Status {
        let heartbeat = self.heartbeat.snapshot();
        let now = clock::now();
        let mut status = Status {
            node: self.node_name.clone(),
            version: env!("CARGO_PKG_VERSION").into(),
            time: now.wall,
            running_seconds: now.uptime.since(self.started_at).into(),
            heartbeat: heartbeat.status(now),
            drain: self.drain.borrow().clone(),
            config: self.settings.status(),
            store: self.store.status(),
            credentials_error: self.credentials.error(),
        };
        status.heartbeat.summary = status.summary();
        status
    }
}
