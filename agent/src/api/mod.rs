//! Talking to API servers: credentials, connections, and replies.

mod connection;
mod connections;
mod credentials;
pub(crate) mod list;
mod name;
mod operator;
pub(crate) mod reply;
mod route;
mod tls;
pub(crate) mod watch;

pub(crate) use self::connection::{Connection, Dialer};
pub use self::connections::Connections;
pub use self::credentials::{CredentialSource, Credentials};
pub(crate) use self::name::node_name;
pub use self::name::object_name;
pub use self::operator::ClusterChoice;
pub use self::reply::{Refusal, WatchEvents, describe, read_body, successful};
pub use self::route::{Route, routed_client};
