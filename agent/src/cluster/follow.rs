//! Follows one object by name, through outages, without joining a stampede after them.

use std::time::Duration;

use holdfast_common::retry::{Backoff, FailureClass, up_to};
use holdfast_common::time::Uptime;
use kube::Resource;
use kube::client::Body;
use serde::de::DeserializeOwned;
use tokio::time::{sleep, timeout};

use crate::api::{Refusal, WatchEvents};
use crate::clock;
use crate::heartbeat::Handle;

/// When all watches of one kind break at once, the fleet opens them again at about this rate.
const FLEET_WATCHES_PER_SECOND: u32 = 200;
/// A quiet watch cannot be told from a stalled one, so each is opened anew after about this long.
const LIFETIME: Duration = Duration::from_secs(5 * 60);
const OVERTIME: Duration = Duration::from_secs(10);

/// The newest version that was passed on, and when it was last confirmed.
type Newest = Option<(u64, Uptime)>;

/// `name` has passed [`crate::api::object_name`].
pub async fn follow<T: Resource + DeserializeOwned>(
    client: &kube::Client,
    collection: &str,
    name: &str,
    heartbeat: &Handle,
    seen: impl Fn(T),
) {
    let mut route = heartbeat.route.clone();
    let mut rng = fastrand::Rng::new();
    let mut backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(60));
    let (mut newest, mut complained) = (None, false);
    loop {
        route.mark_unchanged();
        let lifetime = LIFETIME + up_to(LIFETIME / 5, &mut rng);
        let url = format!(
            "{collection}?watch=1&resourceVersion=0&fieldSelector=metadata.name%3D{name}&timeoutSeconds={}",
            lifetime.as_secs()
        );
        let (opened_at, turn) = (clock::uptime(), rng.f64());
        let wait_turn = || {
            sleep(
                heartbeat
                    .fleet_spread(FLEET_WATCHES_PER_SECOND)
                    .mul_f64(turn),
            )
        };
        let rerouted = async {
            let _ = route.changed().await;
            wait_turn().await;
        };
        let ended = tokio::select! {
            ended = timeout(lifetime + OVERTIME, watch_once(client, url, &mut newest, &seen)) => ended,
            () = rerouted => continue,
        };
        if clock::uptime().since(opened_at) >= LIFETIME {
            backoff.reset();
            continue;
        }
        let failure = ended
            .ok()
            .and_then(Result::err)
            .map(|refusal| refusal.failure);
        let lasting = failure
            .as_ref()
            .filter(|failure| failure.class == FailureClass::Permanent);
        if let Some(failure) = lasting.filter(|_| !complained) {
            tracing::warn!(
                collection,
                name,
                why = failure.message,
                "cannot watch; `holdfast doctor` checks the rights"
            );
        }
        complained = lasting.is_some();
        let asked = failure
            .and_then(|failure| failure.retry_after)
            .unwrap_or_default()
            .min(LIFETIME);
        // A new route is a reason to hope, and ends the back-off.
        let _ = timeout(asked + backoff.next_wait(&mut rng), route.changed()).await;
        wait_turn().await;
    }
}

async fn watch_once<T: Resource + DeserializeOwned>(
    client: &kube::Client,
    url: String,
    newest: &mut Newest,
    seen: impl Fn(T),
) -> Result<(), Refusal> {
    let request = http::Request::get(url)
        .body(Body::empty())
        .map_err(anyhow::Error::from)?;
    let mut events =
        WatchEvents::of(client.send(request).await.map_err(anyhow::Error::from)?).await?;
    while let Some(state) = events.next::<T>().await? {
        let Some(object) = state else { continue };
        let version = object
            .meta()
            .resource_version
            .as_ref()
            .and_then(|version| version.parse().ok())
            .unwrap_or(0);
        let now = clock::uptime();
        // An older version comes from a server whose cache lags. If nothing else comes for long,
        // etcd was restored from a backup.
        if newest.is_none_or(|(known, at)| version >= known || now.since(at) > 2 * LIFETIME) {
            *newest = Some((version, now));
            seen(object);
        }
    }
    Ok(())
}
