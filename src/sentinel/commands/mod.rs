//! A sentinel's commands: finding a request's row, checking who may run it, and running it.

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

use super::Sentinel;
use super::clients::{Client, Wait};
use super::group::Group;
use super::local::Local;
use crate::base::glob::TooComplex;
use crate::base::integer;
use crate::engine::session::ReplyMode;
use crate::protocol::resp::{Args, Protocol, Replies};
use crate::protocol::spec::{Arity, Category, Flag, FlagSet};
pub(super) use acl::catalog;

const FAMILIES: [&[Row]; 9] = [
    acl::COMMANDS,
    client::COMMANDS,
    connection::COMMANDS,
    server::COMMANDS,
    introspection::COMMANDS,
    operations::COMMANDS,
    pubsub::COMMANDS,
    queries::COMMANDS,
    tuning::COMMANDS,
];

/// Valkey's names for subcommands.
const ALIASES: [(&str, &str); 4] = [
    ("sentinel|primary", "sentinel|master"),
    ("sentinel|primaries", "sentinel|masters"),
    ("sentinel|get-primary-addr-by-name", "sentinel|get-master-addr-by-name"),
    ("sentinel|is-primary-down-by-addr", "sentinel|is-master-down-by-addr"),
];

const SYNTAX: &str = "ERR syntax error";
const PLAIN: &[Flag] = &[Flag::NoScript, Flag::Loading, Flag::Stale];
const HARMLESS: &[Flag] = &[Flag::Loading, Flag::Stale];
const RESTRICTED: &[Flag] = &[Flag::Admin, Flag::NoScript, Flag::Loading, Flag::Stale];
const ADMIN: &[Flag] = &[Flag::Admin];

/// An error is the text of its reply.
type Done<T = ()> = Result<T, String>;
/// It is given the words after the name of the command or subcommand.
type Handler = fn(&mut Call, &[&[u8]]) -> Done;

pub(super) struct Row {
    /// With a bar before a subcommand.
    pub name: &'static str,
    arity: Arity,
    flags: FlagSet<Flag>,
    /// Its arguments, and what it does.
    syntax: &'static str,
    summary: &'static str,
    handler: Handler,
}

impl Row {
    const fn new(name: &'static str, arity: Arity, flags: &[Flag], handler: Handler) -> Self {
        Self { name, arity, flags: FlagSet::<Flag>::of(flags), syntax: "", summary: "", handler }
    }

    /// A command that only has subcommands.
    const fn container(name: &'static str, flags: &[Flag]) -> Self {
        Self::new(name, Arity::AtLeast(2), flags, |_, _| Err(SYNTAX.into()))
    }

    const fn doc(self, syntax: &'static str, summary: &'static str) -> Self {
        Self { syntax, summary, ..self }
    }

    pub fn parent(&self) -> Option<&'static str> {
        self.name.split_once('|').map(|(parent, _)| parent)
    }

    fn subcommands(&self) -> impl Iterator<Item = &'static Row> + Clone {
        rows().filter(|row| row.parent() == Some(self.name))
    }

    pub fn categories(&self) -> FlagSet<Category> {
        let own: &[_] = match (self.parent(), self.name) {
            (Some("client" | "command"), _)
            | (_, "command" | "hello" | "ping" | "auth" | "quit") => &[Category::Connection],
            (_, "info") => &[Category::Dangerous],
            (_, "role") => &[Category::Admin, Category::Dangerous],
            _ => &[],
        };
        FlagSet::<Category>::of(own).with_implied(self.flags)
    }
}

pub(super) fn rows() -> impl Iterator<Item = &'static Row> + Clone {
    FAMILIES.into_iter().flatten()
}

fn row_named(name: &str) -> Option<&'static Row> {
    let name = ALIASES.iter().find(|(alias, _)| *alias == name).map_or(name, |(_, name)| name);
    rows().find(|row| row.name == name)
}

