//! Setting the phase of real kubelets.

use std::time::{Duration, Instant};

use tokio::time::{sleep, sleep_until};

use crate::lab::{Lab, Link};

/// The longest that a kubelet rests between renewals, with a little to spare.
const KUBELET_REST: Duration = Duration::from_secs(11);

/// Returns when the last write of the kubelets behind each link has the age given with it.
/// The oldest comes first, and `pacer` is a node behind that link.
///
/// A kubelet counts its period from the end of its last renewal, so holding that renewal back
/// and letting it go at the right moment sets its phase.
pub async fn bring_into_phase(lab: &Lab, pacer: &str, phases: &[(&Link, Duration)]) {
    let oldest = phases[0].1;
    phases.iter().for_each(|(link, _)| link.stall());
    sleep(KUBELET_REST).await;
    let planned = Instant::now() + oldest;
    for (link, age) in phases {
        sleep_until((planned - *age).into()).await;
        link.restore();
    }
    let paced = lab.observer().last_write(pacer);
    sleep_until(paced.map_or(planned, |write| write.at + oldest).into()).await;
}
