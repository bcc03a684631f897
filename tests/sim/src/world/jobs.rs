//! What each of the agent's jobs costs a server, and what it brings back.

use holdfast_common::client::{ConnectionId, Job};
use holdfast_common::heartbeat::{Cluster, Event};

use super::World;
use super::connections::{ADDRESSES, Purpose};
use super::network::{MAX_TIMEOUT, Operation};
use crate::journal::Entry;
use crate::scenario::Sabotage;

impl World<'_> {
    pub(super) fn start_job(&mut self, node: usize, job: Job) {
        self.stop_job(node, job);
        let operation = match job {
            Job::WatchNode | Job::WatchServers => Operation::Watch,
            Job::ReadNode | Job::CountNodes | Job::ReadVersion => Operation::Read,
            Job::PostEvent | Job::PostCovered => Operation::Post,
            Job::Taint | Job::Untaint => Operation::Taint(job == Job::Taint),
        };
        let route = self.agent(node).machine.route();
        let id = route.expect("a job starts on a route").connection;
        self.send(node, id, Purpose::Job(job), operation, MAX_TIMEOUT);
    }

    pub(super) fn stop_job(&mut self, node: usize, job: Job) {
        (self.agent(node).node_watch).take_if(|_| job == Job::WatchNode);
        self.cancel(node, |_, purpose| purpose == Purpose::Job(job));
    }

    pub(super) fn job_answered(&mut self, node: usize, job: Job, on: ConnectionId) {
        if job == Job::WatchNode {
            self.agent(node).node_watch = Some(on);
        }
        let is_hidden = self.is_sabotaged(Sabotage::HideClusterSize);
        let event = match job {
            Job::WatchServers => Some(Event::Discovered(
                ADDRESSES[1..=self.servers.len()].to_vec(),
            )),
            Job::ReadVersion => Some(Event::Surveyed(Cluster {
                minor_version: Some(self.scenario.minor_version),
                nodes: None,
            })),
            Job::CountNodes => Some(Event::Surveyed(Cluster {
                minor_version: None,
                nodes: Some(if is_hidden {
                    1
                } else {
                    self.scenario.cluster_size
                }),
            })),
            Job::WatchNode | Job::ReadNode | Job::Taint | Job::Untaint => {
                Some(self.taint_event(node))
            }
            Job::PostEvent | Job::PostCovered => None,
        };
        if let Some(event) = event {
            if let Event::Surveyed(cluster) = event {
                self.record_cluster_known(node, cluster);
            }
            self.send_event(node, event);
        }
        if !job.is_watch() {
            self.send_event(node, Event::JobEnded(job, None));
        }
    }

    pub(super) fn record_cluster_known(&mut self, node: usize, cluster: Cluster) {
        if cluster.nodes.is_some() {
            self.record(node, Entry::AgentKnowsCluster);
        }
        if cluster.minor_version.is_some() {
            self.record(node, Entry::AgentKnowsVersion);
        }
    }
}
