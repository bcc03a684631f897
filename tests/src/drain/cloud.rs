//! Stands in for the CSI attacher and the cloud behind it: the simulator's model, in real time.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use futures::StreamExt;
use holdfast_sim::cloud::{self as model, Attachment, CloudConfig, Failure, Outcome};
use jiff::Timestamp;
use k8s_openapi::api::storage::v1::VolumeAttachment;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::api::Patch;
use kube::runtime::WatchStreamExt;
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};
use tokio::sync::{Notify, mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::pool::events;
use super::record::{Finished, Record};
use super::weather::{Fault, Operation, Weather};

struct State {
    model: model::Cloud<String>,
    faults: Vec<Fault>,
    /// Leads to the task that writes each VolumeAttachment.
    writers: HashMap<Attachment<String>, mpsc::UnboundedSender<Outcome<String>>>,
}

impl State {
    /// Returns how long the model may be left alone.
    fn advance(&mut self, now: Duration) -> Duration {
        let outcomes = self.model.advance(now, |attachment, operation| {
            let fault = self.faults.iter().find(|fault| {
                fault.operation == operation.into() && attachment.volume.ends_with(fault.volume)
            });
            fault.map(|fault| fault.message.into())
        });
        for outcome in outcomes {
            _ = self.writers[&outcome.attachment].send(outcome);
        }
        (self.model.next_wake()).map_or(Duration::MAX, |wake| wake - now)
    }
}

/// A handle.
#[derive(Clone)]
pub struct Cloud {
    state: Arc<Mutex<State>>,
    /// The model's time zero.
    began: Instant,
    requested: Arc<Notify>,
    attachments: Api<VolumeAttachment>,
    record: watch::Sender<Record>,
}

impl Cloud {
    /// It takes no time until it is told otherwise, and notes what it does in `record`.
    pub fn new(client: Client, record: watch::Sender<Record>) -> Self {
        Self::seeded(client, record, 0)
    }

    /// As [`Cloud::new`], with a seed for its uneven call times.
    pub fn seeded(client: Client, record: watch::Sender<Record>, seed: u64) -> Self {
        let state = State {
            model: model::Cloud::new(Weather::taking(Duration::ZERO).config(), seed),
            faults: Vec::new(),
            writers: HashMap::new(),
        };
        Self {
            state: Arc::new(Mutex::new(state)),
            began: Instant::now(),
            requested: Arc::default(),
            attachments: Api::all(client),
            record,
        }
    }

    /// Holds for calls from now on.
    pub fn set(&self, weather: Weather) {
        let mut state = self.state.lock().unwrap();
        state.model.config = weather.config();
        state.faults = weather.faults;
    }

    /// Holds for calls from now on. The faults stay.
    pub fn configure(&self, config: CloudConfig) {
        self.state.lock().unwrap().model.config = config;
    }

    /// What `change` leaves alone stays as it was configured.
    pub fn change(&self, change: impl FnOnce(&mut Weather)) {
        let State { model, faults, .. } = &mut *self.state.lock().unwrap();
        let config = &mut model.config;
        let mut weather = Weather {
            quota: config.quota,
            latency: config.attach_takes,
            faults: std::mem::take(faults),
        };
        change(&mut weather);
        if weather.latency != config.attach_takes {
            *config = config.clone().taking(weather.latency);
        }
        (config.quota, *faults) = (weather.quota, weather.faults);
    }

    /// Serves the VolumeAttachments of `nodes`, whatever their driver, until it is dropped.
    pub async fn serve(self, nodes: Vec<String>) {
        let mut deleted = HashMap::new();
        let mut tasks = JoinSet::new();
        tasks.spawn(self.clone().keep_time());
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

    async fn keep_time(self) {
        loop {
            let idle = self.state.lock().unwrap().advance(self.began.elapsed());
            _ = timeout(idle, self.requested.notified()).await;
        }
    }

    fn request(&self, request: impl FnOnce(&mut State, Duration)) {
        request(&mut self.state.lock().unwrap(), self.began.elapsed());
        self.requested.notify_one();
    }

    async fn look_after(self, object: VolumeAttachment, mut deleted: watch::Receiver<bool>) {
        let (name, spec) = (object.name_any(), object.spec);
        let attachment = Attachment {
            volume: spec.source.persistent_volume_name.unwrap_or_default(),
            node: spec.node_name,
        };
        self.set_finalizers(&name, &["lab.example/attacher"]).await;
        let (writer, mut outcomes) = mpsc::unbounded_channel();
        self.request(|state, now| {
            state.writers.insert(attachment.clone(), writer);
            // Keeping a disk to one node is left to the attach/detach controller.
            state.model.create(now, attachment.clone(), true);
        });
        let detach = async {
            _ = deleted.wait_for(|deleted| *deleted).await;
            self.request(|state, now| state.model.delete(now, attachment));
        };
        let write = async {
            while let Some(outcome) = outcomes.recv().await {
                let is_last =
                    outcome.operation == model::Operation::Detach && outcome.result.is_ok();
                self.write(&name, outcome).await;
                if is_last {
                    break;
                }
            }
        };
        tokio::join!(detach, write);
    }

    async fn write(&self, name: &str, outcome: Outcome<String>) {
        let operation = outcome.operation.into();
        if let Err(failure) = outcome.result {
            return self.write_failure(name, operation, &failure).await;
        }
        let place = (outcome.attachment.volume, outcome.attachment.node);
        self.record.send_modify(|record| {
            record.finished.push(Finished {
                operation,
                volume: place.0.clone(),
                at: self.began + outcome.at,
            });
        });
        match operation {
            Operation::Attach => {
                self.set_status(name, json!({ "attached": true, "attachError": null }))
                    .await;
                self.record
                    .send_modify(|record| _ = record.attached.insert(place));
            }
            Operation::Detach => {
                self.record
                    .send_modify(|record| _ = record.attached.remove(&place));
                self.set_finalizers(name, &[]).await;
            }
        }
    }

    async fn write_failure(&self, name: &str, operation: Operation, failure: &Failure) {
        self.record.send_modify(|record| match failure {
            Failure::Refused(_) => record.refused_calls += 1,
            Failure::TimedOut => record.timed_out_calls += 1,
        });
        let field = match operation {
            Operation::Attach => "attachError",
            Operation::Detach => "detachError",
        };
        let error = json!({ "time": Time(Timestamp::now()), "message": failure.message() });
        self.set_status(name, json!({ field: error })).await;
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
