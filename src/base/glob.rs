//! Redis's glob patterns: `*`, `?`, `[a-z]`, `[^abc]` and `\` escapes.
//!
//! A pattern is compiled into the stretches between its stars. The outer two must lie at the ends
//! of the text, and each inner one is best taken as early as possible, so matching never goes back
//! and takes time in proportion to the text.

use memchr::memmem::Finder;

use super::bytes::are_equal;

/// Redis gives up on a pattern with more runs of stars than this, and clients can see that.
const MAX_STAR_RUNS: usize = 1000;
/// The most bytes that an inner stretch with a `?` or a class can stand for.
const MAX_INNER_LEN: usize = u128::BITS as usize;
/// The most `?` and classes in one stretch.
const MAX_WILDCARDS: usize = 65_536;

/// A pattern is past one of the limits.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error(
    "pattern is too complex, a part with ? or [] is limited to {MAX_INNER_LEN} characters \
     between two stars, and to {MAX_WILDCARDS} wildcards elsewhere"
)]
pub struct TooComplex;

#[derive(Default)]
pub struct Glob {
    head: Stretch,
    inner: Vec<Search>,
    /// What follows the last star, if there is one.
    tail: Option<Stretch>,
}

impl Glob {
    pub fn new(pattern: &[u8]) -> Result<Self, TooComplex> {
        Self::compile(pattern, |byte| byte)
    }

    /// For names that are in lower case, which the pattern may spell in either.
    pub fn ignoring_case(pattern: &[u8]) -> Result<Self, TooComplex> {
        Self::compile(pattern, |byte| byte.to_ascii_lowercase())
    }

    fn compile(mut pattern: &[u8], fold: impl Fn(u8) -> u8) -> Result<Self, TooComplex> {
        let mut glob = Self { head: Stretch::read(&mut pattern, &fold)?, ..Self::default() };
        while !pattern.is_empty() {
            pattern = &pattern[pattern.iter().take_while(|&&byte| byte == b'*').count()..];
            let stretch = Stretch::read(&mut pattern, &fold)?;
            if glob.inner.len() == MAX_STAR_RUNS && stretch.len() > 0 {
                let head = Stretch { bytes: vec![0], wildcards: vec![(0, ByteSet::default())] };
                return Ok(Self { head, ..Self::default() });
            } else if pattern.is_empty() {
                glob.tail = Some(stretch);
            } else {
                glob.inner.push(Search::new(&stretch)?);
            }
        }
        Ok(glob)
    }

    /// Whether the pattern matches all of `text`.
    ///
    /// As in Redis, the empty text matches only the empty pattern. Commands for which a lone `*`
    /// means every key, such as `KEYS` and `SCAN`, use a [`Filter`].
    pub fn matches(&self, text: &[u8]) -> bool {
        let Some(tail) = &self.tail else { return self.head.matches(text) };
        let Some(spare) = text.len().checked_sub(self.head.len() + tail.len()) else {
            return false;
        };
        let (start, rest) = text.split_at(self.head.len());
        let (middle, end) = rest.split_at(spare);
        !text.is_empty()
            && self.head.matches(start)
            && tail.matches(end)
            && self.inner.iter().try_fold(middle, |text, search| search.skip_past(text)).is_some()
    }
}

/// A glob, or none for `*`, which as a glob would miss the empty name.
#[derive(Default)]
pub struct Filter {
    glob: Option<Glob>,
    effort_per_byte: usize,
}

impl Filter {
    pub fn parse(pattern: &[u8]) -> Result<Self, TooComplex> {
        let glob = (pattern != b"*").then(|| Glob::new(pattern)).transpose()?;
        let effort_per_byte = glob.as_ref().map_or(1, |glob| {
            let wildcards = glob.tail.iter().chain([&glob.head]).map(|it| it.wildcards.len());
            if glob.inner.is_empty() && wildcards.sum::<usize>() <= 8 { 1 } else { 4 }
        });
        Ok(Self { glob, effort_per_byte })
    }

    #[inline]
    pub fn matches(&self, name: &[u8]) -> bool {
        self.glob.as_ref().is_none_or(|glob| glob.matches(name))
    }

    /// About what it takes to match a name and copy it. Reading a byte counts as one.
    #[inline]
    pub fn effort(&self, name: &[u8]) -> usize {
        name.len() * self.effort_per_byte
    }
}

/// A part of a pattern with no star, which matches texts of one length.
#[derive(Default)]
struct Stretch {
    /// With a placeholder for each wildcard.
    bytes: Vec<u8>,
    wildcards: Vec<(usize, ByteSet)>,
}

