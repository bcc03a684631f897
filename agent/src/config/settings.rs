//! Reads the config file: to start, and again whenever it changes.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Context;
use holdfast_common::config::{Config, Labels, LastGood, LiveConfig};
use holdfast_common::status::ConfigStatus;
use tokio::sync::watch;

use crate::files;
use crate::store::{Record, Store};

impl Record for LastGood {
    const KEY: &'static str = "config";
    const VERSION: u32 = 1;
}

/// The config of the running agent.
#[derive(Clone)]
pub struct Settings {
    live: watch::Sender<LiveConfig>,
    in_force: watch::Sender<Arc<Config>>,
    refusal: watch::Sender<Option<String>>,
    /// The file, and what it held at the start.
    source: Option<(PathBuf, files::Content)>,
}

impl Settings {
    /// Touches the store only if the file is bad, to start on the last good one.
    pub async fn load(path: Option<PathBuf>, store: &Store) -> anyhow::Result<Self> {
        let name = path.as_ref().map(|path| path.display().to_string());
        let content = path.as_deref().map_or(Ok(Vec::new()), files::content);
        let started = content.clone().and_then(|bytes| {
            LiveConfig::start(name.clone(), &bytes).map_err(|error| error.to_string())
        });
        let live = match started {
            Ok(live) => live,
            Err(why) => {
                let stored = store.load::<LastGood>().await;
                let live = stored.and_then(|stored| {
                    LiveConfig::start(name.clone(), stored.text.as_bytes()).ok()
                });
                let mut live =
                    live.with_context(|| format!("{}: {why}", name.unwrap_or_default()))?;
                tracing::error!(
                    why,
                    "the config file is refused; starting on the last good one"
                );
                live.edited(Err(why));
                live
            }
        };
        let in_force = watch::Sender::new(Arc::new(live.in_force()));
        Ok(Self {
            refusal: watch::Sender::new(live.status().refused),
            live: watch::Sender::new(live),
            in_force,
            source: path.map(|path| (path, content)),
        })
    }

    pub fn subscribe(&self) -> watch::Receiver<Arc<Config>> {
        self.in_force.subscribe()
    }

    /// Why the file on disk is not in force.
    pub fn refusal(&self) -> watch::Receiver<Option<String>> {
        self.refusal.subscribe()
    }

    pub fn status(&self) -> ConfigStatus {
        self.live.borrow().status()
    }

    pub fn labels_seen(&self, labels: Labels) {
        self.update(|live| live.labels_seen(labels));
    }

    fn update(&self, change: impl FnOnce(&mut LiveConfig)) {
        self.live.send_modify(change);
        let config = self.live.borrow().in_force();
        if **self.in_force.borrow() != config {
            self.in_force.send_replace(Arc::new(config));
        }
    }

    /// Applies each edit of the file, and keeps the last good one in the store.
    pub async fn follow(self, store: Store) {
        let Some((path, content)) = self.source.clone() else {
            return;
        };
        tokio::join!(self.apply_edits(path, content), self.keep_last_good(store));
    }

    async fn apply_edits(&self, path: PathBuf, content: files::Content) {
        let (paths, mut known) = ([path], vec![content]);
        loop {
            known = files::changed(&paths, &known).await;
            self.update(
                |live| match live.edited(known[0].as_deref().map_err(Clone::clone)) {
                    Some(why) => tracing::error!(
                        why,
                        "the config edit is refused; the last good config stays in force"
                    ),
                    None => tracing::info!("the config was reloaded"),
                },
            );
            let status = self.status();
            if *self.refusal.borrow() != status.refused {
                self.refusal.send_replace(status.refused);
            }
            let waiting = status.needs_restart;
            if !waiting.is_empty() {
                tracing::warn!(
                    keys = waiting.join(", "),
                    "these keys take effect at the next restart"
                );
            }
        }
    }

    async fn keep_last_good(&self, store: Store) {
        if let Some(stored) = store.load().await {
            self.update(|live| live.recall(stored));
        }
        let mut live = self.live.subscribe();
        loop {
            let last_good = live.borrow_and_update().last_good();
            // The store reports its own trouble.
            let _ = store.save(&last_good).await;
            let _ = live.changed().await;
        }
    }
}
