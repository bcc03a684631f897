//! `cargo xtask demo`

mod drain;
mod heartbeat;

use anyhow::Result;
use holdfast_tests::lab;

use crate::{cargo, kubernetes};

#[derive(Clone, Copy, clap::ValueEnum)]
enum Demo {
    /// Stall an API server under kubelets with and without Holdfast
    Heartbeat,
    /// Move a StatefulSet off a node with `holdfast drain`, beside `kubectl drain`
    Drain,
}

#[derive(clap::Args)]
pub struct Args {
    #[arg(value_enum, default_value = "heartbeat")]
    demo: Demo,
    #[command(flatten)]
    kubernetes: kubernetes::Choice,
}

pub fn run(args: Args) -> Result<()> {
    args.kubernetes.apply()?;
    if !lab::is_inside() {
        cargo::run("build", &["--bins"])?;
    }
    match args.demo {
        Demo::Heartbeat => lab::sandboxed(heartbeat::run),
        Demo::Drain => lab::sandboxed(drain::run),
    }
}
