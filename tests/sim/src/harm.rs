//! What Holdfast adds to an outage, and the most that it may add where it is known to miss.

use crate::fleet::{Case, FleetResult, Outage};
use crate::scenario::Capacity;

/// Beyond what kubelets alone suffer. Negative where Holdfast gains.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Harm {
    pub percent_not_ready: f64,
    pub percent_past_grace: f64,
    pub seconds_to_recover: f64,
}

/// The known misses, by outage and by starved cores for each 200 nodes: the worst over all sizes,
/// in the order of [`Harm`]'s fields. A figure here may fall, and never rise.
#[rustfmt::skip]
const CEILINGS: [(Outage, f64, [f64; 3]); 9] = [
    (Outage::EtcdStalls,     0.1,  [6.0, 0.0, 18.0]),
    (Outage::EtcdStalls,     0.15, [0.0, 0.0, 5.0]),
    (Outage::RollingRestart, 0.1,  [0.0, 0.0, 27.0]),
    (Outage::ServersDown,    0.1,  [22.0, 12.0, 18.0]),
    (Outage::ServersDown,    0.15, [2.0, 0.0, 10.0]),
    (Outage::ServersDown,    0.2,  [0.0, 0.0, 7.0]),
    (Outage::ServersFreeze,  0.1,  [17.0, 2.0, 26.0]),
    (Outage::ServersFreeze,  0.15, [20.0, 21.0, 11.0]),
    (Outage::ServersFreeze,  0.2,  [0.0, 9.0, 4.0]),
];

impl Harm {
    const TARGET: Self = Self {
        percent_not_ready: 0.0,
        percent_past_grace: 0.0,
        seconds_to_recover: 1.0,
    };

    pub fn of(result: &FleetResult) -> Self {
        let (with, alone) = (&result.with_holdfast, &result.kubelets_alone);
        let percent = |with: usize, alone: usize| {
            (with as f64 - alone as f64) * 100.0 / f64::from(result.case.nodes)
        };
        Self {
            percent_not_ready: percent(with.not_ready, alone.not_ready),
            percent_past_grace: percent(with.past_grace, alone.past_grace),
            seconds_to_recover: with.servers_recovered_seconds.0
                - alone.servers_recovered_seconds.0,
        }
    }

    pub fn ceiling(case: Case) -> Self {
        let known = CEILINGS.into_iter().find(|(outage, cores, _)| {
            *outage == case.outage && Capacity::starved(*cores, case.nodes) == case.capacity
        });
        known.map_or(Self::TARGET, |(_, _, [not_ready, past_grace, seconds])| {
            Self {
                percent_not_ready: not_ready,
                percent_past_grace: past_grace,
                seconds_to_recover: seconds,
            }
        })
    }

    pub fn misses(self) -> Vec<String> {
        self.beyond(Self::TARGET)
    }

    pub fn beyond(self, limit: Self) -> Vec<String> {
        let figures = |it: Self| {
            [
                it.percent_not_ready,
                it.percent_past_grace,
                it.seconds_to_recover,
            ]
        };
        let units = [
            "% of the nodes more went NotReady",
            "% of the nodes more passed the grace period",
            " s more until the servers recovered",
        ];
        (figures(self).into_iter().zip(figures(limit)).zip(units))
            .filter(|((figure, limit), _)| figure > limit)
            .map(|((figure, _), unit)| format!("{figure:.1}{unit}"))
            .collect()
    }
}
