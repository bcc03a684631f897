//! What a dry run found on one node, as text and as JSON.

use anyhow::ensure;
use holdfast_common::drain::Concern;
use serde::Serialize;

#[derive(Serialize)]
pub struct Forecast {
    pub waves: Vec<Wave>,
    pub staying: Vec<StayingPod>,
    pub warnings: Vec<String>,
    /// What keeps the drain from finishing.
    pub stops: Vec<String>,
    /// The agent would evict nothing.
    #[serde(skip)]
    pub is_refused: bool,
}

#[derive(Serialize)]
pub struct Wave {
    pub name: String,
    pub pods: Vec<LeavingPod>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct LeavingPod {
    /// `namespace/name`.
    pub pod: String,
    pub volumes: Vec<String>,
    pub takes_slot: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shares_slot_of: Option<String>,
    /// What blocks it now.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub waiting_for: Option<String>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct StayingPod {
    pub pod: String,
    pub reason: String,
}

impl Forecast {
    pub fn lines(&self) -> Vec<String> {
        let mut lines = Vec::new();
        for (number, wave) in (1..).zip(&self.waves) {
            lines.push(format!("wave {number}, {}", wave.name));
            lines.extend(wave.pods.iter().map(LeavingPod::line));
        }
        let staying = self.staying.iter();
        lines.extend(staying.map(|it| format!("stays: {} {}", it.pod, it.reason)));
        let warnings = self.warnings.iter().cloned().map(Concern::Warning);
        let stops = self.stops.iter().cloned().map(Concern::Stop);
        lines.extend(warnings.chain(stops).map(|concern| concern.to_string()));
        lines
    }

    /// Fails if the drain would be refused, or could not finish.
    pub fn verdict(&self) -> anyhow::Result<String> {
        ensure!(
            !self.is_refused,
            "Dry run: the drain would stop before its first eviction"
        );
        ensure!(self.stops.is_empty(), "Dry run: the drain could not finish");
        let leaving = || self.waves.iter().flat_map(|wave| &wave.pods);
        Ok(format!(
            "Dry run: {} would move, {} of them blocked now, and {} would stay",
            leaving().count(),
            leaving().filter(|pod| pod.waiting_for.is_some()).count(),
            self.staying.len()
        ))
    }
}

impl LeavingPod {
    fn line(&self) -> String {
        let pod = &self.pod;
        let line = match &self.shares_slot_of {
            Some(first) => format!("  {pod} shares the slot of {first}"),
            None if self.takes_slot => {
                format!("  {pod} takes a slot for {}", self.volumes.join(", "))
            }
            None => format!("  {pod} goes at once"),
        };
        match &self.waiting_for {
            Some(obstacle) => format!("{line}; blocked: waits for {obstacle}"),
            None => line,
        }
    }
}
