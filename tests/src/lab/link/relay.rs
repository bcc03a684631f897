//! One connection through a link.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};

use super::{Faults, Shared, throttle};

const CHUNK_BYTES: usize = 16 * 1024;
/// Past this, a stalled link stops reading and the sender's own buffers fill.
const HELD_CHUNKS: usize = 256;

struct Connection {
    link: Arc<Shared>,
    number: u64,
    closed: AtomicBool,
}

pub async fn serve(link: Arc<Shared>, mut client: TcpStream, number: u64) {
    link.open.fetch_add(1, Ordering::SeqCst);
    let connection = Connection {
        link,
        number,
        closed: AtomicBool::new(false),
    };
    let mut server = None;
    let ended_cleanly = tokio::select! {
        biased;
        () = connection.until(|faults| number < faults.severed_below) => false,
        outcome = connection.carry(&mut client, &mut server) => outcome.is_ok(),
    };
    connection.count_as_closed();
    if !ended_cleanly {
        for socket in server.iter().chain([&client]) {
            // Makes the close a reset. It can fail only on a socket that is dead already.
            let _ = socket.set_zero_linger();
        }
    }
}

impl Connection {
    async fn carry(
        &self,
        client: &mut TcpStream,
        server: &mut Option<TcpStream>,
    ) -> io::Result<()> {
        client.set_nodelay(true)?;
        let retry_after = self.link.faults.borrow().retry_after;
        if let Some(retry_after) = retry_after {
            return tokio::select! {
                outcome = throttle::answer(&self.link, client, retry_after) => outcome,
                () = self.until(|faults| faults.retry_after.is_none()) => Ok(()),
            };
        }
        let server = match self.dial().await {
            Ok(socket) => server.insert(socket),
            Err(error) => {
                self.until_audible().await;
                return Err(error);
            }
        };
        server.set_nodelay(true)?;
        let (from_client, to_client) = client.split();
        let (from_server, to_server) = server.split();
        // Each direction ends by itself: held bytes must reach a server whose client has gone.
        let (up, down) = tokio::join!(
            self.pump(from_client, to_server),
            self.pump(from_server, to_client)
        );
        up.and(down)
    }

    async fn dial(&self) -> io::Result<TcpStream> {
        let targets = self.link.targets.lock().unwrap().clone();
        let turn = self.number as usize % targets.len().max(1);
        // Given a list, `connect` takes the first that answers.
        TcpStream::connect(&[&targets[turn..], &targets[..turn]].concat()[..]).await
    }

    async fn pump(&self, mut source: ReadHalf<'_>, mut sink: WriteHalf<'_>) -> io::Result<()> {
        let (held, mut due) = mpsc::channel(HELD_CHUNKS);
        let read = async move {
            let mut buffer = vec![0; CHUNK_BYTES];
            while let Ok(length @ 1..) = source.read(&mut buffer).await {
                let arrival = Instant::now() + self.link.faults.borrow().latency;
                if held
                    .send((arrival, buffer[..length].to_vec()))
                    .await
                    .is_err()
                {
                    break;
                }
            }
            self.count_as_closed();
            Ok(())
        };
        let write = async {
            while let Some((arrival, chunk)) = due.recv().await {
                // Even an elapsed timer would cost a tick of the runtime's clock.
                if arrival > Instant::now() {
                    sleep_until(arrival).await;
                }
                self.until_audible().await;
                sink.write_all(&chunk).await?;
            }
            self.until_audible().await;
            sink.shutdown().await
        };
        tokio::try_join!(read, write).map(drop)
    }

    async fn until_audible(&self) {
        self.until(|faults| {
            self.number >= faults.silent_below
                && faults.silent_from.is_none_or(|first| self.number < first)
        })
        .await;
    }

    async fn until(&self, condition: impl FnMut(&Faults) -> bool) {
        // The sender lives in `self.link`, so the wait cannot fail.
        let _ = self.link.faults.subscribe().wait_for(condition).await;
    }

    fn count_as_closed(&self) {
        if !self.closed.swap(true, Ordering::SeqCst) {
            self.link.open.fetch_sub(1, Ordering::SeqCst);
        }
    }
}
