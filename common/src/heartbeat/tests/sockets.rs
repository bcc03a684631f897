//! Only the kubelet's connections to the API are picked.

use std::net::{IpAddr, SocketAddr};

use crate::heartbeat::sockets::{ApiAddresses, Doubt, KubeletSearch, Owner, Socket};

const BALANCER: &str = "10.0.0.9:6443";
const SERVER: &str = "10.0.0.1:6443";
const SERVICE: &str = "10.96.0.1:443";
const AGENT_INODE: u32 = 7;

/// Root on a node with version 1 cgroups.
const ROOT: Owner = Owner {
    user: 0,
    cgroup: Some(1),
};
const KUBELET: Owner = Owner {
    user: 0,
    cgroup: Some(4000),
};

fn address(text: &str) -> SocketAddr {
    text.parse().unwrap()
}

fn socket(local: &str, peer: &str, owner: Owner) -> Socket {
    Socket {
        local: address(local),
        peer: address(peer),
        owner,
        inode: 1,
    }
}

fn listener(local: &str, owner: Owner) -> Socket {
    socket(local, "0.0.0.0:0", owner)
}

fn dialled(peer: &str, owner: Owner) -> Socket {
    socket("10.1.0.1:40000", peer, owner)
}

fn search() -> KubeletSearch {
    KubeletSearch {
        health_port: 10248,
        health_ip: Some([127, 0, 0, 1].into()),
        own_inodes: [AGENT_INODE].into(),
    }
}

/// The certificate lists the balancer's address.
fn pick(kubelet: Owner, named: Option<&str>, sockets: &[Socket]) -> Result<Vec<SocketAddr>, Doubt> {
    let listeners = ["[::1]:10248", "[::]:10250"].map(|local| listener(local, kubelet));
    let found = search().among(&listeners)?;
    let own = sockets.iter().filter(|it| found.includes(it));
    let api = ApiAddresses {
        named: named.map(|it| vec![address(it)]),
        known: [SERVICE, SERVER].map(address).into(),
        service: Some(address(SERVICE)),
        is_certified: |ip: IpAddr| ip == address(BALANCER).ip(),
    };
    found.api_peers(&own.map(|it| it.peer).collect::<Vec<_>>(), &api)
}

fn only(peer: &str) -> Result<Vec<SocketAddr>, Doubt> {
    Ok(vec![address(peer)])
}

#[test]
fn by_user_alone_only_a_known_or_certified_address_is_picked() {
    let agent = Socket {
        inode: AGENT_INODE,
        ..dialled(SERVER, ROOT)
    };
    let bystanders = [
        dialled("10.0.0.9:5432", ROOT),
        dialled("10.0.0.9:443", ROOT),
        dialled("192.0.2.1:6443", ROOT),
        dialled("127.0.0.1:35000", ROOT),
        dialled(SERVER, Owner { user: 1000, ..ROOT }),
        socket("10.1.0.1:10250", SERVER, ROOT),
        agent,
    ];
    assert_eq!(pick(ROOT, None, &bystanders), Err(Doubt::NoneKnown));
    for api in [BALANCER, SERVER] {
        let all = [
            &bystanders[..],
            &[dialled(api, ROOT), dialled(SERVICE, ROOT)],
        ]
        .concat();
        assert_eq!(pick(ROOT, None, &all), only(api));
    }
}

#[test]
fn by_user_alone_a_second_api_address_or_a_proxys_many_connections_are_ambiguous() {
    let two = [SERVER, BALANCER].map(|peer| dialled(peer, ROOT));
    assert!(matches!(
        pick(ROOT, None, &two),
        Err(Doubt::SeveralPeers(_))
    ));
    assert_eq!(pick(ROOT, Some(BALANCER), &two), only(BALANCER));
    let proxy = vec![dialled(SERVER, ROOT); 33];
    assert_eq!(pick(ROOT, None, &proxy), Err(Doubt::TooMany(33)));
}

#[test]
fn a_cgroup_of_its_own_finds_an_unknown_balancer_and_spares_other_processes() {
    let sockets = [
        dialled("192.0.2.1:443", KUBELET),
        dialled("127.0.0.1:35000", KUBELET),
        dialled("10.244.0.5:8080", KUBELET),
        dialled(
            SERVER,
            Owner {
                cgroup: Some(5000),
                ..KUBELET
            },
        ),
    ];
    assert_eq!(pick(KUBELET, None, &sockets), only("192.0.2.1:443"));
    assert_eq!(
        pick(KUBELET, Some(BALANCER), &sockets),
        Err(Doubt::NoneNamed)
    );
    let with_probe = [&sockets[..], &[dialled("10.244.0.6:443", KUBELET)]].concat();
    assert!(matches!(
        pick(KUBELET, None, &with_probe),
        Err(Doubt::SeveralPeers(_))
    ));
}

#[test]
fn a_cgroup_that_the_agent_is_in_too_tells_nothing() {
    let agent = Socket {
        inode: AGENT_INODE,
        ..listener("127.0.0.1:9847", KUBELET)
    };
    let found = search().among(&[listener("127.0.0.1:10248", KUBELET), agent]);
    let api = ApiAddresses {
        named: None,
        known: vec![],
        service: None,
        is_certified: |_| false,
    };
    let picked = found.unwrap().api_peers(&[address(BALANCER)], &api);
    assert_eq!(picked, Err(Doubt::NoneKnown));
}

#[test]
fn the_health_port_must_have_one_owner() {
    let doubt = |listeners: &[Socket]| search().among(listeners).unwrap_err();
    let elsewhere = listener("10.1.0.1:10248", ROOT);
    assert_eq!(doubt(&[elsewhere]), Doubt::NoListener(10248));
    let two = [
        listener("127.0.0.1:10248", ROOT),
        listener("[::1]:10248", KUBELET),
    ];
    assert_eq!(doubt(&two), Doubt::SeveralListeners(10248));
}
