//! A drain may fail only for a cause on that very node, and its message has to name it.

use std::time::Duration;

use holdfast_common::drain::{DrainPhase, DrainStatus, LeaseKind, Notice};

use super::obstacles::{Obstacle, obstacles};
use super::{Invariant, Judge, TIME_TO_LEARN};
use crate::drain::cluster::{Cluster, node_name};
use crate::drain::coverage::Occurrence;
use crate::drain::scenario::Kind;
use crate::drain::timeline::Timeline;

/// A budget holds pods back for a moment in every healthy drain.
const LASTING: Duration = Duration::from_secs(60);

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
        let found = match phase {
            Some(DrainPhase::Draining | DrainPhase::Verifying) => {
                self.obstacles(cluster, node, time)
            }
            _ => Vec::new(),
        };
        let (record, now) = (&mut self.records[node], time.now);
        for obstacle in found {
            record.obstacles.entry(obstacle).or_insert((now, now)).1 = now;
        }
        record.obstacles.retain(|_, &mut (first, last)| {
            if last < now && last.since(first) >= LASTING {
                record.last_cleared = Some(last);
            }
            // An agent may still name one that has only just gone.
            now < last + TIME_TO_LEARN
        });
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
        let record = &self.records[node];
        let has_just_cleared = (record.obstacles.iter())
            .any(|(name, (first, last))| last.since(*first) >= LASTING && !blockers.contains(name));
        blockers.extend(record.obstacles.keys().cloned());
        // An obstacle that went away too late for the pods to move is a cause too. Then the
        // message can only name what is still on its way.
        let pods_need = cluster.scenario.serial_time();
        if has_just_cleared
            || record
                .last_cleared
                .is_some_and(|at| time.now < at + pods_need)
        {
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
