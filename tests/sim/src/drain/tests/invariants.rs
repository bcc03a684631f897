//! Each invariant is broken on purpose, to show that the judge notices.

use crate::drain::scenario::{Sabotage, Scenario};
use crate::drain::{Invariant, run};

/// The first seed that shows it ends the search.
const MAX_SEEDS: u64 = 3000;

fn assert_noticed(sabotage: Sabotage, invariant: Invariant) {
    let breaks = |seed| {
        let honest = Scenario::random(seed);
        let sabotaged = Scenario {
            sabotage: Some(sabotage),
            ..honest.clone()
        };
        run(&sabotaged).is_err_and(|it| it.invariant == invariant) && run(&honest).is_ok()
    };
    assert!(
        (0..MAX_SEEDS).any(breaks),
        "{sabotage:?} did not break {invariant:?}"
    );
}

#[test]
fn a_limit_that_is_exceeded() {
    assert_noticed(Sabotage::RaiseNodeLimit, Invariant::NodeLimit);
    assert_noticed(Sabotage::RaiseClusterLimit, Invariant::ClusterLimit);
    assert_noticed(Sabotage::RaiseTurns, Invariant::DrainingNodes);
    assert_noticed(Sabotage::IgnoreReloads, Invariant::NodeLimit);
}

#[test]
fn a_status_that_is_false() {
    assert_noticed(Sabotage::DetachLooksFinished, Invariant::NoEarlyDone);
    assert_noticed(Sabotage::HideCordonTime, Invariant::DoneStaysTrue);
    assert_noticed(Sabotage::PendingLooksScheduled, Invariant::MovedHasNode);
    assert_noticed(Sabotage::UnreadyLooksReady, Invariant::ReplacementsReady);
    assert_noticed(Sabotage::ScanTheCache, Invariant::NoFalseReplacement);
}

#[test]
fn an_eviction_that_does_harm() {
    assert_noticed(Sabotage::EvictByNameAlone, Invariant::NoReplacementEvicted);
    assert_noticed(Sabotage::DeleteInsteadOfEvicting, Invariant::NoBudgetBroken);
    assert_noticed(Sabotage::HideBudgets, Invariant::NoBudgetBroken);
}

#[test]
fn a_failure_without_a_cause_or_its_name() {
    assert_noticed(Sabotage::NeverWake, Invariant::Ends);
    assert_noticed(Sabotage::DenyLastNode, Invariant::Ends);
    assert_noticed(Sabotage::BlankMessages, Invariant::NamesItsBlocker);
    assert_noticed(Sabotage::BlameOthers, Invariant::NamesItsBlocker);
}

#[test]
fn a_wrong_answer_to_an_uncordon() {
    assert_noticed(Sabotage::HideForeignCordon, Invariant::ForeignCordonStays);
    assert_noticed(
        Sabotage::FailInsteadOfCancelling,
        Invariant::NoAlarmAfterDone,
    );
}

#[test]
fn a_turn_that_is_withheld() {
    assert_noticed(Sabotage::KeepBlockedTurns, Invariant::BlockedNodeYields);
    assert_noticed(Sabotage::RaiseSlotTimeout, Invariant::FreeTurnIsTaken);
    assert_noticed(Sabotage::HideWaiters, Invariant::TurnsInOrder);
}
