//! `holdfast fleet` and `holdfast status NODE`, by a user with a kubeconfig and few rights.

use std::fs;
use std::time::{Duration, Instant};

use anyhow::Result;
use holdfast_common::config::{Config, Mode};
use holdfast_common::fleet::{AgentState, Protection, Report};
use holdfast_common::status::Status;
use holdfast_tests::agent::{HOLDFAST, lab_of};
use holdfast_tests::deploy::{self, grant_shipped_rights};
use holdfast_tests::fleet::{Operator, StandInFleet, agent_pod, create_daemon_set};
use holdfast_tests::heartbeat::{Ailment, ProtectedNode, ServerFault};
use holdfast_tests::lab::{self, Controller, Lab, NODE_IP, Spec, Timers, wait_for, wait_until};
use holdfast_tests::programs::Program;
use k8s_openapi::api::core::v1::Pod;
use kube::Api;

const PATIENCE: Duration = Duration::from_secs(60);
const REVOKE: &str = "delete role operator-proxy --namespace=holdfast";

/// A real kubelet and agent. The agent's pod is a stand-in that points at its port.
async fn start(lab: &Lab, name: &str, port: u16, mode: Mode) -> Result<ProtectedNode> {
    let adjust = |config: &mut Config| {
        config.heartbeat.mode = mode;
        config.heartbeat.reconnect_kubelet = false;
        config.metrics.listen = Some((NODE_IP, port).into());
    };
    let node = ProtectedNode::start_with(lab, name, adjust).await?;
    let pods = Api::<Pod>::namespaced(lab.client(), HOLDFAST);
    let pod = agent_pod(name, port)?;
    pods.create(&Default::default(), &pod).await?;
    wait_for("the pod's address", PATIENCE, async || {
        pods.get(name).await.ok()?.status?.pod_ip
    })
    .await?;
    Ok(node)
}

