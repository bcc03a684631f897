//! Stands in for the CSI attacher and the cloud behind it.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use futures::StreamExt;
use jiff::Timestamp;
use k8s_openapi::api::storage::v1::VolumeAttachment;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::api::Patch;
use kube::runtime::WatchStreamExt;
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::pool::events;
use super::record::{Finished, Record};

/// The attacher doubles its wait after each failure, between these two.
const FIRST_BACKOFF: Duration = Duration::from_secs(1);
const MAX_BACKOFF: Duration = Duration::from_secs(300);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Attach,
    Detach,
}

/// How the cloud behaves.
#[derive(Clone, Debug)]
pub struct Weather {
    /// It runs this many operations at once, and refuses the rest.
    pub quota: usize,
    pub latency: Duration,
    pub faults: Vec<Fault>,
}

/// Fails an operation on every volume whose name ends in `volume`.
#[derive(Clone, Debug)]
pub struct Fault {
    pub operation: Operation,
    pub volume: &'static str,
    pub message: &'static str,
}

impl Weather {
    pub const THROTTLED: &str =
        "rpc error: code = Internal desc = StatusCode: 503, api error RequestLimitExceeded";

    /// No quota and no faults.
    pub fn taking(latency: Duration) -> Self {
        Self {
            quota: usize::MAX,
            latency,
            faults: Vec::new(),
        }
    }
}

struct State {
    weather: Weather,
    running: usize,
}

/// A handle.
#[derive(Clone)]
pub struct Cloud {
    state: Arc<Mutex<State>>,
    attachments: Api<VolumeAttachment>,
    record: watch::Sender<Record>,
}

/// Counts against the quota until it is dropped.
struct Running<'a>(&'a Mutex<State>);

impl Drop for Running<'_> {
    fn drop(&mut self) {
        self.0.lock().unwrap().running -= 1;
    }
}

impl Cloud {
    /// It takes no time until it is told otherwise, and notes what it does in `record`.
    pub fn new(client: Client, record: watch::Sender<Record>) -> Self {
        let state = State {
            weather: Weather::taking(Duration::ZERO),
            running: 0,
        };
        Self {
            state: Arc::new(Mutex::new(state)),
            attachments: Api::all(client),
            record,
        }
    }

    /// Holds for calls from now on.
    pub fn set(&self, weather: Weather) {
        self.state.lock().unwrap().weather = weather;
    }

    pub fn change(&self, change: impl FnOnce(&mut Weather)) {
        change(&mut self.state.lock().unwrap().weather);
    }

    /// Serves the VolumeAttachments of `nodes`, whatever their driver, until it is dropped.
    pub async fn serve(self, nodes: Vec<String>) {
        let mut deleted = HashMap::new();
        let mut tasks = JoinSet::new();
        let mut seen = events(self.attachments.clone()).applied_objects().boxed();
        while let Some(next) = seen.next().await {
            let Some(attachment) = next.ok().filter(|it| nodes.contains(&it.spec.node_name)) else {
                continue;
            };
            let is_deleted = attachment.metadata.deletion_timestamp.is_some();
            let signal = deleted.entry(attachment.uid()).or_insert_with(|| {
                let (signal, deleted) = watch::channel(false);
                tasks.spawn(self.clone().look_after(attachment, deleted));
                signal
            });
            signal.send_replace(is_deleted);
        }
    }

    async fn look_after(self, attachment: VolumeAttachment, mut deleted: watch::Receiver<bool>) {
        let (name, spec) = (attachment.name_any(), attachment.spec);
        let volume = spec.source.persistent_volume_name.unwrap_or_default();
        let place = (volume.clone(), spec.node_name);
        let attach = async {
            self.set_finalizers(&name, &["lab.example/attacher"]).await;
            self.carry_out(Operation::Attach, &name, &volume).await;
            self.set_status(&name, json!({ "attached": true, "attachError": null }))
                .await;
            self.record
                .send_modify(|record| _ = record.attached.insert(place.clone()));
            std::future::pending().await
        };
        tokio::select! {
            () = attach => {}
            _ = deleted.wait_for(|deleted| *deleted) => {}
        }
        self.carry_out(Operation::Detach, &name, &volume).await;
        self.record
            .send_modify(|record| _ = record.attached.remove(&place));
        self.set_finalizers(&name, &[]).await;
    }

    async fn carry_out(&self, operation: Operation, attachment: &str, volume: &str) {
        let mut backoff = FIRST_BACKOFF;
        while let Err(message) = self.call(operation, volume).await {
            self.record.send_modify(|record| record.refused_calls += 1);
            let field = match operation {
                Operation::Attach => "attachError",
                Operation::Detach => "detachError",
            };
            let error = json!({ "time": Time(Timestamp::now()), "message": message });
            self.set_status(attachment, json!({ field: error })).await;
            sleep(backoff).await;
            backoff = MAX_BACKOFF.min(backoff * 2);
        }
        self.record.send_modify(|record| {
            record.finished.push(Finished {
                operation,
                volume: volume.into(),
                at: Instant::now(),
            });
        });
    }

    async fn call(&self, operation: Operation, volume: &str) -> Result<(), &'static str> {
        let latency = {
            let State { weather, running } = &mut *self.state.lock().unwrap();
            let applies =
                |fault: &&Fault| fault.operation == operation && volume.ends_with(fault.volume);
            if let Some(fault) = weather.faults.iter().find(applies) {
                return Err(fault.message);
            }
            if *running >= weather.quota {
                return Err(Weather::THROTTLED);
            }
            *running += 1;
            weather.latency
        };
        let _running = Running(&self.state);
        sleep(latency).await;
        Ok(())
    }

    // These fail only for an attachment that is gone.
    async fn set_finalizers(&self, name: &str, finalizers: &[&str]) {
        let patch = Patch::Merge(json!({ "metadata": { "finalizers": finalizers } }));
        _ = self
            .attachments
            .patch(name, &Default::default(), &patch)
            .await;
    }

    async fn set_status(&self, name: &str, status: Value) {
        let patch = Patch::Merge(json!({ "status": status }));
        _ = self
            .attachments
            .patch_status(name, &Default::default(), &patch)
            .await;
    }
}
