//! The real trials' faults in the simulator, to check its models against real kubelets.

use std::time::Duration;

use holdfast_sim::scenario::{Reach, SETTLED, ServerFault, Servers, Trouble};
use holdfast_sim::{Scenario, Time, millis, secs};

use crate::heartbeat::{Fault, Group, NodeResult, Trial, TrialResult};

/// As in a [`Trial`]: the age of the kubelet's last write when the fault begins.
const PHASES: [Duration; 2] = [millis(9600), millis(5300)];

/// What the simulator makes of [`Trial::run`].
pub fn modelled_trial(fault: Fault) -> TrialResult {
    let node_result = |(group, phase, node): (Group, usize, String)| {
        let mut scenario = calm(group);
        // A run is the same up to its first fault, so a calm one tells when the kubelet will write.
        let last_write = scenario.run()[0].kubelet_writes().last().map(|it| it.at);
        let begins = last_write.expect("the kubelet writes") + PHASES[phase];
        inflict(fault, begins, &mut scenario);
        let journal = &scenario.run()[0];
        NodeResult {
            node,
            group,
            silence_seconds: journal.longest_silence(scenario.length).into(),
            went_not_ready: journal.went_not_ready(),
        }
    };
    TrialResult {
        fault,
        nodes: Trial::nodes().map(node_result).collect(),
    }
}

/// Every connection starts out on A.
fn calm(group: Group) -> Scenario {
    let mut scenario = Scenario {
        servers: 2,
        ..Scenario::calm(1)
    };
    match group {
        Group::KubeletAlone => scenario.agent = None,
        Group::Holdfast => {}
        Group::HoldfastBalancerOnly => scenario.reach = Reach::BalancerOnly,
    }
    scenario.add(Time::ZERO, SETTLED, Trouble::BalancerDrops(Servers::B));
    scenario
}

fn inflict(fault: Fault, at: Time, scenario: &mut Scenario) {
    let (seconds, servers, server_fault) = match fault {
        Fault::OneServerLosesEtcd => (90, Servers::A, ServerFault::EtcdStalls),
        Fault::OneServerGoesSilent => (90, Servers::A, ServerFault::LinkStalls),
        Fault::BalancerConnectionsGoSilent => {
            return scenario.add(at, Duration::ZERO, Trouble::BalancerForgets);
        }
        // A server pings etcd after 30 s of silence, and gives it 10 s to answer.
        Fault::EtcdConnectionsGoSilent => (40, Servers::ALL, ServerFault::EtcdConnectionDies),
        Fault::AllServersLoseEtcd { seconds } | Fault::EtcdFreezes { seconds } => {
            (seconds, Servers::ALL, ServerFault::EtcdStalls)
        }
    };
    scenario.add(at, secs(seconds), Trouble::Servers(servers, server_fault));
    if servers == Servers::A {
        scenario.add(at + secs(10), secs(80), Trouble::BalancerDrops(servers));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The silences of real kubelets of Kubernetes 1.34.3 in both phases, for each baseline fault.
    const REAL: [[f64; 2]; 7] = [
        [96.2, 96.0],
        [45.0, 45.6],
        [45.0, 45.0],
        [48.5, 44.2],
        [50.9, 46.7],
        [52.6, 48.3],
        [52.7, 48.4],
    ];

    #[test]
    fn the_model_is_as_silent_as_real_kubelets() {
        for (fault, real) in Fault::BASELINE.into_iter().zip(REAL) {
            let trial = modelled_trial(fault);
            println!("{trial}");
            trial.keeps_the_promise().unwrap();
            // A trial sets no phase where a server stays well, and there the phase adds to this one.
            let tolerance = if fault == Fault::OneServerLosesEtcd {
                5.0
            } else {
                1.5
            };
            for (model, real) in trial.of(Group::KubeletAlone).zip(real) {
                let difference = model.silence_seconds.0 - real;
                assert!(difference.abs() < tolerance, "{fault}: {difference:+.1} s");
            }
        }
    }
}
