//! Where the promise ends. Each exception here is a limit that the manual states, with its number.

use std::ops::Range;
use std::time::Duration;

use holdfast_common::config::{HeartbeatConfig, Mode};
use holdfast_common::status::Writer;

use super::limits::ASSUMED_NODES;
use super::ready::MAX_WATCH_DELAY;
use super::{CALM_AFTER, is_calm, turn_to_dial};
use crate::journal::{Entry, Kind, Reply};
use crate::scenario::{Fault, Reach, ServerFault, Trouble};
use crate::{Journal, Scenario, Time, millis, secs};

/// The extra write is dropped for this long after a slow answer,
const SLOWED_FOR: Duration = secs(40);
/// and for this long after a relapse, or after the second 429 within a minute.
const THROTTLED_FOR: Duration = secs(5 * 60);

/// Between two attempts, once the deadline that the agent aimed at has passed.
const MAX_GAP: Duration = secs(18);

/// The grace period that begins with one renewal.
pub struct Period<'a> {
    scenario: &'a Scenario,
    journal: &'a Journal,
    config: &'a HeartbeatConfig,
    /// The renewal's index among the writes.
    renewal: usize,
    from: Time,
    until: Time,
}

impl<'a> Period<'a> {
    /// The period that begins at `from`, if the promise covers it.
    pub fn promised(scenario: &'a Scenario, journal: &'a Journal, from: Time) -> Option<Self> {
        let period = Self {
            scenario,
            journal,
            config: (scenario.agent.as_ref()).filter(|it| it.mode == Mode::Renew)?,
            renewal: journal.renewals().find(|(_, write)| write.at == from)?.0,
            from,
            until: from + scenario.grace,
        };
        let is_promised = period.kubelet_is_covered()
            && period.agent_knows_the_grace()
            && period.can_be_dated(period.renewal)
            && period.outage_is_short_enough();
        is_promised.then_some(period)
    }

    /// While the clock is behind, each write by the kubelet hides the renewal before it. The
    /// controller may look before that is put right, and so miss the one that an outage let through.
    pub fn may_hide_a_renewal(&self, until: Time) -> bool {
        let mut faults = self.scenario.faults.iter();
        let is_troubled = faults.any(|fault| {
            !matches!(fault.trouble, Trouble::ClockOff(_))
                && fault.touches(self.from.saturating_sub(CALM_AFTER), until)
        });
        is_troubled && self.is_set_back_before(until)
    }

    fn kubelet_is_covered(&self) -> bool {
        let is_dead =
            self.scenario.faults.iter().any(|fault| {
                fault.trouble.stops_the_kubelet() && fault.touches(self.from, self.until)
            });
        // Cover that has run out begins again only when the agent learns that the kubelet is back.
        let known = &self.journal.writes[..=self.newest_seen_by(self.from)];
        let last = known.iter().rposition(|it| it.writer == Writer::Kubelet);
        !is_dead
            && last.is_some_and(|last| {
                self.until <= known[last].sent_at + self.config.max_cover.0
                    && self.can_be_dated(last)
            })
    }

    /// Only the wall clock dates a kubelet's write, so it must not step before the agent has seen
    /// that write. An agent that restarts must see it anew.
    fn can_be_dated(&self, write: usize) -> bool {
        let mut entries = self.journal.entries.iter();
        let seen = entries.rfind(|(_, entry)| *entry == Entry::AgentSaw { write });
        let seen = seen.filter(|_| !self.agent_restarts());
        let undated = self.journal.writes[write].sent_at..seen.map_or(self.until, |(at, _)| *at);
        self.journal.writes[write].writer == Writer::Holdfast
            || !self.scenario.clock_steps_in(undated)
    }

