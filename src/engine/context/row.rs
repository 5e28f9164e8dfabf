//! What a command declares about itself, and what is derived from that at start-up.

use std::ops::Deref;

use super::Outcome;
use super::all_shards::AllShards;
use super::data::Ctx;
use super::server::ServerCtx;
use crate::base::{KeySlots, ShardMap, ShardSet, Slot};
use crate::control::acl::Declared;
use crate::engine::error::{CmdError, CmdResult};
use crate::engine::keyspace::{MemberWords, ScoreWord, Subjects};
use crate::engine::needs::Needs;
use crate::engine::session::Session;
use crate::protocol::resp::{Args, Replies};
use crate::protocol::spec::{
    Arity, Begin, Category, Find, Flag, FlagSet, Group, KeyFlag, KeySpec, Malformed, Traits,
};

/// Each kind of handler is given only the context that it needs.
#[derive(Debug, Clone, Copy)]
pub enum Handler {
    Data(DataHandler),
    Server(ServerHandler),
    AllShards(AllShardsHandler),
}

type DataHandler = fn(&mut Ctx, Args) -> CmdResult<Outcome>;
pub type ServerHandler = fn(&mut ServerCtx, Args) -> CmdResult<Outcome>;
pub type AllShardsHandler = fn(&mut AllShards, Args) -> CmdResult<Outcome>;

/// Calls back with the index and flags of each key.
type KeyFinder = fn(Args, &mut dyn FnMut(usize, FlagSet<KeyFlag>)) -> Result<(), Malformed>;

/// Says whether the word at an index must be kept out of logs.
type SecretFinder = fn(Args, usize) -> bool;

/// Which shards a command needs, and whether they may run it apart.
#[derive(Debug, Clone, Copy)]
pub enum Route {
    /// The shards of its keys, together. With no keys it runs on its router.
    Keys,
    /// Each key may be done alone, as a command of the same name with just that key and the words
    /// up to the next. No such part may fail.
    EachKey(Merge),
    /// Each shard runs the whole command on its own keys. All fail alike or none does.
    EachShard(Merge),
    /// Every shard, together.
    AllShards,
    /// Whichever shard is at hand: it needs a place in the order, but no keys.
    AnyShard,
    /// The shards that follow from the state of its connection, together.
    BySession(fn(&Session, ShardMap) -> ShardSet),
    /// The shards that a function picks, together.
    Chosen(fn(Args, ShardMap) -> ShardSet),
    /// The shards of its declared keys at first, and more if its script reaches for them.
    Script(ScriptKind),
}

/// How a command that needs every shard passes them one by one, and holds no meeting.
#[derive(Debug, Clone, Copy)]
pub enum Visit {
    /// It changes the listeners, and runs on the first shard to reach it.
    Change,
    /// It reads figures, and runs on the last.
    Survey(fn(Args) -> Subjects),
}

/// What a command's first argument is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ScriptKind {
    Source,
    Digest,
    Function,
}

/// How the replies of a split command's parts become one.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Merge {
    /// They are all the same, or only one part has any.
    First,
    /// Integers, added.
    Sum,
    /// Arrays, joined.
    Concatenate,
}

/// A row as it is declared, beside its handler. A sentinel has its own type of handler.
#[derive(Debug, Clone, Copy)]
pub struct Command<H: 'static = Handler> {
    pub name: &'static str,
    pub arity: Arity,
    pub flags: FlagSet<Flag>,
    pub traits: Traits,
    pub handler: H,
    pub keys: &'static [KeySpec],
    key_finder: Option<KeyFinder>,
    key_flags: Option<fn(Args) -> FlagSet<KeyFlag>>,
    pub secrets: Option<SecretFinder>,
    pub route: Route,
    pub visit: Option<Visit>,
    /// No other command shares its round.
    pub alone: bool,
    /// It needs shards and also changes its connection, so the session goes to the shards with it.
    pub carries_session: bool,
    /// Its own work grows only with its request and its reply, so calls may be timed together.
    pub is_brief: bool,
    pub member: Option<MemberWords>,
    extra_categories: &'static [Category],
    exact_categories: bool,
    pub tips: &'static [&'static str],
    pub since: &'static str,
    /// Its arguments, as in `key [NX | XX] member [member ...]`.
    pub syntax: &'static str,
    pub summary: &'static str,
    subcommands: &'static [Self],
}

