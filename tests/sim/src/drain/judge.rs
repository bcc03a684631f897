//! The invariants. They are checked against the cluster as it is, at the moment that a call commits.

use std::time::Duration;

use holdfast_common::drain::{DrainPhase, DrainStatus, LeaseView, Lifecycle, Notice};
use holdfast_common::time::Uptime;

use super::cluster::{Cluster, Member, node_name};
use super::flights::{Excuse, Flights};
use super::scenario::{App, Fault, Scenario, Storage};

const JUST_NOW: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Invariant {
    NodeLimit,
    ClusterLimit,
    DrainingNodes,
    NoEarlyDone,
    NoReplacementEvicted,
    NoBudgetBroken,
    /// A drain succeeds unless something blocks it for good, and its agent comes to rest.
    Ends,
    NamesItsBlocker,
}

/// What a run showed. Each entry has its node's number.
#[derive(Debug, Default, PartialEq)]
pub struct Trace {
    pub evictions: Vec<(usize, Uptime, String)>,
    pub answers: Vec<(usize, Uptime, DrainStatus)>,
    pub notices: Vec<(usize, Uptime, Notice)>,
    pub most_in_flight: usize,
}

#[derive(Default)]
pub struct Judge {
    pub flights: Flights,
    pub trace: Trace,
    pub broken: Option<(Invariant, String)>,
    /// Nodes whose drain has ended or lost its journal, so that any pod there is new to the next.
    started_over: Vec<usize>,
    lost_stores: Vec<(usize, Uptime)>,
    takeovers: Vec<usize>,
}

fn longest_move(scenario: &Scenario) -> Duration {
    scenario.config.detach_timeout.0 + scenario.config.reattach_timeout.0
}

impl Judge {
    pub fn require(
        &mut self,
        invariant: Invariant,
        holds: bool,
        otherwise: impl FnOnce() -> String,
    ) {
        if !holds && self.broken.is_none() {
            self.broken = Some((invariant, otherwise()));
        }
    }

    pub fn noticed(&mut self, node: usize, notice: Notice, now: Uptime) {
        self.trace.notices.push((node, now, notice));
    }

    /// After a cancel or a failure, moves keep their slots for a limited time.
    pub fn request_ended(&mut self, scenario: &Scenario, node: usize, now: Uptime) {
        self.started_over.push(node);
        let from = now + longest_move(scenario);
        self.flights.excuses.push(Excuse {
            node,
            sent_by: from,
            from,
            covers_node_limit: true,
        });
    }

    /// With a lost journal, only the Leases remember the moves. With a stale one, nothing does.
    pub fn forgot(&mut self, scenario: &Scenario, node: usize, is_stale: bool, now: Uptime) {
        self.started_over.push(node);
        self.lost_stores.push((node, now));
        let at_once = is_stale || self.takeovers.contains(&node);
        let from = if at_once {
            now
        } else {
            now + longest_move(scenario)
        };
        self.flights.excuses.push(Excuse {
            node,
            sent_by: now,
            from,
            covers_node_limit: true,
        });
    }

    /// A holder that was silent for long loses its place, but not because the API was away.
    pub fn taken_over(
        &mut self,
        scenario: &Scenario,
        lease: &LeaseView,
        written: Uptime,
        now: Uptime,
    ) {
        let seconds = (0..now.since(written).as_secs()).map(|n| written + Duration::from_secs(n));
        let is_away = |fault| matches!(fault, Fault::Outage { node: None, .. });
        let with_api = seconds
            .filter(|&at| !scenario.faults_at(at).any(is_away))
            .count() as u64;
        if now.since(written) < lease.duration || with_api < lease.duration.as_secs() / 2 {
            return;
        }
        let node = (0..scenario.nodes).find(|&node| node_name(node) == lease.holder);
        let node = node.expect("only agents hold Leases");
        self.takeovers.push(node);
        let covers_node_limit = self.lost_stores.iter().any(|(lost, _)| *lost == node);
        self.flights.excuses.push(Excuse {
            node,
            sent_by: now,
            from: now,
            covers_node_limit,
        });
    }

    pub fn evicting(
        &mut self,
        cluster: &Cluster,
        member: &Member,
        node: usize,
        sent: Uptime,
        now: Uptime,
    ) {
        let name = &member.pod.name;
        let has_returned = member.returned && !self.started_over.contains(&node);
        self.require(
            Invariant::NoReplacementEvicted,
            member.node == Some(node) && !has_returned,
            || format!("node{node} evicted the replacement {name}"),
        );
        self.check_budget(cluster, member);
        self.trace.evictions.push((node, now, name.name.clone()));

        let Some(volume) = member.volume else { return };
        self.flights.follow(cluster, now);
        self.flights.begin(volume, node, sent);
        let (config, flights) = (&cluster.scenario.config, &self.flights);
        self.trace.most_in_flight = self.trace.most_in_flight.max(flights.in_cluster(now));
        for (invariant, count, limit) in [
            (
                Invariant::NodeLimit,
                flights.of_node(node, now),
                config.parallel_eviction_limit,
            ),
            (
                Invariant::ClusterLimit,
                flights.in_cluster(now),
                config.cluster_eviction_limit,
            ),
            (
                Invariant::DrainingNodes,
                flights.nodes(now),
                config.max_draining_nodes,
            ),
        ] {
            self.require(invariant, count <= limit.get() as usize, || {
                format!("with {name} from node{node}, {count} are on their way, and the limit is {limit}")
            });
        }
    }

