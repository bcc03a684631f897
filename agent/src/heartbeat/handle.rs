//! How other threads reach the heartbeat.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use holdfast_common::client::Job;
use holdfast_common::heartbeat::{Event, Heartbeat, Memory};
use holdfast_common::k8s::ApiError;
use tokio::sync::{Semaphore, mpsc, watch};

use super::driver::{Message, ReconnectRequest, SharedRoute};
use super::jobs::WantedRuns;
use crate::api::Route;
use crate::clock;
use crate::store::{Record, Store};

/// Longer than any scheduling delay on a busy node, and far shorter than the grace period.
const STUCK_AFTER: Duration = Duration::from_secs(10);

impl Record for Memory {
    const KEY: &'static str = "heartbeat";
    const VERSION: u32 = 1;
}

#[derive(Clone)]
pub struct Handle {
    pub(super) inbox: mpsc::UnboundedSender<Message>,
    pub(super) published: watch::Receiver<Arc<Heartbeat>>,
    pub(super) memory: watch::Receiver<Option<Memory>>,
    pub(super) wanted_runs: Arc<WantedRuns>,
    pub(super) shared_route: watch::Receiver<Option<SharedRoute>>,
    pub(super) calls: Arc<Semaphore>,
    pub(crate) reconnect_requests: watch::Receiver<Option<ReconnectRequest>>,
    pub route: Route,
}

impl Handle {
    pub fn tell(&self, event: Event) {
        // `ended` reports a heartbeat that has gone.
        let _ = self.inbox.send(Message::Event(event));
    }

    /// A copy of the state machine as of its last step.
    pub fn snapshot(&self) -> Arc<Heartbeat> {
        self.published.borrow().clone()
    }

    /// How long the fleet needs for one request each, at `per_second` in all.
    pub fn fleet_spread(&self, per_second: u32) -> Duration {
        Duration::from_secs(self.snapshot().cluster().nodes.unwrap_or_default().into()) / per_second
    }

    pub fn is_stuck(&self) -> bool {
        self.snapshot()
            .next_wake()
            .is_some_and(|wake| clock::uptime().since(wake) > STUCK_AFTER)
    }

    /// Returns only if the heartbeat's thread has panicked.
    pub async fn ended(&self) {
        self.inbox.closed().await;
    }

    /// Sends the stored record to the heartbeat, and then stores each change.
    pub async fn keep_memory(mut self, store: Store) {
        self.tell(Event::Recalled(Box::new(
            store.load().await.unwrap_or_default(),
        )));
        while self.memory.changed().await.is_ok() {
            let memory = self.memory.borrow_and_update().clone();
            if let Some(memory) = memory {
                // The store reports its own trouble.
                let _ = store.save(&memory).await;
            }
            // Each 429 changes the memory. One write a second is enough.
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }

    /// Makes `request` each time that the machine starts `job`, and drops it when that is stopped.
    pub(crate) async fn serve_job<F>(&self, job: Job, mut request: impl FnMut() -> F)
    where
        F: Future<Output = Result<(), ApiError>>,
    {
        let mut wanted = self.wanted_runs[&job].clone();
        loop {
            let run = *wanted.borrow_and_update();
            let work = async {
                if let Some(run) = run {
                    let failure = request().await.err().map(Into::into);
                    let _ = self.inbox.send(Message::JobEnded(run, failure));
                }
                pending().await
            };
            let changed = tokio::select! {
                biased;
                changed = wanted.changed() => changed,
                never = work => never,
            };
            if changed.is_err() {
                return;
            }
        }
    }
}
