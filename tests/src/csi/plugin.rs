//! The calls that a kubelet makes to a CSI driver on its node.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use prost::Message;
use tokio::net::UnixListener;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::disks::Disks;
use super::grpc::{self, Service};
use super::messages::{
    NodeGetCapabilitiesResponse, NodeGetInfoResponse, NodePublishVolumeRequest,
    NodeServiceCapability, NodeStageVolumeRequest, NodeUnpublishVolumeRequest,
    NodeUnstageVolumeRequest, PluginInfo, RegistrationStatus, Rpc,
};
use crate::lab::Kubelet;

const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Clone)]
struct Plugin {
    driver: String,
    node: String,
    disks: Disks,
    registrations: mpsc::UnboundedSender<RegistrationStatus>,
}

/// Serves `driver` in one of `tasks`, and returns once the kubelet has registered it.
pub async fn start(
    kubelet: &Kubelet,
    driver: &str,
    disks: Disks,
    tasks: &mut JoinSet<()>,
) -> Result<()> {
    let (registrations, mut registration) = mpsc::unbounded_channel();
    let plugin = Plugin {
        driver: driver.into(),
        node: kubelet.name().into(),
        disks,
        registrations,
    };
    // The kubelet sends the escaped path as the authority. hyper takes escapes only before an `@`.
    let socket = kubelet.plugin_registry().join(format!("{driver}@lab"));
    tasks.spawn(grpc::serve(UnixListener::bind(socket)?, plugin));

    let status = timeout(PATIENCE, registration.recv()).await.ok().flatten();
    let status = status.with_context(|| format!("{} ignores {driver}", kubelet.name()))?;
    ensure!(status.plugin_registered, "{}", status.error);
    Ok(())
}

impl Service for Plugin {
    async fn call(&self, method: &str, request: Bytes) -> Result<Option<Vec<u8>>> {
        let (disks, node) = (&self.disks, &self.node);
        let mut reply = Vec::new();
        match method {
            // It names no endpoint, so the other calls come to this socket too.
            "/pluginregistration.Registration/GetInfo" => PluginInfo {
                r#type: "CSIPlugin".into(),
                name: self.driver.clone(),
                supported_versions: vec!["1.0.0".into()],
            }
            .encode(&mut reply)?,
            "/pluginregistration.Registration/NotifyRegistrationStatus" => {
                // Nobody waits for the registration that follows a kubelet's restart.
                _ = self.registrations.send(Message::decode(request)?);
            }
            "/csi.v1.Node/NodeGetInfo" => NodeGetInfoResponse {
                node_id: node.clone(),
            }
            .encode(&mut reply)?,
            "/csi.v1.Node/NodeGetCapabilities" => NodeGetCapabilitiesResponse {
                capabilities: vec![NodeServiceCapability {
                    rpc: Some(Rpc::STAGE_UNSTAGE_VOLUME),
                }],
            }
            .encode(&mut reply)?,
            "/csi.v1.Node/NodeStageVolume" => {
                let request = NodeStageVolumeRequest::decode(request)?;
                let staging = request.staging_target_path.as_ref();
                disks.stage(node, &request.volume_id, staging).await?;
            }
            "/csi.v1.Node/NodePublishVolume" => {
                let request = NodePublishVolumeRequest::decode(request)?;
                let (disk, target) = (&request.volume_id, request.target_path.as_ref());
                let staging = request.staging_target_path.as_ref();
                disks.publish(node, disk, staging, target).await?;
            }
            "/csi.v1.Node/NodeUnpublishVolume" => {
                let request = NodeUnpublishVolumeRequest::decode(request)?;
                let target = request.target_path.as_ref();
                disks.unpublish(node, &request.volume_id, target).await?;
            }
            "/csi.v1.Node/NodeUnstageVolume" => {
                let request = NodeUnstageVolumeRequest::decode(request)?;
                let staging = request.staging_target_path.as_ref();
                disks.unstage(node, &request.volume_id, staging).await?;
            }
            _ => return Ok(None),
        }
        Ok(Some(reply))
    }
}
