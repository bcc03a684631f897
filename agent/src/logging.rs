//! Structured logs on standard error.

use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum Format {
    Text,
    Json,
}

#[derive(Debug, clap::Args)]
#[group(skip)]
pub struct Args {
    /// How log lines are written
    #[arg(long, value_enum, default_value = "text", env = "HOLDFAST_LOG_FORMAT")]
    log_format: Format,
    /// The least level to log: error, warn, info or debug
    #[arg(
        long,
        default_value = "info",
        env = "HOLDFAST_LOG_LEVEL",
        value_name = "LEVEL"
    )]
    log_level: LevelFilter,
}

pub fn start(args: &Args) {
    // The libraries would log each failed request of an outage. Holdfast sums those up.
    let registry =
        tracing_subscriber::registry().with(Targets::new().with_target("holdfast", args.log_level));
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(std::io::stderr)
        .with_target(false);
    match args.log_format {
        Format::Text => registry.with(lines).init(),
        Format::Json => registry.with(lines.json().flatten_event(true)).init(),
    }
}
