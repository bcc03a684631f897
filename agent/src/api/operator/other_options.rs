//! The rest of `kubectl options`: those that ask for what is so anyway, and those that are refused.

use clap::{Arg, ArgAction, ArgMatches, Command, FromArgMatches};

use crate::flags::{refused, refused_if_true};

#[derive(Debug, Default, PartialEq)]
pub(super) struct OtherOptions;

impl clap::Args for OtherOptions {
    fn augment_args(command: Command) -> Command {
        const NO_LOG: &str = "the command keeps no log";
        const NO_PROFILE: &str = "it sets up Go's profiler, and Holdfast is not written in Go";
        let in_force = |name| Arg::new(name).long(name).hide(true);
        command.args([
            // Nothing is cached or compressed.
            in_force("cache-dir"),
            in_force("disable-compression").action(ArgAction::SetTrue),
            refused("kuberc", "it holds preferences for kubectl's own commands"),
            refused("log-flush-frequency", NO_LOG),
            refused("v", NO_LOG).short('v'),
            refused("vmodule", NO_LOG),
            refused("profile", NO_PROFILE),
            refused("profile-output", NO_PROFILE),
            refused_if_true(
                "match-server-version",
                "Holdfast's versions are not those of Kubernetes",
            ),
            refused_if_true(
                "warnings-as-errors",
                "the command does not read the API server's warnings",
            ),
        ])
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for OtherOptions {
    fn from_arg_matches(_: &ArgMatches) -> Result<Self, clap::Error> {
        Ok(Self)
    }

    fn update_from_arg_matches(&mut self, _: &ArgMatches) -> Result<(), clap::Error> {
        Ok(())
    }
}
