use serde_json::{Value, json};

use super::heartbeat::tone;
use super::widgets::{BAD, GOOD, WARN};
use crate::status::Status;

/// A covered outage and a blocked drain, with `text` in every place that takes free text.
fn status(text: &str) -> Status {
    let outage = json!({
        "started": "2026-01-01T11:59:00Z", "kubeletSilentSeconds": 60, "longestSilenceSeconds": 6,
        "marginSeconds": 44, "renewals": 1, "attempts": 2,
        "cause": "someServers", "servers": ["10.0.0.1:6443"], "verdict": "kept", "taintedAt": "2026-01-01T11:59:48Z",
        "reconnects": [
            { "at": "2026-01-01T11:59:15Z", "peers": [], "result": "nothingClosed", "error": text },
            { "at": "2026-01-01T11:59:30Z", "peers": ["lb:443"], "result": "stillSilent" },
        ],
    });
    let heartbeat: Value = json!({
        "summary": text, "mode": "renew", "node": "Ready", "freshButUnknown": false,
        "lease": {
            "ageSeconds": 2, "writer": "holdfast", "renewTime": "2026-01-01T11:59:58Z",
            "graceLeftSeconds": 48, "kubeletSilentSeconds": 60, "coverLeftSeconds": 60, "aheadOfClockSeconds": 0,
        },
        "kubelet": { "healthy": false, "checkedSecondsAgo": 2, "error": text },
        "reconnect": { "enabled": true, "supported": false, "error": text, "gaveUp": false }, "tainted": true,
        "timing": {
            "gracePeriodSeconds": 50, "gracePeriodSource": "configured", "rideThroughSeconds": 43,
            "renewAtAgeSeconds": 5.5, "maxCoverSeconds": 120, "pace": "configured", "mostRequestsPerSecond": 4,
        },
        "paths": [{
            "address": "10.0.0.1:6443", "source": "seed", "inFlight": 0,
            "lastAttempt": { "secondsAgo": 2, "request": "renew", "result": "failed", "error": text },
        }],
        "connections": [
            { "path": "10.0.0.1:6443", "open": false, "ageSeconds": 1, "watchIsCurrent": false },
            { "path": "10.0.0.2:6443", "open": true, "ageSeconds": 9, "watchIsCurrent": true },
            { "path": "10.0.0.3:6443", "open": true, "ageSeconds": 5, "watchIsCurrent": false },
        ],
        "watch": { "error": text },
        "ongoingOutage": outage, "outages": [],
        "totals": { "renewals": 1, "outages": 0, "clockSteps": 0, "attempts": {} },
        "timeline": {
            "writes": [{ "secondsAgo": 60, "writer": "kubelet" }, { "secondsAgo": 10, "writer": "holdfast" }],
            "attempts": [{ "sentSecondsAgo": 9, "tookSeconds": 1, "path": "gone:443", "request": "renew", "result": "failed" }],
        },
    });
    serde_json::from_value(json!({
        "node": text, "version": text, "time": "2026-01-01T12:00:00Z", "runningSeconds": 600,
        "heartbeat": heartbeat,
        "drain": {
            "request": text, "phase": "Draining", "message": text, "warnings": [text],
            "pods": [{ "pod": text, "phase": "Blocked", "waitingFor": text }],
            "moved": 2, "remaining": 1, "pending": 1, "pendingPods": [{ "pod": text, "reason": text }],
        },
        "config": {
            "file": text, "inForce": { text: { "key": text } }, "override": text, "refused": text, "needsRestart": [text],
        },
        "store": { "directory": text, "bytes": 0, "error": text, "setAside": text },
        "credentialsError": text,
    }))
    .unwrap()
}

#[test]
fn no_text_becomes_markup_or_steers_a_terminal() {
    let hostile = status("</title></style>'\"><script>alert(1)</script>\x1b[2J\u{202e}");
    let (page, plain) = (hostile.page(true), status("plain").page(true));
    for mark in ['<', '>', '\'', '"'] {
        let count = |page: &str| page.matches(mark).count();
        assert_eq!(count(&page), count(&plain), "{mark}");
    }
    assert!(page.matches("&lt;script&gt;alert(1)").count() >= 20);
    for output in [page, hostile.to_string()] {
        assert!(!output.contains(['\x1b', '\u{202e}']));
    }
}

