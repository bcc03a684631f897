//! Short forms of what an agent receives, for the log of a replay.

use holdfast_common::drain::{Answer, Pod, PodChange};

use crate::drain::timeline::Reply;

pub fn summary(reply: &Reply) -> String {
    match reply {
        Err(failure) => failure.to_string(),
        Ok(Answer::Pods(found)) => pods(found),
        Ok(Answer::Node(view)) => format!("version {}", view.version),
        Ok(Answer::LeasesWithTimes(leases)) => list(
            leases
                .iter()
                .map(|(it, _)| format!("{} of {}", it.id, it.holder)),
        ),
        Ok(Answer::Attachments(found)) => list(found.iter().map(|it| {
            let volume = it.persistent_volume.as_ref().unwrap_or(&it.name);
            let error = it.attach_error.as_ref().or(it.detach_error.as_ref());
            format!(
                "{volume}: attached {}, error {:?}",
                it.attached,
                error.map(|it| &it.message)
            )
        })),
        Ok(answer) => format!("{answer:?}"),
    }
}

pub fn watched(change: &PodChange) -> String {
    match change {
        PodChange::Listed(all) => format!("listed {}", pods(all)),
        PodChange::Changed(one) => format!("changed {}", pod(one)),
        PodChange::Deleted(uid) => format!("deleted ({})", uid.0),
        PodChange::Interrupted(failure) => failure.to_string(),
    }
}

fn pod(pod: &Pod) -> String {
    let state = if pod.terminating { " terminating" } else { "" };
    let node = pod.node.as_deref().unwrap_or("no node");
    format!(
        "{} ({}) {:?}{state} on {node}",
        pod.name.name, pod.uid.0, pod.lifecycle
    )
}

fn pods(pods: &[Pod]) -> String {
    list(pods.iter().map(pod))
}

fn list(items: impl Iterator<Item = String>) -> String {
    format!("[{}]", items.collect::<Vec<_>>().join("; "))
}
