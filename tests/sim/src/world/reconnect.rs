//! The helper that closes the kubelet's connection, and the taint on the Node.

use holdfast_common::heartbeat::Event;

use super::World;
use super::connections::ADDRESSES;
use super::queue::Step;
use crate::journal::Entry;
use crate::millis;
use crate::scenario::Sabotage;

impl World<'_> {
    pub(super) fn reconnect_kubelet(&mut self, node: usize, dry_run: bool) {
        self.after(millis(5), Step::HelperActs(node, dry_run));
    }

    pub(super) fn helper_acts(&mut self, node: usize, dry_run: bool) {
        if self.nodes[node].agent.is_none() {
            return;
        }
        let answer = match dry_run || self.close_kubelet_connection(node) {
            true => Ok(vec![ADDRESSES[0].clone()]),
            false => Err(String::new()),
        };
        self.send_event(node, Event::KubeletReconnected(answer));
    }

    pub(super) fn set_taint(&mut self, node: usize, is_tainted: bool) {
        if std::mem::replace(&mut self.nodes[node].is_tainted, is_tainted) != is_tainted {
            self.record(node, Entry::Tainted(is_tainted));
            self.notify_node_watch(node);
        }
    }

    pub(super) fn notify_node_watch(&mut self, node: usize) {
        self.after(millis(5), Step::NodeWatchDelivers(node));
    }

    pub(super) fn node_watch_delivers(&mut self, node: usize) {
        let watch = (self.nodes[node].agent.as_ref()).and_then(|it| it.node_watch);
        if watch.is_some_and(|id| self.keeps_up(node, id)) {
            self.send_event(node, self.taint_event(node));
        }
    }

    pub(super) fn taint_event(&self, node: usize) -> Event {
        Event::TaintSeen(self.nodes[node].is_tainted && !self.is_sabotaged(Sabotage::HideTaint))
    }
}
