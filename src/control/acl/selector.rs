//! A set of commands, keys and channels. A request must fit wholly within one selector.

use super::commands::CommandRules;
use super::patterns::{Pattern, Patterns, Rights};
use super::{Dialect, Listing, Problem, SYNTAX};
use crate::protocol::resp::Args;
use crate::protocol::spec::{FlagSet, KeyFlag, Malformed};

const MAX_RULE_LEN: usize = 4096;

/// Calls back with the index and flags of each key.
type KeySearch<'a> = &'a dyn Fn(&mut dyn FnMut(usize, FlagSet<KeyFlag>)) -> Result<(), Malformed>;

/// A command with the right number of words.
#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub command: &'a Listing,
    pub args: Args<'a>,
    pub find_keys: KeySearch<'a>,
}

/// From the least specific to the most.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reason {
    Command,
    Key,
    Channel,
}

/// Of two, the greater is from the selector that came nearer to allowing the request.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Denial {
    pub reason: Reason,
    /// The index of the argument at fault.
    pub index: usize,
}

#[derive(Debug, Clone, Default)]
pub struct Selector {
    commands: CommandRules,
    keys: Patterns,
    channels: Patterns,
}

impl Selector {
    pub(super) fn new(dialect: Dialect) -> Self {
        Self { channels: Patterns::new(dialect.starts_with_all_channels), ..Self::default() }
    }

    pub(super) fn unrestricted() -> Self {
        let (keys, channels) = (Patterns::new(true), Patterns::new(true));
        Self { commands: CommandRules::starting_with_all(true), keys, channels }
    }

    pub(super) fn is_unrestricted(&self) -> bool {
        self.keys.is_all && self.channels.is_all && self.commands.allows_all()
    }

    pub(super) fn apply(&mut self, rule: &[u8], dialect: Dialect) -> Result<(), Problem> {
        if rule.len() > MAX_RULE_LEN {
            return Err("A rule may have 4096 bytes");
        }
        let lower = rule.to_ascii_lowercase();
        match &lower[..] {
            b"allkeys" | b"~*" => self.keys = Patterns::new(true),
            b"resetkeys" => self.keys = Patterns::new(false),
            b"allchannels" | b"&*" => self.channels = Patterns::new(true),
            b"resetchannels" => self.channels = Patterns::new(false),
            b"allcommands" | b"+@all" => self.commands = CommandRules::starting_with_all(true),
            b"nocommands" | b"-@all" => self.commands = CommandRules::starting_with_all(false),
            [b'~' | b'%', ..] if self.keys.is_all => {
                return Err("Adding a pattern after the * pattern (or the 'allkeys' flag) is not \
                            valid and does not have any effect. Try 'resetkeys' to start with an \
                            empty list of patterns");
            }
            [b'&', ..] if self.channels.is_all => {
                return Err("Adding a pattern after the * pattern (or the 'allchannels' flag) is \
                            not valid and does not have any effect. Try 'resetchannels' to start \
                            with an empty list of channels");
            }
            [b'~', ..] => self.keys.add(&rule[1..], Rights::all())?,
            [b'%', ..] => {
                let mut parts = rule[1..].splitn(2, |byte| *byte == b'~');
                let rights = Rights::parse(parts.next().unwrap_or_default())?;
                self.keys.add(parts.next().unwrap_or_default(), rights)?;
            }
            [b'&', ..] => self.channels.add(&rule[1..], Rights::all())?,
            [b'+' | b'-', ..] => self.commands.add(lower, dialect.catalog)?,
            _ => return Err(SYNTAX),
        }
        Ok(())
    }

    #[inline]
    pub(super) fn check(&self, request: Request) -> Result<(), Denial> {
        let Request { command, args, .. } = request;
        if !self.commands.allows(command, args.get(1)) {
            return Err(Denial { reason: Reason::Command, index: 0 });
        } else if let Some(index) = self.first_barred_key(request) {
            return Err(Denial { reason: Reason::Key, index });
        }
        let mut channels = command.channels.start..command.channels.end.min(args.len());
        match channels.find(|at| !self.may_subscribe(args.at(*at), command.channels_are_patterns)) {
            Some(index) => Err(Denial { reason: Reason::Channel, index }),
            None => Ok(()),
        }
    }

    #[inline]
    fn first_barred_key(&self, Request { args, find_keys, .. }: Request) -> Option<usize> {
        if self.keys.is_all {
            return None;
        }
        let mut barred = None;
        let search = find_keys(&mut |index, flags| {
            if barred.is_none()
                && !flags.has(KeyFlag::NotKey)
                && !self.keys.cover(args.at(index), Rights::needed_for(flags))
            {
                barred = Some(index);
            }
        });
        // The handler refuses a malformed command, and says why.
        search.ok().and(barred)
    }

    pub(super) fn may_subscribe(&self, name: &[u8], is_pattern: bool) -> bool {
        let test = if is_pattern { Patterns::include } else { Patterns::cover };
        test(&self.channels, name, Rights::empty())
    }

    pub(super) fn reads_every_key(&self) -> bool {
        self.keys.include(b"*", Rights::READ)
    }

    pub fn command_words(&self) -> Vec<Vec<u8>> {
        self.commands.words()
    }

    pub fn key_words(&self) -> Vec<Vec<u8>> {
        // `~*` would be read back as all keys, after which no other pattern is allowed.
        let has_several = self.keys.listed.len() > 1;
        let word = |Pattern { text, rights, .. }: &Pattern| {
            let lead = match *rights {
                Rights::READ => "%R~",
                Rights::WRITE => "%W~",
                _ if has_several && **text == *b"*" => "%RW~",
                _ => "~",
            };
            [lead.as_bytes(), text].concat()
        };
        let all = self.keys.is_all.then(|| "~*".into());
        all.into_iter().chain(self.keys.listed.iter().map(word)).collect()
    }

    pub fn channel_words(&self) -> Vec<Vec<u8>> {
        let all = self.channels.is_all.then(|| "&*".into());
        let listed = self.channels.listed.iter().map(|pattern| [b"&", &*pattern.text].concat());
        all.into_iter().chain(listed).collect()
    }

    /// The rules that make this selector, whatever `acl-pubsub-default` is.
    pub(super) fn words(&self) -> Vec<Vec<u8>> {
        let reset = Vec::from_iter((!self.channels.is_all).then(|| "resetchannels".into()));
        [self.key_words(), reset, self.channel_words(), self.command_words()].concat()
    }
}
