//! A stand-in for a slow admission webhook. The API servers that call it are real.

use std::time::{Duration, Instant};

use anyhow::Result;
use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use k8s_openapi::ByteString;
use k8s_openapi::api::coordination::v1::Lease;
use kube::Api;
use kube::api::{Patch, PatchParams};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::time::sleep;

use super::wait::START_TIMEOUT;
use super::{Ca, Lab, serve, unused_address, wait_until};

impl Lab {
    /// From its return on, each update of these nodes' Leases takes `delay`, whoever makes it.
    /// The Leases must exist.
    pub async fn delay_lease_writes(&self, nodes: &[&str], delay: Duration) -> Result<()> {
        let (address, tls) = (unused_address(), self.site.link_tls.clone());
        let listener = TcpListener::bind(address).await?;
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                let tls = tls.clone();
                tokio::spawn(async move {
                    serve::https(&tls, client, |review| allow_after(delay, review)).await
                });
            }
        });
        let configuration = json!({
            "apiVersion": "admissionregistration.k8s.io/v1",
            "kind": "ValidatingWebhookConfiguration",
            "metadata": { "name": format!("slow-{}", address.port()) },
            "webhooks": [{
                "name": "slow.lab.example",
                "admissionReviewVersions": ["v1"],
                "sideEffects": "None",
                "timeoutSeconds": 30,
                "clientConfig": {
                    "url": format!("https://{address}"),
                    "caBundle": ByteString(self.ca_pem(Ca::First).into()),
                },
                "rules": [{
                    "apiGroups": ["coordination.k8s.io"],
                    "apiVersions": ["v1"],
                    "resources": ["leases"],
                    "operations": ["UPDATE"],
                }],
                "matchConditions": [{ "name": "nodes", "expression": format!("request.name in {nodes:?}") }],
            }],
        });
        self.apply(&configuration.to_string()).await?;

        let leases = Api::<Lease>::namespaced(self.client(), "kube-node-lease");
        let (dry_run, nothing) = (PatchParams::default().dry_run(), Patch::Merge(json!({})));
        wait_until("the webhook to be called", START_TIMEOUT, async || {
            let began = Instant::now();
            leases.patch(nodes[0], &dry_run, &nothing).await.is_ok() && began.elapsed() >= delay
        })
        .await
    }
}

async fn allow_after(delay: Duration, review: Request<Incoming>) -> Result<Response<Full<Bytes>>> {
    let review: Value = serde_json::from_slice(&review.into_body().collect().await?.to_bytes())?;
    sleep(delay).await;
    let verdict = json!({
        "apiVersion": review["apiVersion"],
        "kind": review["kind"],
        "response": { "uid": review["request"]["uid"], "allowed": true },
    });
    let reply = Response::builder().header(CONTENT_TYPE, "application/json");
    Ok(reply.body(verdict.to_string().into())?)
}
