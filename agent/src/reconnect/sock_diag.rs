//! Lists and closes TCP sockets through netlink, as `ss` and `ss -K` do.

use std::io;
use std::net::SocketAddr;

use anyhow::{Context, bail};
use holdfast_common::heartbeat::sockets::{KubeletSearch, KubeletSockets, Owner, Socket};
use netlink_packet_core::{
    NLM_F_ACK, NLM_F_DUMP, NLM_F_REQUEST, NetlinkHeader, NetlinkMessage, NetlinkPayload,
    NetlinkSerializable, Nla as _,
};
use netlink_packet_sock_diag::constants::{AF_INET, AF_INET6, IPPROTO_TCP};
use netlink_packet_sock_diag::inet::nlas::Nla;
use netlink_packet_sock_diag::inet::{
    ExtensionFlags, InetRequest, InetResponse, SocketId, StateFlags,
};
use netlink_packet_sock_diag::{SockDiagDestroy, SockDiagMessage};
use netlink_sys::protocols::NETLINK_SOCK_DIAG;

/// From `linux/inet_diag.h`. The crate has no name for it.
const INET_DIAG_CGROUP_ID: u16 = 21;

pub struct Listed {
    pub socket: Socket,
    family: u8,
    /// With the kernel's cookie, so that no later socket on the same ports is closed in its place.
    id: SocketId,
}

pub fn dialled_by_kubelet(search: KubeletSearch) -> anyhow::Result<(KubeletSockets, Vec<Listed>)> {
    let listeners = list(StateFlags::LISTEN, |_| true)?.into_iter();
    let kubelet = search.among(&listeners.map(|it| it.socket).collect::<Vec<_>>())?;
    let dialled = connections(|socket| kubelet.includes(socket))?;
    Ok((kubelet, dialled))
}

/// A dial to a server that has gone silent may hang too.
pub fn connections(keep: impl Fn(&Socket) -> bool) -> anyhow::Result<Vec<Listed>> {
    list(StateFlags::ESTABLISHED | StateFlags::SYN_SENT, keep)
}

fn list(states: StateFlags, keep: impl Fn(&Socket) -> bool) -> anyhow::Result<Vec<Listed>> {
    let mut kept = Vec::new();
    for (family, any) in [
        (AF_INET, SocketId::new_v4()),
        (AF_INET6, SocketId::new_v6()),
    ] {
        let found = |listed: Listed| kept.extend(keep(&listed.socket).then_some(listed));
        exchange(NLM_F_DUMP, request(family, states.clone(), any), found)
            .context("cannot list the node's sockets")?;
    }
    Ok(kept)
}

pub fn destroy(listed: &Listed) -> anyhow::Result<()> {
    let request = request(listed.family, StateFlags::all(), listed.id.clone());
    match exchange(NLM_F_ACK, SockDiagDestroy::new(request), drop) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        Err(error) if error.kind() == io::ErrorKind::Unsupported => {
            bail!("the kernel was built without CONFIG_INET_DIAG_DESTROY")
        }
        result => result.context("cannot close a socket"),
    }
}

fn request(family: u8, states: StateFlags, socket_id: SocketId) -> SockDiagMessage {
    SockDiagMessage::InetRequest(InetRequest {
        family,
        protocol: IPPROTO_TCP,
        extensions: ExtensionFlags::empty(),
        states,
        socket_id,
    })
}

fn exchange(
    flags: u16,
    request: impl NetlinkSerializable,
    mut found: impl FnMut(Listed),
) -> io::Result<()> {
    let mut header = NetlinkHeader::default();
    header.flags = NLM_F_REQUEST | flags;
    let mut message = NetlinkMessage::new(header, NetlinkPayload::InnerMessage(request));
    message.finalize();
    let mut bytes = vec![0; message.buffer_len()];
    message.serialize(&mut bytes);

    let socket = netlink_sys::Socket::new(NETLINK_SOCK_DIAG)?;
    socket.connect(&netlink_sys::SocketAddr::new(0, 0))?;
    socket.send(&bytes, 0)?;
    while !read_datagram(&socket.recv_from_full()?.0, &mut found)? {}
    Ok(())
}

