//! Charts, drawn as SVG.

use super::distribution::{duration, plain};

const WIDTH: f64 = 900.0;
const HEIGHT: f64 = 380.0;
const LEFT: f64 = 84.0;
const RIGHT: f64 = WIDTH - 44.0;
const TOP: f64 = 14.0;
const BOTTOM: f64 = HEIGHT - 54.0;

/// Readers who confuse red and green can tell these apart. Further curves differ by their dashes.
const COLOURS: [&str; 6] = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#444444"];
const DASHES: [&str; 3] = ["none", "8 4", "2 3"];
pub(super) const PLAIN_CURVES: usize = COLOURS.len();
pub(super) const MOST_CURVES: usize = COLOURS.len() * DASHES.len();

pub(super) struct Curve {
    pub(super) name: String,
    pub(super) points: Vec<(f64, f64)>,
    pub(super) shape: Shape,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Shape {
    Line,
    /// A line through a few points, which are all that was measured.
    MarkedLine,
    Dots,
    Rings,
    /// One for each whole number.
    Bars,
}

/// It runs from its first tick to its last.
pub(super) struct Axis {
    title: &'static str,
    ticks: Vec<(f64, String)>,
    scale: fn(f64) -> f64,
}

impl Axis {
    /// Of microseconds.
    pub(super) fn latency(curves: &[Curve]) -> Self {
        let scale = |micros: f64| micros.max(1e-3).log10();
        let values = curves.iter().flat_map(|curve| &curve.points).map(|point| scale(point.1));
        let low = values.clone().reduce(f64::min).unwrap_or(0.0);
        let high = values.fold(low, f64::max) + 0.01;
        let multiples: &[f64] = if high - low < 3.5 { &[1.0, 2.0, 5.0] } else { &[1.0] };
        let decades = (low.floor() as i32..=high.ceil() as i32).map(|power| 10f64.powi(power));
        let all: Vec<_> = decades.flat_map(|ten| multiples.iter().map(move |m| m * ten)).collect();
        let first = all.partition_point(|tick| scale(*tick) <= low).saturating_sub(1);
        let last = all.partition_point(|tick| scale(*tick) < high).min(all.len() - 1);
        let ticks = all[first..=last].iter().map(|tick| (*tick, duration(*tick))).collect();
        Self { title: "Latency (log scale)", ticks, scale }
    }

    /// Of nines: 2 is the 99th percentile.
    pub(super) fn percentile(nines: u32) -> Self {
        let tick = |nines: u32| {
            let percent = 100.0 - 100.0 / 10f64.powi(nines as i32);
            (f64::from(nines), format!("{}%", plain(percent, nines as usize)))
        };
        Self { title: "Percentile", ticks: (0..=nines).map(tick).collect(), scale: |x| x }
    }

    /// Of the numbers below `count`, with half a place to spare at each end.
    pub(super) fn shards(count: usize) -> Self {
        let step = count.div_ceil(16).next_power_of_two();
        let numbers = (0..count).step_by(step).map(|number| (number as f64, number.to_string()));
        let [first, last] = [-0.5, count as f64 - 0.5].map(|end| [(end, String::new())]);
        let ticks = first.into_iter().chain(numbers).chain(last).collect();
        Self { title: "Shard", ticks, scale: |x| x }
    }

    /// From zero.
    pub(super) fn linear(title: &'static str, values: impl Iterator<Item = f64>) -> Self {
        let most = values.fold(0.01, f64::max);
        let decade = 10f64.powf((most / 8.0).log10().floor());
        let step = [1.0, 2.0, 5.0].map(|m| m * decade).into_iter().find(|step| most / step <= 8.0);
        let step = step.unwrap_or(10.0 * decade);
        let label = |value: f64| match most {
            ..1e4 => plain(value, 3),
            _ if value == 0.0 => "0".into(),
            ..1e6 => plain(value / 1e3, 3) + "k",
            _ => plain(value / 1e6, 3) + "M",
        };
        let values = (0..=(most / step).ceil() as u32).map(|count| f64::from(count) * step);
        Self { title, ticks: values.map(|value| (value, label(value))).collect(), scale: |x| x }
    }

