//! The keys, or the channels, that a selector covers.

use std::fmt;
use std::sync::Arc;

use super::{Problem, SYNTAX, has_separator};
use crate::base::glob::Glob;
use crate::protocol::spec::{FlagSet, KeyFlag};

const MAX_PATTERNS: usize = 10_000;

bitflags::bitflags! {
    /// A command that only looks at a key's type or size needs neither, but a pattern must match.
    #[derive(Debug, Clone, Copy, PartialEq, Eq)]
    pub(super) struct Rights: u8 {
        const READ = 1;
        const WRITE = 2;
    }
}

impl Rights {
    #[inline]
    pub fn needed_for(flags: FlagSet<KeyFlag>) -> Self {
        let changes = [KeyFlag::Insert, KeyFlag::Update, KeyFlag::Delete];
        let mut rights = Self::empty();
        rights.set(Self::READ, flags.has(KeyFlag::Access));
        rights.set(Self::WRITE, changes.iter().any(|flag| flags.has(*flag)));
        rights
    }

    /// From the letters after a `%`.
    pub fn parse(letters: &[u8]) -> Result<Self, Problem> {
        match &letters.to_ascii_uppercase()[..] {
            b"R" => Ok(Self::READ),
            b"W" => Ok(Self::WRITE),
            b"RW" | b"WR" => Ok(Self::all()),
            _ => Err(SYNTAX),
        }
    }
}

#[derive(Clone)]
pub(super) struct Pattern {
    pub text: Arc<[u8]>,
    pub rights: Rights,
    glob: Arc<Glob>,
}

impl fmt::Debug for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {:?}", self.text.escape_ascii(), self.rights)
    }
}

#[derive(Debug, Clone, Default)]
pub(super) struct Patterns {
    /// If so, `listed` is empty.
    pub is_all: bool,
    pub listed: Vec<Pattern>,
}

impl Patterns {
    pub fn new(is_all: bool) -> Self {
        Self { is_all, listed: Vec::new() }
    }

    pub fn add(&mut self, text: &[u8], rights: Rights) -> Result<(), Problem> {
        if has_separator(text) {
            return Err(SYNTAX);
        } else if let Some(known) = self.listed.iter_mut().find(|known| *known.text == *text) {
            known.rights |= rights;
        } else if self.listed.len() < MAX_PATTERNS {
            let glob = Glob::new(text).map_err(|_| "The pattern is too complex")?;
            self.listed.push(Pattern { text: text.into(), rights, glob: Arc::new(glob) });
        } else {
            return Err("A selector may have 10000 patterns of keys, and as many of channels");
        }
        Ok(())
    }

    /// One pattern must give all of `rights`.
    #[inline]
    pub fn cover(&self, name: &[u8], rights: Rights) -> bool {
        self.is_all || self.giving(rights).any(|pattern| pattern.glob.matches(name))
    }

    /// Whether everything that `text` matches is covered, as far as that shows without reasoning
    /// about patterns.
    pub fn include(&self, text: &[u8], rights: Rights) -> bool {
        self.is_all || self.giving(rights).any(|pattern| *pattern.text == *text)
    }

    #[inline]
    fn giving(&self, rights: Rights) -> impl Iterator<Item = &Pattern> {
        self.listed.iter().filter(move |pattern| pattern.rights.contains(rights))
    }
}
