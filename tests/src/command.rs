//! Running a short command for its output.

use std::process::{Command, Output};

use anyhow::{Context, Result, ensure};

/// Returns what the command printed. If it fails, the error holds its complaint.
pub fn run(command: &mut Command) -> Result<String> {
    let output = command.output();
    stdout_of(command, output)
}

/// As [`run`], without blocking the runtime.
pub async fn run_async(command: Command) -> Result<String> {
    let mut command = tokio::process::Command::from(command);
    let output = command.kill_on_drop(true).output().await;
    stdout_of(command.as_std(), output)
}

fn stdout_of(command: &Command, output: std::io::Result<Output>) -> Result<String> {
    let output = output.with_context(|| format!("cannot run {:?}", command.get_program()))?;
    let stdout = String::from_utf8_lossy(&output.stdout);
    ensure!(
        output.status.success(),
        "{command:?} ended with {}\n{stdout}{}",
        output.status,
        String::from_utf8_lossy(&output.stderr)
    );
    Ok(stdout.into_owned())
}
