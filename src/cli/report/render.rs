//! Runs as a table for a terminal, and as a page that needs no script and no other file.

use super::chart::{MOST_CURVES, PLAIN_CURVES, escape};
use super::distribution::{COLUMNS, duration};
use super::origin::Origin;
use super::plots::{by_percentile, by_shard, over_time};
use super::run::Run;
use crate::cli::logger::one_line;

/// In place of a figure that was not recorded.
const UNKNOWN: &str = "-";

#[derive(Default)]
pub(in crate::cli) struct Page {
    pub(in crate::cli) title: String,
    /// Why the figures must not be taken as they stand.
    pub(in crate::cli) warnings: Vec<String>,
    pub(in crate::cli) notes: Vec<String>,
}

pub(in crate::cli) struct Section<'a> {
    pub(in crate::cli) heading: &'a str,
    pub(in crate::cli) layout: Layout,
    pub(in crate::cli) runs: &'a [Run],
}

/// What the runs of a section are.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::cli) enum Layout {
    Runs,
    /// Only the first few are plotted.
    Commands,
    /// In the order of their numbers.
    Shards,
}

impl<'a> Section<'a> {
    pub(in crate::cli) fn of_runs(runs: &'a [Run]) -> Self {
        Self { heading: "", layout: Layout::Runs, runs }
    }

    pub(in crate::cli) fn of_commands(runs: &'a [Run]) -> Self {
        Self { heading: "By command", layout: Layout::Commands, runs }
    }

    pub(in crate::cli) fn kind(&self) -> &'static str {
        match self.layout {
            Layout::Runs => "Run",
            Layout::Commands => "Command",
            Layout::Shards => "Shard",
        }
    }

    fn render(&self) -> String {
        const CAPTION: &str = "Latency by percentile";
        let all = Vec::from_iter(self.runs);
        let table = html_table(self.kind(), &all);
        match self.layout {
            Layout::Runs if all.len() > MOST_CURVES => {
                let caption = format!("{CAPTION}, of the {MOST_CURVES} with the highest p99");
                table + &by_percentile(&caption, &slowest(all, MOST_CURVES))
            }
            Layout::Commands if all.len() > PLAIN_CURVES => {
                let caption = format!("{CAPTION}, of the first {PLAIN_CURVES}");
                table + &by_percentile(&caption, &all[..PLAIN_CURVES])
            }
            Layout::Shards if all.len() > PLAIN_CURVES => {
                let (count, worst) = (all.len(), slowest(all, PLAIN_CURVES));
                format!(
                    "{}<p>The {PLAIN_CURVES} shards with the highest p99:</p>\n{}\
                     <details><summary>All {count} shards</summary>\n{table}</details>\n",
                    by_shard(self.runs),
                    html_table(self.kind(), &worst),
                )
            }
            _ => table + &by_percentile(CAPTION, &all) + &over_time(self.runs),
        }
    }
}

fn slowest(mut runs: Vec<&Run>, count: usize) -> Vec<&Run> {
    let p99 = |run: &Run| run.micros_at(0.99).unwrap_or_default();
    runs.sort_by(|a, b| p99(b).total_cmp(&p99(a)));
    runs.truncate(count);
    runs
}

impl Page {
    pub(in crate::cli) fn render(&self, sections: &[Section]) -> String {
        let (title, style) = (escape(&self.title), include_str!("page.css"));
        let mut page = format!(
            "<!DOCTYPE html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n\
             <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n\
             <title>{title}</title>\n<style>\n{style}</style>\n<h1>{title}</h1>\n"
        );
        for warning in &self.warnings {
            page += &format!("<p class=\"warning\">{}</p>\n", escape(warning));
        }
        page.extend(self.notes.iter().map(|note| format!("<p>{}</p>\n", escape(note))));
        for section in sections.iter().filter(|section| !section.runs.is_empty()) {
            if !section.heading.is_empty() {
                page += &format!("<h2>{}</h2>\n", escape(section.heading));
            }
            page += &section.render();
        }
        let written = escape(&Origin::here().circumstances());
        page + &format!("<footer>Written {written}.</footer>\n</html>\n")
    }
}

fn cells(run: &Run) -> impl Iterator<Item = String> {
    let latencies = COLUMNS.map(|(.., quantile)| run.micros_at(quantile).map(duration));
    let cells = [run.count().map(|count| count.to_string())].into_iter().chain(latencies);
    cells.map(|cell| cell.unwrap_or(UNKNOWN.into()))
}

fn headings<'a>() -> impl Iterator<Item = &'a str> {
    ["count"].into_iter().chain(COLUMNS.map(|(heading, ..)| heading))
}

type Extra = (&'static str, fn(&Run) -> Option<String>);

/// The further columns that have something to show.
fn extras(runs: &[&Run]) -> Vec<Extra> {
    let rate: Extra = ("requests/s", |run| Some(format!("{:.0}", run.ops_per_second?)));
    let errors: Extra = ("errors", |run| Some(run.errors?.to_string()));
    let has_rates = runs.iter().any(|run| run.ops_per_second.is_some());
    let has_errors = runs.iter().any(|run| run.errors > Some(0));
    has_rates.then_some(rate).into_iter().chain(has_errors.then_some(errors)).collect()
}

fn extra_cells(extras: &[Extra], run: &Run) -> impl Iterator<Item = String> {
    extras.iter().map(|(_, cell)| cell(run).unwrap_or(UNKNOWN.into()))
}

/// Names come last, since their width on a terminal is not known.
pub(in crate::cli) fn table(kind: &str, runs: &[Run]) -> String {
    let extras = extras(&Vec::from_iter(runs));
    let mut text: String = headings().map(|heading| format!("{heading:>10}")).collect();
    text.extend(extras.iter().map(|(heading, _)| format!(" {heading:>11}")));
    text += &format!("  {kind}\n");
    for run in runs {
        text.extend(cells(run).map(|cell| format!(" {cell:>9}")));
        text.extend(extra_cells(&extras, run).map(|cell| format!(" {cell:>11}")));
        text += &format!("  {}\n", one_line(&run.name));
    }
    text
}

fn html_table(kind: &str, runs: &[&Run]) -> String {
    let extras = extras(runs);
    let headings = [kind].into_iter().chain(extras.iter().map(|it| it.0)).chain(headings());
    let headings: String = headings.map(|heading| format!("<th>{heading}</th>")).collect();
    let row = |run: &&Run| {
        let cells = extra_cells(&extras, run).chain(cells(run));
        let cells: String = cells.map(|cell| format!("<td>{cell}</td>")).collect();
        format!("<tr><th>{}</th>{cells}</tr>\n", escape(&run.name))
    };
    let rows: String = runs.iter().map(row).collect();
    format!(
        "<div class=\"table\"><table><thead><tr>{headings}</tr></thead>\n\
         <tbody>{rows}</tbody></table></div>\n"
    )
}
