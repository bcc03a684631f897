//! `cargo xtask bench`

mod chart;
mod fleet;
mod heartbeat;
mod report;

use std::env;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use holdfast_tests::cost::{Crowd, Footprint, Growth, Soak};
use holdfast_tests::deploy::{Image, Profile};
use holdfast_tests::{drain, lab};

use self::report::Report;
use crate::kubernetes;

const BINARY_VARIABLE: &str = "HOLDFAST_BIN";

#[derive(Clone, Copy, ValueEnum)]
enum Part {
    /// Each baseline fault against real kubelets, with and without Holdfast (15 minutes)
    Heartbeat,
    /// 24 volume pods drained by kubectl, one at a time, and by Holdfast (12 minutes)
    Drain,
    /// Memory, CPU, disk writes and start time, beside the kubelet's (5 minutes)
    Footprint,
    /// Memory and requests in a cluster ten times as large (4 minutes)
    Growth,
    /// 200 agents through a rolling restart and a stall (16 minutes)
    Crowd,
    /// Simulated fleets of up to 5,000 nodes, and the share lost by outage length (4 minutes)
    Fleet,
    /// A fault each minute (30 minutes)
    Soak,
}

impl Part {
    fn name(self) -> String {
        let value = self.to_possible_value().expect("no part is hidden");
        value.get_name().into()
    }

    fn measure(self, report: &Report) -> Result<()> {
        match self {
            Self::Heartbeat => lab::sandboxed(async || heartbeat::run(report).await),
            Self::Drain => lab::sandboxed(async || {
                let figures = drain::bench::run().await?;
                report.record(&figures).and(figures.meets_its_targets())
            }),
            Self::Footprint => lab::sandboxed(async || {
                let figures = Footprint::measure(report.directory()).await?;
                report.record(&figures).and(figures.meets_its_targets())
            }),
            Self::Growth => lab::sandboxed(async || {
                let figures = Growth::measure().await?;
                report.record(&figures).and(figures.meets_its_targets())
            }),
            Self::Crowd => lab::sandboxed(async || {
                let figures = Crowd::measure().await?;
                report.record(&figures).and(figures.meets_its_targets())
            }),
            Self::Fleet => fleet::run(report),
            Self::Soak => lab::sandboxed(async || {
                let figures = Soak::measure().await?;
                report.record(&figures).and(figures.meets_its_targets())
            }),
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
        (Some(_), [part]) | (None, [part @ Part::Fleet]) => {
            return part.measure(&Report::new(&args.output, part.name())?);
        }
        (Some(binary), _) => binary.into(),
        (None, _) => Image::build(Profile::Release)?.binary,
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
