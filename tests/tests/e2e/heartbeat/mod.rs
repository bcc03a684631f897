//! The real binary beside real kubelets. Only `baseline`, `dead_nodes` and `short_lease` need the
//! default timers.

mod baseline;
mod credentials;
mod dead_nodes;
mod field_cases;
mod reconnect;
mod restarts;
mod short_lease;

use std::time::{Duration, Instant};

use holdfast_tests::agent::lab_of;
use holdfast_tests::heartbeat::ProtectedNode;
use holdfast_tests::lab::Lab;

const PATIENCE: Duration = Duration::from_secs(90);

/// With short timers: the node is still Ready, and never used up half of its grace period.
#[track_caller]
fn assert_covered(lab: &Lab, node: &ProtectedNode, since: Instant) {
    let (observer, name) = (lab.observer(), node.name());
    let silence = observer.longest_silence(name, since);
    assert!(
        silence < lab.timers().grace_period / 2,
        "{name} was silent for {silence:?}"
    );
    assert_eq!(observer.not_ready_at(name, since), None, "{name}");
}
