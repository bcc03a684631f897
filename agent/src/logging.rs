//! Structured logs on standard error. A thread of their own writes them, so a full pipe blocks
//! nothing else.

use std::backtrace::Backtrace;
use std::io::{self, Write};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use holdfast_common::text::printable;
use tracing::level_filters::LevelFilter;
use tracing_appender::non_blocking::{ErrorCounter, NonBlocking, NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

/// Further lines are dropped. The queue is allocated whole, so it is far below the default.
const MAX_QUEUED_LINES: usize = 256;
const FLUSH_DEADLINE: Duration = Duration::from_secs(1);

static WRITER_THREAD: Mutex<Option<WorkerGuard>> = Mutex::new(None);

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
    let (queue, thread) = queue_before(io::stderr(), |lines| {
        tracing::warn!(
            lines,
            "log lines were dropped while standard error was full"
        );
    });
    *WRITER_THREAD.lock().expect("no holder panics") = Some(thread);
    // The libraries would log each failed request of an outage. Holdfast sums those up.
    let registry =
        tracing_subscriber::registry().with(Targets::new().with_target("holdfast", args.log_level));
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(queue)
        .with_target(false);
    match args.log_format {
        Format::Text => registry.with(lines).init(),
        Format::Json => registry.with(lines.json().flatten_event(true)).init(),
    }
    // The default hook writes to standard error directly, and would block on a full pipe.
    std::panic::set_hook(Box::new(|panic| {
        tracing::error!(backtrace = %Backtrace::capture(), "{}", printable(&panic.to_string()));
    }));
}

/// Writes the queued lines before the process exits, unless the pipe stays full.
pub(crate) async fn finish() {
    let thread = WRITER_THREAD.lock().expect("no holder panics").take();
    let flushed = tokio::task::spawn_blocking(move || drop(thread));
    let _ = tokio::time::timeout(FLUSH_DEADLINE, flushed).await;
}

/// Calls `report` with the number of lines that were dropped, once `output` has caught up.
fn queue_before(
    output: impl Write + Send + 'static,
    report: impl Fn(usize) + Send + 'static,
) -> (NonBlocking, WorkerGuard) {
    let dropped = Arc::new(OnceLock::new());
    let (queue, thread) = NonBlockingBuilder::default()
        .buffered_lines_limit(MAX_QUEUED_LINES)
        .thread_name("log")
        .finish(ReportingDrops {
            output,
            dropped: dropped.clone(),
            reported: 0,
            report,
        });
    dropped.get_or_init(|| queue.error_counter());
    (queue, thread)
}

struct ReportingDrops<W, R> {
    output: W,
    /// The queue that counts them is built around this writer, and so after it.
    dropped: Arc<OnceLock<ErrorCounter>>,
    reported: usize,
    report: R,
}

impl<W: Write, R: Fn(usize)> Write for ReportingDrops<W, R> {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        self.output.write(line)
    }

    /// The thread flushes whenever it has emptied the queue, so the report has room.
    fn flush(&mut self) -> io::Result<()> {
        let dropped = self.dropped.get().map_or(0, ErrorCounter::dropped_lines);
        if dropped > self.reported {
            (self.report)(dropped - self.reported);
            self.reported = dropped;
        }
        self.output.flush()
    }
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader};
    use std::sync::mpsc;

    use super::*;

    #[test]
    fn a_full_pipe_blocks_no_writer_and_each_dropped_line_is_counted() {
        const LINES: usize = 4000;
        let (reader, pipe) = io::pipe().unwrap();
        let (report, reports) = mpsc::channel();
        let (mut queue, thread) = queue_before(pipe, move |lines| report.send(lines).unwrap());
        let line = "x".repeat(1023) + "\n";
        for _ in 0..LINES {
            queue.write_all(line.as_bytes()).unwrap();
        }

        let reading = std::thread::spawn(|| BufReader::new(reader).lines().count());
        let first_report = reports.recv_timeout(Duration::from_secs(30)).unwrap();
        drop((queue, thread));
        let dropped = first_report + reports.iter().sum::<usize>();
        assert_eq!(reading.join().unwrap() + dropped, LINES);
    }
}
