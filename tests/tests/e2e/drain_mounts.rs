//! Drains under real kubelets, which mount real pods' disks through the lab's CSI plugin.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::Result;
use holdfast_common::drain::{DrainPhase, DrainStatus, STATUS_ANNOTATION};
use holdfast_tests::csi::{DiskCluster, Disks, Step, Violation, Writers};
use holdfast_tests::deploy::{Image, Profile};
use holdfast_tests::drain::{Record, Weather};
use holdfast_tests::lab::{self, Lab, Spec, Timers, wait_for};
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::runtime::wait::await_condition;
use kube::{Api, ResourceExt};
use tokio::sync::watch;

const PATIENCE: Duration = Duration::from_secs(60);
const DRIVER: &str = "disk.lab.example";
const HOME: &str = DiskCluster::HOME;
const SPARE: &str = "spare";

#[test]
fn a_stateful_set_takes_its_data_along() -> Result<()> {
    let image = Image::build(Profile::for_tests()?)?;
    lab::sandboxed(async || {
        let cluster = DiskCluster::start(&image, &[SPARE], &[DRIVER.into()]).await?;
        let (lab, disks) = (cluster.lab(), &cluster.disks);
        let writers = Writers {
            name: "db".into(),
            replicas: 6,
            driver: DRIVER.into(),
        };
        cluster.deploy(&writers).await?;
        let all: BTreeSet<_> = writers.pods().collect();
        assert_eq!(disks.mounted(HOME)?, all);
        assert_eq!(disks.attached(HOME), all);
        let predecessors = uids(lab).await?;
        assert!(predecessors.keys().eq(&all));

        // Slow enough that a `Done` before the last detach would be seen.
        cluster.cloud.set(Weather::taking(Duration::from_secs(2)));
        let left_at_done = async {
            await_condition(Api::all(lab.client()), HOME, is_done).await?;
            Ok((disks.mounted(HOME)?, disks.attached(HOME)))
        };
        let (output, left) = tokio::try_join!(cluster.drain(), left_at_done)?;
        println!("{output}");
        assert_eq!(left, Default::default(), "mounted and attached at Done");

        cluster.moves(&writers).await?;
        assert_eq!(disks.mounted(SPARE)?, all);
        for (pod, predecessor) in predecessors {
            let printed =
                async || (lab.kubectl(["logs", &pod]).await.ok()).filter(|it| !it.is_empty());
            let read = wait_for("the replacement to read", PATIENCE, printed).await?;
            let lines = read.lines().count();
            assert!(lines > 1, "{pod} read only {read}");
            assert_eq!(read, Writers::journal(&predecessor, lines), "{pod}");
            expect_one_move(disks, &pod);
        }
        assert_eq!(disks.violations(), BTreeSet::new());
        Ok(())
    })
}

#[test]
fn a_disk_that_is_not_attached_or_is_mounted_twice_is_found() -> Result<()> {
    lab::sandboxed(async || {
        let lab = Lab::start(Spec {
            timers: Timers::SHORT,
            ..Spec::default()
        })
        .await?;
        let api = lab.server(0).address();
        let (a, b) = tokio::try_join!(lab.start_machine("a", api), lab.start_machine("b", api))?;
        let (cloud, attachments) = watch::channel(Record::default());
        let attach = |node: &str| {
            cloud.send_modify(|it| _ = it.attached.insert(("disk".into(), node.into())));
        };
        let disks = Disks::new(&lab, &[&a, &b], attachments)?;
        let [on_a, on_b] = ["a", "b"].map(|node| lab.directory().join("staging").join(node));

        attach("a");
        disks.stage("a", "disk", &on_a).await?;
        assert_eq!(disks.violations(), BTreeSet::new());

        let refusal = disks.stage("b", "disk", &on_b).await.unwrap_err();
        assert_eq!(refusal.to_string(), "disk is not attached to b");
        assert_eq!(disks.mounted("b")?, BTreeSet::new());
        let not_attached = Violation::NotAttached {
            disk: "disk".into(),
            node: "b".into(),
        };
        assert_eq!(disks.violations(), [not_attached.clone()].into());

        attach("b");
        disks.stage("b", "disk", &on_b).await?;
        disks.unstage("a", "disk", &on_a).await?;
        assert_eq!(disks.mounted("a")?, BTreeSet::new());
        let twice = Violation::MountedTwice {
            disk: "disk".into(),
            nodes: vec!["a".into(), "b".into()],
        };
        assert_eq!(disks.violations(), [not_attached, twice].into());
        Ok(())
    })
}

fn expect_one_move(disks: &Disks, disk: &str) {
    let calls = disks.calls();
    let of_disk = calls.iter().filter(|it| it.disk == disk);
    let mut steps: Vec<_> = of_disk.map(|it| (&*it.node, it.step, &it.error)).collect();
    // A kubelet may repeat a call.
    steps.dedup();
    let expected = [
        (HOME, Step::Stage),
        (HOME, Step::Publish),
        (HOME, Step::Unpublish),
        (HOME, Step::Unstage),
        (SPARE, Step::Stage),
        (SPARE, Step::Publish),
    ];
    assert_eq!(
        steps,
        expected.map(|(node, step)| (node, step, &None)),
        "{disk}"
    );
}

fn is_done(node: Option<&Node>) -> bool {
    let text = node.and_then(|it| it.annotations().get(STATUS_ANNOTATION));
    let status = text.and_then(|it| DrainStatus::from_annotation(it));
    status.is_some_and(|it| it.phase == DrainPhase::Done)
}

/// By the pods' names.
async fn uids(lab: &Lab) -> Result<BTreeMap<String, String>> {
    let pods = Api::<Pod>::namespaced(lab.client(), "default");
    let pods = pods.list(&Default::default()).await?.into_iter();
    Ok(pods
        .filter_map(|it| Some((it.name_any(), it.uid()?)))
        .collect())
}
