//! The rights that the agent needs. A test holds the chart to exactly these.

use std::fmt;

use crate::config::Config;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scope<'a> {
    Cluster,
    Namespace(&'a str),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Right<'a> {
    pub scope: Scope<'a>,
    pub group: &'a str,
    /// Such as `pods` or `pods/eviction`.
    pub resource: &'a str,
    pub name: Option<&'a str>,
    pub verb: &'a str,
}

/// `namespace` is Holdfast's own. The taint is on, as by default.
pub fn needed_rights(namespace: &str, with_drain: bool) -> Vec<Right<'_>> {
    let mut config = Config::default();
    config.drain.enabled = with_drain;
    rights_for(namespace, &config)
}

pub fn rights_for<'a>(namespace: &'a str, config: &Config) -> Vec<Right<'a>> {
    let with_drain = config.drain.enabled;
    use Scope::{Cluster, Namespace};
    #[rustfmt::skip]
    let heartbeat = [
        (Namespace("kube-node-lease"), "coordination.k8s.io", "leases", None, "get list watch patch"),
        (Namespace("default"), "discovery.k8s.io", "endpointslices", Some("kubernetes"), "watch"),
        (Namespace("default"), "", "events", None, "create"),
        (Cluster, "", "nodes", None, "get watch"),
        (Cluster, "flowcontrol.apiserver.k8s.io", "flowschemas", Some("holdfast"), "get"),
    ];
    #[rustfmt::skip]
    let drain = [
        (Cluster, "", "pods", None, "get list watch"),
        (Cluster, "", "pods/eviction", None, "create"),
        (Cluster, "", "persistentvolumeclaims", None, "get"),
        (Cluster, "", "persistentvolumes", None, "get"),
        (Cluster, "storage.k8s.io", "csidrivers", None, "get"),
        (Cluster, "storage.k8s.io", "volumeattachments", None, "get list"),
        (Cluster, "policy", "poddisruptionbudgets", None, "list"),
        (Cluster, "apps", "daemonsets", None, "get"),
        (Namespace(namespace), "coordination.k8s.io", "leases", None, "list create patch delete"),
    ];
    let patch_node = (Cluster, "", "nodes", None, "patch");
    let rules = heartbeat
        .into_iter()
        .chain((with_drain || config.heartbeat.taint_covered).then_some(patch_node))
        .chain(drain.into_iter().filter(|_| with_drain));
    rules
        .flat_map(|(scope, group, resource, name, verbs)| {
            verbs.split(' ').map(move |verb| Right {
                scope,
                group,
                resource,
                name,
                verb,
            })
        })
        .collect()
}

impl fmt::Display for Right<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.verb, self.resource)?;
        match self.scope {
            Scope::Cluster => Ok(()),
            Scope::Namespace(namespace) => write!(f, " in {namespace}"),
        }
    }
}
