//! Makes the cluster large. The objects go straight into etcd, which takes seconds, not minutes.

use std::time::Duration;

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Pod;
use kube::api::ListParams;
use kube::{Api, Client, Config, ResourceExt};
use serde_json::{Value, json};

use crate::lab::{Lab, wait_until};

/// Two operations each, and etcd takes 128 in a transaction.
const BATCH: usize = 50;

/// Making one loads the system's certificates, which takes longer than a call.
fn etcd_client(lab: &Lab) -> Result<Client> {
    Ok(Config::new(format!("http://{}", lab.etcd().address()).parse()?).try_into()?)
}

async fn call_etcd(etcd: &Client, method: &str, body: Value) -> Result<()> {
    let request =
        http::Request::post(format!("/v3/kv/{method}")).body(body.to_string().into_bytes())?;
    etcd.request_text(request).await?;
    Ok(())
}

fn put(key: String, object: Value) -> Value {
    let value = ByteString(object.to_string().into());
    json!({ "requestPut": { "key": ByteString(key.into()), "value": value } })
}

/// Adds `count` pods and as many VolumeAttachments, on nodes that nothing drains.
pub async fn add(lab: &Lab, count: usize) -> Result<()> {
    let etcd = etcd_client(lab)?;
    let pod_and_attachment = |number: usize| {
        let (name, node) = (format!("crowd-{number}"), format!("far-{}", number / 100));
        let pod = json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": { "namespace": "default", "name": name, "uid": format!("pod-{number}") },
            "spec": { "nodeName": node, "containers": [{ "name": "main", "image": "none" }] },
            "status": { "phase": "Running" },
        });
        let attachment = json!({
            "apiVersion": "storage.k8s.io/v1",
            "kind": "VolumeAttachment",
            "metadata": { "name": name, "uid": format!("attachment-{number}") },
            "spec": { "attacher": "far.lab.example", "nodeName": node, "source": { "persistentVolumeName": name } },
            "status": { "attached": true },
        });
        [
            put(format!("/registry/pods/default/{name}"), pod),
            put(format!("/registry/volumeattachments/{name}"), attachment),
        ]
    };
    for first in (0..count).step_by(BATCH) {
        let batch = first..count.min(first + BATCH);
        let puts: Vec<_> = batch.flat_map(pod_and_attachment).collect();
        call_etcd(&etcd, "txn", json!({ "success": puts })).await?;
    }
    wait_until_cached(lab, "default", &format!("crowd-{}", count - 1)).await
}

/// Adds `count` copies of `pod`, with its labels, controller and claims, on nodes that nothing
/// drains. Its controller must want that many more.
pub async fn add_siblings(lab: &Lab, pod: &Pod, count: usize) -> Result<()> {
    let etcd = etcd_client(lab)?;
    let namespace = pod.namespace().unwrap_or_default();
    let name = |number| format!("{}-{number}", pod.name_any());
    let sibling = |number: usize| {
        let mut copy = json!(pod);
        copy["metadata"]["name"] = name(number).into();
        copy["metadata"]["uid"] = format!("{namespace}-{number}").into();
        copy["metadata"]["resourceVersion"].take();
        copy["spec"]["nodeName"] = format!("far-{}", number / 100).into();
        put(format!("/registry/pods/{namespace}/{}", name(number)), copy)
    };
    // Each gets a revision of its own. A watch that resumes misses the rest of a shared one.
    let write = |number| call_etcd(&etcd, "txn", json!({ "success": [sibling(number)] }));
    let writes = stream::iter(0..count).map(write).buffer_unordered(8);
    writes.try_collect::<()>().await?;
    wait_until_cached(lab, &namespace, &name(count - 1)).await
}

async fn wait_until_cached(lab: &Lab, namespace: &str, pod: &str) -> Result<()> {
    let pods = Api::<Pod>::namespaced(lab.client(), namespace);
    let cached = ListParams::default()
        .fields(&format!("metadata.name={pod}"))
        .match_any();
    wait_until(
        "the API server to catch up",
        Duration::from_secs(180),
        async || {
            pods.list(&cached)
                .await
                .is_ok_and(|list| !list.items.is_empty())
        },
    )
    .await
}

/// Makes a write and compacts etcd's history up to it, as the API server does every five minutes.
pub async fn expire_page_tokens(lab: &Lab) -> Result<()> {
    let etcd = etcd_client(lab)?;
    call_etcd(
        &etcd,
        "txn",
        json!({ "success": [put("/lab/mark".into(), Value::Null)] }),
    )
    .await?;
    let revision = lab.etcd().revision().await?;
    call_etcd(&etcd, "compaction", json!({ "revision": revision })).await
}
