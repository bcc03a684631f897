//! A way in from the machine's loopback: a TCP port outside, bridged over a Unix socket.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::{env, io, thread};

use anyhow::Result;
use tokio::io::copy_bidirectional;
use tokio::net::{TcpListener, TcpStream, UnixListener, UnixStream};

use super::{ROOT, outside, through_process};

const ADDRESS_VARIABLE: &str = "HOLDFAST_LAB_ENTRANCE";

pub struct Entrance {
    outer_address: SocketAddr,
}

impl Entrance {
    pub(super) fn from_inside() -> Result<Self> {
        Ok(Self {
            outer_address: env::var(ADDRESS_VARIABLE)?.parse()?,
        })
    }

    /// Leads the entrance to `target`, and returns the address to dial from outside.
    pub fn lead_to(self, target: SocketAddr) -> Result<SocketAddr> {
        let listener = UnixListener::bind(socket())?;
        tokio::spawn(async move {
            while let Ok((mut visitor, _)) = listener.accept().await {
                tokio::spawn(async move {
                    copy_bidirectional(&mut visitor, &mut TcpStream::connect(target).await?).await
                });
            }
        });
        Ok(self.outer_address)
    }
}

pub(super) fn launch_and_serve() -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_io()
        .build()?;
    let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0"))?;
    let sandbox = outside::launch(&[(ADDRESS_VARIABLE, listener.local_addr()?.to_string())])?;
    let socket = through_process(sandbox.pid(), &socket());
    thread::spawn(move || runtime.block_on(admit(listener, socket)));
    sandbox.wait()
}

async fn admit(listener: TcpListener, socket: PathBuf) -> io::Result<()> {
    loop {
        let (mut visitor, _) = listener.accept().await?;
        let socket = socket.clone();
        tokio::spawn(async move {
            copy_bidirectional(&mut visitor, &mut UnixStream::connect(socket).await?).await
        });
    }
}

fn socket() -> PathBuf {
    Path::new(ROOT).join("entrance.sock")
}
