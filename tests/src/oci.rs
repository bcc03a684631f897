//! Packs one executable into an image archive, with no container engine.

use anyhow::Result;
use serde_json::{Value, json};
use tar::{Builder, Header};

use crate::digest::sha256;
use crate::programs::ARCH;

/// An OCI layout that `docker load` reads too. The same input gives the same bytes.
///
/// `name` ends in a tag. `settings` is the `config` object of the image's configuration.
pub fn archive(name: &str, path: &str, executable: &[u8], settings: Value) -> Result<Vec<u8>> {
    let layer = Blob::new("layer.v1.tar", tar(0o755, [(path, executable)])?);
    let config = json!({
        "architecture": ARCH,
        "os": "linux",
        "config": settings,
        "rootfs": { "type": "layers", "diff_ids": [layer.descriptor["digest"]] },
    });
    let config = Blob::new("config.v1+json", config.to_string().into());
    let manifest = json!({
        "schemaVersion": 2,
        "mediaType": "application/vnd.oci.image.manifest.v1+json",
        "config": config.descriptor,
        "layers": [layer.descriptor],
    });
    let mut manifest = Blob::new("manifest.v1+json", manifest.to_string().into());
    manifest.descriptor["annotations"] = json!({
        "io.containerd.image.name": name,
        "org.opencontainers.image.ref.name": name.rsplit(':').next(),
    });

    let index = json!({ "schemaVersion": 2, "manifests": [manifest.descriptor] }).to_string();
    let for_docker =
        json!([{ "Config": config.path, "RepoTags": [name], "Layers": [layer.path] }]).to_string();
    let lists = [
        ("oci-layout", r#"{"imageLayoutVersion":"1.0.0"}"#.as_bytes()),
        ("index.json", index.as_bytes()),
        ("manifest.json", for_docker.as_bytes()),
    ];
    let blobs = [&manifest, &config, &layer].map(|blob| (blob.path.as_str(), &blob.bytes[..]));
    tar(0o644, lists.into_iter().chain(blobs))
}

struct Blob {
    path: String,
    descriptor: Value,
    bytes: Vec<u8>,
}

impl Blob {
    fn new(kind: &str, bytes: Vec<u8>) -> Self {
        let hash = sha256(&bytes);
        Self {
            path: format!("blobs/sha256/{hash}"),
            descriptor: json!({
                "mediaType": format!("application/vnd.oci.image.{kind}"),
                "digest": format!("sha256:{hash}"),
                "size": bytes.len(),
            }),
            bytes,
        }
    }
}

fn tar<'a>(mode: u32, files: impl IntoIterator<Item = (&'a str, &'a [u8])>) -> Result<Vec<u8>> {
    let mut archive = Builder::new(Vec::new());
    for (path, content) in files {
        let mut header = Header::new_ustar();
        header.set_size(content.len() as u64);
        header.set_mode(mode);
        header.set_uid(0);
        header.set_gid(0);
        archive.append_data(&mut header, path, content)?;
    }
    Ok(archive.into_inner()?)
}
