//! Reconnects and the taint, with real kubelets and pods at default timers, and the chart.

use std::fs;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use holdfast_common::heartbeat::COVERED_TAINT;
use holdfast_common::status::{OutageCause, ReconnectResult, Status, Verdict};
use holdfast_tests::command::run_async;
use holdfast_tests::deploy::{self, Image, Profile};
use holdfast_tests::heartbeat::{Ailment, Fault, Freeing, PodCluster, ServerFault};
use holdfast_tests::lab::{self, Metrics, Signal, Spec, wait_for, wait_until};
use holdfast_tests::programs::Program;
use k8s_openapi::api::apps::v1::DaemonSet;
use kube::Api;
use nix::unistd::Pid;
use tokio::net::TcpListener;
use tokio::time::sleep;

const PATIENCE: Duration = Duration::from_secs(120);
const DROPPED_AFTER: Option<Duration> = Some(Duration::from_secs(10));
const UNREACHABLE: &str = "node.kubernetes.io/unreachable";

/// The pid and `/proc/PID/status` of each process of that name on that node.
fn processes(cluster: &PodCluster, node: &str, name: &str) -> Result<Vec<(i32, String)>> {
    let network = |pid: i32| fs::read_to_string(format!("/proc/{pid}/net/fib_trie")).ok();
    let ip = cluster.status_address(node).ip().to_string();
    let pids = fs::read_dir("/proc")?.flatten();
    let pids = pids.filter_map(|it| it.file_name().to_str()?.parse().ok());
    let all =
        pids.filter_map(|pid| Some((pid, fs::read_to_string(format!("/proc/{pid}/status")).ok()?)));
    let wanted = all.filter(|(pid, status)| {
        status.starts_with(&format!("Name:\t{name}\n"))
            && network(*pid).is_some_and(|it| it.contains(&format!(" {ip}\n")))
    });
    Ok(wanted.collect())
}

async fn doctor(cluster: &PodCluster, node: &str) -> Result<String> {
    let pod = cluster.agent_pod(node).await?;
    let command = format!("exec --namespace=holdfast {pod} -- holdfast doctor");
    cluster.lab.kubectl(command.split(' ')).await
}

async fn event(cluster: &PodCluster, node: &str, reason: &str) -> Result<String> {
    let only = format!("--field-selector=reason={reason},involvedObject.name={node}");
    let read = async || {
        let message = "--output=jsonpath={.items[*].message}";
        let message = cluster.lab.kubectl(["get", "events", &only, message]).await;
        message.ok().filter(|it| !it.is_empty())
    };
    wait_for(reason, PATIENCE, read).await
}

async fn fetch(cluster: &PodCluster, node: &str, route: &str) -> Result<String> {
    let mut wget = Program::Busybox.command()?;
    let url = format!("http://{}{route}", cluster.status_address(node));
    wget.args(["wget", "-qO-", "--header=Accept: text/html", &url]);
    run_async(wget).await
}

