//! Follows the agent's answers to a request, until the drain ends.

use std::cell::RefCell;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use futures::StreamExt;
use futures::stream::{self, BoxStream};
use holdfast_common::drain::{DrainPhase, DrainStatus, NodeView, Options, PodChange};
use holdfast_common::time::Span;
use k8s_openapi::api::core::v1::Node;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::{Instant, sleep_until, timeout, timeout_at};

use super::call::Caller;
use super::display::Display;
use super::nodes::{FEW, NodeEvents};
use super::progress::Progress;
use super::request::{self, ADVICE, FIRST_ANSWER, Standing};
use super::silence::{BETWEEN_READS, Silence};
use crate::drain::cluster::Cluster;
use crate::drain::watcher::WatchEvent;
use crate::objects::optional;

const FIRST_LIST: Duration = Duration::from_secs(5);
/// How long the last report waits for the watch on the pods to catch up.
const POD_WATCH_LAG: Duration = Duration::from_secs(1);
const MAX_POD_WATCHES: usize = 16;
const NODE_DELETED: &str = "the node was deleted before its drain was done";

/// What the followers of one command share.
pub struct Shared<'a> {
    caller: &'a Caller,
    display: &'a RefCell<Display>,
    pod_watches: Semaphore,
    /// Otherwise a node's pods are watched only once it has its turn.
    has_few_nodes: bool,
}

impl<'a> Shared<'a> {
    pub fn new(caller: &'a Caller, display: &'a RefCell<Display>, nodes: usize) -> Self {
        Self {
            caller,
            display,
            pod_watches: Semaphore::new(MAX_POD_WATCHES),
            has_few_nodes: nodes <= FEW,
        }
    }
}

pub struct Follower<'a> {
    shared: &'a Shared<'a>,
    cluster: &'a Cluster,
    node: NodeEvents,
    pods: BoxStream<'static, PodChange>,
    pod_watch: Option<SemaphorePermit<'a>>,
    progress: Progress,
    /// It asked for nothing, so it follows whichever request is in force.
    only_watches: bool,
    request: String,
    timeout: Option<Span>,
    /// The newest that is known.
    view: NodeView,
    read_at: Option<Instant>,
    latest: Option<Latest>,
}

struct Latest {
    status: DrainStatus,
    silence: Silence,
}

impl<'a> Follower<'a> {
    pub fn new(shared: &'a Shared, cluster: &'a Cluster, view: NodeView, node: NodeEvents) -> Self {
        Self {
            shared,
            cluster,
            node,
            pods: stream::pending().boxed(),
            pod_watch: None,
            progress: Progress::new(Options::default()),
            only_watches: false,
            request: String::new(),
            timeout: None,
            view,
            read_at: None,
            latest: None,
        }
    }

    /// The agent's last answer.
    pub fn into_status(self) -> Option<DrainStatus> {
        self.latest.map(|latest| latest.status)
    }

    /// A request that is joined may select fewer pods. This run's own then follows it.
    pub async fn drain(&mut self, options: &Options, wait: bool) -> anyhow::Result<String> {
        loop {
            // Pods can leave within milliseconds of the request, so they are listed before it.
            let joined = (self.view.request_to_join(options)).and(self.view.requested_options());
            self.progress = Progress::new(joined.unwrap_or_else(|| options.clone()));
            if wait && self.shared.has_few_nodes {
                self.watch_pods();
                if let Ok(Some(listed)) = timeout(FIRST_LIST, self.pods.next()).await {
                    self.progress.handle_pods(listed);
                }
            }
            let leaves_pods = |other: &Options| other.pod_selector != options.pod_selector;
            let may_join = |other: &Options| wait || !leaves_pods(other);
            let view = self.view.clone();
            let placed = request::place(self.shared.caller, self.cluster, view, options, may_join);
            let standing = placed.await?;
            let is_joined = standing.replaced.is_none();
            let is_partial = is_joined && standing.view.requested_options().iter().any(leaves_pods);
            if is_joined {
                let options = standing.view.options.as_deref().unwrap_or("no options");
                self.note(&format!(
                    "joined request {}, which has {options}",
                    standing.id
                ));
            }
            let outcome = self.follow(standing, wait).await?;
            if !is_partial {
                return Ok(outcome);
            }
            self.note(&format!("{outcome}; now for the pods outside its selector"));
        }
    }

    pub async fn watch(&mut self) -> anyhow::Result<String> {
        self.only_watches = true;
        let standing = Standing {
            id: (self.view.request_in_force()).context("no drain is requested")?,
            view: self.view.clone(),
            replaced: None,
        };
        let outcome = self.follow(standing, true).await?;
        ensure!(
            self.view.unschedulable,
            "the node was uncordoned after its drain"
        );
        Ok(outcome)
    }

    async fn follow(&mut self, standing: Standing, wait: bool) -> anyhow::Result<String> {
        self.adopt(standing.id.clone(), &standing.view);
        let Some(mut status) = self.first_status(&standing.view).await? else {
            let (caller, cluster) = (self.shared.caller, self.cluster);
            let fate = match &standing.replaced {
                Some(before) => request::withdraw(caller, cluster, &standing.id, before).await,
                None => "the request stands",
            };
            bail!("no agent answered in {FIRST_ANSWER}, and {fate}: {ADVICE}")
        };
        loop {
            if wait {
                self.show(&status).await;
            }
            match status.phase {
                DrainPhase::Done => return Ok(status.headline()),
                DrainPhase::Failed if self.is_too_new(&status) => bail!(
                    "{}. The agent is older than this command: upgrade it, or leave that flag out",
                    status.headline()
                ),
                DrainPhase::Failed | DrainPhase::Cancelled => bail!("{}", status.headline()),
                _ if !wait => return Ok(format!("the agent has taken request {}", status.request)),
                _ => status = self.next_status().await?,
            }
        }
    }

