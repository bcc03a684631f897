//! A connection that speaks HTTP/2, as API servers do.

use std::future::poll_fn;
use std::time::Duration;

use futures::FutureExt;
use hyper::client::conn::http2;
use hyper_util::rt::TokioTimer;
use kube::client::Body;

use super::executor::Executor;
use super::target::Socket;

/// Balancers cut a silent connection after as little as 20 s.
const KEEP_ALIVE_EVERY: Duration = Duration::from_secs(15);
/// Long, because a redial would only add to the work of a server that is frozen.
const KEEP_ALIVE_TIMEOUT: Duration = Duration::from_secs(10 * 60);
/// The most that is buffered for a response that is not being read.
const STREAM_WINDOW: u32 = 256 << 10;
/// More than all streams together can fill, so that unread responses cannot hold up a renewal's.
const CONNECTION_WINDOW: u32 = 100 * STREAM_WINDOW;

pub type Sender = http2::SendRequest<Body>;

/// Calls `opened` at the server's first frame. Returns at its GOAWAY, or when the socket ends.
///
/// hyper wakes its dispatcher for neither frame, so poll this whenever `executor`'s tasks have run.
pub async fn serve(
    socket: Socket,
    executor: Executor,
    opened: impl FnOnce(Sender),
) -> anyhow::Result<()> {
    let (sender, mut dispatcher) = http2::Builder::new(executor)
        .timer(TokioTimer::new())
        .keep_alive_interval(KEEP_ALIVE_EVERY)
        .keep_alive_timeout(KEEP_ALIVE_TIMEOUT)
        .keep_alive_while_idle(true)
        .initial_stream_window_size(STREAM_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW)
        // Only the server's SETTINGS raise this.
        .initial_max_send_streams(0)
        .handshake(socket)
        .await?;
    let mut unopened = Some((opened, sender));
    let ended = poll_fn(|context| {
        let ended = dispatcher.poll_unpin(context);
        let is_open = ended.is_pending() && dispatcher.current_max_send_streams() > 0;
        if let Some((opened, sender)) = unopened.take_if(|_| is_open) {
            opened(sender);
        }
        ended
    });
    Ok(ended.await?)
}
