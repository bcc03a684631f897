//! Places, joins and withdraws the request on a Node.

use std::time::Duration;

use anyhow::{Context, bail};
use holdfast_common::drain::{NodeView, OPTIONS_ANNOTATION, Options, REQUEST_ANNOTATION};
use holdfast_common::k8s::ApiError;
use holdfast_common::time::Span;
use serde_json::{Value, json};
use tokio::time::timeout;

use super::call::Caller;
use super::nodes::NodeEvents;
use crate::clock;
use crate::drain::cluster::Cluster;
use crate::drain::watcher::WatchEvent;
use crate::retry::while_busy;

pub const FIRST_ANSWER: Span = Span::from_secs(20);
pub const ADVICE: &str = "check that Holdfast runs on the node, with drain.enabled: true";
const WITHDRAWAL: Duration = Duration::from_secs(5);
const MAX_CONFLICTS: usize = 10;

/// A request that the Node holds.
pub struct Standing {
    pub id: String,
    pub view: NodeView,
    /// The Node before this run placed the request. `None` if another did.
    pub replaced: Option<NodeView>,
}

fn patch(request: Option<&str>, options: Option<&str>) -> Value {
    let annotations = json!({ REQUEST_ANNOTATION: request, OPTIONS_ANNOTATION: options });
    json!({ "metadata": { "annotations": annotations } })
}

fn only_for(view: &NodeView, mut patch: Value) -> Value {
    patch["metadata"]["resourceVersion"] = view.version.to_string().into();
    patch
}

/// A new id, and the patch that asks for a drain under it.
pub fn draft(options: &Options) -> (String, Value) {
    let time = clock::now().wall.strftime("%Y%m%dT%H%M%SZ");
    let id = format!("{time}-{:06x}", fastrand::u32(..1 << 24));
    let options = (*options != Options::default()).then(|| json!(options).to_string());
    let patch = patch(Some(&id), options.as_deref());
    (id, patch)
}

/// A request that has ended is never joined, so an old `Done` cannot pass for this run's. An agent
/// that is in the middle of a drain carries on with it under a new request.
///
/// `may_join` is asked about the options of a request that could be joined.
pub async fn place(
    caller: &Caller,
    cluster: &Cluster,
    mut view: NodeView,
    options: &Options,
    may_join: impl Fn(&Options) -> bool,
) -> anyhow::Result<Standing> {
    let (id, patch) = draft(options);
    for _ in 0..MAX_CONFLICTS {
        let joinable = view.request_to_join(options).map(String::from);
        if let Some(id) = joinable.filter(|_| view.requested_options().iter().all(&may_join)) {
            let replaced = None;
            return Ok(Standing { id, view, replaced });
        }
        // Of two commands that start together, the second gets a conflict, and joins the first.
        let patched = caller.call(|| cluster.patch_node(only_for(&view, patch.clone())));
        let latest = match patched.await {
            Ok(latest) => latest,
            Err(error) if error.is_conflict() => {
                let read = caller.call(|| cluster.read_node()).await;
                read.context("cannot read the node")?
            }
            Err(error) if error.code.is_some_and(|code| code < 500) => {
                bail!("cannot annotate the node: {error}")
            }
            // The write may have landed.
            Err(error) => {
                let fate = withdraw(caller, cluster, &id, &view).await;
                bail!("cannot annotate the node: {error}; {fate}")
            }
        };
        if latest.request.as_ref() == Some(&id) {
            let (view, replaced) = (latest, Some(view));
            return Ok(Standing { id, view, replaced });
        }
        view = latest;
    }
    bail!("cannot annotate the node: it changed during each of {MAX_CONFLICTS} tries")
}

/// Left in place, the request `id` would start a drain whenever an agent turned up.
pub async fn withdraw(
    caller: &Caller,
    cluster: &Cluster,
    id: &str,
    before: &NodeView,
) -> &'static str {
    let restore = patch(before.request.as_deref(), before.options.as_deref());
    let attempts = async || -> Result<(), ApiError> {
        loop {
            let view = cluster.read_node().await?;
            if view.request.as_deref() != Some(id) {
                return Ok(());
            }
            match cluster.patch_node(only_for(&view, restore.clone())).await {
                Err(error) if error.is_conflict() => {}
                ended => return ended.map(drop),
            }
        }
    };
    match caller.in_turn(while_busy(WITHDRAWAL, attempts)).await {
        Ok(()) => "the request is withdrawn",
        Err(_) => "the request could not be withdrawn, so use --cancel",
    }
}

/// Waits for the agent's answer if it is given the `events`.
pub async fn cancel(
    caller: &Caller,
    cluster: &Cluster,
    before: &NodeView,
    events: Option<NodeEvents>,
) -> anyhow::Result<String> {
    let Some(request) = &before.request else {
        return match before.drain_status() {
            Some(status) => bail!(
                "its drain was asked for by {}: remove that instead",
                status.request
            ),
            None => Ok("no drain is requested".into()),
        };
    };
    let withdrawn = caller.call(|| cluster.patch_node(patch(None, None))).await;
    let withdrawn = withdrawn.context("cannot annotate the node")?;
    let Some(mut events) = events else {
        return Ok("the request is withdrawn".into());
    };
    let answered = async {
        loop {
            let view = match events.recv().await? {
                WatchEvent::Listed(mut views) => views.pop(),
                WatchEvent::Changed(view) | WatchEvent::Deleted(view) => Some(view),
                WatchEvent::Interrupted(_) => None,
            };
            let current = view.filter(|view| view.version >= withdrawn.version);
            if let Some(view) =
                current.filter(|view| view.drain_status().is_none_or(|it| it.request != *request))
            {
                return Some(view);
            }
        }
    };
    let Ok(Some(view)) = timeout(FIRST_ANSWER.0, answered).await else {
        bail!("the request is withdrawn, but no agent answered in {FIRST_ANSWER}: {ADVICE}");
    };
    Ok(match view.drain_status() {
        Some(status) => format!("Cancelled, but {} also asks for a drain", status.request),
        None if view.unschedulable => "Cancelled; the cordon is not Holdfast's, so it stays".into(),
        None => "Cancelled; the node takes pods again".into(),
    })
}
