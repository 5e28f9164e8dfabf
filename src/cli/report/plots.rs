//! Which curves a page draws of its runs.

use super::chart::{Axis, Curve, MOST_CURVES, Shape, figure};
use super::run::{Latencies, Moment, Run};

const POINTS_PER_NINE: u32 = 60;
/// More labels than this would touch.
const MOST_NINES: u32 = 7;

pub(super) fn by_percentile(caption: &str, runs: &[&Run]) -> String {
    let curves: Vec<_> = runs.iter().map(|run| percentile_curve(run)).collect();
    let reaches = curves.iter().filter_map(|curve| curve.points.last()).map(|end| end.0);
    let Some(reach) = reaches.reduce(f64::max) else { return String::new() };
    let nines = ((reach - 1e-6).ceil() as u32).max(2);
    figure(caption, &Axis::percentile(nines), &Axis::latency(&curves), &curves)
}

/// It ends where one request is left, at the maximum. Without a count, that place is not known.
fn percentile_curve(run: &Run) -> Curve {
    let reach = run.count().map(|count| (count.max(2) as f64).log10().min(MOST_NINES.into()));
    let (points, shape): (Vec<_>, _) = match &run.latencies {
        _ if run.count() == Some(0) => (Vec::new(), Shape::Line),
        Latencies::Whole(all) => {
            let steps = 0..MOST_NINES * POINTS_PER_NINE;
            let nines = steps.map(|step| f64::from(step) / f64::from(POINTS_PER_NINE));
            (nines.map(|it| (it, all.micros_at(1.0 - 0.1f64.powf(it)))).collect(), Shape::Line)
        }
        Latencies::Some { quantiles, .. } => {
            let points = quantiles.iter().map(|(at, micros)| (-(1.0 - at).log10(), *micros));
            (points.collect(), Shape::MarkedLine)
        }
    };
    let points = points.into_iter().filter(|it| it.0 < reach.unwrap_or(MOST_NINES.into()));
    Curve {
        name: run.name.clone(),
        points: points.chain(reach.zip(run.micros_at(1.0))).collect(),
        shape,
    }
}

/// `shards` are in the order of their numbers.
pub(super) fn by_shard(shards: &[Run]) -> String {
    let axis = Axis::shards(shards.len());
    let curve = |name: &str, shape, figure: &dyn Fn(&Run) -> Option<f64>| {
        let points = (0..).zip(shards).filter_map(|(at, run)| Some((f64::from(at), figure(run)?)));
        Curve { name: name.into(), points: points.collect(), shape }
    };
    // The maximum is often the p99 too, which a dot would hide.
    let shape = |quantile| if quantile == 1.0 { Shape::Rings } else { Shape::Dots };
    let latencies =
        Moment::QUANTILES.map(|(name, at)| curve(name, shape(at), &|run| run.micros_at(at)));
    let counts = [curve("count", Shape::Bars, &|run| Some(run.count()? as f64))];
    let commands = Axis::linear("Commands", counts[0].points.iter().map(|point| point.1));
    figure("Latency of each shard", &axis, &Axis::latency(&latencies), &latencies)
        + &figure("Commands of each shard", &axis, &commands, &counts)
}

pub(super) fn over_time(runs: &[Run]) -> String {
    let seconds = runs.iter().flat_map(|run| &run.timeline).map(|moment| moment.second);
    if seconds.clone().next().is_none() || runs.len() > MOST_CURVES {
        return String::new();
    }
    let time = Axis::linear("Time since the start (s)", seconds);
    let curve = |name: &str, run: &Run, figure: &dyn Fn(&Moment) -> Option<f64>| {
        let points = run.timeline.iter().filter_map(|at| Some((at.second, figure(at)?)));
        let absence = if run.timeline.is_empty() { " (no data)" } else { "" };
        Curve { name: format!("{name}{absence}"), points: points.collect(), shape: Shape::Line }
    };
    let quantile = |name, run, index: usize| curve(name, run, &|at| Some(at.micros?[index]));
    let (caption, latencies): (_, Vec<_>) = match runs {
        [run] => {
            let each = Moment::QUANTILES.iter().enumerate();
            ("Latency over time", each.map(|(at, (name, _))| quantile(name, run, at)).collect())
        }
        _ => ("p99 over time", runs.iter().map(|run| quantile(&run.name, run, 1)).collect()),
    };
    let rates: Vec<_> =
        runs.iter().map(|run| curve(&run.name, run, &|at| Some(at.ops_per_second))).collect();
    let highest = rates.iter().flat_map(|curve| &curve.points).map(|point| point.1);
    let replies = Axis::linear("Replies per second", highest);
    figure(caption, &time, &Axis::latency(&latencies), &latencies)
        + &figure("Throughput over time", &time, &replies, &rates)
}
