use super::scenario::Sabotage;
use super::*;

const QUICK_SET: u64 = 1000;

#[test]
fn no_invariant_breaks_in_the_quick_set() {
    for seed in 0..QUICK_SET {
        run_seed(seed).unwrap_or_else(|violation| panic!("{violation}"));
    }
}

#[test]
fn a_seed_replays_exactly() {
    let trace = |seed| run(&Scenario::random(seed));
    (0..5).for_each(|seed| assert_eq!(trace(seed), trace(seed)));
    assert_ne!(trace(0), trace(1));
}

#[test]
fn each_invariant_breaks_with_the_rule_that_it_guards() {
    for (sabotage, invariant) in [
        (Sabotage::RaiseNodeLimit, Invariant::NodeLimit),
        (Sabotage::RaiseClusterLimit, Invariant::ClusterLimit),
        (Sabotage::RaiseTurns, Invariant::DrainingNodes),
        (Sabotage::DetachLooksFinished, Invariant::NoEarlyDone),
        (Sabotage::EvictByNameAlone, Invariant::NoReplacementEvicted),
        (Sabotage::DeleteInsteadOfEvicting, Invariant::NoBudgetBroken),
        (Sabotage::HideBudgets, Invariant::NoBudgetBroken),
        (Sabotage::NeverWake, Invariant::Ends),
        (Sabotage::BlankMessages, Invariant::NamesItsBlocker),
    ] {
        let breaks = |seed| {
            let scenario = Scenario {
                sabotage: Some(sabotage),
                ..Scenario::random(seed)
            };
            run(&scenario).is_err_and(|violation| violation.invariant == invariant)
        };
        assert!((0..QUICK_SET).any(breaks), "{sabotage:?} went unnoticed");
    }
}
