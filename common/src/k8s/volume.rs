//! Volumes that attach to a node, and their VolumeAttachments.

use std::fmt;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

/// A pod's volume that may need attaching. All other kinds never concern the drain.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Mount {
    Claim(String),
    /// The claim of a generic ephemeral volume. It ends with its pod, so it never reattaches.
    Ephemeral(String),
    /// A cloud disk named in the pod itself.
    Disk(Volume),
}

impl Mount {
    pub fn claim(&self) -> Option<&str> {
        match self {
            Self::Claim(name) | Self::Ephemeral(name) => Some(name),
            Self::Disk(_) => None,
        }
    }
}

/// A volume that a CSI driver attaches.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Volume {
    pub driver: String,
    pub handle: String,
    pub persistent_volume: Option<String>,
    /// ReadWriteMany or ReadOnlyMany: it can attach elsewhere while it is attached here.
    pub multi_attach: bool,
}

impl Volume {
    /// The name that Kubernetes gives to this volume's VolumeAttachment on `node`.
    pub fn attachment_name(&self, node: &str) -> String {
        let digest = Sha256::new()
            .chain_update(&self.handle)
            .chain_update(&self.driver)
            .chain_update(node)
            .finalize();
        let nibbles = digest.iter().flat_map(|byte| [byte >> 4, byte & 15]);
        "csi-"
            .chars()
            .chain(nibbles.filter_map(|n| char::from_digit(n.into(), 16)))
            .collect()
    }

    /// Two PersistentVolumes can name one disk.
    pub fn identity(&self) -> (&str, &str) {
        (&self.driver, &self.handle)
    }
}

impl fmt::Display for Volume {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.persistent_volume.as_ref().unwrap_or(&self.handle))
    }
}

/// A disk in the form of an in-tree plugin, which Kubernetes hands to a CSI driver.
#[derive(Clone, Copy, Debug)]
pub enum InTreeDisk<'a> {
    Aws {
        volume_id: &'a str,
    },
    Azure {
        disk_uri: &'a str,
    },
    Cinder {
        volume_id: &'a str,
    },
    /// `zones` is the PersistentVolume's zone label: one zone, or several joined by `__`.
    Gce {
        name: &'a str,
        zones: Option<&'a str>,
    },
    Portworx {
        volume_id: &'a str,
    },
    Vsphere {
        path: &'a str,
    },
}

impl From<InTreeDisk<'_>> for Volume {
    fn from(disk: InTreeDisk<'_>) -> Self {
        let (driver, handle) = match disk {
            InTreeDisk::Aws { volume_id } => {
                let bare = volume_id.trim_end_matches('/').rsplit('/').next();
                ("ebs.csi.aws.com", bare.unwrap_or(volume_id).to_owned())
            }
            InTreeDisk::Azure { disk_uri } => ("disk.csi.azure.com", disk_uri.into()),
            InTreeDisk::Cinder { volume_id } => ("cinder.csi.openstack.org", volume_id.into()),
            InTreeDisk::Gce { name, zones } => {
                let zones = zones
                    .filter(|zones| !zones.is_empty())
                    .unwrap_or("UNSPECIFIED");
                let place = match zones
                    .split_once("__")
                    .and_then(|(one, _)| one.rsplit_once('-'))
                {
                    Some((region, _)) => format!("regions/{region}"),
                    None => format!("zones/{zones}"),
                };
                (
                    "pd.csi.storage.gke.io",
                    format!("projects/UNSPECIFIED/{place}/disks/{name}"),
                )
            }
            InTreeDisk::Portworx { volume_id } => ("pxd.portworx.com", volume_id.into()),
            InTreeDisk::Vsphere { path } => ("csi.vsphere.vmware.com", path.into()),
        };
        Self {
            driver: driver.into(),
            handle,
            ..Self::default()
        }
    }
}

/// A VolumeAttachment.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Attachment {
    pub name: String,
    pub persistent_volume: Option<String>,
    pub attached: bool,
    /// Its deletion has been asked for, so the detach has begun.
    pub deleted: bool,
    pub attach_error: Option<VolumeError>,
    pub detach_error: Option<VolumeError>,
}

/// The cloud's last answer, as the CSI attacher recorded it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct VolumeError {
    pub time: Option<jiff::Timestamp>,
    pub message: String,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_attachment_is_named_after_the_hash_of_handle_driver_and_node() {
        let volume = Volume {
            handle: "a".into(),
            driver: "b".into(),
            ..Volume::default()
        };
        // The SHA-256 test vector for "abc".
        let digest = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";
        assert_eq!(volume.attachment_name("c"), format!("csi-{digest}"));
    }

    #[test]
    fn in_tree_disks_get_the_handles_of_their_csi_drivers() {
        let handle = |disk| Volume::from(disk).handle;
        let gce = |zones| handle(InTreeDisk::Gce { name: "d", zones });
        assert_eq!(
            handle(InTreeDisk::Aws {
                volume_id: "aws://eu-west-1a/vol-1"
            }),
            "vol-1"
        );
        assert_eq!(gce(None), "projects/UNSPECIFIED/zones/UNSPECIFIED/disks/d");
        assert_eq!(
            gce(Some("us-east1-b")),
            "projects/UNSPECIFIED/zones/us-east1-b/disks/d"
        );
        assert_eq!(
            gce(Some("us-east1-b__us-east1-c")),
            "projects/UNSPECIFIED/regions/us-east1/disks/d"
        );
    }
}
