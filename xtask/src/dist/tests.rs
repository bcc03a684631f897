//! The packing, on stand-ins for the binaries: an executable's header, and no code.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use holdfast_tests::command::run;
use holdfast_tests::deploy::IMAGE_NAME;
use holdfast_tests::digest::sha256;
use holdfast_tests::programs::Program;
use serde_json::{Value, json};
use tempfile::{TempDir, tempdir};

use super::pack::{self, VERSION};
use super::{binary, chart, repository, web_address};

const URL: &str = "https://downloads.example/holdfast";
const REPOSITORY: &str = "registry.example:5000/team/holdfast";
const PLATFORMS: [&str; 5] = [
    "linux-amd64",
    "linux-arm64",
    "darwin-amd64",
    "darwin-arm64",
    "windows-amd64",
];

/// Zeros, but for these bytes at these offsets.
fn header(fields: &[(usize, &[u8])]) -> Vec<u8> {
    let mut bytes = vec![0; 512];
    for (offset, field) in fields {
        bytes[*offset..][..field.len()].copy_from_slice(field);
    }
    bytes
}

/// With one segment.
fn elf(machine: u8, segment_type: u8) -> Vec<u8> {
    header(&[
        (0, b"\x7fELF\x02\x01\x01"),
        (16, &[2, 0, machine]),
        (32, &[64]),
        (54, &[56, 0, 1]),
        (64, &[segment_type]),
    ])
}

fn stand_in(name: &str) -> Vec<u8> {
    let mach_o = |cpu| header(&[(0, b"\xcf\xfa\xed\xfe"), (4, &[cpu, 0, 0, 1]), (12, &[2])]);
    match name {
        "linux-amd64" => elf(62, 1),
        "linux-arm64" => elf(183, 1),
        "linux-riscv64" => elf(243, 1),
        "linux-dynamic" => elf(62, 3),
        "darwin-amd64" => mach_o(7),
        "darwin-arm64" => mach_o(12),
        "windows-amd64" => header(&[
            (0, b"MZ"),
            (60, &[64]),
            (64, b"PE\0\0\x64\x86"),
            (84, &[112]),
            (88, b"\x0b\x02"),
        ]),
        _ => b"#!/bin/sh\necho this is a script\n".into(),
    }
}

fn read_stand_ins(names: &[&str]) -> Result<Vec<binary::Binary>> {
    let directory = tempdir()?;
    let paths: Vec<_> = names
        .iter()
        .map(|name| directory.path().join(name))
        .collect();
    for (path, name) in paths.iter().zip(names) {
        fs::write(path, stand_in(name))?;
    }
    binary::read_all(&paths)
}

fn release_of(platforms: &[&str]) -> Result<TempDir> {
    let directory = tempdir()?;
    let files = pack::files(&read_stand_ins(platforms)?, REPOSITORY, Some(URL))?;
    pack::replace(directory.path(), &files)?;
    Ok(directory)
}

fn unpacked(archive: &Path) -> Result<TempDir> {
    let directory = tempdir()?;
    if archive.extension().is_some_and(|it| it == "zip") {
        zip::ZipArchive::new(File::open(archive)?)?.extract(&directory)?;
    } else {
        run(Command::new("tar")
            .arg("-xf")
            .arg(archive)
            .current_dir(&directory))?;
    }
    Ok(directory)
}

fn listing(directory: &Path) -> Result<Vec<String>> {
    let names = run(Command::new("ls").arg(directory).env("LC_ALL", "C"))?;
    Ok(names.lines().map(String::from).collect())
}

/// The krew manifest's entries, by platform.
fn downloads(release: &Path) -> Result<BTreeMap<String, Value>> {
    let manifest: Value = serde_saphyr::from_slice(&fs::read(release.join("holdfast.yaml"))?)?;
    assert_eq!(manifest["spec"]["version"], format!("v{VERSION}"));
    let entries = manifest["spec"]["platforms"].as_array().unwrap().iter();
    let keyed = entries.map(|entry| {
        let label = |key| entry["selector"]["matchLabels"][key].as_str().unwrap();
        (format!("{}-{}", label("os"), label("arch")), entry.clone())
    });
    Ok(keyed.collect())
}

#[test]
fn krew_finds_each_platforms_own_binary() -> Result<()> {
    let release = release_of(&PLATFORMS)?;
    let downloads = downloads(release.path())?;
    assert_eq!(downloads.len(), PLATFORMS.len());
    for (platform, download) in downloads {
        let field = |key| download[key].as_str().unwrap();
        let name = field("uri").strip_prefix(&format!("{URL}/")).unwrap();
        let archive = release.path().join(name);
        assert_eq!(field("sha256"), sha256(&fs::read(&archive)?));

        let is_windows = platform.starts_with("windows");
        assert_eq!(name.ends_with(".zip"), is_windows);
        assert_eq!(field("bin").ends_with(".exe"), is_windows);
        let content = unpacked(&archive)?;
        assert_eq!(listing(content.path())?, ["LICENSE", field("bin")]);
        let binary = content.path().join(field("bin"));
        assert_eq!(fs::read(&binary)?, stand_in(&platform));
        assert_ne!(fs::metadata(binary)?.permissions().mode() & 0o100, 0);
    }
    Ok(())
}

