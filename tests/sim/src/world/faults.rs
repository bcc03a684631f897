//! Begins and ends the scenario's faults, and says which are in force.

use jiff::SignedDuration;

use super::World;
use crate::Time;
use crate::scenario::{ServerFault, Trouble};

impl World<'_> {
    pub(super) fn begin_fault(&mut self, index: usize) {
        let fault = self.scenario.faults[index];
        self.active.push((index, fault));
        let nodes = 0..self.nodes.len();
        match fault.trouble {
            Trouble::Servers(servers, ServerFault::Down) => self.reset_connections(servers),
            Trouble::BalancerForgets => self.balancer_forgot_at = Some(self.now),
            Trouble::KubeletDead | Trouble::KubeletFrozen => {
                nodes.for_each(|node| self.stop_kubelet(node));
            }
            Trouble::AgentDown { loses_store } => {
                nodes.for_each(|node| self.kill_agent(node, loses_store));
            }
            _ => {}
        }
    }

    pub(super) fn end_fault(&mut self, index: usize) {
        self.active.retain(|(active, _)| *active != index);
        let nodes = 0..self.nodes.len();
        match self.scenario.faults[index].trouble {
            Trouble::Servers(servers, server_fault) => {
                self.resume_calls(servers, server_fault);
                for node in nodes {
                    self.notify_watches(node);
                    self.notify_node_watch(node);
                }
            }
            Trouble::KubeletDead | Trouble::KubeletFrozen if self.kubelet_runs() => {
                nodes.for_each(|node| self.start_kubelet(node));
            }
            Trouble::AgentDown { .. } => nodes.for_each(|node| self.start_agent(node)),
            _ => {}
        }
    }

    pub(super) fn troubles(&self) -> impl Iterator<Item = Trouble> {
        self.active.iter().map(|(_, fault)| fault.trouble)
    }

    pub(super) fn has_trouble(&self, trouble: Trouble) -> bool {
        self.troubles().any(|active| active == trouble)
    }

    /// Each with the time at which it began.
    pub(super) fn server_faults(&self, server: usize) -> impl Iterator<Item = (Time, ServerFault)> {
        let faults = self.active.iter();
        faults.filter_map(move |(_, fault)| match fault.trouble {
            Trouble::Servers(servers, server_fault) if servers.contains(server) => {
                Some((fault.from, server_fault))
            }
            _ => None,
        })
    }

    pub(super) fn server_has(&self, server: usize, server_fault: ServerFault) -> bool {
        self.server_faults(server)
            .any(|(_, active)| active == server_fault)
    }

    pub(super) fn kubelet_runs(&self) -> bool {
        !self.troubles().any(Trouble::stops_the_kubelet)
    }

    pub(super) fn clock_offset(&self) -> SignedDuration {
        let offsets = self.troubles().filter_map(|trouble| match trouble {
            Trouble::ClockOff(offset) => Some(offset),
            _ => None,
        });
        offsets.sum()
    }
}
