//! The node's pods, and what had to be looked up about them.

use std::collections::{BTreeMap, BTreeSet};

use super::agenda::{Agenda, Errand};
use super::call::{Answer, Call};
use super::pod::{ObjectName, Pod, Uid};
use super::volume::{Mount, Volume};

#[derive(Default)]
pub struct Inventory {
    pods: BTreeMap<Uid, Pod>,
    listed: bool,
    /// Pods known to be gone, which a lagging cache must not bring back.
    departed: BTreeSet<Uid>,
    claims: BTreeMap<ObjectName, Option<Volume>>,
    daemon_sets: BTreeMap<ObjectName, bool>,
    lookups: Vec<(Call, Errand)>,
    /// Rises with every change, so that a plan can tell that it is out of date.
    revision: u64,
}

impl Inventory {
    pub fn replace(&mut self, pods: Vec<Pod>) {
        self.pods.clear();
        self.listed = true;
        self.revision += 1;
        pods.into_iter().for_each(|pod| self.update(pod));
    }

    pub(super) fn update(&mut self, pod: Pod) {
        if self.departed.contains(&pod.uid) || self.pods.get(&pod.uid) == Some(&pod) {
            return;
        }
        let claims = pod
            .mounts
            .iter()
            .filter_map(Mount::claim)
            .map(|name| pod.name.sibling(name));
        let claims = claims.filter(|claim| !self.claims.contains_key(claim));
        let daemon_set = pod
            .daemon_set()
            .filter(|name| !self.daemon_sets.contains_key(name));
        for call in claims
            .map(Call::ReadClaim)
            .chain(daemon_set.map(Call::ReadDaemonSet))
        {
            if self.lookups.iter().all(|(queued, _)| *queued != call) {
                self.lookups.push((call, Errand::default()));
            }
        }
        self.pods.insert(pod.uid.clone(), pod);
        self.revision += 1;
    }

    pub(super) fn remove(&mut self, uid: &Uid) {
        self.departed.insert(uid.clone());
        self.revision += u64::from(self.pods.remove(uid).is_some());
    }

    /// Like [`Self::replace`], and looks every claim up again: one may have been bound since.
    pub(super) fn refresh(&mut self, pods: Vec<Pod>) {
        self.claims.clear();
        self.replace(pods);
    }

    /// The calls whose answers a plan needs.
    pub fn open_lookups(&self) -> Vec<Call> {
        self.lookups.iter().map(|(call, _)| call.clone()).collect()
    }

    pub fn learn(&mut self, call: &Call, answer: Answer) {
        match (call, answer) {
            (Call::ReadClaim(claim), Answer::Volume(volume)) => {
                self.claims.insert(claim.clone(), volume);
            }
            (Call::ReadDaemonSet(name), Answer::Exists(exists)) => {
                self.daemon_sets.insert(name.clone(), exists);
            }
            _ => return,
        }
        self.lookups.retain(|(open, _)| open != call);
        self.revision += 1;
    }

    pub(super) fn look_up(&mut self, agenda: &mut Agenda) {
        let mut answered = None;
        for (call, errand) in &mut self.lookups {
            if let Some(answer) = errand.ask(agenda, || call.clone()) {
                answered = Some((call.clone(), answer));
            }
        }
        if let Some((call, answer)) = answered {
            self.learn(&call, answer);
        }
    }

    /// `None` while the pods, or something about them, are unknown.
    pub(super) fn complete_revision(&self) -> Option<u64> {
        (self.listed && self.lookups.is_empty()).then_some(self.revision)
    }

    pub fn pods(&self) -> impl Iterator<Item = &Pod> {
        self.pods.values()
    }

    pub fn pod(&self, uid: &Uid) -> Option<&Pod> {
        self.pods.get(uid)
    }

    pub(super) fn lacks(&self, uid: &Uid) -> bool {
        self.listed && !self.pods.contains_key(uid)
    }

    pub(super) fn has_daemon_set(&self, name: &ObjectName) -> bool {
        self.daemon_sets.get(name) != Some(&false)
    }

    /// The volumes that `pod` keeps attached.
    pub fn volumes<'a>(&'a self, pod: &'a Pod) -> impl Iterator<Item = (&'a Mount, &'a Volume)> {
        let mounts = pod.mounts.iter().filter(|_| !pod.is_finished());
        mounts.filter_map(|mount| match mount {
            Mount::Disk(volume) => Some((mount, volume)),
            Mount::Claim(name) | Mount::Ephemeral(name) => {
                Some((mount, self.claims.get(&pod.name.sibling(name))?.as_ref()?))
            }
        })
    }

    /// A pod that keeps `volume` attached to this node.
    pub(super) fn user_of(&self, volume: &Volume) -> Option<&Pod> {
        self.pods().find(|pod| {
            self.volumes(pod)
                .any(|(_, used)| used.identity() == volume.identity())
        })
    }
}
