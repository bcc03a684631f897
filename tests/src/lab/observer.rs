//! A record of what the node controller can see: every Lease write and change of `Ready`.

use std::collections::{BTreeMap, HashMap};
use std::fmt::Debug;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::Result;
use futures::StreamExt;
use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::Node;
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use tokio::task::JoinSet;

use super::wait::wait_for;

#[derive(Clone, Debug)]
pub struct LeaseWrite {
    /// When the observer saw it.
    pub at: Instant,
    pub renew_time: Option<Timestamp>,
    /// Whether `renew_time` exceeds all earlier ones. Only such a write ends a silence.
    pub renewed: bool,
    /// The field manager that last changed `renewTime`.
    pub manager: Option<String>,
    pub annotations: BTreeMap<String, String>,
    pub resource_version: String,
}

impl LeaseWrite {
    pub fn by_kubelet(&self) -> bool {
        self.manager.as_deref() == Some("kubelet")
    }
}

/// The status of a node's `Ready` condition. Both `False` and `Unknown` show as NotReady.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ready {
    True,
    False,
    Unknown,
}

#[derive(Clone, Copy, Debug)]
pub struct Transition {
    pub at: Instant,
    pub to: Ready,
}

#[derive(Default)]
struct History {
    writes: Vec<LeaseWrite>,
    highest_renew_time: Option<Timestamp>,
    transitions: Vec<Transition>,
}

type Histories = Arc<Mutex<HashMap<String, History>>>;

/// A handle. It watches through the private server, so no link's fault blinds it.
#[derive(Clone)]
pub struct Observer {
    histories: Histories,
    _watches: Arc<JoinSet<()>>,
}

impl Observer {
    pub(super) fn start(client: Client) -> Self {
        let histories = Histories::default();
        let leases = Api::namespaced(client.clone(), "kube-node-lease");
        let mut watches = JoinSet::new();
        watches.spawn(follow(leases, histories.clone(), History::record_lease));
        watches.spawn(follow(
            Api::all(client),
            histories.clone(),
            History::record_node,
        ));
        Self {
            histories,
            _watches: Arc::new(watches),
        }
    }

    pub fn writes_since(&self, node: &str, since: Instant) -> Vec<LeaseWrite> {
        self.read(node, |history| {
            history
                .writes
                .iter()
                .filter(|write| write.at >= since)
                .cloned()
                .collect()
        })
    }

    pub fn last_write(&self, node: &str) -> Option<LeaseWrite> {
        self.read(node, |history| history.writes.last().cloned())
    }

    /// The longest time between two renewals, among the silences that reach past `since`.
    /// The one that was under way at `since` counts in full, and so does the one still open.
    ///
    /// # Panics
    /// If the node's Lease was never renewed, since any answer could pass a test by mistake.
    pub fn longest_silence(&self, node: &str, since: Instant) -> Duration {
        self.read(node, |history| {
            history.longest_silence(since, Instant::now())
        })
        .unwrap_or_else(|| panic!("the Lease of {node} was never renewed"))
    }

    pub fn transitions(&self, node: &str) -> Vec<Transition> {
        self.read(node, |history| history.transitions.clone())
    }

    pub fn is_ready(&self, node: &str) -> bool {
        self.transitions(node)
            .last()
            .is_some_and(|last| last.to == Ready::True)
    }

    /// When the node first went NotReady at or after `since`, if it did.
    pub fn not_ready_at(&self, node: &str, since: Instant) -> Option<Instant> {
        let mut transitions = self.transitions(node).into_iter();
        transitions
            .find(|change| change.at >= since && change.to != Ready::True)
            .map(|change| change.at)
    }

    /// Waits for the next write of the node's Lease, whoever makes it.
    pub async fn next_write(&self, node: &str, timeout: Duration) -> Result<LeaseWrite> {
        self.next_write_where(node, timeout, |_| true).await
    }

    /// Waits for the next write that is `wanted`, such as [`LeaseWrite::by_kubelet`].
    /// It may return 0.1 s late, so take phases from the write's `at`.
    pub async fn next_write_where(
        &self,
        node: &str,
        timeout: Duration,
        wanted: impl Fn(&LeaseWrite) -> bool,
    ) -> Result<LeaseWrite> {
        let since = Instant::now();
        let probe = async || self.writes_since(node, since).into_iter().find(&wanted);
        wait_for(&format!("a write to the Lease of {node}"), timeout, probe).await
    }