/// The commands, by their names after `rename-command`.
#[derive(Default)]
pub(super) struct Names(BTreeMap<Vec<u8>, &'static Row>);

impl Names {
    pub fn new(renames: &[(Vec<u8>, Vec<u8>)]) -> Self {
        let commands = rows().filter(|row| row.parent().is_none());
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
            [name, arguments @ ..] if command.subcommands().next().is_some() => {
                let row =
                    row_named(&format!("{}|{}", command.name, keyword(name))).ok_or_else(|| {
                        let command = command.name.to_ascii_uppercase();
                        format!("ERR unknown subcommand '{}'. Try {command} HELP.", excerpt(name))
                    })?;
                (row, arguments)
            }
            arguments => (command, arguments),
        };
        if row.arity.allows(request.len()) {
            Ok((row, arguments))
        } else {
            Err(wrong_arity(row.name))
        }
    }
}

/// One command as it runs.
struct Call<'a> {
    sentinel: &'a mut Sentinel,
    client: &'a mut Client,
    /// All its words.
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
        call.reply.error(error);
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
        self.client.last_command = row.name;
        if !row.flags.has(Flag::NoAuth) {
            self.check_access(row)?;
        }
        let suits_subscriber =
            row.name.ends_with("subscribe") || matches!(row.name, "ping" | "quit");
        if self.is_in_subscriber_mode() && !suits_subscriber {
            return Err(format!(
                "ERR Can't execute '{}': only (P|S)SUBSCRIBE / (P|S)UNSUBSCRIBE / PING / QUIT / \
                 RESET are allowed in this context",
                row.name
            ));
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

    fn bulks(&mut self, words: impl IntoIterator<Item: AsRef<[u8]>>) -> Done {
        let words: Vec<_> = words.into_iter().collect();
        self.reply.array(words.len());
        words.iter().for_each(|word| self.reply.bulk(word));
        Ok(())
    }

    fn group(&mut self, name: &[u8]) -> Done<(&mut Group, &mut Local, &mut Replies)> {
        let group = self.sentinel.groups.get_mut(&*text(name));
        let group = group.ok_or("ERR No such master with that name")?;
        Ok((group, &mut self.sentinel.local, &mut self.reply))
    }
}

fn write_map(reply: &mut Replies, fields: &[(&str, impl AsRef<[u8]>)]) {
    reply.map(fields.len());
    for (name, value) in fields {
        reply.bulk(name);
        reply.bulk(value);
    }
}

fn text(word: &[u8]) -> Cow<'_, str> {
    String::from_utf8_lossy(word)
}

fn keyword(word: &[u8]) -> String {
    text(word).to_ascii_lowercase()
}

/// As much of a word as an error repeats.
fn excerpt(word: &[u8]) -> Cow<'_, str> {
    text(&word[..word.len().min(128)])
}

fn parse_integer(word: &[u8]) -> Done<i64> {
    integer::parse(word).ok_or("ERR value is not an integer or out of range".into())
}

fn too_complex(error: TooComplex) -> String {
    format!("ERR {error}")
}

fn wrong_arity(name: &str) -> String {
    format!("ERR wrong number of arguments for '{name}' command")
}

fn unknown(request: &[&[u8]]) -> String {
    let mut shown = String::new();
    for word in &request[1..] {
        if shown.len() < 128 {
            _ = write!(shown, "'{}' ", text(&word[..word.len().min(128 - shown.len())]));
        }
    }
    let lead = if shown.is_empty() { "" } else { ", with args beginning with: " };
    format!("ERR unknown command '{}'{lead}{shown}", excerpt(request[0]))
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
        let rows: Vec<_> = rows().filter(|row| row.name != "client|pause").collect();
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..20 {
            let (config, saved) = load("sentinel monitor main 10.0.0.1 6379 1").unwrap();
            let mut sentinel = Sentinel::new(config, saved, Box::new(Nowhere), 1, MonoMillis(0));
            for turn in 0..1000 {
                let mut request: Vec<_> = rng.choice(&rows).unwrap().name.split('|').collect();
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
