use super::*;
use crate::time::Span;

fn parse(text: &str) -> ConfigFile {
    ConfigFile::parse(text.as_bytes()).unwrap_or_else(|error| panic!("{text:?}: {error}"))
}

fn labels(pairs: &[(&str, &str)]) -> Labels {
    pairs
        .iter()
        .map(|(key, value)| (key.to_string(), value.to_string()))
        .collect()
}

#[test]
fn a_file_with_no_settings_gives_the_defaults() {
    for text in [
        "",
        "\n",
        "# nothing yet\n",
        "---\n",
        "{}",
        "heartbeat:\n  # mode: observe\noverrides:\n",
    ] {
        assert_eq!(parse(text), ConfigFile::default(), "{text:?}");
    }
}

#[test]
fn the_defaults_read_back_as_they_print() {
    assert_eq!(
        parse(&serde_saphyr::to_string(&Config::default()).unwrap()),
        ConfigFile::default()
    );
}

#[test]
fn a_file_saved_on_windows_reads_like_a_clean_one() {
    let saved = parse("\u{feff}# canary\r\nheartbeat:\r\n  maxCover: 90s  # was 2m\r\n\r\n");
    assert_eq!(saved, parse("heartbeat: {maxCover: 1m30s}"));
    assert_eq!(
        saved.for_node(&Labels::new()).0.heartbeat.max_cover,
        Span::from_secs(90)
    );
}

#[test]
fn an_error_gives_the_line_the_key_and_what_would_be_right() {
    let cases = [
        (
            "api: {}\nheartbeat:\n  maxcover: 1m\n",
            3,
            "heartbeat.maxcover",
            "maxCover",
        ),
        ("hartbeat: {}\n", 1, "hartbeat", "heartbeat"),
        (
            "heartbeat:\n  mode: renew\n  maxCover: 120\napi: {}\n",
            3,
            "heartbeat.maxCover",
            "such as 500ms, 45s",
        ),
        (
            "heartbeat:\n  gracePeriod: soon\n",
            2,
            "heartbeat.gracePeriod",
            "or write auto",
        ),
        ("heartbeat:\n  mode: off\n", 2, "heartbeat.mode", "observe"),
        (
            "heartbeat:\n  rideThrough: 60s\n",
            2,
            "heartbeat.rideThrough",
            "at most 47.5s",
        ),
        (
            "heartbeat:\n  gracePeriod: 40s\n  rideThrough: 43s\n",
            3,
            "heartbeat.rideThrough",
            "at most 37.5s",
        ),
        (
            "heartbeat:\n  gracePeriod: 1s\n",
            2,
            "heartbeat.gracePeriod",
            "at least 5s",
        ),
        (
            "heartbeat:\n  rideThrough: 37s\n  maxCover: 10s\n",
            3,
            "heartbeat.maxCover",
            "more than 11.5s",
        ),
        (
            "heartbeat:\n  maxCover: 1ms\n",
            2,
            "heartbeat.maxCover",
            "more than 5.5s",
        ),
        (
            "heartbeat:\n  kubeletHealthUrl: https://a/\n",
            2,
            "heartbeat.kubeletHealthUrl",
            "http://127",
        ),
        (
            "api:\n  endpoints:\n  - a:1\n  - http://b:1\n",
            4,
            "api.endpoints",
            "https://host:port",
        ),
        ("api:\n  discover: maybe\n", 2, "api.discover", "true"),
        (
            "metrics:\n  listen: 0.0.0.0:9847\n",
            2,
            "metrics.listen",
            "another port",
        ),
        (
            "overrides:\n- matchLabels: {}\n",
            2,
            "overrides[0].matchLabels",
            "at least one",
        ),
        (
            "overrides:\n- matchLabels: {a: b}\n  heartbeat:\n    rideThrough: 1m\n",
            4,
            "overrides[0].heartbeat.rideThrough",
            "at most 47.5s",
        ),
    ];
    for (text, line, key, advice) in cases {
        let shown = ConfigFile::parse(text.as_bytes())
            .expect_err(text)
            .to_string();
        assert!(
            shown.starts_with(&format!("line {line}: {key}: ")) && shown.contains(advice),
            "{text:?} gave {shown}"
        );
    }
}

#[test]
fn an_error_points_to_a_no_break_space() {
    let error = ConfigFile::parse("heartbeat:\n  mode:\u{a0}observe\n  maxCover: 1m\n".as_bytes());
    assert!(
        error
            .unwrap_err()
            .advice
            .ends_with("line 2 has a no-break space")
    );
}

