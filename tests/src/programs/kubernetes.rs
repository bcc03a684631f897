//! The versions of Kubernetes that the lab runs.

use std::env;
use std::str::FromStr;

use anyhow::{Context, Result, bail};

/// Selects the Kubernetes version, as `1.30`, `1.33` or `1.34`.
pub const KUBERNETES_VARIABLE: &str = "HOLDFAST_LAB_KUBERNETES";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct KubernetesVersion {
    minor: u32,
    full: &'static str,
}

impl KubernetesVersion {
    const NEWEST: Self = Self::new(34, Kubernetes::V1_34.version());
    const ALL: [Self; 3] = [
        Self::new(30, "1.30.3"),
        Self::new(33, Kubernetes::V1_33.version()),
        Self::NEWEST,
    ];

    const fn new(minor: u32, full: &'static str) -> Self {
        Self { minor, full }
    }

    pub fn selected() -> Result<Self> {
        match env::var(KUBERNETES_VARIABLE) {
            Ok(version) => version.parse().context(KUBERNETES_VARIABLE),
            Err(_) => Ok(Self::NEWEST),
        }
    }

    /// 34 for Kubernetes 1.34.
    pub fn minor(self) -> u32 {
        self.minor
    }

    /// With the patch number.
    pub fn version(self) -> &'static str {
        self.full
    }
}

impl FromStr for KubernetesVersion {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        (Self::ALL.into_iter())
            .find(|it| text == it.full || text == format!("1.{}", it.minor))
            .with_context(|| format!("the lab runs Kubernetes 1.30, 1.33 or 1.34, not {text:?}"))
    }
}

/// The older form of [`KubernetesVersion`]. It has no 1.30.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Kubernetes {
    V1_33,
    #[default]
    V1_34,
}

impl Kubernetes {
    pub fn selected() -> Result<Self> {
        KubernetesVersion::selected()?.version().parse()
    }

    pub const fn version(self) -> &'static str {
        match self {
            Self::V1_33 => "1.33.4",
            Self::V1_34 => "1.34.3",
        }
    }
}

impl FromStr for Kubernetes {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.parse::<KubernetesVersion>()?.minor {
            33 => Ok(Self::V1_33),
            34 => Ok(Self::V1_34),
            _ => bail!("`Kubernetes` has no variant for {text}: use `KubernetesVersion`"),
        }
    }
}
