//! `holdfast status`.

use std::time::Duration;

use anyhow::{Context, bail};
use holdfast_common::config::{PlainHttpUrl, StatusConfig};
use holdfast_common::fleet::NodeReport;
use holdfast_common::status::Status;
use holdfast_common::text::printable;
use http::Uri;
use http::uri::Authority;

use crate::api::{ClusterChoice, node_name};
use crate::flags::Output;
use crate::fleet::{Scope, Surveyor};
use crate::plain_http::PlainHttp;
use crate::view::View;

const TIMEOUT: Duration = Duration::from_secs(5);
const REFRESH: Duration = Duration::from_secs(1);
/// Through the API, where each refresh takes five requests.
const REMOTE_REFRESH: Duration = Duration::from_secs(5);
/// The chart's `metrics.port`.
const NODE_PORT: u16 = 9848;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Ask this node's agent through the API [default: the agent on this machine]
    #[arg(value_parser = node_name, conflicts_with = "address")]
    node: Option<String>,
    /// The agent's status port. Without a port, 9847 on loopback and 9848 elsewhere
    #[arg(long, value_name = "HOST[:PORT]", default_value = "127.0.0.1:9847", value_parser = address)]
    address: Authority,
    #[command(flatten)]
    view: View,
}

/// Also takes the URL of the status page, as a browser shows it.
fn address(text: &str) -> anyhow::Result<Authority> {
    let url = match text.parse::<std::net::Ipv6Addr>() {
        Ok(ip) => format!("http://[{ip}]"),
        Err(_) if text.contains("://") => text.into(),
        Err(_) => format!("http://{text}"),
    };
    if PlainHttpUrl::try_from(url.clone()).is_err() {
        bail!("write host, host:port or http://host:port; the status port has no TLS");
    }
    let url: Uri = url.parse()?;
    let host = url.host().unwrap_or_default();
    let usual = match host {
        "localhost" | "127.0.0.1" | "[::1]" => StatusConfig::default().listen.port(),
        _ => NODE_PORT,
    };
    Ok(format!("{host}:{}", url.port_u16().unwrap_or(usual)).parse()?)
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    run_in(args, &ClusterChoice::default()).await
}

/// As [`run`], with connection flags.
pub(crate) async fn run_in(args: Args, cluster: &ClusterChoice) -> anyhow::Result<()> {
    let view = &args.view;
    if let Some(node) = args.node {
        let surveyor = Surveyor::new(cluster, Scope::Node(node)).await?;
        let fetch = async || through_the_api(&surveyor, view).await;
        return view.show(REMOTE_REFRESH, fetch).await;
    }
    cluster.refuse("name a node to ask its agent through the API")?;
    let client = PlainHttp::default();
    let fetch = async || directly(&client, &args.address, view).await;
    view.show(REFRESH, fetch).await
}

async fn through_the_api(surveyor: &Surveyor, view: &View) -> anyhow::Result<String> {
    let survey = surveyor.survey().await?;
    let node = &survey.nodes[0];
    if let Some(status) = node.status() {
        return view.render(status);
    }
    for warning in &survey.warnings {
        eprintln!("warning: {}", printable(warning));
    }
    view.render(&NodeReport::of(node, survey.time))
}

async fn directly(client: &PlainHttp, address: &Authority, view: &View) -> anyhow::Result<String> {
    let url = format!("http://{address}/status").parse()?;
    let body = client.get(url, TIMEOUT).await.with_context(|| {
        format!(
            "no agent answers at {address}; run this on its node, name a node, or pass --address"
        )
    })?;
    let not_a_status = || format!("what answers at {address} is not this release of Holdfast");
    match view.output {
        Output::Text => {
            view.render(&serde_json::from_slice::<Status>(&body).with_context(not_a_status)?)
        }
        // Untyped, so that the fields of a later release stay.
        Output::Json => view.render(
            &serde_json::from_slice::<serde_json::Value>(&body).with_context(not_a_status)?,
        ),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_may_lack_its_port_or_be_a_url() {
        for (text, meant) in [
            ("10.0.0.1:1234", "10.0.0.1:1234"),
            ("10.0.0.1", "10.0.0.1:9848"),
            ("localhost", "localhost:9847"),
            ("http://127.0.0.1", "127.0.0.1:9847"),
            ("http://node-1:80/status?paused", "node-1:80"),
            ("fd00::1", "[fd00::1]:9848"),
            ("[::1]", "[::1]:9847"),
        ] {
            assert_eq!(address(text).unwrap(), meant);
        }
        for text in ["", "https://node-1", "node-1:99999", "user@node-1", "a b"] {
            let error = address(text).unwrap_err().to_string();
            assert!(error.starts_with("write host"), "{text}: {error}");
        }
    }
}
