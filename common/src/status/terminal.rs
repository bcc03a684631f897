//! The status as `holdfast status` prints it.

use std::fmt::{self, Display, Formatter};

use super::{ConnectionStatus, HeartbeatStatus, PathStatus, Status, name_of};
use crate::keys::{COVERED_TAINT, RENEWAL_ANNOTATION};
use crate::text::printable;

/// Every value passes through here, so none can act on the terminal.
fn row(f: &mut Formatter<'_>, label: &str, value: impl Display) -> fmt::Result {
    writeln!(f, "{label:<13}{}", printable(&value.to_string()))
}

fn row_if(f: &mut Formatter<'_>, label: &str, value: Option<impl Display>) -> fmt::Result {
    value.map_or(Ok(()), |value| row(f, label, value))
}

impl Display for Status {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "{}\n",
            printable(&format!("{}: {}", self.node, self.summary()))
        )?;
        self.heartbeat.fmt(f)?;

        let config = &self.config;
        let overridden = config
            .r#override
            .as_ref()
            .map(|name| format!(", override {name}"))
            .unwrap_or_default();
        row(
            f,
            "Config",
            format!(
                "{}{overridden}",
                config.file.as_deref().unwrap_or("defaults")
            ),
        )?;
        row_if(
            f,
            "",
            config
                .refused
                .as_ref()
                .map(|_| "edit refused, the last good config is in force"),
        )?;
        if !config.needs_restart.is_empty() {
            row(
                f,
                "",
                format!("waiting for a restart: {}", config.needs_restart.join(", ")),
            )?;
        }
        row(f, "State", &self.store.directory)?;
        row_if(
            f,
            "",
            self.store
                .error
                .as_ref()
                .map(|why| format!("in memory only: {why}")),
        )?;
        row_if(
            f,
            "",
            self.store
                .set_aside
                .as_ref()
                .map(|place| format!("a corrupt store was moved to {place}")),
        )?;
        row_if(
            f,
            "Credentials",
            self.credentials_error
                .as_ref()
                .map(|why| format!("the last good ones are in use: {why}")),
        )?;
        row(
            f,
            "Agent",
            format!(
                "version {}, running for {}",
                self.version, self.running_seconds
            ),
        )?;
        self.drain
            .as_ref()
            .map_or(Ok(()), |drain| write!(f, "\n{drain}"))
    }
}

impl Display for HeartbeatStatus {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let timing = &self.timing;
        let grace = format!(
            "{} ({})",
            timing.grace_period_seconds, timing.grace_period_source
        );
        match &self.lease {
            Some(lease) => {
                row(
                    f,
                    "Lease",
                    format!("{} old, written by {}", lease.age_seconds, lease.writer),
                )?;
                row(
                    f,
                    "Grace",
                    format!("{} left of {grace}", lease.grace_left_seconds),
                )?;
                let silence = match lease.kubelet_silent_seconds {
                    Some(silent) => format!("the kubelet last renewed {silent} ago"),
                    None => "the kubelet has not renewed since the machine started".into(),
                };
                row(
                    f,
                    "Cover",
                    format!(
                        "{} left of {}; {silence}",
                        lease.cover_left_seconds, timing.max_cover_seconds
                    ),
                )?;
            }
            None => row(f, "Grace", grace)?,
        }
        let kubelet = self.kubelet.as_ref().map(|check| match &check.error {
            None => format!("healthy {} ago", check.checked_seconds_ago),
            Some(why) => format!("unhealthy {} ago: {why}", check.checked_seconds_ago),
        });
        row_if(f, "Annotation", self.ignored_annotation())?;
        row_if(f, "Kubelet", kubelet)?;
        row(f, "Reconnect", &self.reconnect)?;
        row_if(f, "Node", self.node.map(name_of))?;
        row_if(f, "Taint", self.taint())?;
        let (age, ride) = (timing.renew_at_age_seconds, timing.ride_through_seconds);
        row(
            f,
            "Pace",
            format!(
                "renews at age {age} to ride through {ride}, {}",
                timing.pace
            ),
        )?;
        row_if(
            f,
            "Next attempt",
            self.next_attempt_in_seconds
                .map(|wait| format!("in {wait}")),
        )?;
        let watch = self
            .watch
            .path
            .as_ref()
            .map_or("not open".into(), |path| format!("on {path}"));
        let trouble = self
            .watch
            .error
            .as_ref()
            .map(|why| format!("; the last one ended: {why}"))
            .unwrap_or_default();
        row(f, "Watch", watch + &trouble)?;
        row_if(
            f,
            "Clock",
            self.last_clock_step
                .as_ref()
                .map(|step| format!("stepped by {} at {:.0}", step.by_seconds, step.at)),
        )?;