impl Command {
    /// A command on keys and their values.
    pub const fn new(name: &'static str, arity: Arity, flags: &[Flag], run: DataHandler) -> Self {
        Self::with_handler(name, arity, flags, Handler::Data(run))
    }

    /// A command that needs its connection or a service.
    pub const fn server(
        name: &'static str,
        arity: Arity,
        flags: &[Flag],
        run: ServerHandler,
    ) -> Self {
        Self::with_handler(name, arity, flags, Handler::Server(run))
    }

    /// A command that holds every shard.
    pub const fn all_shards(
        name: &'static str,
        arity: Arity,
        flags: &[Flag],
        run: AllShardsHandler,
    ) -> Self {
        Self::with_handler(name, arity, flags, Handler::AllShards(run)).route(Route::AllShards)
    }

    /// A container's `HELP`, which lists the rows of its siblings.
    pub const fn help(since: &'static str) -> Self {
        Self::server("help", Arity::Exactly(2), &[Flag::Loading, Flag::Stale], |ctx, _| ctx.help())
            .doc(since, "", "Lists these subcommands.")
    }

    /// A command that is nothing without a subcommand.
    pub const fn container(name: &'static str, subcommands: &'static [Self]) -> Self {
        Self::new(name, Arity::AtLeast(2), &[], |_, _| Err(CmdError::Arity))
            .subcommands(subcommands)
            .only_categories(&[])
    }
}

impl<H: Copy> Command<H> {
    pub const fn with_handler(
        name: &'static str,
        arity: Arity,
        flags: &[Flag],
        handler: H,
    ) -> Self {
        let flags = FlagSet::<Flag>::of(flags);
        Self {
            name,
            arity,
            flags,
            traits: Traits::empty(),
            handler,
            keys: &[],
            secrets: None,
            key_finder: None,
            key_flags: None,
            route: Route::Keys,
            visit: None,
            alone: false,
            carries_session: false,
            is_brief: false,
            member: None,
            extra_categories: &[],
            exact_categories: false,
            tips: &[],
            since: "",
            syntax: "",
            summary: "",
            subcommands: &[],
        }
    }

    /// Their arity counts from the name of this command.
    pub const fn subcommands(self, subcommands: &'static [Self]) -> Self {
        Self { subcommands, ..self }
    }

    pub const fn keys(self, keys: &'static [KeySpec]) -> Self {
        Self { keys, ..self }
    }

    /// For a command whose key specifications cannot say where all its keys are.
    pub const fn key_finder(self, finder: KeyFinder) -> Self {
        Self { key_finder: Some(finder), ..self }
    }

    /// For a command whose options decide what it does with its keys.
    pub const fn key_flags(self, flags: fn(Args) -> FlagSet<KeyFlag>) -> Self {
        Self { key_flags: Some(flags), ..self }
    }

    pub const fn traits(self, traits: Traits) -> Self {
        Self { traits: self.traits.union(traits), ..self }
    }

    pub const fn secrets(self, finder: SecretFinder) -> Self {
        Self { secrets: Some(finder), ..self }
    }

    pub const fn route(self, route: Route) -> Self {
        Self { route, ..self }
    }

    /// For a command whose handler calls [`ServerCtx::change_listeners`].
    pub const fn changes_listeners(self) -> Self {
        Self { visit: Some(Visit::Change), ..self.route(Route::AllShards).carries_session() }
    }

    /// For a command whose handler calls [`ServerCtx::survey`].
    pub const fn surveys(self, subjects: fn(Args) -> Subjects) -> Self {
        Self { visit: Some(Visit::Survey(subjects)), ..self.route(Route::AllShards).alone() }
    }

    /// For a command that may be slow, so that earlier replies are not held up, and for one that
    /// replaces the basis or looks at other connections.
    pub const fn alone(self) -> Self {
        Self { alone: true, ..self }
    }

    pub const fn carries_session(self) -> Self {
        Self { carries_session: true, ..self }
    }

    pub const fn brief(self) -> Self {
        Self { is_brief: true, ..self }
    }

    /// Where the member is that it usually looks up in its key's collection, to be prefetched.
    pub const fn member_at(self, member: u8) -> Self {
        Self { member: Some(MemberWords { member, score: ScoreWord::None }), ..self }
    }

    /// As [`Self::member_at`], for a member of a sorted set that follows a number.
    pub const fn scored_member_at(self, member: u8, score: ScoreWord) -> Self {
        Self { member: Some(MemberWords { member, score }), ..self }
    }

