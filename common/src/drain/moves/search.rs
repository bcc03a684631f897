//! Finds replacements whose names are unknown, with one list for a namespace.
//!
//! A new pod is Pending at first, and few pods are, so that list is polled. The whole namespace is
//! listed only for a replacement that has not shown up there.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::time::Duration;

use super::replacement::{Progress, Replacement, State};
use crate::drain::calls::{Context, RetryingCall, poll_interval};
use crate::drain::pod_query::PodQuery;
use crate::drain::protocol::{Answer, Call};
use crate::k8s::{Pod, Uid};
use crate::retry::Backoff;
use crate::time::Uptime;

const MIN_POLL: Duration = Duration::from_millis(400);
const FULL_LISTS: Backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(30));
/// A list is followed by a pause this many times as long, which slows the large ones down.
const PAUSE_FACTOR: u32 = 4;
const MAX_PAUSE: Duration = Duration::from_secs(30);

/// Why a pod is taken for a replacement, the best reason first.
#[derive(Clone, Copy, PartialEq)]
enum Likeness {
    Name,
    Mount,
    Controller,
}

pub struct Search {
    list: RetryingCall,
    /// The latest list is of all pods.
    is_full: bool,
    /// The pods for which the latest list was sent, and of them those that were gone by then.
    asked: BTreeSet<Uid>,
    gone: BTreeSet<Uid>,
    wants_full: bool,
    next_full: Uptime,
    full_lists: Backoff,
}

impl Default for Search {
    fn default() -> Self {
        Self {
            list: RetryingCall::default(),
            is_full: false,
            asked: BTreeSet::new(),
            gone: BTreeSet::new(),
            wants_full: false,
            next_full: Uptime::ZERO,
            full_lists: FULL_LISTS,
        }
    }
}

impl Search {
    pub fn send(&mut self, context: &mut Context, wanted: &[&mut Replacement]) {
        let is_sent = self.list.try_send(context, || {
            let mut query = PodQuery {
                namespace: wanted[0].of.name.namespace.clone(),
                pending_only: !self.wants_full,
                ..PodQuery::default()
            };
            for it in wanted {
                query.names.insert(it.of.name.name.clone());
                (query.names).extend(it.pod().map(|pod| pod.name.name.clone()));
                query.mounts.extend(it.own_mounts().cloned());
                if let Some(uid) = it.owner.uid.clone() {
                    let since = query.controllers.entry(uid).or_insert(it.owner.since);
                    *since = it.owner.since.min(*since);
                }
            }
            Call::FindReplacements(query)
        });
        if is_sent {
            self.is_full = self.wants_full;
            self.asked = wanted.iter().map(|it| it.of.uid.clone()).collect();
            let gone = wanted.iter().filter(|it| it.progress != Progress::Stopping);
            self.gone = gone.map(|it| it.of.uid.clone()).collect();
        }
    }

    /// `taken` has the pods that are known to be no candidates. Returns the pods whose replacement
    /// is missing.
    pub fn handle_reply(
        &mut self,
        context: &mut Context,
        wanted: &mut [&mut Replacement],
        taken: &BTreeSet<Uid>,
    ) -> Vec<Uid> {
        let Some(Ok(Answer::Pods(mut pods))) = self.list.handle_reply(context) else {
            return Vec::new();
        };
        let now = context.now();
        let asked = wanted.iter_mut().map(|it| &mut **it);
        let asked = asked.filter(|it| self.asked.contains(&it.of.uid));
        let (found, mut open): (Vec<_>, Vec<_>) = asked.partition(|it| it.pod().is_some());
        for it in found {
            let uid = it.pod().map(|pod| &pod.uid);
            match pods.iter().position(|pod| Some(&pod.uid) == uid) {
                Some(index) => it.handle_found(pods.swap_remove(index), now),
                None => it.is_stale = true,
            }
        }
        pods.retain(|pod| !taken.contains(&pod.uid));
        // Siblings cannot be told apart, so the one that is worst off is picked first, and
        // for a pod that has yet to be counted.
        pods.sort_by_key(|pod| (pod.node.is_some(), Reverse(pod.created), pod.lifecycle));
        open.sort_by_key(|it| it.progress == Progress::Moved);
        for likeness in [Likeness::Name, Likeness::Mount, Likeness::Controller] {
            open.retain_mut(|it| {
                let is_it = |pod: &Pod| self.is_like(it, pod, likeness, &context.node);
                let index = pods.iter().position(is_it);
                index
                    .map(|index| it.handle_found(pods.remove(index), now))
                    .is_none()
            });
        }
        open.iter_mut().for_each(|it| it.answered_at = now);
        open.retain(|it| self.gone.contains(&it.of.uid));

        if self.is_full {
            self.next_full = now + self.full_lists.next_wait(&mut context.rng);
        }
        let is_new = open.iter().any(|it| matches!(it.state, State::Unknown));
        self.wants_full = !self.is_full && !open.is_empty() && (is_new || self.next_full <= now);
        let missing = open.iter().filter(|_| self.is_full);
        let missing = missing.map(|it| it.of.uid.clone()).collect();
        if !self.wants_full {
            let youngest = wanted.iter().map(|it| it.polled_since).max();
            let interval = poll_interval(now.since(youngest.unwrap_or(now)));
            let pause = now.since(self.list.sent) * PAUSE_FACTOR;
            self.list
                .delay(context, interval.max(MIN_POLL).max(pause.min(MAX_PAUSE)));
        }
        missing
    }

    fn is_like(&self, it: &Replacement, pod: &Pod, likeness: Likeness, node: &str) -> bool {
        let is_new = it.owner.since <= pod.created;
        let is_here = pod.node.as_deref() == Some(node);
        // The first full list can come before the right pod is created.
        let is_missing = self.is_full && matches!(it.state, State::Missing(_));
        match likeness {
            Likeness::Name => is_new && pod.name == it.of.name,
            Likeness::Mount => {
                let mounts_it = it.own_mounts().any(|mount| pod.mounts.contains(mount));
                mounts_it && !pod.is_finished() && (is_new || (is_missing && !is_here))
            }
            Likeness::Controller => {
                let owner = pod.controller.as_ref().map(|controller| &controller.uid);
                // Only the full list shows that no pod has taken its disk, or that none is newer.
                let follows_it = it.of.deleted_at.is_some_and(|at| at <= pod.created);
                let is_likely = pod.node.is_none() || follows_it;
                let may_guess = is_missing || (is_likely && it.own_mounts().next().is_none());
                is_new && may_guess && owner.is_some() && owner == it.owner.uid.as_ref()
            }
        }
    }
}
