mod clouds;
mod combinations;
mod field_cases;
mod fixtures;
mod invariants;
mod measure;
mod pacing;

use super::coverage::Occurrence;
use super::scenario::Scenario;
use super::{run, run_seeds};

const QUICK_SET: u64 = 1000;

#[test]
fn no_invariant_breaks_in_the_quick_set_and_every_fault_occurs() {
    let tally = run_seeds(0..QUICK_SET);
    assert!(tally.violations.is_empty(), "{tally}");
    for &occurrence in Occurrence::ALL {
        assert!(
            tally.count(occurrence) >= QUICK_SET / 200,
            "{occurrence:?} is rare:\n{tally}"
        );
    }
}

#[test]
fn a_seed_replays_exactly() {
    let trace = |seed| run(&Scenario::random(seed));
    (0..5).for_each(|seed| assert_eq!(trace(seed), trace(seed)));
    assert_ne!(trace(0), trace(1));
}
