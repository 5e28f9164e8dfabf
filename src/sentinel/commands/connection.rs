//! Greeting, logging in and leaving.

use super::{Call, Done, Row, SYNTAX, client, excerpt, keyword, wrong_arity};
use crate::base::integer;
use crate::control::acl::DEFAULT_NAME;
use crate::engine::incidents::{Incident, Origin};
use crate::protocol::REDIS_VERSION;
use crate::protocol::resp::Protocol;
use crate::protocol::spec::Arity::AtLeast;
use crate::protocol::spec::Flag;
use crate::protocol::spec::Flag::*;
use crate::sentinel::Action;

const ALWAYS_ALLOWED: &[Flag] = &[NoScript, Loading, Stale, Fast, NoAuth, AllowBusy];

#[rustfmt::skip]
pub(super) const COMMANDS: &[Row] = &[
    Row::new("auth", AtLeast(2), ALWAYS_ALLOWED, auth).doc("[username] password", "Logs in."),
    Row::new("hello", AtLeast(1), ALWAYS_ALLOWED, hello)
        .doc("[protover [AUTH username password] [SETNAME name]]", "Chooses the protocol, and describes the sentinel."),
    Row::new("ping", AtLeast(1), &[Fast], ping).doc("[message]", "Answers PONG, or with the message."),
    Row::new("quit", AtLeast(1), ALWAYS_ALLOWED, quit).doc("", "Closes the connection."),
    Row::new("shutdown", AtLeast(1), &[Admin, NoScript, Loading, Stale, NoMulti, AllowBusy], shutdown)
        .doc("[NOSAVE | SAVE] [NOW] [FORCE] [ABORT]", "Stops the sentinel."),
];

fn ping(call: &mut Call, args: &[&[u8]]) -> Done {
    match args {
        [_, _, ..] => return Err(wrong_arity("ping")),
        _ if call.is_in_subscriber_mode() => call.bulks([&b"pong"[..], &args.concat()])?,
        [] => call.reply.status("PONG"),
        [message] => call.reply.bulk(message),
    }
    Ok(())
}

fn quit(call: &mut Call, _: &[&[u8]]) -> Done {
    call.client.is_closing = true;
    call.ok()
}

fn auth(call: &mut Call, args: &[&[u8]]) -> Done {
    match args {
        [_] if call.sentinel.users.default_user().needs_no_password => {
            return Err("ERR AUTH <password> called without any password configured for the \
                        default user. Are you sure your configuration is correct?"
                .into());
        }
        [password] => log_in(call, DEFAULT_NAME, password)?,
        [name, password] => log_in(call, name, password)?,
        _ => return Err(SYNTAX.into()),
    }
    call.ok()
}

fn log_in(call: &mut Call, name: &[u8], password: &[u8]) -> Done {
    let Some(user) = call.sentinel.users.log_in(name, password) else {
        call.log(Incident::of_login(call.request.at(0), name, Origin::TopLevel));
        return Err("WRONGPASS invalid username-password pair or user is disabled.".into());
    };
    call.client.user = Some(user);
    Ok(())
}

fn hello(call: &mut Call, args: &[&[u8]]) -> Done {
    let protocol = match args.first().map(|version| integer::parse(version)) {
        None => call.client.protocol,
        Some(Some(2)) => Protocol::Resp2,
        Some(Some(3)) => Protocol::Resp3,
        Some(Some(_)) => return Err("NOPROTO unsupported protocol version".into()),
        Some(None) => return Err("ERR Protocol version is not an integer or out of range".into()),
    };
    let (mut credentials, mut name) = (None, None);
    let mut options = args.get(1..).unwrap_or_default();
    while let [option, rest @ ..] = options {
        match (&*keyword(option), rest) {
            ("auth", [user, password, rest @ ..]) => {
                (credentials, options) = (Some((user, password)), rest)
            }
            ("setname", [word, rest @ ..]) => {
                (name, options) = (Some(client::parse_name(word)?), rest)
            }
            _ => return Err(format!("ERR Syntax error in HELLO option '{}'", excerpt(option))),
        }
    }
    if let Some((user, password)) = credentials {
        log_in(call, user, password)?;
    }
    let Call { client, reply, .. } = call;
    if client.user.is_none() {
        return Err(
            "NOAUTH HELLO must be called with the client already authenticated, otherwise \
                    the HELLO <proto> AUTH <user> <pass> option can be used to authenticate the \
                    client and select the RESP protocol version at the same time"
                .into(),
        );
    }
    client.protocol = protocol;
    if let Some(name) = name {
        client.name = name;
    }
    reply.switch_to(protocol);
    reply.map(6);
    ["server", "redis", "version", REDIS_VERSION, "proto"].iter().for_each(|word| reply.bulk(word));
    reply.count(client::protocol_number(protocol));
    reply.bulk("id");
    reply.count(client.id.0 as usize);
    ["mode", "sentinel", "modules"].iter().for_each(|word| reply.bulk(word));
    reply.array(0);
    Ok(())
}

fn shutdown(call: &mut Call, args: &[&[u8]]) -> Done {
    let options: Vec<_> = args.iter().map(|word| keyword(word)).collect();
    if options == ["abort"] {
        return Err("ERR No shutdown in progress.".into());
    } else if !options.iter().all(|it| matches!(&**it, "nosave" | "save" | "now" | "force")) {
        return Err(SYNTAX.into());
    }
    log::warn!("User requested shutdown...");
    call.client.is_closing = true;
    call.sentinel.local.act(Action::Exit(0));
    Ok(())
}
