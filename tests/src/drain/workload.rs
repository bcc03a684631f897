//! Pods to drain, and their volumes.

use serde_json::{Value, json};

use super::kubelets::{STOP_SECONDS, UNREADY};

#[derive(Clone, Debug)]
pub enum Storage {
    None,
    /// A disk for each pod.
    Disk,
    /// One disk for all pods, with this access mode.
    Shared(&'static str),
    /// A generic ephemeral disk for each pod.
    Ephemeral,
    /// A PersistentVolume for each pod, whose spec has this source.
    Other {
        source: Value,
        attaches: bool,
    },
}

/// A StatefulSet unless it says otherwise. Its pods start on one node, and can move to a spare.
#[derive(Clone, Debug)]
pub struct Workload {
    name: &'static str,
    kind: &'static str,
    replicas: usize,
    pub(super) home: usize,
    storage: Storage,
    template: Value,
    is_ordered: bool,
    owner: Option<Value>,
}

impl Workload {
    pub fn new(name: &'static str, replicas: usize, storage: Storage) -> Self {
        let template = json!({
            "metadata": { "labels": { "app": name } },
            "spec": {
                "automountServiceAccountToken": false,
                "containers": [{ "name": "main", "image": "none" }],
            },
        });
        Self {
            name,
            kind: "StatefulSet",
            replicas,
            home: 0,
            storage,
            template,
            is_ordered: false,
            owner: None,
        }
    }

    /// `Deployment` or `ReplicaSet`, or for a single pod `DaemonSet`, `Job` or `Pod`.
    pub fn of_kind(self, kind: &'static str) -> Self {
        Self { kind, ..self }
    }

    /// A single pod, whose controller of this `api_version` and `kind` does not exist.
    pub fn owned_by(self, api_version: &str, kind: &str) -> Self {
        let owner = json!({
            "apiVersion": api_version,
            "kind": kind,
            "name": self.name,
            "uid": self.name,
            "controller": true,
        });
        Self {
            owner: Some(owner),
            ..self.of_kind("Pod")
        }
    }

    /// With `podManagementPolicy: OrderedReady`.
    pub fn ordered(mut self) -> Self {
        self.is_ordered = true;
        self
    }

    pub fn with_finalizer(mut self, finalizer: &str) -> Self {
        self.template["metadata"]["finalizers"] = json!([finalizer]);
        self
    }

    /// Starts on the pool's node of this number instead of its first.
    pub fn on_node(self, home: usize) -> Self {
        Self { home, ..self }
    }

    pub fn annotated(mut self, key: &str, value: &str) -> Self {
        self.template["metadata"]["annotations"][key] = value.into();
        self
    }

    pub fn labelled(mut self, key: &str, value: &str) -> Self {
        self.template["metadata"]["labels"][key] = value.into();
        self
    }

    /// Sets a field of the pods' spec.
    pub fn with(mut self, field: &str, value: Value) -> Self {
        self.template["spec"][field] = value;
        self
    }

    pub fn replicas(&self) -> usize {
        self.replicas
    }

    pub fn stopping_in(self, seconds: u32) -> Self {
        self.annotated(STOP_SECONDS, &seconds.to_string())
    }

    pub fn unready(self) -> Self {
        self.annotated(UNREADY, "true")
    }

    fn claims(&self) -> Vec<String> {
        let (name, ordinals) = (self.name, 0..self.replicas);
        match self.storage {
            Storage::None => Vec::new(),
            Storage::Shared(_) => vec![name.into()],
            Storage::Ephemeral => ordinals.map(|n| format!("{name}-{n}-data")).collect(),
            _ => ordinals.map(|n| format!("data-{name}-{n}")).collect(),
        }
    }

    /// The names of its PersistentVolumes that attach.
    pub(super) fn disks(&self, namespace: &str) -> Vec<String> {
        let attaches = !matches!(
            self.storage,
            Storage::Other {
                attaches: false,
                ..
            }
        );
        let claims = self.claims().into_iter().filter(|_| attaches);
        claims.map(|claim| format!("{namespace}-{claim}")).collect()
    }

    /// `nodes` are those that its pods may run on.
    pub(super) fn manifests(&self, namespace: &str, driver: &str, nodes: &[String]) -> Vec<Value> {
        let mode = match self.storage {
            Storage::Shared(mode) => mode,
            _ => "ReadWriteOnce",
        };
        let volume = |claim: String| {
            let name = format!("{namespace}-{claim}");
            let mut spec = match &self.storage {
                Storage::Other { source, .. } => source.clone(),
                _ => json!({ "csi": { "driver": driver, "volumeHandle": name } }),
            };
            spec["accessModes"] = json!([mode]);
            spec["capacity"] = json!({ "storage": "1Gi" });
            spec["claimRef"] = json!({ "namespace": namespace, "name": claim });
            json!({ "apiVersion": "v1", "kind": "PersistentVolume", "metadata": { "name": name }, "spec": spec })
        };
        let mut manifests: Vec<_> = self.claims().into_iter().map(volume).collect();

        let mut metadata = json!({ "namespace": namespace, "name": self.name });
        let claim =
            json!({ "accessModes": [mode], "resources": { "requests": { "storage": "1Gi" } } });
        let mut spec = json!({ "selector": { "matchLabels": { "app": self.name } }, "template": self.template });
        let pod = &mut spec["template"]["spec"];
        pod["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"] = json!({
            "nodeSelectorTerms": [{ "matchExpressions": [{
                "key": "kubernetes.io/hostname",
                "operator": "In",
                "values": if self.kind == "DaemonSet" { &nodes[..1] } else { nodes },
            }] }],
        });
        match self.storage {
            Storage::None => {}
            Storage::Ephemeral => {
                pod["volumes"] = json!([{ "name": "data", "ephemeral": { "volumeClaimTemplate": { "spec": claim } } }]);
            }
            Storage::Shared(_) => {
                pod["volumes"] = json!([{ "name": "data", "persistentVolumeClaim": { "claimName": self.name } }]);
                manifests.push(json!({ "apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": metadata, "spec": claim }));
            }
            _ => {
                spec["volumeClaimTemplates"] =
                    json!([{ "metadata": { "name": "data" }, "spec": claim }])
            }
        }
        let mut version = "apps/v1";
        match self.kind {
            "Pod" => {
                metadata["labels"] = self.template["metadata"]["labels"].clone();
                metadata["ownerReferences"] = json!(self.owner.as_slice());
                (version, spec) = ("v1", spec["template"]["spec"].take());
            }
            "Job" => {
                spec["template"]["spec"]["restartPolicy"] = "Never".into();
                (version, spec) = ("batch/v1", json!({ "template": spec["template"] }));
            }
            "DaemonSet" => {}
            _ => spec["replicas"] = self.replicas.into(),
        }
        if self.kind == "StatefulSet" {
            // Older versions of Kubernetes require it.
            spec["serviceName"] = json!(self.name);
        }
        if self.kind == "StatefulSet" && !self.is_ordered {
            spec["podManagementPolicy"] = "Parallel".into();
        }
        manifests.push(
            json!({ "apiVersion": version, "kind": self.kind, "metadata": metadata, "spec": spec }),
        );
        manifests
    }
}
