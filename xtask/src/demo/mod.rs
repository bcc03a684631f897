//! `cargo xtask demo`

mod heartbeat;

use anyhow::Result;
use holdfast_tests::lab;

use crate::{cargo, kubernetes};

#[derive(Clone, Copy, clap::ValueEnum)]
enum Demo {
    /// Stall an API server under kubelets with and without Holdfast
    Heartbeat,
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
    }
}