        let width = self
            .paths
            .iter()
            .map(|path| path.address.to_string().len())
            .max()
            .unwrap_or_default();
        for (index, (connection, role)) in self.connection_roles().enumerate() {
            let path = connection.path.to_string();
            let line = format!("{path:<width$}  {role:<10}  {}", connection.describe());
            row(f, if index == 0 { "Connections" } else { "" }, line)?;
        }
        for (index, path) in self.paths.iter().enumerate() {
            let line = format!(
                "{:<width$}  {:<10}  {}",
                path.address.to_string(),
                name_of(path.source),
                path.describe()
            );
            row(f, if index == 0 { "Paths" } else { "" }, line)?;
        }
        let ongoing = self.ongoing_outage.iter().map(|it| ("ongoing: ", it));
        let past = self.outages.iter().rev().map(|it| ("", it));
        let mut lines = ongoing.chain(past).flat_map(|(state, outage)| {
            let steps = outage.steps().into_iter();
            let steps =
                steps.map(|(at, step)| format!("{:>20}  {step}", at.strftime("%T").to_string()));
            [format!("{:.0}  {state}{outage}", outage.started)]
                .into_iter()
                .chain(steps)
        });
        row(f, "Outages", lines.next().unwrap_or("none".into()))?;
        lines.try_for_each(|line| row(f, "", line))
    }
}

impl HeartbeatStatus {
    pub(super) fn taint(&self) -> Option<String> {
        self.tainted
            .then(|| format!("{COVERED_TAINT} keeps new pods away until the kubelet renews"))
    }

    pub(super) fn ignored_annotation(&self) -> Option<String> {
        self.ignored_renewal
            .then(|| format!("{RENEWAL_ANNOTATION} is dated over a year ahead, and is ignored"))
    }

    pub(super) fn connection_roles(&self) -> impl Iterator<Item = (&ConnectionStatus, &str)> {
        let route = self.connections.iter().position(|it| it.open);
        let all = self.connections.iter().enumerate();
        all.map(move |(index, connection)| match connection.open {
            true if Some(index) == route => (connection, "in use"),
            true => (connection, "standby"),
            false => (connection, "dialling"),
        })
    }
}

impl ConnectionStatus {
    pub(super) fn describe(&self) -> String {
        let age = self.age_seconds;
        match (self.open, self.watch_is_current) {
            (true, true) => format!("{age} old; its watch is current"),
            (true, false) => format!("{age} old; no current watch"),
            (false, _) => format!("no answer for {age}"),
        }
    }
}

impl PathStatus {
    pub(super) fn describe(&self) -> String {
        let last = self.last_attempt.as_ref().map(|last| {
            let why = last
                .error
                .as_ref()
                .map(|why| format!(": {why}"))
                .unwrap_or_default();
            format!("{} {} ago{why}", name_of(last.result), last.seconds_ago)
        });
        let in_flight = (self.in_flight > 0).then(|| format!("{} in flight", self.in_flight));
        let held = self
            .retry_after_seconds
            .map(|wait| format!("Retry-After holds for {wait}"));
        let latency = self
            .write_latency_seconds
            .map(|latency| format!("writes take {latency}"));
        let parts: Vec<_> = [last, in_flight, held, latency]
            .into_iter()
            .flatten()
            .collect();
        if parts.is_empty() {
            "not used yet".into()
        } else {
            parts.join("; ")
        }
    }
}
