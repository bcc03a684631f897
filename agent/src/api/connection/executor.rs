//! Runs hyper's background tasks inside the connection's own, so that they all end with it.

use anyhow::Context;
use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use tokio::sync::{mpsc, oneshot};

pub const CLOSED: &str = "the connection was closed";

type Task = BoxFuture<'static, ()>;

#[derive(Clone)]
pub struct Executor(mpsc::UnboundedSender<Task>);

pub struct Tasks {
    spawned: mpsc::UnboundedReceiver<Task>,
    running: FuturesUnordered<Task>,
}

pub fn new() -> (Executor, Tasks) {
    let (executor, spawned) = mpsc::unbounded_channel();
    let running = FuturesUnordered::new();
    (Executor(executor), Tasks { spawned, running })
}

impl<F: Future<Output = ()> + Send + 'static> hyper::rt::Executor<F> for Executor {
    fn execute(&self, task: F) {
        // After the connection's end the task is dropped, which fails whoever waits for it.
        let _ = self.0.send(task.boxed());
    }
}

impl Executor {
    /// Runs `work` as one of the tasks, unless the returned future is dropped first.
    pub async fn run<T: Send + 'static>(
        &self,
        work: impl Future<Output = T> + Send + 'static,
    ) -> anyhow::Result<T> {
        let (mut done, output) = oneshot::channel();
        hyper::rt::Executor::execute(self, async move {
            tokio::select! {
                biased;
                () = done.closed() => {}
                output = work => drop(done.send(output)),
            }
        });
        output.await.ok().context(CLOSED)
    }
}

impl Tasks {
    /// Returns once all have finished, and no executor is left to add one. Cancel-safe.
    pub async fn run(&mut self) {
        loop {
            tokio::select! {
                biased;
                Some(task) = self.spawned.recv() => self.running.push(task),
                Some(()) = self.running.next() => {}
                else => return,
            }
        }
    }
}
