//! Completes the abridged status from the annotation with the pods that it leaves out.

use std::collections::BTreeMap;

use holdfast_common::drain::{DrainPhase, DrainStatus, Pod, PodChange, Uid};
use holdfast_common::text::printable;

/// What there is to show about one node.
#[derive(Default)]
pub struct Frame {
    pub headline: String,
    /// One line for each pod that is on its way or blocked.
    pub active: Vec<String>,
    /// Said once each.
    pub news: Vec<String>,
}

#[derive(Default)]
pub struct Progress {
    present: BTreeMap<Uid, String>,
    /// Off the node, though their volumes may still be moving.
    left: Vec<String>,
    announced: usize,
    warned: Vec<String>,
}

impl Progress {
    pub fn see_pods(&mut self, change: PodChange) {
        let entry = |pod: Pod| (pod.uid, pod.name.to_string());
        match change {
            PodChange::Listed(pods) => {
                let before =
                    std::mem::replace(&mut self.present, pods.into_iter().map(entry).collect());
                let gone = before
                    .into_iter()
                    .filter(|(uid, _)| !self.present.contains_key(uid));
                self.left.extend(gone.map(|(_, name)| name));
            }
            PodChange::Changed(pod) => self.present.extend([entry(*pod)]),
            PodChange::Deleted(uid) => self.left.extend(self.present.remove(&uid)),
            PodChange::Interrupted(_) => {}
        }
    }

    pub fn frame(&mut self, status: &DrainStatus) -> Frame {
        // The annotation lags, so its count bounds how many of the pods that left have arrived.
        let arrived = |name: &mut String| status.pods.iter().all(|pod| pod.pod != *name);
        let most = (status.moved as usize).saturating_sub(self.announced);
        let moved: Vec<_> = self.left.extract_if(.., arrived).take(most).collect();
        self.announced += moved.len();
        let mut news: Vec<_> = moved
            .iter()
            .map(|name| format!("{:<11} {}", "Moved", printable(name)))
            .collect();
        let warnings = status
            .warnings
            .iter()
            .filter(|warning| !self.warned.contains(warning));
        news.extend(warnings.map(|warning| format!("warning: {}", printable(warning))));
        self.warned.clone_from(&status.warnings);
        if status.phase.is_final() {
            return Frame {
                news,
                ..Frame::default()
            };
        }

        let mut active: Vec<_> = status.pods.iter().map(ToString::to_string).collect();
        let queued = (status.remaining as usize).saturating_sub(active.len());
        if queued > 0 && status.phase == DrainPhase::Draining {
            active.push(format!(
                "{:<11} {queued} more, for a slot or for their wave",
                "Queued"
            ));
        }
        Frame {
            headline: status.headline(),
            active,
            news,
        }
    }
}
