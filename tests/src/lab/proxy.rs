//! A stand-in for a proxy, which speaks HTTP's `CONNECT` and SOCKS5.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use anyhow::Result;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};

use super::addresses::unused_address;

const SOCKS_VERSION: u8 = 5;

pub struct Proxy {
    pub address: SocketAddr,
    requests: Arc<Mutex<Vec<String>>>,
}

impl Proxy {
    /// Every tunnel leads to `target`, whatever the client asks for.
    pub async fn start(target: SocketAddr) -> Result<Self> {
        let (address, requests) = (unused_address(), Arc::<Mutex<Vec<_>>>::default());
        let (listener, seen) = (TcpListener::bind(address).await?, requests.clone());
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                let seen = seen.clone();
                tokio::spawn(async move {
                    let mut client = BufReader::new(client);
                    let request = match client.fill_buf().await?.first() {
                        Some(&SOCKS_VERSION) => accept_socks(&mut client).await?,
                        _ => accept_connect(&mut client).await?,
                    };
                    seen.lock().unwrap().push(request);
                    let mut server = TcpStream::connect(target).await?;
                    anyhow::Ok(copy_bidirectional(&mut client, &mut server).await?)
                });
            }
        });
        Ok(Self { address, requests })
    }

    /// Since the last call: the head of each `CONNECT`, and `SOCKS5` for each other tunnel.
    pub fn take_requests(&self) -> Vec<String> {
        std::mem::take(&mut self.requests.lock().unwrap())
    }
}

async fn accept_connect(client: &mut BufReader<TcpStream>) -> Result<String> {
    let mut head = String::new();
    while client.read_line(&mut head).await? > "\r\n".len() {}
    client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
    Ok(head)
}

/// Takes no password, and only an IPv4 address.
async fn accept_socks(client: &mut BufReader<TcpStream>) -> Result<String> {
    let [_, methods] = client.read_u16().await?.to_be_bytes();
    client.read_exact(&mut vec![0; methods.into()]).await?;
    client.write_all(&[SOCKS_VERSION, 0]).await?;
    client.read_exact(&mut [0; 10]).await?;
    let granted = [SOCKS_VERSION, 0, 0, 1, 0, 0, 0, 0, 0, 0];
    client.write_all(&granted).await?;
    Ok("SOCKS5".into())
}
