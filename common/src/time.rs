//! Points on the boot clock, and durations as people write them.

use std::borrow::Cow;
use std::fmt;
use std::ops::{Add, AddAssign, Sub};
use std::str::FromStr;
use std::time::Duration;

use jiff::fmt::friendly::{Spacing, SpanParser, SpanPrinter};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// A point on the boot clock, which never steps and counts suspend.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(transparent)]
pub struct Uptime {
    micros: u64,
}

impl Uptime {
    pub const ZERO: Self = Self { micros: 0 };

    /// The time since `earlier`, or zero if that is still to come.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_micros(self.micros.saturating_sub(earlier.micros))
    }
}

fn whole_micros(duration: Duration) -> u64 {
    u64::try_from(duration.as_micros()).unwrap_or(u64::MAX)
}

impl Add<Duration> for Uptime {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self {
            micros: self.micros.saturating_add(whole_micros(duration)),
        }
    }
}

impl AddAssign<Duration> for Uptime {
    fn add_assign(&mut self, duration: Duration) {
        *self = *self + duration;
    }
}

/// Stops at the boot.
impl Sub<Duration> for Uptime {
    type Output = Self;

    fn sub(self, duration: Duration) -> Self {
        Self {
            micros: self.micros.saturating_sub(whole_micros(duration)),
        }
    }
}

/// Names one boot of one machine. An [`Uptime`] means something only beside its boot id.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct BootId(pub String);

/// Both clocks, read together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Now {
    pub uptime: Uptime,
    pub wall: jiff::Timestamp,
}

/// A duration that reads and prints as `500ms`, `90s` or `1h 30m`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Span(pub Duration);

impl Span {
    /// Longer than any use, and short enough that no sum or product overflows.
    const MAX: Self = Self::from_secs(8760 * 3600);

    pub const fn from_secs(seconds: u64) -> Self {
        Self(Duration::from_secs(seconds))
    }

    /// Rounds a measured duration for display: to milliseconds, tenths or seconds by its size.
    pub fn rounded(duration: Duration) -> Self {
        let step = match duration.as_secs() {
            0 => 1,
            1..60 => 100,
            _ => 1000,
        };
        let millis = whole_micros(duration) / 1000;
        Self(Duration::from_millis((millis + step / 2) / step * step))
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if (1..60).contains(&self.0.as_secs()) {
            return f.pad(&format!("{}s", whole_micros(self.0) as f64 / 1e6));
        }
        f.pad(
            &SpanPrinter::new()
                .spacing(Spacing::None)
                .unsigned_duration_to_string(&self.0),
        )
    }
}

#[derive(Debug, thiserror::Error)]
#[error(
    "{0:?} is not a duration: write a number and a unit, such as 500ms, 45s, 2m or 1h30m, up to 8760h"
)]
pub struct BadSpan(String);

impl FromStr for Span {
    type Err = BadSpan;

    fn from_str(text: &str) -> Result<Self, BadSpan> {
        let parsed = SpanParser::new().parse_unsigned_duration(text.trim());
        parsed
            .ok()
            .map(Self)
            .filter(|span| *span <= Self::MAX)
            .ok_or_else(|| BadSpan(text.into()))
    }
}

impl Serialize for Span {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Span {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?
            .parse()
            .map_err(de::Error::custom)
    }
}

impl JsonSchema for Span {
    fn schema_name() -> Cow<'static, str> {
        "duration".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": "string", "pattern": "^([0-9]+(\\.[0-9]+)? ?[a-zµ]+,? ?)+$" })
    }
}

/// A measured duration in a report: a JSON number, to the millisecond.
#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Seconds(pub f64);

impl From<Duration> for Seconds {
    fn from(duration: Duration) -> Self {
        Self((whole_micros(duration) / 1000) as f64 / 1e3)
    }
}

impl fmt::Display for Seconds {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let size = Span::rounded(Duration::try_from_secs_f64(self.0.abs()).unwrap_or_default());
        f.pad(&format!("{}{size}", if self.0 < 0.0 { "-" } else { "" }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spans_print_as_they_are_written() {
        for text in ["0s", "500ms", "5.5s", "43s", "2m", "1m30s", "2h"] {
            assert_eq!(text.parse::<Span>().unwrap().to_string(), text);
        }
    }

    #[test]
    fn a_span_needs_a_unit_and_a_sane_size() {
        for text in ["", "50", "-5s", "soon", "1M", "9000h"] {
            assert!(text.parse::<Span>().is_err(), "{text}");
        }
    }

    #[test]
    fn measured_durations_are_rounded_by_size() {
        let shown = |micros| Span::rounded(Duration::from_micros(micros)).to_string();
        assert_eq!(
            [shown(12_345), shown(5_549_000), shown(61_700_000)],
            ["12ms", "5.5s", "1m2s"]
        );
    }
}
