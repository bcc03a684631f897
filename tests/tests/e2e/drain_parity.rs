//! Wherever `kubectl drain` succeeds and leaves the node empty, `holdfast drain` does too.
//!
//! Each case runs in two pools, one for each command.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures::future::LocalBoxFuture;
use futures::{StreamExt, stream};
use holdfast_common::config::DrainConfig;
use holdfast_common::time::Span;
use holdfast_tests::agent::{Agent, HOLDFAST};
use holdfast_tests::drain::{Pool, Record, Storage, Workload, grant_rights_in, start_lab};
use holdfast_tests::lab::{self, Lab, wait_until};
use holdfast_tests::programs::{KubernetesVersion, Program};
use holdfast_tests::says;
use kube::api::Patch;
use serde_json::json;

/// The default of `maxDrainingNodes`.
const CASES_AT_ONCE: usize = 5;
const PATIENCE: Duration = Duration::from_secs(120);

/// What happens in the cluster while the command runs.
type Meanwhile<'a> = LocalBoxFuture<'a, Result<()>>;
type Prepare = for<'a> fn(&'a Pool<'a>) -> LocalBoxFuture<'a, Result<Meanwhile<'a>>>;

struct Case {
    name: &'static str,
    workloads: Vec<Workload>,
    flags: &'static [&'static str],
    config: DrainConfig,
    prepare: Prepare,
    /// Pods of DaemonSets.
    staying: usize,
    /// Checks more of Holdfast's run: its output, and what the stand-ins saw.
    check: fn(&str, &Record),
}

fn nothing<'a>() -> Result<Meanwhile<'a>> {
    Ok(Box::pin(async { Ok(()) }))
}

fn case<const N: usize>(name: &'static str, workloads: [Workload; N]) -> Case {
    Case {
        name,
        workloads: workloads.into(),
        flags: &[],
        config: DrainConfig::default(),
        prepare: |_| Box::pin(async { nothing() }),
        staying: 0,
        check: |output, _| assert!(!output.contains("warning"), "{output}"),
    }
}

