//! kubectl's ways with flags, which all commands share.

use std::env;
use std::path::PathBuf;

use clap::builder::{BoolishValueParser, TypedValueParser};
use clap::{Arg, ArgAction, Command};
use holdfast_common::time::{BadSpan, Span};

/// Flags that parse, but cannot be honoured together. The exit status is 2, as for clap's errors.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct Misuse(pub String);

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub(crate) enum Output {
    Text,
    Json,
}

/// kubectl's `--dry-run`.
#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub(crate) enum DryRun {
    #[value(alias = "false")]
    None,
    #[value(alias = "true")]
    Client,
    Server,
}

impl DryRun {
    /// The flag alone means `client`, so a mode must follow an `=`.
    pub fn flag(arg: Arg) -> Arg {
        arg.value_name("MODE")
            .num_args(0..=1)
            .require_equals(true)
            .default_missing_value("client")
    }
}

/// What the user types to run this program.
pub(crate) fn program() -> &'static str {
    let path = PathBuf::from(env::args_os().next().unwrap_or_default());
    match path.file_stem() {
        Some(name) if name == "kubectl-holdfast" => "kubectl holdfast",
        _ => "holdfast",
    }
}

/// Lets each boolean flag of `command` and its subcommands also take `=true` or `=false`.
///
/// clap's `conflicts_with` would count `--flag=false` as given, so such flags do not use it.
pub(crate) fn with_boolean_values(command: Command) -> Command {
    let widen = |arg: Arg| match arg.get_action() {
        ArgAction::SetTrue => boolean(arg).value_parser(BoolishValueParser::new()),
        _ => arg,
    };
    command.mut_args(widen).mut_subcommands(with_boolean_values)
}

fn boolean(arg: Arg) -> Arg {
    arg.action(ArgAction::Set)
        .num_args(0..=1)
        .require_equals(true)
        .value_name("BOOL")
        .default_value("false")
        .default_missing_value("true")
        .hide_default_value(true)
        .hide_possible_values(true)
}

/// A flag of kubectl's that is known only so that its refusal can say why.
pub(crate) fn refused(name: &'static str, why: &'static str) -> Arg {
    let parser = move |_: &str| Err::<bool, _>(why);
    Arg::new(name).long(name).hide(true).value_parser(parser)
}

/// As [`refused`], for a boolean. `=false` asks for nothing, and passes.
pub(crate) fn refused_if_true(name: &'static str, why: &'static str) -> Arg {
    let parser = BoolishValueParser::new().try_map(move |on| if on { Err(why) } else { Ok(on) });
    boolean(Arg::new(name).long(name).hide(true)).value_parser(parser)
}

/// A duration, where `0` needs no unit.
pub(crate) fn duration(text: &str) -> Result<Span, BadSpan> {
    match text {
        "0" => Ok(Span::default()),
        _ => text.parse(),
    }
}
