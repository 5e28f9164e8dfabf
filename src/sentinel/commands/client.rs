//! `CLIENT`.

use std::iter;

use super::{
    Call, Done, HARMLESS, PLAIN, RESTRICTED, Row, SYNTAX, excerpt, introspection, keyword,
    parse_integer, text,
};
use crate::base::{Millis, MonoMillis};
use crate::engine::session::ReplyMode;
use crate::protocol::resp::Protocol;
use crate::protocol::spec::Arity::{AtLeast, Exactly};
use crate::sentinel::Sentinel;
use crate::sentinel::clients::Client;

#[rustfmt::skip]
pub(super) const COMMANDS: &[Row] = &[
    Row::container("client", &[]).doc("", "Inspects and manages connections."),
    Row::new("client|getname", Exactly(2), PLAIN, getname).doc("", "Gives the connection's name."),
    Row::new("client|id", Exactly(2), PLAIN, id).doc("", "Gives the connection's ID."),
    Row::new("client|info", Exactly(2), PLAIN, info).doc("", "Describes the connection."),
    Row::new("client|kill", AtLeast(3), RESTRICTED, kill)
        .doc("ip:port | <ID | ADDR | LADDR | TYPE | USER | MAXAGE | SKIPME> value ...", "Closes connections."),
    Row::new("client|list", AtLeast(2), RESTRICTED, list).doc("[TYPE type | ID id ...]", "Describes connections."),
    Row::new("client|no-evict", Exactly(3), RESTRICTED, no_evict).doc("ON | OFF", "Has no effect: a sentinel evicts nobody."),
    Row::new("client|pause", AtLeast(3), RESTRICTED, pause).doc("milliseconds [WRITE | ALL]", "Holds all requests for a time."),
    Row::new("client|reply", Exactly(3), PLAIN, reply).doc("ON | OFF | SKIP", "Turns replies on or off."),
    Row::new("client|setinfo", Exactly(4), PLAIN, setinfo).doc("<LIB-NAME | LIB-VER> value", "Names the client's library."),
    Row::new("client|setname", Exactly(3), PLAIN, setname).doc("name", "Names the connection."),
    Row::new("client|unpause", Exactly(2), RESTRICTED, unpause).doc("", "Ends a pause."),
    Row::new("client|help", Exactly(2), HARMLESS, introspection::help).doc("", "Lists the subcommands."),
];

pub(super) fn protocol_number(protocol: Protocol) -> usize {
    if protocol == Protocol::Resp3 { 3 } else { 2 }
}

pub(super) fn parse_name(word: &[u8]) -> Done<String> {
    parse_label(word, "Client names")
}

fn parse_label(word: &[u8], what: &str) -> Done<String> {
    if !word.iter().all(u8::is_ascii_graphic) {
        return Err(format!("ERR {what} cannot contain spaces, newlines or special characters."));
    }
    Ok(text(word).into())
}

fn id(call: &mut Call, _: &[&[u8]]) -> Done {
    call.reply.count(call.client.id.0 as usize);
    Ok(())
}

fn getname(call: &mut Call, _: &[&[u8]]) -> Done {
    call.reply.bulk_or_null(Some(&call.client.name).filter(|name| !name.is_empty()));
    Ok(())
}

fn setname(call: &mut Call, args: &[&[u8]]) -> Done {
    call.client.name = parse_name(args[0])?;
    call.ok()
}

fn setinfo(call: &mut Call, args: &[&[u8]]) -> Done {
    let field = match &*keyword(args[0]) {
        "lib-name" => &mut call.client.library_name,
        "lib-ver" => &mut call.client.library_version,
        _ => return Err(format!("ERR Unrecognized option '{}'", excerpt(args[0]))),
    };
    *field = parse_label(args[1], &text(args[0]))?;
    call.ok()
}

fn reply(call: &mut Call, args: &[&[u8]]) -> Done {
    call.client.reply_mode = match &*keyword(args[0]) {
        "on" => ReplyMode::On,
        "skip" if call.client.reply_mode != ReplyMode::Off => ReplyMode::Skip,
        "off" | "skip" => ReplyMode::Off,
        _ => return Err(SYNTAX.into()),
    };
    call.ok()
}

fn no_evict(call: &mut Call, args: &[&[u8]]) -> Done {
    if matches!(&*keyword(args[0]), "on" | "off") { call.ok() } else { Err(SYNTAX.into()) }
}

fn pause(call: &mut Call, args: &[&[u8]]) -> Done {
    let span =
        parse_integer(args[0]).map_err(|_| "ERR timeout is not an integer or out of range")?;
    let span = Millis(span.try_into().map_err(|_| "ERR timeout is negative")?);
    match (args.get(1).map(|scope| keyword(scope)).as_deref(), args.len()) {
        (None | Some("all"), ..=2) => {
            let until = &mut call.sentinel.clients.paused_until;
            *until = (call.sentinel.local.now + span).max(*until);
        }
        // None of a sentinel's commands writes data.
        (Some("write"), 2) => {}
        _ => return Err("ERR CLIENT PAUSE mode must be WRITE or ALL".into()),
    }
    call.ok()
}

