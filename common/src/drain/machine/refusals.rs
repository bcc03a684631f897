//! The evictions that were refused, and when to send them again.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::client::retry_after;
use crate::drain::api::{PodPhase, PodStatus};
use crate::drain::calls::Context;
use crate::drain::moves::{Moves, Refusal};
use crate::drain::protocol::RefusalKind;
use crate::k8s::Uid;
use crate::retry::Backoff;
use crate::time::Uptime;

const RETRIES: Backoff = Backoff::new(Duration::from_millis(500), Duration::from_secs(30));
const RESENDS: Backoff = Backoff::new(Duration::from_secs(5), Duration::from_secs(60));

pub struct Refused {
    pub refusal: Refusal,
    /// The earliest time to send it again.
    pub retry_at: Uptime,
    /// When to send it even though its budget will refuse it. Some operators move a pod themselves
    /// once their webhook has seen an eviction, and a webhook can miss one.
    pub resend_at: Uptime,
    retries: Backoff,
    resends: Backoff,
}

impl Refused {
    pub fn is_by_budget(&self) -> bool {
        use RefusalKind::{Budget, OverlappingBudgets};
        matches!(self.refusal.kind, Budget | OverlappingBudgets)
    }
}

#[derive(Default)]
pub struct Refusals(BTreeMap<Uid, Refused>);

impl Refusals {
    pub fn insert(&mut self, context: &mut Context, pod: Uid, refusal: Refusal) {
        let earlier = self.0.remove(&pod).map(|it| (it.retries, it.resends));
        let (mut retries, mut resends) = earlier.unwrap_or((RETRIES, RESENDS));
        let (now, rng) = (context.now(), &mut context.rng);
        let asked = retry_after(refusal.retry_after, rng);
        let refused = Refused {
            refusal,
            retry_at: now + retries.next_wait(rng).max(asked),
            resend_at: now + resends.next_wait(rng),
            retries,
            resends,
        };
        self.0.insert(pod, refused);
    }

    pub fn of(&self, pod: &Uid) -> Option<&Refused> {
        self.0.get(pod)
    }

    /// Keeps a pod blocked while its refused eviction is sent again. Otherwise each attempt would
    /// restart the wait for the alert and the Event.
    pub fn mark_resent(&self, moves: &Moves, statuses: &mut [PodStatus]) {
        let pods = moves.iter().flat_map(|it| it.pods());
        for pod in pods.filter(|pod| self.blocks(&pod.uid)) {
            let name = pod.name.to_string();
            let is_resent = |it: &&mut PodStatus| {
                it.pod == name && it.phase == PodPhase::Evicting && !it.blocked
            };
            if let Some(status) = statuses.iter_mut().find(is_resent) {
                status.waiting_for = self.0[&pod.uid].refusal.waiting_for.clone();
                status.blocked = true;
            }
        }
    }

    /// Its latest eviction was refused for a reason other than the API server's load.
    pub fn blocks(&self, pod: &Uid) -> bool {
        (self.of(pod)).is_some_and(|it| it.refusal.kind != RefusalKind::Overload)
    }
}
