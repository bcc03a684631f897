//! The checks that need no API server.

use std::fs::{self, File};
use std::io::{self, Write};
use std::net::SocketAddr;
use std::path::Path;

use holdfast_common::config::{ConfigFile, HeartbeatConfig};
use holdfast_common::doctor::Finding;
use holdfast_common::heartbeat::HEALTH_CHECK_TIMEOUT;
use holdfast_common::status::Status;

use super::request::REQUEST_TIMEOUT;
use crate::files;
use crate::plain_http::PlainHttp;

/// Gives the defaults in place of a broken file.
pub fn config(path: Option<&Path>) -> (ConfigFile, Finding) {
    let Some(path) = path else {
        let seen = "no file, so the defaults";
        return (ConfigFile::default(), Finding::pass("config", seen));
    };
    let name = path.display();
    let parse = |bytes: Vec<u8>| ConfigFile::parse(&bytes).map_err(|error| error.to_string());
    match files::content(path).and_then(parse) {
        Ok(file) => (file, Finding::pass("config", format!("{name} is valid"))),
        Err(why) => {
            let fix = "correct the file; the checks below use the defaults";
            let finding = Finding::fail("config", format!("{name}: {why}"), fix);
            (ConfigFile::default(), finding)
        }
    }
}

pub async fn agent(address: SocketAddr) -> (Option<Status>, Finding) {
    let fetch = async {
        let url = format!("http://{address}/status").parse()?;
        let body = PlainHttp::default().get(url, REQUEST_TIMEOUT).await?;
        anyhow::Ok(serde_json::from_slice::<Status>(&body)?)
    };
    let status = match fetch.await {
        Ok(status) => status,
        Err(error) => {
            let seen = format!("none answers at {address}: {error:#}");
            let advice = "start the agent, or run this in its pod with kubectl exec";
            return (None, Finding::warn("agent", seen, advice));
        }
    };
    let finding = match &status.store.error {
        None => Finding::pass("agent", &status.heartbeat.summary),
        Some(why) => Finding::fail(
            "agent",
            format!("it keeps its state in memory only: {why}"),
            "make its state directory writable, and let no second agent use it",
        ),
    };
    (Some(status), finding)
}

pub fn state_dir(directory: &Path) -> Finding {
    let name = directory.display();
    match try_writing(directory) {
        Ok(()) => Finding::pass("state", format!("{name} is writable")),
        Err(error) => Finding::fail(
            "state",
            format!("cannot write in {name}: {error}"),
            format!(
                "it must exist, have room, and be writable for user {}; in a pod, read the log of \
                 the init container state-dir, or set the chart's state.hostPath to \"\"",
                nix::unistd::geteuid()
            ),
        ),
    }
}

fn try_writing(directory: &Path) -> io::Result<()> {
    let path = directory.join(format!("doctor-{}", fastrand::u64(..)));
    let mut file = File::create_new(&path)?;
    fs::remove_file(path)?;
    file.write_all(&[0; 64 << 10])?;
    file.sync_all()
}

pub async fn kubelet(config: &HeartbeatConfig) -> Finding {
    let url = &config.kubelet_health_url.0;
    let client = PlainHttp::default();
    match client.get(url.clone(), HEALTH_CHECK_TIMEOUT).await {
        Ok(_) => Finding::pass("kubelet", format!("{url} is healthy")),
        Err(error) => Finding::fail(
            "kubelet",
            format!("{url}: {error:#}"),
            "the kubelet must run with a healthzPort other than 0, which \
             heartbeat.kubeletHealthUrl must name; the agent needs the host's network",
        ),
    }
}
