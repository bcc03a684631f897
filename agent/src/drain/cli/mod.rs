//! `holdfast drain`: asks the agents for drains, and follows them. It evicts nothing itself.

mod args;
mod call;
mod display;
mod dry_run;
mod follow;
mod forecast;
mod nodes;
mod progress;
mod request;
mod silence;
mod survey;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io::{self, Write};
use std::process::ExitCode;

use futures::future::join_all;
use futures::{StreamExt, stream};
use holdfast_common::drain::{DrainStatus, Options};
use holdfast_common::text::printable;
use serde::Serialize;
use tokio::signal::ctrl_c;

pub use self::args::Args;
use self::args::Mode;
use self::call::{CALLS_AT_ONCE, Caller};
use self::display::Display;
use self::follow::{Follower, Shared};
use self::forecast::Forecast;
use self::nodes::{FEW, Feed, Nodes};
use self::survey::ClusterSurvey;
use crate::flags::{self, Output};

/// What a shell reports of a command that SIGINT ended.
const INTERRUPTED: u8 = 130;

/// How the command ended for one node, in `--output json`.
#[derive(Serialize)]
struct Outcome {
    node: String,
    succeeded: bool,
    message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    status: Option<DrainStatus>,
    #[serde(skip_serializing_if = "Option::is_none")]
    plan: Option<Forecast>,
}

#[derive(Serialize)]
struct Report<'a> {
    nodes: Vec<&'a Outcome>,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let mode = args.mode()?;
    let caller = Caller::new(args.cluster.client().await?, args.cluster.request_timeout());
    let nodes = match &args.selector {
        Some(selector) => nodes::selected(&caller, selector, args.chunk_size).await?,
        None => nodes::named(&caller, &args.nodes).await?,
    };
    if args.cluster.namespace().is_some() && matches!(mode, Mode::Drain { .. }) {
        let text = "--namespace does not limit a drain: the pods of all namespaces leave";
        let _ = writeln!(io::stderr(), "warning: {text}");
    }
    let display = match args.output {
        Output::Text => Display::on(io::stdout()),
        Output::Json => Display::on(io::stderr()),
    };
    let command = Command {
        options: args.options(),
        caller,
        nodes,
        display: RefCell::new(display),
        outcomes: RefCell::default(),
    };
    if let Mode::DryRun { on_server } = mode {
        command.dry_run(on_server, args.cluster.namespace()).await?;
    } else {
        tokio::select! {
            // The handler is in place before the first request is.
            biased;
            Ok(()) = ctrl_c() => {
                let _ = writeln!(io::stderr(), "\n{}", command.parting_words(&args, mode));
                return Ok(ExitCode::from(INTERRUPTED));
            }
            () = command.carry_out(mode) => {}
        }
    }

    let outcomes = command.outcomes.into_inner();
    if args.output == Output::Json {
        let nodes = outcomes.values().collect();
        // As in `Display`, a reader that has gone away does not change the exit status.
        let _ = writeln!(
            io::stdout(),
            "{}",
            serde_json::to_string(&Report { nodes })?
        );
    }
    Ok(match outcomes.values().all(|outcome| outcome.succeeded) {
        true => ExitCode::SUCCESS,
        false => ExitCode::FAILURE,
    })
}

struct Command {
    caller: Caller,
    nodes: Nodes,
    options: Options,
    display: RefCell<Display>,
    outcomes: RefCell<BTreeMap<String, Outcome>>,
}

impl Command {
    async fn dry_run(&self, on_server: bool, namespace: Option<&str>) -> anyhow::Result<()> {
        let drained = self.nodes.keys().map(String::as_str).collect();
        let survey = ClusterSurvey::read(&self.caller, &drained, namespace).await?;
        let forecasts = stream::iter(drained).map(async |node| {
            let cluster = self.caller.cluster(node);
            let found =
                dry_run::forecast(&self.caller, &cluster, &survey, &self.options, on_server);
            (node, found.await)
        });
        let mut forecasts = forecasts.buffered(CALLS_AT_ONCE);
        while let Some((node, found)) = forecasts.next().await {
            match found {
                Ok(forecast) => {
                    let label = |line: &String| format!("{node}: {}", printable(line));
                    let lines = Vec::from_iter(forecast.lines().iter().map(label));
                    self.display.borrow_mut().print(&lines);
                    self.conclude(node, forecast.verdict(), None, Some(forecast));
                }
                Err(error) => self.conclude(node, Err(error), None, None),
            }
        }
        Ok(())
    }

    async fn carry_out(&self, mode: Mode) {
        let shared = Shared::new(&self.caller, &self.display, self.nodes.len());
        let mut feed = Feed::default();
        let nodes = (self.nodes.iter()).map(|(node, view)| (node, view, feed.subscribe(node)));
        let all = join_all(nodes.map(async |(node, view, events)| {
            let cluster = self.caller.cluster(node);
            if let Mode::Cancel { wait } = mode {
                let ended = request::cancel(&self.caller, &cluster, view, wait.then_some(events));
                return self.conclude(node, ended.await, None, None);
            }
            let mut follower = Follower::new(&shared, &cluster, view.clone(), events);
            let ended = match mode {
                Mode::Drain { wait } => follower.drain(&self.options, wait).await,
                _ => follower.watch().await,
            };
            self.conclude(node, ended, follower.into_status(), None);
        }));
        tokio::select! {
            _ = all => {}
            never = feed.run(&self.caller, &self.display), if mode != (Mode::Cancel { wait: false }) => match never {},
        }
    }

    fn conclude(
        &self,
        node: &str,
        ended: anyhow::Result<String>,
        status: Option<DrainStatus>,
        plan: Option<Forecast>,
    ) {
        self.display.borrow_mut().conclude(node, &ended);
        let outcome = Outcome {
            node: node.into(),
            succeeded: ended.is_ok(),
            message: ended.unwrap_or_else(|error| format!("{error:#}")),
            status,
            plan,
        };
        self.outcomes.borrow_mut().insert(node.into(), outcome);
    }

    /// What Ctrl-C leaves behind, and how to take it up again.
    fn parting_words(&self, args: &Args, mode: Mode) -> String {
        let outcomes = self.outcomes.borrow();
        let open = (self.nodes.keys()).filter(|node| !outcomes.contains_key(*node));
        let open = Vec::from_iter(open.map(String::as_str));
        let nodes = match &args.selector {
            Some(selector) if open.len() > FEW => format!("--selector '{selector}'"),
            _ => open.join(" "),
        };
        let command = format!("{} drain {nodes}", flags::program());
        let mut words = match mode {
            Mode::Cancel { .. } => format!(
                "Interrupted. Some requests may still stand.\n  To cancel them: {command} --cancel"
            ),
            _ => format!(
                "Interrupted. The drain goes on wherever it was asked for, since the agents do the work.\n  \
                 To follow it: {command} --watch\n  To cancel it: {command} --cancel"
            ),
        };
        if args.cluster.is_given() {
            words += "\nAdd the same connection flags as before.";
        }
        words
    }
}
