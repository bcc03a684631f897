//! What a cloud and its attacher are like, and the five that are measured.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use super::Operation;
use crate::{millis, secs};

#[derive(Clone, Debug, PartialEq)]
pub struct CloudConfig {
    /// The name of the CSI driver. The model does not read it.
    pub driver: String,
    /// The mean time of an attach, once its turn has come.
    pub attach_takes: Duration,
    pub detach_takes: Duration,
    /// Each operation is up to this share of the mean shorter or longer. From 0 to 1.
    pub noise: f64,
    /// The cloud accepts this many operations at once, and refuses the rest as throttled.
    pub quota: usize,
    /// One call in this many is refused as throttled, whatever the load.
    pub refuses_one_in: Option<u32>,
    pub queueing: Queueing,
    /// The attacher's `--worker-threads`. Attach and detach share them.
    pub workers: usize,
    /// The attacher's `--timeout`.
    pub timeout: Duration,
}

/// What an accepted operation waits for. The wait is inside the call, and shows as no error.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Queueing {
    None,
    /// A token. Attach and detach have a bucket each, which all machines share.
    Buckets(Bucket),
    /// The next update of its machine. That starts `wait` after the machine is free, takes a token
    /// from the machine's own bucket, and carries out all that is queued by then.
    Batches {
        wait: Duration,
        bucket: Bucket,
    },
    /// The operations before it on its machine.
    Serial,
}

/// A token bucket. It starts full.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bucket {
    pub size: u32,
    /// It gains one token in this time.
    pub refill: Duration,
}

impl CloudConfig {
    /// A name that no real driver has.
    pub const UNKNOWN_DRIVER: &str = "disk.csi.example.com";

    /// Gives attach and detach the same mean time.
    pub fn taking(self, call: Duration) -> Self {
        Self {
            attach_takes: call,
            detach_takes: call,
            ..self
        }
    }

    pub fn takes(&self, operation: Operation) -> Duration {
        match operation {
            Operation::Attach => self.attach_takes,
            Operation::Detach => self.detach_takes,
        }
    }
}

/// A cloud that takes no time and has no limit, behind an attacher with its default flags.
impl Default for CloudConfig {
    fn default() -> Self {
        Self {
            driver: Self::UNKNOWN_DRIVER.into(),
            attach_takes: Duration::ZERO,
            detach_takes: Duration::ZERO,
            noise: 0.0,
            quota: usize::MAX,
            refuses_one_in: None,
            queueing: Queueing::None,
            workers: 10,
            timeout: secs(15),
        }
    }
}

/// All but the first are shaped after a real cloud, on shortened times. Their attachers have the
/// flags of the driver's own manifest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Preset {
    /// Refuses calls over a quota.
    Quota,
    /// AWS EBS, in an account that nobody else uses.
    Roomy,
    /// Azure Disk.
    Batching,
    /// GCE Persistent Disk.
    Serial,
    /// AWS EBS, in an account where others use nearly all tokens.
    Crowded,
}

impl Preset {
    pub const ALL: [Self; 5] = [
        Self::Quota,
        Self::Roomy,
        Self::Batching,
        Self::Serial,
        Self::Crowded,
    ];

    pub fn config(self) -> CloudConfig {
        let bucket = |size, refill| Bucket { size, refill };
        let uneven = CloudConfig {
            noise: 0.2,
            ..CloudConfig::default()
        };
        match self {
            Self::Quota => CloudConfig {
                quota: 5,
                ..uneven.taking(secs(2))
            },
            Self::Roomy => CloudConfig {
                driver: "ebs.csi.aws.com".into(),
                queueing: Queueing::Buckets(bucket(50, millis(200))),
                workers: 100,
                timeout: secs(60),
                ..uneven.taking(secs(3))
            },
            Self::Batching => CloudConfig {
                driver: "disk.csi.azure.com".into(),
                queueing: Queueing::Batches {
                    wait: secs(1),
                    bucket: bucket(12, secs(5)),
                },
                workers: 500,
                timeout: secs(600),
                ..uneven.taking(secs(4))
            },
            Self::Serial => CloudConfig {
                driver: "pd.csi.storage.gke.io".into(),
                queueing: Queueing::Serial,
                timeout: secs(250),
                ..uneven.taking(millis(1500))
            },
            Self::Crowded => CloudConfig {
                queueing: Queueing::Buckets(bucket(1, millis(2500))),
                ..Self::Roomy.config()
            },
        }
    }
}

impl fmt::Display for Preset {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}"))
    }
}

impl FromStr for Preset {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        (Self::ALL.into_iter())
            .find(|preset| preset.to_string().eq_ignore_ascii_case(name))
            .ok_or_else(|| format!("the clouds are {:?}", Self::ALL))
    }
}
