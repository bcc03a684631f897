//! The node's clocks.

use std::io;
use std::time::Duration;

use holdfast_common::time::{BootId, Now, Uptime};

#[cfg(target_os = "linux")]
pub fn uptime() -> Uptime {
    use nix::time::{ClockId, clock_gettime};
    let since_boot = clock_gettime(ClockId::CLOCK_BOOTTIME).expect("Linux has a boot clock");
    Uptime::ZERO + Duration::from(since_boot)
}

/// The operator's commands store no time, so any origin will do.
#[cfg(not(target_os = "linux"))]
pub fn uptime() -> Uptime {
    use std::{sync::LazyLock, time::Instant};
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    Uptime::ZERO + START.elapsed()
}

pub fn now() -> Now {
    Now {
        uptime: uptime(),
        wall: jiff::Timestamp::now(),
    }
}

pub fn boot_id() -> io::Result<BootId> {
    Ok(BootId(
        std::fs::read_to_string("/proc/sys/kernel/random/boot_id")?
            .trim()
            .to_owned(),
    ))
}

/// Sleeps until `wake`, or for ever without one.
pub async fn sleep_until(wake: Option<Uptime>) {
    // Tokio's timers stand still in suspend, so look at the boot clock now and then.
    const MAX_SLEEP: Duration = Duration::from_secs(6);
    let Some(wake) = wake else {
        return std::future::pending().await;
    };
    while uptime() < wake {
        tokio::time::sleep(wake.since(uptime()).min(MAX_SLEEP)).await;
    }
}
