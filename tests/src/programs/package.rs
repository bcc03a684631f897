//! The pinned versions, and what each source calls them.

use super::Program;
use super::apt::DebianPackage;
use super::kubernetes::KubernetesVersion;
use super::release::{Form, Release};

/// Programs that are versioned and fetched together.
#[derive(Default)]
pub struct Package {
    pub name: &'static str,
    pub version: &'static str,
    /// Empty for a package whose one program has its name.
    pub programs: &'static [Program],
    pub conda: &'static [&'static str],
    pub debian: Option<DebianPackage>,
    pub releases: Vec<Release>,
}

/// This machine, as Go and image configs name it.
pub const ARCH: &str = if cfg!(target_arch = "aarch64") {
    "arm64"
} else {
    "amd64"
};

impl Package {
    pub fn holding(program: Program, version: KubernetesVersion) -> Self {
        use Program::*;
        match program {
            ApiServer | ControllerManager | Scheduler | Kubelet | Kubectl => {
                kubernetes(version.version())
            }
            Etcd => etcd("3.4.16"),
            Helm => helm("4.2.0"),
            Containerd | Ctr | RuncShim => containerd("1.6.20"),
            Runc => runc("1.1.5"),
            Promtool => prometheus("2.42.0"),
            Haproxy => haproxy("2.6.12"),
            Busybox => busybox(),
        }
    }

    pub fn file_names(&self) -> Vec<&'static str> {
        match self.programs {
            [] => vec![self.name],
            programs => programs.iter().map(|it| it.file_name()).collect(),
        }
    }

    pub fn label(&self) -> String {
        format!("{}-{}", self.name, self.version)
    }
}

fn kubernetes(version: &'static str) -> Package {
    use Program::*;
    let programs = &[ApiServer, ControllerManager, Scheduler, Kubelet, Kubectl];
    let release = |program: &Program| Release {
        directory: format!("https://dl.k8s.io/release/v{version}/bin/linux/{ARCH}"),
        file: program.file_name().into(),
        checksums: format!("{}.sha256", program.file_name()),
        form: Form::Executable(*program),
    };
    Package {
        name: "kubernetes",
        version,
        programs,
        conda: &["kubernetes-server", "kubernetes-node", "kubernetes-client"],
        debian: None,
        releases: programs.iter().map(release).collect(),
    }
}

fn etcd(version: &'static str) -> Package {
    Package {
        name: "etcd",
        version,
        programs: &[Program::Etcd],
        conda: &["etcd"],
        debian: None,
        releases: vec![Release {
            directory: github("etcd-io/etcd", version),
            file: format!("etcd-v{version}-linux-{ARCH}.tar.gz"),
            checksums: "SHA256SUMS".into(),
            form: Form::Tarball,
        }],
    }
}

fn helm(version: &'static str) -> Package {
    let file = format!("helm-v{version}-linux-{ARCH}.tar.gz");
    Package {
        name: "helm",
        version,
        programs: &[Program::Helm],
        conda: &["kubernetes-helm"],
        debian: None,
        releases: vec![Release {
            directory: "https://get.helm.sh".into(),
            checksums: format!("{file}.sha256sum"),
            file,
            form: Form::Tarball,
        }],
    }
}

fn containerd(version: &'static str) -> Package {
    let file = format!("containerd-{version}-linux-{ARCH}.tar.gz");
    Package {
        name: "containerd",
        version,
        programs: &[Program::Containerd, Program::Ctr, Program::RuncShim],
        conda: &[],
        debian: Some(DebianPackage {
            name: "containerd",
            version: Some(version),
            libraries: &[],
        }),
        releases: vec![Release {
            directory: github("containerd/containerd", version),
            checksums: format!("{file}.sha256sum"),
            file,
            form: Form::Tarball,
        }],
    }
}

fn runc(version: &'static str) -> Package {
    Package {
        name: "runc",
        version,
        programs: &[Program::Runc],
        conda: &[],
        debian: Some(DebianPackage {
            name: "runc",
            version: Some(version),
            libraries: &[],
        }),
        releases: vec![Release {
            directory: github("opencontainers/runc", version),
            file: format!("runc.{ARCH}"),
            checksums: "runc.sha256sum".into(),
            form: Form::Executable(Program::Runc),
        }],
    }
}

fn prometheus(version: &'static str) -> Package {
    Package {
        name: "prometheus",
        version,
        programs: &[Program::Promtool],
        conda: &[],
        debian: Some(DebianPackage {
            name: "prometheus",
            version: Some(version),
            libraries: &[],
        }),
        releases: vec![Release {
            directory: github("prometheus/prometheus", version),
            file: format!("prometheus-{version}.linux-{ARCH}.tar.gz"),
            checksums: "sha256sums.txt".into(),
            form: Form::Tarball,
        }],
    }
}

/// Its makers publish no binaries.
fn haproxy(version: &'static str) -> Package {
    Package {
        name: "haproxy",
        version,
        programs: &[Program::Haproxy],
        debian: Some(DebianPackage {
            name: "haproxy",
            version: Some(version),
            libraries: &[
                "liblua5.3-0",
                "libopentracing-c-wrapper0",
                "libopentracing1",
            ],
        }),
        ..Package::default()
    }
}

/// Any static build will do, since the lab needs only its usual commands.
fn busybox() -> Package {
    Package {
        name: "busybox",
        version: "static",
        programs: &[Program::Busybox],
        debian: Some(DebianPackage {
            name: "busybox-static",
            version: None,
            libraries: &[],
        }),
        ..Package::default()
    }
}

pub fn github(repository: &str, version: &str) -> String {
    format!("https://github.com/{repository}/releases/download/v{version}")
}
