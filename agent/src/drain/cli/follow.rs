//! Places or withdraws a request, and waits for the agent's answer.

use std::cell::RefCell;
use std::time::Duration;

use anyhow::{Context, bail};
use futures::StreamExt;
use holdfast_common::drain::{
    DrainPhase, DrainStatus, NodeView, OPTIONS_ANNOTATION, Options, REQUEST_ANNOTATION,
};
use holdfast_common::time::Span;
use serde_json::json;
use tokio::time::{Instant, sleep_until, timeout};

use super::CALL_DEADLINE;
use super::display::Display;
use super::progress::Progress;
use crate::clock;
use crate::drain::cluster::Cluster;
use crate::drain::watcher::WatchEvent;
use crate::retry::while_busy;

const FIRST_ANSWER: Span = Span::from_secs(20);
/// A draining agent writes its status at least every two minutes.
const MAX_SILENCE: Span = Span::from_secs(300);
const WITHDRAWAL: Duration = Duration::from_secs(5);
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
    let options = (*options != Options::default()).then(|| json!(options).to_string());
    let placed = set_request(cluster, Some(&request), options.as_deref()).await?;

    let (mut node, mut pods) = (cluster.watch_node(), cluster.watch_pods());
    let mut progress = Progress::default();
    let mut give_up = Some(Instant::now() + FIRST_ANSWER.0);
    let mut last_answer = None;
    loop {
        let views = tokio::select! {
            Some(event) = node.next() => match event {
                WatchEvent::Listed(views) => views,
                WatchEvent::Changed(view) => vec![view],
                WatchEvent::Deleted(_) => bail!("the node was deleted before its drain was done"),
                WatchEvent::Interrupted(failure) => {
                    display.borrow_mut().note(&cluster.node, &format!("cannot watch the node: {failure}"));
                    continue;
                }
            },
            Some(change) = pods.next() => {
                progress.see_pods(change);
                continue;
            }
            () = sleep_until(give_up.unwrap_or_else(Instant::now)), if give_up.is_some() => break,
        };
        for view in views.iter().filter(|view| view.version >= placed.version) {
            match &view.request {
                None => bail!("somebody cancelled the request"),
                Some(other) if *other != request => bail!("request {other} took this one's place"),
                Some(_) => {}
            }
            let is_news = |status: &DrainStatus| last_answer.as_ref() != Some(status);
            let Some(status) = answer(view)
                .filter(|it| it.request == request)
                .filter(is_news)
            else {
                continue;
            };
            if wait {
                display
                    .borrow_mut()
                    .show(&cluster.node, progress.frame(&status));
            }
            match status.phase {
                DrainPhase::Done => return Ok(status.headline()),
                DrainPhase::Failed => bail!("{}", status.headline()),
                _ if !wait => return Ok(format!("the agent has taken request {request}")),
                DrainPhase::Waiting => give_up = None,
                _ => give_up = Some(Instant::now() + MAX_SILENCE.0),
            }
            last_answer = Some(status);
        }
    }
    if last_answer.is_some() {
        bail!("no news from the agent for {MAX_SILENCE}; the request stands: {ADVICE}");
    }
    // Left in place, the request would start a drain whenever an agent turned up.
    let restore = set_request(
        cluster,
        before.request.as_deref(),
        before.options.as_deref(),
    );
    let fate = match timeout(WITHDRAWAL, restore).await {
        Ok(Ok(_)) => "the request is withdrawn",
        _ => "the request could not be withdrawn, so use --cancel",
    };
    bail!("no agent answered in {FIRST_ANSWER}, and {fate}: {ADVICE}")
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
