//! The forms that values take.

use std::ops::RangeInclusive;

use super::error::ValueError::{self, Expected, NotOneOf, OutOfRange, Rule, WordCount};
use crate::base::{integer, words};

/// A value in the form that `CONFIG GET` shows, or why there is none.
pub(super) type Canonical = Result<Vec<u8>, ValueError>;

/// Checks a value's words. The second argument is what earlier lines gave the same directive at
/// start-up, for the few whose lines add up.
pub(super) type Check<Words> = fn(&Words, &[u8]) -> Canonical;

const KIB: u64 = 1 << 10;
const MIB: u64 = 1 << 20;
const GIB: u64 = 1 << 30;

/// What a directive takes.
#[derive(Clone, Copy)]
pub enum Syntax {
    /// `yes` or `no`.
    Flag,
    /// An integer within these bounds.
    Integer(i64, i64),
    /// A number of bytes within these bounds, with an optional unit.
    Memory(u64, u64),
    OneOf(&'static [&'static str]),
    /// Any bytes, and how help describes them.
    Text(&'static str),
    /// One word with rules of its own.
    Word(&'static str, Check<[u8]>),
    /// Any number of words, of which `CONFIG REWRITE` puts at most `per_line` on a line.
    List {
        hint: &'static str,
        per_line: usize,
        check: Check<[Vec<u8>]>,
    },
}

impl Syntax {
    pub(super) const fn list(hint: &'static str, check: Check<[Vec<u8>]>) -> Self {
        Self::List { hint, per_line: usize::MAX, check }
    }

    /// A placeholder for the value, for help and error messages.
    pub fn hint(self) -> String {
        match self {
            Self::Flag => "yes|no".into(),
            Self::Integer(..) => "NUMBER".into(),
            Self::Memory(..) => "BYTES".into(),
            Self::OneOf(names) => names.join("|"),
            Self::Text(hint) | Self::Word(hint, _) | Self::List { hint, .. } => hint.into(),
        }
    }

    pub(super) fn parse(self, words: &[Vec<u8>], earlier: &[u8]) -> Canonical {
        match (self, words) {
            (Self::List { check, .. }, [word]) if word.is_empty() => check(&[], earlier),
            (Self::List { check, .. }, [_, ..]) => check(words, earlier),
            (Self::Flag, [word]) => {
                one_of(word, &["yes", "no"]).map(Vec::from).or(Err(Expected("'yes' or 'no'")))
            }
            (Self::Integer(min, max), [word]) => integer_in(word, min..=max).map(text),
            (Self::Memory(min, max), [word]) => {
                within(memory(word).ok_or(Expected("a memory value"))?, min..=max).map(text)
            }
            (Self::OneOf(names), [word]) => one_of(word, names).map(Vec::from),
            (Self::Text(_), [word]) => Ok(word.clone()),
            (Self::Word(_, check), [word]) => check(word, earlier),
            _ => Err(WordCount),
        }
    }

    /// What follows the name on each line of a file that sets the canonical `value`.
    pub(super) fn spell(self, value: &[u8]) -> Vec<String> {
        match self {
            Self::List { per_line, .. } if !value.is_empty() => {
                let words = words::split(value).expect("a canonical list is quoted properly");
                words.chunks(per_line).map(join).collect()
            }
            Self::Memory(..) => vec![memory(value).map_or_else(|| spell_word(value), with_unit)],
            Self::Text(_) => vec![words::quote(value)],
            _ => vec![spell_word(value)],
        }
    }
}

pub(super) fn text(value: impl ToString) -> Vec<u8> {
    value.to_string().into_bytes()
}

/// Puts spaces between `words`, and quotes only those that need it.
pub(super) fn join(words: &[Vec<u8>]) -> String {
    words.iter().map(|word| spell_word(word)).collect::<Vec<_>>().join(" ")
}

fn spell_word(word: &[u8]) -> String {
    let plain = |byte: &u8| byte.is_ascii_graphic() && !b"\"'".contains(byte);
    if !word.is_empty() && word.iter().all(plain) {
        String::from_utf8_lossy(word).into_owned()
    } else {
        words::quote(word)
    }
}

pub(super) fn one_of(word: &[u8], names: &'static [&str]) -> Result<&'static str, ValueError> {
    let found = names.iter().copied().find(|name| word.eq_ignore_ascii_case(name.as_bytes()));
    found.ok_or(NotOneOf(names))
}

pub(super) fn integer_in(word: &[u8], range: RangeInclusive<i64>) -> Result<i64, ValueError> {
    within(integer::parse(word).ok_or(Rule("argument couldn't be parsed into an integer"))?, range)
}

pub(super) fn within<T: Copy + Into<i128>>(
    value: T,
    range: RangeInclusive<T>,
) -> Result<T, ValueError> {
    let bounds @ [min, max] = [*range.start(), *range.end()].map(T::into);
    if (min..=max).contains(&value.into()) { Ok(value) } else { Err(OutOfRange(bounds.into())) }
}

/// Reads a size such as `100mb`. As in Redis, no digits mean zero and too many mean the maximum.
pub(super) fn memory(word: &[u8]) -> Option<u64> {
    let (digits, unit) = word.split_at(word.iter().take_while(|b| b.is_ascii_digit()).count());
    let unit = match &unit.to_ascii_lowercase()[..] {
        b"" | b"b" => 1,
        b"k" => 1_000,
        b"m" => 1_000_000,
        b"g" => 1_000_000_000,
        b"kb" => KIB,
        b"mb" => MIB,
        b"gb" => GIB,
        _ => return None,
    };
    let count = digits.iter().fold(0u64, |count, digit| {
        count.saturating_mul(10).saturating_add(u64::from(digit - b'0'))
    });
    Some(count.saturating_mul(unit))
}

pub(super) fn with_unit(bytes: u64) -> String {
    [(GIB, "gb"), (MIB, "mb"), (KIB, "kb")]
        .into_iter()
        .find(|&(size, _)| bytes != 0 && bytes.is_multiple_of(size))
        .map_or_else(|| bytes.to_string(), |(size, unit)| format!("{}{unit}", bytes / size))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_have_decimal_and_binary_units() {
        let sizes = [("7", 7), ("7B", 7), ("2k", 2000), ("2KB", 2048), ("1g", 1_000_000_000)];
        for (word, bytes) in sizes {
            assert_eq!(memory(word.as_bytes()), Some(bytes), "{word}");
        }
        assert_eq!(memory(b"99999999999999gb"), Some(u64::MAX));
        for word in ["-1", "1.5gb", "1 gb", "1tb", "1,000"] {
            assert_eq!(memory(word.as_bytes()), None, "{word}");
        }
    }

    #[test]
    fn sizes_are_written_in_the_largest_whole_unit() {
        assert_eq!([0, 1000, 1536 * KIB, 3 * GIB].map(with_unit), ["0", "1000", "1536kb", "3gb"]);
    }
}