fn cases() -> Vec<Case> {
    let plain = |name, replicas| Workload::new(name, replicas, Storage::None);
    let disks = |name, replicas| Workload::new(name, replicas, Storage::Disk);
    let shared = |name, replicas, mode| Workload::new(name, replicas, Storage::Shared(mode));
    let scratch = json!([{ "name": "scratch", "emptyDir": {} }]);
    let critical = disks("vital", 1).with("priorityClassName", "system-cluster-critical".into());
    vec![
        Case {
            prepare: |pool| Box::pin(engine_is_guarded_until_no_disk_is_attached(pool)),
            check: |_, record| assert_eq!(record.departed(), ["db-0", "vital-0", "engine-0"]),
            ..case("engine", [plain("engine", 1), disks("db", 1), critical])
        },
        Case {
            prepare: |pool| Box::pin(an_operator_misses_the_first_eviction(pool)),
            check: |output, _| says!(output, "budget strict"),
            ..case("operator", [plain("db", 1).of_kind("Deployment")])
        },
        Case {
            check: |_, record| {
                // By text they would be third and fourth. Pods that leave together have no order.
                let first_half = &record.departed()[..6];
                assert!(!first_half.contains(&"db-10") && !first_half.contains(&"db-11"));
            },
            ..case("ordered", [disks("db", 12).ordered()])
        },
        Case {
            prepare: |pool| Box::pin(async { pool.add_budget("db", "db", 1).await.and(nothing()) }),
            ..case("budget", [disks("db", 3).stopping_in(2)])
        },
        case(
            "usual",
            [
                plain("web", 3).of_kind("Deployment"),
                plain("batch", 1).of_kind("Job"),
                plain("broken", 1).unready(),
                disks("db", 2),
                Workload::new("temporary", 1, Storage::Ephemeral),
            ],
        ),
        case(
            "shared",
            [
                shared("pair", 2, "ReadWriteOnce").of_kind("Deployment"),
                shared("many", 2, "ReadWriteMany"),
            ],
        ),
        Case {
            flags: &["--force", "--delete-emptydir-data"],
            ..case(
                "forced",
                [
                    plain("bare", 1).of_kind("Pod"),
                    plain("orphan", 1).owned_by("apps/v1", "DaemonSet"),
                    plain("cache", 1).with("volumes", scratch),
                ],
            )
        },
        Case {
            prepare: |pool| Box::pin(the_pod_has_finished(pool)),
            ..case("finished", [plain("batch", 1).of_kind("Pod")])
        },
        Case {
            prepare: |pool| Box::pin(the_pod_gains_a_label(pool)),
            ..case(
                "labelled",
                [shared("db", 1, "ReadWriteOnce").of_kind("Deployment")],
            )
        },
        Case {
            prepare: |pool| Box::pin(the_spare_is_preferred(pool)),
            ..case(
                "tolerant",
                [plain("web", 4).with(
                    "tolerations",
                    json!([{ "key": "node.kubernetes.io/unschedulable", "operator": "Exists" }]),
                )],
            )
        },
        case(
            "kruise",
            [plain("daemon", 1).owned_by("apps.kruise.io/v1alpha1", "DaemonSet")],
        ),
        Case {
            staying: 1,
            check: |output, _| says!(output, "still attached: holdfast-daemon-logs"),
            ..case(
                "daemon",
                [
                    shared("logs", 1, "ReadWriteOnce").of_kind("DaemonSet"),
                    plain("web", 1),
                ],
            )
        },
        Case {
            prepare: |pool| Box::pin(async { pool.remove_spare().await.and(nothing()) }),
            check: |output, _| {
                says!(output, "Done: 0 moved", "8 pending");
                assert!(!output.contains("Moved"), "{output}");
                for ordinal in 0..8 {
                    says!(
                        output,
                        &format!("Pending     holdfast-full/db-{ordinal}: 0/")
                    );
                }
            },
            // Each pod holds its slot for this long, in case a node is added.
            config: DrainConfig {
                reattach_timeout: Span::from_secs(3),
                ..DrainConfig::default()
            },
            ..case("full", [disks("db", 8)])
        },
    ]
}

async fn engine_is_guarded_until_no_disk_is_attached<'a>(
    pool: &'a Pool<'a>,
) -> Result<Meanwhile<'a>> {
    pool.add_budget("engine", "engine", 0).await?;
    Ok(Box::pin(async {
        let detached = |record: &Record| record.attached.iter().all(|(_, at)| at != pool.node());
        pool.wait_for("the disks to detach", detached).await?;
        pool.add_budget("engine", "engine", 1).await
    }))
}

async fn an_operator_misses_the_first_eviction<'a>(pool: &'a Pool<'a>) -> Result<Meanwhile<'a>> {
    pool.add_budget("strict", "db", 0).await?;
    let mut evictions = pool.lab.review_evictions(&pool.name, |_| None).await?;
    Ok(Box::pin(async move {
        let second = evictions.wait_for(|count| *count >= 2);
        let seen = tokio::time::timeout(PATIENCE, second).await.map(drop);
        seen.context("no second eviction")?;
        let pod = &pool.pods_on(pool.node()).await?[0];
        pool.pods().delete(pod, &Default::default()).await?;
        Ok(())
    }))
}

async fn the_pod_has_finished<'a>(pool: &'a Pool<'a>) -> Result<Meanwhile<'a>> {
    let finished = Patch::Merge(json!({ "status": { "phase": "Succeeded" } }));
    (pool
        .pods()
        .patch_status("batch", &Default::default(), &finished))
    .await?;
    nothing()
}

/// Its replacement lacks the label.
async fn the_pod_gains_a_label<'a>(pool: &'a Pool<'a>) -> Result<Meanwhile<'a>> {
    let pod = &pool.pods_on(pool.node()).await?[0];
    let label = Patch::Merge(json!({ "metadata": { "labels": { "role": "leader" } } }));
    pool.pods().patch(pod, &Default::default(), &label).await?;
    nothing()
}

