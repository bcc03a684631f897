//! Reads a node's Lease.

use std::time::Duration;

use holdfast_common::heartbeat::{Lease, RENEWAL_ANNOTATION};
use k8s_openapi::api::coordination::v1 as wire;
use serde::Deserialize;

pub(crate) fn parse(lease: wire::Lease) -> Result<Lease, &'static str> {
    Parsed::try_from(lease).map(|Parsed(lease)| lease)
}

#[derive(Deserialize)]
#[serde(try_from = "wire::Lease")]
pub(crate) struct Parsed(pub Lease);

impl TryFrom<wire::Lease> for Parsed {
    type Error = &'static str;

    fn try_from(lease: wire::Lease) -> Result<Self, Self::Error> {
        let (metadata, spec) = (lease.metadata, lease.spec.unwrap_or_default());
        let annotation = (metadata.annotations).and_then(|mut all| all.remove(RENEWAL_ANNOTATION));
        let version = metadata.resource_version.and_then(|it| it.parse().ok());
        let seconds = spec.lease_duration_seconds.unwrap_or_default();
        Ok(Self(Lease {
            version: version.ok_or("the Lease has no numeric resourceVersion")?,
            renew_time: spec
                .renew_time
                .map_or(jiff::Timestamp::UNIX_EPOCH, |time| time.0),
            duration: Duration::from_secs(seconds.try_into().unwrap_or_default()),
            last_renewal: annotation.and_then(|json| serde_json::from_str(&json).ok()),
        }))
    }
}