#[test]
fn a_node_works_through_a_fault_that_outlasts_the_cover_and_only_the_kubelet_is_cut() -> Result<()>
{
    let image = Image::build(Profile::for_tests()?)?;
    Program::Promtool.path()?;
    lab::sandboxed(async || {
        let trial = Freeing::start(&["node"], &image).await?;
        let (cluster, lab) = (&trial.cluster, &trial.cluster.lab);
        let (balancer, bad) = (lab.balancer().address(), lab.server(0).address());

        for (name, capabilities) in [("holdfast", 0), ("holdfast-helper", 1 << 12)] {
            let (_, status) = processes(cluster, "node", name)?.pop().context(name)?;
            assert!(
                status.contains(&format!("CapPrm:\t{capabilities:016x}")),
                "{status}"
            );
            assert!(status.contains("Uid:\t65532\t") && status.contains("NoNewPrivs:\t1"));
        }
        let report = doctor(cluster, "node").await?;
        assert!(
            report.contains(&format!("the kubelet is connected to {balancer}")),
            "{report}"
        );

        // Root's, as the kubelet's is. Its client ends if the connection does.
        let database = TcpListener::bind((balancer.ip(), 5432)).await?;
        let machine = cluster.kubelet("node").machine().unwrap();
        let mut client = machine.command(Program::Busybox.path()?);
        client.args(["wget", "-O-", &format!("http://{}", database.local_addr()?)]);
        let client = lab.spawn("database-client", client)?;
        let _session = database.accept().await?;
        cluster.create_pod("shell", "node", "shell").await?;
        let runs = async || cluster.is_running("shell").await.unwrap_or(false);
        wait_until("the pod to run", PATIENCE, runs).await?;
        let mut exec = lab.tool(Program::Kubectl)?;
        exec.args(["exec", "shell", "--", "busybox", "sh", "-c"]);
        exec.arg("while echo tick; do busybox sleep 1; done");
        let exec = lab.spawn("exec", exec)?;
        exec.wait_until_ready(async || exec.log().contains("tick"))
            .await?;

        let length = Duration::from_secs(180);
        let result = trial
            .run(Ailment::LosesEtcd, DROPPED_AFTER, length, |_, _| {})
            .await?;
        println!("{result}");
        result.shows_working_nodes()?;
        assert_eq!((client.exit_status(), exec.exit_status()), (None, None));
        assert!(exec.log().matches("tick").count() > 150);

        let outage = result.nodes[0].outage.as_ref().context("no record")?;
        assert_eq!(
            (outage.cause, &outage.servers[..]),
            (Some(OutageCause::SomeServers), &[bad.into()][..])
        );
        let last = outage.reconnects.last().context("no reconnect")?;
        assert_eq!(
            (last.result, &last.peers[..]),
            (ReconnectResult::Freed, &[balancer.into()][..])
        );
        let told = [
            event(cluster, "node", "OutageCovered").await?,
            fetch(cluster, "node", "/status").await?,
        ];
        for text in told {
            assert!(text.contains(&format!("API server {bad} failed")), "{text}");
            assert!(text.contains(&format!("connection to {balancer}, and it renewed")));
        }
        let page = fetch(cluster, "node", "/metrics").await?;
        deploy::check_metrics(&page)?;
        assert!(page.contains(&format!("holdfast_outage_server{{server=\"{bad}\"}} 0")));
        let freed = [("result", "freed")];
        assert_eq!(
            Metrics::new(page).sum("holdfast_kubelet_reconnects_total", &freed),
            1.0
        );
        Ok(())
    })
}

/// The chart's pods with the capability taken out, as a cluster's own policy might.
async fn run_without_the_capability(cluster: &PodCluster, node: &str) -> Result<()> {
    let sets = Api::<DaemonSet>::namespaced(cluster.lab.client(), "holdfast");
    let mut set = DaemonSet {
        spec: sets.get("holdfast").await?.spec,
        ..DaemonSet::default()
    };
    set.metadata.name = Some("unable".into());
    let spec = set.spec.as_mut().unwrap();
    spec.selector.match_labels = Some([("app".into(), "unable".into())].into());
    spec.template.metadata.as_mut().unwrap().labels = spec.selector.match_labels.clone();
    let pod = spec.template.spec.as_mut().unwrap();
    pod.node_selector = Some([("kubernetes.io/hostname".into(), node.into())].into());
    let context = pod.containers[0].security_context.as_mut().unwrap();
    context.capabilities.as_mut().unwrap().add = None;
    Ok(sets.create(&Default::default(), &set).await.map(drop)?)
}

async fn time_to_run(cluster: &PodCluster, node: &str) -> Result<Duration> {
    let began = Instant::now();
    cluster.create_pod(node, node, "late").await?;
    let runs = async || cluster.is_running(node).await.unwrap_or(false);
    wait_until("a pod to run", PATIENCE, runs).await?;
    Ok(began.elapsed())
}

/// Returns how long after its kubelet's last write the node got the taint.
async fn time_to_taint(cluster: &PodCluster, node: &str, key: &str) -> Result<Duration> {
    let began = Instant::now() - Duration::from_secs(15);
    let has_it = async || (cluster.taints(node).await).is_ok_and(|it| it.contains(&key.into()));
    wait_until(&format!("{node} to get {key}"), PATIENCE, has_it).await?;
    let writes = cluster.lab.observer().writes_since(node, began);
    let last = writes.iter().rfind(|it| it.by_kubelet());
    Ok(last.context("no write")?.at.elapsed())
}

