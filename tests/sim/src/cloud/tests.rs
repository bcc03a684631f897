use super::Operation::{Attach, Detach};
use super::*;
use crate::{millis, secs};

const DAY: Time = secs(86_400);

fn at(volume: u32, node: u32) -> Attachment<u32> {
    Attachment { volume, node }
}

fn even(preset: Preset) -> Cloud<u32> {
    let mut cloud = Cloud::new(preset.config(), 0);
    cloud.config.noise = 0.0;
    cloud
}

fn attach(cloud: &mut Cloud<u32>, now: Time, volumes: std::ops::Range<u32>, node: u32) {
    volumes.for_each(|volume| cloud.create(now, at(volume, node), false));
}

fn detach(cloud: &mut Cloud<u32>, volumes: std::ops::Range<u32>, node: u32) {
    for volume in volumes {
        cloud.adopt(at(volume, node));
        cloud.delete(Time::ZERO, at(volume, node));
    }
}

/// The millisecond, operation and error of each call that ends by `until`.
fn calls(cloud: &mut Cloud<u32>, until: Time) -> Vec<(u128, Operation, Option<String>)> {
    let row = |it: Outcome<u32>| {
        let error = it.result.err().map(|failure| failure.message().into());
        (it.at.as_millis(), it.operation, error)
    };
    let outcomes = cloud.advance(until, |_, _| None);
    outcomes.into_iter().map(row).collect()
}

/// The millisecond at which each call ends. None may fail.
fn ends(cloud: &mut Cloud<u32>) -> Vec<u128> {
    let calls = calls(cloud, DAY);
    assert!(calls.iter().all(|it| it.2.is_none()), "{calls:?}");
    assert_eq!(cloud.next_wake(), None);
    calls.into_iter().map(|it| it.0).collect()
}

fn failed(ms: u128, operation: Operation, message: &str) -> (u128, Operation, Option<String>) {
    (ms, operation, Some(message.into()))
}

#[test]
fn quota_refuses_the_sixth_call_until_one_has_ended() {
    let mut cloud = even(Preset::Quota);
    attach(&mut cloud, Time::ZERO, 0..6, 0);
    let mut expected = vec![
        failed(0, Attach, THROTTLED),
        failed(1000, Attach, THROTTLED),
    ];
    expected.extend(vec![(2000, Attach, None); 5]);
    expected.push((5000, Attach, None));
    assert_eq!(calls(&mut cloud, DAY), expected);
}

#[test]
fn a_changed_quota_holds_for_the_next_call() {
    let mut cloud = even(Preset::Quota);
    attach(&mut cloud, Time::ZERO, 0..6, 0);
    assert_eq!(calls(&mut cloud, millis(500)).len(), 1);
    cloud.config.quota = 6;
    assert_eq!(ends(&mut cloud)[5], 3000);
}

#[test]
fn roomy_runs_fifty_of_each_verb_at_once_and_then_five_a_second() {
    let mut cloud = even(Preset::Roomy);
    detach(&mut cloud, 0..40, 0);
    attach(&mut cloud, Time::ZERO, 40..92, 1);
    assert_eq!(ends(&mut cloud), [&[3000; 90][..], &[3200, 3400]].concat());
}

#[test]
fn crowded_lets_one_call_through_in_two_and_a_half_seconds_whatever_the_machine() {
    let mut cloud = even(Preset::Crowded);
    (0..3).for_each(|it| cloud.create(Time::ZERO, at(it, it), false));
    assert_eq!(ends(&mut cloud), [3000, 5500, 8000]);
}

#[test]
fn batching_makes_one_update_of_all_that_a_machine_has_queued() {
    let mut cloud = even(Preset::Batching);
    attach(&mut cloud, Time::ZERO, 0..2, 0);
    attach(&mut cloud, millis(900), 2..3, 0);
    attach(&mut cloud, millis(1100), 3..5, 0);
    attach(&mut cloud, millis(1100), 5..6, 1);
    assert_eq!(ends(&mut cloud), [5000, 5000, 5000, 6100, 10_000, 10_000]);
}

#[test]
fn batching_slows_once_a_machine_has_used_its_bucket() {
    let mut cloud = even(Preset::Batching);
    cloud.config = cloud.config.taking(Time::ZERO);
    let (mut now, mut waits) = (Time::ZERO, Vec::new());
    for volume in 0..17 {
        cloud.create(now, at(volume, 0), false);
        let ended = millis(ends(&mut cloud)[0] as u64);
        waits.push((ended - std::mem::replace(&mut now, ended)).as_secs());
    }
    // The twelve tokens, and the two that were added meanwhile.
    assert_eq!(waits, [&[1; 14][..], &[2, 5, 5]].concat());
}

#[test]
fn serial_runs_one_call_at_a_time_on_each_machine() {
    let mut cloud = even(Preset::Serial);
    attach(&mut cloud, Time::ZERO, 0..3, 0);
    attach(&mut cloud, Time::ZERO, 3..4, 1);
    assert_eq!(ends(&mut cloud), [1500, 1500, 3000, 4500]);
}

