//! Holdfast's defaults on the five clouds, in simulated time.

use crate::cloud::Preset;
use crate::drain::measure::{Bound, Case, Comparison, Trial, targets};
use crate::secs;

fn target(name: &str) -> Trial {
    let found = targets().into_iter().find(|it| it.name == name);
    found.expect("a target of that name")
}

#[test]
fn every_target_keeps_its_bounds() {
    for trial in targets() {
        let row = Comparison::of(trial, 0..3).unwrap();
        assert_eq!(row.misses(), [], "{row}");
    }
}

#[test]
fn four_fixed_slots_miss_on_a_cloud_with_room() {
    for name in ["roomy", "batching", "roomy,unknown"] {
        let mut trial = target(name);
        trial.case.config.parallel_eviction_limit = 4.try_into().unwrap();
        assert_ne!(Comparison::of(trial, 0..1).unwrap().misses(), []);
    }
}

#[test]
fn nodes_at_the_back_of_a_shared_queue_do_not_take_it_for_room() {
    let mut trial = target("crowded,nodes=5");
    trial.case.pods = 8;
    trial.bounds.push(Bound::Downtime(0.37));
    let row = Comparison::of(trial, 0..3).unwrap();
    assert_eq!(row.misses(), [], "{row}");
}

#[test]
fn a_window_does_not_double_again_before_the_kubelet_has_released_its_volumes() {
    let case = Case {
        kubelet_delays: true,
        ..Case::on(Preset::Quota)
    };
    for seed in 0..10 {
        let run = case.holdfast(seed, false).unwrap();
        let widest = run.allowed(0).iter().map(|it| it.1).max();
        assert!(widest <= Some(8), "{run}");
    }
}

#[test]
fn quick_attaches_do_not_hide_a_queue_of_detaches() {
    let case = Case {
        kubelet_delays: true,
        pods: 50,
        ..Case::on(Preset::Crowded)
    };
    for seed in 0..3 {
        let run = case.holdfast(seed, false).unwrap();
        assert!(run.allowed(0).iter().all(|it| it.1 < 16), "{run}");
    }
}

#[test]
fn the_window_spans_the_kubelets_status_period_and_a_grace_period() {
    for (kubelet_delays, grace) in [(true, secs(0)), (false, secs(20))] {
        let case = Case {
            kubelet_delays,
            grace,
            pods: 60,
            ..Case::on(Preset::Serial)
        };
        let total = case.holdfast(0, false).unwrap().figures.total;
        assert!(total < case.floor().mul_f64(1.25) + grace, "{total:?}");
    }
}
