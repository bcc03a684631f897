//! What a new run takes over from the one before, from the journal and from the Node's status.

use super::phase::Phase;
use super::run::DrainRun;
use super::workload::Workload;
use crate::drain::api::{DrainPhase, DrainStatus, NodeView, Request};
use crate::drain::calls::Context;
use crate::drain::journal::RunRecord;
use crate::drain::moves::{Moves, Replacements};
use crate::time::Uptime;

fn published(node: &NodeView) -> Option<DrainStatus> {
    DrainStatus::from_annotation(node.status.as_deref()?)
}

/// The Node shows more pods moved than the journal, so the store has lost writes.
pub fn is_outdated(run: &RunRecord, node: &NodeView) -> bool {
    published(node).is_some_and(|status| {
        // While draining, an agent that sends keepalives reports no more than it has saved.
        let is_draining = status.phase == DrainPhase::Draining && status.keepalive.is_some();
        let is_about_it =
            node.request.as_ref() == Some(&status.request) || status.request == run.request;
        (is_draining || status.phase.is_final()) && is_about_it && status.moved > run.moved
    })
}

/// A request that replaces a running one, as when the command is run again, continues it.
pub fn continued(
    request: Request,
    earlier: Option<RunRecord>,
    node: &NodeView,
    now: Uptime,
) -> DrainRun {
    let earlier = earlier.filter(|it| it.request == request.id || node.unschedulable);
    DrainRun::new(request, earlier.unwrap_or_default(), now)
}

/// The Node may already have an answer to `request`, from before the agent started.
pub fn adopted(
    context: &mut Context,
    request: Request,
    resumed: Option<RunRecord>,
    node: &NodeView,
    workload: &mut Workload,
) -> DrainRun {
    let now = context.now();
    let Some(answer) = published(node).filter(|it| it.request == request.id) else {
        // The cordon comes with a status. Without either, the journal is of an earlier drain.
        return continued(request, resumed.filter(|_| node.unschedulable), node, now);
    };
    match answer.phase {
        // A taint has no id that tells whether it was removed and set again meanwhile.
        DrainPhase::Done if !node.unschedulable && node.request.is_none() => {
            continued(request, None, node, now)
        }
        _ if is_cordoned_anew(&answer, node) => continued(request, None, node, now),
        DrainPhase::Done => {
            context.warnings.clone_from(&answer.warnings);
            // A journal from before this `Done` has pods that it has already counted.
            let pending = workload.replacements.pending().len() as u32;
            let has_moves = !workload.moves.is_empty();
            let is_older = resumed.map_or(has_moves || pending > answer.pending, |it| {
                it.request != answer.request || it.moved < answer.moved
            });
            if is_older {
                workload.moves = Moves::default();
                workload.replacements = Replacements::default();
            }
            DrainRun::recheck(request, &answer, now)
        }
        DrainPhase::Failed | DrainPhase::Cancelled => {
            let mut run = continued(request, None, node, now);
            run.phase = Phase::Ended(Box::new(answer));
            run
        }
        // Even without a journal, a node that has been given back is not cordoned again.
        DrainPhase::Verifying if resumed.is_none() && !node.unschedulable => {
            DrainRun::recheck(request, &answer, now)
        }
        // Nor was this drain's cordon ever set, whatever an older copy of the journal says.
        DrainPhase::Waiting if !node.unschedulable => {
            continued(request, resumed.filter(|it| !it.cordoned), node, now)
        }
        _ => continued(request, resumed, node, now),
    }
}

/// A cordon that asked for a drain was lifted, and the present one asks again.
pub fn is_cordoned_anew(answer: &DrainStatus, node: &NodeView) -> bool {
    let is_by_cordon = node.request.is_none() && answer.request == Request::BY_CORDON;
    is_by_cordon && answer.phase == DrainPhase::Cancelled && node.unschedulable
}