/// Returns the first output of `holdfast LINE` that has all of `texts`.
async fn prints(operator: &Operator, line: &str, texts: &[&str]) -> Result<String> {
    let began = Instant::now();
    loop {
        let output = operator.run(line).await?;
        if texts.iter().all(|text| output.contains(text)) {
            println!("$ holdfast {line}\n{output}");
            return Ok(output);
        }
        assert!(began.elapsed() < PATIENCE, "no {texts:?} in:\n{output}");
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

#[test]
fn the_fleet_names_a_bad_server_and_what_a_trial_would_have_saved() -> Result<()> {
    Program::Promtool.path()?;
    lab::sandboxed(async || {
        let lab = &lab_of(2, Timers::SHORT).await?;
        let (bad, good) = (lab.server(0), lab.server(1));
        create_daemon_set(lab).await?;
        lab.balancer().drop_target(good.address());
        let (covered, observed, _, operator) = tokio::try_join!(
            start(lab, "covered", 9001, Mode::Renew),
            start(lab, "observed", 9002, Mode::Observe),
            lab.start_kubelet("alone", good.address()),
            Operator::new(lab),
        )?;
        let operator = &operator;
        lab.balancer().add_target(good.address());

        let calm = [
            "1 node is unprotected. 1 agent is missing.\n",
            "Missing      alone: it has no pod",
            "would have kept 0 nodes",
            "heartbeat.mode=observe",
        ];
        prints(operator, "fleet", &calm).await?;
        let well = "All is well: Holdfast protects 1 of 2 nodes, and observes 1.";
        prints(operator, "fleet -l kubernetes.io/hostname!=alone", &[well]).await?;
        prints(operator, "status covered", &["covered: All is well"]).await?;
        let status = operator.run("status node/observed -o json").await?;
        assert_eq!(serde_json::from_str::<Status>(&status)?.node, "observed");
        let error = operator.run("status nowhere").await.unwrap_err();
        assert!(error.to_string().contains("there is no node nowhere"));

        // The balancer keeps the bad server, so the command meets it too.
        let began = Instant::now();
        let _fault = ServerFault::start(lab, bad.clone(), Ailment::LosesEtcd, None);
        (lab.observer().wait_not_ready("observed", began, PATIENCE)).await?;
        let verdict = format!("API server {} is failing, as seen by ", bad.address());
        let outage = [
            &verdict,
            "1 node is not Ready. 1 node is covered.",
            "Covered      covered: Covering for the kubelet",
            "Holdfast would have kept 1 node Ready, in 1 outage",
            "1 kept Ready; 1 would have been kept",
        ];
        let output = prints(operator, "fleet", &outage).await?;
        assert!(output.starts_with(&verdict));
        let report = operator.report().await?;
        assert_eq!(report.failing_servers.len(), 1);
        assert_eq!(report.outages[0].verdicts.would_have_kept, ["observed"]);
        let named = covered.agent.wait_for_status("the server's name", |it| {
            (it.heartbeat.ongoing_outage.iter()).any(|it| !it.servers.is_empty())
        });
        named.await?;
        let (_, page) = covered.agent.get("/metrics").await?;
        deploy::check_queries_find_data(&page, &["holdfast_outage_server == 1".into()])?;

        fs::write(&observed.agent.config_file, "heartbeat: { mode: off }")?;
        let refused = ["1 agent is refusing the config.", "Bad config   observed: "];
        prints(operator, "fleet", &refused).await?;

        lab.kubectl(REVOKE.split(' ')).await?;
        let by_the_api = ["Holdfast renews the Lease", "unreachable."];
        prints(operator, "fleet", &by_the_api).await?;
        prints(operator, "status covered", &by_the_api).await?;

        good.etcd_link().stall();
        let cached = ["No API server answers this command", "may be stale"];
        prints(operator, "fleet", &cached).await?;
        Ok(())
    })
}

#[test]
fn connections_do_not_grow_with_the_nodes_and_silent_agents_hide_no_others() -> Result<()> {
    // More than one page of each list.
    const NODES: usize = 510;
    const SILENT: usize = 5;
    lab::sandboxed(async || {
        let lab = &Lab::start(Spec {
            controllers: vec![Controller::ServiceAccount],
            ..Spec::default()
        })
        .await?;
        grant_shipped_rights(lab, HOLDFAST).await?;
        let operator = Operator::new(lab).await?;
        let fleet = StandInFleet::start(lab, NODES).await?;
        fleet.silence(SILENT);
        for line in [
            "label node node-0100 kubernetes.io/os=windows --overwrite",
            "delete pod node-0100 --namespace=holdfast --force",
            "annotate node node-0200 holdfast/drain=\x1b[2J",
        ] {
            lab.kubectl(line.split(' ')).await?;
        }
        let is_allowed = async || operator.run("status node-0300").await.is_ok();
        wait_until("the rights", PATIENCE, is_allowed).await?;

        // With a timeout, the outcome does not depend on this machine's speed.
        let before = operator.link.connections();
        let report = operator.run("fleet -o json --request-timeout=8s").await?;
        let report: Report = serde_json::from_str(&report)?;
        let dials = operator.link.connections() - before;
        println!("{dials} connections\n{report}");
        assert!(dials < 200);
        assert_eq!(report.verdict, "5 agents are unreachable.");
        for (index, node) in report.nodes.iter().enumerate() {
            let expected = match index {
                ..SILENT => (AgentState::Unreachable, Protection::Unknown),
                100 => (AgentState::Excluded, Protection::Off),
                _ => (AgentState::Answered, Protection::Protected),
            };
            assert_eq!((node.agent, node.state), expected, "{node:?}");
        }
        assert_eq!(report.nodes.len(), NODES);
        let drain = report.nodes[200].drain.as_ref();
        assert_eq!(drain.map(|it| it.request.as_str()), Some("\x1b[2J"));

        lab.kubectl(REVOKE.split(' ')).await?;
        let forbidden = ["509 agents are unreachable.", "right to get pods/proxy"];
        prints(&operator, "fleet", &forbidden).await?;
        Ok(())
    })
}
