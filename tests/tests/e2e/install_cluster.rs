//! The life of an install: the image in containerd, the chart by helm, the pod under a real kubelet.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use holdfast_common::status::Status;
use holdfast_tests::command::run_async;
use holdfast_tests::deploy::{self, Image, Profile};
use holdfast_tests::lab::{self, Lab, Spec, Timers, holdfast_binary, wait_for, wait_until};
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, ResourceExt};
use tokio::net::UdpSocket;

const PATIENCE: Duration = Duration::from_secs(180);
const STATE: &str = "/var/lib/holdfast";
/// In the API servers' certificate, and in no hosts file.
const DNS_NAME: &str = "kubernetes.default.svc.cluster.local";

/// The lab's short timers. Only one of its nodes can run pods.
const VALUES: &str = "
config:
  heartbeat: { gracePeriod: 20s, rideThrough: 16s }
nodeSelector: { kubernetes.io/hostname: protected }
";

struct Install {
    lab: Lab,
}

#[test]
fn the_chart_protects_a_node_from_install_to_uninstall() -> Result<()> {
    let image = Image::build(Profile::for_tests()?)?;
    lab::sandboxed(async || {
        let spec = Spec {
            servers: 2,
            timers: Timers::SHORT,
            ..Spec::default()
        };
        let lab = Lab::start(spec.with_workloads()).await?;
        let server = lab.server(0).address();
        let (kubelet, _) = tokio::try_join!(
            lab.start_kubelet_for_pods("protected", server),
            lab.start_kubelet("alone", server),
        )?;
        kubelet.import_image(&image.archive).await?;
        lab.kubectl(["taint", "node", "protected", "dedicated:NoExecute"])
            .await?;
        let install = Install { lab };

        install.by_helm().await?;
        install.rides_through_a_stalled_server().await?;
        let healthy_since = Instant::now();
        install.takes_an_edit_and_resolves_names().await?;
        install.refuses_a_broken_edit_and_rolls_over_it().await?;
        install.stays_through_a_drain().await?;
        install.leaves_no_trace().await?;
        install.by_kustomize().await?;
        let observer = install.lab.observer();
        assert_eq!(observer.not_ready_at("protected", healthy_since), None);
        Ok(())
    })
}

impl Install {
    async fn by_helm(&self) -> Result<()> {
        self.helm_upgrade(&["--install", "--create-namespace"])
            .await?;
        let doctor = self.kubectl("exec daemonset/holdfast -- holdfast doctor");
        println!("{}", doctor.await?);

        let processes = fs::read_dir("/proc")?.flatten();
        let mut statuses =
            processes.filter_map(|it| fs::read_to_string(it.path().join("status")).ok());
        let agent = statuses.find(|status| status.starts_with("Name:\tholdfast\n"));
        let agent = agent.context("no agent runs")?;
        for fact in [
            "Uid:\t65532\t",
            "CapPrm:\t0000000000000000",
            "NoNewPrivs:\t1",
        ] {
            assert!(agent.contains(fact), "{agent}");
        }
        let state = fs::metadata(STATE)?;
        assert_eq!((state.gid(), state.mode() & 0o777), (65532, 0o770));
        assert_eq!(fs::metadata(format!("{STATE}/store"))?.uid(), 65532);
        Ok(())
    }

    /// Both kubelets are on the server that loses etcd.
    async fn rides_through_a_stalled_server(&self) -> Result<()> {
        let (observer, server) = (self.lab.observer(), self.lab.server(0));
        let grace = self.lab.timers().grace_period;
        status("every path", |it| it.heartbeat.paths.len() == 3).await?;

        let start = Instant::now();
        server.etcd_link().stall();
        observer.wait_not_ready("alone", start, PATIENCE).await?;
        status("the kubelet to be silent past the grace period", |it| {
            let outage = it.heartbeat.ongoing_outage.as_ref();
            outage.is_some_and(|it| it.kubelet_silent_seconds.0 > 1.25 * grace.as_secs_f64())
        })
        .await?;
        let silences = ["protected", "alone"].map(|node| observer.longest_silence(node, start));
        println!("longest silence with Holdfast and without: {silences:?}");
        assert_eq!(observer.not_ready_at("protected", start), None);
        assert!(silences[0] < grace / 2);

        server.etcd_link().restore();
        status("the outage's end", |it| it.heartbeat.totals.outages > 0).await?;
        let has_event = async || {
            let events = ["get", "events", "--field-selector=reason=OutageCovered"];
            (self.lab.kubectl(events).await).is_ok_and(|it| it.contains("node/protected"))
        };
        wait_until("the Event", PATIENCE, has_event).await
    }

