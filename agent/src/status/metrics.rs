//! The status as Prometheus metrics. Every label but a failed server's address has a fixed set of values.

use holdfast_common::status::{
    AttemptResult, HeartbeatStatus, NotRenewing, OutageCause, Pace, PathSource, ReconnectResult,
    Status, Unprotected, name_of,
};
use holdfast_common::time::Seconds;
use metrics::{counter, describe_counter, describe_gauge, gauge};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};

pub struct Metrics {
    /// What other parts record as it happens.
    recorded: PrometheusHandle,
}

impl Metrics {
    pub fn install() -> anyhow::Result<Self> {
        Ok(Self {
            recorded: PrometheusBuilder::new().install_recorder()?,
        })
    }

    pub fn render(&self, status: &Status) -> String {
        // A fresh recorder each time, so that a value that is no longer known leaves the page.
        let snapshot = PrometheusBuilder::new().build_recorder();
        metrics::with_local_recorder(&snapshot, || record(status));
        snapshot.handle().render() + &self.recorded.render()
    }
}

fn set(name: &'static str, help: &'static str, value: Option<f64>) {
    if let Some(value) = value {
        describe_gauge!(name, help);
        gauge!(name).set(value);
    }
}

fn seconds(name: &'static str, help: &'static str, value: impl Into<Option<Seconds>>) {
    set(name, help, value.into().map(|seconds| seconds.0));
}

fn flag(name: &'static str, help: &'static str, value: impl Into<Option<bool>>) {
    set(name, help, value.into().map(f64::from));
}

fn total(name: &'static str, help: &'static str, value: u64) {
    describe_counter!(name, help);
    counter!(name).absolute(value);
}

fn by_label(
    name: &'static str,
    help: &'static str,
    label: &'static str,
    values: impl IntoIterator<Item = (String, f64)>,
) {
    describe_gauge!(name, help);
    for (key, value) in values {
        gauge!(name, label => key).set(value);
    }
}

