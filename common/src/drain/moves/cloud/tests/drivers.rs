//! Messages in the form that each driver gives them, with made-up ids.

use crate::config::CloudErrorClass::{self, Busy, Permanent, Throttled, TryAgain};
use crate::drain::moves::cloud::{classify, is_timeout};

/// The class, and whether the cloud may still be working on the call.
type Meaning = (CloudErrorClass, bool);

const THROTTLED: Meaning = (Throttled, false);
const PERMANENT: Meaning = (Permanent, false);
const BUSY: Meaning = (Busy, false);
const UNKNOWN: Meaning = (TryAgain, false);
const TIMEOUT: Meaning = (TryAgain, true);
const UNDER_WAY: Meaning = (Busy, true);

/// Checks each message as the attacher stores it: the gRPC code, the driver's `lead`, and the text.
#[track_caller]
fn check(code: &str, lead: &str, cases: &[(Meaning, &str)]) {
    for (meaning, text) in cases {
        let message = format!("rpc error: code = {code} desc = {lead}{text}");
        let found = (classify(&message, None, &[]), is_timeout(&message));
        assert_eq!(found, *meaning, "{message}");
    }
}

#[test]
fn any_driver() {
    check(
        "DeadlineExceeded",
        "",
        &[
            (TIMEOUT, "context deadline exceeded"),
            (TIMEOUT, "stream terminated"),
        ],
    );
    check(
        "Aborted",
        "",
        &[(
            TIMEOUT,
            "An operation with the given Volume ID a already exists",
        )],
    );
    check(
        "ResourceExhausted",
        "",
        &[(PERMANENT, "no room"), (BUSY, "VolumeInUse")],
    );
    check(
        "Unavailable",
        "",
        &[(UNKNOWN, "connection error: connection refused")],
    );
    check(
        "Internal",
        "",
        &[(UNKNOWN, "SomethingLimitExceeded on vol-0a429b, request 429")],
    );
}

#[test]
fn aws_ebs() {
    let lead = r#"Could not attach volume "vol-0429" to node "i-0429": "#;
    check(
        "Internal",
        &format!("{lead}operation error EC2: AttachVolume, "),
        &[
            (
                THROTTLED,
                "https response error StatusCode: 503, api error RequestLimitExceeded: Request limit exceeded.",
            ),
            (
                THROTTLED,
                "failed to get rate limit token, retry quota exceeded, 0 available, 5 requested",
            ),
            (
                THROTTLED,
                "failed to get retry Send token, failed to wait for token to be available, context deadline exceeded",
            ),
            (
                THROTTLED,
                "get identity: api error ThrottlingException: Rate exceeded",
            ),
            (
                BUSY,
                "https response error StatusCode: 400, api error VolumeInUse: vol-0429 is already attached to an instance",
            ),
            (
                BUSY,
                "https response error StatusCode: 400, api error IncorrectState: vol-0429 is not 'available'.",
            ),
            (TIMEOUT, "request canceled, context canceled"),
        ],
    );
    check(
        "Internal",
        lead,
        &[
            (
                UNDER_WAY,
                r#"attachment of disk "vol-0429" failed, expected device to be attached but was attaching"#,
            ),
            (
                UNDER_WAY,
                "WaitForAttachmentState AttachVolume error, expected device but be attached but was attaching, err=VolumeInUse",
            ),
            (
                UNKNOWN,
                r#"attachment of disk "vol-0429" failed, expected device to be attached but was detached"#,
            ),
            (PERMANENT, "there are no names available"),
            (
                PERMANENT,
                "api error AttachmentLimitExceeded: You may attach up to 27 devices",
            ),
        ],
    );
    check(
        "ResourceExhausted",
        "",
        &[(
            PERMANENT,
            r#"Attachment limit exceeded for volume "vol-0429" on node "i-0429""#,
        )],
    );
    check("AlreadyExists", "", &[(BUSY, "Resource already exists")]);
    check(
        "Aborted",
        "",
        &[(
            TIMEOUT,
            "An operation with the given Volume vol-0429 already exists",
        )],
    );
}

