//! A Node object, and who has cordoned it.

use holdfast_common::drain::{CORDON_TAINT, DrainPhase, DrainStatus, NodeView};

use crate::drain::scenario::{Scenario, TRIGGER_TAINT, Trigger};
use crate::drain::timeline::{ClusterStep, Timeline, whole_seconds};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Party {
    Holdfast,
    Other,
}

#[derive(Debug)]
pub struct Node {
    number: usize,
    pub view: NodeView,
    pub cordoned_by: Option<Party>,
    /// The status annotation, parsed.
    pub status: Option<DrainStatus>,
}

pub fn node_name(node: usize) -> String {
    format!("node{node}")
}

impl Node {
    pub fn new(number: usize) -> Self {
        Self {
            number,
            view: NodeView::default(),
            cordoned_by: None,
            status: None,
        }
    }

    /// As in the API server, a write that changes nothing keeps the version.
    pub fn change(&mut self, change: impl FnOnce(&mut NodeView)) {
        let before = self.view.clone();
        change(&mut self.view);
        self.view.version += u64::from(self.view != before);
        if self.view.status != before.status {
            self.status = (self.view.status.as_deref()).and_then(DrainStatus::from_annotation);
        }
    }

    /// Cordoning a cordoned node changes nothing, not even the field's manager.
    pub fn cordon(&mut self, party: Party, time: &mut Timeline) {
        self.set_cordon(self.cordoned_by.or(Some(party)), time);
    }

    pub fn uncordon(&mut self, time: &mut Timeline) {
        self.set_cordon(None, time);
    }

    fn set_cordon(&mut self, by: Option<Party>, time: &mut Timeline) {
        self.cordoned_by = by;
        self.change(|view| {
            view.unschedulable = by.is_some();
            view.foreign_cordon = by == Some(Party::Other);
        });
        time.soon(ClusterStep::Taint(self.number));
    }

    pub fn update_taint(&mut self, time: &Timeline) {
        self.change(|view| {
            let added = view.cordoned_at.unwrap_or(whole_seconds(time.wall()));
            view.cordoned_at = view.unschedulable.then_some(added);
            set_taint(view, CORDON_TAINT, view.unschedulable);
        });
    }

    pub fn add_request(&mut self, id: u64, scenario: &Scenario, time: &mut Timeline) {
        match scenario.trigger {
            Trigger::Annotation => self.change(|view| {
                view.request = Some(id.to_string());
                view.options = serde_json::to_string(&scenario.options).ok();
            }),
            Trigger::Taint => self.change(|view| set_taint(view, TRIGGER_TAINT, true)),
            Trigger::Cordon => self.cordon(Party::Other, time),
        }
    }

    pub fn remove_request(&mut self, trigger: Trigger, time: &mut Timeline) {
        match trigger {
            Trigger::Annotation => self.change(|view| (view.request, view.options) = (None, None)),
            Trigger::Taint => self.change(|view| set_taint(view, TRIGGER_TAINT, false)),
            Trigger::Cordon => self.uncordon(time),
        }
    }

    /// The phase that the status gives for the request that is on the Node now.
    pub fn phase(&self, trigger: Trigger) -> Option<DrainPhase> {
        let status = self.status.as_ref()?;
        (request_on(&self.view, trigger)? == status.request).then_some(status.phase)
    }
}

/// The id of the request that the Node carries.
pub fn request_on(view: &NodeView, trigger: Trigger) -> Option<&str> {
    match trigger {
        Trigger::Annotation => view.request.as_deref(),
        Trigger::Taint => (view.taints.iter().any(|key| key == TRIGGER_TAINT))
            .then_some("taint:example.com/retire"),
        Trigger::Cordon => (view.unschedulable && !view.own_cordon).then_some("cordon"),
    }
}

fn set_taint(view: &mut NodeView, key: &str, is_set: bool) {
    view.taints.retain(|it| it != key);
    view.taints.extend(is_set.then(|| key.into()));
    view.taints.sort();
}