#[test]
fn a_release_holds_and_lists_only_what_this_run_packed() -> Result<()> {
    let release = release_of(&PLATFORMS)?;
    let fewer = pack::files(&read_stand_ins(&PLATFORMS[..2])?, REPOSITORY, None)?;
    pack::replace(release.path(), &fewer)?;

    let downloads = downloads(release.path())?;
    assert_eq!(downloads.keys().collect::<Vec<_>>(), PLATFORMS[..2]);
    let arm64 = format!("holdfast-{VERSION}-linux-arm64.tar.gz");
    assert_eq!(downloads["linux-arm64"]["uri"], arm64);

    let mut sha256sum = Command::new("sha256sum");
    let checked = run(sha256sum
        .args(["--check", "--strict", "SHA256SUMS"])
        .current_dir(&release))?;
    let mut names: Vec<_> = checked
        .lines()
        .flat_map(|line| line.split(':').next())
        .collect();
    names.push("SHA256SUMS");
    names.sort();
    assert_eq!(names, listing(release.path())?);
    assert_eq!(names.len(), 6, "{names:?}");
    Ok(())
}

#[test]
fn the_index_has_an_image_with_the_capability_for_each_architecture() -> Result<()> {
    let release = release_of(&PLATFORMS)?;
    let layout = unpacked(&release.path().join(format!("holdfast-{VERSION}-image.tar")))?;
    let blob = |descriptor: &Value| {
        let digest = descriptor["digest"].as_str().unwrap();
        let bytes = fs::read(layout.path().join("blobs").join(digest.replace(':', "/"))).unwrap();
        assert_eq!(digest, format!("sha256:{}", sha256(&bytes)));
        assert_eq!(descriptor["size"], bytes.len());
        bytes
    };
    let json = |descriptor: &Value| serde_json::from_slice::<Value>(&blob(descriptor));

    let top: Value = serde_json::from_slice(&fs::read(layout.path().join("index.json"))?)?;
    let [top] = &top["manifests"].as_array().unwrap()[..] else {
        panic!("the layout names several images: {top}");
    };
    let name = &top["annotations"]["io.containerd.image.name"];
    assert_eq!(*name, format!("{REPOSITORY}:{VERSION}"));
    assert_eq!(top["mediaType"], "application/vnd.oci.image.index.v1+json");
    let index = json(top)?;
    let images = index["manifests"].as_array().unwrap();
    assert_eq!(images.len(), 2);

    for (image, arch) in images.iter().zip(["amd64", "arm64"]) {
        assert_eq!(
            image["platform"],
            json!({ "os": "linux", "architecture": arch })
        );
        let manifest = json(image)?;
        let config = json(&manifest["config"])?;
        assert_eq!(config["architecture"], arch);
        assert_eq!(config["config"]["Entrypoint"], json!(["/holdfast"]));

        let layer = blob(&manifest["layers"][0]);
        let mut layer = tar::Archive::new(&layer[..]);
        let mut file = layer.entries()?.next().unwrap()?;
        let attribute = file.pax_extensions()?.unwrap().next().unwrap()?;
        assert_eq!(attribute.key()?, "SCHILY.xattr.security.capability");
        // As `setcap cap_net_admin=p` writes it.
        assert_eq!(attribute.value_bytes()[..8], [0, 0, 0, 2, 0, 0x10, 0, 0]);
        assert_eq!(file.path()?, Path::new("holdfast"));
        let mut content = Vec::new();
        file.read_to_end(&mut content)?;
        assert_eq!(content, stand_in(&format!("linux-{arch}")));
    }
    Ok(())
}

#[test]
fn the_packaged_chart_pulls_the_releases_image() -> Result<()> {
    let release = release_of(&PLATFORMS)?;
    let chart = release.path().join(format!("holdfast-{VERSION}.tgz"));
    let manifests = run(Program::Helm
        .command()?
        .args(["template", "holdfast"])
        .arg(chart))?;
    assert!(manifests.contains(&format!("image: \"{REPOSITORY}:{VERSION}\"")));
    assert!(!manifests.contains(chart::LOCAL_REPOSITORY));
    assert_eq!(format!("{}:{VERSION}", chart::LOCAL_REPOSITORY), IMAGE_NAME);
    Ok(())
}

#[test]
fn the_same_binaries_in_any_order_give_the_same_image_and_archives() -> Result<()> {
    let mut reversed = PLATFORMS;
    reversed.reverse();
    let [first, second] = [release_of(&PLATFORMS)?, release_of(&reversed)?];
    for name in [&format!("holdfast-{VERSION}-image.tar"), "holdfast.yaml"] {
        let read = |release: &TempDir| fs::read(release.path().join(name));
        assert!(read(&first)? == read(&second)?, "{name} differs");
    }
    Ok(())
}

#[test]
fn a_binary_that_would_not_run_is_refused() {
    for (names, complaint) in [
        (&["script"][..], "script: it is not a 64-bit executable"),
        (&["linux-dynamic"], "it is linked dynamically"),
        (&["linux-riscv64"], "it is for Riscv64"),
        (&["darwin-arm64"; 2], "are both for darwin-arm64"),
    ] {
        let error = format!("{:#}", read_stand_ins(names).err().unwrap());
        assert!(error.contains(complaint), "{error}");
    }
    let error = binary::read_all(&[PathBuf::from("absent")]).err().unwrap();
    assert!(format!("{error:#}").starts_with("cannot pack absent: No such file"));
}

#[test]
fn addresses_are_checked() {
    assert_eq!(web_address(&format!("{URL}/")).unwrap(), URL);
    for bad in [
        "",
        "downloads.example",
        "https://",
        "https:///a",
        "https://a/b c",
        "https://a/?b",
    ] {
        assert!(web_address(bad).is_err(), "{bad}");
    }
    for good in [REPOSITORY, chart::LOCAL_REPOSITORY] {
        assert_eq!(repository(good).unwrap(), good);
    }
    for bad in [
        "holdfast",
        "a/holdfast:1",
        "a/Holdfast",
        "a//b",
        "a/b@sha256",
        "a/b\nc",
        "a:/b",
    ] {
        assert!(repository(bad).is_err(), "{bad}");
    }
}
