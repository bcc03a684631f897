//! kubectl and helm, as the lab's administrator.

use std::ffi::OsStr;
use std::io::Write;
use std::process::Command;

use anyhow::Result;

use super::Lab;
use crate::command::run_async;
use crate::programs::Program;

impl Lab {
    /// Runs kubectl through the private server, and returns what it printed.
    pub async fn kubectl(
        &self,
        args: impl IntoIterator<Item = impl AsRef<OsStr>>,
    ) -> Result<String> {
        self.run_tool(Program::Kubectl, args).await
    }

    pub async fn helm(&self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Result<String> {
        self.run_tool(Program::Helm, args).await
    }

    /// Applies YAML or JSON manifests.
    pub async fn apply(&self, manifests: &str) -> Result<()> {
        let mut file = tempfile::NamedTempFile::new()?;
        // Without the marker, kubectl 1.30 takes YAML that starts with `{` for JSON.
        write!(file, "---\n{manifests}")?;
        let path = file.path().to_string_lossy();
        self.kubectl([
            "apply",
            "--server-side",
            "--force-conflicts",
            "--filename",
            &path,
        ])
        .await
        .map(drop)
    }

    /// A command for kubectl or helm that is aimed at this lab and leaves the user's files alone.
    pub fn tool(&self, program: Program) -> Result<Command> {
        let mut command = program.command()?;
        command.env("KUBECONFIG", &self.admin_kubeconfig);
        for variable in ["HOME", "XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME"] {
            command.env(variable, self.directory().join("home"));
        }
        Ok(command)
    }

    async fn run_tool(
        &self,
        program: Program,
        args: impl IntoIterator<Item = impl AsRef<OsStr>>,
    ) -> Result<String> {
        let mut command = self.tool(program)?;
        command.args(args);
        run_async(command).await
    }
}
