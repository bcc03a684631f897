//! The flags of `holdfast drain`, and what they ask for.

use std::num::NonZeroU32;

use holdfast_common::drain::{Options, Selector};
use holdfast_common::time::Span;

use crate::api::{ClusterChoice, node_name};
use crate::flags::{self, DryRun, Misuse, Output, refused_if_true};

const NO_DELETION: &str = "Holdfast never bypasses a PodDisruptionBudget: change the budget, or delete the pod with kubectl";

#[derive(Debug, clap::Args)]
#[command(arg = refused_if_true("disable-eviction", NO_DELETION))]
#[command(mut_arg("dry_run", DryRun::flag))]
pub struct Args {
    /// The nodes to drain. They take turns by `maxDrainingNodes`.
    #[arg(required_unless_present = "selector", value_name = "NODE", value_parser = node_name)]
    pub(super) nodes: Vec<String>,
    /// Drain the nodes that match this label selector.
    #[arg(long, short = 'l', conflicts_with = "nodes", value_parser = node_selector)]
    pub(super) selector: Option<Selector>,
    /// Print the waves and what would stop the drain, and change nothing. With =server, the API
    /// server also checks the request and each eviction.
    #[arg(long, value_enum, default_value = "none")]
    dry_run: DryRun,
    /// Withdraw the request, and lift the cordon if Holdfast set it.
    #[arg(long)]
    cancel: bool,
    /// Follow a drain that is already asked for, and change nothing.
    #[arg(long, short)]
    watch: bool,
    /// Return as soon as the agent has taken the request.
    #[arg(long)]
    no_wait: bool,
    /// With json, the result goes to standard output and the progress to standard error.
    #[arg(long, short, value_enum, value_name = "FORMAT", default_value = "text")]
    pub(super) output: Output,
    /// Also evict pods that no controller will replace.
    #[arg(long)]
    force: bool,
    /// Also evict pods with an emptyDir volume, whose data is lost.
    #[arg(long)]
    delete_emptydir_data: bool,
    /// Keep a pod's slot while its replacement has no node, and wait until all are Ready.
    #[arg(long)]
    require_replacements: bool,
    /// Accepted for scripts written for kubectl. DaemonSet pods always stay.
    #[arg(long)]
    ignore_daemonsets: bool,
    /// Seconds that each pod has to stop. If negative, the pod's own time applies.
    #[arg(long, value_name = "SECONDS", allow_negative_numbers = true)]
    grace_period: Option<i32>,
    /// Stop waiting for a pod this many seconds after its deletionTimestamp; 0 means never.
    #[arg(long, value_name = "SECONDS", allow_negative_numbers = true)]
    skip_wait_for_delete_timeout: Option<i32>,
    /// Fail this long after the node got its turn; 0 means never [default: drain.timeout]
    #[arg(long, value_name = "DURATION", value_parser = flags::duration)]
    timeout: Option<Span>,
    /// Evict only the pods that match this label selector.
    #[arg(long, value_name = "SELECTOR")]
    pod_selector: Option<Selector>,
    /// List the nodes of --selector this many at a time; 0 means all at once.
    #[arg(long, value_name = "COUNT", default_value_t = 500)]
    pub(super) chunk_size: u32,
    #[command(flatten)]
    pub(super) cluster: ClusterChoice,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Mode {
    Drain { wait: bool },
    Cancel { wait: bool },
    Watch,
    DryRun { on_server: bool },
}

/// An empty one, as from an unset variable, would match every node.
fn node_selector(text: &str) -> Result<Selector, String> {
    match text.parse::<Selector>() {
        Ok(selector) if selector == Selector::default() => Err("the selector is empty".into()),
        parsed => parsed.map_err(|error| error.to_string()),
    }
}

impl Args {
    pub(super) fn options(&self) -> Options {
        let unless_negative = |seconds: Option<i32>| u32::try_from(seconds?).ok();
        Options {
            force: self.force,
            delete_empty_dir_data: self.delete_emptydir_data,
            grace_period: unless_negative(self.grace_period),
            timeout: self.timeout,
            pod_selector: (self.pod_selector.clone()).filter(|it| *it != Selector::default()),
            require_replacements: self.require_replacements,
            skip_wait_for_delete_timeout: unless_negative(self.skip_wait_for_delete_timeout)
                .and_then(NonZeroU32::new),
        }
    }

    pub(super) fn mode(&self) -> Result<Mode, Misuse> {
        let (wait, on_server) = (!self.no_wait, self.dry_run == DryRun::Server);
        let modes = [
            (
                self.dry_run != DryRun::None,
                "--dry-run",
                Mode::DryRun { on_server },
            ),
            (self.cancel, "--cancel", Mode::Cancel { wait }),
            (self.watch, "--watch", Mode::Watch),
        ];
        let mut given = modes.into_iter().filter(|(is_given, ..)| *is_given);
        let Some((_, flag, mode)) = given.next() else {
            return Ok(Mode::Drain { wait });
        };
        let other = match (given.next(), mode) {
            (Some((_, other, _)), _) => other,
            (_, Mode::DryRun { .. } | Mode::Watch) if self.no_wait => "--no-wait",
            (_, Mode::Cancel { .. } | Mode::Watch) if self.options() != Options::default() => {
                "the options of a request, such as --force or --timeout"
            }
            _ => return Ok(mode),
        };
        Err(Misuse(format!("{flag} cannot be used with {other}")))
    }
}

#[cfg(test)]
mod tests {
    use clap::{Args as _, FromArgMatches};

    use super::*;

    fn parse(line: &str) -> Result<Args, clap::Error> {
        let command = Args::augment_args(clap::Command::new("drain").no_binary_name(true));
        let matches = flags::with_boolean_values(command).try_get_matches_from(line.split(' '))?;
        Args::from_arg_matches(&matches)
    }

    #[test]
    fn a_flag_that_is_false_conflicts_with_nothing() {
        for (line, mode) in [
            ("--dry-run a", Some(Mode::DryRun { on_server: false })),
            (
                "a --dry-run=server --cancel=false",
                Some(Mode::DryRun { on_server: true }),
            ),
            (
                "a --dry-run=none --no-wait=true",
                Some(Mode::Drain { wait: false }),
            ),
            (
                "--cancel a --force=false",
                Some(Mode::Cancel { wait: true }),
            ),
            ("-w -l a=b", Some(Mode::Watch)),
            ("a --cancel --dry-run=client", None),
            ("a --cancel --force", None),
            ("a --watch --timeout=1m", None),
            ("a --watch --no-wait", None),
        ] {
            assert_eq!(parse(line).unwrap().mode().ok(), mode, "{line}");
        }
    }

    #[test]
    fn kubectls_defaults_ask_for_nothing() {
        let line =
            "no/a --force=false --grace-period -1 --pod-selector= --skip-wait-for-delete-timeout=0";
        assert_eq!(parse(line).unwrap().options(), Options::default());
    }

    #[test]
    fn nodes_are_named_or_selected_and_never_all_by_accident() {
        for line in [
            "--force",
            "a -l b=c",
            "--selector=",
            "pod/a",
            "a --force=maybe",
        ] {
            assert!(parse(line).is_err(), "{line}");
        }
    }
}
