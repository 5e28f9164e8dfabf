//! The text format of `INFO`.

use std::fmt::Display;
use std::io::Write as _;

#[derive(Default)]
pub struct Report(pub Vec<u8>);

impl Report {
    pub fn title(&mut self, title: &str) {
        let gap = if self.0.is_empty() { "" } else { "\r\n" };
        _ = write!(self.0, "{gap}# {title}\r\n");
    }

    /// `name` has no line break.
    pub fn field(&mut self, name: impl AsRef<str>, value: impl Display) {
        self.0.extend_from_slice(name.as_ref().as_bytes());
        self.0.push(b':');
        let start = self.0.len();
        _ = write!(self.0, "{value}");
        // A path must not be able to start a line of its own.
        let ends_line = |byte: &&mut u8| matches!(byte, b'\r' | b'\n');
        self.0[start..].iter_mut().filter(ends_line).for_each(|byte| *byte = b' ');
        self.0.extend_from_slice(b"\r\n");
    }

    /// Counts of things that cannot happen in this server, for the tools that expect them.
    pub fn zeros(&mut self, names: &[&str]) {
        names.iter().for_each(|name| self.field(name, '0'));
    }

    pub fn size(&mut self, name: &str, bytes: usize) {
        self.field(name, bytes);
        let unit = (bytes.max(1).ilog2() / 10).min(5);
        let scaled = bytes as f64 / (1u64 << (10 * unit)) as f64;
        let letter = ["B", "K", "M", "G", "T", "P"][unit as usize];
        let decimals = if unit == 0 { 0 } else { 2 };
        self.field([name, "_human"].concat(), format_args!("{scaled:.decimals$}{letter}"));
    }
}
