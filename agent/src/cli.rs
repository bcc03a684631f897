//! The command line.

use std::io;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use holdfast_common::text::printable;

use crate::{cleanup, config, doctor, drain, reconnect, run, state_dir, status};

/// Keeps a healthy Kubernetes node Ready through control-plane outages, and drains it fast.
#[derive(Parser)]
#[command(name = "holdfast", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the agent for one node
    Run(run::Args),
    /// Show what the agent on this node is doing
    Status(status::cli::Args),
    /// Check a config file, and print the settings that it gives
    CheckConfig {
        /// The config file, or - for standard input
        file: PathBuf,
    },
    /// Move the pods off one or more nodes, and follow the progress
    Drain(drain::cli::Args),
    /// Check what the agent needs on this node, and say how to fix what is missing
    Doctor(run::Place),
    /// After uninstalling: lift Holdfast's cordons, and remove its taints, annotations and Leases
    Cleanup(cleanup::Args),
    /// The work of the chart's init container
    #[command(hide = true)]
    StateDir(state_dir::Args),
    /// Closes the kubelet's connections for `run`, which starts it
    #[command(hide = true, name = reconnect::HELPER_COMMAND)]
    ReconnectHelper,
}

pub fn main() -> ExitCode {
    match execute(Cli::parse().command) {
        Ok(code) => code,
        // The reader has had enough, as in `holdfast status | head`.
        Err(error)
            if error
                .downcast_ref::<io::Error>()
                .is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) =>
        {
            ExitCode::FAILURE
        }
        Err(error) => {
            eprintln!("error: {}", printable(&format!("{error:#}")));
            ExitCode::FAILURE
        }
    }
}

fn execute(command: Command) -> anyhow::Result<ExitCode> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let succeed = |()| ExitCode::SUCCESS;
    let result = runtime.block_on(async {
        match command {
            Command::Run(args) => run::run(args).await.map(succeed),
            Command::Status(args) => status::cli::run(args).await.map(succeed),
            Command::CheckConfig { file } => config::check(&file).map(succeed),
            Command::Drain(args) => drain::cli::run(args).await,
            Command::Doctor(place) => doctor::run(place).await,
            Command::Cleanup(args) => cleanup::run(args).await,
            Command::StateDir(args) => state_dir::run(&args).map(succeed),
            Command::ReconnectHelper => reconnect::run_helper().map(succeed),
        }
    });
    // A read from a hung disk, or a name lookup, must not hold up the exit.
    runtime.shutdown_background();
    result
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    #[test]
    fn the_flags_do_not_clash() {
        super::Cli::command().debug_assert();
    }
}