#[test]
fn gce_pd() {
    let operation = "Failed to Attach: rpc error: code = ResourceExhausted desc = operation operation-1 failed ";
    check(
        "ResourceExhausted",
        operation,
        &[
            (THROTTLED, "(RATE_LIMIT_EXCEEDED): Slow down."),
            (
                THROTTLED,
                "(RESOURCE_OPERATION_RATE_EXCEEDED): Operation rate exceeded for resource 'projects/p/zones/z/disks/a'.",
            ),
            (
                PERMANENT,
                "(QUOTA_EXCEEDED): Quota 'SSD_TOTAL_GB' exceeded.",
            ),
        ],
    );
    check(
        "Internal",
        "Failed to Attach: operation operation-1 failed ",
        &[
            (
                PERMANENT,
                "(LIMIT_EXCEEDED): Exceeded limit 'maximum_persistent_disks' on resource 'b'. Limit: 16",
            ),
            (
                BUSY,
                "(RESOURCE_IN_USE_BY_ANOTHER_RESOURCE): The disk resource 'a' is already being used by 'b'",
            ),
        ],
    );
    check(
        "Internal",
        "Failed to Attach: failed cloud service attach disk call: googleapi: ",
        &[
            (
                THROTTLED,
                "Error 403: Too many pending operations on a resource., rateLimitExceeded",
            ),
            (
                THROTTLED,
                "Error 403: Quota exceeded., userRateLimitExceeded",
            ),
            (
                THROTTLED,
                r#"Error 403: Details: [{"reason": "CONCURRENT_OPERATIONS_QUOTA_EXCEEDED"}]"#,
            ),
            (THROTTLED, "Error 429: Quota exceeded"),
            (
                BUSY,
                "Error 400: The resource 'projects/p/zones/z/disks/a' is not ready, resourceNotReady",
            ),
            (
                UNKNOWN,
                "Error 503: Internal error. Please try again., backendError",
            ),
        ],
    );
    check(
        "InvalidArgument",
        "",
        &[(
            PERMANENT,
            "'pd-standard' is not a compatible disk type with the machine type c3-standard-4, please review",
        )],
    );
    let backoff = r#"ControllerPublish not permitted on node "projects/p/zones/z/instances/b" due to backoff condition"#;
    check("ResourceExhausted", "", &[(BUSY, backoff)]);
    check("DeadlineExceeded", "", &[(UNDER_WAY, backoff)]);
}

#[test]
fn azure_disk() {
    let lead = "Attach volume pvc-1 to instance aks-pool-1 failed with ";
    check(
        "Internal",
        lead,
        &[
            (THROTTLED, "rate limit reached"),
            (THROTTLED, "throttled due to too many requests"),
            (THROTTLED, "ThrottlingPolicy: Too many requests"),
            (
                THROTTLED,
                r#"Status=429 Code="SubscriptionRequestsThrottled" Message="Please try again after '300' seconds.""#,
            ),
            (
                PERMANENT,
                "could not find enough disk luns(current: 0) for diskMap(map[], len=1)",
            ),
            (
                BUSY,
                "disk(a) already attached to node(b), could not be attached to node(c)",
            ),
            (
                BUSY,
                "state of disk(a) is Attached, not in expected Unattached state",
            ),
            (
                BUSY,
                "RESPONSE 409: 409 Conflict\nERROR CODE: AttachDiskWhileBeingDetached\n",
            ),
            (
                BUSY,
                "RESPONSE 200: 200 OK\nERROR CODE: OperationPreempted\n",
            ),
            (TIMEOUT, "context deadline exceeded"),
        ],
    );
    check(
        "Internal",
        &format!("{lead}Retriable: true, RetryAfter: 0s, HTTPStatusCode: "),
        &[
            (
                THROTTLED,
                r#"0, RawError: azure cloud provider throttled for operation VMGet with reason "client throttled""#,
            ),
            (
                THROTTLED,
                r#"0, RawError: azure cloud provider rate limited(read) for operation "VMGet""#,
            ),
            (THROTTLED, "429, RawError: HTTP status code (429)"),
            (
                PERMANENT,
                "409, RawError: OperationNotAllowed, The maximum number of data disks allowed to be attached to a VM of this size is 8",
            ),
            (
                BUSY,
                "409, RawError: The request failed due to conflict with a concurrent request.",
            ),
            (UNKNOWN, "500, RawError: InternalOperationError"),
        ],
    );
    check(
        "Internal",
        "Could not detach volume pvc-1 from node aks-pool-1: disk(a) ",
        &[
            (
                BUSY,
                "is still attached to node(b) on lun(1), vmState: Succeeded",
            ),
            (UNDER_WAY, "is in ToBeDetached state on node(b)"),
        ],
    );
}

#[test]
fn oci() {
    let lead = "failed iscsi attachment instance to volume : ";
    check(
        "Internal",
        &format!("{lead}Error returned by Compute Service. Http Status Code: "),
        &[
            (THROTTLED, "429. Error Code: TooManyRequests."),
            (BUSY, "409. Error Code: IncorrectState."),
            (
                BUSY,
                "409. Error Code: Conflict. Message: instance ocid1.instance.a is currently being modified, try again later",
            ),
            (UNKNOWN, "404. Error Code: NotAuthorizedOrNotFound."),
        ],
    );
    check(
        "Internal",
        lead,
        &[(THROTTLED, "rate limited(read) for operation: ")],
    );
    check(
        "Internal",
        "Failed to attach volume to ",
        &[
            (
                BUSY,
                "node. The volume is already attached to another node.",
            ),
            (
                THROTTLED,
                "the node rate limited(read) for operation: GetVolumeAttachment",
            ),
            (TIMEOUT, "the node timed out waiting for the condition"),
        ],
    );
    check(
        "InvalidArgument",
        "",
        &[(
            PERMANENT,
            "node a has in transit encryption enabled, but attachment type is not paravirtualized. invalid input",
        )],
    );
}

