//! One connection to an API server. It never redials and sets no deadline: its owner decides both.

mod dialer;
mod executor;
mod handle;
mod http1;
mod http2;
mod target;
#[cfg(test)]
mod tests;

pub(crate) use self::dialer::Dialer;
pub(crate) use self::handle::Connection;
