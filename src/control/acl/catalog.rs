//! The commands that rules can name.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::protocol::spec::{Category, Flag, FlagSet, Traits};

/// A command or subcommand, under the name that it has before any `rename-command`.
#[derive(Debug)]
pub struct Listing {
    /// Such as `get` or `client|list`.
    pub name: &'static str,
    pub categories: FlagSet<Category>,
    pub(super) number: usize,
    pub(super) parent: Option<usize>,
    pub(super) has_subcommands: bool,
    /// No rule can bar a command that a connection needs to log in or to leave.
    pub(super) is_always_allowed: bool,
    /// The arguments that are channels. The range may reach past the last argument.
    pub(super) channels: Range<usize>,
    pub(super) channels_are_patterns: bool,
}

/// A command's full name, and what its row declares.
pub type Declared = (&'static str, FlagSet<Flag>, Traits, FlagSet<Category>);

#[derive(Debug)]
pub struct Catalog {
    listings: Vec<Listing>,
    numbers: BTreeMap<&'static [u8], usize>,
}

impl Catalog {
    /// Numbers the commands from 0, in the order given.
    pub fn new(commands: impl IntoIterator<Item = Declared>) -> Self {
        let commands = Vec::from_iter(commands);
        let numbers: BTreeMap<_, _> = commands.iter().map(|it| it.0.as_bytes()).zip(0..).collect();
        let parent_of = |name: &str| numbers.get(name.split_once('|')?.0.as_bytes()).copied();
        let parents = Vec::from_iter(commands.iter().map(|(name, ..)| parent_of(name)));
        let listing = |(number, &(name, flags, traits, categories)): (_, &Declared)| Listing {
            name,
            categories,
            number,
            parent: parents[number],
            has_subcommands: parents.contains(&Some(number)),
            is_always_allowed: flags.has(Flag::NoAuth),
            channels: match traits {
                _ if traits.contains(Traits::PUBLISHES) => 1..2,
                _ if traits.contains(Traits::SUBSCRIBES) => 1..usize::MAX,
                _ => 0..0,
            },
            channels_are_patterns: traits.contains(Traits::BY_PATTERN),
        };
        Self { listings: commands.iter().enumerate().map(listing).collect(), numbers }
    }

    pub fn listings(&self) -> &[Listing] {
        &self.listings
    }

    /// By its name in lower case.
    pub fn find(&self, name: &[u8]) -> Option<&Listing> {
        self.numbers.get(name).map(|number| &self.listings[*number])
    }

    /// The commands that `is_chosen` picks, with their subcommands.
    pub(super) fn covered_by(
        &self,
        is_chosen: impl Fn(&Listing) -> bool,
    ) -> impl Iterator<Item = &Listing> {
        self.listings.iter().filter(move |listing| {
            is_chosen(listing) || listing.parent.is_some_and(|at| is_chosen(&self.listings[at]))
        })
    }
}
