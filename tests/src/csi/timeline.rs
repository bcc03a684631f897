//! When each pod that leaves a node, and its disk, passed each point on the way.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Debug};
use std::time::Instant;

use futures::StreamExt;
use k8s_openapi::api::core::v1::{Node, Pod};
use k8s_openapi::api::storage::v1::VolumeAttachment;
use kube::runtime::WatchStreamExt;
use kube::runtime::watcher::{self, Event, watcher};
use kube::{Api, Client, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

/// In their usual order. A pod can be gone just before or just after its disk is unmounted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Milestone {
    Evicted,
    PodGone,
    Unmounted,
    /// The old node's `volumesInUse` lacks the disk. No detach starts before that.
    ReportedUnused,
    AttachmentDeleted,
    Detached,
    AttachmentCreated,
    Attached,
    Mounted,
    Running,
    /// The new node's `volumesInUse` has the disk. No mount starts before that.
    ReportedInUse,
}

impl Milestone {
    /// All but [`Self::ReportedInUse`], which comes at any time between the pod's end and the mount.
    pub const SEQUENCE: [Self; 10] = [
        Self::Evicted,
        Self::PodGone,
        Self::Unmounted,
        Self::ReportedUnused,
        Self::AttachmentDeleted,
        Self::Detached,
        Self::AttachmentCreated,
        Self::Attached,
        Self::Mounted,
        Self::Running,
    ];
}

impl fmt::Display for Milestone {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Evicted => "evicted",
            Self::PodGone => "pod gone",
            Self::Unmounted => "unmounted",
            Self::ReportedUnused => "reported unused",
            Self::AttachmentDeleted => "attachment deleted",
            Self::Detached => "detached",
            Self::AttachmentCreated => "attachment created",
            Self::Attached => "attached",
            Self::Mounted => "mounted",
            Self::Running => "running",
            Self::ReportedInUse => "reported in use",
        })
    }
}

/// What the API shows of pods whose disks have their names. It knows nothing of mounts.
#[derive(Default)]
pub struct Timeline {
    /// The node that they leave.
    home: String,
    passed: BTreeMap<String, BTreeMap<Milestone, Instant>>,
    in_use_at_home: BTreeSet<String>,
    /// When the kubelet there last changed its `volumesInUse`.
    pub last_report: Option<Instant>,
}

impl Timeline {
    pub fn leaving(home: &str) -> Self {
        Self {
            home: home.into(),
            ..Self::default()
        }
    }

    /// Keeps `timeline` up to date until it is dropped.
    pub async fn follow(client: Client, timeline: watch::Sender<Self>) {
        let pods = Api::namespaced(client.clone(), "default");
        tokio::join!(
            follow(pods, &timeline, Self::see_pod),
            follow(Api::all(client.clone()), &timeline, Self::see_attachment),
            follow(Api::all(client), &timeline, Self::see_node),
        );
    }

    pub fn of(&self, pod: &str) -> BTreeMap<Milestone, Instant> {
        self.passed.get(pod).cloned().unwrap_or_default()
    }

    fn pass(&mut self, pod: &str, milestone: Milestone) {
        let passed = self.passed.entry(pod.into()).or_default();
        passed.entry(milestone).or_insert_with(Instant::now);
    }

    fn see_pod(&mut self, pod: Pod, is_gone: bool) {
        let node = pod.spec.as_ref().and_then(|it| it.node_name.as_ref());
        let phase = pod.status.as_ref().and_then(|it| it.phase.as_deref());
        let milestone = match node == Some(&self.home) {
            true if is_gone => Milestone::PodGone,
            true if pod.metadata.deletion_timestamp.is_some() => Milestone::Evicted,
            false if phase == Some("Running") => Milestone::Running,
            _ => return,
        };
        self.pass(&pod.name_any(), milestone);
    }

    fn see_attachment(&mut self, attachment: VolumeAttachment, is_gone: bool) {
        let is_deleted = attachment.metadata.deletion_timestamp.is_some();
        let milestone = match attachment.spec.node_name == self.home {
            true if is_gone => Milestone::Detached,
            true if is_deleted => Milestone::AttachmentDeleted,
            true => return,
            false if attachment.status.is_some_and(|it| it.attached) => Milestone::Attached,
            false => Milestone::AttachmentCreated,
        };
        if let Some(disk) = attachment.spec.source.persistent_volume_name {
            self.pass(&disk, milestone);
        }
    }

    fn see_node(&mut self, node: Node, _is_gone: bool) {
        let is_home = node.name_any() == self.home;
        let names = node.status.and_then(|it| it.volumes_in_use);
        // Each is `kubernetes.io/csi/DRIVER^HANDLE`.
        let handles = (names.iter().flatten()).filter_map(|it| Some(it.split_once('^')?.1.into()));
        let in_use: BTreeSet<String> = handles.collect();
        if !is_home {
            for disk in &in_use {
                self.pass(disk, Milestone::ReportedInUse);
            }
        } else if in_use != self.in_use_at_home {
            for disk in &self.in_use_at_home - &in_use {
                self.pass(&disk, Milestone::ReportedUnused);
            }
            self.in_use_at_home = in_use;
            self.last_report = Some(Instant::now());
        }
    }
}

async fn follow<K>(api: Api<K>, timeline: &watch::Sender<Timeline>, see: fn(&mut Timeline, K, bool))
where
    K: Resource + Clone + Debug + DeserializeOwned + Send + 'static,
{
    let events = watcher(api, watcher::Config::default());
    let mut events = events.default_backoff().boxed();
    while let Some(event) = events.next().await {
        let (object, is_gone) = match event {
            Ok(Event::Apply(object) | Event::InitApply(object)) => (object, false),
            Ok(Event::Delete(object)) => (object, true),
            _ => continue,
        };
        timeline.send_modify(|timeline| see(timeline, object, is_gone));
    }
}
