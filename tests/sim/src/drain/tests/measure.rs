//! The figures have to be right before they can say anything of Holdfast.

use std::num::NonZeroU32;

use crate::cloud::Preset;
use crate::drain::measure::{Bound, Case, Comparison, Trial};
use crate::{millis, secs};

fn serial_drain(pods: u32) -> Case {
    let mut case = Case::on(Preset::Quota);
    (case.pods, case.cloud.noise) = (pods, 0.0);
    case.config.parallel_eviction_limit = NonZeroU32::MIN;
    case
}

#[test]
fn one_pod_at_a_time_is_down_for_its_stop_its_detach_and_its_attach() {
    let case = Case {
        grace: secs(3),
        ..serial_drain(6)
    };
    let run = case.holdfast(0, false).unwrap();
    let figures = run.figures;
    assert!(secs(7) < figures.mean_downtime && figures.worst_downtime < millis(7500));
    assert!((secs(42)..secs(54)).contains(&figures.total), "{run}");
    assert_eq!((figures.refused_calls, run.allowed(0)[0].1), (0, 1));
}

#[test]
fn a_slow_pod_delays_the_others_and_is_left_out_of_the_downtime() {
    let case = Case {
        slow_pod: Some(secs(60)),
        ..serial_drain(3)
    };
    let run = case.holdfast(0, false).unwrap();
    assert!(run.figures.total > secs(72), "{run}");
    assert!(run.figures.worst_downtime < secs(5), "{run}");
}

#[test]
fn the_kubelets_add_up_to_one_status_period_before_a_detach_or_a_mount() {
    let downtime = |seed| {
        let case = Case {
            kubelet_delays: true,
            ..serial_drain(1)
        };
        case.kubectl(seed, false).unwrap().figures.mean_downtime
    };
    let all: Vec<_> = (0..100).map(downtime).collect();
    assert!(all.iter().all(|it| (secs(4)..secs(15)).contains(it)));
    // The detach alone would add 5 s in the mean.
    let mean = all.iter().sum::<std::time::Duration>() / 100;
    assert!((millis(9200)..secs(11)).contains(&mean), "{mean:?}");
}

#[test]
fn kubectl_comes_near_the_floor_unless_calls_are_refused() {
    for cloud in Preset::ALL {
        let mut case = Case::on(cloud);
        case.cloud.noise = 0.0;
        let (figures, floor) = (case.kubectl(0, false).unwrap().figures, case.floor());
        assert!(figures.total > floor, "{cloud}: {figures}");
        assert_eq!(figures.refused_calls > 0, cloud == Preset::Quota);
        let is_near = figures.total < floor + secs(11);
        assert_eq!(is_near, cloud != Preset::Quota, "{cloud}: {figures}");
    }
}

#[test]
fn a_second_spare_node_halves_the_attaches_of_a_serial_cloud() {
    let total = |spare_nodes| {
        let mut case = Case::on(Preset::Serial);
        (case.spare_nodes, case.cloud.detach_takes) = (spare_nodes, millis(10));
        case.kubectl(0, false).unwrap().figures.total
    };
    assert!((1.7..2.1).contains(&total(1).div_duration_f64(total(2))));
}

#[test]
fn a_comparison_names_the_bounds_that_are_missed() {
    use Bound::*;
    let mut case = Case::on(Preset::Roomy);
    case.config.parallel_eviction_limit = NonZeroU32::MIN;
    let missed = [
        Time(10.0),
        Downtime(0.8),
        Floor(20.0),
        WorstDowntime(secs(6)),
    ];
    let kept = [
        Time(20.0),
        Downtime(1.1),
        Floor(35.0),
        WorstDowntime(secs(9)),
    ];
    let trial = Trial {
        name: String::new(),
        case,
        bounds: [&missed[..], &kept, &[NeverShrinks]].concat(),
    };
    let comparison = Comparison::of(trial, 0..3).unwrap();
    assert_eq!(comparison.misses(), missed, "{comparison}");
}

/// The lab's real control plane gives 132 s, a mean downtime of 33 s and 156 refused calls. Half
/// of those calls are attaches that were asked for as soon as the disk's detach had failed.
#[test]
fn kubectl_fares_on_the_quota_cloud_as_it_does_in_the_lab() {
    let mut case = Case::on(Preset::Quota);
    case.cloud.noise = 0.0;
    let mut runs = Vec::from_iter((0..9).map(|seed| case.kubectl(seed, false).unwrap().figures));
    runs.sort_by_key(|it| it.total);
    let median = runs[4];
    assert!((secs(125)..secs(140)).contains(&median.total), "{median}");
    assert!(
        (secs(25)..secs(45)).contains(&median.mean_downtime),
        "{median}"
    );
    assert!((140..170).contains(&median.refused_calls), "{median}");
}
