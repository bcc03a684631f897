//! The command line, beside the help of the real kubectl. No cluster is needed.

use std::path::Path;
use std::process::Command;

use anyhow::Result;
use holdfast_tests::command::run;
use holdfast_tests::lab::holdfast_binary;
use holdfast_tests::programs::Program;
use holdfast_tests::says;

/// Each with a word of its reason.
const REFUSED: [(&str, &str); 9] = [
    ("disable-eviction", "PodDisruptionBudget"),
    ("kuberc", "preferences"),
    ("log-flush-frequency", "no log"),
    ("match-server-version", "versions"),
    ("profile", "profiler"),
    ("profile-output", "profiler"),
    ("v", "no log"),
    ("vmodule", "no log"),
    ("warnings-as-errors", "warnings"),
];

/// Runs it with a kubeconfig that is empty. Returns the exit status and all that it printed.
fn offline(program: &Path, args: &[&str]) -> Result<(Option<i32>, String)> {
    let mut command = Command::new(program);
    command.args(args).env_clear();
    let output = command.env("KUBECONFIG", "/dev/null").output()?;
    let text = String::from_utf8([output.stdout, output.stderr].concat())?;
    Ok((output.status.code(), text))
}

/// Each flag's short form, name and default, from lines such as `    -l, --selector='':`.
fn kubectls_flags(args: &[&str]) -> Result<Vec<(Option<String>, String, String)>> {
    let help = run(Program::Kubectl.command()?.args(args))?;
    let parse = |line: &str| {
        let (short, long) = line
            .strip_prefix("    ")?
            .strip_suffix(':')?
            .split_once("--")?;
        let (name, default) = long.split_once('=')?;
        let short = short.strip_suffix(", ").map(String::from);
        Some((short, name.into(), default.trim_matches('\'').into()))
    };
    Ok(help.lines().filter_map(parse).collect())
}

#[test]
fn every_flag_of_kubectl_drain_is_taken_or_refused_with_the_reason() -> Result<()> {
    let holdfast = holdfast_binary()?;
    let (own, global) = (
        kubectls_flags(&["drain", "--help"])?,
        kubectls_flags(&["options"])?,
    );
    assert!(own.len() >= 11 && global.len() >= 24, "{own:?} {global:?}");
    for flag @ (short, name, default) in own.iter().chain(&global) {
        let values = match (name.as_str(), default.as_str()) {
            ("dry-run", _) => vec!["none", "client", "server"],
            // A server would be dialed.
            ("server", _) => vec![""],
            (_, "false") => vec!["true", "false"],
            (_, "" | "[]") => vec!["a"],
            (_, default) => vec![default],
        };
        let spellings = short.iter().cloned().chain([format!("--{name}")]);
        for (spelling, value) in
            spellings.flat_map(|it| values.iter().map(move |v| (it.clone(), v)))
        {
            let given = format!("{spelling}={value}");
            let mut lines = match name.as_str() {
                "selector" => vec![vec!["drain", &given]],
                _ => vec![vec!["drain", "node", &given]],
            };
            if global.contains(flag) {
                lines.push(vec![&given, "drain", "node"]);
            }
            let refusal = REFUSED.iter().find(|it| it.0 == name && *value != "false");
            for line in lines {
                let (code, text) = offline(&holdfast, &line)?;
                let (wanted, phrase) =
                    refusal.map_or((1, "cannot find the cluster"), |it| (2, it.1));
                assert!(
                    code == Some(wanted) && text.contains(phrase),
                    "{line:?}: {text}"
                );
            }
        }
    }
    Ok(())
}

#[test]
fn flags_that_cannot_be_honoured_exit_with_2() -> Result<()> {
    for (line, cause) in [
        (
            "drain a --cancel --dry-run",
            "--dry-run cannot be used with --cancel",
        ),
        ("drain a --disable-eviction", "never bypasses"),
        ("drain --selector=", "the selector is empty"),
        ("--context a run", "--context"),
        ("--as a doctor", "--as"),
        ("--context a check-config -", "--context"),
    ] {
        let (code, text) = offline(&holdfast_binary()?, &Vec::from_iter(line.split(' ')))?;
        assert!(code == Some(2) && text.contains(cause), "{line}: {text}");
    }
    Ok(())
}

#[test]
fn version_completion_and_the_plugins_name() -> Result<()> {
    let (holdfast, directory) = (holdfast_binary()?, tempfile::tempdir()?);
    assert_eq!(
        offline(&holdfast, &["version"])?,
        offline(&holdfast, &["--version"])?
    );
    let (_, json) = offline(&holdfast, &["version", "--client", "-o", "json"])?;
    let json: serde_json::Value = serde_json::from_str(&json)?;
    assert_eq!(json["version"], env!("CARGO_PKG_VERSION"));
    for shell in ["zsh", "fish", "powershell"] {
        says!(
            offline(&holdfast, &["completion", shell])?.1,
            "delete-emptydir-data"
        );
    }

    let plugin = directory.path().join("kubectl-holdfast");
    std::os::unix::fs::symlink(&holdfast, &plugin)?;
    says!(
        offline(&plugin, &["drain", "--help"])?.1,
        "Usage: kubectl holdfast drain"
    );

    let script = directory.path().join("completion");
    std::fs::write(&script, offline(&plugin, &["completion", "bash"])?.1)?;
    let press_tab = "source $0; COMP_WORDS=(holdfast drain --dele); COMP_CWORD=2; \
                     _holdfast holdfast --dele drain; echo $COMPREPLY";
    let offered = run(Command::new("bash").args(["-c", press_tab]).arg(script))?;
    assert_eq!(offered.trim(), "--delete-emptydir-data");
    Ok(())
}