    /// Waits for [`Observer::not_ready_at`] to have an answer.
    pub async fn wait_not_ready(
        &self,
        node: &str,
        since: Instant,
        timeout: Duration,
    ) -> Result<Instant> {
        wait_for(&format!("{node} to go NotReady"), timeout, async || {
            self.not_ready_at(node, since)
        })
        .await
    }

    fn read<T>(&self, node: &str, read: impl FnOnce(&History) -> T) -> T {
        read(
            self.histories
                .lock()
                .unwrap()
                .get(node)
                .unwrap_or(&History::default()),
        )
    }
}

async fn follow<K>(api: Api<K>, histories: Histories, record: fn(&mut History, &K, Instant))
where
    K: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
{
    // Listing from the server's cache works even while etcd is frozen.
    let mut objects = watcher(api, watcher::Config::default().any_semantic())
        .applied_objects()
        .boxed();
    while let Some(object) = objects.next().await {
        match object {
            Ok(object) => {
                record(
                    histories
                        .lock()
                        .unwrap()
                        .entry(object.name_any())
                        .or_default(),
                    &object,
                    Instant::now(),
                );
            }
            Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
        }
    }
}

impl History {
    fn record_lease(&mut self, lease: &Lease, at: Instant) {
        let resource_version = lease.resource_version().unwrap_or_default();
        if self
            .writes
            .last()
            .is_some_and(|last| last.resource_version == resource_version)
        {
            return;
        }
        let renew_time = lease
            .spec
            .as_ref()
            .and_then(|spec| Some(spec.renew_time.as_ref()?.0));
        let owner = lease.managed_fields().iter().find(|entry| {
            entry
                .fields_v1
                .as_ref()
                .is_some_and(|fields| fields.0.pointer("/f:spec/f:renewTime").is_some())
        });
        self.writes.push(LeaseWrite {
            at,
            renew_time,
            renewed: renew_time > self.highest_renew_time,
            manager: owner.and_then(|entry| entry.manager.clone()),
            annotations: lease.annotations().clone(),
            resource_version,
        });
        self.highest_renew_time = self.highest_renew_time.max(renew_time);
    }

    fn record_node(&mut self, node: &Node, at: Instant) {
        let mut conditions = node
            .status
            .iter()
            .flat_map(|status| status.conditions.iter().flatten());
        let to = match conditions
            .find(|condition| condition.type_ == "Ready")
            .map(|ready| ready.status.as_str())
        {
            Some("True") => Ready::True,
            Some("False") => Ready::False,
            Some(_) => Ready::Unknown,
            None => return,
        };
        if self.transitions.last().is_none_or(|last| last.to != to) {
            self.transitions.push(Transition { at, to });
        }
    }

    fn longest_silence(&self, since: Instant, now: Instant) -> Option<Duration> {
        let renewals = self
            .writes
            .iter()
            .filter(|write| write.renewed)
            .map(|write| write.at);
        let ends = renewals.clone().skip(1).chain([now]);
        renewals
            .zip(ends)
            .filter(|(_, end)| *end >= since)
            .map(|(start, end)| end - start)
            .max()
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;

    use super::*;

    #[test]
    fn a_silence_lasts_until_the_renew_time_is_raised() {
        let start = Instant::now();
        let at = |second| start + Duration::from_secs(second);
        let mut history = History::default();
        for (seen, renew_time) in [(0, 100), (30, 130), (40, 90), (50, 150)] {
            let mut lease = Lease::default();
            lease.metadata.resource_version = Some(seen.to_string());
            lease.spec.get_or_insert_default().renew_time =
                Some(MicroTime(Timestamp::from_second(renew_time).unwrap()));
            history.record_lease(&lease, at(seen));
        }
        let longest = |since, now| {
            history
                .longest_silence(at(since), at(now))
                .unwrap()
                .as_secs()
        };
        assert_eq!(longest(29, 51), 30, "the silence under way counts in full");
        assert_eq!(longest(31, 51), 20, "a lower renewTime ends nothing");
        assert_eq!(longest(31, 75), 25, "the open silence counts");
    }
}
