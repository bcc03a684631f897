//! Whether the kubelet is getting through, and whether the agent could free it.

use holdfast_common::config::Config;
use holdfast_common::doctor::Finding;
use holdfast_common::status::{HeartbeatStatus, OutageCause};
use holdfast_common::text::listed;

use crate::api::CredentialSource;
use crate::reconnect;

pub fn ongoing(status: &HeartbeatStatus) -> Option<Finding> {
    let outage = status.ongoing_outage.as_ref()?;
    let fix = match outage.cause {
        Some(OutageCause::SomeServers) => "repair that server, or take it out of the balancer",
        Some(OutageCause::AllServers) => "repair the control plane, or this node's way to it",
        _ => "read the kubelet's log",
    };
    Some(Finding::fail("outage", outage.to_string(), fix))
}

/// Finds the kubelet's connections as the agent would, and closes none.
pub async fn reconnect(
    status: &HeartbeatStatus,
    config: &Config,
    credentials: &CredentialSource,
) -> Option<Finding> {
    const CHECK: &str = "reconnect";
    const OR_OFF: &str = "or set heartbeat.reconnectKubelet to false";
    if !status.reconnect.enabled {
        return None;
    }
    if !status.reconnect.supported {
        let advice = format!(
            "a stuck kubelet is only covered; grant CAP_NET_ADMIN on a kernel with \
             CONFIG_INET_DIAG_DESTROY, {OR_OFF}"
        );
        return Some(Finding::warn(CHECK, status.reconnect.to_string(), advice));
    }
    let paths = status.paths.iter().map(|path| &path.address);
    let found = reconnect::find(&config.heartbeat, paths, credentials).await;
    Some(match found {
        Ok(found) => {
            let seen = format!("the kubelet is connected to {}", listed(&found.peers));
            Finding::pass(CHECK, seen)
        }
        Err(why) => {
            let advice = format!("nothing would be closed; put that right, {OR_OFF}");
            Finding::warn(CHECK, format!("{why:#}"), advice)
        }
    })
}
