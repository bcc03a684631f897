//! Carries out the drain: feeds events to the state machine, and makes the calls that it asks for.

use std::sync::Arc;

use futures::future::BoxFuture;
use futures::stream::{self, BoxStream, FuturesUnordered};
use futures::{FutureExt, StreamExt};
use holdfast_common::config::Config;
use holdfast_common::drain::{Action, Answer, Call, Drain, DrainStatus, Event, PodChange};
use holdfast_common::k8s::ApiError;
use holdfast_common::time::BootId;
use k8s_openapi::api::core::v1::Node;
use tokio::sync::watch;

use super::cluster::Cluster;
use super::telemetry::{self, Telemetry};
use super::{facts, journal};
use crate::clock;
use crate::retry::within;
use crate::store::Store;

/// `/status` is rebuilt at most this often, however many replies come in.
const STATUS_INTERVAL: std::time::Duration = std::time::Duration::from_millis(100);

/// What the drain needs from the rest of the agent.
pub struct Context {
    /// Sends on the heartbeat's route. It neither retries nor sets a deadline.
    pub client: kube::Client,
    pub node_name: String,
    pub namespace: String,
    pub boot_id: BootId,
    pub config: watch::Receiver<Arc<Config>>,
    /// This node, with only the cordon's `managedFields` and no `status.images`. `None` until read.
    pub node: watch::Receiver<Option<Arc<Node>>>,
    pub store: Store,
    pub status: watch::Sender<Option<DrainStatus>>,
}

/// Answers drain requests until it is dropped.
pub async fn run(mut context: Context) {
    let cluster = Cluster::new(
        context.client.clone(),
        &context.node_name,
        &context.namespace,
    );
    let mut telemetry = Telemetry::new(context.client.clone());
    let Some(mut drain) = start(&mut context).await else {
        return;
    };
    let mut calls = FuturesUnordered::new();
    let mut pods: BoxStream<'static, PodChange> = stream::pending().boxed();
    let mut status_due = None;
    let mut event = Event::Wake;
    loop {
        let now = clock::uptime();
        for action in drain.handle(now, event) {
            match action {
                Action::Call(id, call) => {
                    let reply = perform(&context, &cluster, call);
                    calls.push(reply.map(move |result| Event::Reply(id, result)));
                }
                Action::WatchPods(true) => pods = cluster.watch_pods(),
                Action::WatchPods(false) => pods = stream::pending().boxed(),
                Action::Notice(notice) => {
                    telemetry.report(notice, context.node.borrow().as_deref())
                }
            }
        }
        // An idle drain sets no timer.
        if drain.next_wake().is_none() && calls.is_empty() {
            status_due = None;
            publish(&drain, &context);
        } else {
            status_due.get_or_insert(now + STATUS_INTERVAL);
        }
        event = loop {
            tokio::select! {
                // The config comes first: the Node's new labels may have changed it.
                biased;
                Ok(()) = context.config.changed() => {
                    break Event::Config(context.config.borrow_and_update().drain.clone());
                }
                Ok(()) = context.node.changed() => {
                    if let Some(node) = context.node.borrow_and_update().as_deref() {
                        break Event::Node(facts::node(node));
                    }
                }
                () = clock::sleep_until(status_due) => {
                    status_due = None;
                    publish(&drain, &context);
                }
                () = telemetry.send_events() => {}
                Some(reply) = calls.next() => break reply,
                Some(change) = pods.next() => break Event::Pods(change),
                () = clock::sleep_until(drain.next_wake()) => break Event::Wake,
            }
        };
    }
}

/// `None` if the agent ends before it has read its Node.
async fn start(context: &mut Context) -> Option<Drain> {
    let journal = journal::load(&context.store, &context.boot_id).await;
    let node = context.node.wait_for(Option::is_some).await.ok()?.clone()?;
    let config = context.config.borrow_and_update().drain.clone();
    let Context {
        node_name,
        namespace,
        ..
    } = &context;
    let mut drain = Drain::new(
        node_name,
        namespace,
        config,
        facts::node(&node),
        fastrand::u64(..),
    );
    if let Some(journal) = journal {
        drain.resume(journal, clock::uptime());
    }
    Some(drain)
}

fn perform(
    context: &Context,
    cluster: &Cluster,
    call: Call,
) -> BoxFuture<'static, Result<Answer, ApiError>> {
    let config = context.config.borrow().clone();
    let (cluster, store, boot_id) = (
        cluster.clone(),
        context.store.clone(),
        context.boot_id.clone(),
    );
    let deadline = call.deadline(&config.drain);
    let reply = async move {
        let Call::Save(journal) = call else {
            return cluster.perform(call, &config).await;
        };
        journal::save(&store, boot_id, journal.map(|journal| *journal)).await?;
        Ok(Answer::Done)
    };
    match deadline {
        Some(deadline) => within(deadline, reply).boxed(),
        None => reply.boxed(),
    }
}

fn publish(drain: &Drain, context: &Context) {
    let status = drain.status();
    telemetry::set_gauges(status.as_ref());
    context
        .status
        .send_if_modified(|shown| std::mem::replace(shown, status) != *shown);
}
