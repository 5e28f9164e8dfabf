//! The lines of a configuration file, as editors on any system save it.

use crate::base::words::{self, UnbalancedQuotes};

const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

/// The lines of `text`, without their ends or a byte order mark.
///
/// A lone CR ends a line too. Otherwise a file saved that way would pass as one long comment.
pub fn lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    let text = text.strip_prefix(BYTE_ORDER_MARK).unwrap_or(text);
    text.split_inclusive(|&byte| byte == b'\n').flat_map(|line| {
        let line = line.strip_suffix(b"\n").unwrap_or(line);
        line.strip_suffix(b"\r").unwrap_or(line).split(|&byte| byte == b'\r')
    })
}

/// Joins `lines` into a text with the byte order mark and the line ends that `old` has.
pub(super) fn join_like(old: &[u8], lines: &[Vec<u8>]) -> Vec<u8> {
    let start = if old.starts_with(BYTE_ORDER_MARK) { BYTE_ORDER_MARK } else { b"" };
    let end: &[u8] = if memchr::memmem::find(old, b"\r\n").is_some() { b"\r\n" } else { b"\n" };
    start.iter().chain(lines.iter().flat_map(|line| line.iter().chain(end))).copied().collect()
}

/// The words of `line`. A comment has none.
pub(super) fn words(line: &[u8]) -> Result<Vec<Vec<u8>>, UnbalancedQuotes> {
    if line.trim_ascii_start().starts_with(b"#") { Ok(Vec::new()) } else { words::split(line) }
}
