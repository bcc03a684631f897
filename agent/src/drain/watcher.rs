//! Lists some objects, and then follows them through one watch after another.

use std::time::Duration;

use futures::StreamExt;
use futures::stream::{self, BoxStream};
use holdfast_common::drain::{WatchCursor, WatchEnd};
use holdfast_common::k8s::ApiError;
use kube::api::{ListParams, WatchParams};
use kube::{Resource, ResourceExt};
use serde::de::DeserializeOwned;
use tokio::time::{Instant, sleep_until, timeout_at};

use crate::api::watch::Watched;
use crate::objects::Objects;
use crate::retry::within;

/// The server ends each watch after this long.
const WATCH_SECONDS: u32 = 20;
/// A watch that outlasts its end by five seconds has a dead connection, or a stalled server.
const WATCH_DEADLINE: Duration = Duration::from_secs(WATCH_SECONDS as u64 + 5);
/// Longer than the API server lets a request run.
const LIST_DEADLINE: Duration = Duration::from_secs(65);

#[derive(Debug, PartialEq)]
pub enum WatchEvent<T> {
    Listed(Vec<T>),
    Changed(T),
    Deleted(T),
    Interrupted(ApiError),
}

/// Lists and watches the objects that match the field selector `fields`. The stream never ends.
pub fn watcher<K, T>(
    objects: Objects<K>,
    fields: String,
    reduce: fn(K) -> T,
) -> BoxStream<'static, WatchEvent<T>>
where
    K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Send + 'static,
    T: Send + 'static,
{
    let state = Watcher::new(objects, fields, reduce);
    stream::unfold(state, async |mut it| Some((it.next().await, it))).boxed()
}

struct Watcher<K, T> {
    objects: Objects<K>,
    fields: String,
    reduce: fn(K) -> T,
    watch_deadline: Duration,
    cursor: WatchCursor,
    watch: Option<Watch<K>>,
    not_before: Instant,
}

struct Watch<K> {
    events: BoxStream<'static, Watched<K>>,
    sent: Instant,
    opened: Option<Instant>,
}

