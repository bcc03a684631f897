//! The status port under bad clients, and with bad text from the cluster.

use std::net::SocketAddr;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::Result;
use futures::future::try_join_all;
use holdfast_tests::agent::lab_of;
use holdfast_tests::command::run_async;
use holdfast_tests::heartbeat::ProtectedNode;
use holdfast_tests::lab::{self, Timers, holdfast_binary};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

/// The agent cuts off at 5 s. The rest is for a loaded machine.
const CUT_OFF_WITHIN: Duration = Duration::from_secs(15);
const HOSTILE: &str = "<script>alert(1)</script>\x1b[2J";

/// Sends `head`, and then `more` for ever. Returns what came back before the agent hung up.
async fn converse(address: SocketAddr, head: &str, more: &str, pause: Duration) -> Result<String> {
    let (mut reader, mut writer) = TcpStream::connect(address).await?.into_split();
    let mut reply = Vec::new();
    let send = async {
        let mut next = head;
        while writer.write_all(next.as_bytes()).await.is_ok() {
            next = more;
            sleep(pause).await;
        }
        std::future::pending().await
    };
    let hang_up = async {
        tokio::select! {
            () = send => {}
            _ = reader.read_to_end(&mut reply) => {}
        }
    };
    timeout(CUT_OFF_WITHIN, hang_up).await?;
    Ok(String::from_utf8_lossy(&reply).into())
}

async fn ask(address: SocketAddr, request: &str) -> Result<String> {
    converse(address, request, "", CUT_OFF_WITHIN).await
}

async fn bad_clients(address: SocketAddr) -> Result<()> {
    let (endless_header, tick) = ("GET /status HTTP/1.1\r\nx: ", Duration::from_millis(200));
    let large = "x".repeat(64 << 10);
    let upload = "POST /status HTTP/1.1\r\ncontent-length: 1000000000000\r\n\r\n";
    let (oversized, uploaded) = tokio::try_join!(
        converse(address, endless_header, &large, tick),
        converse(address, upload, &large, tick),
    )?;
    // The reset for unread bytes can overtake the reply.
    assert!(oversized.is_empty() || oversized.starts_with("HTTP/1.1 431"));
    assert!(uploaded.is_empty() || uploaded.starts_with("HTTP/1.1 405"));

    let slow = try_join_all((0..50).map(|_| converse(address, endless_header, "x", tick)));
    let stuck = try_join_all((0..50).map(|_| ask(address, "")));
    let probe = async {
        sleep(Duration::from_secs(1)).await;
        ask(address, "GET /healthz HTTP/1.1\r\n\r\n").await
    };
    let (slow, stuck, probe) = tokio::try_join!(slow, stuck, probe)?;
    assert!(slow.iter().chain(&stuck).all(String::is_empty));
    assert!(probe.starts_with("HTTP/1.1 200"), "{probe}");
    Ok(())
}

#[test]
fn bad_clients_are_cut_off_and_bad_text_stays_text() -> Result<()> {
    lab::sandboxed(async || {
        let lab = lab_of(1, Timers::SHORT).await?;
        let node = ProtectedNode::start(&lab, "node").await?;
        let address = node.agent.status_address;

        // From here on, only Holdfast renews: every 2.2 s, against clients that stay for 5 s.
        node.cut_off_kubelet(&lab).await?;
        let start = Instant::now();
        while start.elapsed() < lab.timers().grace_period {
            bad_clients(address).await?;
        }
        let silence = lab.observer().longest_silence("node", start);
        let renewals = node.renewals_by_holdfast(&lab, start).len();
        println!("{renewals} renewals, with a longest silence of {silence:?}");
        assert!(renewals >= 6 && silence < lab.timers().grace_period / 2);

        let request = format!("holdfast/drain={HOSTILE}");
        lab.kubectl(["annotate", "node", "node", &request]).await?;
        node.agent
            .wait_for_status("the request, as it was written", |status| {
                (status.drain.as_ref()).is_some_and(|drain| drain.request == HOSTILE)
            })
            .await?;
        let page = ask(address, "GET /status HTTP/1.1\r\naccept: text/html\r\n\r\n").await?;
        assert!(page.contains("content-security-policy: default-src 'none'"));
        assert!(page.contains("&lt;script&gt;alert(1)") && !page.contains("<script"));
        let mut status = Command::new(holdfast_binary()?);
        status.args(["status", "--address", &address.to_string()]);
        let printed = run_async(status).await?;
        assert!(printed.contains("</script>\\u{1b}[2J"), "{printed}");
        for output in [page, printed, node.agent.process.log()] {
            assert!(!output.contains('\x1b'), "{output}");
        }
        Ok(())
    })
}
