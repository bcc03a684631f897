//! The reads behind `--dry-run`.

use std::collections::{BTreeMap, BTreeSet};

use futures::{StreamExt, stream};
use holdfast_common::config::Auto;
use holdfast_common::drain::{Answer, Budget, Call, Inventory, NodeHealth, NodeLease};
use holdfast_common::k8s::ApiError;
use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use kube::api::ListParams;

use super::call::Caller;
use crate::drain::cluster::Cluster;
use crate::drain::facts;
use crate::drain::scan::scan;
use crate::objects::{Objects, of_agents};

const LOOKUPS_AT_ONCE: usize = 8;

/// The first refusal of each kind of read that the user may not make.
#[derive(Clone, Default)]
pub struct Forbidden(pub BTreeMap<&'static str, ApiError>);

impl Forbidden {
    /// `None` if the read was forbidden. `purpose` completes "cannot ...".
    fn allow<T>(
        &mut self,
        purpose: &'static str,
        read: Result<T, ApiError>,
    ) -> anyhow::Result<Option<T>> {
        match read {
            Err(error) if error.code == Some(403) => {
                self.0.entry(purpose).or_insert(error);
                Ok(None)
            }
            read => required(purpose, read).map(Some),
        }
    }
}

fn required<T>(purpose: &str, read: Result<T, ApiError>) -> anyhow::Result<T> {
    read.map_err(|error| anyhow::anyhow!("cannot {purpose}: {error}"))
}

/// What is read once for all the nodes to drain.
pub struct ClusterSurvey {
    pub other_nodes: Option<Vec<NodeHealth>>,
    pub is_installed: Option<bool>,
    forbidden: Forbidden,
}

pub struct NodeSurvey {
    pub inventory: Inventory,
    pub budgets: BTreeMap<String, Vec<Budget>>,
    pub health: NodeHealth,
    pub lease: Option<NodeLease>,
    pub forbidden: Forbidden,
}

impl ClusterSurvey {
    /// `namespace` is Holdfast's, if it is known.
    pub async fn read(
        caller: &Caller,
        drained: &BTreeSet<&str>,
        namespace: Option<&str>,
    ) -> anyhow::Result<Self> {
        let client = &caller.client;
        let mut forbidden = Forbidden::default();
        let other =
            |node: Node| (!drained.contains(&*node.name_any())).then(|| facts::health(&node));
        let nodes = scan(
            Objects::all(client),
            ListParams::default(),
            Auto::Auto,
            other,
        )
        .await;
        let other_nodes = forbidden.allow("list the other nodes", nodes)?;

        let (daemon_sets, agents) = (Objects::<DaemonSet>::new(client, namespace), of_agents());
        let found = caller.call(|| daemon_sets.list_metadata(&agents)).await;
        let found = forbidden.allow("look for Holdfast's DaemonSet", found)?;
        Ok(Self {
            other_nodes,
            is_installed: found.map(|page| !page.items.is_empty()),
            forbidden,
        })
    }

    /// Fails without the Node and its pods, since nothing could then be checked.
    pub async fn read_node(
        &self,
        caller: &Caller,
        cluster: &Cluster,
    ) -> anyhow::Result<NodeSurvey> {
        let mut forbidden = self.forbidden.clone();
        let nodes = Objects::<Node>::all(&caller.client);
        let node = caller.call(|| nodes.get(&cluster.node)).await;
        let health = facts::health(&required("read the node", node)?);
        let leases = Objects::<Lease>::namespaced(&caller.client, "kube-node-lease");
        let lease = caller.call(|| leases.get_opt(&cluster.node)).await;
        let lease = forbidden.allow("read the node's Lease", lease)?.flatten();

        let mut inventory = Inventory::default();
        let pods = caller.ask(cluster, Call::ScanPods).await;
        if let Answer::Pods(pods) = required(Call::ScanPods.purpose(), pods)? {
            inventory.replace(pods);
        }
        let namespaces: BTreeSet<_> = inventory
            .pods()
            .map(|it| it.name.namespace.clone())
            .collect();
        let lists = namespaces
            .into_iter()
            .map(|namespace| Call::ListBudgets { namespace });
        let mut answers = stream::iter(inventory.open_lookups().into_iter().chain(lists))
            .map(async |call| (caller.ask(cluster, call.clone()).await, call))
            .buffer_unordered(LOOKUPS_AT_ONCE);
        let mut budgets = BTreeMap::new();
        while let Some((answer, call)) = answers.next().await {
            match (forbidden.allow(call.purpose(), answer)?, call) {
                (Some(Answer::Budgets(list)), Call::ListBudgets { namespace }) => {
                    budgets.insert(namespace, list);
                }
                (Some(answer), call) => inventory.learn(&call, answer),
                (None, _) => {}
            }
        }
        Ok(NodeSurvey {
            inventory,
            budgets,
            health,
            lease: lease.and_then(facts::node_lease),
            forbidden,
        })
    }
}
