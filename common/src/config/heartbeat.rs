//! The `heartbeat` section.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{ApiConfig, Auto, Conflict, Endpoint, PlainHttpUrl};
use crate::time::Span;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Mode {
    #[default]
    Renew,
    Observe,
    Disabled,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct HeartbeatConfig {
    /// `renew` keeps the Lease fresh. `observe` measures and reports, and never writes it.
    /// `disabled` reports nothing either, and follows the Lease only to notice a stale connection.
    pub mode: Mode,
    /// The controller manager's `--node-monitor-grace-period`. `auto` assumes 50s from
    /// Kubernetes 1.32, and 40s before.
    pub grace_period: Auto<Span>,
    /// The longest outage of all API servers to stay Ready through. `auto` is `gracePeriod` less
    /// 7s, or less 13s above 1,000 nodes, which writes nothing while the kubelet is on time.
    pub ride_through: Auto<Span>,
    /// How long after the kubelet's last own write Holdfast goes on renewing.
    pub max_cover: Span,
    /// The kubelet's health check, which must pass just before each renewal.
    pub kubelet_health_url: PlainHttpUrl,
    /// Close the API connection of a healthy kubelet that is late while Holdfast gets through, so
    /// that it dials again. It needs `CAP_NET_ADMIN`. In `observe` mode it only reports.
    pub reconnect_kubelet: bool,
    /// Where the kubelet reaches the API, each as `host:port` or `https://host:port`. Only
    /// connections to these are then closed. Empty means that the agent works it out. At most 16.
    #[serde(deserialize_with = "super::or_default")]
    pub kubelet_endpoints: Vec<Endpoint>,
    /// Give a node that stays covered the taint `holdfast/covered:NoSchedule`.
    pub taint_covered: bool,
}

impl Default for HeartbeatConfig {
    fn default() -> Self {
        Self {
            mode: Mode::Renew,
            grace_period: Auto::Auto,
            ride_through: Auto::Auto,
            max_cover: Span::from_secs(120),
            kubelet_health_url: PlainHttpUrl(http::Uri::from_static(
                "http://127.0.0.1:10248/healthz",
            )),
            reconnect_kubelet: true,
            kubelet_endpoints: Vec::new(),
            taint_covered: true,
        }
    }
}

impl HeartbeatConfig {
    /// The controller manager's default since Kubernetes 1.32.
    pub const USUAL_GRACE: Duration = Duration::from_secs(50);
    /// The time that a renewal is given to land once an outage has ended.
    pub const LANDING: Duration = Duration::from_millis(1500);
    /// How much shorter than the grace period `rideThrough: auto` is, up to 1,000 nodes.
    pub(crate) const AUTO_MARGIN: Duration = Duration::from_secs(7);
    const MIN_RENEWAL_AGE: Duration = Duration::from_secs(1);
    const MIN_GRACE: Span = Span::from_secs(5);

    /// The older name of [`Self::max_ride_through`].
    pub fn longest_ride_through(grace: Duration) -> Duration {
        Self::max_ride_through(grace)
    }

    /// The largest `rideThrough` that fits in this grace period.
    pub fn max_ride_through(grace: Duration) -> Duration {
        grace.saturating_sub(Self::LANDING + Self::MIN_RENEWAL_AGE)
    }

    pub(super) fn check(&self) -> Result<(), Conflict> {
        ApiConfig::check_count("heartbeat.kubeletEndpoints", &self.kubelet_endpoints)?;
        let grace = self.grace_period.fixed().unwrap_or(Span(Self::USUAL_GRACE));
        if grace < Self::MIN_GRACE {
            let advice = format!(
                "{grace} leaves no time to renew: use at least {}, or auto",
                Self::MIN_GRACE
            );
            return Err(Conflict {
                key: "heartbeat.gracePeriod",
                advice,
            });
        }
        let max = Span(Self::max_ride_through(grace.0));
        if let Some(asked) = self.ride_through.fixed().filter(|asked| *asked > max) {
            let advice = format!(
                "{asked} does not fit in a grace period of {grace}: use at most {max}, or auto"
            );
            return Err(Conflict {
                key: "heartbeat.rideThrough",
                advice,
            });
        }
        let automatic = grace.0.saturating_sub(Self::AUTO_MARGIN);
        let ride_through = self.ride_through.fixed().map_or(automatic, |ride| ride.0);
        let first_renewal = grace.0 - ride_through - Self::LANDING;
        if self.max_cover.0 <= first_renewal {
            let advice = format!(
                "{} runs out before a renewal is due: use more than {}, or mode: observe to renew nothing",
                self.max_cover,
                Span(first_renewal)
            );
            return Err(Conflict {
                key: "heartbeat.maxCover",
                advice,
            });
        }
        Ok(())
    }
}
