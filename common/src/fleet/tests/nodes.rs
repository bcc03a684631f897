//! Each node's state, and the lists that are made of them.

use std::time::Duration;

use jiff::SignedDuration;

use super::*;
use crate::config::Config;
use crate::drain::{DrainPhase, DrainStatus, NodeLease};
use crate::fleet::Protection;
use crate::status::{AttemptResult, NotRenewing, Unprotected};

fn state(node: NodeFacts) -> Protection {
    report([node]).nodes[0].state
}

#[test]
fn all_is_well_only_if_every_wanted_agent_says_so() {
    let calm = || answering("a", CALM, |_| {});
    let well = report([calm(), node("windows", Agent::Excluded)]);
    assert_eq!(well.verdict, "All is well: Holdfast protects 1 of 2 nodes.");
    assert!(well.healthy);

    let refusing = answering("b", CALM, |it| it.config.refused = Some("line 3".into()));
    let dead = NodeFacts {
        ready: Readiness::Unknown,
        ..calm()
    };
    for (other, verdict) in [
        (refusing, "1 agent is refusing the config."),
        (dead, "1 node is not Ready."),
        (
            node("b", Agent::Unreachable("firewall".into())),
            "1 agent is unreachable.",
        ),
        (
            node("b", Agent::Missing("no pod".into())),
            "1 node is unprotected. 1 agent is missing.",
        ),
    ] {
        let report = report([calm(), other]);
        assert_eq!((report.verdict.as_str(), report.healthy), (verdict, false));
    }
}

#[test]
fn a_node_is_covered_only_while_renewals_land() {
    let of = |json, change: fn(&mut Status)| state(answering("a", json, change));
    assert_eq!(of(COVERING, |_| {}), Protection::Covered);
    assert_eq!(of(OBSERVING, |_| {}), Protection::AtRisk);
    let overdue = |it: &mut Status| it.heartbeat.lease.as_mut().unwrap().age_seconds.0 = 15.0;
    assert_eq!(of(COVERING, overdue), Protection::AtRisk);
    let spent = |it: &mut Status| it.heartbeat.not_renewing = Some(NotRenewing::CoverSpent);
    assert_eq!(of(COVERING, spent), Protection::AtRisk);
}

#[test]
fn an_agent_that_could_not_help_leaves_its_node_unprotected() {
    let changes: [fn(&mut Status); 4] = [
        |it| it.heartbeat.unprotected = Some(Unprotected::Refused),
        |it| it.heartbeat.lease = None,
        |it| it.heartbeat.not_renewing = Some(NotRenewing::KubeletUnhealthy),
        |it| it.heartbeat.timeline.attempts.last_mut().unwrap().result = AttemptResult::Refused,
    ];
    for change in changes {
        assert_eq!(state(answering("a", CALM, change)), Protection::Unprotected);
    }
}

#[test]
fn the_lease_tells_what_an_unreachable_agent_cannot() {
    let ago = |seconds| recorded(CALM).time - SignedDuration::from_secs(seconds);
    for (renewed, by_kubelet, expected) in [
        (3, 8, Protection::Unknown),
        (-5, -5, Protection::Unknown),
        (3, 45, Protection::Covered),
        (30, 45, Protection::AtRisk),
    ] {
        let lease = Some(NodeLease {
            duration: Duration::from_secs(40),
            renewed: ago(renewed),
            by_kubelet: ago(by_kubelet),
            by_agent: None,
        });
        let mut facts = node("a", Agent::Unreachable("firewall".into()));
        facts.lease = lease;
        assert_eq!(state(facts.clone()), expected);

        facts.agent = Agent::Missing("no pod".into());
        let is_missing = report([facts]).verdict.contains("missing");
        assert_eq!(is_missing, expected != Protection::Covered);
    }
}

#[test]
fn a_drain_is_listed_until_it_is_done() {
    let headline = |request: Option<&str>, phase| {
        let status = DrainStatus {
            request: "one".into(),
            phase,
            message: "x".into(),
            ..DrainStatus::default()
        };
        let mut node = node("a", Agent::Excluded);
        node.view.request = request.map(String::from);
        node.view.status = Some(status.to_annotation());
        (report([node]).nodes[0].drain.as_ref()).map(DrainStatus::headline)
    };
    let by_a_taint = headline(None, DrainPhase::Verifying);
    assert_eq!(by_a_taint.unwrap(), "Verifying: x");
    assert_eq!(headline(Some("one"), DrainPhase::Done), None);
    assert_eq!(
        headline(Some("two"), DrainPhase::Done).unwrap(),
        "Waiting: no agent has taken up the request"
    );
}

#[test]
fn versions_and_configs_are_grouped_largest_first() {
    let with = |name, mode: Option<&str>| {
        answering(name, CALM, |it| {
            it.config.in_force = serde_json::to_value(Config::default()).unwrap();
            if let Some(mode) = mode {
                it.config.in_force["heartbeat"]["mode"] = mode.into();
                it.config.r#override = Some("canary".into());
                it.version = "0.2.0".into();
            }
        })
    };
    let mut silent = node("d", Agent::Unreachable("firewall".into()));
    silent.image = Some("holdfast:9".into());
    let nodes = [with("a", Some("observe")), with("b", None), with("c", None)];
    let text = report(nodes.into_iter().chain([silent])).to_string();
    let expected = "\
Versions     2 nodes: 0.1.0
             1 node: not known, image holdfast:9
             1 node: 0.2.0
Configs      2 nodes: the defaults
             1 node, override canary: heartbeat.mode=observe
";
    assert!(text.ends_with(expected), "{text}");
}

#[test]
fn the_text_stays_short_and_inert_whatever_the_nodes_say() {
    let nodes = (0..1000).map(|index| {
        let text = format!("\x1b[2J\n{index}").repeat(500);
        let mut node = answering(&format!("node-{index}"), COVERING, |it| {
            (it.version, it.heartbeat.summary) = (text.clone(), text.clone());
            it.config.refused = Some(text.clone());
        });
        node.view.request = Some(text);
        node
    });
    let text = report(nodes).to_string();
    assert!(!text.contains('\x1b'));
    assert!(text.lines().count() < 60 && text.len() < 50_000, "{text}");
    assert!(text.contains("and 990 more"));
}
