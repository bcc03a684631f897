//! `holdfast doctor` on a broken install, and `holdfast cleanup`.

use std::fs;
use std::time::Duration;

use anyhow::{Result, ensure};
use holdfast_tests::agent::{Agent, HOLDFAST, lab_of};
use holdfast_tests::heartbeat::ProtectedNode;
use holdfast_tests::lab::{self, Lab, Spec, Timers, holdfast_binary, unused_address, wait_for};
use tokio::process::Command;

const CONTROLLER_MANAGER: &str = "
apiVersion: v1
kind: Pod
metadata: { name: kcm, namespace: kube-system, labels: { component: kube-controller-manager } }
spec:
  containers: [{ name: kcm, image: kcm, command: [kcm, --node-monitor-grace-period=20s] }]
";

/// Its failures, each on one line with its fix.
async fn doctor(agent: &Agent, node: &str) -> Result<Vec<String>> {
    let output = Command::new(holdfast_binary()?)
        .args(["doctor", "--node-name", node, "--namespace", HOLDFAST])
        .arg("--kubeconfig")
        .arg(&agent.kubeconfig.path)
        .env("HOLDFAST_CONFIG", &agent.config_file)
        .env("HOLDFAST_STATE_DIR", &agent.state_dir)
        .output()
        .await?;
    let text = String::from_utf8(output.stdout)?;
    println!("{text}");
    let text = text.replace("\n ", " ");
    let failures = text.lines().filter(|line| line.starts_with("FAIL"));
    let failures: Vec<_> = failures.map(String::from).collect();
    ensure!(output.status.success() == failures.is_empty());
    Ok(failures)
}

/// One failure for each of `expected`, in order, with both of its phrases.
async fn expect(agent: &Agent, node: &str, expected: &[[&str; 2]]) -> Result<()> {
    let as_expected = async || {
        let failures = doctor(agent, node).await.ok()?;
        let mut pairs = failures.iter().zip(expected);
        let all_match = pairs.all(|(line, phrases)| phrases.iter().all(|it| line.contains(it)));
        (failures.len() == expected.len() && all_match).then_some(())
    };
    // An API server takes a moment to notice a change of rights, policies or flow control.
    wait_for(
        &format!("{expected:?}"),
        Duration::from_secs(40),
        as_expected,
    )
    .await
}

#[test]
fn doctor_names_each_fault_and_its_fix() -> Result<()> {
    lab::sandboxed(async || {
        let lab = lab_of(1, Timers::SHORT).await?;
        lab.apply(CONTROLLER_MANAGER).await?;
        let node = ProtectedNode::start(&lab, "node").await?;
        let mut agent = node.agent.clone();
        expect(&agent, "node", &[]).await?;
        expect(&agent, "typo", &[["renewal", "--node-name"]]).await?;

        // A dead seed must not keep it from checking the rest.
        node.seed_link.stall();
        let seed = format!("{}: no answer", node.seed_link.address());
        expect(&agent, "node", &[[&seed, "firewall"]]).await?;
        node.seed_link.restore();

        agent.process.kill().await;
        let config = fs::read_to_string(&agent.config_file)?
            .replace("gracePeriod: 20s", "gracePeriod: auto")
            .replace("kubernetes.default.svc", "elsewhere.example")
            .replace(
                &node.kubelet.healthz_address().to_string(),
                &unused_address().to_string(),
            );
        fs::write(&agent.config_file, config)?;
        agent.state_dir = agent.config_file.join("under-a-file");
        lab.kubectl([
            "delete",
            "--namespace=holdfast",
            "rolebinding/holdfast-drain",
            "prioritylevelconfiguration/holdfast",
            "validatingadmissionpolicybinding/holdfast-own-lease",
        ])
        .await?;
        let faults = [
            ["Not a directory", "state.hostPath"],
            ["Connection refused", "healthzPort"],
            [&lab.server(0).address().to_string(), "api.tlsServerName"],
            ["create leases in holdfast", "helm upgrade"],
            ["nothing confines", "helm upgrade"],
            ["another FlowSchema", "priority level holdfast"],
            ["controller manager has 20s", "gracePeriod to 20s"],
        ];
        expect(&agent, "node", &faults).await?;

        fs::write(&agent.config_file, "api: { discover: maybe }")?;
        fs::write(&agent.kubeconfig.token_file, "expired")?;
        let faults = [
            ["line 1: api.discover", "correct the file"],
            faults[0],
            faults[1],
            ["HTTP 401", "token"],
            ["unchecked", "one path"],
        ];
        expect(&agent, "node", &faults).await
    })
}

const LEFTOVERS: &str = r#"
{apiVersion: v1, kind: Node, spec: {unschedulable: true}, metadata: {name: drained,
 annotations: {holdfast/drain: "1", holdfast/drain-status: "{}", holdfast/cordon: "true", note: kept}}}
---
{apiVersion: v1, kind: Node, spec: {unschedulable: true}, metadata: {name: cordoned-by-hand,
 annotations: {holdfast/drain: "1", holdfast/drain-options: "{}"}}}
---
{apiVersion: v1, kind: Node, metadata: {name: untouched}}
---
{apiVersion: coordination.k8s.io/v1, kind: Lease, metadata: {name: drained, namespace: kube-node-lease,
 annotations: {holdfast/renewal: "{}"}}, spec: {renewTime: "2026-01-01T00:00:00.000000Z"}}
---
{apiVersion: coordination.k8s.io/v1, kind: Lease, metadata: {name: holdfast-slot-3, namespace: default,
 labels: {holdfast/drain-lease: slot}}}
---
{apiVersion: coordination.k8s.io/v1, kind: Lease, metadata: {name: leader, namespace: default}}
"#;

#[test]
fn cleanup_removes_only_what_is_holdfasts() -> Result<()> {
    lab::sandboxed(async || {
        let lab = Lab::start(Spec {
            servers: 0,
            controllers: Vec::new(),
            ..Spec::default()
        })
        .await?;
        lab.apply(LEFTOVERS).await?;
        let cleanup = async |flags: &[&str]| {
            let mut command = std::process::Command::new(holdfast_binary()?);
            command.env("KUBECONFIG", lab.admin_kubeconfig());
            command.arg("cleanup").args(flags);
            holdfast_tests::command::run_async(command).await
        };
        let state = async || {
            let columns = "--output=jsonpath={range .items[*]}\
                           {.metadata.name}:{.spec.unschedulable}:{.metadata.annotations}\
                           {.spec.renewTime} {end}";
            let mut state = lab.kubectl(["get", "nodes,leases", columns]).await?;
            let node_leases = ["get", "leases", "--namespace=kube-node-lease", columns];
            state += &lab.kubectl(node_leases).await?;
            anyhow::Ok(state)
        };

        let before = state().await?;
        assert!(cleanup(&["--dry-run"]).await?.ends_with("to clean: 4.\n"));
        assert_eq!(state().await?, before);
        let done = cleanup(&[]).await?;
        assert!(done.contains("node drained: lift the cordon"), "{done}");
        assert_eq!(
            state().await?,
            "cordoned-by-hand:true: drained::{\"note\":\"kept\"} untouched:: leader:: \
             drained::2026-01-01T00:00:00.000001Z "
        );
        assert_eq!(cleanup(&[]).await?, "Objects cleaned: 0.\n");
        Ok(())
    })
}
