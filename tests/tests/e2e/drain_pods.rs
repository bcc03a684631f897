//! Every kind of pod and volume, and every way in which Kubernetes refuses an eviction.

use std::time::Duration;

use anyhow::Result;
use holdfast_common::config::DrainConfig;
use holdfast_common::drain::{DrainStatus, PodPhase};
use holdfast_common::time::Span;
use holdfast_tests::drain::{
    Operation, Pool, Storage, Weather, Workload, limited, side_by_side, start_lab,
};
use holdfast_tests::lab::{self, Lab};
use holdfast_tests::says;
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::Api;
use kube::api::Patch;
use serde_json::json;

#[test]
fn pods_and_volumes_of_every_kind() -> Result<()> {
    lab::sandboxed(async || {
        let lab = start_lab(&[]).await?;
        side_by_side([
            Box::pin(volumes_that_never_attach_take_no_slot(&lab)),
            Box::pin(shared_disks_move_at_limit_1(&lab)),
            Box::pin(in_tree_disks_are_followed_by_name(&lab)),
            Box::pin(waves_end_with_the_attacher(&lab)),
            Box::pin(owners_can_hold_their_pods(&lab)),
            Box::pin(blocked_pods_hold_no_slot(&lab)),
            Box::pin(a_budget_paces_the_drain(&lab)),
        ])
        .await
    })
}

fn waits_for<'a>(drain: &'a DrainStatus, pod: &str) -> &'a str {
    let found = drain.pods.iter().find(|one| one.pod.ends_with(pod));
    found.map_or("", |one| &one.waiting_for)
}

async fn volumes_that_never_attach_take_no_slot(lab: &Lab) -> Result<()> {
    let driver = json!({
        "apiVersion": "storage.k8s.io/v1",
        "kind": "CSIDriver",
        "metadata": { "name": "files.lab.example" },
        "spec": { "attachRequired": false },
    });
    lab.apply(&driver.to_string()).await?;
    let mounted = |source| Storage::Other {
        source,
        attaches: false,
    };
    let inline = json!([{ "name": "secrets", "csi": { "driver": "files.lab.example" } }]);
    let workloads = [
        Workload::new("a-ephemeral", 1, Storage::Ephemeral).stopping_in(6),
        Workload::new(
            "nfs",
            1,
            mounted(json!({ "nfs": { "server": "localhost", "path": "/" } })),
        ),
        Workload::new(
            "files",
            1,
            mounted(json!({ "csi": { "driver": "files.lab.example", "volumeHandle": "1" } })),
        ),
        Workload::new("inline", 1, Storage::None).with("volumes", inline),
    ];
    let pool = Pool::start(lab, "kinds", &workloads).await?;
    pool.start_agent(limited(1)).await?;
    pool.cloud.set(Weather::taking(Duration::from_secs(1)));
    let output = pool.drain(&[], 0).await?;
    assert!(!output.contains("Reattaching"), "{output}");

    let record = pool.expect_clean_drain(4).await?;
    let holder = record.departure("a-ephemeral-0");
    let slot_freed = record.finished_at(Operation::Detach, &holder.volumes[0], holder.at);
    assert!(
        record
            .departures
            .iter()
            .all(|one| Some(one.at) < slot_freed)
    );
    Ok(())
}

async fn shared_disks_move_at_limit_1(lab: &Lab) -> Result<()> {
    let workloads = [
        Workload::new("pair", 2, Storage::Shared("ReadWriteOnce")).of_kind("Deployment"),
        Workload::new("many", 2, Storage::Shared("ReadWriteMany")),
    ];
    let pool = Pool::start(lab, "shared", &workloads).await?;
    pool.add_budget("pair", "pair", 1).await?;
    let agent = pool.start_agent(limited(1)).await?;
    pool.cloud.set(Weather::taking(Duration::from_secs(1)));
    let command = pool.begin_drain(&[])?;

    let drain = pool.wait_for_drain(&agent, "all but the pair", |drain| drain.moved == 2);
    says!(
        drain.await?.message,
        "2 pods share a volume and must go together"
    );
    assert_eq!(pool.record().departed(), ["many-0", "many-1"]);
    pool.add_budget("pair", "pair", 2).await?;
    let output = pool.expect_exit(&command, 0).await?;
    assert!(!output.contains("warning"), "{output}");
    assert_eq!(pool.expect_clean_drain(4).await?.most_in_flight(), 1);
    Ok(())
}

