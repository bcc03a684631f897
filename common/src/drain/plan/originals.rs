//! Tells a replacement that came back from a pod that has to leave. Evicting the first never ends.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::inventory::Inventory;
use crate::drain::journal::RoundRecord;
use crate::k8s::{Pod, Uid};

/// A pod that heeds the cordon can still show up after it, if the scheduler lags. When that
/// happens again and again, something else is placing them.
const MAX_LATE_ROUNDS: u32 = 3;

/// For each controller that has lost a pod to this drain, the pods that it had here at the time.
#[derive(Default)]
pub struct Originals(pub BTreeMap<Uid, RoundRecord>);

impl Originals {
    /// Call it before evicting `pod`.
    pub fn handle_eviction(&mut self, pod: &Pod, inventory: &Inventory) {
        let Some(controller) = &pod.controller else {
            return;
        };
        let round = self.0.entry(controller.uid.clone()).or_default();
        if !round.pods.contains(&pod.uid) && !pod.is_finished() {
            let siblings = inventory
                .pods()
                .filter(|other| other.controller == pod.controller);
            round.pods = siblings.map(|sibling| sibling.uid.clone()).collect();
            round.rounds += 1;
        }
    }

    /// A pod that is older than the cordon replaces none that was evicted under it.
    pub fn add_older_than(&mut self, cordoned_at: Timestamp, inventory: &Inventory) {
        for pod in inventory.pods().filter(|pod| pod.created < cordoned_at) {
            let controller = pod.controller.as_ref();
            if let Some(round) = controller.and_then(|it| self.0.get_mut(&it.uid)) {
                round.pods.insert(pod.uid.clone());
            }
        }
    }

    /// How many rounds of evictions came before `pod` showed up. `None` if it opens no round.
    fn rounds_before(&self, pod: &Pod) -> Option<u32> {
        let controller = pod.controller.as_ref().filter(|_| !pod.is_finished())?;
        match self.0.get(&controller.uid) {
            Some(round) => (!round.pods.contains(&pod.uid)).then_some(round.rounds),
            None => Some(0),
        }
    }

    pub fn is_replacement(&self, pod: &Pod) -> bool {
        let allowed = if pod.ignores_cordon {
            0
        } else {
            MAX_LATE_ROUNDS
        };
        self.rounds_before(pod)
            .is_some_and(|rounds| rounds > allowed)
    }

    /// Whether it showed up after its controller lost a pod here.
    pub fn follows_an_eviction(&self, pod: &Pod) -> bool {
        self.rounds_before(pod).is_some_and(|rounds| rounds > 0)
    }

    /// Whether a sibling that a lagging cache has yet to show could be taken for a replacement.
    pub fn needs_every_sibling(&self, pod: &Pod) -> bool {
        self.rounds_before(pod)
            .is_some_and(|rounds| pod.ignores_cordon || rounds > 0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::k8s::Controller;

    /// How many pods are evicted if each is followed by another of its controller.
    fn evictions(ignores_cordon: bool) -> usize {
        let (mut originals, mut inventory) = (Originals::default(), Inventory::default());
        let evict = |number: &u32| {
            let pod = Pod {
                uid: Uid(number.to_string()),
                controller: Some(Controller {
                    kind: "ReplicaSet".into(),
                    name: "web".into(),
                    uid: Uid::default(),
                }),
                ignores_cordon,
                ..Pod::default()
            };
            inventory.replace(vec![pod.clone()]);
            let goes = !originals.is_replacement(&pod);
            originals.handle_eviction(&pod, &inventory);
            goes
        };
        (0..100).take_while(evict).count()
    }

    #[test]
    fn latecomers_leave_but_no_pod_is_chased_for_ever() {
        assert_eq!((evictions(true), evictions(false)), (1, 4));
    }
}
