//! The routes of the status port. All are read-only.

use bytes::Bytes;
use holdfast_common::config::Mode;
use http::header::{
    ACCEPT, ALLOW, CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS,
};
use http::{Method, Request, Response, StatusCode};
use http_body_util::Full;

use super::Sources;

const TEXT: &str = "text/plain; charset=utf-8";
const HTML: &str = "text/html; charset=utf-8";
/// The page has no script and loads nothing, so the browser may refuse both.
const ONLY_STYLE: &str = "default-src 'none'; style-src 'unsafe-inline'; img-src data:";

pub fn respond<B>(request: &Request<B>, sources: &Sources) -> Response<Full<Bytes>> {
    if !matches!(*request.method(), Method::GET | Method::HEAD) {
        return reply(
            StatusCode::METHOD_NOT_ALLOWED,
            TEXT,
            "this port is read-only\n",
        );
    }
    match request.uri().path() {
        "/" | "/status" if is_from_a_browser(request) => {
            let refreshes = request.uri().query() != Some("paused");
            reply(StatusCode::OK, HTML, sources.status().page(refreshes))
        }
        "/" | "/status" | "/status.json" => reply(
            StatusCode::OK,
            "application/json",
            serde_json::to_vec(&sources.status()).expect("status is plain data"),
        ),
        "/metrics" => reply(
            StatusCode::OK,
            "text/plain; version=0.0.4; charset=utf-8",
            sources.metrics.render(&sources.status()),
        ),
        "/healthz" | "/readyz" if sources.heartbeat.is_stuck() => reply(
            StatusCode::SERVICE_UNAVAILABLE,
            TEXT,
            "the heartbeat's thread is stuck\n",
        ),
        "/readyz" if !has_started(sources) => reply(
            StatusCode::SERVICE_UNAVAILABLE,
            TEXT,
            "no API server has answered yet\n",
        ),
        "/healthz" | "/readyz" => reply(StatusCode::OK, TEXT, "ok\n"),
        _ => reply(
            StatusCode::NOT_FOUND,
            TEXT,
            "try /status, /healthz, /readyz or /metrics\n",
        ),
    }
}

fn is_from_a_browser<B>(request: &Request<B>) -> bool {
    let accepted = request.headers().get(ACCEPT);
    accepted.is_some_and(|types| {
        types
            .to_str()
            .is_ok_and(|types| types.contains("text/html"))
    })
}

/// Stays true through later outages, when a rollout has no reason to stop.
fn has_started(sources: &Sources) -> bool {
    sources.heartbeat.snapshot().has_reached_the_api()
        || sources.settings.subscribe().borrow().heartbeat.mode == Mode::Disabled
}

fn reply(
    code: StatusCode,
    content_type: &'static str,
    body: impl Into<Bytes>,
) -> Response<Full<Bytes>> {
    Response::builder()
        .status(code)
        .header(CONTENT_TYPE, content_type)
        .header(X_CONTENT_TYPE_OPTIONS, "nosniff")
        .header(CONTENT_SECURITY_POLICY, ONLY_STYLE)
        .header(CACHE_CONTROL, "no-store")
        .header(ALLOW, "GET, HEAD")
        .body(Full::new(body.into()))
        .expect("the headers are constants")
}
