//! The config file, as an operator checks it and as the agent follows it.

mod check;
#[cfg(target_os = "linux")]
mod settings;

pub use self::check::check;
#[cfg(target_os = "linux")]
pub use self::settings::Settings;
