//! Decides when the status on the Node changes: at once with the phase, and otherwise the more
//! rarely the older the drain is.

use std::time::Duration;

use crate::drain::api::{DrainPhase, DrainStatus, Keepalive};
use crate::drain::calls::Context;
use crate::drain::protocol::Notice;
use crate::time::Uptime;

const MIN_INTERVAL: Duration = Duration::from_secs(2);
const MAX_INTERVAL: Duration = Duration::from_secs(30);
/// A budget holds pods back for a moment in every healthy drain.
const BLOCKED_FOR_LONG: Duration = Duration::from_secs(30);

pub struct Publisher {
    created: Uptime,
    next: Uptime,
    phase: DrainPhase,
    /// What the annotation should say. `None` until the first draft.
    pub text: Option<String>,
    /// Since when the drain has been blocked with this many pods gone.
    blocked: Option<(u32, Uptime)>,
    has_reported_block: bool,
    /// Set while the annotation already says that other nodes have the turns.
    in_line: Option<Keepalive>,
}

impl Publisher {
    pub fn new(now: Uptime) -> Self {
        Self {
            created: now,
            // Most drains get their turn at once, which saves the write that says "Waiting".
            next: now + MIN_INTERVAL / 2,
            phase: DrainPhase::Waiting,
            text: None,
            blocked: None,
            has_reported_block: false,
            in_line: None,
        }
    }

    /// Returns true if a new draft is due for a run that is now in `phase`.
    pub fn wait_for_draft(
        &self,
        context: &mut Context,
        phase: DrainPhase,
        is_active: bool,
    ) -> bool {
        phase != self.phase || (is_active && context.wait_until(self.next))
    }

    pub fn draft(
        &mut self,
        context: &mut Context,
        mut status: DrainStatus,
        others_have_turns: bool,
    ) {
        let now = context.now();
        if let Some(keepalive) = status.keepalive {
            let max = MAX_INTERVAL.min(Duration::from_secs(keepalive.seconds.into()) / 2);
            self.next = now + (now.since(self.created) / 30).clamp(MIN_INTERVAL, max);
            context.wait_until(self.next);
        }
        self.report_block(context, &status);
        // A fleet that waits for turns must not rewrite its Nodes whenever a turn changes hands.
        let was_in_line = self.in_line.take();
        if status.phase == DrainPhase::Waiting && !status.blocked {
            if was_in_line.is_some() && was_in_line == status.keepalive {
                self.in_line = was_in_line;
                return;
            }
            self.in_line = status.keepalive.filter(|_| others_have_turns);
            status.pods.clear();
        }
        self.phase = status.phase;
        self.text = Some(status.to_annotation());
    }

    fn report_block(&mut self, context: &mut Context, status: &DrainStatus) {
        let (gone, now) = (status.moved + status.pending, context.now());
        let earlier = self.blocked.filter(|(earlier, _)| *earlier == gone);
        self.blocked = status.blocked.then(|| earlier.unwrap_or((gone, now)));
        let is_long = (self.blocked).is_some_and(|(_, since)| since + BLOCKED_FOR_LONG <= now);
        if is_long && !self.has_reported_block {
            context.notify(Notice::Blocked(status.message.clone()));
        }
        self.has_reported_block = is_long;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::drain::protocol::Action;

    /// How often the annotation changes in ten minutes, and how often the block is reported.
    fn writes_and_reports(phase: DrainPhase, blocked: bool) -> (usize, usize) {
        let mut context = Context::new("", Default::default(), 1);
        let (mut publisher, mut texts) = (Publisher::new(Uptime::ZERO), Vec::new());
        for second in 0..600 {
            context.begin_step(Uptime::ZERO + Duration::from_secs(second));
            let status = DrainStatus {
                phase,
                blocked,
                message: format!("as of {second}"),
                keepalive: Some(Keepalive {
                    count: second / 120,
                    seconds: 120,
                }),
                ..DrainStatus::default()
            };
            if publisher.wait_for_draft(&mut context, phase, true) {
                publisher.draft(&mut context, status, true);
            }
            texts.extend(publisher.text.clone());
        }
        texts.dedup();
        let actions = context.take_actions().into_iter();
        let reports = actions.filter(|it| matches!(it, Action::Notice(Notice::Blocked(_))));
        (texts.len(), reports.count())
    }

    #[test]
    fn a_node_in_line_writes_only_its_keepalives() {
        assert_eq!(writes_and_reports(DrainPhase::Waiting, false), (5, 0));
    }

    #[test]
    fn an_old_drain_writes_rarely_and_reports_a_lasting_block_once() {
        let (writes, reports) = writes_and_reports(DrainPhase::Draining, true);
        assert!(
            (60..110).contains(&writes) && reports == 1,
            "{writes} {reports}"
        );
    }
}
