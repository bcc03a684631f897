//! Random fault schedules, each against one node.

use std::fmt;
use std::ops::Range;
use std::time::Duration;

use fastrand::Rng;
use holdfast_common::config::{Auto, HeartbeatConfig};
use holdfast_common::time::Span;
use jiff::SignedDuration;

use crate::judge::{self, Violation};
use crate::scenario::{Reach, SETTLED, ServerFault, Servers, Trouble};
use crate::{Scenario, Time, between, millis, secs};

/// How many schedules ran, and how many of them put each rule to the test.
#[derive(Clone, Debug, Default)]
pub struct Tally {
    pub schedules: u64,
    /// Inside the promise, the kubelet by itself was silent for longer than the grace period.
    pub saved: u64,
    /// Inside the promise, a renewal landed in the last three seconds of the grace period.
    pub close: u64,
    pub least_margin: Option<Duration>,
    /// The kubelet was dead or frozen for long enough that the node had to be marked.
    pub deaths: u64,
    /// The kubelet was cut off for longer than `maxCover`.
    pub covers_spent: u64,
    /// The node went NotReady, rightly or outside the promise.
    pub lost: u64,
    /// By how much the taint outlasted its due time, wherever it did.
    pub taint_overstays: Vec<Duration>,
    pub failures: Vec<(u64, Violation)>,
}

pub fn run(seeds: Range<u64>) -> Tally {
    let mut tally = Tally::default();
    for seed in seeds {
        let scenario = schedule(seed);
        let journal = &scenario.run()[0];
        let stakes = judge::stakes(&scenario, journal);
        tally.schedules += 1;
        tally.saved += u64::from(stakes.saved);
        tally.close += u64::from(stakes.margin.is_some_and(|margin| margin < secs(3)));
        tally.least_margin = tally.least_margin.into_iter().chain(stakes.margin).min();
        tally.lost += u64::from(journal.went_not_ready());
        (tally.taint_overstays).extend(judge::taint_overstay(&scenario, journal));
        let troubles = || {
            scenario
                .faults
                .iter()
                .map(|it| (it.trouble, it.until - it.from))
        };
        tally.deaths += u64::from(troubles().any(|(trouble, length)| {
            trouble.stops_the_kubelet() && length > scenario.grace + secs(10)
        }));
        let max_cover = scenario.agent.as_ref().map(|agent| agent.max_cover.0);
        tally.covers_spent += u64::from(troubles().any(|(trouble, length)| {
            trouble == Trouble::KubeletCutOff && Some(length) > max_cover
        }));
        let violations = judge::violations(&scenario, journal).into_iter();
        tally.failures.extend(violations.map(|found| (seed, found)));
    }
    tally
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let least = Span::rounded(self.least_margin.unwrap_or_default());
        let close = format!("kept it with under 3s to spare, and at least {least}");
        let longest = self.taint_overstays.iter().copied().max();
        let longest = Span::rounded(longest.unwrap_or_default());
        let overstayed = format!("kept the taint too long, by {longest} at most");
        for (count, what) in [
            (self.schedules, "heartbeat schedules"),
            (
                self.saved,
                "kept the promise when the kubelet alone missed the grace period",
            ),
            (self.close, &close),
            (
                self.deaths,
                "had a kubelet dead for longer than the grace period",
            ),
            (
                self.covers_spent,
                "had a kubelet cut off for longer than maxCover",
            ),
            (self.lost, "saw the node go NotReady"),
            (self.taint_overstays.len() as u64, &overstayed),
            (self.failures.len() as u64, "broken invariants"),
        ] {
            writeln!(f, "{count:>9} {what}")?;
        }
        let mut first = self.failures.iter().take(20);
        first.try_for_each(|(seed, violation)| writeln!(f, "seed {seed}: {violation}"))
    }
}

/// The cluster, the settings and the faults all follow from the seed.
pub fn schedule(seed: u64) -> Scenario {
    // The world draws from the plain seed.
    let mut random = Random(Rng::with_seed(seed).fork());
    let (scenario, ride_through) = random.cluster(seed);
    let mut builder = ScheduleBuilder {
        random,
        scenario,
        ride_through,
    };
    let mut at = SETTLED;
    for _ in 0..builder.random.pick([1, 1, 2, 3]) {
        at += builder.random.between(0, 30);
        let length = builder.main_fault(at);
        for _ in 0..builder.random.pick([0, 0, 1, 1, 2, 4]) {
            let from = at - secs(15) + between(secs(0), length + secs(15), &mut builder.random.0);
            builder.side_fault(from);
        }
        at += length;
    }
    builder.scenario
}

struct Random(Rng);

impl Random {
    fn pick<T: Copy, const N: usize>(&mut self, choices: [T; N]) -> T {
        choices[self.0.usize(..N)]
    }

    fn between(&mut self, least_seconds: u64, most_seconds: u64) -> Duration {
        between(secs(least_seconds), secs(most_seconds), &mut self.0)
    }

