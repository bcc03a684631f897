use std::fs;

use super::*;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Note<const VERSION: u32 = 1>(String);

impl<const VERSION: u32> Record for Note<VERSION> {
    const KEY: &'static str = "note";
    const VERSION: u32 = VERSION;
}

fn note(text: &str) -> Note {
    Note(text.into())
}

/// Waits until the store's thread has let go of the directory.
async fn close(store: Store) {
    let Store { jobs, mut status } = store;
    drop(jobs);
    while status.changed().await.is_ok() {}
}

#[tokio::test]
async fn records_survive_a_restart_and_other_versions_are_left_alone() {
    let directory = tempfile::tempdir().unwrap();
    let store = Store::open(directory.path().into());
    store.save(&note("kept")).await.unwrap();
    close(store).await;

    let store = Store::open(directory.path().into());
    assert_eq!(store.load::<Note<2>>().await, None);
    assert_eq!(store.load().await, Some(note("kept")));
    store.remove::<Note>().await.unwrap();
    close(store).await;

    let store = Store::open(directory.path().into());
    assert_eq!(store.load::<Note>().await, None);
    assert_eq!(store.status().set_aside, None);
}

#[tokio::test]
async fn a_corrupt_store_is_set_aside_whole() {
    for file in ["db", "conf"] {
        let directory = tempfile::tempdir().unwrap();
        let store = Store::open(directory.path().into());
        store.save(&note("old")).await.unwrap();
        close(store).await;
        fs::write(directory.path().join("store").join(file), [0xa5; 4096]).unwrap();

        let store = Store::open(directory.path().into());
        store.save(&note("new")).await.unwrap();
        let aside = store
            .status()
            .set_aside
            .unwrap_or_else(|| panic!("a bad {file} went unnoticed"));
        assert!(PathBuf::from(aside).join(file).exists());
    }
}

#[tokio::test]
async fn a_locked_store_is_not_taken_for_corrupt() {
    let directory = tempfile::tempdir().unwrap();
    let first = Store::open(directory.path().into());
    first.save(&note("first")).await.unwrap();

    let second = Store::open(directory.path().into());
    assert!(
        second
            .save(&note("second"))
            .await
            .unwrap_err()
            .to_string()
            .contains("lock")
    );
    assert_eq!(second.load().await, Some(note("second")));
    assert_eq!(second.status().set_aside, None);

    close(first).await;
    second.save(&note("second")).await.unwrap();
    assert_eq!(second.status().error, None);
}

#[tokio::test]
async fn many_writes_leave_the_size_bounded_and_the_last_record_whole() {
    // sled keeps a large value in a file of its own.
    for (length, most_bytes) in [(3_000, 64_000), (100_000, 600_000)] {
        let directory = tempfile::tempdir().unwrap();
        let store = Store::open(directory.path().into());
        let record = |round: u32| note(&format!("{round:04}").repeat(length / 4));
        let mut sizes = Vec::new();
        for round in 0..60 {
            store.save(&record(round)).await.unwrap();
            sizes.push(store.status().bytes);
        }
        assert!(sizes.iter().all(|size| *size < most_bytes), "{sizes:?}");
        let rebuilds = sizes.windows(2).filter(|pair| pair[1] < pair[0]).count();
        assert!((2..=15).contains(&rebuilds), "{sizes:?}");
        close(store).await;
        assert_eq!(
            Store::open(directory.path().into()).load().await,
            Some(record(59))
        );
    }
}