#[test]
fn a_silence_of_one_grace_period_reaches_the_line() {
    let page = status("").page(false);
    assert!(page.contains(r#"class="grace" d="M140 40H935""#), "{page}");
    assert!(page.contains(r#"class="age" d="M617 168L882 40V168L935 142.4V168""#));
    assert!(page.contains(">gone:443<"));
}

#[test]
fn the_timeline_has_the_outage_with_its_cause_and_each_step() {
    let page = status("").page(false);
    for mark in [
        r#"x="617" y="236" width="318" height="22" rx="3"><title>API server 10.0.0.1:6443 failed;"#,
        r#"class="warn" cx="776" cy="247" r="5"><title>closed the kubelet"#,
        r#"class="bad" cx="871.4" cy="247" r="5"><title>tainted the node"#,
    ] {
        assert!(page.contains(mark), "{mark}\n{page}");
    }
}

#[test]
fn the_first_open_connection_is_shown_as_in_use() {
    let status = status("");
    let expected = "\
Connections  10.0.0.1:6443  dialling    no answer for 1s
             10.0.0.2:6443  in use      9s old; its watch is current
             10.0.0.3:6443  standby     5s old; no current watch
";
    assert!(status.to_string().contains(expected), "{status}");
    let row = r#"10.0.0.2:6443</code></td><td><span class="badge good">in use<"#;
    assert!(status.page(false).contains(row));
}

#[test]
fn a_pod_whose_replacement_has_no_node_is_shown_apart_with_the_reason() {
    let mut status = status("");
    let pod = &mut status.drain.as_mut().unwrap().pending_pods[0];
    (pod.pod, pod.reason) = ("shop/db-0".into(), "Insufficient cpu".into());
    let page = status.page(false);
    assert!(page.contains("2 of 4 pods moved, 1 pending,"), "{page}");
    assert!(page.contains("shop/db-0</code></td><td>Insufficient cpu<"));
    assert!(
        status
            .to_string()
            .contains("Pending     shop/db-0: Insufficient cpu")
    );
}

#[test]
fn the_banner_is_green_only_while_all_is_well() {
    let mut heartbeat = status("").heartbeat;
    assert_eq!(tone(&heartbeat), WARN);
    heartbeat.ongoing_outage = None;
    assert_eq!(tone(&heartbeat), GOOD);
    heartbeat.ignored_renewal = true;
    assert_eq!(tone(&heartbeat), WARN);
    heartbeat.unprotected = Some(crate::status::Unprotected::Refused);
    assert_eq!(tone(&heartbeat), BAD);
    (heartbeat.unprotected, heartbeat.ignored_renewal) = (None, false);
    heartbeat.not_renewing = Some(crate::status::NotRenewing::CoverSpent);
    assert_eq!(tone(&heartbeat), BAD);
    (heartbeat.not_renewing, heartbeat.lease) = (None, None);
    assert_eq!(tone(&heartbeat), WARN);
}

#[test]
fn a_refused_config_is_in_the_first_line_once() {
    let refusal = "The config is refused, and the last good one is in force: line 3";
    let mut status = status("line 3");
    status.heartbeat.ongoing_outage = None;
    assert_eq!(tone(&status.heartbeat), GOOD);
    for (summary, expected) in [
        ("All is well: it renewed.", refusal.to_owned()),
        ("Covering.", format!("Covering. {refusal}")),
    ] {
        // As an agent of the first release sends it, and then as a later one does.
        for sent in [summary, &expected] {
            status.heartbeat.summary = sent.into();
            let text = status.to_string();
            assert_eq!(text.lines().next(), Some(&*format!("line 3: {expected}")));
            let banner = format!("<p class=\"banner warn\">{expected}</p>");
            assert!(status.page(false).contains(&banner));
        }
    }
}