/// Returns whether the reply has ended.
fn read_datagram(mut bytes: &[u8], found: &mut impl FnMut(Listed)) -> io::Result<bool> {
    while !bytes.is_empty() {
        let message = NetlinkMessage::deserialize(bytes).map_err(io::Error::other)?;
        let length = (message.header.length as usize).next_multiple_of(4);
        bytes = bytes.get(length..).unwrap_or_default();
        match message.payload {
            NetlinkPayload::InnerMessage(SockDiagMessage::InetResponse(it)) => found(listed(*it)),
            NetlinkPayload::Error(error) if error.code.is_some() => return Err(error.to_io()),
            NetlinkPayload::Done(done) if done.code < 0 => {
                return Err(io::Error::from_raw_os_error(-done.code));
            }
            NetlinkPayload::Error(_) | NetlinkPayload::Done(_) => return Ok(true),
            _ => {}
        }
    }
    Ok(false)
}

fn listed(response: InetResponse) -> Listed {
    let cgroup = response.nlas.iter().find_map(|attribute| match attribute {
        Nla::Other(it) if it.kind() == INET_DIAG_CGROUP_ID && it.value_len() == 8 => {
            let mut id = [0; 8];
            it.emit_value(&mut id);
            Some(u64::from_ne_bytes(id))
        }
        _ => None,
    });
    let (header, user) = (&response.header, response.header.uid);
    let id = header.socket_id.clone();
    Listed {
        socket: Socket {
            local: SocketAddr::new(id.source_address.to_canonical(), id.source_port),
            peer: SocketAddr::new(id.destination_address.to_canonical(), id.destination_port),
            owner: Owner { user, cgroup },
            inode: header.inode,
        },
        family: header.family,
        id,
    }
}

/// The replies were recorded on a machine with version 1 cgroups, so the tests put in the ids.
#[cfg(all(test, target_endian = "little"))]
mod tests {
    use holdfast_common::heartbeat::sockets::{ApiAddresses, Doubt};

    use super::*;

    /// Listens on 127.0.0.1:10248.
    const HEALTH_PORT: &str = "\
        7c000000140002000000000014210000020a0000280800007f0000010000000000000000000000000000\
        000000000000000000000000000000000000011000000000000000000000000000008000000000000000\
        883e0700050008000000000008000f00000000000c00150001000000000000000600160052000000";
    /// An IPv6 socket, connected to ::ffff:10.0.0.9 port 443.
    const CONNECTION: &str = "\
        7c0000001400020000000000142100000a010000c18e01bb00000000000000000000ffff0a0000090000\
        0000000000000000ffff0a00000900000000031000000000000000000000000000000000000000000000\
        8a3e0700050008000000000008000f00000000000c00150001000000000000000600160012000000";
    const CGROUP_ATTRIBUTE: &str = "0c001500";

    fn in_cgroup(recorded: &str, id: u64) -> Socket {
        let with_id = |id: u64| format!("{CGROUP_ATTRIBUTE}{:016x}", id.swap_bytes());
        let hex = recorded.replace(&with_id(1), &with_id(id));
        let byte = |at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap();
        let bytes: Vec<_> = (0..hex.len()).step_by(2).map(byte).collect();
        let mut found = Vec::new();
        assert!(!read_datagram(&bytes, &mut |it| found.push(it.socket)).unwrap());
        found.remove(0)
    }

    fn pick(kubelet: u64, connection: u64) -> Result<Vec<SocketAddr>, Doubt> {
        let search = KubeletSearch {
            health_port: 10248,
            health_ip: None,
            own_inodes: [].into(),
        };
        let kubelet = search.among(&[in_cgroup(HEALTH_PORT, kubelet)])?;
        let dialled = Some(in_cgroup(CONNECTION, connection)).filter(|it| kubelet.includes(it));
        let api = ApiAddresses {
            named: None,
            known: Vec::new(),
            service: None,
            is_certified: |_| false,
        };
        kubelet.api_peers(&Vec::from_iter(dialled.map(|it| it.peer)), &api)
    }

    #[test]
    fn a_connection_to_an_unknown_address_is_picked_only_in_the_kubelets_own_cgroup() {
        assert_eq!(pick(4000, 4000), Ok(vec!["10.0.0.9:443".parse().unwrap()]));
        assert_eq!(pick(4000, 5000), Err(Doubt::NoneKnown));
        assert_eq!(pick(1, 1), Err(Doubt::NoneKnown));
    }
}
