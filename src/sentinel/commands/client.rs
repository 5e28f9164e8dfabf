//! `CLIENT`.

use super::{Call, Commands, Done, clipped, excerpt, text};
use crate::base::{Millis, MonoMillis};
use crate::commands::admin::connection::shared::{self, Class};
use crate::commands::prelude::*;
use crate::sentinel::Sentinel;
use crate::sentinel::clients::Client;

#[rustfmt::skip]
pub(super) const COMMANDS: Commands = &[
    Command::sentinel_container("client", &[]).usage("", "Inspects and manages connections."),
    Command::sentinel("client|getname", Exactly(2), PLAIN, getname).usage("", "Gives the connection's name."),
    Command::sentinel("client|id", Exactly(2), PLAIN, id).usage("", "Gives the connection's ID."),
    Command::sentinel("client|info", Exactly(2), PLAIN, info).usage("", "Describes the connection."),
    Command::sentinel("client|kill", AtLeast(3), ADMIN, kill)
        .usage("ip:port | <ID | ADDR | LADDR | TYPE | USER | MAXAGE | SKIPME> value ...", "Closes connections."),
    Command::sentinel("client|list", AtLeast(2), ADMIN, list).usage("[TYPE type | ID id ...]", "Describes connections."),
    Command::sentinel("client|no-evict", Exactly(3), ADMIN, no_evict).usage("ON | OFF", "Has no effect: a sentinel evicts nobody."),
    Command::sentinel("client|pause", AtLeast(3), ADMIN, pause).usage("milliseconds [WRITE | ALL]", "Holds all requests for a time."),
    Command::sentinel("client|reply", Exactly(3), PLAIN, reply).usage("ON | OFF | SKIP", "Turns replies on or off."),
    Command::sentinel("client|setinfo", Exactly(4), PLAIN, setinfo).usage("<LIB-NAME | LIB-VER> value", "Names the client's library."),
    Command::sentinel("client|setname", Exactly(3), PLAIN, setname).usage("name", "Names the connection."),
    Command::sentinel("client|unpause", Exactly(2), ADMIN, unpause).usage("", "Ends a pause."),
    Command::sentinel_help("client|help"),
];

fn id(call: &mut Call, _: &[&[u8]]) -> Done {
    call.reply.count(call.client.id.0 as usize);
    Ok(())
}

fn getname(call: &mut Call, _: &[&[u8]]) -> Done {
    call.reply.bulk_or_null(call.client.name.as_deref());
    Ok(())
}

fn setname(call: &mut Call, args: &[&[u8]]) -> Done {
    call.client.name = shared::parse_name(args[0])?;
    call.ok()
}

fn setinfo(call: &mut Call, args: &[&[u8]]) -> Done {
    let labels = [&mut call.client.library_name, &mut call.client.library_version];
    shared::set_info(labels, clipped(args[0]), args[1])?;
    call.ok()
}

fn reply(call: &mut Call, args: &[&[u8]]) -> Done {
    call.client.reply_mode = shared::parse_reply_mode(args[0], call.client.reply_mode)?;
    call.ok()
}

fn no_evict(call: &mut Call, args: &[&[u8]]) -> Done {
    shared::parse_switch(args[0])?;
    call.ok()
}

fn pause(call: &mut Call, args: &[&[u8]]) -> Done {
    let span = parse_int(args[0])
        .map_err(|_| CmdError::Text("ERR timeout is not an integer or out of range"))?;
    let span = Millis(span.try_into().map_err(|_| CmdError::Text("ERR timeout is negative"))?);
    match (args.get(1).map(|scope| keyword(scope)).as_deref(), args.len()) {
        (None | Some(b"ALL"), ..=2) => {
            let until = &mut call.sentinel.clients.paused_until;
            *until = (call.sentinel.local.now + span).max(*until);
        }
        // None of a sentinel's commands writes data.
        (Some(b"WRITE"), 2) => {}
        _ => return Err(CmdError::Text("ERR CLIENT PAUSE mode must be WRITE or ALL")),
    }
    call.ok()
}

fn unpause(call: &mut Call, _: &[&[u8]]) -> Done {
    call.sentinel.clients.paused_until = MonoMillis(0);
    call.ok()
}

