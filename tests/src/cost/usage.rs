//! Readings of a process from the kernel, and of requests from the API servers.

use std::fs;
use std::time::Duration;

use anyhow::{Context, Result};
use nix::time::clock_getcpuclockid;
use nix::unistd::Pid;

use crate::lab::{Lab, Process};

pub const MIB: f64 = (1 << 20) as f64;

#[derive(Clone, Copy)]
pub struct Usage {
    pub resident_mib: f64,
    pub peak_resident_mib: f64,
    /// The heap and stacks: what is resident, less the pages of the executable.
    pub anonymous_mib: f64,
    pub threads: u64,
    pub descriptors: usize,
    pub cpu: Duration,
    pub disk_bytes_written: u64,
}

impl Usage {
    pub fn of(process: &Process) -> Result<Self> {
        Self::of_pid(process.pid())
    }

    /// Of the one child of `process`.
    pub fn of_child(process: &Process) -> Result<Self> {
        let children = fs::read_to_string(format!("/proc/{0}/task/{0}/children", process.pid()))?;
        Self::of_pid(children.trim().parse().context("it has no one child")?)
    }

    fn of_pid(pid: u32) -> Result<Self> {
        let figure = |file: &str, key: &str| -> Result<u64> {
            let text = fs::read_to_string(format!("/proc/{pid}/{file}"))?;
            let line = text.lines().find_map(|line| line.strip_prefix(key));
            let value = line.and_then(|line| line.split_whitespace().next());
            Ok(value.with_context(|| format!("no {key}"))?.parse()?)
        };
        Ok(Self {
            resident_mib: figure("smaps_rollup", "Rss:")? as f64 / 1024.0,
            peak_resident_mib: figure("status", "VmHWM:")? as f64 / 1024.0,
            anonymous_mib: figure("smaps_rollup", "Anonymous:")? as f64 / 1024.0,
            threads: figure("status", "Threads:")?,
            descriptors: fs::read_dir(format!("/proc/{pid}/fd"))?.count(),
            cpu: clock_getcpuclockid(Pid::from_raw(pid as i32))?
                .now()?
                .into(),
            disk_bytes_written: figure("io", "write_bytes:")?,
        })
    }
}

/// Requests so far, as the servers' flow control has counted them.
#[derive(Clone, Copy, Default)]
pub struct Requests {
    pub by_kubelets: f64,
    pub by_agents: f64,
}

impl Requests {
    pub async fn to(lab: &Lab) -> Result<Self> {
        let mut requests = Self::default();
        for server in lab.servers() {
            let metrics = server.metrics().await?;
            let under = |schema| {
                metrics.sum(
                    "apiserver_flowcontrol_dispatched_requests_total",
                    &[("flow_schema", schema)],
                )
            };
            requests.by_kubelets += under("system-node-high") + under("system-nodes");
            requests.by_agents += under("holdfast") + under("service-accounts");
        }
        Ok(requests)
    }
}
