//! Conversions between the typed fields of `Config` and canonical text.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::num::NonZeroUsize;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::str::FromStr;

use super::choices::Choice;
use super::syntax::{join, text};
use super::{OutputLimit, OutputLimits};
use crate::base::words;

/// The size of the C library's CPU set.
const MAX_CPUS: usize = 1024;

/// A type that holds a directive's value.
pub(super) trait Field: Sized {
    fn show(&self) -> Vec<u8>;

    /// Reads text that the directive's syntax has passed. `None` if it does not fit this type.
    fn changed_to(&self, value: &[u8]) -> Option<Self>;
}

pub(super) fn number<T: FromStr>(word: &[u8]) -> Option<T> {
    str::from_utf8(word).ok()?.parse().ok()
}

/// Reads a list such as `0-3,8` into ascending CPU numbers. `0-7:2` is every second one.
pub fn cpu_list(list: &[u8]) -> Option<Vec<usize>> {
    let mut cpus = BTreeSet::new();
    for part in str::from_utf8(list).ok()?.split_terminator(',') {
        let (part, step) = part.split_once(':').unwrap_or((part, "1"));
        let step: NonZeroUsize = step.trim().parse().ok()?;
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        let (first, last): (usize, usize) = (first.trim().parse().ok()?, last.trim().parse().ok()?);
        if first > last || last >= MAX_CPUS {
            return None;
        }
        cpus.extend((first..=last).step_by(step.get()));
    }
    Some(cpus.into_iter().collect())
}

macro_rules! number_fields {
    ($($number:ty),+) => {$(
        impl Field for $number {
            fn show(&self) -> Vec<u8> {
                text(self)
            }

            fn changed_to(&self, value: &[u8]) -> Option<Self> {
                number(value)
            }
        }
    )+};
}

number_fields!(u16, u32, u64, usize, i32, i64, f64);

impl<T: Choice> Field for T {
    fn show(&self) -> Vec<u8> {
        self.word().into()
    }

    fn changed_to(&self, value: &[u8]) -> Option<Self> {
        T::ALL.iter().copied().find(|choice| choice.word().as_bytes() == value)
    }
}

impl Field for Vec<u8> {
    fn show(&self) -> Vec<u8> {
        self.clone()
    }

    fn changed_to(&self, value: &[u8]) -> Option<Self> {
        Some(value.into())
    }
}

impl Field for PathBuf {
    fn show(&self) -> Vec<u8> {
        self.as_os_str().as_bytes().into()
    }

    fn changed_to(&self, value: &[u8]) -> Option<Self> {
        Some(OsStr::from_bytes(value).into())
    }
}

/// The empty path is no path.
impl Field for Option<PathBuf> {
    fn show(&self) -> Vec<u8> {
        self.as_ref().map(Field::show).unwrap_or_default()
    }

    fn changed_to(&self, value: &[u8]) -> Option<Self> {
        Some((!value.is_empty()).then(|| OsStr::from_bytes(value).into()))
    }
}

/// Words without spaces, such as addresses.
impl Field for Vec<String> {
    fn show(&self) -> Vec<u8> {
        self.join(" ").into()
    }

    fn changed_to(&self, value: &[u8]) -> Option<Self> {
        Some(str::from_utf8(value).ok()?.split_whitespace().map(String::from).collect())
    }
}

/// CPU numbers.
impl Field for Vec<usize> {
    fn show(&self) -> Vec<u8> {
        let runs = self.chunk_by(|cpu, next| cpu + 1 == *next).map(|run| match run {
            [first, .., last] => format!("{first}-{last}"),
            _ => run[0].to_string(),
        });
        runs.collect::<Vec<_>>().join(",").into()
    }

    fn changed_to(&self, value: &[u8]) -> Option<Self> {
        cpu_list(value)
    }
}

/// Old and new command names.
impl Field for Vec<(Vec<u8>, Vec<u8>)> {
    fn show(&self) -> Vec<u8> {
        join(&self.iter().cloned().flat_map(<[_; 2]>::from).collect::<Vec<_>>()).into()
    }

    fn changed_to(&self, value: &[u8]) -> Option<Self> {
        let names = words::split(value).ok()?;
        Some(names.as_chunks::<2>().0.iter().cloned().map(<(_, _)>::from).collect())
    }
}

impl Field for OutputLimits {
    fn show(&self) -> Vec<u8> {
        let classes = [("normal", self.normal), ("slave", self.replica), ("pubsub", self.pubsub)];
        let limits = classes.map(|(class, OutputLimit { hard, soft, soft_seconds })| {
            format!("{class} {hard} {soft} {soft_seconds}")
        });
        limits.join(" ").into()
    }

    /// Classes that `value` does not name keep their limits.
    fn changed_to(&self, value: &[u8]) -> Option<Self> {
        let mut limits = *self;
        for [class, hard, soft, seconds] in words::split(value).ok()?.as_chunks().0 {
            let limit = match &class[..] {
                b"normal" => &mut limits.normal,
                b"pubsub" => &mut limits.pubsub,
                _ => &mut limits.replica,
            };
            let soft_seconds = number(seconds)?;
            *limit = OutputLimit { hard: number(hard)?, soft: number(soft)?, soft_seconds };
        }
        Some(limits)
    }
}
