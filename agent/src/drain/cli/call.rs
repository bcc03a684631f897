//! Makes the drain's calls for the command, which has no state machine to retry them.

use std::time::Duration;

use holdfast_common::config::Config;
use holdfast_common::drain::{Answer, Call};
use holdfast_common::k8s::ApiError;

use crate::drain::cluster::Cluster;
use crate::retry::while_busy;

pub const CALL_DEADLINE: Duration = Duration::from_secs(20);

pub async fn ask(cluster: &Cluster, call: Call) -> Result<Answer, ApiError> {
    let config = Config::default();
    let is_scan = call.deadline(&config.drain).is_none();
    let perform = || cluster.perform(call.clone(), &config);
    // A scan retries each page by itself.
    if is_scan {
        perform().await
    } else {
        while_busy(CALL_DEADLINE, perform).await
    }
}
