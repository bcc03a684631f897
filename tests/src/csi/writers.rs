//! A StatefulSet whose pods write to their disks.

use serde_json::{Value, json};

use crate::lab::BUSYBOX_IMAGE;

/// Prints what is on the disk, and then adds a line each second, and a last one as it stops.
const SCRIPT: &str = r#"
    busybox touch /data/journal
    busybox cat /data/journal
    trap 'echo "$POD_UID stopped" >>/data/journal; exit' TERM
    count=0
    while true; do
        echo "$POD_UID $count" >>/data/journal
        count=$((count + 1))
        busybox sleep 1 & wait
    done"#;

/// It is in the namespace `default`. Each pod's disk and PersistentVolume have the pod's name.
#[derive(Clone, Debug)]
pub struct Writers {
    pub name: String,
    pub replicas: usize,
    pub driver: String,
}

impl Writers {
    pub fn pods(&self) -> impl Iterator<Item = String> {
        (0..self.replicas).map(|ordinal| format!("{}-{ordinal}", self.name))
    }

    /// All that the pod with this UID has written, if that is `lines` lines and it has stopped.
    pub fn journal(uid: &str, lines: usize) -> String {
        let counts = (0..lines.saturating_sub(1)).map(|count| format!("{uid} {count}\n"));
        counts.chain([format!("{uid} stopped\n")]).collect()
    }

    pub(super) fn manifests(&self) -> Value {
        let (modes, size) = (json!(["ReadWriteOnce"]), json!({ "storage": "1Gi" }));
        let volumes = self.pods().map(|pod| {
            json!({
                "apiVersion": "v1", "kind": "PersistentVolume", "metadata": { "name": pod },
                "spec": {
                    "accessModes": modes, "capacity": size,
                    "claimRef": { "namespace": "default", "name": format!("data-{pod}") },
                    "csi": { "driver": self.driver, "volumeHandle": pod },
                },
            })
        });
        let labels = json!({ "app": self.name });
        let pod = json!({
            "hostNetwork": true,
            "automountServiceAccountToken": false,
            "containers": [{
                "name": "main", "image": BUSYBOX_IMAGE, "command": ["busybox", "sh", "-c", SCRIPT],
                "env": [{ "name": "POD_UID", "valueFrom": { "fieldRef": { "fieldPath": "metadata.uid" } } }],
                "volumeMounts": [{ "name": "data", "mountPath": "/data" }],
            }],
        });
        let set = json!({
            "apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": { "name": self.name },
            "spec": {
                "replicas": self.replicas,
                "serviceName": self.name,
                "podManagementPolicy": "Parallel",
                "selector": { "matchLabels": labels },
                "template": { "metadata": { "labels": labels }, "spec": pod },
                "volumeClaimTemplates": [{
                    "metadata": { "name": "data" },
                    "spec": { "accessModes": modes, "resources": { "requests": size } },
                }],
            },
        });
        let items: Vec<_> = volumes.chain([set]).collect();
        json!({ "apiVersion": "v1", "kind": "List", "items": items })
    }
}
