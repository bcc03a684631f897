//! A watch that paces its retries and notices a dead connection.

use std::fmt::Debug;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::{self, BoxStream};
use holdfast_common::drain::Failure;
use holdfast_common::retry::Backoff;
use kube::runtime::watcher::{self, Error, Event, watcher};
use kube::{Api, Resource};
use serde::de::DeserializeOwned;

use super::cluster::within;
use super::facts;

/// The watcher takes a watch for dead when it outlasts this by five seconds.
const WATCH_SECONDS: u32 = 20;
/// The watcher puts no deadline on its list.
const LIST_DEADLINE: Duration = Duration::from_secs(65);

pub enum Sight<T> {
    Listed(Vec<T>),
    Changed(T),
    Deleted(T),
    Interrupted(Failure),
}

struct Watch<K, T> {
    api: Api<K>,
    config: watcher::Config,
    events: BoxStream<'static, watcher::Result<Event<K>>>,
    reduce: fn(K) -> T,
    backoff: Backoff,
    pause: Duration,
}

/// Follows the objects that match the field selector `fields`, for ever.
pub fn keep_in_sight<K, T>(
    api: Api<K>,
    fields: String,
    reduce: fn(K) -> T,
) -> BoxStream<'static, Sight<T>>
where
    K: Resource + Clone + Debug + DeserializeOwned + Send + 'static,
    T: Send + 'static,
{
    // With a page size, kube drops `resourceVersion=0`, and the list reads all of etcd's pods.
    let config = watcher::Config {
        page_size: None,
        ..Default::default()
    };
    let config = config.fields(&fields).any_semantic().timeout(WATCH_SECONDS);
    let watch = Watch {
        events: watcher(api.clone(), config.clone()).boxed(),
        api,
        config,
        reduce,
        backoff: Backoff::new(Duration::from_millis(500), Duration::from_secs(8)),
        pause: Duration::ZERO,
    };
    stream::unfold(watch, async |mut watch| Some((watch.next().await, watch))).boxed()
}

impl<K, T> Watch<K, T>
where
    K: Resource + Clone + Debug + DeserializeOwned + Send + 'static,
{
    async fn next(&mut self) -> Sight<T> {
        if !self.pause.is_zero() {
            tokio::time::sleep(std::mem::take(&mut self.pause)).await;
        }
        let sight = match self.next_event().await {
            Ok(Event::Apply(object)) => Ok(Sight::Changed((self.reduce)(object))),
            Ok(Event::Delete(object)) => Ok(Sight::Deleted((self.reduce)(object))),
            Ok(_) => {
                let listed = within(LIST_DEADLINE, self.rest_of_list()).await;
                if listed.is_err() {
                    self.events = watcher(self.api.clone(), self.config.clone()).boxed();
                }
                // The back-off stands: a watch that fails after each list must still slow down.
                return listed.map_or_else(|failure| self.interrupted(failure), Sight::Listed);
            }
            Err(failure) => Err(failure),
        };
        if sight.is_ok() {
            self.backoff.reset();
        }
        sight.unwrap_or_else(|failure| self.interrupted(failure))
    }

    fn interrupted(&mut self, failure: Failure) -> Sight<T> {
        self.pause = self.backoff.next_wait(&mut fastrand::Rng::new());
        Sight::Interrupted(failure)
    }

    async fn rest_of_list(&mut self) -> Result<Vec<T>, Failure> {
        let mut listed = Vec::new();
        while let Event::InitApply(object) = self.next_event().await? {
            listed.push((self.reduce)(object));
        }
        Ok(listed)
    }

    async fn next_event(&mut self) -> Result<Event<K>, Failure> {
        let event = self.events.next().await.expect("a watcher never ends");
        event.map_err(|error| match error {
            Error::InitialListFailed(error)
            | Error::WatchStartFailed(error)
            | Error::WatchFailed(error) => facts::failure(error),
            Error::WatchError(status) => facts::refusal(*status),
            Error::NoResourceVersion => Failure::without_reply(error),
        })
    }
}
