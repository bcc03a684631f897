//! Packs an executable into an image archive, with no container engine.

use anyhow::Result;
use serde_json::{Value, json};
use tar::{Builder, Header};

use crate::digest::sha256;
use crate::programs::ARCH;

const CAP_NET_ADMIN: u32 = 12;

/// An OCI layout that `docker load` reads too. The same input gives the same bytes.
///
/// `name` ends in a tag. `settings` is the `config` object of the image's configuration.
pub fn archive(name: &str, path: &str, executable: &[u8], settings: Value) -> Result<Vec<u8>> {
    of_layer(name, tar(0o755, [(path, executable)], None)?, settings)
}

/// As [`archive`], with what `setcap cap_net_admin=p` gives the executable.
pub fn archive_with_net_admin(
    name: &str,
    path: &str,
    executable: &[u8],
    settings: Value,
) -> Result<Vec<u8>> {
    of_layer(name, layer_with_net_admin(path, executable)?, settings)
}

/// An OCI layout of one image index: for each architecture and its executable, the image of
/// [`archive_with_net_admin`].
pub fn index_with_net_admin(
    name: &str,
    path: &str,
    executables: &[(&str, &[u8])],
    settings: Value,
) -> Result<Vec<u8>> {
    let (mut manifests, mut blobs) = (Vec::new(), Vec::new());
    for (architecture, executable) in executables {
        let layer = layer_with_net_admin(path, executable)?;
        let [mut manifest, config, layer] = image(architecture, layer, &settings);
        manifest.descriptor["platform"] = json!({ "architecture": architecture, "os": "linux" });
        manifests.push(manifest.descriptor.clone());
        blobs.extend([manifest, config, layer]);
    }
    let index = json!({
        "schemaVersion": 2,
        "mediaType": "application/vnd.oci.image.index.v1+json",
        "manifests": manifests,
    });
    let index = Blob::new("index.v1+json", index.to_string().into());
    layout(name, index, &blobs, None)
}

fn layer_with_net_admin(path: &str, executable: &[u8]) -> Result<Vec<u8>> {
    // `struct vfs_cap_data` of revision 2. The effective bit would make a start without it fail.
    let capability = [0x0200_0000, 1 << CAP_NET_ADMIN, 0, 0, 0].map(u32::to_le_bytes);
    tar(0o755, [(path, executable)], Some(capability.as_flattened()))
}

fn of_layer(name: &str, layer: Vec<u8>, settings: Value) -> Result<Vec<u8>> {
    let [manifest, config, layer] = image(ARCH, layer, &settings);
    let for_docker =
        json!([{ "Config": config.path, "RepoTags": [name], "Layers": [layer.path] }]).to_string();
    layout(name, manifest, &[config, layer], Some(&for_docker))
}

/// The manifest, the configuration and the layer.
fn image(architecture: &str, layer: Vec<u8>, settings: &Value) -> [Blob; 3] {
    let layer = Blob::new("layer.v1.tar", layer);
    let config = json!({
        "architecture": architecture,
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
    let manifest = Blob::new("manifest.v1+json", manifest.to_string().into());
    [manifest, config, layer]
}

/// `top` is the manifest or index that gets the name, and `rest` is all that it leads to.
fn layout(name: &str, mut top: Blob, rest: &[Blob], for_docker: Option<&str>) -> Result<Vec<u8>> {
    top.descriptor["annotations"] = json!({
        "io.containerd.image.name": name,
        "org.opencontainers.image.ref.name": name.rsplit(':').next(),
    });
    let index = json!({ "schemaVersion": 2, "manifests": [top.descriptor] }).to_string();
    let mut files = vec![
        ("oci-layout", r#"{"imageLayoutVersion":"1.0.0"}"#.as_bytes()),
        ("index.json", index.as_bytes()),
    ];
    files.extend(for_docker.map(|list| ("manifest.json", list.as_bytes())));
    let blobs = [&top].into_iter().chain(rest);
    files.extend(blobs.map(|blob| (blob.path.as_str(), &blob.bytes[..])));
    tar(0o644, files, None)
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

fn tar<'a>(
    mode: u32,
    files: impl IntoIterator<Item = (&'a str, &'a [u8])>,
    capability: Option<&[u8]>,
) -> Result<Vec<u8>> {
    let mut archive = Builder::new(Vec::new());
    for (path, content) in files {
        archive
            .append_pax_extensions(capability.map(|it| ("SCHILY.xattr.security.capability", it)))?;
        let mut header = Header::new_ustar();
        header.set_size(content.len() as u64);
        header.set_mode(mode);
        header.set_uid(0);
        header.set_gid(0);
        archive.append_data(&mut header, path, content)?;
    }
    Ok(archive.into_inner()?)
}