impl Stretch {
    /// Takes all that comes before the next star.
    fn read(pattern: &mut &[u8], fold: impl Fn(u8) -> u8) -> Result<Self, TooComplex> {
        let mut stretch = Self::default();
        loop {
            let (set, rest) = match *pattern {
                [] | [b'*', ..] => return Ok(stretch),
                [b'?', rest @ ..] => (ByteSet::default().complement(), rest),
                [b'[', b'^', class @ ..] => {
                    let (set, rest) = ByteSet::read(class, &fold);
                    (set.complement(), rest)
                }
                [b'[', class @ ..] => ByteSet::read(class, &fold),
                [b'\\', literal, rest @ ..] | [literal, rest @ ..] => {
                    stretch.bytes.push(fold(*literal));
                    *pattern = rest;
                    continue;
                }
            };
            if stretch.wildcards.len() == MAX_WILDCARDS {
                return Err(TooComplex);
            }
            stretch.wildcards.push((stretch.len(), set));
            stretch.bytes.push(0);
            *pattern = rest;
        }
    }

    fn len(&self) -> usize {
        self.bytes.len()
    }

    #[inline]
    fn matches(&self, text: &[u8]) -> bool {
        let mut from = 0;
        text.len() == self.len()
            && self.wildcards.iter().all(|(at, set)| {
                let literal = std::mem::replace(&mut from, at + 1)..*at;
                set.has(text[*at]) && are_equal(&text[literal.clone()], &self.bytes[literal])
            })
            && are_equal(&text[from..], &self.bytes[from..])
    }
}

/// Finds an inner stretch.
enum Search {
    Literal(Box<Finder<'static>>),
    /// The shift-and method. Bit `n` of a byte's mask says that it may stand at place `n`.
    Masks {
        masks: Box<[u128; 256]>,
        len: usize,
    },
}

impl Search {
    fn new(stretch: &Stretch) -> Result<Self, TooComplex> {
        if stretch.wildcards.is_empty() {
            return Ok(Self::Literal(Box::new(Finder::new(&stretch.bytes).into_owned())));
        } else if stretch.len() > MAX_INNER_LEN {
            return Err(TooComplex);
        }
        let mut masks = Box::new([0; 256]);
        for (at, &byte) in stretch.bytes.iter().enumerate() {
            masks[usize::from(byte)] |= 1 << at;
        }
        for (at, set) in &stretch.wildcards {
            for (byte, mask) in (0..=u8::MAX).zip(masks.iter_mut()) {
                *mask = *mask & !(1 << at) | u128::from(set.has(byte)) << at;
            }
        }
        Ok(Self::Masks { masks, len: stretch.len() })
    }

    /// What follows the first occurrence in `text`.
    fn skip_past<'a>(&self, text: &'a [u8]) -> Option<&'a [u8]> {
        let end = match self {
            Self::Literal(finder) => finder.find(text)? + finder.needle().len(),
            Self::Masks { masks, len } => {
                let (mut prefixes, whole) = (0, 1 << (len - 1));
                1 + text.iter().position(|&byte| {
                    prefixes = (prefixes << 1 | 1) & masks[usize::from(byte)];
                    prefixes & whole != 0
                })?
            }
        };
        Some(&text[end..])
    }
}

/// A bit for each byte: first for those below 128, then for the rest.
#[derive(Clone, Copy, Default)]
struct ByteSet([u128; 2]);

impl ByteSet {
    /// A class, and the pattern after it. An unclosed class takes all the rest.
    fn read(mut class: &[u8], fold: impl Fn(u8) -> u8) -> (Self, &[u8]) {
        let mut set = Self::default();
        loop {
            let (low, high, rest) = match class {
                [] => return (set, class),
                [b']', rest @ ..] => return (set, rest),
                [b'\\', literal, rest @ ..] => (*literal, *literal, rest),
                // Redis orders the ends as C's signed `char`, and before it folds their case.
                [a, b'-', b, rest @ ..] if a.cast_signed() <= b.cast_signed() => {
                    (fold(*a), fold(*b), rest)
                }
                [a, b'-', b, rest @ ..] => (fold(*b), fold(*a), rest),
                [literal, rest @ ..] => (fold(*literal), fold(*literal), rest),
            };
            set.add(low.cast_signed().into(), high.cast_signed().into());
            class = rest;
        }
    }

