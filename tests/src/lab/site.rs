//! What all parts of one lab share: a directory, addresses, keys, and the list of what to end.

use std::fs;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU8, Ordering};

use anyhow::{Result, ensure};
use nix::sys::signal::Signal;
use tokio_rustls::TlsAcceptor;

use super::addresses::Addresses;
use super::link::Link;
use super::logs::Role;
use super::pki::{Authority, Ca, new_key};
use super::process::Process;
use super::sandbox;

const SERVER_NAMES: [&str; 5] = [
    "kubernetes",
    "kubernetes.default",
    "kubernetes.default.svc",
    "kubernetes.default.svc.cluster.local",
    "localhost",
];

pub struct Site {
    pub directory: PathBuf,
    pub addresses: Addresses,
    pub keys: KeyFiles,
    first_ca: Authority,
    second_ca: Authority,
    pub link_tls: TlsAcceptor,
    processes: Mutex<Vec<Process>>,
    links: Mutex<Vec<Link>>,
}

pub struct KeyFiles {
    /// Both CAs, so that the lab's own clients outlive a rotation.
    pub ca_bundle: PathBuf,
    pub admin: PathBuf,
    pub first_serving: PathBuf,
    pub second_serving: PathBuf,
    pub token_signing: PathBuf,
    pub token_checking: PathBuf,
}

impl Site {
    pub fn new() -> Result<Self> {
        static LABS: AtomicU8 = AtomicU8::new(0);
        ensure!(
            sandbox::is_inside(),
            "a lab can start only inside `lab::sandboxed`"
        );
        let addresses = Addresses {
            lab: LABS.fetch_add(1, Ordering::Relaxed),
        };
        let directory = Path::new(sandbox::ROOT).join(addresses.lab.to_string());

        let (first_ca, second_ca) = (
            Authority::new("first lab CA")?,
            Authority::new("second lab CA")?,
        );
        let ips = addresses.certified().map(|ip| ip.to_string());
        let names: Vec<_> = SERVER_NAMES
            .map(String::from)
            .into_iter()
            .chain(ips)
            .collect();
        let serving = first_ca.server(names.clone())?;
        let token_key = new_key()?;
        let save = |name: &str, pem: String| write(directory.join("keys").join(name), pem);
        let keys = KeyFiles {
            ca_bundle: save("ca.crt", first_ca.pem() + &second_ca.pem())?,
            admin: save(
                "admin.pem",
                first_ca.client("admin", "system:masters")?.pem(),
            )?,
            first_serving: save("first-serving.pem", serving.pem())?,
            second_serving: save("second-serving.pem", second_ca.server(names)?.pem())?,
            token_signing: save("token.key", token_key.serialize_pem())?,
            token_checking: save("token.pub", token_key.public_key_pem())?,
        };
        Ok(Self {
            directory,
            addresses,
            keys,
            first_ca,
            second_ca,
            link_tls: serving.acceptor()?,
            processes: Mutex::default(),
            links: Mutex::default(),
        })
    }

    pub fn authority(&self, ca: Ca) -> &Authority {
        match ca {
            Ca::First => &self.first_ca,
            Ca::Second => &self.second_ca,
        }
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> Result<PathBuf> {
        write(self.directory.join(name), content)
    }

    pub fn spawn(&self, role: Role, name: &str, command: Command) -> Result<Process> {
        fs::create_dir_all(role.directory())?;
        let log = role
            .directory()
            .join(format!("lab{}-{name}.log", self.addresses.lab));
        let process = Process::spawn(name, command, log)?;
        self.processes.lock().unwrap().push(process.clone());
        Ok(process)
    }

    pub fn link(&self, address: SocketAddr, targets: Vec<SocketAddr>) -> Result<Link> {
        let link = Link::open(address, targets, self.link_tls.clone())?;
        self.links.lock().unwrap().push(link.clone());
        Ok(link)
    }

    pub fn shut_down(&self) {
        self.processes
            .lock()
            .unwrap()
            .drain(..)
            .for_each(|process| process.signal(Signal::SIGKILL));
        self.links
            .lock()
            .unwrap()
            .drain(..)
            .for_each(|link| link.refuse());
    }
}

fn write(path: PathBuf, content: impl AsRef<[u8]>) -> Result<PathBuf> {
    if let Some(parent) = path.parent() {
        fs::create_dir_all(parent)?;
    }
    fs::write(&path, content)?;
    Ok(path)
}

/// `--name=path`, as Kubernetes' programs take it.
pub fn path_flag(name: &str, path: &Path) -> String {
    format!("--{name}={}", path.display())
}
