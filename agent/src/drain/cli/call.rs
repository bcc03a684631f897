//! Makes the drain's calls for the command, which has no state machine to retry them.

use std::time::Duration;

use holdfast_common::config::Config;
use holdfast_common::drain::{Answer, Call};
use holdfast_common::k8s::ApiError;
use kube::Client;
use tokio::sync::Semaphore;

use crate::drain::cluster::Cluster;
use crate::retry::{while_busy, within};

const CALL_DEADLINE: Duration = Duration::from_secs(20);
/// Each takes a connection.
pub const CALLS_AT_ONCE: usize = 16;

pub struct Caller {
    pub client: Client,
    deadline: Duration,
    in_flight: Semaphore,
}

impl Caller {
    pub fn new(client: Client, request_timeout: Option<Duration>) -> Self {
        Self {
            client,
            deadline: CALL_DEADLINE.max(request_timeout.unwrap_or_default()),
            in_flight: Semaphore::new(CALLS_AT_ONCE),
        }
    }

    pub fn cluster(&self, node: &str) -> Cluster {
        Cluster::new(self.client.clone(), node, "")
    }

    /// Repeats the call while the servers are busy. The deadline runs from its turn.
    pub async fn call<T, F: Future<Output = Result<T, ApiError>>>(
        &self,
        call: impl FnMut() -> F,
    ) -> Result<T, ApiError> {
        self.in_turn(while_busy(self.deadline, call)).await
    }

    pub async fn call_once<T>(
        &self,
        call: impl Future<Output = Result<T, ApiError>>,
    ) -> Result<T, ApiError> {
        self.in_turn(within(self.deadline, call)).await
    }

    pub async fn ask(&self, cluster: &Cluster, call: Call) -> Result<Answer, ApiError> {
        let config = Config::default();
        let is_scan = call.deadline(&config.drain).is_none();
        let perform = || cluster.perform(call.clone(), &config);
        // A scan retries each page by itself.
        if is_scan {
            self.in_turn(perform()).await
        } else {
            self.call(perform).await
        }
    }

    /// For work that makes one call at a time, and has a deadline of its own.
    pub async fn in_turn<T>(&self, work: impl Future<Output = T>) -> T {
        let _turn = self.in_flight.acquire().await;
        work.await
    }
}