    fn outage_is_short_enough(&self) -> bool {
        let outage = self.outage(|_| true);
        // An agent that has just started has spent its allowance, or has no deadline to aim at. And once the clock is behind,
        // a write by the kubelet does not count, but makes the agent's conflict.
        let mut lately = self.entries(self.from.saturating_sub(secs(10))..self.until);
        let aims_badly =
            lately.any(|entry| entry == Entry::AgentStarted) || self.is_set_back_before(self.until);
        let handicap = match self.was_misdated() {
            true => self.turn_round_the_paths().max(MAX_GAP),
            false => self.turn_round_the_paths() * u32::from(aims_badly),
        };

        let fits = |outage: Range<Time>, handicap| {
            outage.end.saturating_sub(outage.start) + handicap <= self.ride_through(outage.start)
        };
        // While the other servers stay bad, the good one must be found first.
        let through_one = |server| {
            let outage = self.outage(|fault| self.blocks(fault, server));
            fits(outage, handicap + self.turn_round_the_paths())
        };
        match self.was_misdated() {
            true => fits(outage, handicap),
            false => {
                outage.start == self.until
                    || fits(outage, handicap)
                    || (0..self.scenario.servers).any(through_one)
            }
        }
    }

    /// Whether a fault delayed the renewal or the news of it, so that the agent aims too early.
    fn was_misdated(&self) -> bool {
        let write = self.journal.writes[self.renewal];
        !is_calm(self.scenario, self.from)
            && (self.newest_seen_by(self.from) < self.renewal || write.sent_at + secs(1) < write.at)
    }

    fn ride_through(&self, when: Time) -> Duration {
        let write_free = self.scenario.grace - secs(13);
        let configured = match self.config.ride_through.fixed() {
            Some(fixed) => fixed.0,
            None if self.scenario.is_write_free_by_default() => write_free,
            None => self.scenario.grace - secs(7),
        };
        match self.servers_asked_for_less(when.max(self.from)) {
            true => configured.min(write_free),
            false => configured,
        }
    }

    fn servers_asked_for_less(&self, when: Time) -> bool {
        // Answers can be late throughout a slowdown, and at the end of any other fault.
        let slow_spells = self.scenario.faults.iter().filter_map(|fault| {
            use ServerFault::{Down, Fails, Slow, SlowWrites, Throttles};
            match fault.trouble {
                _ if fault.from >= when => None,
                Trouble::Servers(_, Down | Fails | Throttles { .. }) => None,
                Trouble::Servers(_, Slow(delay) | SlowWrites(delay)) => {
                    Some(fault.from..fault.until + delay)
                }
                Trouble::Servers(..) => Some(fault.until..fault.until),
                _ => None,
            }
        });
        let were_slow = slow_spells.clone().any(|spell| {
            let may_relapse = (slow_spells.clone())
                .any(|first| first.start + SLOWED_FOR / 2 < spell.end.min(when));
            self.from
                < spell.end
                    + if may_relapse {
                        THROTTLED_FOR
                    } else {
                        SLOWED_FOR
                    }
        });
        let throttled_at = self.journal.entries.iter().filter_map(|(at, entry)| {
            let Entry::AgentGot {
                request: Kind::Read | Kind::Renew,
                reply: Reply::Throttled(_),
                ..
            } = entry
            else {
                return None;
            };
            Some(*at).filter(|at| *at <= when)
        });
        let throttled_at: Vec<_> = throttled_at.collect();
        were_slow
            || throttled_at.array_windows().any(|[first, second]| {
                *second <= *first + secs(60) && self.from < *second + THROTTLED_FOR
            })
    }

    fn turn_round_the_paths(&self) -> Duration {
        let is_silent = |server: &usize| {
            self.scenario.faults.iter().any(|fault| {
                matches!(fault.trouble, Trouble::Servers(it, ServerFault::LinkStalls) if it.contains(*server))
                    && fault.touches(self.from, self.until)
            })
        };
        let silent = (0..self.scenario.servers).filter(is_silent).count() as u32;
        let mut faults = self.scenario.faults.iter();
        let since = if is_calm(self.scenario, self.from) {
            self.from
        } else {
            Time::ZERO
        };
        let is_forgotten = faults
            .any(|it| it.trouble == Trouble::BalancerForgets && it.touches(since, self.until));
        let silent = silent + u32::from(is_forgotten);
        // After an earlier fault, both connections may go through the balancer.
        let has_standby = silent < 2
            && (!is_forgotten || is_calm(self.scenario, self.from))
            && self.journal.connections_at(self.from) > 1
            && !self.agent_restarts()
            && !self.was_misdated();
        // Above 200 nodes, two silent connections earn one dial, at the last chance.
        if silent > 1 && self.nodes_as_counted() > 200 {
            return self.scenario.grace;
        }
        let turns = turn_to_dial(self.nodes_as_counted()) * silent * u32::from(!has_standby);
        (self.retry_gap() * (self.scenario.servers as u32 + 1)).max(secs(1)) + turns
    }

