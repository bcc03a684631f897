//! A drain may fail only for a cause on that very node, and its message has to name it.

use holdfast_common::drain::{DrainPhase, DrainStatus, LeaseKind, Notice};

use super::obstacles::{Obstacle, obstacles};
use super::{Invariant, Judge, TIME_TO_LEARN};
use crate::drain::cluster::{Cluster, node_name};
use crate::drain::coverage::Occurrence;
use crate::drain::scenario::Kind;
use crate::drain::timeline::Timeline;

impl Judge {
    pub(super) fn obstacles(
        &self,
        cluster: &Cluster,
        node: usize,
        time: &Timeline,
    ) -> Vec<Obstacle> {
        obstacles(
            cluster,
            node,
            self.records[node].requires_since.is_some(),
            time,
        )
    }

    pub(super) fn follow_obstacles(&mut self, cluster: &Cluster, node: usize, time: &Timeline) {
        let phase = cluster.nodes[node].phase(cluster.scenario.trigger);
        if matches!(phase, Some(DrainPhase::Draining | DrainPhase::Verifying)) {
            let found = self.obstacles(cluster, node, time);
            if !found.is_empty() {
                self.records[node].last_obstacles = Some((time.now, found));
            }
        }
    }

    pub(super) fn check_failure(
        &mut self,
        cluster: &Cluster,
        node: usize,
        message: &str,
        time: &mut Timeline,
    ) {
        if message.starts_with("timed out") {
            time.note(Occurrence::TimedOut);
            return self.check_timeout(cluster, node, message, time);
        }
        let (record, failed) = (&self.records[node], || {
            format!("node{node} failed: {message}")
        });
        let is_true = if message.contains("uncordoned") {
            let was_done = record.uncordoned_when_done == Some(true);
            self.verdict
                .require(Invariant::NoAlarmAfterDone, !was_done, failed);
            record.uncordoned_when_done.is_some()
        } else if message.contains("drain.enabled") {
            time.note(Occurrence::Disabled);
            record.running_since.is_none()
        } else {
            // A watch that lags can show a pod that has gone since.
            let mut pods = cluster.all_pods().filter(|it| it.node == Some(node));
            !cluster.scenario.options.force
                && pods.any(|it| {
                    cluster.app(it).kind == Kind::OrphanedDaemonSet
                        && names(message, &it.pod.name.to_string())
                })
        };
        self.verdict.require(Invariant::Ends, is_true, failed);
    }

    fn check_timeout(&mut self, cluster: &Cluster, node: usize, message: &str, time: &Timeline) {
        let mut blockers = self.obstacles(cluster, node, time);
        let (went_away, former) = self.records[node].last_obstacles.clone().unzip();
        let went_within = |span| went_away.is_some_and(|at| time.now < at + span);
        let is_clear = blockers.is_empty();
        blockers.extend(
            former
                .filter(|_| went_within(TIME_TO_LEARN))
                .unwrap_or_default(),
        );
        // An obstacle that went away too late for the pods to move is a cause too. Then the
        // message can only name what is still on its way.
        if is_clear && went_within(cluster.scenario.serial_time()) {
            let pods = cluster.all_pods().filter(|it| it.node == Some(node));
            blockers.extend(pods.map(|it| it.pod.name.to_string()));
            let others = cluster
                .leases_of(LeaseKind::Slot)
                .chain(cluster.leases_of(LeaseKind::Turn));
            blockers.extend(
                others
                    .filter(|it| it.holder != node)
                    .map(|it| node_name(it.holder)),
            );
        }
        self.verdict
            .require(Invariant::Ends, !blockers.is_empty(), || {
                format!("node{node} failed with nothing in its way: {message}")
            });
        let is_named = blockers.iter().any(|name| names(message, name));
        self.verdict
            .require(Invariant::NamesItsBlocker, is_named, || {
                format!("node{node} failed for one of {blockers:?}, and says: {message}")
            });
    }

    /// The Node has to tell of a failure that was judged when it happened.
    pub(super) fn check_published_failure(&mut self, node: usize, status: &DrainStatus) {
        let start: String = status.message.chars().take(100).collect();
        let was_judged = self.trace.notices.iter().any(|(by, _, notice)| {
            *by == node && matches!(notice, Notice::Failed(text) if text.starts_with(&start))
        });
        self.verdict.require(
            Invariant::NamesItsBlocker,
            was_judged && !start.is_empty(),
            || format!("node{node} published a failure of which it gave no notice: {status}"),
        );
    }
}

/// `db-1` is not named by `db-10`.
fn names(message: &str, name: &str) -> bool {
    let mut rests = message
        .match_indices(name)
        .map(|(at, _)| &message[at + name.len()..]);
    rests.any(|rest| !rest.starts_with(|next: char| next.is_ascii_digit()))
}
