//! A built `holdfast`. Its platform is read from its header, so it cannot be packed as another's.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use object::read::elf::ProgramHeader;
use object::{Architecture, File, Object, elf};

use super::platform::{Arch, Os, Platform};

pub struct Binary {
    pub platform: Platform,
    pub bytes: Vec<u8>,
}

impl Binary {
    pub fn read(path: &Path) -> Result<Self> {
        let read = || {
            let bytes = fs::read(path)?;
            let platform = platform_of(&bytes)?;
            anyhow::Ok(Self { platform, bytes })
        };
        read().with_context(|| format!("cannot pack {}", path.display()))
    }
}

/// Refuses two for one platform.
pub fn read_all(paths: &[PathBuf]) -> Result<Vec<Binary>> {
    let (mut binaries, mut seen) = (Vec::new(), BTreeMap::new());
    for path in paths {
        let binary = Binary::read(path)?;
        if let Some(other) = seen.insert(binary.platform, path.display()) {
            bail!(
                "{other} and {} are both for {}",
                path.display(),
                binary.platform
            );
        }
        binaries.push(binary);
    }
    Ok(binaries)
}

fn platform_of(bytes: &[u8]) -> Result<Platform> {
    const UNKNOWN: &str = "it is not a 64-bit executable for Linux, macOS or Windows";
    let file = File::parse(bytes).context(UNKNOWN)?;
    let os = match &file {
        File::Elf64(file) => {
            let mut segments = file.elf_program_headers().iter();
            ensure!(
                segments.all(|segment| segment.p_type(file.endian()) != elf::PT_INTERP),
                "it is linked dynamically, and the image has no libraries"
            );
            Os::Linux
        }
        File::MachO64(_) => Os::Darwin,
        File::Pe64(_) => Os::Windows,
        _ => bail!(UNKNOWN),
    };
    let arch = match file.architecture() {
        Architecture::X86_64 => Arch::Amd64,
        Architecture::Aarch64 => Arch::Arm64,
        other => bail!("it is for {other:?}, not for amd64 or arm64"),
    };
    Ok(Platform::new(os, arch))
}
