//! A sentinel's commands: finding a request's row, checking who may run it, and running it.

/// An error whose text is formatted.
macro_rules! refusal {
    ($($format:tt)*) => { CmdError::formatted(format!($($format)*)) };
}

mod acl;
mod client;
mod connection;
mod introspection;
mod operations;
mod pubsub;
mod queries;
mod server;
mod tuning;

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt::Write as _;
use std::sync::LazyLock;

use super::Sentinel;
use super::clients::{Client, Wait};
use super::group::Group;
use super::local::Local;
use crate::engine::context::{self, Command};
use crate::engine::error::{CmdError, CmdResult};
use crate::engine::session::ReplyMode;
use crate::protocol::resp::{Args, Protocol, Replies};
use crate::protocol::spec::{Arity, Flag, Group as DocsGroup, Traits};
pub(super) use acl::catalog;

const FAMILIES: [(DocsGroup, Commands); 9] = [
    (DocsGroup::Server, acl::COMMANDS),
    (DocsGroup::Connection, client::COMMANDS),
    (DocsGroup::Connection, connection::COMMANDS),
    (DocsGroup::Server, server::COMMANDS),
    (DocsGroup::Server, introspection::COMMANDS),
    (DocsGroup::Sentinel, operations::COMMANDS),
    (DocsGroup::PubSub, pubsub::COMMANDS),
    (DocsGroup::Sentinel, queries::COMMANDS),
    (DocsGroup::Sentinel, tuning::COMMANDS),
];

/// Every command and subcommand, by number.
static ROWS: LazyLock<Vec<Row>> = LazyLock::new(|| {
    let (mut rows, mut count) = (Vec::new(), 0);
    for (group, family) in FAMILIES {
        for mut command in family.iter().copied() {
            let parent = command.name.split_once('|').map(|(parent, _)| parent);
            command.name = &command.name[parent.map_or(0, |parent| parent.len() + 1)..];
            rows.push(Row::new(command, group, parent, &mut count));
        }
    }
    for subcommand in rows.clone().into_iter().filter(|row| row.full_name != row.command_name) {
        let parent = rows.iter_mut().find(|row| row.full_name == subcommand.command_name);
        parent.expect("a subcommand has a container").subcommands.push(subcommand);
    }
    rows
});

/// Valkey's names for subcommands.
const ALIASES: [(&str, &str); 4] = [
    ("sentinel|primary", "sentinel|master"),
    ("sentinel|primaries", "sentinel|masters"),
    ("sentinel|get-primary-addr-by-name", "sentinel|get-master-addr-by-name"),
    ("sentinel|is-primary-down-by-addr", "sentinel|is-master-down-by-addr"),
];

/// How much of a word an error repeats.
const ECHO_LIMIT: usize = 128;
const HARMLESS: &[Flag] = &[Flag::Loading, Flag::Stale];

type Done<T = ()> = CmdResult<T>;
/// Takes the words after the name of the command or subcommand.
type Handler = fn(&mut Call, &[&[u8]]) -> Done;
/// Subcommands go by full names, such as `client|id`, so that several files can declare them.
type Commands = &'static [Command<Handler>];
pub(super) type Row = context::Row<Handler>;

impl Command<Handler> {
    const fn sentinel(name: &'static str, arity: Arity, flags: &[Flag], run: Handler) -> Self {
        Self::with_handler(name, arity, flags, run)
    }

    const fn sentinel_container(name: &'static str, flags: &[Flag]) -> Self {
        Self::sentinel(name, Arity::AtLeast(2), flags, |_, _| Err(CmdError::Syntax))
            .only_categories(&[])
    }

    const fn sentinel_help(name: &'static str) -> Self {
        Self::sentinel(name, Arity::Exactly(2), HARMLESS, introspection::help)
            .usage("", "Lists the subcommands.")
    }

    const fn usage(self, syntax: &'static str, summary: &'static str) -> Self {
        self.doc("", syntax, summary)
    }
}

