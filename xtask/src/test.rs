//! `cargo xtask test`

use anyhow::Result;
use holdfast_tests::deploy::{Image, Profile};
use holdfast_tests::programs::{self, Program};

use crate::{cargo, kubernetes};

#[derive(clap::Args)]
pub struct Args {
    /// Run only the tests whose names contain this
    filter: Option<String>,
    /// How many tests run at once. Labs mostly wait, so this may exceed the number of cores
    #[arg(long, default_value_t = 4)]
    threads: usize,
    /// Show what passing tests print, too
    #[arg(long)]
    show_output: bool,
    #[command(flatten)]
    kubernetes: kubernetes::Choice,
}

pub fn run(args: Args) -> Result<()> {
    args.kubernetes.apply()?;
    programs::fetch_for_the_lab()?;
    Program::Promtool.path()?;
    Program::Haproxy.path()?;
    // `cargo test` alone would not build the `holdfast` binary that the lab runs.
    cargo::run("build", &["--all-targets"])?;
    // Its test would build it too, but beside labs that need the CPU.
    if args.filter.is_none() {
        Image::build(Profile::for_tests()?)?;
    }

    let threads = format!("--test-threads={}", args.threads);
    let mut test_args = vec!["--no-fail-fast", "--", &threads];
    test_args.extend(args.show_output.then_some("--show-output"));
    test_args.extend(args.filter.as_deref());
    cargo::run("test", &test_args)
}
