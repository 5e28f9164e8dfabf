//! The `+` and `-` rules of a selector.

use super::{Catalog, Listing, Problem, SYNTAX, UNKNOWN_NAME, has_separator, is_known_elsewhere};
use crate::protocol::spec::Category;

const MAX_FIRST_ARGUMENTS: usize = 1000;

#[derive(Debug, Clone, Default)]
pub(super) struct CommandRules {
    /// The rules start from `+@all`, and not from `-@all`.
    starts_with_all: bool,
    /// The rules since then, in lower case, without those that a later one has replaced.
    rules: Vec<Vec<u8>>,
    /// By number, the commands that `rules` have turned the other way.
    reversed: Vec<bool>,
    /// Commands that are allowed with a certain first argument, as in `+select|0`.
    first_arguments: Vec<(usize, Box<[u8]>)>,
}

impl CommandRules {
    pub fn starting_with_all(starts_with_all: bool) -> Self {
        Self { starts_with_all, ..Self::default() }
    }

    pub fn allows_all(&self) -> bool {
        self.starts_with_all && !self.reversed.contains(&true)
    }

    #[inline]
    pub fn allows(&self, command: &Listing, first_argument: Option<&[u8]>) -> bool {
        let is_excepted = |given: &[u8]| {
            let mut allowed = self.first_arguments.iter();
            allowed.any(|(of, word)| *of == command.number && given.eq_ignore_ascii_case(word))
        };
        self.starts_with_all != (self.reversed.get(command.number) == Some(&true))
            || command.is_always_allowed
            || first_argument.is_some_and(is_excepted)
    }

    /// `rule` is in lower case, and starts with its sign.
    pub fn add(&mut self, rule: Vec<u8>, catalog: &Catalog) -> Result<(), Problem> {
        let (allows, target) = (rule[0] == b'+', &rule[1..]);
        if let Some(category) = target.strip_prefix(b"@").and_then(Category::named) {
            self.set(allows, catalog, |listing| listing.categories.has(category));
        } else if let Some(command) = catalog.find(target) {
            self.set(allows, catalog, |listing| listing.number == command.number);
        } else if !is_known_elsewhere(target) {
            let bar = memchr::memrchr(b'|', target).filter(|_| allows).ok_or(UNKNOWN_NAME)?;
            let command = catalog.find(&target[..bar]).ok_or(UNKNOWN_NAME)?;
            self.allow_first_argument(command, &target[bar + 1..])?;
        }
        self.rules
            .retain(|earlier| !matches!(earlier[1..].strip_prefix(target), Some([] | [b'|', ..])));
        self.rules.push(rule);
        Ok(())
    }

    fn set(&mut self, allows: bool, catalog: &Catalog, is_chosen: impl Fn(&Listing) -> bool) {
        self.reversed.resize(catalog.listings().len(), false);
        for Listing { number, .. } in catalog.covered_by(is_chosen) {
            self.reversed[*number] = allows != self.starts_with_all;
            self.first_arguments.retain(|(of, _)| of != number);
        }
    }

    fn allow_first_argument(&mut self, command: &Listing, word: &[u8]) -> Result<(), Problem> {
        let exception = (command.number, word.into());
        if command.parent.is_some() {
            return Err("Allowing first-arg of a subcommand is not supported");
        } else if word.is_empty() || has_separator(word) {
            return Err(SYNTAX);
        } else if command.has_subcommands {
            return Err(UNKNOWN_NAME);
        } else if self.rules.len() >= MAX_FIRST_ARGUMENTS {
            return Err("A selector may have 1000 rules on commands");
        } else if !self.first_arguments.contains(&exception) {
            self.first_arguments.push(exception);
        }
        Ok(())
    }

    pub fn words(&self) -> Vec<Vec<u8>> {
        let start = if self.starts_with_all { "+@all" } else { "-@all" };
        [&[start.into()][..], &self.rules].concat()
    }
}
