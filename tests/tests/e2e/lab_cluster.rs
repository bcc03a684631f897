//! The lab's Kubernetes behaves as the other tests assume.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::time::{Duration, Instant};

use anyhow::Result;
use holdfast_tests::lab::{
    self, BUSYBOX_IMAGE, Ca, Identity, Lab, LeaseWrite, Spec, Timers, wait_for, wait_until,
};
use holdfast_tests::programs::KubernetesVersion;
use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::Api;

const PATIENCE: Duration = Duration::from_secs(90);

#[test]
fn a_kubelet_that_is_cut_off_goes_not_ready_alone() -> Result<()> {
    lab::sandboxed(async || {
        let lab = Lab::start(Spec {
            timers: Timers::SHORT,
            ..Spec::default()
        })
        .await?;
        let observer = lab.observer();
        let link = lab.link_to(lab.balancer().address())?;
        let kubelets = lab
            .start_kubelets([("cut", link.address()), ("spared", lab.server(0).address())])
            .await?;
        let revision = lab.etcd().revision().await?;

        let start = Instant::now();
        link.stall();
        observer.wait_not_ready("cut", start, PATIENCE).await?;
        assert!(observer.longest_silence("cut", start) >= lab.timers().grace_period);
        assert!(observer.longest_silence("spared", start) < lab.timers().grace_period / 2);
        assert_eq!(observer.not_ready_at("spared", start), None);

        let writes = observer.writes_since("spared", start);
        assert!(
            writes.len() >= 3 && writes.iter().all(LeaseWrite::by_kubelet),
            "{writes:?}"
        );
        assert!(lab.etcd().revision().await? >= revision + writes.len() as u64);
        let metrics = lab.server(0).metrics().await?;
        assert!(
            metrics.sum(
                "apiserver_request_total",
                &[("resource", "leases"), ("verb", "PUT")]
            ) >= 3.0
        );

        link.restore();
        kubelets[0].restart().await?;
        wait_until("the node to recover", PATIENCE, async || {
            observer.is_ready("cut")
        })
        .await
    })
}

#[test]
fn servers_come_go_and_change_their_ca() -> Result<()> {
    lab::sandboxed(async || {
        let lab = Lab::start(Spec::default()).await?;
        let (a, b) = (lab.server(0), lab.add_server().await?);
        wait_until_listed(&lab, &[&a, &b]).await?;

        let kubeconfig = lab
            .kubeconfig(&Identity::new("probe", "probe"), lab.service().address())
            .await?;
        let version = kubeconfig.client().await?.apiserver_version().await?;
        assert!(
            version
                .git_version
                .contains(KubernetesVersion::selected()?.version()),
            "{version:?}"
        );
        let denied = Api::<EndpointSlice>::default_namespaced(kubeconfig.client().await?)
            .get("kubernetes")
            .await;
        assert!(
            matches!(&denied, Err(kube::Error::Api(status)) if status.code == 403),
            "{denied:?}"
        );

        a.stop().await;
        wait_until_listed(&lab, &[&b]).await?;
        b.restart_with(Ca::Second).await?;
        assert!(
            kubeconfig
                .client()
                .await?
                .apiserver_version()
                .await
                .is_err()
        );
        fs::write(&kubeconfig.ca_file, lab.ca_pem(Ca::Second))?;
        kubeconfig.client().await?.apiserver_version().await?;

        lab.etcd().freeze();
        let write = || {
            tokio::time::timeout(
                Duration::from_secs(5),
                lab.kubectl(["create", "namespace", "late"]),
            )
        };
        assert!(write().await.is_err(), "a write got through a frozen etcd");
        lab.etcd().thaw();
        lab.kubectl(["create", "namespace", "thawed"])
            .await
            .map(drop)
    })
}

async fn wait_until_listed(lab: &Lab, servers: &[&lab::ApiServer]) -> Result<()> {
    let expected: Vec<_> = servers
        .iter()
        .map(|server| server.address().ip().to_string())
        .collect();
    let slices = Api::<EndpointSlice>::default_namespaced(lab.client());
    wait_until(
        &format!("the EndpointSlice to list {expected:?}"),
        PATIENCE,
        async || {
            let endpoints = slices
                .get("kubernetes")
                .await
                .map(|slice| slice.endpoints)
                .unwrap_or_default();
            endpoints
                .into_iter()
                .flat_map(|endpoint| endpoint.addresses)
                .eq(expected.iter().cloned())
        },
    )
    .await
}

#[test]
fn a_daemon_set_pod_runs_as_non_root_with_its_volumes() -> Result<()> {
    lab::sandboxed(async || {
        let lab = Lab::start(
            Spec {
                timers: Timers::SHORT,
                ..Spec::default()
            }
            .with_workloads(),
        )
        .await?;
        lab.start_kubelet_for_pods("node", lab.balancer().address())
            .await?;
        let host_path = lab.directory().join("host-path");
        fs::create_dir(&host_path)?;
        fs::set_permissions(&host_path, PermissionsExt::from_mode(0o777))?;
        let manifests = include_str!("lab_pod.yaml").replace("$IMAGE", BUSYBOX_IMAGE);
        lab.apply(&manifests.replace("$HOST_PATH", &host_path.to_string_lossy()))
            .await?;

        let report = async || fs::read_to_string(host_path.join("report")).ok();
        let report = wait_for("the pod's report", PATIENCE, report).await?;
        assert_eq!(
            report,
            "uid 65532\nconfig hello\nkubelet ok\ntoken\nca.crt\nservice\n"
        );
        let has_log = async || {
            lab.kubectl(["logs", "daemonset/probe"])
                .await
                .is_ok_and(|log| log == "done\n")
        };
        wait_until("the pod's log", PATIENCE, has_log).await
    })
}