    /// ACL categories besides its group's and those that its flags imply.
    pub const fn categories(self, extra_categories: &'static [Category]) -> Self {
        Self { extra_categories, ..self }
    }

    /// Like [`Self::categories`], but instead of its group's.
    pub const fn only_categories(self, categories: &'static [Category]) -> Self {
        Self { exact_categories: true, ..self.categories(categories) }
    }

    pub const fn tips(self, tips: &'static [&'static str]) -> Self {
        Self { tips, ..self }
    }

    /// `since` is the release of Redis that introduced it.
    pub const fn doc(
        self,
        since: &'static str,
        syntax: &'static str,
        summary: &'static str,
    ) -> Self {
        Self { since, syntax, summary, ..self }
    }

    /// The shards that it needs if it is not split. With none, it can run on its router.
    pub fn shards(&self, args: Args, session: &Session, map: ShardMap) -> ShardSet {
        match self.route {
            Route::AllShards | Route::EachShard(_) | Route::Script(_) => map.all(),
            Route::AnyShard => ShardSet::of(session.caller.recipient.core),
            Route::BySession(choose) => choose(session, map),
            Route::Chosen(choose) => choose(args, map),
            Route::Keys | Route::EachKey(_) => self.shards_of_keys(args, map),
        }
    }

    #[inline]
    pub fn shards_of_keys(&self, args: Args, map: ShardMap) -> ShardSet {
        if map.count() == 1 && !self.keys.is_empty() {
            return map.all();
        }
        let mut shards = ShardSet::default();
        let found = self.find_keys(args, |at, _| shards.insert(map.shard_of(args.at(at))));
        // Its handler will say what is wrong, but may look at a key first.
        if found.is_ok() { shards } else { map.all() }
    }

    #[inline]
    pub fn is(&self, traits: Traits) -> bool {
        self.traits.contains(traits)
    }

    /// Adds the slots of its keys to `known`.
    pub fn slots(&self, args: Args, mut known: KeySlots) -> KeySlots {
        _ = self.find_keys(args, |at, _| known = known.with(Slot::of(args.at(at))));
        known
    }

    /// Where its first key is, if that can be told without a search.
    #[inline(always)]
    pub fn first_key(&self, args: Args) -> Option<usize> {
        match (self.keys.first(), self.route) {
            (Some(&KeySpec { begin: Begin::Index(index), find: Find::Range { .. }, .. }), _) => {
                (index < args.len()).then_some(index)
            }
            (_, Route::Script(_)) => (args.len() > 3 && args.at(2) != b"0").then_some(3),
            _ => None,
        }
    }

    pub fn has_key_finder(&self) -> bool {
        self.key_finder.is_some()
    }

    /// Calls back with the index and flags of each key.
    #[inline]
    pub fn find_keys(
        &self,
        args: Args,
        mut found: impl FnMut(usize, FlagSet<KeyFlag>),
    ) -> Result<(), Malformed> {
        if let Some(finder) = self.key_finder {
            return finder(args, &mut found);
        }
        for spec in self.keys {
            let flags = self.key_flags.map_or(spec.flags, |flags_for| flags_for(args));
            spec.positions(args)?.for_each(|index| found(index, flags));
        }
        Ok(())
    }
}

/// A command or subcommand in the table.
#[derive(Debug, Clone)]
pub struct Row<H: 'static = Handler> {
    command: Command<H>,
    /// Counts through commands and subcommands, from 0.
    pub number: usize,
    /// Such as `get` or `client|list`.
    pub full_name: String,
    /// Such as `get` or `client`.
    pub command_name: &'static str,
    pub group: Group,
    pub needs: Needs,
    pub categories: FlagSet<Category>,
    pub subcommands: Vec<Self>,
    /// The index of its key, if it always has exactly one and needs nothing but that key's shard.
    pub plain_key: Option<u8>,
    /// It may give a waiter what it waits for, or take away a stream that one reads.
    pub may_wake: bool,
}

impl<H> Deref for Row<H> {
    type Target = Command<H>;

    #[inline]
    fn deref(&self) -> &Command<H> {
        &self.command
    }
}