fn row_named(name: &str) -> Option<&'static Row> {
    let name = ALIASES.iter().find(|(alias, _)| *alias == name).map_or(name, |(_, name)| name);
    ROWS.iter().find(|row| row.full_name == name)
}

/// The commands, by their names after `rename-command`. Unlike a server, a sentinel refuses no
/// renaming.
#[derive(Default)]
pub(super) struct Names(BTreeMap<Vec<u8>, &'static Row>);

impl Names {
    pub fn new(renames: &[(Vec<u8>, Vec<u8>)]) -> Self {
        let commands = ROWS.iter().filter(|row| row.full_name == row.command_name);
        let mut names: BTreeMap<_, _> = commands.map(|row| (row.name.into(), row)).collect();
        for (old, new) in renames {
            let row = names.remove(&old.to_ascii_lowercase()).filter(|_| !new.is_empty());
            names.extend(row.map(|row| (new.to_ascii_lowercase(), row)));
        }
        Self(names)
    }

    /// The row of a request that has at least one word, and its arguments.
    fn find<'a>(&self, request: &'a [&'a [u8]]) -> Done<(&'static Row, &'a [&'a [u8]])> {
        let command =
            *self.0.get(&request[0].to_ascii_lowercase()).ok_or_else(|| unknown(request))?;
        let (row, arguments) = match &request[1..] {
            [name, arguments @ ..] if !command.subcommands.is_empty() => {
                let row = row_named(&format!("{}|{}", command.name, lowercase(name)));
                let (name, command) = (excerpt(name), command.name.to_ascii_uppercase());
                let unknown = || refusal!("ERR unknown subcommand '{name}'. Try {command} HELP.");
                (row.ok_or_else(unknown)?, arguments)
            }
            arguments => (command, arguments),
        };
        row.check_arity(request.len())?;
        Ok((row, arguments))
    }
}

/// One command as it runs.
pub(super) struct Call<'a> {
    sentinel: &'a mut Sentinel,
    client: &'a mut Client,
    /// The whole command.
    request: Args<'a>,
    reply: Replies,
    /// Holds the reply until the file is saved, and takes its place if that fails.
    if_unsaved: Option<Replies>,
}

/// Gives the reply, or none if the client must wait for it.
pub(super) fn run(sentinel: &mut Sentinel, client: &mut Client, request: Args) -> Vec<u8> {
    if request.is_empty() {
        return Vec::new();
    }
    let is_skipped = client.reply_mode == ReplyMode::Skip;
    if is_skipped {
        client.reply_mode = ReplyMode::On;
    }
    let mut call = Call { sentinel, client, request, reply: Replies::default(), if_unsaved: None };
    call.reply.switch_to(call.client.protocol);
    if let Err(error) = call.dispatch(&Vec::from_iter(request)) {
        call.reply.clear();
        call.reply.error(text(&error.text(call.client.last_command())).as_bytes());
        call.sentinel.clients.totals.errors += 1;
    }
    let is_silent = is_skipped || call.client.reply_mode != ReplyMode::On;
    let wire = |reply: Replies| if is_silent { Vec::new() } else { reply.to_vec() };
    let Some(unsaved) = call.if_unsaved else { return wire(call.reply) };
    call.sentinel.local.must_save = true;
    call.client.wait = Some(Wait::Save { saved: wire(call.reply), unsaved: wire(unsaved) });
    Vec::new()
}

impl Call<'_> {
    fn dispatch(&mut self, request: &[&[u8]]) -> Done {
        let (row, arguments) = self.sentinel.clients.names.find(request)?;
        self.client.last_row = Some(row);
        if !row.flags.has(Flag::NoAuth) {
            self.check_access(row)?;
        }
        if self.is_in_subscriber_mode() && !row.is(Traits::FOR_SUBSCRIBERS) {
            return Err(CmdError::not_for_subscribers(&row.full_name));
        }
        self.sentinel.clients.totals.commands += 1;
        (row.handler)(self, arguments)
    }

    fn is_in_subscriber_mode(&self) -> bool {
        self.client.protocol == Protocol::Resp2 && self.client.subscriptions() > 0
    }

    fn ok(&mut self) -> Done {
        self.reply.ok();
        Ok(())
    }

    fn ok_once_saved(&mut self) -> Done {
        let mut unsaved = Replies::default();
        unsaved.error("ERR Failed to save config file. Check server logs.");
        self.if_unsaved = Some(unsaved);
        self.ok()
    }

    fn group(&mut self, name: &[u8]) -> Done<(&mut Group, &mut Local, &mut Replies)> {
        let group = self.sentinel.groups.get_mut(&*text(name));
        let group = group.ok_or(CmdError::Text("ERR No such master with that name"))?;
        Ok((group, &mut self.sentinel.local, &mut self.reply))
    }
}

