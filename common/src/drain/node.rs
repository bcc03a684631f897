//! The agent's own Node: where requests arrive, and where the cordon and the answer go.

use std::time::Duration;

use super::agenda::{Agenda, Errand};
use super::call::{Answer, Call};

/// Asks for a drain. Its value identifies the request.
pub const REQUEST_ANNOTATION: &str = "holdfast/drain";
/// The request's [`super::Options`], as JSON.
pub const OPTIONS_ANNOTATION: &str = "holdfast/drain-options";
/// The agent's answer: an abridged [`super::DrainStatus`], as JSON.
pub const STATUS_ANNOTATION: &str = "holdfast/drain-status";
/// Present while the node's cordon is Holdfast's own.
pub const CORDON_ANNOTATION: &str = "holdfast/cordon";
/// Every annotation that a drain puts on a Node.
pub const NODE_ANNOTATIONS: [&str; 4] = [
    REQUEST_ANNOTATION,
    OPTIONS_ANNOTATION,
    STATUS_ANNOTATION,
    CORDON_ANNOTATION,
];
/// The taint that Kubernetes puts on a cordoned node.
pub const CORDON_TAINT: &str = "node.kubernetes.io/unschedulable";

/// Keeps two writers that disagree from patching in a tight loop.
const BETWEEN_PATCHES: Duration = Duration::from_millis(100);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct NodeView {
    /// The `resourceVersion`.
    pub version: u64,
    pub unschedulable: bool,
    pub own_cordon: bool,
    /// The keys of its taints.
    pub taints: Vec<String>,
    pub request: Option<String>,
    pub options: Option<String>,
    pub status: Option<String>,
}

/// Applies only to `version`, so that it cannot claim another's cordon, or land late.
#[derive(Clone, Debug, PartialEq)]
pub struct NodePatch {
    pub version: u64,
    pub cordon: Option<CordonChange>,
    /// `None` removes the annotation.
    pub status: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CordonChange {
    /// Cordon the node, and mark the cordon as Holdfast's.
    Set,
    /// Uncordon the node, and remove the mark.
    Lift,
}

/// The newest view of the Node, and the patches that bring it to the wanted state.
#[derive(Default)]
pub struct OwnNode {
    pub view: NodeView,
    /// The watch can lag behind the reply to a patch.
    patched_version: u64,
    errand: Errand,
}

impl OwnNode {
    /// Returns whether the view changed.
    pub fn observe(&mut self, view: NodeView) -> bool {
        let is_news = view.version >= self.patched_version;
        if is_news {
            self.view = view;
        }
        is_news
    }

    /// Returns whether the view changed.
    pub fn collect(&mut self, agenda: &mut Agenda) -> bool {
        let Some(Ok(Answer::Node(view))) = self.errand.reply(agenda) else {
            return false;
        };
        self.errand.rest(agenda, BETWEEN_PATCHES);
        self.patched_version = view.version.max(self.view.version);
        self.observe(view)
    }

    /// `cordon` is `None` to leave the cordon as it is.
    pub fn pursue(
        &mut self,
        agenda: &mut Agenda,
        cordon: Option<CordonChange>,
        status: Option<&str>,
    ) {
        let NodeView {
            version,
            unschedulable,
            own_cordon,
            ..
        } = self.view;
        let cordon = match cordon {
            Some(CordonChange::Set) if !unschedulable => cordon,
            Some(CordonChange::Lift) if own_cordon => cordon,
            // A mark that outlived its cordon would claim the next one that somebody sets.
            _ => (own_cordon && !unschedulable).then_some(CordonChange::Lift),
        };
        let as_wanted = cordon.is_none() && self.view.status.as_deref() == status;
        if !as_wanted && self.errand.is_free(agenda) {
            let patch = NodePatch {
                version,
                cordon,
                status: status.map(str::to_owned),
            };
            self.errand.send(agenda, Call::PatchNode(patch));
        }
    }
}