/// Under a wrong name, an attachment would look gone at once, or never arrive.
async fn in_tree_disks_are_followed_by_name(lab: &Lab) -> Result<()> {
    let azure_uri = "/subscriptions/s/resourceGroups/g/providers/Microsoft.Compute/disks/D";
    let sources = [
        (
            "aws",
            json!({ "awsElasticBlockStore": { "volumeID": "aws://eu-west-1a/vol-0a1b" } }),
        ),
        (
            "azure",
            json!({ "azureDisk": { "kind": "Managed", "diskName": "D", "diskURI": azure_uri } }),
        ),
        ("cinder", json!({ "cinder": { "volumeID": "0a1b" } })),
        ("gce", json!({ "gcePersistentDisk": { "pdName": "d" } })),
        (
            "vsphere",
            json!({ "vsphereVolume": { "volumePath": "[store] kube/d.vmdk" } }),
        ),
    ];
    let workloads = sources.map(|(name, source)| {
        Workload::new(
            name,
            1,
            Storage::Other {
                source,
                attaches: true,
            },
        )
    });
    let pool = Pool::start(lab, "in-tree", &workloads).await?;
    pool.start_agent(limited(1)).await?;
    pool.cloud.set(Weather::taking(Duration::from_secs(1)));
    let output = pool.drain(&[], 0).await?;
    assert!(!output.contains("warning"), "{output}");
    assert_eq!(pool.expect_clean_drain(5).await?.most_in_flight(), 1);
    Ok(())
}

/// The machine must not be removed before the unmount, which needs the CSI driver's pods.
async fn waves_end_with_the_attacher(lab: &Lab) -> Result<()> {
    let class = json!({ "apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": { "name": "high" }, "value": 1000 });
    lab.apply(&class.to_string()).await?;
    let attacher = json!([{ "name": "csi-attacher", "image": "none" }]);
    let workloads = [
        Workload::new("attacher", 1, Storage::None).with("containers", attacher),
        Workload::new("dns", 1, Storage::None)
            .with("priorityClassName", "system-cluster-critical".into()),
        Workload::new("after", 1, Storage::None).annotated("holdfast/drain-order", "5"),
        Workload::new("db", 1, Storage::Disk).stopping_in(3),
        Workload::new("vip", 1, Storage::Disk).with("priorityClassName", "high".into()),
        Workload::new("node-plugin", 1, Storage::None).of_kind("DaemonSet"),
    ];
    let pool = Pool::start(lab, "waves", &workloads).await?;
    pool.start_agent(limited(1)).await?;
    says!(pool.drain(&[], 0).await?, "5 moved, 1 staying");
    let record = pool.expect_clean_drain(5).await?;
    assert_eq!(
        record.departed(),
        ["vip-0", "db-0", "after-0", "dns-0", "attacher-0"]
    );
    let db = record.departure("db-0");
    let arrived = record.finished_at(Operation::Attach, &db.volumes[0], db.at);
    assert!(arrived.is_some_and(|at| at < record.departure("after-0").at));
    Ok(())
}