    /// The agent has refused options that this program can read.
    fn is_too_new(&self, status: &DrainStatus) -> bool {
        status.message.contains("unknown field") && self.view.requested_options().is_some()
    }

    fn adopt(&mut self, request: String, view: &NodeView) {
        let options = view.requested_options().unwrap_or_default();
        (self.request, self.timeout, self.latest) = (request, options.timeout, None);
        self.progress.set_options(options);
    }

    /// `None` if no agent answers.
    async fn first_status(&mut self, view: &NodeView) -> anyhow::Result<Option<DrainStatus>> {
        if let Some(status) = self.handle_view(view)? {
            return Ok(Some(status));
        }
        match timeout(FIRST_ANSWER.0, self.next_status()).await {
            Ok(status) => status.map(Some),
            // A quiet watch proves nothing.
            Err(_) => self.read_node().await,
        }
    }

    /// Waits for the status to change. Only the wait for the first has no limit.
    async fn next_status(&mut self) -> anyhow::Result<DrainStatus> {
        loop {
            let read_at = self.latest.as_ref().and_then(|it| it.silence.next_read());
            let news = tokio::select! {
                Some(event) = self.node.recv() => self.handle_event(event).await?,
                Some(change) = self.pods.next() => {
                    self.progress.handle_pods(change);
                    None
                }
                () = sleep_until(read_at.unwrap_or_else(Instant::now)), if read_at.is_some() => {
                    self.read_node().await?
                }
            };
            if let Some(status) = news {
                return Ok(status);
            }
        }
    }

    async fn handle_event(
        &mut self,
        event: WatchEvent<NodeView>,
    ) -> anyhow::Result<Option<DrainStatus>> {
        match event {
            WatchEvent::Listed(views) => match views.first() {
                Some(view) => self.handle_view(view),
                // The node is gone, or the server's cache lags.
                None => self.read_node().await,
            },
            WatchEvent::Changed(view) => self.handle_view(&view),
            WatchEvent::Deleted(_) => bail!(NODE_DELETED),
            // Interruptions pile up during a slow read.
            WatchEvent::Interrupted(_) => match self.read_at {
                Some(at) if at.elapsed() < BETWEEN_READS => Ok(None),
                _ => self.read_node().await,
            },
        }
    }

    /// Returns the status if it has changed.
    fn handle_view(&mut self, view: &NodeView) -> anyhow::Result<Option<DrainStatus>> {
        if view.version < self.view.version {
            return Ok(None);
        }
        self.view.clone_from(view);
        let in_force = match self.only_watches {
            true => view.request_in_force(),
            false => view.request.clone(),
        };
        match in_force.context("somebody cancelled the request")? {
            same if same == self.request => {}
            other if self.only_watches => {
                self.note(&format!(
                    "request {other} took the place of {}",
                    self.request
                ));
                // The clock for the agent's silence runs on.
                let latest = self.latest.take();
                self.adopt(other, view);
                self.latest = latest;
            }
            other => bail!("request {other} took this one's place"),
        }
        let latest = self.latest.as_ref();
        let status = view.drain_status().filter(|status| {
            status.request == self.request && latest.is_none_or(|it| it.status != *status)
        });
        if let Some(status) = &status {
            self.latest = Some(Latest {
                status: status.clone(),
                silence: Silence::after(status, self.timeout, Instant::now()),
            });
        }
        Ok(status)
    }

    async fn read_node(&mut self) -> anyhow::Result<Option<DrainStatus>> {
        let sent = Instant::now();
        let read = self.shared.caller.call(|| self.cluster.read_node()).await;
        self.read_at = Some(Instant::now());
        let read = optional::<Node, _>(&self.cluster.node, read);
        if let Ok(found) = &read
            && let Some(status) = self.handle_view(found.as_ref().context(NODE_DELETED)?)?
        {
            return Ok(Some(status));
        }
        let Some(Latest { status, silence }) = &mut self.latest else {
            return Ok(None);
        };
        if let Err(failure) = read {
            if let Some(limit) = silence.handle_failed_read(sent, Instant::now()) {
                bail!("cannot read the node for {limit}: {failure}; the request stands");
            }
        } else if let Some(limit) = silence.handle_same_status(Instant::now()) {
            bail!(
                "no news from the agent for {limit}, after \"{}\"; the request stands: {ADVICE}",
                status.headline()
            );
        }
        Ok(None)
    }

    /// Without a free watch, the node's progress names only the pods that its status does.
    fn watch_pods(&mut self) {
        let permit = self.pod_watch.take();
        self.pod_watch = permit.or_else(|| self.shared.pod_watches.try_acquire().ok());
        if self.pod_watch.is_some() {
            self.pods = self.cluster.watch_pods();
        }
    }

    async fn show(&mut self, status: &DrainStatus) {
        if self.pod_watch.is_none() && status.phase == DrainPhase::Draining {
            self.watch_pods();
        }
        let deadline = Instant::now() + POD_WATCH_LAG;
        while status.phase.is_final()
            && self.progress.lags_behind(status)
            && let Ok(Some(change)) = timeout_at(deadline, self.pods.next()).await
        {
            self.progress.handle_pods(change);
        }
        let frame = self.progress.frame(status);
        (self.shared.display.borrow_mut()).show(&self.cluster.node, frame);
    }

    fn note(&self, text: &str) {
        (self.shared.display.borrow_mut()).note(&self.cluster.node, text);
    }
}
