//! Predicts what PodDisruptionBudgets allow.
//!
//! The API server decides every eviction. A prediction saves requests that it would refuse, and
//! answers what it cannot: whether several pods may all go.

use super::pod::{Lifecycle, Pod};
use super::selector::Selector;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Budget {
    pub name: String,
    /// A budget without a selector covers no pod.
    pub selector: Option<Selector>,
    pub disruptions_allowed: i32,
    pub current_healthy: i32,
    pub desired_healthy: i32,
    pub expected_pods: i32,
    /// `unhealthyPodEvictionPolicy: AlwaysAllow`.
    pub always_allows_unready: bool,
}

impl Budget {
    /// It allows no disruption even when all of its pods are healthy.
    pub fn never_allows(&self) -> bool {
        self.expected_pods > 0 && self.desired_healthy >= self.expected_pods
    }

    fn covers(&self, pod: &Pod) -> bool {
        let exempt = matches!(pod.lifecycle, Lifecycle::Pending | Lifecycle::Finished);
        let selected = self
            .selector
            .as_ref()
            .is_some_and(|selector| selector.matches(&pod.labels));
        selected && !exempt && !pod.terminating
    }

    pub(crate) fn is_spent_by(&self, pod: &Pod) -> bool {
        let healthy = self.desired_healthy > 0 && self.current_healthy >= self.desired_healthy;
        let free = pod.lifecycle == Lifecycle::Unready && (self.always_allows_unready || healthy);
        self.covers(pod) && !free
    }
}

/// Names the budgets that cover `pod`, if there are several.
pub(crate) fn budget_overlap(pod: &Pod, budgets: &[Budget]) -> Option<String> {
    let covering = budgets.iter().filter(|budget| budget.covers(pod));
    let names: Vec<_> = covering.map(|budget| budget.name.as_str()).collect();
    (names.len() > 1).then(|| {
        format!(
            "{} overlap, so Kubernetes refuses to evict it",
            names.join(" and ")
        )
    })
}

/// What keeps `pods` from all being evicted now, given the budgets of their namespace.
pub fn budget_obstacle(pods: &[&Pod], budgets: &[Budget]) -> Option<String> {
    if let Some(overlap) = pods.iter().find_map(|pod| budget_overlap(pod, budgets)) {
        return Some(format!("a single disruption budget: {overlap}"));
    }
    budgets.iter().find_map(|budget| {
        let Budget {
            name,
            disruptions_allowed,
            current_healthy,
            desired_healthy,
            ..
        } = budget;
        let mut spenders = pods.iter().filter(|pod| budget.is_spent_by(pod));
        let needed = spenders.clone().count();
        if needed <= usize::try_from(*disruptions_allowed).unwrap_or(0) {
            return None;
        }
        let advice = if spenders.any(|pod| pod.lifecycle == Lifecycle::Unready) {
            "; this pod is not ready, and unhealthyPodEvictionPolicy: AlwaysAllow would let it go"
                .into()
        } else if needed > 1 {
            format!("; {needed} pods share a volume and must go together")
        } else {
            String::new()
        };
        Some(format!(
            "disruption budget {name}, which allows {disruptions_allowed} now \
             ({current_healthy} healthy, {desired_healthy} needed){advice}"
        ))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn allowing(disruptions_allowed: i32) -> Budget {
        Budget {
            name: "db".into(),
            selector: Some(Selector::default()),
            disruptions_allowed,
            current_healthy: 2 + disruptions_allowed,
            desired_healthy: 2,
            expected_pods: 3,
            always_allows_unready: false,
        }
    }

    #[test]
    fn pods_that_go_together_need_room_for_all() {
        let pod = Pod::default();
        assert_eq!(budget_obstacle(&[&pod, &pod], &[allowing(2)]), None);
        let obstacle = budget_obstacle(&[&pod, &pod], &[allowing(1)]).unwrap();
        assert!(
            obstacle.contains("budget db") && obstacle.contains("go together"),
            "{obstacle}"
        );
    }

    #[test]
    fn an_unready_pod_is_held_only_by_an_unhealthy_budget_with_the_default_policy() {
        let pod = Pod {
            lifecycle: Lifecycle::Unready,
            ..Pod::default()
        };
        let unhealthy = Budget {
            current_healthy: 1,
            ..allowing(0)
        };
        let lenient = Budget {
            always_allows_unready: true,
            ..unhealthy.clone()
        };
        assert_eq!(budget_obstacle(&[&pod], &[allowing(0)]), None);
        assert_eq!(budget_obstacle(&[&pod], &[lenient]), None);
        assert!(
            budget_obstacle(&[&pod], &[unhealthy])
                .unwrap()
                .contains("AlwaysAllow")
        );
    }

    #[test]
    fn overlapping_budgets_hold_every_pod_but_a_pending_one() {
        let budgets = [allowing(5), allowing(5)];
        let pending = Pod {
            lifecycle: Lifecycle::Pending,
            ..Pod::default()
        };
        assert!(
            budget_obstacle(&[&Pod::default()], &budgets)
                .unwrap()
                .contains("overlap")
        );
        assert_eq!(budget_obstacle(&[&pending], &budgets), None);
    }
}
