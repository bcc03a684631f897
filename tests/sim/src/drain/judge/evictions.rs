//! What must hold for each eviction: the limits, the budgets, and that no replacement is chased.

use std::num::NonZeroU32;

use holdfast_common::config::DrainConfig;
use holdfast_common::drain::{DrainStatus, LeaseKind};
use holdfast_common::time::Uptime;

use super::{Invariant, Judge, TIME_TO_LEARN};
use crate::drain::cluster::{Cluster, PodState};
use crate::drain::coverage::Occurrence;
use crate::drain::scenario::{Kind, Quirk};
use crate::drain::timeline::Timeline;

/// What a status says of a pod that it takes for a replacement.
const CALLED_REPLACEMENT: &str = "moved by hand";

impl Judge {
    pub fn sending_eviction(&mut self, cluster: &Cluster, node: usize) {
        let has_turn = cluster.held_by(node, LeaseKind::Turn) > 0;
        (self.verdict).require(Invariant::DrainingNodes, has_turn, || {
            format!("node{node} evicts without a turn")
        });
    }

    /// Call it before an eviction, sent at `sent`, deletes `pod`.
    pub fn evicting(
        &mut self,
        cluster: &Cluster,
        pod: &PodState,
        node: usize,
        sent: Uptime,
        time: &mut Timeline,
    ) {
        let (name, record) = (&pod.pod.name, &self.records[node]);
        let replaces_evicted = |earlier: &PodState| {
            (earlier.app, earlier.ordinal, earlier.node) == (pod.app, pod.ordinal, pod.node)
                && earlier.evicted > Some(record.started_over)
        };
        let has_returned = pod.ignored_cordon.is_some() && cluster.all_pods().any(replaces_evicted);
        self.verdict.require(
            Invariant::NoReplacementEvicted,
            pod.node == Some(node) && !has_returned,
            || format!("node{node} evicted the replacement {name}"),
        );
        // The API server guards a budget for one pod. Only the drain can for pods that go together.
        let short = cluster.budget_short_for_group(pod);
        self.verdict
            .require(Invariant::NoBudgetBroken, short.is_none(), || {
                format!("{name} and the pods that share its volume go against {short:?}")
            });
        self.trace
            .evictions
            .push((node, time.now, name.name.clone()));
        note_kind(cluster, pod, time);

        if let Some(volume) = pod.volume {
            let is_required = record.requires_since.is_some() && sent > record.abandoned;
            self.flights.follow(cluster, time.now);
            self.flights.begin((volume, node), sent, is_required);
            self.check_limits(cluster, pod, node, time);
        }
    }

    fn check_limits(&mut self, cluster: &Cluster, pod: &PodState, node: usize, time: &Timeline) {
        let (flights, now) = (&self.flights, time.now);
        self.trace.max_in_flight = self.trace.max_in_flight.max(flights.in_cluster(now));
        // A turn that was taken under a higher limit is not taken back.
        let configs = self.former_configs.iter().map(|(config, _)| config);
        let turns = configs.fold(cluster.config.max_draining_nodes, |max, it| {
            max.max(it.max_draining_nodes)
        });
        let limit = |of| self.binding_limit(cluster, node, time, of);
        for (invariant, count, limit) in [
            (
                Invariant::NodeLimit,
                flights.of_node(node, now),
                limit(|it| it.parallel_eviction_limit),
            ),
            (
                Invariant::ClusterLimit,
                flights.in_cluster(now),
                limit(|it| it.cluster_eviction_limit),
            ),
            (
                Invariant::DrainingNodes,
                flights.nodes_needing_a_turn(now),
                turns.get() as usize,
            ),
        ] {
            self.verdict.require(invariant, count <= limit, || {
                let name = &pod.pod.name;
                format!("with {name} from node{node}, {count} are on their way, and the limit is {limit}")
            });
        }
    }

    /// A lower limit does not bind what an agent began before it knew of it. That is soon over,
    /// unless faults were delaying the agent's calls then.
    pub(super) fn binding_limit(
        &self,
        cluster: &Cluster,
        node: usize,
        time: &Timeline,
        limit: fn(&DrainConfig) -> NonZeroU32,
    ) -> usize {
        let still_counts = |replaced: Uptime| {
            let known = replaced + TIME_TO_LEARN;
            time.now < known.max(time.api_healthy_from(node, known))
        };
        let former = self
            .former_configs
            .iter()
            .filter(|(_, replaced)| still_counts(*replaced));
        let max = former.fold(limit(&cluster.config), |max, (it, _)| max.max(limit(it)));
        max.get() as usize
    }

    pub(super) fn check_called_replacements(
        &mut self,
        cluster: &Cluster,
        node: usize,
        status: &DrainStatus,
    ) {
        for called in status
            .pods
            .iter()
            .filter(|it| it.waiting_for.contains(CALLED_REPLACEMENT))
        {
            // A watch that lags can show a pod of that name which has gone since.
            let mut named = cluster
                .all_pods()
                .filter(|it| it.pod.name.to_string() == called.pod);
            let came_later = named.any(|it| it.node == Some(node) && it.ignored_cordon.is_some());
            self.verdict
                .require(Invariant::NoFalseReplacement, came_later, || {
                    format!(
                        "{} was on node{node} before the cordon, and waits for {}",
                        called.pod, called.waiting_for
                    )
                });
        }
    }
}

fn note_kind(cluster: &Cluster, pod: &PodState, time: &mut Timeline) {
    let app = cluster.app(pod);
    let is_high = app.kind == Kind::OrderedStatefulSet && pod.ordinal >= 10;
    time.note_if(is_high, Occurrence::HighOrdinalEvicted);
    time.note_if(
        app.kind == Kind::OrphanedDaemonSet,
        Occurrence::OrphanEvicted,
    );
    time.note_if(
        app.kind == Kind::ForeignDaemonSet,
        Occurrence::ForeignDaemonEvicted,
    );
    time.note_if(app.has(Quirk::GainsLabels), Occurrence::RelabelledEvicted);
    time.note_if(app.has(Quirk::ServesDisks), Occurrence::EngineEvicted);
}
