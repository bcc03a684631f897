//! The command.

use std::time::Duration;

use holdfast_common::fleet::Report;
use holdfast_common::k8s::Selector;

use super::survey::{Scope, Surveyor};
use crate::api::ClusterChoice;
use crate::view::View;

/// Each refresh lists every Node.
const REFRESH: Duration = Duration::from_secs(10);

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Only the nodes with these labels, as in key=value
    #[arg(long, short = 'l')]
    selector: Option<Selector>,
    #[command(flatten)]
    view: View,
}

pub async fn run(args: Args, cluster: &ClusterChoice) -> anyhow::Result<()> {
    let scope = Scope::Nodes(args.selector.unwrap_or_default());
    let surveyor = Surveyor::new(cluster, scope).await?;
    let report = async || args.view.render(&Report::of(&surveyor.survey().await?));
    args.view.show(REFRESH, report).await
}
