//! Accepts connections on a status port, and cuts off those that are slow or too large.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinHandle;

use super::{Sources, routes};

const CONNECTION_DEADLINE: Duration = Duration::from_secs(5);
const MAX_REQUEST_BYTES: usize = 16 << 10;
const MAX_CONNECTIONS: usize = 64;
const BIND_RETRY_INTERVAL: Duration = Duration::from_secs(5);

pub async fn serve(listener: TcpListener, sources: Arc<Sources>) {
    serve_on(&listener, sources).await;
}

/// For the metrics port, which the agent can work without.
pub(crate) async fn serve_once_free(address: SocketAddr, sources: Arc<Sources>) {
    let mut bound = TcpListener::bind(address).await;
    if let Err(error) = &bound {
        tracing::warn!(
            %address,
            why = %error,
            "cannot listen for metrics, and will keep trying; free that port, or change metrics.listen"
        );
    }
    let listener = loop {
        if let Ok(listener) = bound {
            break listener;
        }
        tokio::time::sleep(BIND_RETRY_INTERVAL).await;
        bound = TcpListener::bind(address).await;
    };
    tracing::info!(%address, "serving metrics");
    serve(listener, sources).await;
}

pub(crate) async fn serve_on(listener: &TcpListener, sources: Arc<Sources>) {
    let mut open: VecDeque<JoinHandle<()>> = VecDeque::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            // Out of file descriptors, most likely. Some will be free soon.
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        open.retain(|connection| !connection.is_finished());
        // Close the oldest, so that idle connections cannot lock the liveness probe out.
        if open.len() >= MAX_CONNECTIONS {
            open.pop_front().inspect(JoinHandle::abort);
        }
        open.push_back(tokio::spawn(answer(stream, sources.clone())));
    }
}

async fn answer(stream: TcpStream, sources: Arc<Sources>) {
    let service = service_fn(|request| {
        std::future::ready(Ok::<_, Infallible>(routes::respond(&request, &sources)))
    });
    let mut http = http1::Builder::new();
    http.keep_alive(false)
        .half_close(true)
        .max_buf_size(MAX_REQUEST_BYTES);
    let _ = tokio::time::timeout(
        CONNECTION_DEADLINE,
        http.serve_connection(TokioIo::new(stream), service),
    )
    .await;
}
