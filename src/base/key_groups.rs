//! `keep-together`: patterns whose match at the start of a key places it, as a hash tag would.

use memchr::memmem::Finder;

/// Patterns in which `*` stands for as few bytes as will do, and any other byte for itself.
#[derive(Debug)]
pub struct KeyGroups(Box<[Pattern]>);

#[derive(Debug)]
struct Pattern {
    text: Box<[u8]>,
    /// How long the part before the first `*` is.
    head_len: usize,
    /// The part after each `*`.
    parts: Box<[Finder<'static>]>,
}

impl KeyGroups {
    pub fn new(patterns: &[Vec<u8>]) -> Self {
        Self(patterns.iter().map(|text| Pattern::new(text)).collect())
    }

    pub fn patterns(&self) -> impl Iterator<Item = &[u8]> {
        self.0.iter().map(|pattern| &*pattern.text)
    }

    /// As much of the start of `key` as the first pattern that fits it matches.
    pub fn group_of<'a>(&self, key: &'a [u8]) -> Option<&'a [u8]> {
        self.0.iter().find_map(|pattern| pattern.matched_len(key)).map(|len| &key[..len])
    }
}

impl PartialEq for KeyGroups {
    fn eq(&self, other: &Self) -> bool {
        self.patterns().eq(other.patterns())
    }
}

impl Pattern {
    fn new(text: &[u8]) -> Self {
        let mut parts = text.split(|byte| *byte == b'*');
        let head_len = parts.next().map_or(0, <[u8]>::len);
        let parts = parts.map(|part| Finder::new(part).into_owned()).collect();
        Self { text: text.into(), head_len, parts }
    }

    /// Taking each part where it first occurs never spoils a match, so nothing is tried twice.
    fn matched_len(&self, key: &[u8]) -> Option<usize> {
        let start = key.starts_with(&self.text[..self.head_len]).then_some(self.head_len)?;
        let past = |end, part: &Finder| Some(end + part.find(&key[end..])? + part.needle().len());
        self.parts.iter().try_fold(start, past)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_group_is_the_shortest_match_of_the_first_pattern_that_fits() {
        for (patterns, key, group) in [
            ("bull:*:", "bull:mail:7:lock", Some("bull:mail:")),
            ("bull:*:*", "bull:mail:7:lock", Some("bull:mail:")),
            ("bull:*:", "bull:mail:", Some("bull:mail:")),
            ("bull:*:", "bull::wait", Some("bull::")),
            ("bull:*:", "bull:mail", None),
            ("bull:*:", "Bull:mail:7", None),
            ("bull:*:", "a:bull:mail:7", None),
            ("bull:*:", "", None),
            ("rq:", "rq:job:7", Some("rq:")),
            ("rq:*", "rq:job:7", Some("rq:")),
            ("*:bull:*:", "eu:shop:bull:mail:7", Some("eu:shop:bull:mail:")),
            ("bull:video- bull:*:", "bull:video-cut:7", Some("bull:video-")),
            ("bull:video- bull:*:", "bull:mail:7", Some("bull:mail:")),
        ] {
            let groups = KeyGroups::new(&Vec::from_iter(patterns.split(' ').map(Vec::from)));
            assert_eq!(groups.group_of(key.as_bytes()), group.map(str::as_bytes), "{patterns}");
        }
    }
}