pub(super) fn describe(client: &Client, sentinel: &Sentinel) -> String {
    let now = sentinel.local.now;
    let (peer, last_command) = (&client.peer, client.last_command());
    let [name, library_name, library_version] =
        [&client.name, &client.library_name, &client.library_version]
            .map(|label| label.as_deref().unwrap_or_default());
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
        client.protocol.number(),
    )
}

fn info(call: &mut Call, _: &[&[u8]]) -> Done {
    call.reply.verbatim(describe(call.client, call.sentinel));
    Ok(())
}

type Filter = Box<dyn Fn(&Client) -> bool>;

fn of_type(word: &[u8]) -> Done<Filter> {
    let class = shared::parse_class(clipped(word))?;
    Ok(Box::new(move |client| match client.subscriptions() {
        0 => class == Class::Normal,
        _ => class == Class::PubSub,
    }))
}

fn with_ids(mut ids: Vec<u64>) -> Filter {
    ids.sort_unstable();
    Box::new(move |client| ids.binary_search(&client.id.0).is_ok())
}

fn list(call: &mut Call, args: &[&[u8]]) -> Done {
    let filter = match (args.first().map(|option| keyword(option)).as_deref(), args.len()) {
        (None, _) => Box::new(|_: &Client| true),
        (Some(b"TYPE"), 2) => of_type(args[1])?,
        (Some(b"ID"), 2..) => {
            let ids: Done<_> = args[1..].iter().map(|word| shared::parse_id(word)).collect();
            with_ids(ids.or(Err(CmdError::Text("ERR Invalid client ID")))?)
        }
        _ => return Err(CmdError::Syntax),
    };
    let others = call.sentinel.clients.all.values().map(Box::as_ref);
    let mut clients: Vec<_> = others.chain([&*call.client]).filter(|it| filter(it)).collect();
    clients.sort_by_key(|client| client.id);
    let lines = clients.iter().map(|client| describe(client, call.sentinel));
    call.reply.verbatim(String::from_iter(lines));
    Ok(())
}

/// Unlike on a server, a filter that is given twice must match both times.
fn kill(call: &mut Call, args: &[&[u8]]) -> Done {
    let is_old_form = args.len() == 1;
    let by_address = [b"addr", args[0]];
    let (pairs, odd) = if is_old_form { &by_address } else { args }.as_chunks();
    let (mut filters, mut spares_self) = (Vec::new(), !is_old_form);
    for [option, word] in pairs {
        let (value, now) = (text(word).into_owned(), call.sentinel.local.now);
        let filter: Filter = match &*keyword(option) {
            b"ID" => with_ids(vec![shared::parse_id(word)?]),
            b"TYPE" => of_type(word)?,
            b"ADDR" => Box::new(move |client| client.peer.address == value),
            b"LADDR" => Box::new(move |client| client.peer.local_address == value),
            b"USER" if let Some(user) = call.sentinel.users.id_of(word) => {
                Box::new(move |client| client.user.unwrap_or_default() == user)
            }
            b"USER" => return Err(refusal!("ERR No such user '{}'", excerpt(word))),
            b"MAXAGE" => {
                let age = parse_int(word)?;
                Box::new(move |client| (now - client.connected).whole_seconds() as i64 >= age)
            }
            b"SKIPME" if is_one_of(word, &["yes", "no"]) => {
                spares_self = is_one_of(word, &["yes"]);
                continue;
            }
            _ => return Err(CmdError::Syntax),
        };
        filters.push(filter);
    }
    if !odd.is_empty() {
        return Err(CmdError::Syntax);
    }
    let matches = |client: &Client| filters.iter().all(|filter| filter(client));
    call.client.is_closing = !spares_self && matches(call.client);
    let others =
        call.sentinel.clients.close_if(&mut call.sentinel.local, |client, _| matches(client));
    match others + usize::from(call.client.is_closing) {
        0 if is_old_form => return Err(CmdError::Text("ERR No such client")),
        _ if is_old_form => call.reply.ok(),
        count => call.reply.count(count),
    }
    Ok(())
}
