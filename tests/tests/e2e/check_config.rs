//! `holdfast check-config`, as a user runs it.

use std::fs;
use std::process::{Command, Output};

use anyhow::Result;
use holdfast_tests::deploy::{self, render};
use holdfast_tests::lab::holdfast_binary;
use serde_json::Value;

fn check(content: impl AsRef<[u8]>) -> Output {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, content).unwrap();
    let mut command = Command::new(holdfast_binary().unwrap());
    command.arg("check-config").arg(file.path());
    command.output().unwrap()
}

/// What it prints below its heading.
fn settings(content: impl AsRef<[u8]>) -> String {
    let output = check(content);
    assert!(output.status.success(), "{output:?}");
    let text = String::from_utf8(output.stdout).unwrap();
    text.split_once('\n').unwrap().1.into()
}

fn refusal(content: &str) -> String {
    let output = check(content);
    assert_eq!(output.status.code(), Some(1), "{output:?}");
    String::from_utf8(output.stderr).unwrap()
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
fn it_warns_of_empty_input() {
    let output = check("");
    assert!(output.status.success());
    assert!(output.stderr.starts_with(b"warning: the input is empty"));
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
        let error = refusal(content);
        assert!(facts.iter().all(|fact| error.contains(fact)), "{error}");
    }
}

#[test]
fn values_give_the_settings_that_the_chart_makes_of_them() -> Result<()> {
    let values = "
drain: { enabled: no }
heartbeat: { taintCovered: false }
metrics: { dashboard: true }
config:
  api: { discover: off }
  overrides: [{ matchLabels: { a: b }, heartbeat: { maxCover: 90s } }]
";
    let file = tempfile::NamedTempFile::new()?;
    fs::write(&file, values)?;
    let manifests = render(
        "holdfast",
        &[&format!("--values={}", file.path().display())],
    )?;
    let expected = settings(manifests);
    assert!(expected.contains("maxCover: 1m30s") && expected.contains("discover: false"));
    assert_eq!(settings(values), expected);
    assert_eq!(
        settings(format!("\u{feff}{}", values.replace('\n', "\r\n"))),
        expected
    );
    Ok(())
}

#[test]
fn it_knows_every_value_of_the_chart() -> Result<()> {
    let values = fs::read_to_string(deploy::path("chart/values.yaml"))?;
    assert_eq!(settings(values), settings(""));
    let schema: Value =
        serde_saphyr::from_str(&fs::read_to_string(deploy::path("values.schema.yaml"))?)?;
    for key in schema["properties"].as_object().unwrap().keys() {
        assert_eq!(settings(format!("{key}:")), settings(""));
    }
    Ok(())
}

#[test]
fn an_error_in_a_config_map_or_in_values_has_the_line_of_that_file() {
    let map = |data: &str| {
        format!("apiVersion: v1\nkind: ConfigMap\ndata:\n  {data}\nmetadata:\n  name: holdfast\n")
    };
    let block = map("config.yaml: |\n\n    # mine\n    heartbeat:\n      rideThrough: 60s");
    let in_list = format!("kind: List\nitems:\n- {}", block.replace('\n', "\n  "));
    let other = map("config.yaml: not ours").replace("holdfast", "other");
    for (content, expected) in [
        (
            block.clone(),
            "line 8: heartbeat.rideThrough: 1m does not fit",
        ),
        (
            block.replace('\n', "\r\n"),
            "line 8: heartbeat.rideThrough: ",
        ),
        (in_list, "line 10: heartbeat.rideThrough: "),
        (
            format!("{other}---\n{block}"),
            "line 15: heartbeat.rideThrough: ",
        ),
        (
            map(r#"config.yaml: "heartbeat: \n  mode: off\n""#),
            "line 4: config.yaml: in its text, line 2: heartbeat.mode: ",
        ),
        (
            map("config.yaml:\n    api: {}"),
            "line 4: config.yaml: a ConfigMap holds text",
        ),
        (
            map("config.yml: ''"),
            "with the key config.yaml in its data, and found 0",
        ),
        (format!("{block}---\n{block}"), "found 2"),
        (
            "image: {}\nconfig:\n  heartbeat:\n    rideThrough: 60s\n".into(),
            "line 4: config.heartbeat.rideThrough: 1m does not fit",
        ),
        (
            "config:\n  overrides:\n  - matchLabels: {a: b}\n    drain: {enable: true}\n".into(),
            "line 4: config.overrides[0].drain.enable: ",
        ),
        (
            "image: {}\nconfg: {}\n".into(),
            "line 2: confg: the chart has no such value",
        ),
        (
            "image: {}\nheartbeat:\n  mode: observe\n".into(),
            "line 3: heartbeat.mode: the chart has no",
        ),
        (
            "drain: {enabled: false}\nconfig:\n  drain: {enabled: true}\n".into(),
            "line 3: config.drain.enabled: the value drain.enabled=false removes its rights",
        ),
    ] {
        let error = refusal(&content);
        assert!(error.contains(expected), "{content}\n{error}");
    }
}

#[test]
fn files_that_would_multiply_in_memory_are_refused() -> Result<()> {
    let list =
        |count, item: &dyn Fn(usize) -> String| (0..count).map(item).collect::<Vec<_>>().join(",");
    let long = "k".repeat(100_000);
    let long_key = format!(
        "? {long}\n: {{{}}}",
        list(10_000, &|at| format!("k{at}: 1"))
    );
    let product = format!(
        "drain: {{triggers: {{taints: [{}]}}}}\noverrides: [{}]",
        list(4_000, &|at| format!("taint-{at}")),
        list(2_000, &|_| "{matchLabels: {a: b}}".into()),
    );
    let aliases = format!(
        "drain: {{triggers: {{taints: [&a {long}{long}{long}{long}{long}{long},{}]}}}}",
        list(99, &|_| "*a".into())
    );
    let crowded = format!(
        "overrides: [{}]",
        list(45_000, &|_| "{matchLabels: {a: b}}".into())
    );
    for (content, expected) in [
        (long_key, "line 1: kkk"),
        (product, "line 2: overrides: 2000 copies"),
        (aliases, "1 MiB of text"),
        (crowded, "30000 keys and values"),
    ] {
        let file = tempfile::NamedTempFile::new()?;
        fs::write(&file, content)?;
        // An allocation past this many KiB aborts the program, which is not exit status 1.
        let output = Command::new("sh")
            .args(["-c", r#"ulimit -d 32768 && exec "$0" check-config "$1""#])
            .args([&holdfast_binary()?, file.path()])
            .output()?;
        let error = String::from_utf8_lossy(&output.stderr);
        assert_eq!(output.status.code(), Some(1), "{error}");
        assert!(error.contains(expected) && error.len() < 1000, "{error}");
    }
    Ok(())
}
