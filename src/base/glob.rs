//! Redis's glob patterns: `*`, `?`, `[a-z]`, `[^abc]` and `\` escapes.
//!
//! Matching takes no memory, and at worst time in proportion to pattern length times text length.

/// Redis gives up on a pattern with more runs of stars than this, and clients can see that.
const MAX_STAR_RUNS: usize = 1000;

/// Whether `pattern` matches all of `text`.
///
/// As in Redis, the empty text matches only the empty pattern. Commands for which a lone `*`
/// means every key, such as `KEYS` and `SCAN`, check for that themselves.
pub fn matches(pattern: &[u8], text: &[u8]) -> bool {
    matches_folded(pattern, text, |byte| byte)
}

/// Like [`matches`], with ASCII letters equal in either case.
pub fn matches_ignoring_case(pattern: &[u8], text: &[u8]) -> bool {
    matches_folded(pattern, text, |byte| byte.to_ascii_lowercase())
}

fn matches_folded(mut pattern: &[u8], mut text: &[u8], fold: impl Fn(u8) -> u8) -> bool {
    if text.is_empty() {
        return pattern.is_empty();
    }
    // Only the latest star ever needs to take more text: whatever an earlier one could take,
    // this one can too.
    let mut latest_star: Option<(&[u8], &[u8])> = None;
    let mut star_runs = 0;
    while let [byte, later @ ..] = text {
        if let [b'*', ..] = pattern {
            pattern = skip_stars(pattern);
            star_runs += 1;
            if pattern.is_empty() || star_runs > MAX_STAR_RUNS {
                return pattern.is_empty();
            }
            latest_star = Some((pattern, later));
        }
        if let Some(rest) = match_byte(pattern, *byte, &fold) {
            (pattern, text) = (rest, later);
        } else if let Some(retry @ (after_star, [_, next @ ..])) = latest_star {
            (pattern, text) = retry;
            latest_star = Some((after_star, next));
        } else {
            return false;
        }
    }
    skip_stars(pattern).is_empty()
}

fn skip_stars(pattern: &[u8]) -> &[u8] {
    &pattern[pattern.iter().take_while(|&&byte| byte == b'*').count()..]
}

/// The pattern after its first element, if that element matches `byte`.
#[inline]
fn match_byte<'a>(pattern: &'a [u8], byte: u8, fold: &impl Fn(u8) -> u8) -> Option<&'a [u8]> {
    let (matched, rest) = match pattern {
        [] => return None,
        [b'?', rest @ ..] => (true, rest),
        [b'[', b'^', class @ ..] => {
            let (found, rest) = search_class(class, byte, fold);
            (!found, rest)
        }
        [b'[', class @ ..] => search_class(class, byte, fold),
        [b'\\', literal, rest @ ..] | [literal, rest @ ..] => (fold(*literal) == fold(byte), rest),
    };
    matched.then_some(rest)
}

/// Whether the class holds `byte`, and the pattern after it. An unclosed class takes all the rest.
fn search_class<'a>(mut class: &'a [u8], byte: u8, fold: &impl Fn(u8) -> u8) -> (bool, &'a [u8]) {
    let mut found = false;
    loop {
        let (holds, rest) = match class {
            [] => return (found, class),
            [b']', rest @ ..] => return (found, rest),
            [b'\\', literal, rest @ ..] => (*literal == byte, rest),
            [from, b'-', to, rest @ ..] => {
                // Redis orders the ends as C's signed `char`, and before it folds their case.
                let ordered = from.cast_signed() <= to.cast_signed();
                let (low, high) = if ordered { (from, to) } else { (to, from) };
                let range = fold(*low).cast_signed()..=fold(*high).cast_signed();
                (range.contains(&fold(byte).cast_signed()), rest)
            }
            [literal, rest @ ..] => (fold(*literal) == fold(byte), rest),
        };
        found |= holds;
        class = rest;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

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
        assert!(matches_ignoring_case(b"MAX[A-N]*y", b"maxmemorY"));
        assert!(!matches_ignoring_case(br"[\A]", b"a"));
    }

    #[test]
    fn many_stars_end_quickly() {
        let text = b"a".repeat(50_000);
        assert!(!matches(&[b"a*".repeat(200), b"b".to_vec()].concat(), &text));
        assert!(matches(&b"*?".repeat(1000), &text));
        assert!(!matches(&b"*?".repeat(1001), &text));
    }
}
