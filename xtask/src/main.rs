//! Commands for working on Holdfast: `cargo xtask --help`.

mod bench;
mod cargo;
mod demo;
mod kubernetes;
mod lab;
mod test;

use clap::Parser;

/// Commands for working on Holdfast
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Measure Holdfast beside its baselines, and write the figures and charts
    Bench(bench::Args),
    /// Show Holdfast at work on a real control plane
    Demo(demo::Args),
    /// Run a local cluster until Ctrl-C, and print its kubeconfig
    Lab(lab::Args),
    /// Fetch the lab's programs, build, and run every test
    Test(test::Args),
}

fn main() -> anyhow::Result<()> {
    match Task::parse() {
        Task::Bench(args) => bench::run(args),
        Task::Demo(args) => demo::run(args),
        Task::Lab(args) => lab::run(args),
        Task::Test(args) => test::run(args),
    }
}
