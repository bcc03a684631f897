//! The invariants, and the first one that a run breaks.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Invariant {
    NodeLimit,
    ClusterLimit,
    /// No more nodes move volumes than the limit allows, and none evicts without a turn.
    DrainingNodes,
    NoEarlyDone,
    NoReplacementEvicted,
    NoBudgetBroken,
    /// A drain succeeds unless something blocks that very node, and its agent comes to rest.
    Ends,
    NamesItsBlocker,
    /// A running agent takes back a `Done` that has become false.
    DoneStaysTrue,
    /// `moved` counts no pod whose replacement never had a node.
    MovedHasNode,
    /// With `requireReplacements`, `Done` means that the replacements were Ready.
    ReplacementsReady,
    ForeignCordonStays,
    /// An uncordon after `Done` is no failure.
    NoAlarmAfterDone,
    /// A pod that was there before the cordon is not called a replacement.
    NoFalseReplacement,
    /// A node that can move nothing does not keep others from a turn.
    BlockedNodeYields,
    /// Turns go first come, first served.
    TurnsInOrder,
    /// A turn that is free, or whose holder is silent, is taken promptly.
    FreeTurnIsTaken,
}

#[derive(Default)]
pub struct Verdict(pub Option<(Invariant, String)>);

impl Verdict {
    pub fn require(
        &mut self,
        invariant: Invariant,
        holds: bool,
        otherwise: impl FnOnce() -> String,
    ) {
        if !holds && self.0.is_none() {
            self.0 = Some((invariant, otherwise()));
        }
    }
}
