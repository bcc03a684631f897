//! `cargo xtask bench`

mod heartbeat;
mod report;

use std::env;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use holdfast_tests::lab;

use self::report::Report;
use crate::{cargo, kubernetes};

const BINARY_VARIABLE: &str = "HOLDFAST_BIN";

#[derive(Clone, Copy, ValueEnum)]
enum Part {
    /// Each baseline fault against real kubelets, with and without Holdfast (15 minutes)
    Heartbeat,
}

impl Part {
    fn name(self) -> String {
        let value = self.to_possible_value().expect("no part is hidden");
        value.get_name().into()
    }

    fn measure(self, report: &Report) -> Result<()> {
        match self {
            Self::Heartbeat => lab::sandboxed(async || heartbeat::run(report).await),
        }
    }
}

#[derive(clap::Args)]
pub struct Args {
    /// What to measure [default: everything]
    #[arg(value_enum)]
    parts: Vec<Part>,
    /// The directory for result.json and the charts. Parts that are not run keep their figures
    #[arg(long, value_name = "DIR", default_value = "target/bench")]
    output: PathBuf,
    #[command(flatten)]
    kubernetes: kubernetes::Choice,
}

/// A sandbox ends its process, so each part gets a process of its own.
pub fn run(args: Args) -> Result<()> {
    args.kubernetes.apply()?;
    let binary = match (env::var_os(BINARY_VARIABLE), &args.parts[..]) {
        (Some(_), [part]) => return part.measure(&Report::new(&args.output, part.name())?),
        (Some(binary), _) => binary.into(),
        (None, _) => release_binary()?,
    };
    let parts = match &args.parts[..] {
        [] => Part::value_variants(),
        chosen => chosen,
    };
    let mut failed = Vec::new();
    for part in parts.iter().map(|part| part.name()) {
        println!("\n== {part}");
        let status = Command::new(env::current_exe()?)
            .args(["bench", &part, "--output"])
            .arg(&args.output)
            .env(BINARY_VARIABLE, &binary)
            .status()
            .context("cannot run xtask again")?;
        failed.extend((!status.success()).then_some(part));
    }
    println!("\nThe figures and charts are in {}", args.output.display());
    ensure!(failed.is_empty(), "failed: {}", failed.join(", "));
    Ok(())
}

fn release_binary() -> Result<PathBuf> {
    cargo::run("build", &["--release", "--bin", "holdfast"])?;
    Ok(env::current_exe()?.with_file_name("../release/holdfast"))
}