impl<H: Copy> Row<H> {
    /// Takes its number, and those of its subcommands, from `count`.
    pub fn new(
        mut command: Command<H>,
        group: Group,
        parent: Option<&'static str>,
        count: &mut usize,
    ) -> Self {
        let number = std::mem::replace(count, *count + 1);
        if command.keys.iter().any(KeySpec::is_movable) {
            command.flags = command.flags.with(Flag::MovableKeys);
        }
        let of_group = group.category().filter(|_| !command.exact_categories);
        let categories = FlagSet::<Category>::of(command.extra_categories);
        let categories = of_group.map_or(categories, |category| categories.with(category));
        let plain_key = match (command.keys, command.route, command.key_finder) {
            (
                &[
                    KeySpec {
                        begin: Begin::Index(index), find: Find::Range { last: 0, .. }, ..
                    },
                ],
                Route::Keys,
                None,
            ) if !command.alone && !command.flags.has(Flag::Blocking) => index.try_into().ok(),
            _ => None,
        };
        let flags = command.flags;
        let may_wake = match command.route {
            Route::Script(_) => !flags.has(Flag::ReadOnly),
            _ if group == Group::Generic => flags.has(Flag::Write),
            _ if group == Group::Stream && !flags.has(Flag::Fast) => {
                flags.has(Flag::Write) && !flags.has(Flag::Blocking)
            }
            _ => flags.has(Flag::DenyOom),
        };
        let subcommands = command.subcommands.iter();
        Self {
            command,
            number,
            full_name: parent.map_or(command.name.into(), |of| format!("{of}|{}", command.name)),
            command_name: parent.unwrap_or(command.name),
            group,
            needs: Needs::of(command.flags, command.traits),
            categories: categories.with_implied(command.flags),
            subcommands: subcommands
                .map(|sub| Self::new(sub.traits(command.traits), group, Some(command.name), count))
                .collect(),
            plain_key,
            may_wake,
        }
    }

    pub fn declared(&'static self) -> Declared {
        (&self.full_name, self.flags, self.traits, self.categories)
    }

    /// The `HELP` of the command that this row belongs to, which is among `rows`.
    pub fn write_help(&self, rows: &[Self], reply: &mut Replies) {
        let parent = rows.iter().find(|row| row.full_name == self.command_name);
        let subcommands = parent.map_or(&[][..], |row| &row.subcommands);
        reply.array(1 + 2 * subcommands.len());
        let command = self.command_name.to_uppercase();
        reply.status(format!("{command} <subcommand> [<arg> [value] [opt] ...]. Subcommands are:"));
        for row in subcommands {
            reply.status(format!("{} {}", row.name.to_uppercase(), row.syntax).trim_end());
            reply.status(format!("    {}", row.summary));
        }
    }

    /// The error names this row, whichever command replies with it.
    pub fn check_arity(&self, words: usize) -> CmdResult {
        let error = || CmdError::Built(CmdError::Arity.text(&self.full_name).into());
        self.arity.allows(words).then_some(()).ok_or_else(error)
    }

    /// A read of streams blocks only if it is asked to.
    #[inline]
    pub fn may_block(&self, mut args: Args) -> bool {
        self.flags.has(Flag::Blocking)
            && (self.group != Group::Stream || args.any(|it| it.eq_ignore_ascii_case(b"BLOCK")))
    }

    /// `WAIT` and `WAITAOF`.
    #[inline]
    pub fn waits_for_copies(&self) -> bool {
        self.flags.has(Flag::Blocking) && self.keys.is_empty()
    }

    /// The text for a call that was not run at all. A transaction also says that it is gone.
    pub fn refusal(&self, error: &CmdError) -> Box<[u8]> {
        let text = error.text(&self.full_name);
        if self.is(Traits::RUNS_TRANSACTION) && !matches!(error, CmdError::Misrouted(_)) {
            let cause = text.strip_prefix(b"ERR ").unwrap_or(&text);
            return [b"EXECABORT Transaction discarded because of: ", cause].concat().into();
        }
        text.into()
    }

    pub fn without_secrets<'a>(&self, args: Args<'a>) -> impl ExactSizeIterator<Item = &'a [u8]> {
        let is_secret = move |index| self.secrets.is_some_and(|is_secret| is_secret(args, index));
        args.enumerate()
            .map(move |(index, word)| if is_secret(index) { b"(redacted)" } else { word })
    }

    pub fn subcommand(&self, name: &[u8]) -> Option<&Self> {
        self.subcommands.iter().find(|sub| name.eq_ignore_ascii_case(sub.name.as_bytes()))
    }

    /// The row itself, then its subcommands.
    pub fn with_subcommands(&self) -> impl Iterator<Item = &Self> {
        std::iter::once(self).chain(&self.subcommands)
    }
}
