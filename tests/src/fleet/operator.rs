//! A user with a kubeconfig for the balancer, and only the rights that the manual lists.

use std::process::Command;

use anyhow::Result;
use holdfast_common::fleet::Report;

use crate::command::run_async;
use crate::lab::{Identity, Kubeconfig, Lab, Link, holdfast_binary};

const RIGHTS: [&str; 4] = [
    "create clusterrole operator --verb=list --resource=nodes,daemonsets",
    "create role operator-leases --namespace=kube-node-lease --verb=list --resource=leases",
    "create role operator-pods --namespace=holdfast --verb=list --resource=pods",
    "create role operator-proxy --namespace=holdfast --verb=get --resource=pods/proxy",
];

pub struct Operator {
    kubeconfig: Kubeconfig,
    /// Carries this user's connections alone.
    pub link: Link,
}

impl Operator {
    /// The namespace `holdfast` must exist.
    pub async fn new(lab: &Lab) -> Result<Self> {
        let link = lab.link_to(lab.balancer().address())?;
        let identity = Identity::new("default", "operator");
        let kubeconfig = lab.kubeconfig(&identity, link.address()).await?;
        for right in RIGHTS {
            let words: Vec<_> = right.split(' ').collect();
            lab.kubectl(&words).await?;
            let (kind, name) = (words[1], words[2]);
            let (binding, role) = (format!("{kind}binding"), format!("--{kind}={name}"));
            let mut bind = vec!["create", &binding, name, &role];
            bind.push("--serviceaccount=default:operator");
            bind.extend(words.iter().find(|it| it.starts_with("--namespace")));
            lab.kubectl(bind).await?;
        }
        Ok(Self { kubeconfig, link })
    }

    /// Runs `holdfast` with the words of `line`.
    pub async fn run(&self, line: &str) -> Result<String> {
        let mut command = Command::new(holdfast_binary()?);
        command.args(line.split(' '));
        command.env("KUBECONFIG", &self.kubeconfig.path);
        run_async(command).await
    }

    pub async fn report(&self) -> Result<Report> {
        Ok(serde_json::from_str(&self.run("fleet -o json").await?)?)
    }
}
