//! The status as one self-contained page, with no script.

mod document;
mod drain;
mod heartbeat;
mod outages;
#[cfg(test)]
mod tests;
mod timeline;
mod widgets;