fn unpause(call: &mut Call, _: &[&[u8]]) -> Done {
    call.sentinel.clients.paused_until = MonoMillis(0);
    call.ok()
}

pub(super) fn describe(client: &Client, sentinel: &Sentinel) -> String {
    let now = sentinel.local.now;
    let Client { peer, name, library_name, library_version, last_command, .. } = client;
    format!(
        "id={} addr={} laddr={} fd={} name={name} age={} idle={} flags={} db=0 sub={} psub={} \
         ssub=0 multi=-1 watch=0 qbuf={} omem={} cmd={last_command} user={} redir=-1 resp={} \
         lib-name={library_name} lib-ver={library_version}\n",
        client.id.0,
        peer.address,
        peer.local_address,
        peer.descriptor,
        (now - client.connected).whole_seconds(),
        (now - client.active).whole_seconds(),
        if client.subscriptions() > 0 { 'P' } else { 'N' },
        client.channels.len(),
        client.patterns.len(),
        client.input.len(),
        client.backlog(),
        text(&sentinel.users.get(client.user.unwrap_or_default()).name),
        protocol_number(client.protocol),
    )
}

fn info(call: &mut Call, _: &[&[u8]]) -> Done {
    call.reply.verbatim(describe(call.client, call.sentinel));
    Ok(())
}

type Filter = Box<dyn Fn(&Client) -> bool>;

fn of_type(word: &[u8]) -> Done<Filter> {
    match &*keyword(word) {
        "normal" => Ok(Box::new(|client| client.subscriptions() == 0)),
        "pubsub" => Ok(Box::new(|client| client.subscriptions() > 0)),
        "master" | "replica" | "slave" => Ok(Box::new(|_| false)),
        _ => Err(format!("ERR Unknown client type '{}'", excerpt(word))),
    }
}

fn with_ids(words: &[&[u8]], error: &str) -> Done<Filter> {
    let parse = |word: &&[u8]| parse_integer(word).ok().filter(|id| *id > 0).map(|id| id as u64);
    let mut ids: Vec<_> = words.iter().map(parse).collect::<Option<_>>().ok_or(error)?;
    ids.sort_unstable();
    Ok(Box::new(move |client| ids.binary_search(&client.id.0).is_ok()))
}

fn list(call: &mut Call, args: &[&[u8]]) -> Done {
    let filter = match (args.first().map(|option| keyword(option)).as_deref(), args.len()) {
        (None, _) => Box::new(|_: &Client| true),
        (Some("type"), 2) => of_type(args[1])?,
        (Some("id"), 2..) => with_ids(&args[1..], "ERR Invalid client ID")?,
        _ => return Err(SYNTAX.into()),
    };
    let others = call.sentinel.clients.all.values().map(Box::as_ref);
    let mut clients: Vec<_> =
        others.chain(iter::once(&*call.client)).filter(|it| filter(it)).collect();
    clients.sort_by_key(|client| client.id);
    call.reply
        .verbatim(String::from_iter(clients.iter().map(|client| describe(client, call.sentinel))));
    Ok(())
}

fn kill(call: &mut Call, args: &[&[u8]]) -> Done {
    let is_old_form = args.len() == 1;
    let by_address = [b"addr", args[0]];
    let (pairs, odd) = if is_old_form { &by_address } else { args }.as_chunks();
    let (mut filters, mut spares_self) = (Vec::new(), !is_old_form);
    for [option, word] in pairs {
        let (value, now) = (text(word).into_owned(), call.sentinel.local.now);
        let filter: Filter = match &*keyword(option) {
            "id" => with_ids(&[word], "ERR client-id should be greater than 0")?,
            "type" => of_type(word)?,
            "addr" => Box::new(move |client| client.peer.address == value),
            "laddr" => Box::new(move |client| client.peer.local_address == value),
            "user" if let Some(user) = call.sentinel.users.id_of(word) => {
                Box::new(move |client| client.user.unwrap_or_default() == user)
            }
            "user" => return Err(format!("ERR No such user '{}'", excerpt(word))),
            "maxage" => {
                let age = parse_integer(word)?;
                Box::new(move |client| (now - client.connected).whole_seconds() as i64 >= age)
            }
            "skipme" if matches!(&*keyword(word), "yes" | "no") => {
                spares_self = keyword(word) == "yes";
                continue;
            }
            _ => return Err(SYNTAX.into()),
        };
        filters.push(filter);
    }
    if !odd.is_empty() {
        return Err(SYNTAX.into());
    }
    let matches = |client: &Client| filters.iter().all(|filter| filter(client));
    call.client.is_closing = !spares_self && matches(call.client);
    let others =
        call.sentinel.clients.close_if(&mut call.sentinel.local, |client, _| matches(client));
    match others + usize::from(call.client.is_closing) {
        0 if is_old_form => return Err("ERR No such client".into()),
        _ if is_old_form => call.reply.ok(),
        count => call.reply.count(count),
    }
    Ok(())
}
