//! Whether a drain is getting anywhere.

use super::phase::Phase;
use super::queue::Demand;
use super::workload::Workload;
use crate::drain::calls::Context;
use crate::time::Uptime;

#[derive(Default)]
pub struct Activity {
    /// Since when nothing has been under way.
    idle_since: Option<Uptime>,
    /// Since when nothing has moved for lack of the cluster's slots.
    starved_since: Option<Uptime>,
}

impl Activity {
    pub fn update(
        &mut self,
        context: &Context,
        phase: &Phase,
        demand: Demand,
        workload: &Workload,
    ) {
        let now = context.now();
        let is_moving = (workload.moves.iter()).any(|it| it.is_under_way() && !it.is_stuck());
        let is_checking = matches!(phase, Phase::Verifying(check) if !check.is_stuck(context));
        let is_idle = !is_moving && !is_checking && workload.admission.pause(context).is_zero();
        self.idle_since = is_idle.then(|| self.idle_since.unwrap_or(now));
        let is_starved = demand.cluster_slots > 0 && !is_moving;
        self.starved_since = is_starved.then(|| self.starved_since.unwrap_or(now));
    }

    /// Returns true once nothing has been under way for `slotTimeout`.
    pub fn wait_until_idle(&self, context: &mut Context) -> bool {
        let timeout = context.config.slot_timeout.0;
        (self.idle_since).is_some_and(|since| context.wait_until(since + timeout))
    }

    /// Other nodes have held every slot for so long that the drain counts as blocked.
    pub fn is_starved(&self, context: &Context) -> bool {
        let timeout = (context.config.slot_timeout).min(context.config.detach_timeout);
        (self.starved_since).is_some_and(|since| since + timeout.0 <= context.now())
    }
}
