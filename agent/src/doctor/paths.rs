//! Reads the node's Lease by each path.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use futures::future::join_all;
use holdfast_common::config::{Config, Endpoint};
use holdfast_common::doctor::{Finding, path_fix};
use holdfast_common::time::Span;
use kube::Client;
use kube::client::Body;

use super::request::{client_on, in_time};
use crate::api::reply::accepted;
use crate::api::{CredentialSource, Refusal, describe};
use crate::heartbeat::lease_api::NODE_LEASES;

struct Trouble {
    code: Option<u16>,
    why: String,
}

pub struct Paths {
    credentials: CredentialSource,
    node_name: String,
    tried: BTreeMap<Endpoint, Result<Duration, Trouble>>,
}

impl Paths {
    pub fn new(credentials: CredentialSource, node_name: &str) -> Self {
        Self {
            credentials,
            node_name: node_name.into(),
            tried: BTreeMap::new(),
        }
    }

    /// Tries the seed, the configured paths and `more`, each once. Returns a client on the fastest.
    pub async fn try_out(&mut self, config: &Config, more: Vec<Endpoint>) -> Option<Client> {
        let mut untried = BTreeSet::from_iter(more);
        untried.insert(self.credentials.current().seed.clone());
        untried.extend(config.api.endpoints.iter().cloned());
        untried.retain(|path| !self.tried.contains_key(path));
        let clients = untried
            .iter()
            .map(|path| client_on(path, &self.credentials, config));
        let results = join_all(clients.map(|client| reach(client, &self.node_name))).await;
        self.tried.extend(untried.into_iter().zip(results));

        let working = self
            .tried
            .iter()
            .filter_map(|(path, result)| Some((result.as_ref().ok()?, path)));
        let (_, fastest) = working.min()?;
        Some(client_on(fastest, &self.credentials, config))
    }

    pub fn findings(&self) -> Vec<Finding> {
        let judge = |(path, result): (&Endpoint, &Result<Duration, Trouble>)| match result {
            Ok(took) => {
                let seen = format!("{path} answers in {}", Span::rounded(*took));
                Finding::pass("path", seen)
            }
            Err(Trouble { code, why }) => {
                Finding::fail("path", format!("{path}: {why}"), path_fix(*code, why))
            }
        };
        let mut findings: Vec<_> = self.tried.iter().map(judge).collect();
        // The seed leads to the same servers as the rest.
        if self.tried.len() <= 2 {
            findings.push(Finding::warn(
                "paths",
                "at most one API address is known besides the Service's or kubeconfig's",
                "if there are more servers, list them in api.endpoints; behind one address, \
                 only a new connection can avoid a bad one",
            ));
        }
        findings
    }
}

async fn reach(client: Client, node_name: &str) -> Result<Duration, Trouble> {
    let start = Instant::now();
    let request = http::Request::get(format!("{NODE_LEASES}/{node_name}")).body(Body::empty());
    let exchange = async {
        let response = client.send(request?).await?;
        let code = response.status().as_u16();
        anyhow::Ok((code, accepted(response).await.err()))
    };
    match in_time(exchange).await {
        // A missing right or Lease is no fault of the path, and has a check of its own.
        Ok((code, Some(refusal)))
            if refusal.reason != "Forbidden" && !refusal.says_gone("leases", node_name) =>
        {
            Err(Trouble {
                code: Some(code),
                why: Refusal::from(refusal).to_string(),
            })
        }
        Ok(_) => Ok(start.elapsed()),
        Err(error) => Err(Trouble {
            code: None,
            why: describe(error.as_ref()),
        }),
    }
}
