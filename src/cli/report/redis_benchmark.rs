//! What `redis-benchmark --csv` prints, also after a spreadsheet has saved it.
//!
//! It does not escape the quotes in a test's name, so a CSV reader would misread such a row. Only
//! that column is text, so it is what is left once the others have been split off.

use super::measurement::Measurement;
use super::run::{Latencies, Run, is_plausible};

const QUANTILES: [(&str, f64); 5] = [
    ("min_latency_ms", 0.0),
    ("p50_latency_ms", 0.5),
    ("p95_latency_ms", 0.95),
    ("p99_latency_ms", 0.99),
    ("max_latency_ms", 1.0),
];

/// What a spreadsheet calls a row that sums up the others. No command has such a name.
const SUMMARIES: [&str; 7] =
    ["total", "totals", "grand total", "subtotal", "sum", "average", "mean"];

#[derive(Debug, PartialEq, thiserror::Error)]
pub(super) enum ReadError {
    #[error("line {0} is no row of redis-benchmark's CSV")]
    Line(usize),
    #[error("line {line}: {column} is {cell:?}, which is not a number such as 1234.5")]
    Number { line: usize, column: String, cell: String },
    #[error("it has redis-benchmark's heading, but no test")]
    Empty,
}

struct Heading {
    separator: char,
    columns: Vec<String>,
    /// The column of the names.
    test: usize,
}

fn bare(cell: &str) -> &str {
    let cell = cell.trim();
    cell.strip_prefix('"').and_then(|cell| cell.strip_suffix('"')).unwrap_or(cell).trim()
}

impl Heading {
    fn parse(line: &str) -> Option<Self> {
        let separator = line.chars().find(|it| [',', ';', '\t'].contains(it))?;
        let name = |cell| bare(cell).to_lowercase().replace(' ', "_");
        let columns = Vec::from_iter(line.split(separator).map(name));
        let test = columns.iter().position(|name| name == "test")?;
        columns.iter().any(|name| name == "rps").then_some(Self { separator, columns, test })
    }

    fn is_summary(&self, text: &str) -> bool {
        let name = bare(text.split(self.separator).nth(self.test).unwrap_or_default());
        SUMMARIES.contains(&&*name.trim_end_matches(':').to_lowercase())
    }

    fn row(&self, text: &str, line: usize) -> Result<Run, ReadError> {
        let mut cells = Vec::from_iter(text.splitn(self.test + 1, self.separator));
        let rest = cells.pop().unwrap_or_default();
        let later = Vec::from_iter(rest.rsplitn(self.columns.len() - self.test, self.separator));
        let cells = Vec::from_iter(cells.into_iter().chain(later.into_iter().rev()).map(bare));
        // A quoted name with the end of a cell in it shows that the row has cells to spare.
        let boundary = format!("\"{}\"", self.separator);
        if cells.len() < self.columns.len() || cells[self.test].contains(&boundary) {
            return Err(ReadError::Line(line));
        }
        let number = |column: &str| {
            let index = self.columns.iter().position(|name| name == column)?;
            // Where commas do not separate cells, they may be decimal marks. Thousands of requests
            // and milliseconds both have three digits after the mark, but only the first are grouped.
            let cell = cells[index];
            let is_grouped =
                column == "rps" && cell.rsplit_once(',').is_some_and(|it| it.1.len() == 3);
            let number =
                cell.replace(',', ".").parse().ok().filter(|it| is_plausible(it) && !is_grouped);
            Some(number.ok_or(ReadError::Number { line, column: column.into(), cell: cell.into() }))
        };
        let quantiles = QUANTILES
            .iter()
            .filter_map(|(column, at)| Some(number(column)?.map(|millis| (*at, millis * 1e3))));
        let latencies =
            Latencies::Some { count: None, quantiles: quantiles.collect::<Result<_, _>>()? };
        // It prints this for a test that took less than a millisecond.
        let is_endless = cells.contains(&"inf");
        let ops_per_second = number("rps").filter(|_| !is_endless).transpose()?;
        Ok(Run { ops_per_second, ..Run::new(cells[self.test].into(), latencies) })
    }
}

pub(super) fn has_heading(text: &str) -> bool {
    text.lines().any(|line| Heading::parse(line).is_some())
}

/// Lines before the heading, such as its warnings, are skipped. Several outputs may be joined.
pub(super) fn read(name: String, text: &str) -> Result<Measurement, ReadError> {
    let (mut heading, mut runs) = (None, Vec::new());
    for (line, number) in text.lines().zip(1..) {
        let is_blank = line.chars().all(|it| it.is_whitespace() || ",;\"".contains(it));
        match (Heading::parse(line), &heading) {
            (next @ Some(_), _) => heading = next,
            _ if is_blank || line.starts_with("WARNING:") => {}
            (None, Some(heading)) if Heading::is_summary(heading, line) => {}
            (None, Some(heading)) => runs.push(Heading::row(heading, line, number)?),
            (None, None) => {}
        }
    }
    if runs.is_empty() {
        return Err(ReadError::Empty);
    }
    let note = "Measured by redis-benchmark, which records only a few percentiles, and no date, host or version.";
    Ok(Measurement { name, notes: vec![note.into()], runs, ..Measurement::default() })
}

#[cfg(test)]
mod tests {
    use super::*;

    const PRINTED: &str = r#""test","rps","avg_latency_ms","min_latency_ms","p50_latency_ms","p95_latency_ms","p99_latency_ms","max_latency_ms"
"SET","2500.50","0.600","0.125","0.500","1.000","2.250","8.000"
"#;

    fn figures(text: &str) -> Result<Vec<String>, ReadError> {
        let line = |run: &Run| {
            let micros = [0.5, 0.9, 0.99, 1.0].map(|at| run.micros_at(at).unwrap_or(-1.0));
            format!("{} {:?} {micros:?}", run.name, run.ops_per_second)
        };
        Ok(read(String::new(), text)?.runs.iter().map(line).collect())
    }

    #[test]
    fn a_table_gives_only_the_percentiles_that_it_has_however_it_was_saved() {
        let plain = PRINTED.replace('"', "");
        for text in [
            PRINTED.into(),
            format!(
                "WARNING: Could not fetch server CONFIG\n{}",
                PRINTED.replace('\n', "\r\n\r\n")
            ),
            plain.replace(',', ";").replace('.', ",") + ";;;;;;;\n",
            plain.replace(',', "\t").replace('_', " ").to_uppercase(),
            plain.clone() + "Total,2500.5,1,1,1,1,1,1\n\"AVERAGE:\",2500.5,,,,,,\n",
            plain.replace("test,rps", "rps,test").replace("SET,2500.50", "2500.50,SET"),
        ] {
            assert_eq!(figures(&text).unwrap(), ["SET Some(2500.5) [500.0, -1.0, 2250.0, 8000.0]"]);
        }
        assert_eq!(figures(&PRINTED.repeat(2)).unwrap().len(), 2);
    }

    #[test]
    fn a_name_may_have_quotes_and_commas_that_are_not_escaped() {
        let text = PRINTED.replace("SET", r#"eval return "a,b" 0"#);
        assert!(figures(&text).unwrap()[0].starts_with(r#"eval return "a,b" 0 Some(2500.5)"#));
    }

    #[test]
    fn damage_is_an_error() {
        for (old, new) in
            [("0.500", "soon"), ("0.500", "-1"), (r#","8.000""#, ""), ("2500.50", "2,500.50")]
        {
            assert!(figures(&PRINTED.replace(old, new)).is_err(), "{new}");
        }
        assert_eq!(figures(PRINTED.lines().next().unwrap()), Err(ReadError::Empty));
    }
}