    fn place(&self, value: f64, from: f64, to: f64) -> f64 {
        let [low, high, value] =
            [self.ticks[0].0, self.ticks[self.ticks.len() - 1].0, value].map(self.scale);
        from + (to - from) * (value - low) / (high - low)
    }
}

/// A figure with its legend, which is outside the plot so that it can cover nothing.
pub(super) fn figure(caption: &str, x: &Axis, y: &Axis, curves: &[Curve]) -> String {
    let (across, up) = (|value| x.place(value, LEFT, RIGHT), |value| y.place(value, BOTTOM, TOP));
    let caption = escape(caption);
    let mut out = format!(
        "<figure><figcaption>{caption}</figcaption>\n\
         <svg viewBox=\"0 0 {WIDTH} {HEIGHT}\" role=\"img\" aria-label=\"{caption}\">\n"
    );
    for (value, label) in &x.ticks {
        let (at, below) = (across(*value), BOTTOM + 20.0);
        out += &format!("<path class=\"grid\" d=\"M{at:.1} {TOP}V{BOTTOM}\"/>");
        out += &format!("<text x=\"{at:.1}\" y=\"{below}\">{label}</text>\n");
    }
    for (value, label) in &y.ticks {
        let (at, beside) = (up(*value), LEFT - 8.0);
        out += &format!("<path class=\"grid\" d=\"M{LEFT} {at:.1}H{RIGHT}\"/>");
        out += &format!("<text class=\"y\" x=\"{beside}\" y=\"{at:.1}\">{label}</text>\n");
    }
    let (centre, middle, foot) = ((LEFT + RIGHT) / 2.0, (TOP + BOTTOM) / 2.0, HEIGHT - 8.0);
    out += &format!("<text class=\"title\" x=\"{centre}\" y=\"{foot}\">{}</text>\n", x.title);
    let upright = format!("translate(16 {middle}) rotate(-90)");
    out += &format!("<text class=\"title\" transform=\"{upright}\">{}</text>\n", y.title);
    let mut legend = String::new();
    for (index, Curve { name, points, shape }) in curves.iter().enumerate() {
        let (colour, dashes) = (COLOURS[index % COLOURS.len()], index / COLOURS.len());
        let dashes = DASHES[dashes % DASHES.len()];
        let pen = format!("class=\"curve\" stroke=\"{colour}\" stroke-dasharray=\"{dashes}\"");
        let places = Vec::from_iter(points.iter().map(|(x, y)| (across(*x), up(*y))));
        let (name, spacing) = (escape(name), across(1.0) - across(0.0));
        let drawing = draw(*shape, &places, spacing);
        out += &format!("<g {pen} fill=\"{colour}\"><title>{name}</title>{drawing}</g>\n");
        let sample = match shape {
            Shape::Line | Shape::MarkedLine => format!("<path {pen} d=\"M1 5H29\"/>"),
            Shape::Rings => format!("<g {pen}>{}</g>", draw(*shape, &[(22.0, 5.0)], WIDTH)),
            _ => format!("<circle fill=\"{colour}\" cx=\"22\" cy=\"5\" r=\"4\"/>"),
        };
        legend += &format!("<li><svg viewBox=\"0 0 30 10\">{sample}</svg><bdi>{name}</bdi></li>");
    }
    format!("{out}</svg>\n<ul class=\"legend\">{legend}</ul></figure>\n")
}

/// `spacing` is the width of one unit across.
fn draw(shape: Shape, places: &[(f64, f64)], spacing: f64) -> String {
    let each = |draw: &dyn Fn(f64, f64) -> String| -> String {
        places.iter().map(|(x, y)| draw(*x, *y)).collect()
    };
    let line = || format!("<polyline points=\"{}\"/>", each(&|x, y| format!("{x:.1},{y:.1} ")));
    let radius = (spacing / 3.0).clamp(1.5, 4.0);
    let dots = || each(&|x, y| format!("<circle cx=\"{x:.1}\" cy=\"{y:.1}\" r=\"{radius:.1}\"/>"));
    match shape {
        Shape::Line if places.len() > 1 => line(),
        Shape::MarkedLine => line() + &dots(),
        Shape::Line | Shape::Dots => dots(),
        Shape::Rings => format!("<g class=\"rings\">{}</g>", dots()),
        Shape::Bars => each(&|x, y| {
            let (left, width, height) = (x - 0.4 * spacing, 0.8 * spacing, BOTTOM - y);
            format!(
                "<rect x=\"{left:.1}\" y=\"{y:.1}\" width=\"{width:.1}\" height=\"{height:.1}\"/>"
            )
        }),
    }
}

/// Text for an element or a quoted attribute.
pub(super) fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}
