//! Commands for working on Holdfast: `cargo xtask --help`.

mod bench;
mod cargo;
mod demo;
mod dist;
mod image;
mod kubernetes;
mod lab;
mod lint;
mod manifests;
mod sim;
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
    /// Build the files of a release: image index, chart, command-line archives, krew manifest
    Dist(dist::Args),
    /// Build the container image, with no container engine
    Image(image::Args),
    /// Check the dependencies' licences and sources, and the GitHub workflows
    Lint,
    /// Write the files that are generated from the chart and the config's types
    Manifests,
    /// Run a local cluster until Ctrl-C, or start and end faults in it
    Lab(lab::Args),
    /// Run the state machines through seeded fault schedules, or replay one
    Sim(sim::Args),
    /// Fetch the lab's programs, build, and run every test
    Test(test::Args),
}

fn main() -> anyhow::Result<()> {
    match Task::parse() {
        Task::Bench(args) => bench::run(args),
        Task::Demo(args) => demo::run(args),
        Task::Dist(args) => dist::run(args),
        Task::Image(args) => image::run(args),
        Task::Lint => lint::run(),
        Task::Manifests => manifests::run(),
        Task::Lab(args) => lab::run(args),
        Task::Sim(args) => sim::run(args),
        Task::Test(args) => test::run(args),
    }
}
