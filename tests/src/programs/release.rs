//! The makers' own downloads as a source of programs.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::Program;
use crate::command::run;
use crate::digest::sha256;

pub struct Release {
    /// The URL under which both files are published.
    pub directory: String,
    pub file: String,
    pub checksums: String,
    pub form: Form,
}

pub enum Form {
    Executable(Program),
    Tarball,
}

impl Release {
    pub fn unpack(&self, scratch: &Path) -> Result<()> {
        let checksums = run(&mut self.curl(&self.checksums))?;
        let expected = checksum_of(&self.file, &checksums)
            .with_context(|| format!("{} has no line for {}", self.checksums, self.file))?;
        let download = scratch.join("download");
        run(self.curl(&self.file).arg("--output").arg(&download))?;
        let actual = sha256(&fs::read(&download)?);
        ensure!(
            actual.eq_ignore_ascii_case(expected),
            "{} has SHA-256 {actual}, but its makers published {expected}",
            self.file
        );
        match self.form {
            Form::Executable(program) => {
                fs::set_permissions(&download, Permissions::from_mode(0o755))?;
                fs::rename(download, scratch.join(program.file_name()))?;
            }
            Form::Tarball => {
                run(Command::new("tar")
                    .args(["--no-same-owner", "-xzf"])
                    .arg(download)
                    .current_dir(scratch))?;
            }
        }
        Ok(())
    }

    fn curl(&self, file: &str) -> Command {
        let mut curl = Command::new("curl");
        curl.args([
            "--fail",
            "--silent",
            "--show-error",
            "--location",
            "--retry",
            "2",
        ])
        .args([
            "--connect-timeout",
            "30",
            "--proto-redir",
            "=https",
            "--noproxy",
            "127.0.0.1",
        ])
        .arg(format!("{}/{file}", self.directory));
        curl
    }
}

/// Reads either a lone digest or a list in the format of `sha256sum`.
fn checksum_of<'a>(file: &str, published: &'a str) -> Option<&'a str> {
    if let [digest] = published.split_whitespace().collect::<Vec<_>>()[..] {
        return Some(digest);
    }
    published.lines().find_map(|line| {
        let (digest, name) = line.split_once(' ')?;
        (name.trim().trim_start_matches('*') == file).then_some(digest)
    })
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader, Write};
    use std::net::TcpListener;

    use super::*;

    /// Publishes one file and its checksums on loopback.
    fn publish(file: &str, content: Vec<u8>, checksums: String, form: Form) -> Release {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let directory = format!("http://{}", listener.local_addr().unwrap());
        std::thread::spawn(move || {
            for mut client in listener.incoming().flatten() {
                let head = BufReader::new(&client).lines().map_while(Result::ok);
                let head: Vec<_> = head.take_while(|line| !line.is_empty()).collect();
                let body = if head[0].contains("/sums ") {
                    checksums.as_bytes()
                } else {
                    &content
                };
                write!(
                    client,
                    "HTTP/1.0 200 OK\r\nContent-Length: {}\r\n\r\n",
                    body.len()
                )
                .unwrap();
                client.write_all(body).unwrap();
            }
        });
        Release {
            directory,
            file: file.into(),
            checksums: "sums".into(),
            form,
        }
    }

    #[test]
    fn an_executable_with_a_lone_digest_can_be_run() {
        let script = b"#!/bin/sh\necho hello\n";
        let release = publish(
            "runc.amd64",
            script.into(),
            sha256(script),
            Form::Executable(Program::Runc),
        );
        let scratch = tempfile::tempdir().unwrap();
        release.unpack(scratch.path()).unwrap();
        assert_eq!(
            run(&mut Command::new(scratch.path().join("runc"))).unwrap(),
            "hello\n"
        );
    }

    #[test]
    fn a_tarball_is_checked_against_its_own_line() {
        let source = tempfile::tempdir().unwrap();
        fs::write(source.path().join("etcd"), "program").unwrap();
        let tarball = Command::new("tar")
            .args(["-cz", "etcd"])
            .current_dir(&source)
            .output()
            .unwrap()
            .stdout;
        let sums = format!(
            "{}  other.tar.gz\n{}  etcd.tar.gz\n",
            sha256(b"other"),
            sha256(&tarball)
        );
        let scratch = tempfile::tempdir().unwrap();
        publish("etcd.tar.gz", tarball, sums, Form::Tarball)
            .unpack(scratch.path())
            .unwrap();
        assert_eq!(
            fs::read_to_string(scratch.path().join("etcd")).unwrap(),
            "program"
        );
    }

    #[test]
    fn a_wrong_or_missing_checksum_is_refused() {
        let unlisted = format!("{}  other\n", sha256(b"altered"));
        for (sums, complaint) in [
            (sha256(b"original"), "its makers published"),
            (unlisted, "no line for runc"),
        ] {
            let release = publish(
                "runc",
                b"altered".into(),
                sums,
                Form::Executable(Program::Runc),
            );
            let scratch = tempfile::tempdir().unwrap();
            let error = release.unpack(scratch.path()).unwrap_err().to_string();
            assert!(error.contains(complaint), "{error}");
            assert!(!scratch.path().join("runc").exists());
        }
    }
}