    /// Also returns the `rideThrough` that the settings come to.
    fn cluster(&mut self, seed: u64) -> (Scenario, Duration) {
        let any_size = self.0.u32(1..=5000);
        let cluster_size = self.pick([3, 12, 50, 250, 1000, 5000, any_size]);
        let (minor_version, grace, grace_period) = match self.0.u8(..10) {
            0 => (31, secs(40), Auto::Auto),
            1 => {
                let grace = secs(self.0.u64(30..=90));
                (34, grace, Auto::Fixed(Span(grace)))
            }
            _ => (34, secs(50), Auto::Auto),
        };
        let lease_duration = secs(self.pick([40, 40, 40, 40, 40, 40, 40, 20]));
        let is_write_free = cluster_size > 1000 && lease_duration == secs(40);
        let automatic = grace - secs(if is_write_free { 13 } else { 7 });
        let fixed = (self.0.u8(..5) == 0).then(|| grace - secs(self.pick([7, 10, 13, 20])));
        let agent = HeartbeatConfig {
            grace_period,
            ride_through: fixed.map_or(Auto::Auto, |fixed| Auto::Fixed(Span(fixed))),
            max_cover: Span::from_secs(self.pick([120, 120, 120, 100, 200])),
            // A kubelet that is reconnected never reaches `maxCover`.
            reconnect_kubelet: !seed.is_multiple_of(3),
            ..HeartbeatConfig::default()
        };
        use Reach::{BalancerOnly, Direct, Firewalled};
        let scenario = Scenario {
            seed,
            cluster_size,
            minor_version,
            grace,
            lease_duration,
            servers: self.pick([1, 2, 3, 3, 3, 5]),
            reach: self.pick([
                Direct,
                Direct,
                Direct,
                BalancerOnly,
                BalancerOnly,
                Firewalled,
            ]),
            agent: Some(agent),
            ..Scenario::calm(1)
        };
        (scenario, fixed.unwrap_or(automatic))
    }

    fn server_fault(&mut self) -> ServerFault {
        let retry_after = secs(self.pick([1, 1, 2, 5, 16, 32]));
        let delay = millis(self.pick([100, 400, 1500, 4000, 12_000]));
        self.pick([
            ServerFault::EtcdStalls,
            ServerFault::EtcdConnectionDies,
            ServerFault::HoldsWrites,
            ServerFault::HoldsWrites,
            ServerFault::LinkStalls,
            ServerFault::LinkStalls,
            ServerFault::Down,
            ServerFault::Down,
            ServerFault::Throttles { retry_after },
            ServerFault::Fails,
            ServerFault::Slow(delay),
            ServerFault::LosesReplies,
        ])
    }
}

struct ScheduleBuilder {
    random: Random,
    scenario: Scenario,
    ride_through: Duration,
}

impl ScheduleBuilder {
    /// Returns its length.
    fn main_fault(&mut self, at: Time) -> Duration {
        let any = self.random.between(1, 70);
        let (length, trouble) = match self.random.0.u8(..10) {
            0..5 => {
                let length = self
                    .random
                    .pick([self.ride_through, self.ride_through, any]);
                (
                    length,
                    Trouble::Servers(Servers::ALL, self.random.server_fault()),
                )
            }
            5..8 => {
                let length = self.random.between(20, 130);
                self.fail_some_servers(at, length);
                return length;
            }
            8 => (
                self.random.between(50, 150),
                self.random
                    .pick([Trouble::KubeletDead, Trouble::KubeletFrozen]),
            ),
            _ => (self.random.between(60, 280), Trouble::KubeletCutOff),
        };
        self.scenario.add(at, length, trouble);
        length
    }

    fn side_fault(&mut self, at: Time) {
        let (short, long) = (self.random.between(0, 5), self.random.between(5, 120));
        let any = self.random.pick([short, long]);
        let (length, trouble) = match self.random.0.u8(..10) {
            0..3 => {
                let loses_store = self.random.0.bool();
                (short, Trouble::AgentDown { loses_store })
            }
            3..5 => {
                let step = self.random.pick([-86_400, -600, -30, -2, 2, 30, 86_400]);
                (long, Trouble::ClockOff(SignedDuration::from_secs(step)))
            }
            5 => (
                long,
                Trouble::Servers(Servers::ALL, ServerFault::WatchesLag),
            ),
            6 => (Duration::ZERO, Trouble::BalancerForgets),
            7 => (
                any,
                self.random.pick([
                    Trouble::KubeletDead,
                    Trouble::KubeletFrozen,
                    Trouble::KubeletCutOff,
                ]),
            ),
            _ => return self.fail_some_servers(at, any),
        };
        self.scenario.add(at, length, trouble);
    }

    /// Leaves one server well, unless there is only one. The balancer notices, or does not.
    fn fail_some_servers(&mut self, at: Time, length: Duration) {
        let all = (1 << self.scenario.servers) - 1;
        let servers = Servers(self.random.0.u8(1..all.max(2)));
        let trouble = Trouble::Servers(servers, self.random.server_fault());
        self.scenario.add(at, length, trouble);
        let notices_after = self.random.between(2, 20);
        if self.random.0.bool() && notices_after < length {
            let drop = Trouble::BalancerDrops(servers);
            self.scenario
                .add(at + notices_after, length - notices_after, drop);
        }
    }
}
