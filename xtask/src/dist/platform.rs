//! Platforms, which image indexes and krew both name as Go does.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Os {
    Linux,
    Darwin,
    Windows,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Arch {
    Amd64,
    Arm64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Platform {
    pub os: Os,
    pub arch: Arch,
}

impl Os {
    pub fn name(self) -> &'static str {
        match self {
            Self::Linux => "linux",
            Self::Darwin => "darwin",
            Self::Windows => "windows",
        }
    }

    pub fn binary_name(self) -> &'static str {
        match self {
            Self::Linux | Self::Darwin => "holdfast",
            Self::Windows => "holdfast.exe",
        }
    }
}

impl Arch {
    pub fn name(self) -> &'static str {
        match self {
            Self::Amd64 => "amd64",
            Self::Arm64 => "arm64",
        }
    }

    /// As Rust and gcc call it.
    pub fn cpu(self) -> &'static str {
        match self {
            Self::Amd64 => "x86_64",
            Self::Arm64 => "aarch64",
        }
    }
}

impl Platform {
    /// What a whole release has.
    pub const USUAL: [Self; 5] = [
        Self::new(Os::Linux, Arch::Amd64),
        Self::new(Os::Linux, Arch::Arm64),
        Self::new(Os::Darwin, Arch::Amd64),
        Self::new(Os::Darwin, Arch::Arm64),
        Self::new(Os::Windows, Arch::Amd64),
    ];

    pub const fn new(os: Os, arch: Arch) -> Self {
        Self { os, arch }
    }
}

impl fmt::Display for Platform {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}-{}", self.os.name(), self.arch.name())
    }
}