fn record(status: &Status) {
    let heartbeat = &status.heartbeat;
    let (timing, lease, totals) = (
        &heartbeat.timing,
        heartbeat.lease.as_ref(),
        &heartbeat.totals,
    );

    by_label(
        "holdfast_build_info",
        "The agent's version.",
        "version",
        [(status.version.clone(), 1.0)],
    );
    seconds(
        "holdfast_lease_age_seconds",
        "Time since the node's Lease was last renewed, by either writer.",
        lease.map(|lease| lease.age_seconds),
    );
    seconds(
        "holdfast_grace_left_seconds",
        "Time until the node can be marked NotReady, if nobody renews.",
        lease.map(|lease| lease.grace_left_seconds),
    );
    seconds(
        "holdfast_kubelet_silent_seconds",
        "Time since the kubelet last renewed the Lease itself.",
        lease.and_then(|lease| lease.kubelet_silent_seconds),
    );
    seconds(
        "holdfast_cover_left_seconds",
        "Time until Holdfast stops renewing for a silent kubelet.",
        lease.map(|lease| lease.cover_left_seconds),
    );
    seconds(
        "holdfast_lease_ahead_of_clock_seconds",
        "How far renewTime is ahead of the node's clock.",
        lease.map(|lease| lease.ahead_of_clock_seconds),
    );
    seconds(
        "holdfast_grace_period_seconds",
        "The grace period that the agent works with.",
        timing.grace_period_seconds,
    );
    seconds(
        "holdfast_ride_through_seconds",
        "The longest outage of all API servers that the pace in force covers.",
        timing.ride_through_seconds,
    );
    seconds(
        "holdfast_max_cover_seconds",
        "The maxCover in force.",
        timing.max_cover_seconds,
    );
    seconds(
        "holdfast_last_outage_margin_seconds",
        "The grace period less the longest silence in the last outage.",
        heartbeat.outages.last().map(|outage| outage.margin_seconds),
    );
    flag(
        "holdfast_kubelet_healthy",
        "Whether the kubelet passed its last health check.",
        heartbeat.kubelet.as_ref().map(|kubelet| kubelet.healthy),
    );
    flag(
        "holdfast_lease_fresh_node_unknown",
        "Whether the node is marked Unknown although its Lease is fresh.",
        heartbeat.fresh_but_unknown,
    );
    flag(
        "holdfast_config_refused",
        "Whether the config file on disk is refused.",
        status.config.refused.is_some(),
    );
    flag(
        "holdfast_config_needs_restart",
        "Whether a changed key waits for a restart.",
        !status.config.needs_restart.is_empty(),
    );
    flag(
        "holdfast_credentials_refused",
        "Whether a changed token or CA file is refused.",
        status.credentials_error.is_some(),
    );
    flag(
        "holdfast_store_healthy",
        "Whether state reaches the disk.",
        status.store.error.is_none(),
    );
    set(
        "holdfast_store_size_bytes",
        "The store's size on disk.",
        Some(status.store.bytes as f64),
    );

    let reasons = NotRenewing::ALL.map(|reason| {
        (
            name_of(reason),
            f64::from(heartbeat.not_renewing == Some(reason)),
        )
    });
    by_label(
        "holdfast_not_renewing",
        "1 for the reason why the agent is not renewing.",
        "reason",
        reasons,
    );
    let reasons =
        Unprotected::ALL.map(|it| (name_of(it), f64::from(heartbeat.unprotected == Some(it))));
    by_label(
        "holdfast_heartbeat_unprotected",
        "1 for the reason why the agent could not help in an outage, although the kubelet is well.",
        "reason",
        reasons,
    );
    let paces = [Pace::Configured, Pace::Careful, Pace::Throttled]
        .map(|pace| (name_of(pace), f64::from(timing.pace == pace)));
    by_label("holdfast_pace", "1 for the pace in force.", "pace", paces);
    let paths = [
        PathSource::Seed,
        PathSource::Configured,
        PathSource::Discovered,
    ]
    .map(|source| {
        (
            name_of(source),
            heartbeat
                .paths
                .iter()
                .filter(|path| path.source == source)
                .count() as f64,
        )
    });
    by_label(
        "holdfast_paths",
        "Known ways to an API server.",
        "source",
        paths,
    );

    record_outages(heartbeat);

    total(
        "holdfast_renewals_total",
        "Renewals by Holdfast that reached the Lease.",
        totals.renewals,
    );
    total(
        "holdfast_outages_total",
        "Times that the kubelet missed a renewal and then came back.",
        totals.outages,
    );
    total(
        "holdfast_clock_steps_total",
        "Steps of the node's wall clock.",
        totals.clock_steps,
    );
    describe_counter!(
        "holdfast_attempts_total",
        "Reads and renewals of the Lease, by how they ended."
    );
    for result in AttemptResult::ALL {
        counter!("holdfast_attempts_total", "result" => name_of(result))
            .absolute(totals.attempts.get(&result).copied().unwrap_or(0));
    }
}

fn record_outages(heartbeat: &HeartbeatStatus) {
    let (ongoing, totals) = (heartbeat.ongoing_outage.as_ref(), &heartbeat.totals);
    let cause = ongoing.and_then(|outage| outage.cause);
    by_label(
        "holdfast_outage_cause",
        "1 for the cause of the ongoing outage.",
        "cause",
        OutageCause::ALL.map(|it| (name_of(it), f64::from(cause == Some(it)))),
    );
    let latest = ongoing.or(heartbeat.outages.last()).into_iter();
    by_label(
        "holdfast_outage_server",
        "An API server that failed: 1 in the ongoing outage, or else 0 in the last one.",
        "server",
        (latest.flat_map(|it| &it.servers)).map(|it| (it.to_string(), ongoing.is_some().into())),
    );
    flag(
        "holdfast_node_tainted",
        "Whether the node has the taint holdfast/covered.",
        heartbeat.tainted,
    );
    flag(
        "holdfast_reconnect_supported",
        "Whether the agent is able to close the kubelet's connection.",
        heartbeat.reconnect.supported,
    );
    describe_counter!(
        "holdfast_outage_causes_total",
        "Outages that have ended, by their cause."
    );
    for cause in OutageCause::ALL {
        counter!("holdfast_outage_causes_total", "cause" => name_of(cause))
            .absolute(totals.outage_causes.get(&cause).copied().unwrap_or(0));
    }
    describe_counter!(
        "holdfast_kubelet_reconnects_total",
        "Tries at reconnecting the kubelet, by what came of them."
    );
    for result in ReconnectResult::FINAL {
        counter!("holdfast_kubelet_reconnects_total", "result" => name_of(result))
            .absolute(totals.reconnects.get(&result).copied().unwrap_or(0));
    }
}
