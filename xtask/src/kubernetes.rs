//! The `--kubernetes` flag, for every command that starts a lab.

use std::env;
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::Result;
use holdfast_tests::programs::{KUBERNETES_VARIABLE, KubernetesVersion};

#[derive(clap::Args)]
pub struct Choice {
    /// The version of Kubernetes to run: 1.30, 1.33 or 1.34
    #[arg(long, value_name = "VERSION", env = KUBERNETES_VARIABLE, default_value = "1.34")]
    kubernetes: KubernetesVersion,
}

impl Choice {
    /// Puts the choice in the environment, where the lab and the tests look for it. Call it first:
    /// a process can safely change its environment only by starting again.
    pub fn apply(&self) -> Result<()> {
        if KubernetesVersion::selected().is_ok_and(|selected| selected == self.kubernetes) {
            return Ok(());
        }
        let mut again = Command::new(env::current_exe()?);
        again
            .args(env::args_os().skip(1))
            .env(KUBERNETES_VARIABLE, self.kubernetes.version());
        Err(again.exec().into())
    }
}
