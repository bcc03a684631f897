//! Typed calls to the API. Each is made once, with no deadline.
//!
//! kube builds the requests. Its `Api` is not used, because its errors drop `Retry-After`.

use std::marker::PhantomData;

use futures::stream::BoxStream;
use holdfast_common::k8s::ApiError;
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Request, Response};
use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{
    DeleteParams, EvictParams, ListParams, ObjectList, ObjectMeta, PartialObjectMeta, Patch,
    WatchParams,
};
use kube::client::Body;
use kube::core::request;
use kube::{Client, Resource};
use serde::Serialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::Value;

use crate::api::reply::{json, json_list, no_reply};
use crate::api::watch::{Watched, watch};

/// The objects of one kind, in one namespace or in all.
pub(crate) struct Objects<K> {
    client: Client,
    requests: request::Request,
    kind: PhantomData<fn() -> K>,
}

impl<K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Send + 'static> Objects<K> {
    pub fn all(client: &Client) -> Self {
        Self::new(client, None)
    }

    pub fn namespaced(client: &Client, namespace: &str) -> Self
    where
        K: Resource<Scope = NamespaceResourceScope>,
    {
        Self::new(client, Some(namespace))
    }

    fn new(client: &Client, namespace: Option<&str>) -> Self {
        Self {
            client: client.clone(),
            requests: request::Request::new(K::url_path(&(), namespace)),
            kind: PhantomData,
        }
    }

    pub async fn get(&self, name: &str) -> Result<K, ApiError> {
        json(self.send(self.requests.get(name, &Default::default()))).await
    }

    pub async fn get_metadata(&self, name: &str) -> Result<ObjectMeta, ApiError> {
        let request = self.requests.get_metadata(name, &Default::default());
        let object: PartialObjectMeta<K> = json(self.send(request)).await?;
        Ok(object.metadata)
    }

    pub async fn list(&self, params: &ListParams) -> Result<ObjectList<K>, ApiError> {
        json_list(self.send(self.requests.list(params))).await
    }

    pub async fn list_metadata(
        &self,
        params: &ListParams,
    ) -> Result<ObjectList<PartialObjectMeta<K>>, ApiError> {
        json_list(self.send(self.requests.list_metadata(params))).await
    }

    pub fn watch(&self, params: &WatchParams, version: &str) -> BoxStream<'static, Watched<K>> {
        watch(self.send(self.requests.watch(params, version)))
    }

    pub async fn create(&self, object: &impl Serialize) -> Result<K, ApiError> {
        let body = serde_json::to_vec(object).map_err(no_reply)?;
        json(self.send(self.requests.create(&Default::default(), body))).await
    }

    /// Applies a JSON merge patch.
    pub async fn patch(&self, name: &str, patch: &Value) -> Result<K, ApiError> {
        let patch = Patch::Merge(patch);
        json(self.send(self.requests.patch(name, &Default::default(), &patch))).await
    }

    /// Applies a JSON patch, which unlike a merge patch can test a single field.
    pub async fn json_patch(&self, name: &str, operations: &Value) -> Result<K, ApiError> {
        let request = (self.requests).patch(name, &Default::default(), &Patch::Merge(operations));
        let request = request.map(|mut request| {
            let kind = HeaderValue::from_static("application/json-patch+json");
            request.headers_mut().insert(CONTENT_TYPE, kind);
            request
        });
        json(self.send(request)).await
    }

    pub async fn delete(&self, name: &str, params: &DeleteParams) -> Result<(), ApiError> {
        let reply = json::<IgnoredAny, _>(self.send(self.requests.delete(name, params)));
        reply.await.map(drop)
    }

    fn send(
        &self,
        request: Result<Request<Vec<u8>>, request::Error>,
    ) -> impl Future<Output = anyhow::Result<Response<Body>>> + use<K> {
        let client = self.client.clone();
        async move { Ok(client.send(request?.map(Body::from)).await?) }
    }
}

impl Objects<Pod> {
    pub async fn evict(&self, name: &str, params: &EvictParams) -> Result<(), ApiError> {
        let reply = json::<IgnoredAny, _>(self.send(self.requests.evict(name, params)));
        reply.await.map(drop)
    }
}

/// `None` if an API server says that the object does not exist.
pub(crate) fn optional<T>(result: Result<T, ApiError>) -> Result<Option<T>, ApiError> {
    match result {
        Err(error) if error.is_not_found() => Ok(None),
        other => other.map(Some),
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::scripted_api::{ScriptedApi, reply, throttled};

    #[tokio::test]
    async fn a_plain_429_keeps_its_wait() {
        let api = ScriptedApi::new([throttled(7)]);
        let pods = Objects::<Pod>::namespaced(&api.client, "default");
        let error = pods.evict("web", &Default::default()).await.unwrap_err();
        assert_eq!(
            (error.code, error.retry_after),
            (Some(429), Some(Duration::from_secs(7)))
        );
    }

    #[tokio::test]
    async fn a_proxys_404_does_not_mean_that_the_object_is_gone() {
        let replies = [r#"{"reason":"NotFound"}"#, "<h1>Not Found</h1>"];
        let api = ScriptedApi::new(replies.map(|body| reply(404, body)));
        let pods = Objects::<Pod>::namespaced(&api.client, "default");
        assert_eq!(optional(pods.get("web").await), Ok(None));
        assert!(optional(pods.get("web").await).is_err());
    }
}
