//! Compares the grace period that the agent works with to the controller manager's own.

use std::net::SocketAddr;
use std::time::Duration;

use super::Finding;
use crate::config::Config;
use crate::heartbeat::{Cluster, Event, Heartbeat};
use crate::status::GraceSource;
use crate::time::{BootId, Now, Span, Uptime};

const GRACE_FLAG: &str = "--node-monitor-grace-period";
const CHECK: &str = "grace period";

/// The flag's last value, however the words are split. `None` if it is absent or unreadable.
fn grace_in_command_line(line: &str) -> Option<Span> {
    let (_, rest) = line.rsplit_once(GRACE_FLAG)?;
    let mut words = rest.split(['=', ' ', '\n', '"', '\'']);
    words.find(|word| !word.is_empty())?.parse().ok()
}

/// Asks a heartbeat, so that the answer cannot differ from a running agent's.
fn grace_in_force(config: &Config, cluster: Cluster) -> (Span, GraceSource) {
    let now = Now {
        uptime: Uptime::ZERO,
        wall: jiff::Timestamp::UNIX_EPOCH,
    };
    let nowhere = SocketAddr::from(([0, 0, 0, 0], 0)).into();
    let mut heartbeat = Heartbeat::new(config, nowhere, BootId::default(), 0, now.uptime);
    let _ = heartbeat.handle(now, Event::Surveyed(cluster));
    let timing = heartbeat.status(now).timing;
    let grace = Duration::from_secs_f64(timing.grace_period_seconds.0);
    (Span(grace), timing.grace_period_source)
}

/// `command_lines` has one for each controller manager that can be seen.
pub fn judge_grace(config: &Config, cluster: Cluster, command_lines: &[String]) -> Finding {
    let (assumed, source) = grace_in_force(config, cluster);
    let (default, _) = grace_in_force(&Config::default(), cluster);
    let seen = format!("{assumed}, {source}");
    let theirs = command_lines.iter().map(|line| {
        grace_in_command_line(line).or((!line.contains(GRACE_FLAG)).then_some(default))
    });
    // Any of them may become the leader. One that is unreadable sorts first, and leaves it unknown.
    match theirs.min().flatten() {
        Some(actual) if actual == assumed => {
            Finding::pass(CHECK, format!("{seen}; the controller manager agrees"))
        }
        Some(actual) => {
            let seen = format!("{seen}, but the controller manager has {actual}");
            let fix = format!("set heartbeat.gracePeriod to {actual}");
            if actual < assumed {
                Finding::fail(CHECK, seen, fix)
            } else {
                Finding::warn(CHECK, seen, fix)
            }
        }
        None if source == GraceSource::Configured => Finding::pass(CHECK, seen),
        None => Finding::warn(
            CHECK,
            format!("{seen}; the controller manager's flags cannot be seen"),
            format!("look up its {GRACE_FLAG}, and set heartbeat.gracePeriod to that"),
        ),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::doctor::Verdict;

    fn verdict(command_lines: &[&str]) -> Verdict {
        let lines: Vec<_> = command_lines.iter().map(|line| line.to_string()).collect();
        let cluster = Cluster {
            nodes: Some(3),
            minor_version: Some(34),
        };
        judge_grace(&Config::default(), cluster, &lines).verdict
    }

    #[test]
    fn the_shortest_grace_period_of_any_controller_manager_counts() {
        let set_to = |time| format!("set heartbeat.gracePeriod to {time}");
        assert_eq!(verdict(&["kcm --v=2"]), Verdict::Pass);
        assert_eq!(
            verdict(&["kcm", "kcm --node-monitor-grace-period=20s --v=2"]),
            Verdict::Fail(set_to("20s"))
        );
        assert_eq!(
            verdict(&["kcm --node-monitor-grace-period 2m0s"]),
            Verdict::Warn(set_to("2m"))
        );
    }

    #[test]
    fn what_cannot_be_read_is_not_called_fine() {
        for lines in [
            &[][..],
            &["kcm", "kcm --node-monitor-grace-period=$(GRACE)"],
        ] {
            assert!(matches!(verdict(lines), Verdict::Warn(advice) if advice.contains("look up")));
        }
    }
}
