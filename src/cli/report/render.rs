//! Runs as a table for a terminal, and as a page that needs no script and no other file.

use super::chart::{Axis, Curve, MOST_CURVES, escape, figure};
use super::distribution::{COLUMNS, Moment, Run, duration};
use crate::cli::logger::one_line;

const POINTS_PER_NINE: u32 = 60;
/// More labels than this would touch.
const MOST_NINES: u32 = 7;

/// A heading, what its runs are, and the runs.
pub(in crate::cli) type Section<'a> = (&'a str, &'a str, &'a [Run]);

fn cells(run: &Run) -> impl Iterator<Item = String> {
    let latencies = COLUMNS.map(|(.., quantile)| duration(run.distribution.micros_at(quantile)));
    [run.distribution.count().to_string()].into_iter().chain(latencies)
}

fn headings<'a>() -> impl Iterator<Item = &'a str> {
    ["count"].into_iter().chain(COLUMNS.map(|(heading, ..)| heading))
}

/// Names come last, since their width on a terminal is not known.
pub(in crate::cli) fn table(kind: &str, runs: &[Run]) -> String {
    let mut text: String = headings().map(|heading| format!("{heading:>10}")).collect();
    text += &format!("  {kind}\n");
    for run in runs {
        text.extend(cells(run).map(|cell| format!(" {cell:>9}")));
        text += &format!("  {}\n", one_line(&run.name));
    }
    text
}

pub(in crate::cli) fn page(title: &str, notes: &[String], sections: &[Section]) -> String {
    let (title, style) = (escape(title), include_str!("page.css"));
    let mut page = format!(
        "<!DOCTYPE html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n\
         <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n\
         <title>{title}</title>\n<style>\n{style}</style>\n<h1>{title}</h1>\n"
    );
    page.extend(notes.iter().map(|note| format!("<p>{}</p>\n", escape(note))));
    for (heading, kind, runs) in sections.iter().filter(|(.., runs)| !runs.is_empty()) {
        if !heading.is_empty() {
            page += &format!("<h2>{}</h2>\n", escape(heading));
        }
        page += &(html_table(kind, runs) + &by_percentile(runs) + &over_time(runs));
    }
    page + "</html>\n"
}

fn html_table(kind: &str, runs: &[Run]) -> String {
    let has_rates = runs.iter().any(|run| run.ops_per_second.is_some());
    let headings = [kind].into_iter().chain(has_rates.then_some("requests/s")).chain(headings());
    let headings: String = headings.map(|heading| format!("<th>{heading}</th>")).collect();
    let row = |run: &Run| {
        let rate = run.ops_per_second.map(|rate| format!("{rate:.0}")).unwrap_or_default();
        let cells = has_rates.then_some(rate).into_iter().chain(cells(run));
        let cells: String = cells.map(|cell| format!("<td>{cell}</td>")).collect();
        format!("<tr><th>{}</th>{cells}</tr>\n", escape(&run.name))
    };
    let rows: String = runs.iter().map(row).collect();
    format!(
        "<div class=\"table\"><table><thead><tr>{headings}</tr></thead>\n\
         <tbody>{rows}</tbody></table></div>\n"
    )
}

fn by_percentile(runs: &[Run]) -> String {
    // A curve ends where it has one request left, at its maximum.
    let reach = |run: &Run| (run.distribution.count().max(2) as f64).log10().min(MOST_NINES.into());
    let curve = |run: &Run| {
        let steps = (0..).map(|step| f64::from(step) / f64::from(POINTS_PER_NINE));
        let point = |nines: f64| (nines, run.distribution.micros_at(1.0 - 0.1f64.powf(nines)));
        let points = steps.take_while(|nines| *nines < reach(run)).map(point);
        let end = (reach(run), run.distribution.micros_at(1.0));
        Curve { name: run.name.clone(), points: points.chain([end]).collect() }
    };
    let mut plotted: Vec<_> = runs.iter().collect();
    let mut caption = String::from("Latency by percentile");
    if runs.len() > MOST_CURVES {
        let p99 = |run: &Run| run.distribution.micros_at(0.99);
        plotted.sort_by(|a, b| p99(b).total_cmp(&p99(a)));
        plotted.truncate(MOST_CURVES);
        caption += &format!(", of the {MOST_CURVES} with the highest p99");
    }
    let nines = plotted.iter().map(|run| reach(run).ceil() as u32).fold(2, u32::max);
    let curves: Vec<_> = plotted.into_iter().map(curve).collect();
    figure(&caption, &Axis::percentile(nines), &Axis::latency(&curves), &curves)
}

fn over_time(runs: &[Run]) -> String {
    let seconds = runs.iter().flat_map(|run| &run.timeline).map(|moment| moment.second);
    if seconds.clone().next().is_none() || runs.len() > MOST_CURVES {
        return String::new();
    }
    let time = Axis::linear("Time since the start (s)", seconds);
    let curve = |name: &str, run: &Run, figure: &dyn Fn(&Moment) -> Option<f64>| {
        let points = run.timeline.iter().filter_map(|at| Some((at.second, figure(at)?)));
        let absence = if run.timeline.is_empty() { " (no data)" } else { "" };
        Curve { name: format!("{name}{absence}"), points: points.collect() }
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
