//! Owns the agent's background tasks, and restarts any that panics.

use std::panic::AssertUnwindSafe;
use std::time::Duration;

use futures::FutureExt;
use holdfast_common::retry::Backoff;
use holdfast_common::time::Span;
use tokio::task::JoinSet;

const FIRST_WAIT: Duration = Duration::from_secs(2);
const MAX_WAIT: Duration = Duration::from_secs(30);

/// Dropping this aborts the tasks.
pub(crate) struct Tasks<C> {
    context: C,
    running: JoinSet<()>,
}

impl<C: Clone + Send + 'static> Tasks<C> {
    /// Each start of a task gets its own copy of `context`.
    pub fn new(context: C) -> Self {
        Self {
            context,
            running: JoinSet::new(),
        }
    }

    /// A task that returns has finished its work, and is not started again.
    pub fn keep_running<F>(&mut self, task: &'static str, start: impl Fn(C) -> F + Send + 'static)
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let context = self.context.clone();
        self.running.spawn(async move {
            let mut backoff = Backoff::new(FIRST_WAIT, MAX_WAIT);
            loop {
                let run = AssertUnwindSafe(Box::pin(start(context.clone())));
                if run.catch_unwind().await.is_ok() {
                    return;
                }
                let wait = backoff.next_wait(&mut fastrand::Rng::new());
                let after = Span::rounded(wait);
                tracing::error!(task, %after, "a task panicked, and will be restarted");
                tokio::time::sleep(wait).await;
            }
        });
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::sync::atomic::{AtomicU32, Ordering};

    use tokio::sync::mpsc;

    use super::*;

    #[tokio::test]
    async fn only_the_task_that_panicked_is_restarted() {
        let mut tasks = Tasks::new(Arc::new([0, 0].map(AtomicU32::new)));
        tasks.keep_running("panics once", async |starts| {
            assert_ne!(starts[0].fetch_add(1, Ordering::Relaxed), 0);
        });
        tasks.keep_running("returns", async |starts| {
            starts[1].fetch_add(1, Ordering::Relaxed);
        });
        tasks.running.join_all().await;
        let starts = Arc::into_inner(tasks.context).unwrap();
        assert_eq!(starts.map(AtomicU32::into_inner), [2, 1]);
    }

    #[tokio::test]
    async fn the_tasks_end_with_their_owner() {
        let (sender, mut receiver) = mpsc::channel(1);
        let mut tasks = Tasks::new(sender);
        tasks.keep_running("waits", async |sender| {
            sender.send(()).await.unwrap();
            std::future::pending().await
        });
        assert_eq!(receiver.recv().await, Some(()));
        drop(tasks);
        assert_eq!(receiver.recv().await, None);
    }
}