#[test]
fn a_thousand_overrides_of_the_defaults_are_within_the_limits() {
    let entry = "- {matchLabels: {a: b}, heartbeat: {mode: observe}}\n";
    let file = parse(&format!("overrides:\n{}", entry.repeat(1000)));
    assert_eq!(file.overrides().count(), 1000);
}

#[test]
fn nothing_in_the_file_is_silently_dropped() {
    for text in [
        "api: {}\napi: {}\n",
        "api: {}\n---\nheartbeat: {mode: observe}\n",
    ] {
        assert!(ConfigFile::parse(text.as_bytes()).is_err(), "{text:?}");
    }
}

#[test]
fn the_size_limit_is_one_mebibyte() {
    let mut file = "# padding\n".repeat(MAX_BYTES / 10).into_bytes();
    file.resize(MAX_BYTES, b'\n');
    assert_eq!(ConfigFile::parse(&file), Ok(ConfigFile::default()));
    file.push(b'\n');
    assert!(
        ConfigFile::parse(&file)
            .unwrap_err()
            .advice
            .contains("1 MiB")
    );
}

#[test]
fn endpoints_are_normalised_or_refused() {
    let read = |text: &str| Endpoint::try_from(text.to_owned()).map(String::from).ok();
    assert_eq!(
        read("https://API.example/").as_deref(),
        Some("api.example:443")
    );
    assert_eq!(read("[fd00::1]:6443").as_deref(), Some("[fd00::1]:6443"));
    for text in [
        "",
        "a:99999",
        "a:0",
        "a:b",
        "https://user@a:1",
        "https://a:1/path",
        "a b",
    ] {
        assert_eq!(read(text), None, "{text}");
    }
}

#[test]
fn the_first_matching_override_changes_only_the_keys_that_it_names() {
    let file = parse(
        "heartbeat: {mode: observe, maxCover: 5m}
overrides:
- name: canary
  matchLabels: {canary: true, zone: a}
  heartbeat: {mode: renew}
- matchLabels: {zone: a}
  heartbeat: {maxCover: 1m}
",
    );
    let chosen = |pairs| {
        let (config, name) = file.for_node(&labels(pairs));
        (
            config.heartbeat.mode,
            config.heartbeat.max_cover.0.as_secs(),
            name,
        )
    };
    assert_eq!(
        chosen(&[("canary", "true"), ("zone", "a")]),
        (Mode::Renew, 300, Some("canary"))
    );
    assert_eq!(
        chosen(&[("zone", "a")]),
        (Mode::Observe, 60, Some("overrides[1]"))
    );
    assert_eq!(chosen(&[("canary", "true")]), (Mode::Observe, 300, None));
}

#[test]
fn a_bad_edit_changes_nothing_until_it_is_mended() {
    let mut live = LiveConfig::start(None, b"heartbeat: {maxCover: 3m}").unwrap();
    let (config, last_good) = (live.in_force(), live.last_good());
    for edit in [
        Ok(&b"heartbeat: {maxCover: x}"[..]),
        Err("no such file".to_owned()),
    ] {
        assert!(live.edited(edit).is_some());
        assert_eq!(
            (live.in_force(), live.last_good()),
            (config.clone(), last_good.clone())
        );
    }
    live.edited(Ok(
        b"{heartbeat: {maxCover: 4m}, status: {listen: '127.0.0.1:1'}}",
    ));
    assert_eq!(live.in_force().heartbeat.max_cover, Span::from_secs(240));
    assert_eq!(live.in_force().status, config.status);
    assert_eq!(
        (live.status().refused, live.status().needs_restart),
        (None, vec!["status.listen".to_owned()])
    );
}

#[test]
fn a_node_that_might_be_observing_writes_nothing_until_its_labels_are_known() {
    let text = b"overrides: [{matchLabels: {trial: a}, heartbeat: {mode: observe}}]";
    let mut live = LiveConfig::start(None, text).unwrap();
    assert_eq!(live.in_force().heartbeat.mode, Mode::Observe);
    live.labels_seen(labels(&[("trial", "b"), ("unused", "c")]));
    assert_eq!(live.in_force().heartbeat.mode, Mode::Renew);
    assert_eq!(live.last_good().labels, Some(labels(&[("trial", "b")])));

    let mut restarted = LiveConfig::start(None, text).unwrap();
    restarted.recall(live.last_good());
    assert_eq!(restarted.in_force().heartbeat.mode, Mode::Renew);
}