    /// Adds the bytes whose signed values are from `low` to `high`.
    fn add(&mut self, low: i32, high: i32) {
        let from = |bit: i32| u128::MAX.unbounded_shl(bit.max(0) as u32);
        for (half, first) in self.0.iter_mut().zip([0, -128]) {
            *half |= from(low - first) & !from(high + 1 - first);
        }
    }

    fn complement(self) -> Self {
        Self(self.0.map(|half| !half))
    }

    #[inline]
    fn has(&self, byte: u8) -> bool {
        self.0[usize::from(byte / 128)] >> (byte % 128) & 1 == 1
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn matches(pattern: &[u8], text: &[u8]) -> bool {
        Glob::new(pattern).unwrap().matches(text)
    }

    #[test]
    fn matches_as_redis_does() {
        let cases: &[(&str, &[&str], &[&str])] = &[
            ("", &[""], &["a"]),
            ("*", &["a", "*"], &[""]),
            ("h?l*o**", &["hello", "halo", "heloop"], &["hlo", "Hello"]),
            ("*ab*abc", &["ababc", "xabxababc"], &["abc", "ababcx"]),
            ("[a-cx]", &["b", "x"], &["d", "-"]),
            ("[c-a]", &["b"], &["d"]),
            ("[^a]b", &["cb"], &["ab", "b"]),
            (r"\*[\]]\", &[r"*]\"], &[r"a]\"]),
            ("[ab", &["a"], &["[ab"]),
            ("[]a", &[], &["a", "]a"]),
            ("[a-]", &["^", "a"], &["-"]),
        ];
        for (pattern, hits, misses) in cases {
            for text in hits.iter().chain(*misses) {
                let matched = matches(pattern.as_bytes(), text.as_bytes());
                assert_eq!(matched, hits.contains(text), "{pattern:?} on {text:?}");
            }
        }
    }

    #[test]
    fn folds_case_except_for_an_escape_in_a_class() {
        assert!(Glob::ignoring_case(b"MAX[A-N]*Y").unwrap().matches(b"maxmemory"));
        assert!(!Glob::ignoring_case(br"[\A]").unwrap().matches(b"a"));
    }

    #[test]
    fn many_stars_end_quickly() {
        let text = b"a".repeat(50_000);
        assert!(!matches(&[b"a*".repeat(200), b"b".to_vec()].concat(), &text));
        assert!(matches(&b"*?".repeat(1000), &text));
        assert!(!matches(&b"*?".repeat(1001), &text));
    }

    #[test]
    fn matches_what_trying_every_split_matches() {
        fn by_trial(elements: &[(&[u8], &[u8])], text: &[u8]) -> bool {
            match elements {
                [] => text.is_empty(),
                [(b"*", _), rest @ ..] => (0..=text.len()).any(|at| by_trial(rest, &text[at..])),
                [(_, bytes), rest @ ..] => {
                    text.first().is_some_and(|it| bytes.contains(it)) && by_trial(rest, &text[1..])
                }
            }
        }
        const BYTES: &[u8] = b"a\0\xf0";
        let elements: [(&[u8], &[u8]); 8] = [
            (b"*", b""),
            (b"*", b""),
            (b"a", b"a"),
            (b"\\\0", b"\0"),
            (b"?", BYTES),
            (b"[^a]", b"\0\xf0"),
            (b"[\x01-\xe0]", b"\0\xf0"),
            (b"[*a]", b"a"),
        ];
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let chosen: Vec<_> = (0..rng.u8(..8)).map(|_| elements[rng.usize(..8)]).collect();
            let text: Vec<_> = (0..rng.u8(1..9)).map(|_| BYTES[rng.usize(..3)]).collect();
            let pattern: Vec<_> = chosen.iter().flat_map(|(it, _)| it.iter().copied()).collect();
            assert_eq!(matches(&pattern, &text), by_trial(&chosen, &text), "{pattern:?} {text:?}");
        }
    }

    #[test]
    fn long_stretches_are_matched_in_one_pass_or_refused() {
        let (text, long) = ("a".repeat(2_000_000), "a".repeat(1_000_000));
        let marks = |count| "?".repeat(count);
        for pattern in [format!("*{long}b*"), format!("*{long}?b"), format!("*{}b*", marks(127))] {
            assert!(!matches(pattern.as_bytes(), text.as_bytes()));
            assert!(matches(pattern.as_bytes(), format!("{text}b").as_bytes()));
        }
        for pattern in [format!("*{}b*", marks(128)), marks(MAX_WILDCARDS + 1)] {
            assert_eq!(Glob::new(pattern.as_bytes()).err(), Some(TooComplex));
        }
    }
}
