//! An agent whose log nobody reads, and whose metrics port is taken.

use std::io::{self, BufRead, BufReader, Write};
use std::net::TcpListener;
use std::time::Duration;

use anyhow::Result;
use holdfast_tests::agent::{Agent, lab_of};
use holdfast_tests::heartbeat::ProtectedNode;
use holdfast_tests::lab::{self, Timers, holdfast_binary, unused_address, wait_until};
use nix::fcntl::{FcntlArg, fcntl};
use tokio::process::Command;
use tokio::task::spawn_blocking;
use tokio::time::timeout;

const PATIENCE: Duration = Duration::from_secs(30);

#[test]
fn a_full_log_pipe_and_a_taken_metrics_port_cost_no_renewal() -> Result<()> {
    lab::sandboxed(async || {
        let lab = lab_of(1, Timers::SHORT).await?;
        let node = ProtectedNode::start(&lab, "node").await?;
        let agent = &node.agent;
        agent.process.terminate().await;

        let (log, mut pipe) = io::pipe()?;
        let capacity = fcntl(&pipe, FcntlArg::F_GETPIPE_SZ)?;
        pipe.write_all(&vec![b'\n'; capacity.try_into()?])?;
        let metrics = unused_address();
        let squatter = TcpListener::bind(metrics)?;
        let _process = Command::new(holdfast_binary()?)
            .args([
                "run",
                "--node-name",
                "node",
                "--namespace",
                &agent.namespace,
            ])
            .args(["--metrics-ip", &metrics.ip().to_string()])
            .args(["--metrics-port", &metrics.port().to_string()])
            .arg("--kubeconfig")
            .arg(&agent.kubeconfig.path)
            .arg("--config")
            .arg(&agent.config_file)
            .arg("--state-dir")
            .arg(&agent.state_dir)
            .stderr(pipe)
            .kill_on_drop(true)
            .spawn()?;
        let answers = async |agent: &Agent, route| {
            let reply = timeout(Duration::from_secs(5), agent.get(route)).await;
            matches!(reply, Ok(Ok((code, _))) if code.is_success())
        };
        wait_until("/readyz", PATIENCE, async || {
            answers(agent, "/readyz").await
        })
        .await?;

        node.cut_off_kubelet(&lab).await?;
        for _ in 0..3 {
            node.next_renewal_by_holdfast(&lab).await?;
            assert!(answers(agent, "/healthz").await);
        }

        drop(squatter);
        let on_metrics_port = Agent {
            status_address: metrics,
            ..agent.clone()
        };
        let is_served = async || answers(&on_metrics_port, "/metrics").await;
        wait_until("the metrics port", PATIENCE, is_served).await?;

        let report = spawn_blocking(move || {
            let mut lines = BufReader::new(log).lines().map_while(Result::ok);
            lines.find(|line| line.contains("cannot listen"))
        });
        let report = timeout(PATIENCE, report).await??.unwrap_or_default();
        assert!(report.contains(&metrics.to_string()), "{report}");
        Ok(())
    })
}
