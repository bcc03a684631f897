//! How `status` and `fleet` print: for people or as JSON, once or again and again.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use holdfast_common::text::printable;
use serde::Serialize;

use crate::flags::Output;

const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

#[derive(Debug, clap::Args)]
pub(crate) struct View {
    /// For people, or for programs
    #[arg(long, short, value_enum, default_value = "text")]
    pub output: Output,
    /// Print it again and again
    #[arg(long, short)]
    watch: bool,
}

impl View {
    pub fn render(&self, value: &(impl Display + Serialize)) -> anyhow::Result<String> {
        Ok(match self.output {
            Output::Text => value.to_string(),
            Output::Json if self.watch => serde_json::to_string(value)? + "\n",
            Output::Json => serde_json::to_string_pretty(value)? + "\n",
        })
    }

    pub async fn show(
        &self,
        refresh: Duration,
        fetch: impl AsyncFn() -> anyhow::Result<String>,
    ) -> anyhow::Result<()> {
        let mut out = io::stdout();
        if !self.watch {
            return Ok(out.write_all(fetch().await?.as_bytes())?);
        }
        let before_each = match self.output {
            Output::Text if out.is_terminal() => CLEAR_SCREEN,
            Output::Text => "\n",
            Output::Json => "",
        };
        loop {
            // An agent or a server may be restarting, which is worth watching too.
            match fetch().await {
                Ok(text) => write!(out, "{before_each}{text}")?,
                Err(error) => eprintln!("{}", printable(&format!("{error:#}"))),
            }
            tokio::time::sleep(refresh).await;
        }
    }
}