#[test]
fn detaches_that_hold_every_worker_delay_an_attach_to_an_idle_machine() {
    let mut cloud = even(Preset::Serial);
    detach(&mut cloud, 0..12, 0);
    attach(&mut cloud, Time::ZERO, 12..13, 1);
    // It gets the third worker that becomes free.
    assert!(calls(&mut cloud, DAY).contains(&(6000, Attach, None)));
}

#[test]
fn the_cloud_carries_on_after_a_timeout() {
    let timed_out = failed(15_000, Attach, DEADLINE_EXCEEDED);
    // The retry at 16 s finds the first done, and waits for the second.
    for (takes, seen) in [(15_500, 16_000), (20_000, 20_000)] {
        let mut cloud = Cloud::new(CloudConfig::default().taking(millis(takes)), 0);
        attach(&mut cloud, Time::ZERO, 0..1, 0);
        let expected = [timed_out.clone(), (seen, Attach, None)];
        assert_eq!(calls(&mut cloud, DAY), expected);
    }
}

#[test]
fn a_fault_fails_only_its_calls_and_they_back_off_up_to_five_minutes() {
    let mut cloud = even(Preset::Roomy);
    attach(&mut cloud, Time::ZERO, 0..2, 0);
    let outcomes = cloud.advance(secs(1200), |it, _| (it.volume == 1).then(|| "no".into()));
    let (good, bad): (Vec<_>, Vec<_>) = outcomes.iter().partition(|it| it.result.is_ok());
    assert_eq!((good.len(), good[0].attachment), (1, at(0, 0)));
    assert_eq!(bad[0].result, Err(Failure::Refused("no".into())));
    let waits = bad.windows(2).map(|it| (it[1].at - it[0].at).as_secs());
    let expected = [1, 2, 4, 8, 16, 32, 64, 128, 256, 300, 300];
    assert_eq!(waits.collect::<Vec<_>>(), expected);
}

#[test]
fn only_a_multi_attach_disk_is_attached_while_another_machine_has_it() {
    let mut cloud = even(Preset::Quota);
    detach(&mut cloud, 0..1, 0);
    cloud.create(Time::ZERO, at(0, 1), false);
    let expected = [
        failed(0, Attach, IN_USE),
        failed(1000, Attach, IN_USE),
        (2000, Detach, None),
        (5000, Attach, None),
    ];
    assert_eq!(calls(&mut cloud, DAY), expected);
    cloud.create(secs(10), at(0, 2), true);
    assert_eq!(ends(&mut cloud), [12_000]);
}

#[test]
fn a_deletion_waits_for_the_open_attach_call() {
    let mut cloud = even(Preset::Roomy);
    attach(&mut cloud, Time::ZERO, 0..1, 0);
    cloud.delete(secs(1), at(0, 0));
    let expected = [(3000, Attach, None), (6000, Detach, None)];
    assert_eq!(calls(&mut cloud, DAY), expected);
}

#[test]
fn a_deletion_ends_the_back_off_of_a_refused_attach() {
    let mut cloud = even(Preset::Quota);
    cloud.config.quota = 0;
    attach(&mut cloud, Time::ZERO, 0..1, 0);
    cloud.delete(millis(500), at(0, 0));
    let expected = [failed(0, Attach, THROTTLED), (500, Detach, None)];
    assert_eq!(calls(&mut cloud, DAY), expected);
}

#[test]
fn a_detach_is_refused_while_the_cloud_still_attaches() {
    let mut config = CloudConfig::default().taking(secs(1));
    config.attach_takes = secs(16);
    let mut cloud = Cloud::new(config, 0);
    attach(&mut cloud, Time::ZERO, 0..1, 0);
    cloud.delete(secs(1), at(0, 0));
    let expected = [
        failed(15_000, Attach, DEADLINE_EXCEEDED),
        failed(15_000, Detach, ABORTED),
        (18_000, Detach, None),
    ];
    assert_eq!(calls(&mut cloud, DAY), expected);
}

#[test]
fn call_times_are_uneven_and_follow_the_seed() {
    let run = |seed| {
        let mut cloud = Cloud::new(Preset::Roomy.config(), seed);
        attach(&mut cloud, Time::ZERO, 0..50, 0);
        ends(&mut cloud)
    };
    let times = run(1);
    assert!((2400..2600).contains(&times[0]) && (3400..=3600).contains(&times[49]));
    assert_eq!(times, run(1));
    assert_ne!(times, run(2));
}

#[test]
fn one_call_in_ten_can_be_refused_at_random() {
    let mut cloud = even(Preset::Roomy);
    cloud.config.refuses_one_in = Some(10);
    attach(&mut cloud, Time::ZERO, 0..900, 0);
    let calls = calls(&mut cloud, DAY);
    let refused = calls.iter().filter(|it| it.2.is_some()).count();
    assert_eq!(calls.len() - refused, 900);
    assert!((70..130).contains(&refused), "{refused}");
}
