//! Prometheus's text format.

use std::fmt::{Display, Write};
use std::time::Duration;

use crate::base::Histogram;
use crate::protocol::REDIS_VERSION;

/// Bounds of buckets, as powers of two of nanoseconds: from 256 ns to 17 s.
const BOUNDS: std::ops::RangeInclusive<u32> = 8..=34;

pub(super) fn seconds(nanos: u64) -> f64 {
    nanos as f64 / 1e9
}

pub fn label(name: &str, value: impl Display) -> String {
    let value = value.to_string().replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
    format!("{name}=\"{value}\"")
}

#[derive(Default)]
pub struct Page(String);

impl Page {
    /// What a server and a sentinel both begin with. `age` is that of the sample that follows.
    pub fn preamble(is_ready: bool, age: Option<Duration>) -> Self {
        let mut page = Self::default();
        let versions =
            [label("version", env!("CARGO_PKG_VERSION")), label("redis_version", REDIS_VERSION)];
        page.family("build_info", "The release, in its labels.", [(versions.join(","), 1)]);
        page.single("ready", "Whether /health says that it is ready.", Some(u8::from(is_ready)));
        let help = "How old the other figures are. It grows while a command holds a shard.";
        page.single("sample_age_seconds", help, age.map(|age| age.as_secs_f64()));
        page
    }

    pub fn into_text(self) -> String {
        self.0
    }

    /// A metric without labels, which has no value where it has no meaning.
    pub fn single(&mut self, name: &str, help: &str, value: Option<impl Display>) {
        self.family(name, help, value.map(|value| (String::new(), value)));
    }

    fn heading(&mut self, name: &str, kind: &str, help: &str) {
        _ = writeln!(self.0, "# HELP slotwise_{name} {help}\n# TYPE slotwise_{name} {kind}");
    }

    /// Each series has its labels and its value. A name that ends in `_total` is a counter.
    pub fn family(
        &mut self,
        name: &str,
        help: &str,
        series: impl IntoIterator<Item = (String, impl Display)>,
    ) {
        self.heading(name, if name.ends_with("_total") { "counter" } else { "gauge" }, help);
        for (labels, value) in series {
            _ = match &*labels {
                "" => writeln!(self.0, "slotwise_{name} {value}"),
                _ => writeln!(self.0, "slotwise_{name}{{{labels}}} {value}"),
            };
        }
    }

    /// Each series has its label, its buckets and its sum, in nanoseconds.
    pub(super) fn histograms<'a>(
        &mut self,
        name: &str,
        help: &str,
        series: impl Iterator<Item = (String, &'a Histogram, u64)>,
    ) {
        self.heading(name, "histogram", help);
        for (label, histogram, nanos) in series {
            for bound in BOUNDS.map(|power| 1 << power) {
                let (le, count) = (seconds(bound), histogram.count_below(bound));
                _ = writeln!(self.0, "slotwise_{name}_bucket{{{label},le=\"{le}\"}} {count}");
            }
            let (count, sum) = (histogram.count(), seconds(nanos));
            _ = writeln!(self.0, "slotwise_{name}_bucket{{{label},le=\"+Inf\"}} {count}");
            _ = writeln!(self.0, "slotwise_{name}_sum{{{label}}} {sum}");
            _ = writeln!(self.0, "slotwise_{name}_count{{{label}}} {count}");
        }
    }
}