    /// A static binary has to find names in /etc/hosts and in DNS with no library to load.
    async fn takes_an_edit_and_resolves_names(&self) -> Result<()> {
        let pod = self.pod().await?;
        let link = self.lab.link_to(self.lab.server(1).address())?;
        let names = ["localhost", DNS_NAME].map(|it| format!("{it}:{}", link.address().port()));
        let endpoints = format!("--set=config.api.endpoints={{{}}}", names.join(","));
        let _dns = tokio::spawn(answer_with_loopback(UdpSocket::bind("127.0.0.1:53").await?));

        self.helm_upgrade(&[&endpoints]).await?;
        let start = Instant::now();
        let resolved = link.address().to_string();
        status("the edit", |it| {
            let paths = &it.heartbeat.paths;
            let is_path =
                |wanted: &String| paths.iter().any(|it| it.address.to_string() == *wanted);
            names.iter().chain([&resolved]).all(is_path)
        })
        .await?;
        println!("the edit took {:?} to arrive", start.elapsed());
        let after = self.pod().await?;
        assert_eq!(after.uid(), pod.uid());
        let containers = after.status.and_then(|it| it.container_statuses);
        assert_eq!(containers.context("no container")?[0].restart_count, 0);

        let doctor = self.kubectl("exec daemonset/holdfast -- holdfast doctor");
        let doctor = doctor.await?;
        for name in names {
            assert!(doctor.contains(&format!("{name} answers")), "{doctor}");
        }
        Ok(())
    }

    async fn refuses_a_broken_edit_and_rolls_over_it(&self) -> Result<()> {
        let before = status("the status", |_| true).await?;
        // The schema cannot see that this does not fit in the grace period.
        self.helm_upgrade(&["--set=config.heartbeat.rideThrough=19s"])
            .await?;
        // Any change to a pod makes the kubelet refresh its volumes now, not in a minute.
        self.kubectl("annotate pods --all refresh=now").await?;
        let refused = status("the refusal", |it| it.config.refused.is_some()).await?;
        assert_eq!(refused.config.in_force, before.config.in_force);
        let shown = self.kubectl("exec daemonset/holdfast -- holdfast status");
        let shown = shown.await?;
        let first_line = shown.lines().next().unwrap_or_default();
        assert!(first_line.contains("use at most 17.5s"), "{shown}");
        let has_event = async || {
            let events = ["get", "events", "--field-selector=reason=ConfigRefused"];
            (self.lab.kubectl(events).await).is_ok_and(|it| it.contains("use at most 17.5s"))
        };
        wait_until("the Event", PATIENCE, has_event).await?;

        let (start, old) = (Instant::now(), self.pod().await?.uid());
        self.kubectl("rollout restart daemonset/holdfast").await?;
        self.wait_for_rollout().await?;
        assert_ne!(self.pod().await?.uid(), old);
        let new = status("the new agent", |it| !it.heartbeat.outages.is_empty()).await?;
        assert_eq!(new.config.in_force, before.config.in_force);
        assert_eq!(new.heartbeat.outages[0], before.heartbeat.outages[0]);
        let silence = self.lab.observer().longest_silence("protected", start);
        println!(
            "the rollout took {:?}; silence {silence:?}",
            start.elapsed()
        );
        assert!(silence < self.lab.timers().grace_period / 2);
        Ok(())
    }

    async fn stays_through_a_drain(&self) -> Result<()> {
        let agent = self.pod().await?.uid();
        self.holdfast("drain protected").await?;
        let pod = self.pod().await?;
        assert_eq!((pod.uid(), pod.metadata.deletion_timestamp), (agent, None));
        Ok(())
    }

