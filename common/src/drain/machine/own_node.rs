//! Keeps the newest view of the agent's Node, and patches the cordon and the status into it.

use std::time::Duration;

use crate::drain::api::{CordonChange, NodePatch, NodeView};
use crate::drain::calls::{Context, RetryingCall};
use crate::drain::protocol::{Answer, Call};
use crate::time::Uptime;

/// Keeps two writers that disagree from patching in a tight loop.
const BETWEEN_PATCHES: Duration = Duration::from_millis(100);
/// A watch that only lags has caught up with a patch after this long.
const WATCH_LAG: Duration = Duration::from_secs(2);

/// The watch has shown a version below that of the latest patch. Either it lags, or etcd was
/// restored from a backup. The reply to a patch comes from etcd, and so tells which.
#[derive(Clone, Copy, PartialEq)]
enum OlderView {
    Seen,
    CheckAt(Uptime),
    Checking,
}

/// What the Node should look like.
#[derive(Clone, Copy, Default)]
pub struct WantedNode<'a> {
    /// `None` leaves the cordon as it is.
    pub cordon: Option<CordonChange>,
    pub status: Option<&'a str>,
    /// Remove the request, once the status says why.
    pub withdraw_request: bool,
}

#[derive(Default)]
pub struct OwnNode {
    pub view: NodeView,
    /// The watch can lag behind the reply to a patch.
    patched_version: u64,
    /// The version to which the latest patch was to apply.
    sent_version: u64,
    older_view: Option<OlderView>,
    patch: RetryingCall,
}

impl OwnNode {
    /// Takes a view from the watch. Returns whether it is believed.
    pub fn handle_view(&mut self, view: NodeView) -> bool {
        let is_current = view.version >= self.patched_version;
        if is_current {
            self.view = view;
            self.older_view = None;
        } else if !matches!(self.older_view, Some(OlderView::CheckAt(_))) {
            self.older_view = Some(OlderView::Seen);
        }
        is_current
    }

    /// Returns whether the reply to a patch brought a new view.
    pub fn handle_reply(&mut self, context: &mut Context) -> bool {
        let Some(Ok(Answer::Node(view))) = self.patch.handle_reply(context) else {
            return false;
        };
        self.patch.delay(context, BETWEEN_PATCHES);
        self.older_view.take_if(|it| *it == OlderView::Checking);
        let was_restored = view.version < self.sent_version;
        let is_current = was_restored || view.version >= self.view.version;
        if is_current {
            self.view = view;
        }
        self.patched_version = self.view.version;
        is_current
    }

    /// Sends a patch if the Node is not as `wanted`.
    pub fn reconcile(&mut self, context: &mut Context, wanted: WantedNode<'_>) {
        if self.older_view == Some(OlderView::Seen) {
            self.older_view = Some(OlderView::CheckAt(context.now() + WATCH_LAG));
        }
        let must_check = self.older_view.is_some_and(|older| match older {
            OlderView::CheckAt(time) => context.wait_until(time),
            _ => true,
        });
        let version = self.view.version;
        let cordon = self.cordon_change(wanted.cordon);
        let call = if cordon.is_some() || self.view.status.as_deref() != wanted.status || must_check
        {
            Call::PatchNode(NodePatch {
                version,
                cordon,
                status: wanted.status.map(str::to_owned),
            })
        } else if wanted.withdraw_request && self.view.request.is_some() {
            Call::WithdrawRequest { version }
        } else {
            return;
        };
        if self.patch.try_send_urgent(context, || call) {
            self.sent_version = version;
            self.older_view = self.older_view.and(Some(OlderView::Checking));
        }
    }

    fn cordon_change(&self, wanted: Option<CordonChange>) -> Option<CordonChange> {
        let view = &self.view;
        match wanted {
            Some(CordonChange::Set) if !view.unschedulable => wanted,
            _ if !view.own_cordon => None,
            // A mark that outlived its cordon would claim the next one that somebody sets.
            _ if !view.unschedulable => Some(CordonChange::Lift),
            _ if view.foreign_cordon => Some(CordonChange::Disown),
            _ => wanted.filter(|wanted| *wanted == CordonChange::Lift),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::drain::protocol::Action;

    const STATUS: Option<&str> = Some("done");

    fn view(version: u64) -> NodeView {
        NodeView {
            version,
            status: STATUS.map(String::from),
            ..NodeView::default()
        }
    }

    /// Answers a patch with version `in_etcd`. Returns whether one was sent.
    fn step(node: &mut OwnNode, context: &mut Context, second: u64, in_etcd: u64) -> bool {
        context.begin_step(Uptime::ZERO + Duration::from_secs(second));
        let status = STATUS;
        node.reconcile(
            context,
            WantedNode {
                status,
                ..WantedNode::default()
            },
        );
        let Some(Action::Call(id, _)) = context.take_actions().pop() else {
            return false;
        };
        context.handle_reply(id, Ok(Answer::Node(view(in_etcd))));
        node.handle_reply(context);
        true
    }

    /// The node was patched to version 900, and then its watch showed version 40.
    fn after_an_older_view() -> (OwnNode, Context) {
        let (mut node, mut context) = (
            OwnNode::default(),
            Context::new("node", Default::default(), 1),
        );
        assert!(step(&mut node, &mut context, 0, 900));
        assert!(!node.handle_view(view(40)));
        assert!(!step(&mut node, &mut context, 1, 900));
        assert_eq!(context.next_wake(), Some(context.now() + WATCH_LAG));
        (node, context)
    }

    #[test]
    fn after_an_etcd_restore_the_lower_versions_count() {
        let (mut node, mut context) = after_an_older_view();
        assert!(step(&mut node, &mut context, 3, 40));
        assert_eq!(node.view.version, 40);
        assert!(node.handle_view(view(41)));
        assert!(!step(&mut node, &mut context, 9, 41));
    }

    #[test]
    fn a_watch_that_stays_behind_costs_one_call_and_is_not_believed() {
        let (mut node, mut context) = after_an_older_view();
        assert!(step(&mut node, &mut context, 3, 900));
        assert!(!step(&mut node, &mut context, 9, 900));
        assert_eq!(node.view.version, 900);
    }

    #[test]
    fn a_watch_that_catches_up_costs_no_call() {
        let (mut node, mut context) = after_an_older_view();
        assert!(node.handle_view(view(900)));
        assert!(!step(&mut node, &mut context, 9, 900));
    }
}
