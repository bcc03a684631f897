//! Watches or reads one object by name, and passes on each state that is news.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use futures::StreamExt;
use futures::future::BoxFuture;
use holdfast_common::k8s::{ApiError, Newest};
use holdfast_common::retry::FailureClass;
use kube::Resource;
use kube::client::Body;
use serde::de::DeserializeOwned;

use crate::api::reply::json;
use crate::api::watch::{Watched, watch};
use crate::clock;

pub struct Follower<'a, T, F> {
    client: &'a kube::Client,
    collection: &'a str,
    name: &'a str,
    seen: F,
    newest: Mutex<Newest<T>>,
    was_refused: AtomicBool,
}

impl<'a, T, F> Follower<'a, T, F>
where
    T: Resource + DeserializeOwned + Send + 'static,
    F: Fn(T),
{
    /// `name` has passed [`crate::api::object_name`].
    pub fn new(client: &'a kube::Client, collection: &'a str, name: &'a str, seen: F) -> Self {
        Self {
            client,
            collection,
            name,
            seen,
            newest: Mutex::default(),
            was_refused: AtomicBool::new(false),
        }
    }

    /// One watch, from the server's cache, which answers even while etcd does not.
    pub async fn watch(&self) -> Result<(), ApiError> {
        let mut events = watch(self.get(format!(
            "{}?watch=1&resourceVersion=0&fieldSelector=metadata.name%3D{}",
            self.collection, self.name
        )));
        self.newest().handle_new_watch();
        let error = loop {
            let wake = self.newest().next_wake();
            let news = tokio::select! {
                biased;
                event = events.next() => match event.unwrap_or(Watched::Ended(None)) {
                    Watched::Changed(object) => {
                        self.newest().handle_watched(clock::uptime(), version(&object), object)
                    }
                    Watched::Opened | Watched::Deleted(_) | Watched::Bookmark(_) => None,
                    Watched::Ended(error) => break error,
                },
                () = clock::sleep_until(wake) => self.newest().handle_timeout(clock::uptime()),
            };
            news.into_iter().for_each(&self.seen);
        };
        self.log_first_refusal(error.as_ref());
        error.map_or(Ok(()), Err)
    }

    /// One read, from etcd.
    pub async fn read(&self) -> Result<(), ApiError> {
        let reply = json(self.get(format!("{}/{}", self.collection, self.name)));
        self.take_reply(reply).await
    }

    /// Takes the answer to a read or a write, which comes from etcd.
    pub async fn take_reply(
        &self,
        reply: impl Future<Output = Result<T, ApiError>>,
    ) -> Result<(), ApiError> {
        let known = self.newest().version();
        let object = reply.await?;
        let news = self.newest().handle_read(known, version(&object), object);
        news.into_iter().for_each(&self.seen);
        Ok(())
    }

    fn newest(&self) -> MutexGuard<'_, Newest<T>> {
        self.newest.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn get(&self, url: String) -> BoxFuture<'static, anyhow::Result<http::Response<Body>>> {
        let (client, request) = (self.client.clone(), http::Request::get(url));
        Box::pin(async move { Ok(client.send(request.body(Body::empty())?).await?) })
    }

    fn log_first_refusal(&self, error: Option<&ApiError>) {
        let refusal = error.filter(|error| error.class() == FailureClass::Permanent);
        let was_refused = self.was_refused.swap(refusal.is_some(), Ordering::Relaxed);
        if let Some(refusal) = refusal.filter(|_| !was_refused) {
            tracing::warn!(
                collection = self.collection,
                name = self.name,
                why = refusal.to_string(),
                "cannot watch; `holdfast doctor` checks the rights"
            );
        }
    }
}

fn version(object: &impl Resource) -> u64 {
    let version = object.meta().resource_version.as_ref();
    version.and_then(|it| it.parse().ok()).unwrap_or(0)
}