    async fn leaves_no_trace(&self) -> Result<()> {
        let too_early = self.holdfast("cleanup").await.unwrap_err();
        assert!(too_early.to_string().contains("uninstall it first"));
        self.helm_upgrade(&["--set=state.erase=true"]).await?;
        assert_eq!(fs::read_dir(STATE)?.count(), 0);
        self.lab
            .helm(["uninstall", "holdfast", "--namespace=holdfast", "--wait"])
            .await?;
        assert!(self.everything().await?.contains("holdfast/cordon"));

        self.kubectl("taint node protected holdfast/covered:NoSchedule")
            .await?;
        println!("{}", self.holdfast("cleanup").await?);
        self.kubectl("delete namespace holdfast").await?;
        let everything = self.everything().await?;
        // The kubelet lists the image until it collects it.
        let is_trace = |line: &&str| {
            line.contains("holdfast") && !line.contains("localhost/holdfast")
                || line.contains("unschedulable: true")
        };
        assert_eq!(everything.lines().find(is_trace), None);
        assert!(everything.contains("key: dedicated"));
        Ok(())
    }

    async fn by_kustomize(&self) -> Result<()> {
        self.kubectl("delete node alone").await?;
        let base = format!("--kustomize={}", deploy::path("kustomize").display());
        self.lab.kubectl(["apply", &base]).await?;
        self.wait_for_rollout().await?;
        self.kubectl("exec daemonset/holdfast -- holdfast doctor")
            .await
            .map(drop)
    }

    /// Every object in the cluster, but for Events, which expire.
    async fn everything(&self) -> Result<String> {
        let kinds = self.kubectl("api-resources --verbs=list,delete --output=name");
        let kinds = kinds.await?;
        let kinds: Vec<_> = kinds
            .lines()
            .filter(|it| !it.starts_with("events"))
            .collect();
        let flags = "--all-namespaces --show-managed-fields --output=yaml";
        self.kubectl(&format!("get {} {flags}", kinds.join(",")))
            .await
    }

    async fn helm_upgrade(&self, flags: &[&str]) -> Result<()> {
        let values = self.lab.write("values.yaml", VALUES)?;
        let (chart, values) = (deploy::path("chart"), values.display().to_string());
        let chart = chart.display().to_string();
        let command = ["upgrade", "holdfast", &chart, "--namespace=holdfast"];
        self.lab
            .helm([&command[..], &["--values", &values], flags].concat())
            .await?;
        self.wait_for_rollout().await
    }

    async fn wait_for_rollout(&self) -> Result<()> {
        let rollout = self.kubectl("rollout status daemonset/holdfast --timeout=150s");
        match rollout.await {
            Ok(_) => Ok(()),
            Err(error) => Err(error.context(self.kubectl("describe pods").await?)),
        }
    }

    async fn kubectl(&self, args: &str) -> Result<String> {
        let args = ["--namespace=holdfast"].into_iter().chain(args.split(' '));
        self.lab.kubectl(args).await
    }

    async fn holdfast(&self, args: &str) -> Result<String> {
        let mut command = Command::new(holdfast_binary()?);
        command.args(args.split(' '));
        command.env("KUBECONFIG", self.lab.admin_kubeconfig());
        run_async(command).await
    }

    async fn pod(&self) -> Result<Pod> {
        let pods = Api::<Pod>::namespaced(self.lab.client(), "holdfast");
        let mut pods = pods.list(&Default::default()).await?;
        pods.items.pop().context("there is no pod")
    }
}

/// From the node's address, as Prometheus would reach it.
async fn status(what: &str, wanted: impl Fn(&Status) -> bool) -> Result<Status> {
    let fetch = async || {
        let mut command = Command::new(holdfast_binary().ok()?);
        let address = format!("--address={}:9848", lab::NODE_IP);
        command.args(["status", "--output=json", &address]);
        tokio::time::sleep(Duration::from_millis(400)).await;
        let status = serde_json::from_str(&run_async(command).await.ok()?);
        status.ok().filter(&wanted)
    };
    wait_for(what, PATIENCE, fetch).await
}

/// A DNS server for which every name is 127.0.0.1.
async fn answer_with_loopback(socket: UdpSocket) -> Result<()> {
    const TYPE_A: [u8; 4] = [0, 1, 0, 1];
    const RECORD: [u8; 16] = [0xc0, 12, 0, 1, 0, 1, 0, 0, 0, 60, 0, 4, 127, 0, 0, 1];
    let mut buffer = [0; 512];
    loop {
        let (length, client) = socket.recv_from(&mut buffer).await?;
        let mut reply = buffer[..length].to_vec();
        reply[2..4].copy_from_slice(&[0x81, 0x80]);
        if reply.ends_with(&TYPE_A) {
            reply[7] = 1;
            reply.extend(RECORD);
        }
        socket.send_to(&reply, client).await?;
    }
}
