//! The `api` section, and the addresses that the config can hold.

use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;

use http::Uri;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Auto, Conflict};
use crate::time::Span;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct ApiConfig {
    /// Use each address in the `kubernetes` EndpointSlice as a path.
    pub discover: bool,
    /// More ways to an API server, each as `host:port` or `https://host:port`. At most 16.
    #[serde(deserialize_with = "super::or_default")]
    pub endpoints: Vec<Endpoint>,
    /// The name to verify in the certificate of a server that is reached by a discovered or
    /// configured IP address.
    pub tls_server_name: String,
    /// The deadline for listing all objects of a kind. `auto` grows with the list.
    pub scan_timeout: Auto<Span>,
}

impl Default for ApiConfig {
    fn default() -> Self {
        Self {
            discover: true,
            endpoints: Vec::new(),
            tls_server_name: "kubernetes.default.svc".into(),
            scan_timeout: Auto::Auto,
        }
    }
}

impl ApiConfig {
    pub const MAX_ENDPOINTS: usize = 16;
    /// The older name of [`Self::MAX_ENDPOINTS`].
    pub const MOST_ENDPOINTS: usize = Self::MAX_ENDPOINTS;

    pub(super) fn check_count(key: &'static str, endpoints: &[Endpoint]) -> Result<(), Conflict> {
        let (count, most) = (endpoints.len(), Self::MAX_ENDPOINTS);
        if count > most {
            let advice = format!("{count} are too many: list at most {most}");
            return Err(Conflict { key, advice });
        }
        Ok(())
    }

    pub(super) fn check(&self) -> Result<(), Conflict> {
        Self::check_count("api.endpoints", &self.endpoints)?;
        let is_label = |label: &str| {
            !label.is_empty() && label.chars().all(|c| c.is_ascii_alphanumeric() || c == '-')
        };
        if !self.tls_server_name.split('.').all(is_label) {
            let advice = "write a host name, such as kubernetes.default.svc".into();
            return Err(Conflict {
                key: "api.tlsServerName",
                advice,
            });
        }
        if self.scan_timeout == Auto::Fixed(Span::default()) {
            let advice = "no scan ends in 0s: use a longer time, or auto".into();
            return Err(Conflict {
                key: "api.scanTimeout",
                advice,
            });
        }
        Ok(())
    }
}

/// An API server's host and port, reached over TLS.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
#[schemars(inline, description = "")]
pub struct Endpoint {
    host: Arc<str>,
    port: u16,
}

impl Endpoint {
    pub fn is_ip_address(&self) -> bool {
        self.socket_address().is_some()
    }

    /// `None` for a host name.
    pub fn socket_address(&self) -> Option<SocketAddr> {
        self.to_string().parse().ok()
    }
}

impl TryFrom<String> for Endpoint {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let read = |uri: Uri| {
            let bare = matches!(uri.path(), "" | "/") && uri.query().is_none();
            let port = usable_port(&uri, 443)
                .filter(|_| bare && matches!(uri.scheme_str(), None | Some("https")))?;
            Some(Self {
                host: uri.host()?.to_ascii_lowercase().into(),
                port,
            })
        };
        (text.trim().parse().ok().and_then(read)).ok_or_else(|| {
            format!("{text:?} is not an endpoint: write host:port or https://host:port")
        })
    }
}

/// `Uri` reads a port that is out of range as no port, and lets a user name through.
fn usable_port(uri: &Uri, default: u16) -> Option<u16> {
    let host = uri.host().filter(|host| !host.is_empty())?;
    match uri.authority()?.as_str().strip_prefix(host)? {
        "" => Some(default),
        _ => uri.port_u16().filter(|port| *port != 0),
    }
}

impl From<SocketAddr> for Endpoint {
    fn from(address: SocketAddr) -> Self {
        let host = if address.is_ipv6() {
            format!("[{}]", address.ip())
        } else {
            address.ip().to_string()
        };
        Self {
            host: host.into(),
            port: address.port(),
        }
    }
}

impl From<Endpoint> for String {
    fn from(endpoint: Endpoint) -> Self {
        endpoint.to_string()
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}

/// An `http://` URL. The kubelet's health port speaks no TLS.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
#[schemars(inline, description = "")]
pub struct PlainHttpUrl(pub Uri);

impl TryFrom<String> for PlainHttpUrl {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let usable = |uri: &Uri| uri.scheme_str() == Some("http") && usable_port(uri, 80).is_some();
        (text.trim().parse().ok().filter(usable).map(Self)).ok_or_else(|| {
            format!(
                "{text:?} is not an http:// URL: write one such as http://127.0.0.1:10248/healthz"
            )
        })
    }
}

impl From<PlainHttpUrl> for String {
    fn from(url: PlainHttpUrl) -> Self {
        url.0.to_string()
    }
}
