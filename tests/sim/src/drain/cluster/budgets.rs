//! The disruption controller, and the API server's check of an eviction against it.

use holdfast_common::drain::{Budget, Labels, Lifecycle, Selector};

use super::{Cluster, PodState};
use crate::drain::scenario::{Quirk, Storage};

impl Cluster<'_> {
    pub fn all_budgets(&self) -> Vec<Budget> {
        let mut budgets: Vec<_> = self.pods.values().flat_map(|it| self.budgets(it)).collect();
        budgets.sort_by(|one, other| one.name.cmp(&other.name));
        budgets.dedup();
        budgets
    }

    /// Those that select `pod`.
    pub fn budgets(&self, pod: &PodState) -> Vec<Budget> {
        let app = self.app(pod);
        let (count, max_unavailable) = match (app.quirk, app.max_unavailable) {
            (Some(Quirk::ServesDisks), _) => return self.engine_budget(pod).into_iter().collect(),
            (Some(Quirk::TwoBudgets), _) => (2, 1),
            (Some(Quirk::Operated), _) => (1, 0),
            (_, Some(max)) => (1, max),
            _ => return Vec::new(),
        };
        let healthy = self
            .pods
            .values()
            .filter(|it| it.app == pod.app && it.is_healthy());
        let (current_healthy, expected_pods) = (healthy.count() as i32, app.homes.len() as i32);
        let desired_healthy = (expected_pods - max_unavailable).max(0);
        let budget = |number| Budget {
            name: format!("{}-budget{number}", app.name),
            selector: Some(Selector::exactly(&Labels::from([(
                "app".into(),
                app.name.clone(),
            )]))),
            disruptions_allowed: (current_healthy - desired_healthy).max(0),
            current_healthy,
            desired_healthy,
            expected_pods,
            always_allows_unready: false,
        };
        (0..count).map(budget).collect()
    }

    fn engine_budget(&self, pod: &PodState) -> Option<Budget> {
        self.volumes.on_node(pod.node?).next()?;
        Some(Budget {
            name: format!("{}-budget", pod.pod.name.name),
            selector: Some(Selector::exactly(&pod.pod.labels)),
            current_healthy: pod.is_healthy().into(),
            desired_healthy: 1,
            expected_pods: 1,
            ..Budget::default()
        })
    }

    /// The budgets for which the API server refuses to evict `pod`: one, or several that overlap.
    pub fn refusing_budgets(&self, pod: &PodState) -> Vec<Budget> {
        let lifecycle = pod.pod.lifecycle;
        if pod.pod.terminating || matches!(lifecycle, Lifecycle::Pending | Lifecycle::Finished) {
            return Vec::new();
        }
        let mut budgets = self.budgets(pod);
        if let [budget] = &budgets[..] {
            let is_met =
                budget.desired_healthy > 0 && budget.current_healthy >= budget.desired_healthy;
            if budget.disruptions_allowed > 0 || (lifecycle == Lifecycle::Unready && is_met) {
                budgets.clear();
            }
        }
        budgets
    }

    /// A budget that cannot spare `pod` together with the pods that share its volume.
    pub fn budget_short_for_group(&self, pod: &PodState) -> Option<Budget> {
        let shares = self.app(pod).storage == Storage::Shared;
        let goes_along = |other: &&PodState| {
            other.number == pod.number || (shares && (other.app, other.node) == (pod.app, pod.node))
        };
        let going = self
            .pods
            .values()
            .filter(goes_along)
            .filter(|it| it.is_healthy());
        let going = going.count() as i32;
        (self.budgets(pod).into_iter()).find(|budget| going > budget.disruptions_allowed)
    }
}
