//! `holdfast check-config`, as a user runs it.

use std::fs;
use std::process::{Command, Output};

use holdfast_tests::lab::holdfast_binary;

fn check(content: impl AsRef<[u8]>) -> Output {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, content).unwrap();
    let mut command = Command::new(holdfast_binary().unwrap());
    command.arg("check-config").arg(file.path());
    command.output().unwrap()
}

#[test]
fn it_prints_settings_that_read_back_the_same() {
    let clean = check("heartbeat:\n  maxCover: 90s\n");
    assert!(clean.status.success());
    assert!(String::from_utf8_lossy(&clean.stdout).contains("maxCover: 1m30s"));
    assert_eq!(check(&clean.stdout), clean);
    assert_eq!(
        check("\u{feff}# mine\r\nheartbeat:\r\n  maxCover: 90s # short\r\n"),
        clean
    );
}

#[test]
fn it_names_the_key_the_line_and_what_would_be_right() {
    let too_large = "#".repeat((1 << 20) + 1);
    let cases: [(&str, &[&str]); 4] = [
        (
            "heartbeat:\n  maxCovr: 1m\n",
            &["maxCovr", "line 2", "maxCover"],
        ),
        (
            "\nheartbeat:\n  maxCover: soon\n",
            &["heartbeat.maxCover", "line 3", "soon"],
        ),
        (
            "heartbeat:\n  rideThrough: 60s\n",
            &["heartbeat.rideThrough", "line 2", "at most 47.5s"],
        ),
        (&too_large, &["1 MiB"]),
    ];
    for (content, facts) in cases {
        let output = check(content);
        let error = String::from_utf8_lossy(&output.stderr);
        assert_eq!(output.status.code(), Some(1), "{error}");
        assert!(facts.iter().all(|fact| error.contains(fact)), "{error}");
    }
}
