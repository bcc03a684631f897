//! The chart's rights alone, for agents that a test runs as processes.

use std::time::Duration;

use anyhow::Result;
use k8s_openapi::api::core::v1::Event;
use kube::Api;
use kube::api::{ObjectMeta, PostParams};

use super::render;
use crate::lab::{Identity, Lab, wait_until};

/// Applies the chart's RBAC, admission policies and flow control for the ServiceAccount `holdfast`
/// in `namespace`, and waits until each API server enforces them.
pub async fn grant_shipped_rights(lab: &Lab, namespace: &str) -> Result<()> {
    grant_shipped_rights_with(lab, namespace, &[]).await
}

/// As [`grant_shipped_rights`], with arguments for helm such as `--set=drain.enabled=false`.
pub async fn grant_shipped_rights_with(lab: &Lab, namespace: &str, values: &[&str]) -> Result<()> {
    let of_no_node = Identity::new(namespace, "holdfast");
    // This makes the namespace.
    lab.token(&of_no_node).await?;
    let templates = [
        "--show-only=templates/rbac.yaml",
        "--show-only=templates/flow-control.yaml",
        "--show-only=templates/policy.yaml",
    ];
    lab.apply(&render(namespace, &[&templates, values].concat())?)
        .await?;

    // The policy on Events is applied last, so the others are in force when it is.
    let event = Event {
        metadata: ObjectMeta {
            name: Some("probe".into()),
            ..ObjectMeta::default()
        },
        ..Event::default()
    };
    let dry_run = PostParams {
        dry_run: true,
        ..PostParams::default()
    };
    for server in lab.servers() {
        let kubeconfig = lab.kubeconfig(&of_no_node, server.address()).await?;
        let events = Api::<Event>::namespaced(kubeconfig.client().await?, "default");
        let is_enforced = async || {
            let refusal = events.create(&dry_run, &event).await.err();
            refusal.is_some_and(|why| why.to_string().contains("the token names no node"))
        };
        wait_until("the policies", Duration::from_secs(90), is_enforced).await?;
    }
    Ok(())
}
