//! Logs the heartbeat's notices, off its thread, since a full pipe would block it.

use holdfast_common::client::Job;
use holdfast_common::heartbeat::{COVERED_TAINT, Notice, RENEWAL_ANNOTATION};
use holdfast_common::status::name_of;
use tokio::sync::{mpsc, watch};
use tracing::{info, warn};

use super::{Handle, outage_events};
use crate::clock;

/// Also runs the jobs that post Events.
pub async fn pass_on_notices(
    mut notices: mpsc::Receiver<Notice>,
    heartbeat: Handle,
    client: kube::Client,
    node_name: String,
) {
    let covered = watch::Sender::new(outage_events::Pending::default());
    let log_all = async {
        while let Some(notice) = notices.recv().await {
            log(&notice);
            if let Notice::OutageEnded(outage) = notice
                && outage.renewals > 0
            {
                covered.send_modify(|pending| pending.add(outage));
            }
        }
    };
    let status = || heartbeat.snapshot().status(clock::now());
    let post = || outage_events::post(&covered, status, &client, &node_name);
    let post_covered = || outage_events::post_covered(status(), &client, &node_name);
    tokio::join!(
        log_all,
        heartbeat.serve_job(Job::PostEvent, post),
        heartbeat.serve_job(Job::PostCovered, post_covered)
    );
}

fn log(notice: &Notice) {
    match notice {
        Notice::KubeletLate { silent_for } => warn!(
            silent_seconds = silent_for.0,
            "no renewal from the kubelet has been seen"
        ),
        Notice::Struggling { path, why } => {
            warn!(%path, why, "a request for the Lease failed; status lists each attempt")
        }
        Notice::OutageEnded(outage) => info!(
            cause = outage.explanation(),
            verdict = outage.verdict.map(name_of),
            kubelet_silent_seconds = outage.kubelet_silent_seconds.0,
            longest_silence_seconds = outage.longest_silence_seconds.0,
            margin_seconds = outage.margin_seconds.0,
            renewals = outage.renewals,
            attempts = outage.attempts,
            "the kubelet renews again"
        ),
        Notice::Stopped(reason) => warn!(reason = name_of(reason), "not renewing: {reason}"),
        Notice::Reconnect(reconnect) => info!(result = name_of(reconnect.result), "{reconnect}"),
        Notice::Tainted(true) => warn!("the node has the taint {COVERED_TAINT}"),
        Notice::Tainted(false) => info!("the taint {COVERED_TAINT} is gone"),
        Notice::Resumed => info!("nothing stands in the way of renewing any more"),
        Notice::PaceChanged(pace) => info!(pace = name_of(pace), "renewing {pace}"),
        Notice::ClockStepped(by) => warn!(by_seconds = by.0, "the node's clock stepped"),
        Notice::FreshButUnknown => {
            warn!("Lease fresh, node Unknown: renewing cannot help with this")
        }
        Notice::Unprotected(why) => warn!(reason = name_of(why), "the node is unprotected: {why}"),
        Notice::RenewalIgnored => {
            warn!(
                "ignoring the Lease's {RENEWAL_ANNOTATION} annotation, which is dated over a year ahead"
            )
        }
    }
}
