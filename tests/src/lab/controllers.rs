//! The controller manager and the scheduler.

use std::net::SocketAddr;
use std::process::Command;

use anyhow::Result;
use k8s_openapi::api::core::v1::ServiceAccount;
use kube::{Api, Client};

use super::kubeconfig;
use super::logs::Role;
use super::site::{Site, path_flag};
use super::spec::{Controller, Spec, Timers};
use crate::programs::Program;

pub async fn start_controller_manager(
    site: &Site,
    spec: &Spec,
    api: SocketAddr,
    admin: Client,
) -> Result<()> {
    if spec.controllers.is_empty() {
        return Ok(());
    }
    let names: Vec<_> = spec
        .controllers
        .iter()
        .map(|controller| controller.name())
        .collect();
    let mut command = command(Program::ControllerManager, site, api)?;
    command.args([
        format!("--controllers={}", names.join(",")),
        path_flag("root-ca-file", &site.keys.ca_bundle),
        // The default is on the machine's own disk, and would be created there.
        path_flag(
            "flex-volume-plugin-dir",
            &site.directory.join("volume-plugins"),
        ),
    ]);
    if spec.timers != Timers::DEFAULT {
        command.args([
            format!(
                "--node-monitor-grace-period={}ms",
                spec.timers.grace_period.as_millis()
            ),
            format!(
                "--node-monitor-period={}ms",
                spec.timers.monitor_period.as_millis()
            ),
        ]);
    }
    command.args(&spec.controller_manager_flags);
    let process = site.spawn(Role::Cluster, "controller-manager", command)?;
    if spec.controllers.contains(&Controller::ServiceAccount) {
        // Pods are refused until this account exists.
        let accounts = Api::<ServiceAccount>::namespaced(admin, "default");
        process
            .wait_until_ready(async || accounts.get("default").await.is_ok())
            .await?;
    }
    Ok(())
}

pub fn start_scheduler(site: &Site) -> Result<()> {
    let command = command(Program::Scheduler, site, site.addresses.private_server())?;
    site.spawn(Role::Cluster, "scheduler", command).map(drop)
}

fn command(program: Program, site: &Site, api: SocketAddr) -> Result<Command> {
    let mut command = program.command()?;
    command
        .arg(path_flag("kubeconfig", &kubeconfig::for_admin(site, api)?))
        .args([
            // Losing an election restarts every node's grace period, which would hide the fault.
            "--leader-elect=false",
            "--secure-port=0",
            // So that a drain is paced by what is under test, not by these clients' rate limits.
            "--kube-api-qps=500",
            "--kube-api-burst=1000",
        ]);
    Ok(command)
}
