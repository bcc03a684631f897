//! Which API servers are failing, by the agents' accounts.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::survey::Survey;
use crate::config::Endpoint;
use crate::status::{AttemptMark, AttemptResult, OutageCause, PathSource, Status};

/// Older attempts say nothing of a server's state now.
const RECENT_SECONDS: f64 = 60.0;
/// An attempt that was given up sooner may only have lost a race with another write.
const STALLED_SECONDS: f64 = 0.5;
/// A server that has stayed out of the EndpointSlice for longer is taken to have been replaced.
const ABSENT_SECONDS: f64 = 600.0;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct FailingServer {
    pub server: Endpoint,
    /// The nodes whose agents see it fail.
    pub seen_by: Vec<String>,
    /// How many agents got an answer at their last try.
    pub reached_by: usize,
}

#[derive(Default)]
struct Accounts {
    seen_by: Vec<String>,
    reached_by: usize,
    caused_an_outage: bool,
}

/// The server that most agents see fail comes first.
pub(super) fn failing_servers(survey: &Survey) -> Vec<FailingServer> {
    let mut servers = BTreeMap::<&Endpoint, Accounts>::new();
    for status in survey.statuses() {
        let mut failing = blamed_for_an_outage(status);
        for server in &failing {
            servers.entry(server).or_default().caused_an_outage = true;
        }
        let attempts = last_attempts(status);
        // With no answer from anywhere, the fault may as well be this node's network.
        let last_answer = (status.heartbeat.timeline.attempts.iter())
            .rfind(|it| it.result.was_answered())
            .map_or(f64::INFINITY, |it| it.sent_seconds_ago.0);
        for (server, attempt) in attempts {
            if !attempt.result.was_answered() {
                failing.extend((last_answer <= attempt.sent_seconds_ago.0).then_some(server));
            } else if !failing.contains(server) && !has_left(status, server) {
                servers.entry(server).or_default().reached_by += 1;
            }
        }
        for server in failing {
            (servers.entry(server).or_default().seen_by).push(status.node.clone());
        }
    }
    // In a large fleet, some agent's last request has always just failed.
    servers.retain(|_, it| it.caused_an_outage || it.seen_by.len() > it.reached_by);
    let failing = servers.into_iter().map(|(server, it)| FailingServer {
        server: server.clone(),
        seen_by: it.seen_by,
        reached_by: it.reached_by,
    });
    let mut failing: Vec<_> = failing.collect();
    failing.sort_by_key(|it| std::cmp::Reverse(it.seen_by.len()));
    failing
}

/// A reconnect ends a node's outage within seconds, and leaves the server as it was. So a server
/// counts until it is back in the EndpointSlice.
fn blamed_for_an_outage(status: &Status) -> BTreeSet<&Endpoint> {
    let heartbeat = &status.heartbeat;
    let recent = heartbeat.outages.iter().filter(|it| {
        let since_start = status.time.duration_since(it.started).as_secs_f64();
        since_start - it.kubelet_silent_seconds.0 < ABSENT_SECONDS
    });
    let absent = (recent.flat_map(|it| &it.servers)).filter(|server| has_left(status, server));
    let ongoing = heartbeat.ongoing_outage.iter().flat_map(|it| &it.servers);
    ongoing.chain(absent).collect()
}

/// Whether it is out of the `kubernetes` EndpointSlice, as a server soon is that has lost etcd.
fn has_left(status: &Status, server: &Endpoint) -> bool {
    let paths = || status.heartbeat.paths.iter();
    paths().any(|it| it.source == PathSource::Discovered) && paths().all(|it| it.address != *server)
}

/// Each server's last attempt. Agents of the first release name a server in no other way.
fn last_attempts(status: &Status) -> BTreeMap<&Endpoint, &AttemptMark> {
    let heartbeat = &status.heartbeat;
    let is_a_server = |path: &Endpoint| {
        (heartbeat.paths.iter()).all(|it| it.address != *path || it.source != PathSource::Seed)
    };
    let outage = (heartbeat.ongoing_outage.as_ref()).map_or(0.0, |it| it.kubelet_silent_seconds.0);
    (telling_attempts(status, RECENT_SECONDS.max(outage)))
        .filter(|it| is_a_server(&it.path))
        .map(|it| (&it.path, it))
        .collect()
}

/// The cause of the ongoing outage. The first release gives none, but its attempts show two.
pub(super) fn cause(status: &Status) -> Option<OutageCause> {
    let outage = status.heartbeat.ongoing_outage.as_ref()?;
    if outage.verdict.is_some() || outage.cause.is_some() {
        return outage.cause;
    }
    let silence = outage.kubelet_silent_seconds.0;
    let (answered, failed): (Vec<_>, Vec<_>) =
        telling_attempts(status, silence).partition(|it| it.result.was_answered());
    let last_failure = failed.last()?.sent_seconds_ago;
    if answered.iter().all(|it| it.sent_seconds_ago > last_failure) {
        (failed.len() > 1).then_some(OutageCause::AllServers)
    } else {
        // A long silence of the Lease is an outage of all servers that has just ended.
        (outage.longest_silence_seconds.0 < silence / 2.0).then_some(OutageCause::SomeServers)
    }
}

/// Those of the last `seconds` that show whether a path works, oldest first.
fn telling_attempts(status: &Status, seconds: f64) -> impl Iterator<Item = &AttemptMark> {
    let attempts = status.heartbeat.timeline.attempts.iter();
    let recent = attempts.filter(move |it| it.sent_seconds_ago.0 < seconds);
    recent.filter(|it| match it.result {
        AttemptResult::Failed => true,
        AttemptResult::Unanswered => {
            it.took_seconds.0 >= STALLED_SECONDS || has_left(status, &it.path)
        }
        result => result.was_answered(),
    })
}
