//! `holdfast drain`: asks the agents for drains, and follows them. It evicts nothing itself.

mod call;
mod display;
mod dry_run;
mod follow;
mod progress;
mod silence;
mod survey;

use std::cell::RefCell;
use std::process::ExitCode;

use anyhow::anyhow;
use futures::future::join_all;
use holdfast_common::drain::{Options, Selector};
use holdfast_common::text::printable;
use holdfast_common::time::{BadSpan, Span};

use self::call::CALL_DEADLINE;
use self::display::Display;
use self::survey::ClusterSurvey;
use super::cluster::Cluster;
use crate::api::{ClusterChoice, object_name};
use crate::retry::while_busy;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The nodes to drain. They take turns by `maxDrainingNodes`.
    #[arg(required = true, value_name = "NODE", value_parser = node_name)]
    nodes: Vec<String>,
    /// Print the waves and what would stop the drain, and change nothing.
    #[arg(long, conflicts_with_all = ["cancel", "no_wait"])]
    dry_run: bool,
    /// Withdraw the request, and lift the cordon if Holdfast set it.
    #[arg(long, conflicts_with_all = ["force", "delete_emptydir_data", "grace_period", "timeout", "pod_selector"])]
    cancel: bool,
    /// Return as soon as the agent has taken the request.
    #[arg(long)]
    no_wait: bool,
    /// Also evict pods that no controller will replace.
    #[arg(long)]
    force: bool,
    /// Also evict pods with an emptyDir volume, whose data is lost.
    #[arg(long)]
    delete_emptydir_data: bool,
    /// Keep a pod's slot while its replacement has no node, and wait until all are Ready.
    #[arg(long, conflicts_with = "cancel")]
    require_replacements: bool,
    /// Accepted for scripts written for kubectl. DaemonSet pods always stay.
    #[arg(long)]
    ignore_daemonsets: bool,
    /// Seconds that each pod has to stop. If negative, the pod's own time applies.
    #[arg(long, value_name = "SECONDS", allow_negative_numbers = true)]
    grace_period: Option<i32>,
    /// Fail this long after the node got its turn; 0 means never [default: drain.timeout]
    #[arg(long, value_name = "DURATION", value_parser = timeout)]
    timeout: Option<Span>,
    /// Evict only the pods that match this label selector.
    #[arg(long, value_name = "SELECTOR")]
    pod_selector: Option<Selector>,
    #[command(flatten)]
    cluster: ClusterChoice,
}

/// Also takes `node/NAME`, as `kubectl get --output name` prints it.
fn node_name(text: &str) -> Result<String, String> {
    object_name(text.strip_prefix("node/").unwrap_or(text))
}

fn timeout(text: &str) -> Result<Span, BadSpan> {
    if text == "0" {
        Ok(Span::default())
    } else {
        text.parse()
    }
}

impl Args {
    fn options(&self) -> Options {
        Options {
            force: self.force,
            delete_empty_dir_data: self.delete_emptydir_data,
            grace_period: self
                .grace_period
                .and_then(|seconds| seconds.try_into().ok()),
            timeout: self.timeout,
            pod_selector: self.pod_selector.clone(),
            require_replacements: self.require_replacements,
        }
    }
}

pub async fn run(mut args: Args) -> anyhow::Result<ExitCode> {
    let client = args.cluster.client().await?;
    args.nodes.sort();
    args.nodes.dedup();
    let options = args.options();
    // A misspelt name must stop the command before it has drained the other nodes.
    let mut nodes = Vec::new();
    for name in &args.nodes {
        let cluster = Cluster::new(client.clone(), name, "");
        let view = while_busy(CALL_DEADLINE, || cluster.read_node()).await;
        let view = view.map_err(|error| {
            anyhow!("cannot read node {name}: {}", printable(&error.to_string()))
        })?;
        nodes.push((cluster, view));
    }

    let survey = match args.dry_run {
        true => Some(ClusterSurvey::read(&client, &args.nodes).await?),
        false => None,
    };
    let display = RefCell::new(Display::on_stdout());
    let outcomes = join_all(nodes.iter().map(async |(cluster, view)| {
        let outcome = if let Some(survey) = &survey {
            dry_run::print(cluster, survey, &options, &display).await
        } else if args.cancel {
            follow::cancel(cluster, view, !args.no_wait).await
        } else {
            follow::drain(cluster, view, &options, !args.no_wait, &display).await
        };
        display.borrow_mut().conclude(&cluster.node, &outcome);
        outcome.is_ok()
    }));
    let all_well = outcomes.await.into_iter().all(|well| well);
    Ok(if all_well {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}
