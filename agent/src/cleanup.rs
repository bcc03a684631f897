//! `holdfast cleanup`: removes what the agents wrote, which uninstalling leaves behind.

use std::io::{self, Write};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::bail;
use holdfast_common::drain::{CORDON_ANNOTATION, LEASE_LABEL, LeaseId, NODE_ANNOTATIONS};
use holdfast_common::heartbeat::RENEWAL_ANNOTATION;
use holdfast_common::k8s::ApiError;
use holdfast_common::text::printable;
use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::Node;
use kube::api::{DeleteParams, ListParams, ObjectMeta};
use kube::{Client, Resource};
use serde::de::DeserializeOwned;
use serde_json::json;

use crate::api::ClusterChoice;
use crate::objects::{Objects, optional};
use crate::retry::while_busy;

const PAGE_SIZE: u32 = 500;
const SILENCE_LIMIT: Duration = Duration::from_secs(30);
/// For one page or one object. It has room for the longest `Retry-After`.
const PATIENCE: Duration = Duration::from_secs(120);
const MOST_CONFLICTS: usize = 5;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Print what would be removed, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    cluster: ClusterChoice,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let mut config = args.cluster.config().await?;
    config.read_timeout = Some(SILENCE_LIMIT);
    let client = Client::try_from(config)?;
    if !args.dry_run {
        ensure_uninstalled(&client).await?;
    }
    let mut sweep = Sweep {
        client,
        dry_run: args.dry_run,
        done: 0,
        failed: 0,
    };
    sweep.nodes().await?;
    sweep.node_leases().await?;
    sweep.drain_leases().await?;
    let Sweep { done, failed, .. } = sweep;
    if failed > 0 {
        bail!("objects cleaned: {done}, failed: {failed}; it is safe to run this again");
    }
    let summary = if args.dry_run { "to clean" } else { "cleaned" };
    writeln!(io::stdout(), "Objects {summary}: {done}.")?;
    Ok(ExitCode::SUCCESS)
}

/// A running agent needs its annotations and Leases to keep its limits, and would write them again.
async fn ensure_uninstalled(client: &Client) -> anyhow::Result<()> {
    let ours = ListParams::default().labels("app.kubernetes.io/name=holdfast");
    match list(&Objects::<DaemonSet>::all(client), ours).await?.pop() {
        None => Ok(()),
        Some(found) => bail!(
            "Holdfast still runs in the namespace {}: uninstall it first",
            found.namespace.unwrap_or_default()
        ),
    }
}

struct Sweep {
    client: Client,
    dry_run: bool,
    done: usize,
    failed: usize,
}

impl Sweep {
    async fn nodes(&mut self) -> anyhow::Result<()> {
        let nodes = Objects::<Node>::all(&self.client);
        for node in list(&nodes, ListParams::default()).await? {
            let what = if has(&node, CORDON_ANNOTATION) {
                "lift the cordon, and remove the annotations"
            } else if NODE_ANNOTATIONS.iter().any(|key| has(&node, key)) {
                "remove the annotations"
            } else {
                continue;
            };
            let work = || clean_node(&nodes, name(&node));
            self.carry_out("node", &node, what, work).await?;
        }
        Ok(())
    }

    async fn node_leases(&mut self) -> anyhow::Result<()> {
        let leases = Objects::<Lease>::namespaced(&self.client, "kube-node-lease");
        let patch = json!({"metadata": {"annotations": {RENEWAL_ANNOTATION: null}}});
        for lease in list(&leases, ListParams::default()).await? {
            if has(&lease, RENEWAL_ANNOTATION) {
                let work = || leases.patch(name(&lease), &patch);
                self.carry_out("lease", &lease, "remove the annotation", work)
                    .await?;
            }
        }
        Ok(())
    }

    async fn drain_leases(&mut self) -> anyhow::Result<()> {
        let everywhere = Objects::<Lease>::all(&self.client);
        let params = DeleteParams::default();
        for lease in list(&everywhere, ListParams::default().labels(LEASE_LABEL)).await? {
            if name(&lease).parse::<LeaseId>().is_ok() {
                let namespace = lease.namespace.as_deref().unwrap_or_default();
                let leases = Objects::<Lease>::namespaced(&self.client, namespace);
                let work = || leases.delete(name(&lease), &params);
                self.carry_out("lease", &lease, "delete", work).await?;
            }
        }
        Ok(())
    }

    /// One object's failure does not keep the rest from being cleaned.
    async fn carry_out<T, F: Future<Output = Result<T, ApiError>>>(
        &mut self,
        kind: &str,
        object: &ObjectMeta,
        what: &str,
        work: impl FnMut() -> F,
    ) -> io::Result<()> {
        let namespace = object.namespace.as_ref().map(|it| format!("{it}/"));
        let mut line = format!(
            "{kind} {}{}: {what}",
            namespace.unwrap_or_default(),
            name(object)
        );
        if !self.dry_run
            && let Err(error) = optional(while_busy(PATIENCE, work).await)
        {
            self.failed += 1;
            line += &format!(": FAILED: {error}");
        } else {
            self.done += 1;
        }
        writeln!(io::stdout(), "{}", printable(&line))
    }
}

/// Applies only to the version that it read, so that it cannot lift a cordon set by another.
async fn clean_node(nodes: &Objects<Node>, name: &str) -> Result<(), ApiError> {
    let mut conflicts = 0;
    loop {
        let node = nodes.get_metadata(name).await?;
        let mut patch = json!({ "metadata": { "resourceVersion": node.resource_version } });
        for key in NODE_ANNOTATIONS {
            patch["metadata"]["annotations"][key] = json!(null);
        }
        if has(&node, CORDON_ANNOTATION) {
            patch["spec"]["unschedulable"] = json!(null);
        }
        match nodes.patch(name, &patch).await {
            Err(error) if error.is_conflict() && conflicts < MOST_CONFLICTS => {
                conflicts += 1;
            }
            ended => return ended.map(drop),
        }
    }
}

async fn list<K>(api: &Objects<K>, params: ListParams) -> anyhow::Result<Vec<ObjectMeta>>
where
    K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Send + 'static,
{
    let mut params = params.limit(PAGE_SIZE);
    let mut all = Vec::new();
    loop {
        let page = match while_busy(PATIENCE, || api.list_metadata(&params)).await {
            Ok(page) => page,
            Err(error) => bail!("cannot list {}: {error}", K::plural(&())),
        };
        all.extend(page.items.into_iter().map(|object| object.metadata));
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            return Ok(all);
        }
    }
}

fn name(object: &ObjectMeta) -> &str {
    object.name.as_deref().unwrap_or_default()
}

fn has(object: &ObjectMeta, annotation: &str) -> bool {
    let annotations = object.annotations.as_ref();
    annotations.is_some_and(|all| all.contains_key(annotation))
}
