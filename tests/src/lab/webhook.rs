//! Stand-ins for admission webhooks. The API servers that call them are real.

use std::future::ready;
use std::time::{Duration, Instant};

use anyhow::Result;
use bytes::Bytes;
use futures::FutureExt;
use http::header::CONTENT_TYPE;
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use k8s_openapi::ByteString;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use kube::api::{EvictParams, Patch, PatchParams};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::time::sleep;

use super::wait::START_TIMEOUT;
use super::{Ca, Lab, serve, unused_address, wait_until};

impl Lab {
    /// From its return on, each update of these nodes' Leases takes `delay`, whoever makes it.
    /// The Leases must exist.
    pub async fn delay_lease_writes(&self, nodes: &[&str], delay: Duration) -> Result<()> {
        let rule = json!({
            "apiGroups": ["coordination.k8s.io"],
            "apiVersions": ["v1"],
            "resources": ["leases"],
            "operations": ["UPDATE"],
        });
        let allow_late = move |_| sleep(delay).map(|()| None);
        self.add_webhook(rule, &format!("request.name in {nodes:?}"), allow_late)
            .await?;

        let leases = Api::<Lease>::namespaced(self.client(), "kube-node-lease");
        let (dry_run, nothing) = (PatchParams::default().dry_run(), Patch::Merge(json!({})));
        wait_until("the webhook to be called", START_TIMEOUT, async || {
            let began = Instant::now();
            leases.patch(nodes[0], &dry_run, &nothing).await.is_ok() && began.elapsed() >= delay
        })
        .await
    }

    /// Counts the evictions in `namespace`. `refusal` gets the number of each, from 1, and may
    /// return a Status that refuses it.
    pub async fn review_evictions(
        &self,
        namespace: &str,
        refusal: fn(u32) -> Option<Value>,
    ) -> Result<watch::Receiver<u32>> {
        const PROBE: &str = "the webhook is in place";
        let rule = json!({
            "apiGroups": [""],
            "apiVersions": ["v1"],
            "resources": ["pods/eviction"],
            "operations": ["CREATE"],
        });
        let (count, counted) = watch::channel(0);
        let review = move |request: Value| {
            if request["dryRun"] == true {
                return ready(Some(json!({ "message": PROBE })));
            }
            count.send_modify(|count| *count += 1);
            ready(refusal(*count.borrow()))
        };
        self.add_webhook(rule, &format!("request.namespace == {namespace:?}"), review)
            .await?;

        let pods = Api::<Pod>::namespaced(self.client(), namespace);
        let mut dry_run = EvictParams::default();
        dry_run.post_options.dry_run = true;
        wait_until("the webhook to be called", START_TIMEOUT, async || {
            let refusal = pods.evict("probe", &dry_run).await.err();
            refusal.is_some_and(|why| why.to_string().contains(PROBE))
        })
        .await?;
        Ok(counted)
    }

    /// `review` gets each request that `rule` and `condition` match, and may return a Status that
    /// refuses it.
    async fn add_webhook<F: Future<Output = Option<Value>> + Send + 'static>(
        &self,
        rule: Value,
        condition: &str,
        review: impl Fn(Value) -> F + Clone + Send + Sync + 'static,
    ) -> Result<()> {
        let (address, tls) = (unused_address(), self.site.link_tls.clone());
        let listener = TcpListener::bind(address).await?;
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                let (tls, review) = (tls.clone(), review.clone());
                tokio::spawn(async move {
                    serve::https(&tls, client, |request| answer(request, review.clone())).await
                });
            }
        });
        let configuration = json!({
            "apiVersion": "admissionregistration.k8s.io/v1",
            "kind": "ValidatingWebhookConfiguration",
            "metadata": { "name": format!("lab-{}", address.port()) },
            "webhooks": [{
                "name": "webhook.lab.example",
                "admissionReviewVersions": ["v1"],
                "sideEffects": "None",
                "timeoutSeconds": 30,
                "clientConfig": {
                    "url": format!("https://{address}"),
                    "caBundle": ByteString(self.ca_pem(Ca::First).into()),
                },
                "rules": [rule],
                "matchConditions": [{ "name": "chosen", "expression": condition }],
            }],
        });
        self.apply(&configuration.to_string()).await
    }
}

async fn answer<F: Future<Output = Option<Value>>>(
    request: Request<Incoming>,
    review: impl Fn(Value) -> F,
) -> Result<Response<Full<Bytes>>> {
    let asked: Value = serde_json::from_slice(&request.into_body().collect().await?.to_bytes())?;
    let refusal = review(asked["request"].clone()).await;
    let verdict = json!({
        "apiVersion": asked["apiVersion"],
        "kind": asked["kind"],
        "response": { "uid": asked["request"]["uid"], "allowed": refusal.is_none(), "status": refusal },
    });
    let reply = Response::builder().header(CONTENT_TYPE, "application/json");
    Ok(reply.body(verdict.to_string().into())?)
}
