//! Renewals have a priority level of their own.

use std::cell::Cell;
use std::time::{Duration, Instant};

use anyhow::Result;
use futures::future::join_all;
use holdfast_common::status::AttemptResult;
use holdfast_tests::agent::HOLDFAST;
use holdfast_tests::deploy::grant_shipped_rights;
use holdfast_tests::heartbeat::ProtectedNode;
use holdfast_tests::lab::{self, Identity, Lab, Spec, Timers};
use kube::Client;
use tokio::time::sleep;

/// Each is a flow of its own, so that fair queuing alone cannot make room for the agent.
const WORKLOADS: usize = 200;

const RIGHTS: &str = "
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: { name: flood }
rules:
  - { apiGroups: [''], resources: [serviceaccounts], verbs: [get, impersonate] }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: { name: flood }
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: flood }
subjects:
  - { apiGroup: rbac.authorization.k8s.io, kind: Group, name: 'system:serviceaccounts:flood' }
";

/// Reads one object from etcd, over and over, as an ordinary ServiceAccount.
async fn keep_reading(client: &Client, workload: usize, throttled: &Cell<usize>) {
    loop {
        let request = http::Request::get("/api/v1/namespaces/flood/serviceaccounts/flood")
            .header(
                "Impersonate-User",
                format!("system:serviceaccount:flood:w{workload}"),
            )
            .body(kube::client::Body::empty());
        if let Ok(reply) = client.send(request.unwrap()).await {
            throttled.update(|count| count + usize::from(reply.status() == 429));
            let _ = http_body_util::BodyExt::collect(reply.into_body()).await;
        }
        sleep(Duration::from_millis(100)).await;
    }
}

#[test]
fn renewals_go_on_while_ordinary_requests_are_throttled() -> Result<()> {
    lab::sandboxed(async || {
        let lab = Lab::start(Spec {
            timers: Timers::SHORT,
            // A small server with a slow etcd is swamped at little cost in CPU.
            api_server_flags: vec![
                "--max-requests-inflight=6".into(),
                "--max-mutating-requests-inflight=2".into(),
            ],
            ..Spec::default()
        })
        .await?;
        let (server, observer, grace) = (lab.server(0), lab.observer(), lab.timers().grace_period);
        lab.apply(RIGHTS).await?;
        grant_shipped_rights(&lab, HOLDFAST).await?;
        let node = ProtectedNode::start(&lab, "node").await?;
        let flood = Identity::new("flood", "flood");
        let client = lab.kubeconfig(&flood, server.address()).await?;
        let client = client.client().await?;
        let count = async |what: &str, level| {
            let name = format!("apiserver_flowcontrol_{what}_requests_total");
            anyhow::Ok(
                server
                    .metrics()
                    .await?
                    .sum(&name, &[("priority_level", level)]),
            )
        };

        let throttled = Cell::new(0);
        let flood = join_all((0..WORKLOADS).map(|it| keep_reading(&client, it, &throttled)));
        node.cut_off_kubelet(&lab).await?;
        server.etcd_link().delay(Duration::from_millis(500));
        let trial = async {
            let (start, before) = (Instant::now(), count("dispatched", "holdfast").await?);
            sleep(grace * 5 / 4).await;
            let renewals = node.renewals_by_holdfast(&lab, start).len();
            let silence = observer.longest_silence("node", start);
            println!(
                "{renewals} renewals, silence {silence:?}, {} throttled",
                throttled.get()
            );
            assert!(silence < grace / 2);
            assert!(count("dispatched", "holdfast").await? - before >= renewals as f64);
            let attempts = node.agent.status().await?.heartbeat.totals.attempts;
            assert_eq!(attempts.get(&AttemptResult::Throttled), None);
            assert!(throttled.get() > 0 && count("rejected", "workload-low").await? > 0.0);

            // The control: the same agent, in the same flood, without its FlowSchema.
            lab.kubectl(["delete", "flowschema", "holdfast"]).await?;
            observer.wait_not_ready("node", start, 4 * grace).await?;
            Ok(())
        };
        tokio::select! {
            _ = flood => unreachable!("the flood does not end"),
            ended = trial => ended,
        }
    })
}
