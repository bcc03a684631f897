//! Joins the agents' outage records into the fleet's outages, and sums up a trial.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::survey::Survey;
use crate::config::Mode;
use crate::status::{Outage, OutageCause, Status, Verdict};
use crate::time::Seconds;

/// A record starts at the kubelet's last write, so those of one fault start within a period or two.
const SAME_START: SignedDuration = SignedDuration::from_secs(30);

/// One outage, on all the nodes that it reached.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Incident {
    pub started: Timestamp,
    pub ongoing: bool,
    /// The longest that a kubelet was silent.
    pub kubelet_silent_seconds: Seconds,
    /// The explanation that most agents give, among those that name a server if any does.
    pub cause: Option<String>,
    pub nodes: usize,
    pub verdicts: Verdicts,
}

/// The nodes, by [`Verdict`].
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Verdicts {
    pub within_grace: Vec<String>,
    pub kept: Vec<String>,
    pub past_grace: Vec<String>,
    pub would_have_kept: Vec<String>,
    pub would_have_kept_if_freed: Vec<String>,
    pub would_not_have_kept: Vec<String>,
    /// Past the grace period under an observing agent of the first release, which gives no verdict.
    pub undetermined: Vec<String>,
}

/// What the agents in `observe` mode saw. A node counts once in each figure.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Trial {
    pub observing: usize,
    pub would_have_kept: usize,
    /// How many outages those nodes would have been kept in.
    pub outages: usize,
    pub would_have_kept_if_freed: usize,
    pub would_not_have_kept: usize,
    pub undetermined: usize,
}

struct Record<'a> {
    status: &'a Status,
    outage: &'a Outage,
    ongoing: bool,
}

/// Newest first.
pub(super) fn incidents(survey: &Survey) -> Vec<Incident> {
    let mut records = Vec::new();
    for status in survey.statuses() {
        let past = status.heartbeat.outages.iter().map(|it| (it, false));
        let all = past.chain(status.heartbeat.ongoing_outage.iter().map(|it| (it, true)));
        records.extend(all.map(|(outage, ongoing)| Record {
            status,
            outage,
            ongoing,
        }));
    }
    // A kubelet that fails during another fault is no part of it.
    let is_own_fault = |it: &Record| it.outage.cause == Some(OutageCause::KubeletUnhealthy);
    records.sort_by_key(|it| (is_own_fault(it), it.outage.started));
    let mut incidents = Vec::new();
    let mut rest = &records[..];
    while let Some(first) = rest.first() {
        let together = rest.partition_point(|it| {
            is_own_fault(it) == is_own_fault(first)
                && it.outage.started.duration_since(first.outage.started) <= SAME_START
        });
        incidents.push(Incident::of(&rest[..together]));
        rest = &rest[together..];
    }
    incidents.sort_by_key(|it| std::cmp::Reverse(it.started));
    incidents
}

impl Incident {
    fn of(records: &[Record]) -> Self {
        let silence = |it: &Record| it.outage.kubelet_silent_seconds.0;
        // A node with several records counts by its longest.
        let mut longest = BTreeMap::<&str, &Record>::new();
        let mut causes = BTreeMap::<_, usize>::new();
        for record in records {
            let known = longest.entry(&record.status.node).or_insert(record);
            if silence(record) > silence(known) {
                *known = record;
            }
            if let Some(cause) = record.outage.explanation() {
                let names_a_server = !record.outage.servers.is_empty();
                *causes.entry((names_a_server, cause)).or_default() += 1;
            }
        }
        let mut verdicts = Verdicts::default();
        for (node, record) in &longest {
            verdicts.nodes_with(record.verdict()).push((*node).into());
        }
        let cause = (causes.into_iter()).max_by_key(|((names, _), count)| (*names, *count));
        Self {
            started: records[0].outage.started,
            ongoing: records.iter().any(|it| it.ongoing),
            kubelet_silent_seconds: Seconds(records.iter().map(silence).fold(0.0, f64::max)),
            cause: cause.map(|((_, cause), _)| cause),
            nodes: longest.len(),
            verdicts,
        }
    }
}

impl Record<'_> {
    /// Records of the first release have none, but their times show most.
    fn verdict(&self) -> Option<Verdict> {
        let outage = self.outage;
        let grace = outage.longest_silence_seconds.0 + outage.margin_seconds.0;
        outage.verdict.or_else(|| {
            if outage.kubelet_silent_seconds.0 <= grace {
                Some(Verdict::WithinGrace)
            } else if outage.margin_seconds.0 > 0.0 {
                Some(Verdict::Kept)
            } else {
                (self.status.heartbeat.mode != Mode::Observe).then_some(Verdict::PastGrace)
            }
        })
    }
}

impl Verdicts {
    fn nodes_with(&mut self, verdict: Option<Verdict>) -> &mut Vec<String> {
        match verdict {
            Some(Verdict::WithinGrace) => &mut self.within_grace,
            Some(Verdict::Kept) => &mut self.kept,
            Some(Verdict::PastGrace) => &mut self.past_grace,
            Some(Verdict::WouldHaveKept) => &mut self.would_have_kept,
            Some(Verdict::WouldHaveKeptIfFreed) => &mut self.would_have_kept_if_freed,
            Some(Verdict::WouldNotHaveKept) => &mut self.would_not_have_kept,
            None => &mut self.undetermined,
        }
    }
}

impl Trial {
    /// `None` if no agent observes, or has a record from a time when it did.
    pub(super) fn of(survey: &Survey, incidents: &[Incident]) -> Option<Self> {
        let verdicts = || incidents.iter().map(|it| &it.verdicts);
        let nodes = |pick: fn(&Verdicts) -> &Vec<String>| {
            verdicts().flat_map(pick).collect::<BTreeSet<_>>().len()
        };
        let modes = survey.statuses().map(|it| it.heartbeat.mode);
        let trial = Self {
            observing: modes.filter(|mode| *mode == Mode::Observe).count(),
            would_have_kept: nodes(|it| &it.would_have_kept),
            outages: (verdicts().filter(|it| !it.would_have_kept.is_empty())).count(),
            would_have_kept_if_freed: nodes(|it| &it.would_have_kept_if_freed),
            would_not_have_kept: nodes(|it| &it.would_not_have_kept),
            undetermined: nodes(|it| &it.undetermined),
        };
        let judged =
            trial.would_have_kept + trial.would_have_kept_if_freed + trial.would_not_have_kept;
        (trial.observing + judged > 0).then_some(trial)
    }
}
