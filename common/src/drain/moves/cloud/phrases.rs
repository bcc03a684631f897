//! What each CSI driver says when an attach or a detach fails. The classes are model-labelled.
//!
//! Every phrase applies to every driver's errors, so one that several print is listed once. A bare
//! `LimitExceeded` or `429` must never be here: the first also covers full nodes, and the second
//! can be an id.

use crate::config::CloudErrorClass::{self, Busy, Permanent, Throttled};

pub struct Phrases {
    throttled: &'static [&'static str],
    permanent: &'static [&'static str],
    busy: &'static [&'static str],
    /// The cloud may still be working on the call. These set no class.
    pub timeouts: &'static [&'static str],
}

/// The GCE driver's own back-off, which hides the error that caused it.
pub const GCE_BACKOFF: &str = "due to backoff condition";
/// OCI also answers this for a moment after a change.
pub const OCI_NOT_FOUND: &str = "NotAuthorizedOrNotFound";
/// In CSI this code means a full node, but the GCE driver also uses it for rate limits.
pub const RESOURCE_EXHAUSTED: &str = "code = ResourceExhausted";

pub const DRIVERS: [Phrases; 9] = [
    SHARED,
    AWS_EBS,
    GCE_PD,
    AZURE_DISK,
    OCI,
    HETZNER,
    CINDER,
    VSPHERE,
    DIGITALOCEAN,
];

/// Every phrase with its class. The first that a message holds decides: a cloud's reason for
/// throttling often names a limit or a pending operation as well.
pub fn ranked() -> impl Iterator<Item = (&'static str, CloudErrorClass)> {
    let of = |class, list: fn(&Phrases) -> &'static [&'static str]| {
        let phrases = DRIVERS.iter().flat_map(list);
        phrases.map(move |phrase| (*phrase, class))
    };
    of(Throttled, |it| it.throttled)
        .chain(of(Permanent, |it| it.permanent))
        .chain(of(Busy, |it| it.busy))
}

/// From gRPC, Go and Kubernetes, or from more than one driver.
const SHARED: Phrases = Phrases {
    throttled: &[
        "TooManyRequests",
        "RateLimitExceeded",
        "rate limited",
        "throttled",
        "StatusCode: 429",
    ],
    permanent: &["read only volumes are not supported"],
    busy: &["already attached to", "Multi-Attach error"],
    timeouts: &[
        "DeadlineExceeded",
        "context canceled",
        "timed out waiting for the condition",
        // The driver still runs the call that the attacher gave up on.
        "An operation with the given Volume",
    ],
};

const AWS_EBS: Phrases = Phrases {
    throttled: &[
        "RequestLimitExceeded",
        "Throttling",
        // The SDK has used up its retries, or has slowed itself down after being throttled.
        "failed to get rate limit token",
        "failed to wait for token to be available",
    ],
    permanent: &["AttachmentLimitExceeded", "there are no names available"],
    busy: &[
        "VolumeInUse",
        "IncorrectState",
        "be attached but was attaching",
        // What older releases make of `VolumeInUse`.
        "Resource already exists",
    ],
    timeouts: &["be attached but was attaching"],
};

const GCE_PD: Phrases = Phrases {
    throttled: &[
        "RESOURCE_OPERATION_RATE_EXCEEDED",
        "Too many pending operations",
        "CONCURRENT_OPERATIONS",
        "googleapi: Error 429",
    ],
    permanent: &[
        "Exceeded limit 'maximum_persistent_disks'",
        "is not a compatible disk type with the machine type",
    ],
    busy: &[
        "RESOURCE_IN_USE_BY_ANOTHER_RESOURCE",
        "resourceNotReady",
        "is not ready",
    ],
    timeouts: &[],
};

const AZURE_DISK: Phrases = Phrases {
    throttled: &["rate limit reached"],
    permanent: &[
        "maximum number of data disks allowed to be attached",
        "MaximumDataDisksExceeded",
        "could not find enough disk luns",
    ],
    busy: &[
        "AttachDiskWhileBeingDetached",
        "OperationPreempted",
        "conflict with a concurrent request",
        "not in expected Unattached state",
        "is still attached to node",
        "is in ToBeDetached state",
    ],
    timeouts: &["is in ToBeDetached state"],
};

const OCI: Phrases = Phrases {
    throttled: &[],
    permanent: &["has in transit encryption enabled, but attachment type is not"],
    busy: &["is currently being modified"],
    timeouts: &[],
};

const HETZNER: Phrases = Phrases {
    // A machine takes one call at a time, so fewer slots help.
    throttled: &["server is locked"],
    permanent: &["max number of attachments per server reached"],
    busy: &["publish volume: volume is attached"],
    timeouts: &[],
};

const CINDER: Phrases = Phrases {
    throttled: &["but got 429 instead"],
    permanent: &[
        "maximum allowed number of disk devices",
        "overLimit",
        "VolumeLimitExceeded",
    ],
    busy: &[
        "conflictingRequest",
        "while it is in task_state",
        "status must be available",
        "status must be 'available'",
        "its status is attaching",
        "its status is detaching",
    ],
    timeouts: &[
        "within the allotted time",
        // As older releases spell it.
        "within the alloted time",
        "its status is attaching",
        "its status is detaching",
    ],
};

const VSPHERE: Phrases = Phrases {
    throttled: &[],
    permanent: &[
        "The operation is not allowed in the current state",
        "VSLM task failed",
        "missing SCSI controller",
    ],
    busy: &[
        "ResourceInUse",
        "The resource 'volume' is in use",
        "Another task is already in progress",
    ],
    timeouts: &["before response from CNS"],
};

const DIGITALOCEAN: Phrases = Phrases {
    // As on Hetzner.
    throttled: &["has pending action for volume"],
    permanent: &["cannot attach more volumes", "volumes to a single Droplet"],
    busy: &["is attached to the wrong droplet"],
    timeouts: &[],
};