impl<K, T> Watcher<K, T>
where
    K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Send + 'static,
{
    fn new(objects: Objects<K>, fields: String, reduce: fn(K) -> T) -> Self {
        Self {
            objects,
            fields,
            reduce,
            watch_deadline: WATCH_DEADLINE,
            cursor: WatchCursor::default(),
            watch: None,
            not_before: Instant::now(),
        }
    }

    async fn next(&mut self) -> WatchEvent<T> {
        loop {
            if let Some(watch) = self.watch.take() {
                match self.read(watch).await {
                    Some(event) => return event,
                    None => continue,
                }
            }
            sleep_until(self.not_before).await;
            let Some(version) = self.cursor.version() else {
                return self.list().await;
            };
            let params = WatchParams::default().fields(&self.fields);
            self.watch = Some(Watch {
                events: self.objects.watch(&params.timeout(WATCH_SECONDS), version),
                sent: Instant::now(),
                opened: None,
            });
        }
    }

    async fn list(&mut self) -> WatchEvent<T> {
        // With a page size, kube drops `resourceVersion=0`, and the list reads all of etcd's pods.
        let params = ListParams::default().fields(&self.fields).match_any();
        let sent = Instant::now();
        let reduce = self.reduce;
        let list = self.objects.list(&params, |object| Some(reduce(object)));
        let error = match within(LIST_DEADLINE, list).await {
            Ok(list) => match list.metadata.resource_version {
                Some(version) => {
                    self.cursor.handle_list(version);
                    return WatchEvent::Listed(list.items);
                }
                None => ApiError::without_reply("the list has no resourceVersion"),
            },
            Err(error) => error,
        };
        self.end(sent, None, Some(&error));
        WatchEvent::Interrupted(error)
    }

    /// Takes one item from `watch`, and keeps the watch unless that was its last.
    async fn read(&mut self, mut watch: Watch<K>) -> Option<WatchEvent<T>> {
        let item = timeout_at(watch.sent + self.watch_deadline, watch.events.next()).await;
        let Ok(item) = item else {
            let error = ApiError::without_reply("the watch has stalled");
            self.end(watch.sent, watch.opened, Some(&error));
            return Some(WatchEvent::Interrupted(error));
        };
        let event = match item.unwrap_or(Watched::Ended(None)) {
            Watched::Opened => {
                watch.opened = Some(Instant::now());
                None
            }
            Watched::Changed(object) => {
                self.cursor.handle_event(object.resource_version());
                Some(WatchEvent::Changed((self.reduce)(object)))
            }
            Watched::Deleted(object) => {
                self.cursor.handle_event(object.resource_version());
                Some(WatchEvent::Deleted((self.reduce)(object)))
            }
            Watched::Bookmark(version) => {
                self.cursor.handle_event(Some(version));
                None
            }
            Watched::Ended(error) => {
                let wait = self.end(watch.sent, watch.opened, error.as_ref());
                // Proxies cut watches routinely. One that is reopened at once has lost nothing.
                let is_routine = watch.opened.is_some() && wait.is_zero();
                return error.filter(|_| !is_routine).map(WatchEvent::Interrupted);
            }
        };
        self.watch = Some(watch);
        event
    }

    /// Returns the wait before the next call.
    fn end(
        &mut self,
        sent: Instant,
        opened: Option<Instant>,
        error: Option<&ApiError>,
    ) -> Duration {
        let end = WatchEnd {
            took: sent.elapsed(),
            served_for: opened.map_or(Duration::ZERO, |opened| opened.elapsed()),
            error,
        };
        let wait = self.cursor.handle_end(end, &mut fastrand::Rng::new());
        self.not_before = Instant::now() + wait;
        wait
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::Pod;
    use serde_json::{Value, json};

    use super::*;
    use crate::scripted_api::{Reply, ScriptedApi, reply, throttled};

    fn pod(version: &str) -> Value {
        json!({ "metadata": { "resourceVersion": version } })
    }

    fn list(version: &str) -> Reply {
        let list = json!({ "metadata": { "resourceVersion": version }, "items": [pod(version)] });
        reply(200, list)
    }

    fn event(kind: &str, object: Value) -> Reply {
        reply(200, json!({ "type": kind, "object": object }))
    }

    fn state(api: &ScriptedApi) -> Watcher<Pod, String> {
        let version = |pod: Pod| pod.resource_version().unwrap();
        Watcher::new(Objects::all(&api.client), "spec.nodeName=a".into(), version)
    }

    /// Each request so far, such as "watch 5".
    fn calls(api: &ScriptedApi) -> Vec<String> {
        let call = |uri: &str| {
            assert!(uri.contains("fieldSelector=spec.nodeName%3Da"), "{uri}");
            let verb = if uri.contains("watch=") {
                "watch"
            } else {
                "list"
            };
            let mut pairs = uri.split('&');
            let version = pairs.find_map(|pair| pair.strip_prefix("resourceVersion="));
            format!("{verb} {}", version.unwrap())
        };
        api.received().iter().map(|it| call(&it.uri)).collect()
    }

    #[tokio::test]
    async fn it_lists_from_the_cache_resumes_by_version_and_lists_again_after_a_410() {
        let api = ScriptedApi::new([
            list("5"),
            event("MODIFIED", pod("6")),
            event("ERROR", json!({ "code": 410, "message": "too old" })),
            list("9"),
            event("DELETED", pod("10")),
        ]);
        let mut state = state(&api);
        for expected in [
            WatchEvent::Listed(vec!["5".into()]),
            WatchEvent::Changed("6".into()),
            WatchEvent::Interrupted(ApiError::with_code(410, "too old")),
            WatchEvent::Listed(vec!["9".into()]),
            WatchEvent::Deleted("10".into()),
        ] {
            assert_eq!(state.next().await, expected);
        }
        let expected = ["list 0", "watch 5", "watch 6", "list 0", "watch 9"];
        assert_eq!(calls(&api), expected);
    }

    #[tokio::test]
    async fn a_throttled_watch_waits_as_long_as_it_is_told() {
        let api = ScriptedApi::new([list("5"), throttled(2), event("ADDED", pod("6"))]);
        let mut state = state(&api);
        while state.next().await != WatchEvent::Changed("6".into()) {}
        let received = api.received();
        assert!(received[2].at - received[1].at >= Duration::from_secs(2));
    }

    #[tokio::test]
    async fn a_stalled_watch_is_reported_and_replaced() {
        let api = ScriptedApi::new([list("5"), None, event("ADDED", pod("6"))]);
        let mut state = state(&api);
        state.watch_deadline = Duration::from_secs(1);
        state.next().await;
        let stalled = ApiError::without_reply("the watch has stalled");
        assert_eq!(state.next().await, WatchEvent::Interrupted(stalled));
        assert_eq!(state.next().await, WatchEvent::Changed("6".into()));
        assert_eq!(calls(&api), ["list 0", "watch 5", "watch 5"]);
    }
}
