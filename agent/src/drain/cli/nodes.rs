//! Finds the command's nodes, and follows them over a bounded number of watches.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;

use anyhow::{anyhow, ensure};
use futures::{StreamExt, TryStreamExt, future, stream};
use holdfast_common::drain::{NodeView, Selector};
use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use kube::api::ListParams;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use super::call::{CALLS_AT_ONCE, Caller};
use super::display::Display;
use crate::drain::facts;
use crate::drain::watcher::{WatchEvent, watcher};
use crate::objects::Objects;

/// Up to this many nodes get a watch each. More share one, which carries all Nodes of the cluster.
pub const FEW: usize = 8;

pub type Nodes = BTreeMap<String, NodeView>;
/// What a watch on one node alone would yield.
pub type NodeEvents = UnboundedReceiver<WatchEvent<NodeView>>;

fn reduce(node: Node) -> (String, NodeView) {
    (node.name_any(), facts::node(&node))
}

/// A misspelt name must stop the command before it has drained the other nodes.
pub async fn named(caller: &Caller, names: &[String]) -> anyhow::Result<Nodes> {
    let nodes = Objects::<Node>::all(&caller.client);
    let read = async |name: &String| {
        let node = caller.call(|| nodes.get(name)).await;
        (node.map(reduce)).map_err(|error| anyhow!("cannot read node {name}: {error}"))
    };
    let reads = stream::iter(BTreeSet::from_iter(names)).map(read);
    reads.buffered(CALLS_AT_ONCE).try_collect().await
}

pub async fn selected(
    caller: &Caller,
    selector: &Selector,
    chunk_size: u32,
) -> anyhow::Result<Nodes> {
    let nodes = Objects::<Node>::all(&caller.client);
    let mut params = ListParams::default().labels(&selector.to_string());
    params.limit = (chunk_size > 0).then_some(chunk_size);
    let mut found = Nodes::new();
    loop {
        let page = caller.call(|| nodes.list(&params, |node| Some(reduce(node))));
        let page = (page.await).map_err(|error| anyhow!("cannot list the nodes: {error}"))?;
        found.extend(page.items);
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            ensure!(!found.is_empty(), "no node matches {selector}");
            return Ok(found);
        }
    }
}

/// Hands each node its events.
#[derive(Default)]
pub struct Feed(BTreeMap<String, UnboundedSender<WatchEvent<NodeView>>>);

impl Feed {
    pub fn subscribe(&mut self, node: &str) -> NodeEvents {
        let (sender, events) = unbounded_channel();
        self.0.insert(node.into(), sender);
        events
    }

    pub async fn run(&self, caller: &Caller, display: &RefCell<Display>) -> Infallible {
        let scopes = match self.0.len() {
            ..=FEW => self.0.keys().map(Some).collect(),
            _ => vec![None],
        };
        let watches = scopes.into_iter().map(|only| {
            let fields = only.map(|name| format!("metadata.name={name}"));
            let events = watcher(
                Objects::all(&caller.client),
                fields.unwrap_or_default(),
                reduce,
            );
            events.map(move |event| (only, event))
        });
        let mut events = stream::select_all(watches);
        while let Some((only, event)) = events.next().await {
            if let WatchEvent::Interrupted(failure) = &event {
                let (label, what) = only.map_or(("all nodes", "them"), |name| (name, "the node"));
                (display.borrow_mut()).note(label, &format!("cannot watch {what}: {failure}"));
            }
            self.hand_out(only, event);
        }
        future::pending().await
    }

    /// `only` is the one node that the watch covers, if it does not cover all.
    fn hand_out(&self, only: Option<&String>, event: WatchEvent<(String, NodeView)>) {
        let covered = (self.0.keys()).filter(|name| only.is_none_or(|only| only == *name));
        // A node that has come to its end no longer listens.
        let send = |name: &str, event| _ = self.0.get(name).map(|node| node.send(event));
        match event {
            WatchEvent::Changed((name, view)) => send(&name, WatchEvent::Changed(view)),
            WatchEvent::Deleted((name, view)) => send(&name, WatchEvent::Deleted(view)),
            WatchEvent::Listed(nodes) => {
                let mut nodes = Nodes::from_iter(nodes);
                for name in covered {
                    send(name, WatchEvent::Listed(Vec::from_iter(nodes.remove(name))));
                }
            }
            WatchEvent::Interrupted(failure) => {
                covered.for_each(|name| send(name, WatchEvent::Interrupted(failure.clone())));
            }
        }
    }
}
