//! One connection for each path, dialled on demand. For callers that have no heartbeat to follow.

use std::collections::BTreeMap;
use std::sync::Arc;

use holdfast_common::config::{Config, Endpoint};
use http::{Request, Response};
use hyper::body::Incoming;
use kube::client::Body;
use tokio::sync::watch;

use super::{Connection, CredentialSource, Dialer};

pub struct Connections {
    dialer: Dialer,
    open: BTreeMap<Endpoint, Connection>,
}

impl Connections {
    /// `most_idle_per_path` counts sockets, where a path speaks only HTTP/1.1.
    pub fn new(
        credentials: CredentialSource,
        config: watch::Receiver<Arc<Config>>,
        most_idle_per_path: usize,
    ) -> Self {
        Self {
            dialer: Dialer::new(credentials, config, most_idle_per_path),
            open: BTreeMap::new(),
        }
    }

    /// Sends a request whose URI is only a path and query.
    pub fn send(
        &mut self,
        path: &Endpoint,
        request: Request<Body>,
    ) -> impl Future<Output = anyhow::Result<Response<Incoming>>> + use<> {
        self.open.retain(|_, connection| !connection.has_ended());
        let connection = self.open.entry(path.clone());
        let connection = connection.or_insert_with(|| self.dialer.dial(path, None));
        connection.send(request)
    }

    /// Closes the path's connection once it is idle. Its next request dials anew, and resumes the
    /// TLS session.
    pub fn hang_up(&mut self, path: &Endpoint) {
        self.open.remove(path);
    }

    /// Forgets the other paths, and closes their connections once they are idle.
    pub fn keep_only(&mut self, wanted: impl Fn(&Endpoint) -> bool) {
        self.open.retain(|path, _| wanted(path));
        self.dialer.keep_only(wanted);
    }

    pub(crate) fn credentials(&self) -> &CredentialSource {
        self.dialer.credentials()
    }
}