#[test]
fn hetzner() {
    let lead = "failed to publish volume: ";
    check(
        "Internal",
        lead,
        &[
            (
                THROTTLED,
                "limit of 3600 requests per hour reached (rate_limit_exceeded, 0a1b)",
            ),
            (UNKNOWN, "something went wrong (service_error)"),
        ],
    );
    check("Unavailable", lead, &[(THROTTLED, "server is locked")]);
    check("FailedPrecondition", lead, &[(BUSY, "volume is attached")]);
    check(
        "ResourceExhausted",
        lead,
        &[(PERMANENT, "max number of attachments per server reached")],
    );
    check(
        "InvalidArgument",
        "",
        &[(PERMANENT, "readonly volumes are not supported")],
    );
}

#[test]
fn cinder() {
    let lead = "[ControllerPublishVolume] Attach Volume failed with error failed to attach 1a volume to 2b compute: \
                Expected HTTP response code [200] when accessing [POST /os-volume_attachments], but got ";
    check(
        "Internal",
        lead,
        &[
            (THROTTLED, "429 instead"),
            (
                THROTTLED,
                r#"413 instead: {"overLimit": {"message": "This request was rate-limited."}}"#,
            ),
            (
                PERMANENT,
                r#"413 instead: {"overLimit": {"message": "Quota exceeded"}}"#,
            ),
            (
                PERMANENT,
                "403 instead: The maximum allowed number of disk devices (26) to attach to a single instance has been exceeded.",
            ),
            (
                BUSY,
                r#"409 instead: {"conflictingRequest": {"message": "Cannot 'attach_volume' instance 2b while it is in task_state resize_finish"}}"#,
            ),
            (
                BUSY,
                "400 instead: Invalid volume: Volume 1a status must be available or downloading to reserve",
            ),
            (
                BUSY,
                "400 instead: Invalid volume: volume '1a' status must be 'available'. Currently in 'attaching'",
            ),
            (
                BUSY,
                "400 instead: Invalid volume: volume 1a is already attached to instances: 3c",
            ),
        ],
    );
    check(
        "Internal",
        "",
        &[
            (
                TIMEOUT,
                r#"Volume "1a" failed to be attached within the allotted time"#,
            ),
            (
                TIMEOUT,
                r#"Volume "1a" failed to detach within the alloted time"#,
            ),
            (
                UNDER_WAY,
                "can not detach volume pvc-1, its status is detaching",
            ),
            (UNKNOWN, "can not detach volume pvc-1, its status is error"),
        ],
    );
}

#[test]
fn vsphere() {
    let lead = r#"failed to attach disk: "1a" with node: "2b" err "#;
    check(
        "Internal",
        &format!(r#"{lead}failed to attach cns volume: "1a". fault: "({{\n "#),
        &[
            (BUSY, r"Fault: (*types.ResourceInUse)(0xc000)({\n"),
            (
                BUSY,
                r#"LocalizedMessage: (string) (len=32) \"The resource 'volume' is in use.\"\n"#,
            ),
            (
                BUSY,
                r#"LocalizedMessage: (string) (len=36) \"Another task is already in progress.\"\n"#,
            ),
            (
                PERMANENT,
                r#"Reason: (string) (len=16) \"VSLM task failed\"\n"#,
            ),
            (
                PERMANENT,
                r#"\"The operation is not allowed in the current state.\"\n"#,
            ),
            (
                PERMANENT,
                r#"\"CNS: Failed to attach disk because missing SCSI controller\"\n"#,
            ),
        ],
    );
    check(
        "Internal",
        lead,
        &[(
            TIMEOUT,
            "time out for task Task:task-1 before response from CNS",
        )],
    );
}

#[test]
fn digitalocean() {
    let lead = "POST /v2/volumes/1a/actions: ";
    check(
        "Unknown",
        lead,
        &[
            (THROTTLED, "429 Too many requests"),
            (PERMANENT, "422 cannot attach more volumes to the Droplet"),
        ],
    );
    check(
        "ResourceExhausted",
        lead,
        &[(
            PERMANENT,
            "422 cannot attach more than 7 volumes to a single Droplet",
        )],
    );
    check(
        "Aborted",
        "",
        &[(
            THROTTLED,
            r#"cannot detach because droplet 429 has pending action for volume "1a""#,
        )],
    );
    check(
        "FailedPrecondition",
        "",
        &[(
            BUSY,
            r#"volume "1a" is attached to the wrong droplet (429), detach the volume to fix it"#,
        )],
    );
    check(
        "AlreadyExists",
        "",
        &[(PERMANENT, "read only Volumes are not supported")],
    );
    check("NotFound", "", &[(UNKNOWN, "droplet 429 does not exist")]);
}
