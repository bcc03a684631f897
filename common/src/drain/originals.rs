//! Tells a replacement that came back from a pod that has to leave. Evicting the first never ends.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::inventory::Inventory;
use super::pod::{Pod, Uid};

/// A pod that heeds the cordon can still show up after it, if the scheduler or the watch lags.
/// When that happens again and again, something else is placing them.
const MOST_LATE_ROUNDS: u32 = 3;

/// The pods of each controller that has lost one to this drain.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Originals(BTreeMap<Uid, Brood>);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Brood {
    pods: BTreeSet<Uid>,
    rounds: u32,
}

impl Originals {
    /// Call it before evicting `pod`.
    pub fn note(&mut self, pod: &Pod, inventory: &Inventory) {
        let Some(controller) = &pod.controller else {
            return;
        };
        let brood = self.0.entry(controller.uid.clone()).or_default();
        if !brood.pods.contains(&pod.uid) && !pod.is_finished() {
            let siblings = inventory
                .pods()
                .filter(|other| other.controller == pod.controller);
            brood.pods = siblings.map(|sibling| sibling.uid.clone()).collect();
            brood.rounds += 1;
        }
    }

    pub fn is_replacement(&self, pod: &Pod) -> bool {
        let brood = pod
            .controller
            .as_ref()
            .and_then(|controller| self.0.get(&controller.uid));
        brood.is_some_and(|brood| {
            let late_rounds = if pod.ignores_cordon {
                0
            } else {
                MOST_LATE_ROUNDS
            };
            !pod.is_finished() && !brood.pods.contains(&pod.uid) && brood.rounds > late_rounds
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::drain::Controller;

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
            originals.note(&pod, &inventory);
            goes
        };
        (0..100).take_while(evict).count()
    }

    #[test]
    fn latecomers_leave_but_no_pod_is_chased_for_ever() {
        assert_eq!((evictions(true), evictions(false)), (1, 4));
    }
}
