//! Each baseline fault, in a lab of its own.

use std::fmt;

use anyhow::Result;
use holdfast_tests::heartbeat::{Fault, Group, Trial, TrialResult};
use holdfast_tests::sim::modelled_trial;
use serde::Serialize;

use super::{Report, chart};

#[derive(Serialize)]
struct Trials(Vec<TrialResult>);

pub async fn run(report: &Report) -> Result<()> {
    let mut trials = Trials(Vec::new());
    for fault in Fault::BASELINE {
        println!("{fault}");
        trials.0.push(Trial::start().await?.run(fault).await?);
    }
    report.record(&trials)?;
    report.write("silences.svg", chart::silences(&trials.0))?;
    trials.0.iter().try_for_each(TrialResult::keeps_the_promise)
}

impl fmt::Display for Trials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\n{:<55}", "longest silence, and nodes NotReady")?;
        for group in Group::ALL {
            write!(f, "{group:>25}")?;
        }
        write!(f, "{:>25}", "simulated kubelet alone")?;
        for trial in &self.0 {
            write!(f, "\n{:<55}", trial.fault.to_string())?;
            for group in Group::ALL {
                let (silence, lost) = (trial.longest_silence(group), trial.not_ready(group));
                let nodes = trial.of(group).count();
                write!(f, "{:>25}", format!("{silence:.1} s, {lost} of {nodes}"))?;
            }
            let modelled = modelled_trial(trial.fault).longest_silence(Group::KubeletAlone);
            write!(f, "{modelled:>23.1} s")?;
        }
        Ok(())
    }
}
