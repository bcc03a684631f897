//! Which proxy leads to a server, by the rules of kubectl and Go's `httpproxy`.

use std::env;
use std::net::IpAddr;

use anyhow::Context;
use http::Uri;
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use ipnet::IpNet;

/// `proxy_url` is the kubeconfig's, to which `NO_PROXY` does not apply.
pub(super) fn choose(server: &Uri, proxy_url: Option<&str>) -> anyhow::Result<Option<Intercept>> {
    let name = match server.scheme_str() {
        Some("http") => "HTTP_PROXY",
        _ => "HTTPS_PROXY",
    };
    let (source, url) = match (proxy_url, variable(name)) {
        (Some(url), _) => ("proxy-url", url.into()),
        (None, Some(url)) if !is_exempt(server, &variable("NO_PROXY").unwrap_or_default()) => {
            (name, url)
        }
        _ => return Ok(None),
    };
    let proxy = Matcher::builder().all(url).build().intercept(server);
    let is_known =
        |proxy: &Intercept| !matches!(proxy.uri().scheme_str(), Some("socks4" | "socks4a"));
    // The URL is not repeated, since it may hold a password.
    let proxy = proxy.filter(is_known).with_context(|| {
        format!("{source} must be a URL that starts with http://, https:// or socks5://")
    })?;
    Ok(Some(proxy))
}

fn variable(name: &str) -> Option<String> {
    let read = |name: &str| env::var(name).ok().filter(|value| !value.is_empty());
    read(name).or_else(|| read(&name.to_lowercase()))
}

/// hyper's own rules know no ports, no `*.`, and no exception for loopback.
fn is_exempt(server: &Uri, no_proxy: &str) -> bool {
    let bare = |host: &str| host.trim_matches(['[', ']']).to_lowercase();
    let host = bare(server.host().unwrap_or_default());
    let address = host.parse::<IpAddr>().ok();
    let default_port = if server.scheme_str() == Some("http") {
        80
    } else {
        443
    };
    let port = server.port_u16().unwrap_or(default_port);
    let covers = |entry: &str| {
        if let Ok(network) = entry.parse::<IpNet>() {
            return address.is_some_and(|it| network.contains(&it));
        }
        let name = match entry.rsplit_once(':') {
            Some((name, only)) if entry.parse::<IpAddr>().is_err() => {
                if only.parse() != Ok(port) {
                    return false;
                }
                bare(name)
            }
            _ => bare(entry),
        };
        if address.is_some() {
            return name.parse().ok() == address;
        }
        match name.strip_prefix("*.").or(name.strip_prefix('.')) {
            Some(domain) => host.ends_with(&format!(".{domain}")),
            None => host == name || host.ends_with(&format!(".{name}")),
        }
    };
    let mut entries = no_proxy
        .split(',')
        .map(str::trim)
        .filter(|it| !it.is_empty());
    host == "localhost"
        || address.is_some_and(|it| it.is_loopback())
        || entries.any(|entry| entry == "*" || covers(entry))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_proxy_is_read_as_go_reads_it() {
        for (server, no_proxy, exempt) in [
            ("https://localhost:6443", "", true),
            ("https://127.0.0.2", "", true),
            ("https://[::1]:6443", "", true),
            ("https://10.0.0.1", "", false),
            ("https://10.0.0.1", "*", true),
            ("https://10.0.0.1", "a.test, 10.0.0.0/8", true),
            ("https://10.0.0.1", "0.0.1", false),
            ("https://10.0.0.1", "10.0.0.1:443", true),
            ("https://10.0.0.1:6443", "10.0.0.1:443", false),
            ("https://[fd00::1]:6443", "fd00:0::1", true),
            ("https://[fd00::1]:6443", "[fd00::1]:6443", true),
            ("https://api.a.test", "A.test", true),
            ("https://api.a.test", "*.a.test", true),
            ("https://a.test", "a.test", true),
            ("https://a.test", ".a.test", false),
            ("https://data.test", "a.test,,", false),
        ] {
            let found = is_exempt(&server.parse().unwrap(), no_proxy);
            assert_eq!(found, exempt, "{server} with {no_proxy:?}");
        }
    }
}