async fn owners_can_hold_their_pods(lab: &Lab) -> Result<()> {
    let anywhere = json!([{ "operator": "Exists" }]);
    let workloads = [
        Workload::new("skip", 1, Storage::Disk).annotated("holdfast/drain-skip", "true"),
        Workload::new("capi", 1, Storage::None).labelled("cluster.x-k8s.io/drain", "skip"),
        Workload::new("batch", 1, Storage::None)
            .of_kind("Pod")
            .labelled("cluster.x-k8s.io/drain", "wait-completed"),
        Workload::new("guarded", 1, Storage::None).annotated("karpenter.sh/do-not-disrupt", "true"),
        Workload::new("homing", 1, Storage::None).with("nodeName", "owners-0".into()),
        Workload::new("tolerant", 1, Storage::None).with("tolerations", anywhere),
    ];
    let pool = Pool::start(lab, "owners", &workloads).await?;
    let agent = pool.start_agent(DrainConfig::default()).await?;
    let full = json!({ "status": { "allocatable": { "pods": "0" } } });
    let nodes = Api::<Node>::all(lab.client());
    nodes
        .patch_status(&pool.spare, &Default::default(), &Patch::Merge(full))
        .await?;
    let command = pool.begin_drain(&[])?;
    let drain = pool.wait_for_drain(&agent, "two pods to come back", |drain| {
        let is_back = |pod| waits_for(drain, pod).contains("in spite of the cordon");
        is_back("homing-0") && is_back("tolerant-0")
    });
    let drain = drain.await?;
    says!(waits_for(&drain, "batch"), "wait-completed");
    says!(waits_for(&drain, "guarded-0"), "do-not-disrupt");
    assert_eq!(pool.record().departures.len(), 2);

    let pods = Api::<Pod>::namespaced(lab.client(), &pool.name);
    let finished = Patch::Merge(json!({ "status": { "phase": "Succeeded" } }));
    pods.patch_status("batch", &Default::default(), &finished)
        .await?;
    for (pod, annotation) in [
        ("guarded-0", "karpenter.sh/do-not-disrupt-"),
        ("homing-0", "holdfast/drain-skip=true"),
        ("tolerant-0", "holdfast/drain-skip=true"),
    ] {
        lab.kubectl(["annotate", "--namespace=owners", "pod", pod, annotation])
            .await?;
    }
    says!(
        pool.expect_exit(&command, 0).await?,
        "4 staying, of which 4 skipped"
    );
    assert!(pods.get_opt("batch").await?.is_none());
    let record = pool.record();
    assert_eq!(record.departures.len(), 4);
    assert!(
        record
            .attached
            .contains(&("owners-data-skip-0".into(), "owners-0".into()))
    );
    Ok(())
}

async fn blocked_pods_hold_no_slot(lab: &Lab) -> Result<()> {
    let workloads = [
        Workload::new("a-broken", 1, Storage::Disk).unready(),
        Workload::new("a-twice", 1, Storage::Disk),
        Workload::new("db", 4, Storage::Disk),
    ];
    let pool = Pool::start(lab, "blocked", &workloads).await?;
    pool.add_budget("broken", "a-broken", 0).await?;
    pool.add_budget("one", "a-twice", 1).await?;
    pool.add_budget("two", "a-twice", 1).await?;
    let agent = pool.start_agent(limited(1)).await?;
    pool.drain(&["--no-wait"], 0).await?;

    // A refused eviction is sent again now and then, and has a slot for that moment.
    let drain = pool.wait_for_drain(&agent, "the others to move", |drain| {
        drain.moved == 4 && drain.slots.held == 0
    });
    let drain = drain.await?;
    says!(
        waits_for(&drain, "a-broken-0"),
        "budget broken",
        "unhealthyPodEvictionPolicy"
    );
    says!(waits_for(&drain, "a-twice-0"), "one and two overlap");
    assert!(drain.blocked && drain.pods.iter().all(|pod| pod.phase == PodPhase::Blocked));
    assert_eq!((drain.slots.held, pool.record().departures.len()), (0, 4));
    Ok(())
}

async fn a_budget_paces_the_drain(lab: &Lab) -> Result<()> {
    let db = Workload::new("db", 4, Storage::Disk).stopping_in(2);
    let pool = Pool::start(lab, "paced", &[db]).await?;
    pool.add_budget("db", "db", 1).await?;
    let config = DrainConfig {
        timeout: Span::from_secs(120),
        ..DrainConfig::default()
    };
    pool.start_agent(config).await?;
    pool.cloud.set(Weather::taking(Duration::from_secs(1)));
    says!(pool.drain(&[], 0).await?, "disruption budget");
    assert_eq!(pool.expect_clean_drain(4).await?.most_in_flight(), 1);
    Ok(())
}
