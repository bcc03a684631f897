//! A CSI node plugin, so that real kubelets mount and unmount the volumes of real pods.
//!
//! A disk is a directory. The attacher and the cloud are the stand-ins of [`crate::drain`].

pub mod bench;
mod cluster;
mod disks;
mod grpc;
mod messages;
mod plugin;
mod timeline;
mod writers;

pub use self::cluster::DiskCluster;
pub use self::disks::{Call, Disks, Step, Violation};
pub use self::timeline::Milestone;
pub use self::writers::Writers;
