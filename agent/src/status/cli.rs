//! `holdfast status`.

use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use anyhow::Context;
use holdfast_common::status::Status;
use holdfast_common::text::printable;
use http::Uri;
use http::uri::Authority;

use crate::plain_http::PlainHttp;

const TIMEOUT: Duration = Duration::from_secs(5);
const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
enum Output {
    Text,
    Json,
}

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The agent's status port
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:9847")]
    address: Authority,
    /// For people, or for programs
    #[arg(long, short, value_enum, default_value = "text")]
    output: Output,
    /// Print the status again each second
    #[arg(long, short)]
    watch: bool,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let url = Uri::builder()
        .scheme("http")
        .authority(args.address.clone())
        .path_and_query("/status")
        .build()?;
    let client = PlainHttp::default();
    let mut out = io::stdout();
    if !args.watch {
        return Ok(out.write_all(fetch(&client, &url, &args).await?.as_bytes())?);
    }
    let before_each = match args.output {
        Output::Text if out.is_terminal() => CLEAR_SCREEN,
        Output::Text => "\n",
        Output::Json => "",
    };
    loop {
        // The agent may be restarting, which is worth watching too.
        match fetch(&client, &url, &args).await {
            Ok(text) => write!(out, "{before_each}{text}")?,
            Err(error) => eprintln!("{}", printable(&format!("{error:#}"))),
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

async fn fetch(client: &PlainHttp, url: &Uri, args: &Args) -> anyhow::Result<String> {
    let body = client.get(url.clone(), TIMEOUT).await;
    let body = body.with_context(|| {
        format!(
            "no agent answers at {}; run this on its node, or pass --address",
            args.address
        )
    })?;
    let not_a_status = || {
        format!(
            "what answers at {} is not this release of Holdfast",
            args.address
        )
    };
    Ok(match args.output {
        Output::Text => serde_json::from_slice::<Status>(&body)
            .with_context(not_a_status)?
            .to_string(),
        Output::Json => {
            let json: serde_json::Value =
                serde_json::from_slice(&body).with_context(not_a_status)?;
            if args.watch {
                format!("{json}\n")
            } else {
                format!("{json:#}\n")
            }
        }
    })
}