#[test]
fn a_kubelet_that_nothing_can_free_gets_three_tries_and_a_taint_that_goes_again() -> Result<()> {
    let image = Image::build(Profile::for_tests()?)?;
    lab::sandboxed(async || {
        let spec = Spec {
            servers: 2,
            ..Spec::default()
        };
        let mut cluster = PodCluster::start(spec).await?;
        let (bad, balancer) = (
            cluster.lab.server(0).address(),
            cluster.lab.balancer().address(),
        );
        let nodes = [
            ("stuck", bad),
            ("observing", balancer),
            ("unable", balancer),
        ];
        cluster.add_nodes(&nodes, &image).await?;
        let (cluster, lab) = (&cluster, &cluster.lab);
        let alone = lab.start_kubelet("alone", bad).await?;
        let observe = r#"--set-json=config.overrides=[{"matchLabels":{"kubernetes.io/hostname":"observing"},"heartbeat":{"mode":"observe"}}]"#;
        (cluster.install(
            &["stuck", "observing"],
            &["--set=drain.enabled=false", observe],
        ))
        .await?;
        run_without_the_capability(cluster, "unable").await?;
        let is_probed = |it: &Status| it.heartbeat.reconnect.error.is_some();
        cluster
            .wait_for_status("unable", "the probe", is_probed)
            .await?;
        assert!(
            doctor(cluster, "unable")
                .await?
                .contains("without CAP_NET_ADMIN")
        );

        // Calm, and then an outage of all servers.
        let kubelet_dials = lab.balancer().connections();
        Fault::AllServersLoseEtcd { seconds: 25 }.inflict(lab).await;
        let is_over =
            |it: &Status| !it.heartbeat.outages.is_empty() && it.heartbeat.ongoing_outage.is_none();
        for (node, _) in nodes {
            let outage = &cluster
                .wait_for_status(node, "its end", is_over)
                .await?
                .heartbeat
                .outages[0];
            assert_eq!(
                (outage.cause, outage.reconnects.len()),
                (Some(OutageCause::AllServers), 0),
                "{node}"
            );
        }
        sleep(Duration::from_secs(20)).await;

        let began = Instant::now();
        let fault = ServerFault::start(lab, lab.server(0), Ailment::LosesEtcd, DROPPED_AFTER);
        let (control, stuck, unable) = tokio::try_join!(
            time_to_taint(cluster, alone.name(), UNREACHABLE),
            time_to_taint(cluster, "stuck", COVERED_TAINT),
            time_to_taint(cluster, "unable", COVERED_TAINT),
        )?;
        println!("tainted after {stuck:?} and {unable:?}, and the control after {control:?}");
        // The controller looks every 5 s. The simulator holds the taint to the grace period itself.
        assert!(stuck.max(unable) < control + lab.timers().monitor_period);
        let told = event(cluster, "stuck", "NodeCovered").await?;
        assert!(told.contains(&format!("API server {bad} failed")), "{told}");
        let failed = doctor(cluster, "stuck").await.unwrap_err().to_string();
        assert!(failed.contains("FAIL  outage"), "{failed}");

        // The fourth try would have come by now.
        sleep(Duration::from_secs(10)).await;
        let status = cluster.status("stuck").await?.heartbeat;
        let tries = status.ongoing_outage.context("no outage")?.reconnects.len();
        assert_eq!((tries, status.reconnect.gave_up), (3, true));
        assert_eq!(lab.balancer().connections(), kubelet_dials);
        for node in ["stuck", "unable"] {
            assert_eq!(lab.observer().not_ready_at(node, began), None);
        }

        // The kubelet is back before the agent is.
        let (agent, _) = processes(cluster, "stuck", "holdfast")?
            .pop()
            .context("no agent")?;
        nix::sys::signal::kill(Pid::from_raw(agent), Signal::SIGSTOP)?;
        drop(fault);
        let (with, without) = tokio::try_join!(
            time_to_run(cluster, "stuck"),
            time_to_run(cluster, "observing")
        )?;
        println!("after the fault, a pod ran in {with:?}, and with no reconnect in {without:?}");
        lab.observer().next_write("stuck", PATIENCE).await?;
        assert_eq!(cluster.taints("stuck").await?, [COVERED_TAINT]);
        nix::sys::signal::kill(Pid::from_raw(agent), Signal::SIGKILL)?;
        for node in ["stuck", "unable"] {
            let is_gone = async || cluster.taints(node).await.is_ok_and(|it| it.is_empty());
            wait_until("the taint to go", PATIENCE, is_gone).await?;
        }

        sleep(Duration::from_secs(25)).await;
        let status = cluster.status("observing").await?;
        let [_, outage] = &status.heartbeat.outages[..] else {
            panic!("{status}")
        };
        assert_eq!(
            (outage.verdict, &outage.servers[..]),
            (Some(Verdict::WouldHaveKept), &[bad.into()][..]),
            "{status}"
        );
        assert!(
            outage
                .reconnects
                .iter()
                .map(|it| it.result)
                .eq([ReconnectResult::WouldHaveClosed])
        );
        Ok(())
    })
}
