//! The benchmark's charts, as SVG.

mod svg;

use holdfast_sim::sweep::{Point, Sweep};
use holdfast_tests::heartbeat::{Group, TrialResult};

use self::svg::{Anchor, Axis, Svg, WIDTH};

const TOP: f64 = 104.0;
const GRACE_SECONDS: f64 = 50.0;

/// A line for each pace: the share of nodes lost, against the length of the outage.
pub fn nodes_lost(sweep: &Sweep) -> String {
    let bottom = 360.0;
    let subtitle = format!("Simulated: {} nodes, {}", sweep.nodes, sweep.outage);
    let mut svg = Svg::new("Nodes that go NotReady", &subtitle, bottom + 60.0);
    svg.legend([
        "kubelet alone",
        "Holdfast, default (43 s)",
        "Holdfast, write-free (37 s)",
    ]);
    let seconds = |point: Option<&Point>| point.map_or(0.0, |point| point.seconds as f64);
    let x = Axis {
        values: (seconds(sweep.points.first()), seconds(sweep.points.last())),
        pixels: (68.0, WIDTH - 32.0),
    };
    let y = Axis {
        values: (0.0, 100.0),
        pixels: (bottom, TOP),
    };
    for percent in (0..=100).step_by(25) {
        let at = y.place(percent.into());
        svg.line("grid", [(x.pixels.0, at), (x.pixels.1, at)]);
        svg.note(x.pixels.0 - 10.0, at, Anchor::End, &format!("{percent}%"));
    }
    for point in &sweep.points {
        let (at, label) = (x.place(seconds(Some(point))), point.seconds.to_string());
        svg.note(at, bottom + 18.0, Anchor::Middle, &label);
    }
    let x_label = "length of the outage of all API servers, in seconds";
    svg.note(WIDTH / 2.0, bottom + 42.0, Anchor::Middle, x_label);

    let shares = |point: &Point| [point.kubelets_alone, point.default, point.write_free];
    for series in [0, 2, 1] {
        let points = sweep.points.iter().map(|point| {
            let percent = shares(point)[series] * 100.0;
            (x.place(seconds(Some(point))), y.place(percent))
        });
        svg.curve(series, points);
    }
    svg.finish()
}

/// A bar for each group of nodes: its longest silence in each fault.
pub fn silences(trials: &[TrialResult]) -> String {
    let (row, bar) = (76.0, 14.0);
    let bottom = TOP + row * trials.len() as f64;
    let mut svg = Svg::new(
        "Longest silence of a node's Lease",
        "Measured: real kubelets and a real control plane, at default timers",
        bottom + 36.0,
    );
    svg.legend(Group::ALL.map(|group| group.to_string()));
    let all = trials.iter().flat_map(|trial| &trial.nodes);
    let longest = (all.map(|node| node.silence_seconds.0)).fold(GRACE_SECONDS, f64::max);
    let x = Axis {
        values: (0.0, longest),
        pixels: (24.0, WIDTH - 150.0),
    };
    let grace = x.place(GRACE_SECONDS);
    svg.line("limit", [(grace, TOP - 6.0), (grace, bottom + 4.0)]);
    svg.note(grace, bottom + 18.0, Anchor::Middle, "grace period, 50 s");

    for (index, trial) in trials.iter().enumerate() {
        let top = TOP + row * index as f64;
        svg.label(x.pixels.0, top + 4.0, &trial.fault.to_string());
        for (series, group) in Group::ALL.into_iter().enumerate() {
            let silence = trial.longest_silence(group);
            let (end, y) = (x.place(silence), top + 15.0 + (bar + 2.0) * series as f64);
            svg.bar(series, (x.pixels.0, y), (end - x.pixels.0, bar));
            let lost = if trial.not_ready(group) > 0 {
                ", NotReady"
            } else {
                ""
            };
            let figure = format!("{silence:.1} s{lost}");
            svg.note(end + 6.0, y + bar / 2.0, Anchor::Start, &figure);
        }
    }
    svg.finish()
}

#[cfg(test)]
mod tests {
    use holdfast_sim::fleet::Outage;
    use holdfast_tests::heartbeat::Fault;
    use holdfast_tests::sim::modelled_trial;

    use super::*;

    #[test]
    fn a_curve_runs_from_corner_to_corner() {
        let point = |seconds, share| Point {
            seconds,
            kubelets_alone: share,
            write_free: 0.0,
            default: 0.0,
        };
        let chart = nodes_lost(&Sweep {
            nodes: 10,
            outage: Outage::EtcdStalls,
            points: vec![point(30, 0.0), point(60, 1.0)],
        });
        assert!(
            chart.contains(r#"points="68.0,360.0 728.0,104.0""#),
            "{chart}"
        );
    }

    #[test]
    fn each_bar_has_its_figure() {
        let trial = modelled_trial(Fault::OneServerLosesEtcd);
        let figure = format!(
            "{:.1} s, NotReady",
            trial.longest_silence(Group::KubeletAlone)
        );
        let chart = silences(&[trial]);
        assert_eq!(chart.matches("NotReady").count(), 1);
        assert!(chart.contains(&figure), "{chart}");
    }
}
