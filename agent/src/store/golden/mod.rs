//! State that a release wrote opens whole. `v1/README.md` says how the files were made.

use std::path::Path;

use holdfast_common::config::{LastGood, LiveConfig};
use holdfast_common::drain::DrainStatus;
use holdfast_common::heartbeat::Memory;
use serde_json::{Value, json};

use super::tests::{close, copy_directory};
use super::{Record, Store};
use crate::drain::journal::StoredJournal;

const V1: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/src/store/golden/v1");

fn golden_text(name: &str) -> String {
    std::fs::read_to_string(format!("{V1}/{name}.json")).unwrap()
}

/// The places where `today` lacks or changes a value of `released`. It may have more fields.
fn losses(released: &Value, today: Option<&Value>, place: &str) -> Vec<String> {
    match (released, today) {
        (Value::Object(fields), Some(Value::Object(today))) => (fields.iter())
            .flat_map(|(key, value)| losses(value, today.get(key), &format!("{place}/{key}")))
            .collect(),
        (Value::Array(items), Some(Value::Array(today))) if items.len() == today.len() => (0..)
            .zip(items)
            .flat_map(|(index, item)| losses(item, today.get(index), &format!("{place}/{index}")))
            .collect(),
        _ if Some(released) == today => Vec::new(),
        _ => vec![place.into()],
    }
}

/// Loads `R` from a copy of a released state directory, saves it, and loads it again.
async fn assert_opens_whole<R: Record>(state_directory: &str) -> R {
    let released: Value = serde_json::from_str(&golden_text(R::KEY)).unwrap();
    let copy = tempfile::tempdir().unwrap();
    copy_directory(&Path::new(V1).join(state_directory), copy.path());
    let reopen = async || {
        let store = Store::open(copy.path().into());
        let record: R = store.load().await.expect("the record is readable");
        assert_eq!(store.status().set_aside, None);
        assert_eq!(
            losses(&released["record"], Some(&json!(record)), ""),
            [""; 0]
        );
        store.remove::<R>().await.unwrap();
        store.save(&record).await.unwrap();
        close(store).await;
        record
    };
    reopen().await;
    reopen().await
}

#[tokio::test]
async fn the_drain_journal_opens_whole() {
    assert_opens_whole::<StoredJournal>("mid-drain").await;
}

#[tokio::test]
async fn the_heartbeat_record_opens_whole() {
    assert_opens_whole::<Memory>("after-outage").await;
}

#[tokio::test]
async fn the_config_opens_whole_and_picks_its_override() {
    let stored: LastGood = assert_opens_whole("after-outage").await;
    let mut live = LiveConfig::start(None, stored.text.as_bytes()).unwrap();
    live.recall(stored);
    assert_eq!(live.in_force().drain.parallel_eviction_limit.get(), 3);
}

#[test]
fn the_drain_status_annotation_opens_whole() {
    let text = golden_text("drain-status");
    let status = DrainStatus::from_annotation(&text).unwrap();
    let released = serde_json::from_str(&text).unwrap();
    assert_eq!(losses(&released, Some(&json!(status)), ""), [""; 0]);
}

#[test]
fn a_dropped_or_changed_value_is_a_loss_and_a_new_field_is_not() {
    let released = json!({ "a": [{ "b": 1 }], "c": null, "d": [1, 2], "e": 1 });
    let today = json!({ "a": [{ "b": 2 }], "d": [1], "e": 1, "new": 1 });
    assert_eq!(losses(&released, Some(&today), ""), ["/a/0/b", "/c", "/d"]);
}
