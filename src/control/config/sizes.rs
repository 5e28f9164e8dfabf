//! Says what is wrong with a size that was refused, and how it can be written.

use super::syntax::{memory, with_unit};
use super::{Directive, LoadError, Syntax};
use crate::base::words;

/// No size is longer, so neither is the part of a bad one that is worth showing.
const MAX_SHOWN: usize = 32;

/// The error for the first of `values` that should be a size and is none.
pub(super) fn fault(name: &'static str, row: &Directive, values: &[Vec<u8>]) -> Option<LoadError> {
    // A space before the unit makes two words of one size.
    let whole = values.join(&b' ');
    let sizes = match (row.syntax, row.name) {
        (Syntax::Memory(..), _) => vec![&whole],
        (_, "maxmemory-clients") if !whole.ends_with(b"%") => vec![&whole],
        (_, "client-output-buffer-limit") => {
            values.as_chunks().0.iter().flat_map(|[_, hard, soft, _]| [hard, soft]).collect()
        }
        _ => return None,
    };
    let bad = sizes.into_iter().find(|size| memory(size).is_none())?;
    let bad = &bad[..bad.len().min(MAX_SHOWN)];
    let example = meant(bad).unwrap_or_else(|| "100mb".into());
    Some(LoadError::Size { name, quoted: words::quote(bad), example })
}

/// A valid way to write such sizes as `1.5gb`, `2 GB`, `512Mi` and `1tb`.
fn meant(word: &[u8]) -> Option<String> {
    let word = str::from_utf8(word).ok()?.to_ascii_lowercase();
    let (number, unit) = word.split_at(word.find(char::is_alphabetic)?);
    let power = "kmgt".find(unit.chars().next()?)? as i32 + 1;
    let base: f64 = match &unit[1..] {
        "" => 1000.0,
        "b" | "i" | "ib" => 1024.0,
        _ => return None,
    };
    let bytes = number.trim().parse::<f64>().ok()? * base.powi(power);
    (bytes >= 0.0).then(|| with_unit(bytes.round() as u64))
}
