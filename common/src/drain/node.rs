//! The agent's own Node: where requests arrive, and where the cordon and the answer go.

use std::time::Duration;

use super::agenda::{Agenda, Errand};
use super::call::{Answer, Call};
use crate::time::Uptime;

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
/// A watch that only lags has caught up with a patch after this long.
const WATCH_LAG: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct NodeView {
    /// The `resourceVersion`.
    pub version: u64,
    pub unschedulable: bool,
    /// It has [`CORDON_ANNOTATION`].
    pub own_cordon: bool,
    /// By `managedFields`, whoever set `spec.unschedulable` did not set [`CORDON_ANNOTATION`].
    pub foreign_cordon: bool,
    /// The `timeAdded` of [`CORDON_TAINT`].
    pub cordoned_at: Option<jiff::Timestamp>,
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
    /// Remove the mark, and leave the cordon: somebody else has set it since.
    Disown,
}

/// The watch has shown a version below that of the latest patch. Either it lags, or etcd was
/// restored from a backup. The reply to a patch comes from etcd, and so tells which.
#[derive(Clone, Copy, PartialEq)]
enum OlderView {
    Seen,
    CheckAt(Uptime),
    Checking,
}

/// The newest view of the Node, and the patches that bring it to the wanted state.
#[derive(Default)]
pub struct OwnNode {
    pub view: NodeView,
    /// The watch can lag behind the reply to a patch.
    patched_version: u64,
    /// The version to which the latest patch was to apply.
    sent_version: u64,
    older_view: Option<OlderView>,
    errand: Errand,
}

impl OwnNode {
    /// Returns whether the view changed.
    pub fn observe(&mut self, view: NodeView) -> bool {
        let is_news = view.version >= self.patched_version;
        if is_news {
            self.view = view;
            self.older_view = None;
        } else if !matches!(self.older_view, Some(OlderView::CheckAt(_))) {
            self.older_view = Some(OlderView::Seen);
        }
        is_news
    }

    /// Returns whether the view changed.
    pub fn collect(&mut self, agenda: &mut Agenda) -> bool {
        let Some(Ok(Answer::Node(view))) = self.errand.reply(agenda) else {
            return false;
        };
        self.errand.rest(agenda, BETWEEN_PATCHES);
        self.older_view.take_if(|it| *it == OlderView::Checking);
        let was_restored = view.version < self.sent_version;
        let is_news = was_restored || view.version >= self.view.version;
        if is_news {
            self.view = view;
        }
        self.patched_version = self.view.version;
        is_news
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
        if self.older_view == Some(OlderView::Seen) {
            self.older_view = Some(OlderView::CheckAt(agenda.now + WATCH_LAG));
        }
        let must_check = self.older_view.is_some_and(|older| match older {
            OlderView::CheckAt(time) => agenda.due(time),
            _ => true,
        });
        if (!as_wanted || must_check) && self.errand.is_free(agenda) {
            let patch = NodePatch {
                version,
                cordon,
                status: status.map(str::to_owned),
            };
            self.errand.send(agenda, Call::PatchNode(patch));
            self.sent_version = version;
            self.older_view = self.older_view.and(Some(OlderView::Checking));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::drain::Action;

    const STATUS: Option<&str> = Some("done");

    fn view(version: u64) -> NodeView {
        NodeView {
            version,
            status: STATUS.map(String::from),
            ..NodeView::default()
        }
    }

    /// Answers a patch with version `in_etcd`. Returns whether one was sent.
    fn step(node: &mut OwnNode, agenda: &mut Agenda, second: u64, in_etcd: u64) -> bool {
        agenda.begin_step(Uptime::ZERO + Duration::from_secs(second));
        node.pursue(agenda, None, STATUS);
        let Some(Action::Call(id, _)) = agenda.actions.pop() else {
            return false;
        };
        agenda.deliver(id, Ok(Answer::Node(view(in_etcd))));
        node.collect(agenda);
        true
    }

    /// The node was patched to version 900, and then its watch showed version 40.
    fn after_an_older_view() -> (OwnNode, Agenda) {
        let (mut node, mut agenda) = (OwnNode::default(), Agenda::new(1));
        assert!(step(&mut node, &mut agenda, 0, 900));
        assert!(!node.observe(view(40)));
        assert!(!step(&mut node, &mut agenda, 1, 900));
        assert_eq!(agenda.wake, Some(agenda.now + WATCH_LAG));
        (node, agenda)
    }

    #[test]
    fn after_an_etcd_restore_the_lower_versions_count() {
        let (mut node, mut agenda) = after_an_older_view();
        assert!(step(&mut node, &mut agenda, 3, 40));
        assert_eq!(node.view.version, 40);
        assert!(node.observe(view(41)));
        assert!(!step(&mut node, &mut agenda, 9, 41));
    }

    #[test]
    fn a_watch_that_stays_behind_costs_one_call_and_is_not_believed() {
        let (mut node, mut agenda) = after_an_older_view();
        assert!(step(&mut node, &mut agenda, 3, 900));
        assert!(!step(&mut node, &mut agenda, 9, 900));
        assert_eq!(node.view.version, 900);
    }

    #[test]
    fn a_watch_that_catches_up_costs_no_call() {
        let (mut node, mut agenda) = after_an_older_view();
        assert!(node.observe(view(900)));
        assert!(!step(&mut node, &mut agenda, 9, 900));
    }
}
