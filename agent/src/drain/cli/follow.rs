//! Places or withdraws a request, and waits for the agent's answer.

use std::cell::RefCell;
use std::time::Duration;

use anyhow::{Context, bail};
use futures::StreamExt;
use futures::stream::BoxStream;
use holdfast_common::drain::{
    DrainPhase, DrainStatus, NodeView, OPTIONS_ANNOTATION, Options, PodChange, REQUEST_ANNOTATION,
};
use holdfast_common::time::Span;
use k8s_openapi::api::core::v1::Node;
use serde_json::json;
use tokio::time::{Instant, sleep_until, timeout, timeout_at};

use super::call::CALL_DEADLINE;
use super::display::Display;
use super::progress::Progress;
use super::silence::Silence;
use crate::clock;
use crate::drain::cluster::Cluster;
use crate::drain::watcher::WatchEvent;
use crate::objects::optional;
use crate::retry::while_busy;

const FIRST_ANSWER: Span = Span::from_secs(20);
const FIRST_LIST: Duration = Duration::from_secs(5);
/// How long the last report waits for the watch on the pods to catch up.
const POD_WATCH_LAG: Duration = Duration::from_secs(1);
const WITHDRAWAL: Duration = Duration::from_secs(5);
const NODE_DELETED: &str = "the node was deleted before its drain was done";
const ADVICE: &str = "check that Holdfast runs on the node, with drain.enabled: true";

async fn set_request(
    cluster: &Cluster,
    request: Option<&str>,
    options: Option<&str>,
) -> anyhow::Result<NodeView> {
    let annotations = json!({ REQUEST_ANNOTATION: request, OPTIONS_ANNOTATION: options });
    let patch = json!({ "metadata": { "annotations": annotations } });
    let patched = while_busy(CALL_DEADLINE, || cluster.patch_node(patch.clone()));
    patched.await.context("cannot annotate the node")
}

fn answer(view: &NodeView) -> Option<DrainStatus> {
    view.status
        .as_deref()
        .and_then(DrainStatus::from_annotation)
}

/// Every run makes a new request, so an old `Done` cannot pass for its own. An agent that is in the
/// middle of a drain carries on with it under the new one.
pub async fn drain(
    cluster: &Cluster,
    before: &NodeView,
    options: &Options,
    wait: bool,
    display: &RefCell<Display>,
) -> anyhow::Result<String> {
    let request = format!(
        "{}-{:06x}",
        clock::now().wall.strftime("%Y%m%dT%H%M%SZ"),
        fastrand::u32(..1 << 24)
    );
    let annotation = (*options != Options::default()).then(|| json!(options).to_string());
    let mut progress = Progress::new(options.clone());
    let mut pods = cluster.watch_pods();
    // Pods can leave within milliseconds of the request, so they are listed before it.
    if wait && let Ok(Some(listed)) = timeout(FIRST_LIST, pods.next()).await {
        progress.handle_pods(listed);
    }
    let placed = set_request(cluster, Some(&request), annotation.as_deref()).await?;
    let mut follower = Follower {
        cluster,
        display,
        request,
        placed_version: placed.version,
        timeout: options.timeout,
        node: cluster.watch_node(),
        pods,
        progress,
        latest: None,
    };
    let Ok(first) = timeout(FIRST_ANSWER.0, follower.next_status()).await else {
        let fate = withdraw(cluster, before).await;
        bail!("no agent answered in {FIRST_ANSWER}, and {fate}: {ADVICE}")
    };
    let mut status = first?;
    loop {
        if wait {
            follower.show(&status).await;
        }
        match status.phase {
            DrainPhase::Done => return Ok(status.headline()),
            DrainPhase::Failed | DrainPhase::Cancelled => bail!("{}", status.headline()),
            _ if !wait => return Ok(format!("the agent has taken request {}", status.request)),
            _ => status = follower.next_status().await?,
        }
    }
}

/// Left in place, the request would start a drain whenever an agent turned up.
async fn withdraw(cluster: &Cluster, before: &NodeView) -> &'static str {
    let (request, options) = (before.request.as_deref(), before.options.as_deref());
    match timeout(WITHDRAWAL, set_request(cluster, request, options)).await {
        Ok(Ok(_)) => "the request is withdrawn",
        _ => "the request could not be withdrawn, so use --cancel",
    }
}

/// Follows the answers to one request.
struct Follower<'a> {
    cluster: &'a Cluster,
    display: &'a RefCell<Display>,
    request: String,
    placed_version: u64,
    timeout: Option<Span>,
    node: BoxStream<'static, WatchEvent<NodeView>>,
    pods: BoxStream<'static, PodChange>,
    progress: Progress,
    latest: Option<Latest>,
}

struct Latest {
    version: u64,
    status: DrainStatus,
    silence: Silence,
}