    fn nodes_as_counted(&self) -> u32 {
        match self.holds_throughout(Entry::AgentKnowsCluster) {
            true => self.scenario.cluster_size,
            false => self.scenario.cluster_size.max(ASSUMED_NODES),
        }
    }

    /// With the longest jitter.
    fn retry_gap(&self) -> Duration {
        let nodes = self.nodes_as_counted();
        let gap = secs(4).clamp(secs(nodes.into()) / 750, secs(nodes.into()) / 50);
        gap.max(millis(250)).mul_f64(1.2)
    }

    /// The part of the period from the first of these faults to the end of the last.
    fn outage(&self, counts: impl Fn(&Fault) -> bool) -> Range<Time> {
        let (mut first, mut last) = (self.until, self.from);
        for fault in self.scenario.faults.iter().filter(|fault| counts(fault)) {
            if let Some(ends) = aftermath(fault.trouble).map(|more| fault.until + more)
                && fault.from < self.until
                && self.from < ends
            {
                (first, last) = (first.min(fault.from), last.max(ends));
            }
        }
        first..last
    }

    /// Whether the fault can keep the agent from renewing through this server.
    fn blocks(&self, fault: &Fault, server: usize) -> bool {
        match fault.trouble {
            Trouble::Servers(servers, _) => servers.contains(server) || !self.agent_picks_servers(),
            _ => true,
        }
    }

    /// Through the balancer alone, finding the good server is luck.
    fn agent_picks_servers(&self) -> bool {
        self.scenario.reach == Reach::Direct && self.holds_throughout(Entry::AgentKnowsServers)
    }

    /// Until it has the version, an agent that is not told the grace period takes it to be 50 s.
    fn agent_knows_the_grace(&self) -> bool {
        self.config.grace_period.fixed().is_some()
            || self.scenario.grace == secs(50)
            || self.holds_throughout(Entry::AgentKnowsVersion)
    }

    fn holds_throughout(&self, knowledge: Entry) -> bool {
        let mut latest_first = self.entries(Time::ZERO..self.from).rev();
        let latest = latest_first.find(|it| [Entry::AgentStarted, knowledge].contains(it));
        latest == Some(knowledge) && !self.agent_restarts()
    }

    fn agent_restarts(&self) -> bool {
        (self.entries(self.from..self.until)).any(|entry| entry == Entry::AgentStarted)
    }

    fn is_set_back_before(&self, until: Time) -> bool {
        let mut pairs = self.journal.writes[self.renewal..].array_windows();
        pairs.any(|[old, new]| new.at <= until && new.renew_time < old.renew_time)
    }

    fn newest_seen_by(&self, when: Time) -> usize {
        let entries = self.entries(Time::ZERO..when.max(self.from + MAX_WATCH_DELAY));
        let seen = entries.filter_map(|entry| match entry {
            Entry::AgentSaw { write } => Some(write),
            _ => None,
        });
        seen.max().unwrap_or_default()
    }

    fn entries(&self, times: Range<Time>) -> impl DoubleEndedIterator<Item = Entry> {
        let entries = self.journal.entries.iter();
        entries.filter_map(move |(at, entry)| times.contains(at).then_some(*entry))
    }
}

/// For how long after its end a trouble still delays renewals. `None` if it never does.
pub fn aftermath(trouble: Trouble) -> Option<Duration> {
    match trouble {
        Trouble::Servers(_, ServerFault::Throttles { retry_after }) => Some(retry_after * 21 / 20),
        Trouble::Servers(_, ServerFault::Slow(delay) | ServerFault::SlowWrites(delay)) => {
            Some(delay)
        }
        Trouble::Servers(_, ServerFault::WatchesLag) => None,
        Trouble::Servers(..) | Trouble::BalancerForgets => Some(Duration::ZERO),
        Trouble::AgentDown { .. } => Some(millis(100)),
        Trouble::BalancerDrops(_)
        | Trouble::KubeletDead
        | Trouble::KubeletFrozen
        | Trouble::KubeletCutOff
        | Trouble::ClockOff(_) => None,
    }
}
