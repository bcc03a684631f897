//! Hands the machine's jobs to the tasks that run them, which may log and so are on another thread.

use std::collections::BTreeMap;

use holdfast_common::client::Job;
use tokio::sync::watch;

/// One start of a job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Run {
    pub job: Job,
    number: u64,
}

/// For each job, the run that should be under way.
pub type WantedRuns = BTreeMap<Job, watch::Receiver<Option<Run>>>;

/// The driver's side.
pub struct Jobs {
    wanted: BTreeMap<Job, watch::Sender<Option<Run>>>,
    started: u64,
}

impl Jobs {
    pub fn new() -> Self {
        Self {
            wanted: Job::ALL.map(|job| (job, watch::Sender::new(None))).into(),
            started: 0,
        }
    }

    pub fn subscribe(&self) -> WantedRuns {
        let all = self.wanted.iter();
        all.map(|(job, run)| (*job, run.subscribe())).collect()
    }

    pub fn start(&mut self, job: Job) {
        self.started += 1;
        let number = self.started;
        self.wanted[&job].send_replace(Some(Run { job, number }));
    }

    pub fn stop(&mut self, job: Job) {
        self.wanted[&job].send_replace(None);
    }

    /// Returns false if that run has been stopped or replaced already.
    pub fn finish(&mut self, run: Run) -> bool {
        self.wanted[&run.job].send_if_modified(|wanted| wanted.take_if(|it| *it == run).is_some())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_end_of_the_current_run_counts() {
        let mut jobs = Jobs::new();
        let wanted = jobs.subscribe();
        let [replaced, current, stopped] =
            [Job::WatchNode, Job::WatchNode, Job::ReadNode].map(|job| {
                jobs.start(job);
                wanted[&job].borrow().unwrap()
            });
        jobs.stop(Job::ReadNode);
        let counted = [replaced, stopped, current, current].map(|run| jobs.finish(run));
        assert_eq!(counted, [false, false, true, false]);
    }
}