fn write_map(reply: &mut Replies, fields: &[(&str, impl AsRef<[u8]>)]) {
    reply.map(fields.len());
    fields.iter().for_each(|(name, value)| reply.field(name).bulk(value));
}

fn text(word: &[u8]) -> Cow<'_, str> {
    String::from_utf8_lossy(word)
}

fn lowercase(word: &[u8]) -> String {
    text(word).to_ascii_lowercase()
}

fn clipped(word: &[u8]) -> &[u8] {
    &word[..word.len().min(ECHO_LIMIT)]
}

fn excerpt(word: &[u8]) -> Cow<'_, str> {
    text(clipped(word))
}

/// Unlike a server's error, this one repeats what follows a null byte.
fn unknown(request: &[&[u8]]) -> CmdError {
    let mut shown = String::new();
    for word in &request[1..] {
        let Some(room @ 1..) = ECHO_LIMIT.checked_sub(shown.len()) else { break };
        _ = write!(shown, "'{}' ", text(&word[..word.len().min(room)]));
    }
    let lead = if shown.is_empty() { "" } else { ", with args beginning with: " };
    refusal!("ERR unknown command '{}'{lead}{shown}", excerpt(request[0]))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::MonoMillis;
    use crate::engine::session::Peer;
    use crate::protocol::resp::client::request as encode;
    use crate::sentinel::Action;
    use crate::sentinel::file::tests::load;
    use crate::sentinel::simulator::Nowhere;

    #[test]
    fn no_request_causes_a_panic_or_a_file_that_does_not_load_back() {
        let words = "main|other|10.0.0.1|db|6379|0|1|-1|9223372036854775807|*||\"a\n#|\u{e9}|yes|no|on|set|get|\
                     id|type|auth|>pw|&c|~\t|+@admin|-ping|quorum|auth-pass|rename-command|\
                     failover-timeout|down-after-milliseconds|announce-ip|sentinel-pass|ping-period|\
                     resolve-hostnames|aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa";
        let words: Vec<_> = words.split('|').collect();
        let rows: Vec<_> = ROWS.iter().filter(|row| row.full_name != "client|pause").collect();
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..20 {
            let (config, saved) = load("sentinel monitor main 10.0.0.1 6379 1").unwrap();
            let mut sentinel = Sentinel::new(config, saved, Box::new(Nowhere), 1, MonoMillis(0));
            for turn in 0..1000 {
                let mut request: Vec<_> = rng.choice(&rows).unwrap().full_name.split('|').collect();
                request.extend(rng.bool().then_some("main"));
                request.extend((0..rng.usize(..5)).map(|_| *rng.choice(&words).unwrap()));
                sentinel.set_time(MonoMillis(turn * 50));
                let client = sentinel.on_accepted(Peer::default()).unwrap();
                let bytes = encode(&Vec::from_iter(request.iter().map(|it| it.as_bytes())));
                sentinel.on_received(client, &bytes);
                while let Some(action) = sentinel.poll() {
                    if action == Action::Save {
                        let (_, loaded) = load(&text(&sentinel.rewrite(b""))).unwrap();
                        let saved = sentinel.saved();
                        assert_eq!(loaded.users.lines(), saved.users.lines(), "{request:?}");
                        assert_eq!((loaded.groups, loaded.options), (saved.groups, saved.options));
                        sentinel.on_saved(Ok(()));
                    }
                }
                sentinel.on_closed(client);
            }
        }
    }
}