/// Otherwise a pod that tolerates the cordon may land on its old node again.
async fn the_spare_is_preferred<'a>(pool: &'a Pool<'a>) -> Result<Meanwhile<'a>> {
    let taints = json!([{ "key": "lab.example/old", "effect": "PreferNoSchedule" }]);
    let patch = json!({ "spec": { "taints": taints } });
    pool.patch_node(pool.node(), patch).await.and(nothing())
}

impl Case {
    async fn with_kubectl(&self, lab: &Lab) -> Result<Duration> {
        let name = format!("kubectl-{}", self.name);
        let pool = Pool::without_holdfast(lab, &name, &self.workloads).await?;
        let mut command = lab.tool(Program::Kubectl)?;
        command.args(["drain", pool.node(), "--timeout=120s"]);
        Ok(self.run(&pool, command).await?.0)
    }

    async fn with_holdfast(&self, lab: &Lab) -> Result<Duration> {
        let name = format!("holdfast-{}", self.name);
        let pool = Pool::without_holdfast(lab, &name, &self.workloads).await?;
        let config = Pool::config(self.config.clone());
        Agent::start(lab, pool.node(), lab.server(0).address(), config).await?;
        let command = pool.drain_command(&[pool.node(), "--timeout=120s"])?;
        let (took, output) = self.run(&pool, command).await?;
        let pods = self.workloads.iter().map(Workload::replicas).sum::<usize>() - self.staying;
        let all_seen = async || pool.record().departures.len() >= pods;
        wait_until("the stand-ins to see each pod leave", PATIENCE, all_seen).await?;
        (self.check)(&output, &pool.record());
        Ok(took)
    }

    /// Returns how long the command took, and what it printed.
    async fn run(
        &self,
        pool: &Pool<'_>,
        mut command: std::process::Command,
    ) -> Result<(Duration, String)> {
        let meanwhile = (self.prepare)(pool).await?;
        command.arg("--ignore-daemonsets").args(self.flags);
        let (began, process) = (Instant::now(), pool.lab.spawn(&pool.name, command)?);
        let (output, ()) = tokio::try_join!(pool.expect_exit(&process, 0), meanwhile)?;
        let took = began.elapsed();
        let left = pool.pods_on(pool.node()).await?;
        ensure!(
            left.len() == self.staying,
            "{}: {left:?} are left after:\n{output}",
            pool.name
        );
        Ok((took, output))
    }
}

#[test]
fn holdfast_empties_each_node_that_kubectl_empties() -> Result<()> {
    lab::sandboxed(async || {
        let lab = start_lab(&[]).await?;
        // The agents share one grant: each set of policies costs the API servers seconds.
        grant_rights_in(&lab, HOLDFAST).await?;
        let mut cases = cases();
        // This is kubectl's behaviour from 1.34 on.
        if KubernetesVersion::selected()?.minor() < 34 {
            cases.retain(|case| case.name != "kruise");
        }
        let both = async |case: &Case| {
            let runs = tokio::try_join!(case.with_kubectl(&lab), case.with_holdfast(&lab));
            let (kubectl, holdfast) = runs.with_context(|| case.name)?;
            println!(
                "{}: kubectl {kubectl:.1?}, Holdfast {holdfast:.1?}",
                case.name
            );
            anyhow::Ok(())
        };
        let results = stream::iter(&cases)
            .map(both)
            .buffer_unordered(CASES_AT_ONCE);
        let results: Vec<_> = results.collect().await;
        let errors = results.iter().filter_map(|result| result.as_ref().err());
        let errors: Vec<_> = errors.map(|error| format!("{error:?}")).collect();
        ensure!(errors.is_empty(), "{}", errors.join("\n\n"));
        Ok(())
    })
}
