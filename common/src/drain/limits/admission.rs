//! Says how many volume moves may start, within the limits of the node, the cluster and the cloud.
//!
//! In each step: `handle_reply`, `handle_feedback`, ask for `room`, and then `reconcile`.

use std::time::Duration;

use super::leases::{Leases, Wanted};
use super::window::Window;
use crate::config::DrainConfig;
use crate::drain::api::{LeaseKind, Slots};
use crate::drain::calls::Context;
use crate::drain::journal::WindowRecord;
use crate::drain::protocol::Notice;
use crate::retry::up_to;
use crate::time::Uptime;

/// After another node was throttled. Jitter keeps the nodes from resuming together.
const MIN_PEER_PAUSE: Duration = Duration::from_millis(1500);
const PEER_JITTER: Duration = Duration::from_secs(1);

/// The caller's volume moves.
#[derive(Clone, Copy, Default)]
pub struct Load {
    pub moves: u32,
    /// Those of `moves` that slowing down will not help.
    pub stuck: u32,
}

/// How many more volume moves may start.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Room {
    pub on_node: u32,
    pub in_cluster: u32,
}

/// What the cloud said during one step.
#[derive(Default)]
pub struct CloudFeedback {
    pub refusals: u32,
    /// The longest wait that it asked for.
    pub hint: Option<Duration>,
    /// Moves that ended and were never throttled.
    pub clean_moves: u32,
}

#[derive(Default)]
pub struct Admission {
    window: Window,
    leases: Leases,
    /// Slots of moves that were lost with the journal, and when those must have ended. `None`
    /// until the journal or the first list of Leases has told.
    forgotten: Option<(u32, Uptime)>,
}

impl Admission {
    /// Without `forgotten_slots`, every slot that is found in this node's name counts as one.
    pub fn resumed(window: WindowRecord, forgotten_slots: Option<u32>, until: Uptime) -> Self {
        Self {
            window: window.into(),
            leases: Leases::resumed(),
            forgotten: forgotten_slots.map(|slots| (slots, until)),
        }
    }

    pub fn record(&self) -> WindowRecord {
        self.window.record()
    }

    /// How long a move may take before it is no longer waited for.
    pub fn max_move_time(config: &DrainConfig) -> Duration {
        config.detach_timeout.0 + config.reattach_timeout.0
    }

    /// Returns whether the journal needs saving.
    pub fn handle_reply(&mut self, context: &mut Context) -> bool {
        let peer_was_throttled = self.leases.handle_reply(context);
        if peer_was_throttled {
            let pause = MIN_PEER_PAUSE + up_to(PEER_JITTER, &mut context.rng);
            self.window.pause(context.now(), pause);
            self.slow_down(context, 1);
        }
        let (None, Some(slots)) = (self.forgotten, self.leases.slots_found(&context.node)) else {
            return peer_was_throttled;
        };
        self.forgotten = Some((slots, context.now() + Self::max_move_time(&context.config)));
        if slots > 0 {
            context.warn(format!(
                "the journal is lost: {slots} slots stay taken for detachTimeout plus \
                 reattachTimeout, in case their volumes are still moving"
            ));
        }
        true
    }

    /// `load` is that before the moves ended.
    pub fn handle_feedback(&mut self, context: &mut Context, feedback: &CloudFeedback, load: Load) {
        if let Some(hint) = feedback.hint {
            self.window.pause(context.now(), hint);
        }
        if feedback.refusals > 0 {
            self.leases.signal_throttling(context);
            return self.slow_down(context, feedback.refusals);
        }
        let limit = context.config.parallel_eviction_limit.get();
        for _ in 0..feedback.clean_moves {
            (self.window).handle_clean_move(load.moves - load.stuck, limit);
        }
    }

    fn slow_down(&mut self, context: &mut Context, refusals: u32) {
        let limit = context.config.parallel_eviction_limit.get();
        let before = self.window.size(limit);
        (0..refusals).for_each(|_| self.window.handle_refusal(limit));
        let slots = self.window.size(limit);
        if slots < before {
            context.notify(Notice::Throttled { slots });
        }
    }

    /// Has the Leases listed once, even if none is wanted.
    pub fn count_forgotten_slots(&mut self) {
        if self.forgotten.is_none() {
            self.leases.unsure = true;
        }
    }

    /// Forgets what the cloud has said.
    pub fn reset_window(&mut self) {
        self.window = Window::default();
    }

    /// Takes, renews and releases Leases. Forgotten moves keep theirs besides.
    pub fn reconcile(&mut self, context: &mut Context, wanted: Wanted) {
        context.wait_until(self.window.paused_until);
        if let Some((1.., until)) = self.forgotten {
            context.wait_until(until);
        }
        let forgotten = self.forgotten_slots(context);
        let wanted = Wanted {
            turn: wanted.turn || forgotten > 0,
            slots: wanted.slots + forgotten,
        };
        self.leases.reconcile(context, wanted);
    }

    pub fn room(&self, context: &Context, load: Load) -> Room {
        let Slots {
            held,
            allowed,
            limit,
        } = self.slots(context, load);
        // A stuck move counts against the limit, but must not hold a narrow window shut for good.
        let on_node = limit.min(allowed + load.stuck).saturating_sub(held);
        Room {
            on_node: if self.pause(context).is_zero() {
                on_node
            } else {
                0
            },
            in_cluster: self.cluster_slots(context).saturating_sub(load.moves),
        }
    }

    pub fn slots(&self, context: &Context, load: Load) -> Slots {
        let limit = context.config.parallel_eviction_limit.get();
        Slots {
            held: load.moves + self.forgotten_slots(context),
            allowed: self.window.size(limit),
            limit,
        }
    }

    /// The cluster's slots that the caller's moves may use.
    pub fn cluster_slots(&self, context: &Context) -> u32 {
        if self.leases.ledger.excess_slots(context) > 0 {
            return 0;
        }
        let held = self.leases.ledger.safely_held(LeaseKind::Slot, context);
        held.saturating_sub(self.forgotten_slots(context))
    }

    /// After the cluster's limit was lowered, a slot whose move has ended is not used again.
    pub fn must_release_slots(&self, context: &Context, load: Load) -> bool {
        let ledger = &self.leases.ledger;
        let held = ledger.held(LeaseKind::Slot, &context.node).count() as u32;
        ledger.excess_slots(context) > 0 && held > self.slots(context, load).held
    }

    pub fn forgotten_slots(&self, context: &Context) -> u32 {
        let current = self.forgotten.filter(|(_, until)| context.now() < *until);
        current.map_or(0, |(slots, _)| slots)
    }

    /// Whether it is known which slots an earlier run has left.
    pub fn has_counted_forgotten_slots(&self) -> bool {
        self.forgotten.is_some()
    }

    /// How long no move may start.
    pub fn pause(&self, context: &Context) -> Duration {
        self.window.paused_until.since(context.now())
    }

    /// No other node can take this node's turn for a while yet.
    pub fn has_turn(&self, context: &Context) -> bool {
        self.leases.ledger.safely_held(LeaseKind::Turn, context) > 0
    }

    /// A turn is in this node's name, even if it is overdue for renewal.
    pub fn is_named_in_turn(&self, context: &Context) -> bool {
        let mut turns = self.leases.ledger.held(LeaseKind::Turn, &context.node);
        turns.next().is_some()
    }

    pub fn holds_nothing(&self, context: &Context) -> bool {
        self.leases.holds_nothing(&context.node)
    }

    pub fn other_holders(&self, context: &Context, kind: LeaseKind) -> Vec<String> {
        self.leases.ledger.other_holders(kind, &context.node)
    }
}
