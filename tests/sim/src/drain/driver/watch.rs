//! An agent's watch on its node's pods, served by a cache that can lag.

use holdfast_common::drain::PodChange;

use crate::drain::api::World;
use crate::drain::cluster::PodCache;
use crate::drain::coverage::Occurrence;
use crate::drain::scenario::Fault;

#[derive(Default)]
pub struct PodWatch {
    /// How much of the pods' history it has delivered. `None` if a list is due.
    position: Option<usize>,
    has_listed: bool,
}

impl PodWatch {
    /// Makes it list again. Returns whether it was open.
    pub fn close(&mut self) -> bool {
        self.position.take().is_some()
    }

    pub fn is_open(&self) -> bool {
        self.position.is_some()
    }

    pub fn is_behind(&self, node: usize, cache: &PodCache) -> bool {
        (self.position).is_none_or(|position| cache.next_on(node, position).is_some())
    }

    /// What it delivers now.
    pub fn poll(&mut self, node: usize, world: &mut World) -> Vec<PodChange> {
        let (end, cache, time) = (
            world.cache_position(),
            &world.cluster.cache,
            &mut world.time,
        );
        let Some(position) = &mut self.position else {
            self.position = Some(end);
            let stale = match std::mem::replace(&mut self.has_listed, true) {
                true => Occurrence::StaleRelist,
                false => Occurrence::StaleFirstList,
            };
            time.note_if(self.is_behind(node, cache), stale);
            return vec![PodChange::Listed(
                cache.list(Some(node), end).cloned().collect(),
            )];
        };
        let mut changes = Vec::new();
        while let Some((at, change)) = cache.next_on(node, *position).filter(|(at, _)| *at < end) {
            *position = at + 1;
            changes.push(match change.is_gone {
                true => PodChange::Deleted(change.pod.uid.clone()),
                false => PodChange::Changed(change.pod.clone().into()),
            });
            if time.suffers(Fault::SlowWatch) {
                break;
            }
        }
        time.note_if(self.is_behind(node, cache), Occurrence::LateWatchEvent);
        changes
    }
}