    /// The API server guards a budget for one pod. Only the drain can for pods that go together.
    fn check_budget(&mut self, cluster: &Cluster, member: &Member) {
        let goes_along = |other: &&Member| {
            let shares = cluster.app(member).storage == Storage::Shared && other.app == member.app;
            (other.pod.uid == member.pod.uid || (shares && other.node == member.node))
                && other.pod.lifecycle == Lifecycle::Ready
                && !other.pod.terminating
        };
        let going = cluster.pods.values().filter(goes_along).count() as i32;
        for budget in cluster.budgets(member.app) {
            self.require(
                Invariant::NoBudgetBroken,
                going <= budget.disruptions_allowed,
                || format!("{going} go with {}, against {budget:?}", member.pod.name),
            );
        }
    }

    pub fn answered(&mut self, cluster: &Cluster, node: usize, status: &DrainStatus, now: Uptime) {
        let earlier = self.trace.answers.iter().rfind(|(by, ..)| *by == node);
        let is_news = earlier.is_none_or(|(.., earlier)| earlier != status);
        self.trace.answers.push((node, now, status.clone()));
        match status.phase {
            _ if cluster.nodes[node].request.as_ref() != Some(&status.request) || !is_news => {}
            DrainPhase::Done => {
                self.started_over.push(node);
                self.check_done(cluster, node);
            }
            DrainPhase::Failed => {
                self.request_ended(cluster.scenario, node, now);
                self.check_failure(cluster, node, &status.message, now);
            }
            _ => {}
        }
    }

    fn check_done(&mut self, cluster: &Cluster, node: usize) {
        // A pod that ignores the cordon can arrive at any time, also after the final check.
        let pods = cluster
            .on_node(node)
            .filter(|it| !it.pod.wishes.skip && !it.returned);
        let mut left: Vec<_> = pods.map(|member| member.pod.name.to_string()).collect();
        let places = cluster
            .links
            .keys()
            .filter(|place| place.1 == node && !cluster.is_used(**place));
        left.extend(places.map(|place| cluster.disks[place.0].volume.to_string()));
        if !cluster.nodes[node].unschedulable {
            left.push("no cordon".into());
        }
        self.require(Invariant::NoEarlyDone, left.is_empty(), || {
            format!("node{node} is Done with {left:?}")
        });
    }

    fn check_failure(&mut self, cluster: &Cluster, node: usize, message: &str, now: Uptime) {
        let apps = &cluster.scenario.apps;
        let failed = || format!("node{node} failed: {message}");
        self.require(Invariant::Ends, apps.iter().any(App::is_obstacle), failed);

        let busy_disks = cluster
            .links
            .iter()
            .filter(|(_, link)| link.pending.is_some());
        let mut busy: Vec<_> = busy_disks
            .map(|(place, _)| cluster.disks[place.0].app)
            .collect();
        let is_down = |it: &&Member| it.pod.terminating || it.pod.lifecycle != Lifecycle::Ready;
        busy.extend(
            cluster
                .pods
                .values()
                .filter(is_down)
                .map(|member| member.app),
        );
        // The message is a little older than its commit.
        let just_moved = |app: &usize| {
            cluster
                .last_moved
                .get(app)
                .is_some_and(|at| now.since(*at) < JUST_NOW)
        };
        let blocking = apps.iter().enumerate().filter(|(number, app)| {
            app.is_obstacle() || busy.contains(number) || just_moved(number)
        });
        let released = cluster
            .last_released
            .iter()
            .filter(|(_, at)| now.since(**at) < JUST_NOW);
        let holders = cluster
            .leases
            .values()
            .map(|(lease, _)| &lease.holder)
            .chain(released.map(|(holder, _)| holder));
        let mut blockers = blocking
            .map(|(_, app)| &app.name)
            .chain(holders.filter(|it| **it != node_name(node)));
        let is_throttled = cluster.links.values().any(|link| link.error.is_some());
        let is_named = blockers.any(|name| message.contains(name))
            || (is_throttled && message.contains("the cloud"));
        self.require(Invariant::NamesItsBlocker, is_named, failed);
    }
}
