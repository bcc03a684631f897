//! For tests: a client whose server gives fixed replies in turn, and then hangs.

use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use http::header::RETRY_AFTER;
use http::{Request, Response};
use kube::client::Body;
use serde_json::{Value, json};

/// `None` never answers.
pub type Reply = Option<Response<Body>>;

#[derive(Clone, Debug)]
pub struct Received {
    pub at: Instant,
    pub uri: String,
    pub body: Value,
}

pub struct ScriptedApi {
    pub client: kube::Client,
    received: Arc<Mutex<Vec<Received>>>,
}

impl ScriptedApi {
    pub fn new(replies: impl IntoIterator<Item = Reply>) -> Self {
        let mut replies = Vec::from_iter(replies).into_iter();
        let received = Arc::new(Mutex::new(Vec::new()));
        let log = received.clone();
        let server = tower::service_fn(move |request: Request<Body>| {
            let (reply, log) = (replies.next().flatten(), log.clone());
            async move {
                let (head, body) = request.into_parts();
                let body = body.collect_bytes().await.unwrap();
                log.lock().unwrap().push(Received {
                    at: Instant::now(),
                    uri: head.uri.to_string(),
                    body: serde_json::from_slice(&body).unwrap_or_default(),
                });
                match reply {
                    Some(reply) => Ok::<_, Infallible>(reply),
                    None => std::future::pending().await,
                }
            }
        });
        Self {
            client: kube::Client::new(server, "default"),
            received,
        }
    }

    pub fn received(&self) -> Vec<Received> {
        self.received.lock().unwrap().clone()
    }
}

pub fn reply(code: u16, body: impl ToString) -> Reply {
    let body = Body::from(format!("{}\n", body.to_string()).into_bytes());
    Some(Response::builder().status(code).body(body).unwrap())
}

/// As an API server says that an object does not exist.
pub fn not_found(resource: &str, name: &str) -> Reply {
    let details = json!({ "kind": resource, "name": name });
    reply(404, json!({ "reason": "NotFound", "details": details }))
}

/// As flow control answers: in plain text, with the wait in a header.
pub fn throttled(seconds: u32) -> Reply {
    let mut reply = reply(429, "Too many requests, please try again later.")?;
    reply.headers_mut().insert(RETRY_AFTER, seconds.into());
    Some(reply)
}
