//! Turns a path into a connection.

use std::collections::BTreeMap;
use std::sync::Arc;

use holdfast_common::config::{Config, Endpoint};
use http::Uri;
use tokio::sync::watch;

use super::Connection;
use super::target::{PathTls, Target};
use crate::api::CredentialSource;

/// Dials connections, and keeps each path's TLS sessions from one to the next.
pub(crate) struct Dialer {
    credentials: CredentialSource,
    config: watch::Receiver<Arc<Config>>,
    max_idle_sockets: usize,
    tls: BTreeMap<Endpoint, PathTls>,
}

impl Dialer {
    /// `max_idle_sockets` applies to each connection that speaks HTTP/1.1.
    pub fn new(
        credentials: CredentialSource,
        config: watch::Receiver<Arc<Config>>,
        max_idle_sockets: usize,
    ) -> Self {
        Self {
            credentials,
            config,
            max_idle_sockets,
            tls: BTreeMap::new(),
        }
    }

    pub fn credentials(&self) -> &CredentialSource {
        &self.credentials
    }

    /// `name` is the host name that `path` is an address of.
    pub fn dial(&mut self, path: &Endpoint, name: Option<&Endpoint>) -> Connection {
        let credentials = self.credentials.current();
        let authority = name.unwrap_or(path);
        let (prefix, server_name) = if *authority == credentials.seed {
            let prefix = credentials.seed_url.path().trim_end_matches('/');
            (prefix, credentials.seed_server_name.clone())
        } else {
            // A server's certificate need not list its address, but it lists the Service's name.
            let service = || self.config.borrow().api.tls_server_name.clone();
            ("", authority.is_ip_address().then(service))
        };
        (self.tls).retain(|_, tls| Arc::ptr_eq(&tls.made_from, &credentials.tls));
        let tls = (self.tls.entry(path.clone())).or_insert_with(|| PathTls::new(&credentials.tls));
        Connection::dial(Target {
            address: url(path),
            origin: url(authority),
            base_url: format!("https://{authority}{prefix}"),
            server_name,
            tls: tls.clone(),
            credentials: self.credentials.clone(),
            max_idle_sockets: self.max_idle_sockets,
        })
    }

    /// Forgets the other paths' TLS sessions.
    pub fn keep_only(&mut self, wanted: impl Fn(&Endpoint) -> bool) {
        self.tls.retain(|path, _| wanted(path));
    }
}

fn url(endpoint: &Endpoint) -> Uri {
    let url = format!("https://{endpoint}").parse();
    url.expect("an endpoint is a URL's authority")
}
