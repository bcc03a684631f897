use std::fs;
use std::path::Path;

use futures::FutureExt;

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
pub(super) async fn close(store: Store) {
    let mut status = store.status.subscribe();
    drop(store);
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
    for (length, max_bytes) in [(3_000, 64_000), (100_000, 600_000)] {
        let directory = tempfile::tempdir().unwrap();
        let store = Store::open(directory.path().into());
        let record = |round: u32| note(&format!("{round:04}").repeat(length / 4));
        let mut sizes = Vec::new();
        for round in 0..60 {
            store.save(&record(round)).await.unwrap();
            sizes.push(store.status().bytes);
        }
        assert!(sizes.iter().all(|size| *size < max_bytes), "{sizes:?}");
        let rebuilds = sizes.windows(2).filter(|pair| pair[1] < pair[0]).count();
        assert!((2..=15).contains(&rebuilds), "{sizes:?}");
        close(store).await;
        assert_eq!(
            Store::open(directory.path().into()).load().await,
            Some(record(59))
        );
    }
}

async fn save_and_close(directory: &Path, texts: impl IntoIterator<Item = impl AsRef<str>>) {
    let store = Store::open(directory.into());
    for text in texts {
        store.save(&note(text.as_ref())).await.unwrap();
    }
    close(store).await;
}

/// The note, and whether the store was set aside.
async fn reopen(directory: &Path) -> (Option<Note>, bool) {
    let store = Store::open(directory.into());
    let found = (store.load().await, store.status().set_aside.is_some());
    assert_eq!(store.status().error, None);
    close(store).await;
    found
}

#[tokio::test]
async fn a_truncated_database_never_yields_an_older_record() {
    let text = |round: usize| format!("{round:04}").repeat(200);
    // The longer run includes a rebuild.
    for rounds in [8, 50] {
        let mut set_aside = 0;
        for eighths in 0..8 {
            let directory = tempfile::tempdir().unwrap();
            save_and_close(directory.path(), (1..=rounds).map(text)).await;
            let db = directory.path().join("store/db");
            let bytes = fs::read(&db).unwrap();
            fs::write(&db, &bytes[..bytes.len() * eighths / 8]).unwrap();

            match reopen(directory.path()).await {
                (None, true) => set_aside += 1,
                found => assert_eq!(found, (Some(note(&text(rounds))), false)),
            }
        }
        assert!(set_aside >= 2, "only padding was cut off");
    }
}

#[tokio::test]
async fn a_database_that_lost_its_last_write_is_set_aside_once() {
    let directory = tempfile::tempdir().unwrap();
    let db = directory.path().join("store/db");
    save_and_close(directory.path(), ["old"]).await;
    let old = fs::read(&db).unwrap();
    save_and_close(directory.path(), ["new"]).await;
    fs::write(&db, old).unwrap();

    assert_eq!(reopen(directory.path()).await, (None, true));
    assert_eq!(reopen(directory.path()).await, (None, false));
}

#[tokio::test]
async fn a_missing_torn_or_late_count_file_loses_nothing() {
    let torn = [&write_count::encode(9)[..8], &write_count::encode(2)[8..]].concat();
    let late = write_count::encode(1);
    for content in [
        None,
        Some(vec![]),
        Some(vec![0xff; 64]),
        Some(torn),
        Some(late),
    ] {
        let directory = tempfile::tempdir().unwrap();
        let live = directory.path().join("store");
        save_and_close(directory.path(), ["one", "two"]).await;
        match content {
            Some(bytes) => fs::write(live.join("write-count"), bytes).unwrap(),
            None => fs::remove_file(live.join("write-count")).unwrap(),
        }
        assert_eq!(reopen(directory.path()).await, (Some(note("two")), false));
        save_and_close(directory.path(), ["three"]).await;
        assert_eq!(write_count::read(&live), Some(3));
    }
}

#[tokio::test]
async fn writes_by_a_release_that_does_not_count_are_no_rollback() {
    for counted_before in [&[][..], &["one", "two"]] {
        let directory = tempfile::tempdir().unwrap();
        save_and_close(directory.path(), counted_before).await;
        let database = disk::open_database(&directory.path().join("store")).unwrap();
        let record = r#"{"version":1,"record":"uncounted"}"#;
        database.insert("note", record).unwrap();
        database.flush().unwrap();
        drop(database);

        let found = reopen(directory.path()).await;
        assert_eq!(found, (Some(note("uncounted")), false));
    }
}

#[tokio::test]
async fn a_load_gives_up_on_a_hung_disk_and_memory_goes_on() {
    let directory = tempfile::tempdir().unwrap();
    save_and_close(directory.path(), ["on disk"]).await;
    // Opening a FIFO blocks until its other end is opened.
    let fifo = directory.path().join("store/write-count");
    fs::remove_file(&fifo).unwrap();
    nix::unistd::mkfifo(&fifo, nix::sys::stat::Mode::S_IRWXU).unwrap();

    let store = Store::open(directory.path().into());
    assert_eq!(store.load::<Note>().await, None);
    let error = store.status().error.unwrap();
    assert_eq!(error, "the disk did not answer within 5s");
    assert_eq!(store.save(&note("in memory")).now_or_never(), None);
    assert_eq!(store.load().await, Some(note("in memory")));

    let other_end = fs::File::create(&fifo).unwrap();
    fs::remove_file(&fifo).unwrap();
    drop(other_end);
    let status = store.status.subscribe();
    close(store).await;
    assert_eq!(status.borrow().error, None);
    let found = reopen(directory.path()).await;
    assert_eq!(found, (Some(note("in memory")), false));
}

pub(super) fn copy_directory(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        let (from, to) = (entry.path(), to.join(entry.file_name()));
        match from.is_dir() {
            true => copy_directory(&from, &to),
            false => drop(fs::copy(from, to)),
        }
    }
}

#[tokio::test]
async fn a_kill_after_any_write_is_no_rollback() {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut directory = tempfile::tempdir().unwrap();
    let mut store = Store::open(directory.path().into());
    for round in 0..60 {
        let record = note(&format!("{round:04}").repeat(rng.usize(1..1500)));
        store.save(&record).await.unwrap();
        // A kill leaves the files as they are while the database is open.
        let killed = tempfile::tempdir().unwrap();
        copy_directory(directory.path(), killed.path());
        let restarted = Store::open(killed.path().into());
        assert_eq!(restarted.load().await, Some(record), "write {round}");
        if rng.u8(..8) == 0 {
            close(std::mem::replace(&mut store, restarted)).await;
            directory = killed;
        } else {
            close(restarted).await;
        }
    }
}
