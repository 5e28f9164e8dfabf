//! Lines of a configuration file that another module reads and writes itself.

use std::collections::{BTreeMap, VecDeque};

use super::{Located, lines, syntax};

/// The first word of a line that declares a user.
pub const USER_DIRECTIVE: &str = "user";

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Line {
    /// The directive's name, then its values.
    pub words: Vec<Vec<u8>>,
    /// Where the line was given, for messages.
    pub place: String,
}

impl Line {
    /// The name of the file that has this line, or the whole place if no file has.
    pub fn file(&self) -> &str {
        self.place.rsplit_once(", line ").map_or(&self.place, |(file, _)| file)
    }

    pub fn error<Problem>(&self, problem: Problem) -> Located<Problem> {
        Located { place: self.place.clone(), problem }
    }
}

pub(super) fn is_among(name: &[u8], directives: &[&str]) -> bool {
    directives.iter().any(|directive| name.eq_ignore_ascii_case(directive.as_bytes()))
}

/// Replaces the lines of `directives` in `old` by `new`. A new line takes the place of an old one
/// with the same `subject`, or else goes at the end.
pub fn replace_lines<Subject: Ord>(
    old: &[u8],
    directives: &[&str],
    new: Vec<Vec<Vec<u8>>>,
    subject: impl Fn(&[Vec<u8>]) -> Subject,
) -> Vec<u8> {
    let mut by_subject: BTreeMap<_, VecDeque<_>> = BTreeMap::new();
    for (index, words) in new.iter().enumerate() {
        by_subject.entry(subject(words)).or_default().push_back(index);
    }
    let mut unplaced: Vec<_> = new.iter().map(|words| Some(syntax::join(words).into())).collect();
    let mut placed = Vec::from_iter(lines::lines(old).filter_map(|line| {
        let words = lines::words(line).unwrap_or_default();
        if !words.first().is_some_and(|name| is_among(name, directives)) {
            return Some(line.into());
        }
        unplaced[by_subject.get_mut(&subject(&words))?.pop_front()?].take()
    }));
    placed.extend(unplaced.into_iter().flatten());
    lines::join_like(old, &placed)
}