impl Follower<'_> {
    /// Waits for the status to change. Only the wait for the first has no limit.
    async fn next_status(&mut self) -> anyhow::Result<DrainStatus> {
        loop {
            let read_at = self.latest.as_ref().and_then(|it| it.silence.next_read());
            let news = tokio::select! {
                Some(event) = self.node.next() => self.handle_event(event).await?,
                Some(change) = self.pods.next() => {
                    self.progress.handle_pods(change);
                    None
                }
                () = sleep_until(read_at.unwrap_or_else(Instant::now)), if read_at.is_some() => {
                    self.read_node().await?
                }
            };
            if let Some(status) = news {
                return Ok(status);
            }
        }
    }

    async fn handle_event(
        &mut self,
        event: WatchEvent<NodeView>,
    ) -> anyhow::Result<Option<DrainStatus>> {
        match event {
            WatchEvent::Listed(views) => match views.first() {
                Some(view) => self.handle_view(view),
                // The node is gone, or the server's cache lags.
                None => self.read_node().await,
            },
            WatchEvent::Changed(view) => self.handle_view(&view),
            WatchEvent::Deleted(_) => bail!(NODE_DELETED),
            WatchEvent::Interrupted(failure) => {
                let text = format!("cannot watch the node: {failure}");
                self.display.borrow_mut().note(&self.cluster.node, &text);
                self.read_node().await
            }
        }
    }

    /// Returns the status if it has changed.
    fn handle_view(&mut self, view: &NodeView) -> anyhow::Result<Option<DrainStatus>> {
        let latest = self.latest.as_ref();
        if view.version < latest.map_or(self.placed_version, |it| it.version) {
            return Ok(None);
        }
        match &view.request {
            None => bail!("somebody cancelled the request"),
            Some(other) if *other != self.request => bail!("request {other} took this one's place"),
            Some(_) => {}
        }
        let status = answer(view).filter(|status| {
            status.request == self.request && latest.is_none_or(|it| it.status != *status)
        });
        if let Some(status) = &status {
            self.latest = Some(Latest {
                version: view.version,
                status: status.clone(),
                silence: Silence::after(status, self.timeout, Instant::now()),
            });
        }
        Ok(status)
    }

    async fn read_node(&mut self) -> anyhow::Result<Option<DrainStatus>> {
        let sent = Instant::now();
        let read = while_busy(CALL_DEADLINE, || self.cluster.read_node()).await;
        let read = optional::<Node, _>(&self.cluster.node, read);
        if let Ok(found) = &read
            && let Some(status) = self.handle_view(found.as_ref().context(NODE_DELETED)?)?
        {
            return Ok(Some(status));
        }
        let Some(Latest {
            status, silence, ..
        }) = &mut self.latest
        else {
            return Ok(None);
        };
        if let Err(failure) = read {
            if let Some(limit) = silence.handle_failed_read(sent, Instant::now()) {
                bail!("cannot read the node for {limit}: {failure}; the request stands");
            }
        } else if let Some(limit) = silence.handle_same_status(Instant::now()) {
            bail!(
                "no news from the agent for {limit}, after \"{}\"; the request stands: {ADVICE}",
                status.headline()
            );
        }
        Ok(None)
    }

    async fn show(&mut self, status: &DrainStatus) {
        let deadline = Instant::now() + POD_WATCH_LAG;
        while status.phase.is_final()
            && self.progress.lags_behind(status)
            && let Ok(Some(change)) = timeout_at(deadline, self.pods.next()).await
        {
            self.progress.handle_pods(change);
        }
        let frame = self.progress.frame(status);
        self.display.borrow_mut().show(&self.cluster.node, frame);
    }
}

pub async fn cancel(cluster: &Cluster, before: &NodeView, wait: bool) -> anyhow::Result<String> {
    let Some(request) = &before.request else {
        return match answer(before) {
            Some(status) => bail!(
                "its drain was asked for by {}: remove that instead",
                status.request
            ),
            None => Ok("no drain is requested".into()),
        };
    };
    let withdrawn = set_request(cluster, None, None).await?;
    if !wait {
        return Ok("the request is withdrawn".into());
    }
    let mut events = cluster.watch_node();
    let answered = async {
        loop {
            let view = match events.next().await {
                Some(WatchEvent::Listed(mut views)) => views.pop(),
                Some(WatchEvent::Changed(view) | WatchEvent::Deleted(view)) => Some(view),
                _ => None,
            };
            let current = view.filter(|view| view.version >= withdrawn.version);
            if let Some(view) =
                current.filter(|view| answer(view).is_none_or(|it| it.request != *request))
            {
                return view;
            }
        }
    };
    let Ok(view) = timeout(FIRST_ANSWER.0, answered).await else {
        bail!("the request is withdrawn, but no agent answered in {FIRST_ANSWER}: {ADVICE}");
    };
    Ok(match answer(&view) {
        Some(status) => format!("Cancelled, but {} also asks for a drain", status.request),
        None if view.unschedulable => "Cancelled; the cordon is not Holdfast's, so it stays".into(),
        None => "Cancelled; the node takes pods again".into(),
    })
}
