//! Talking to API servers: credentials, connections, and replies.

mod connection;
mod connections;
mod credentials;
pub(crate) mod list;
mod operator;
pub(crate) mod reply;
mod route;
pub(crate) mod watch;

pub(crate) use self::connection::{Connection, Dialer};
pub use self::connections::Connections;
pub use self::credentials::{CredentialSource, Credentials};
pub use self::operator::ClusterChoice;
pub use self::reply::{Refusal, WatchEvents, describe, read_body, successful};
pub use self::route::{Route, routed_client};

/// Accepts a name that Kubernetes would, which is then safe in any path or selector.
pub fn object_name(text: &str) -> Result<String, String> {
    let is_label = |label: &str| {
        let allowed = label
            .bytes()
            .all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'));
        allowed && !label.is_empty() && !label.starts_with('-') && !label.ends_with('-')
    };
    if text.len() <= 253 && text.split('.').all(is_label) {
        Ok(text.into())
    } else {
        Err("a Kubernetes name has at most 253 lower-case letters, digits, dots and dashes".into())
    }
}
