//! Commands that touch only their own connection, and so run on its router.

pub mod client;
mod directory;
mod tracking;

use std::sync::Arc;

pub(super) use self::directory::disconnect;
use crate::base::sync::lock;
use crate::base::{ShardMap, ShardSet, integer};
use crate::commands::prelude::*;
use crate::control::acl::DEFAULT_NAME;
use crate::engine::incidents::{Incident, Origin};
use crate::engine::session::{Role, Session};
use crate::protocol::REDIS_VERSION;
use crate::protocol::resp::Protocol;
use crate::protocol::spec::Flag;

pub const FAMILY: &Family = &[COMMANDS, client::COMMANDS];

const ALWAYS_ALLOWED: &[Flag] = &[NoScript, Loading, Stale, Fast, NoAuth, AllowBusy];

#[rustfmt::skip]
pub const COMMANDS: &[Command] = &[
    Command::server("auth", AtLeast(2), ALWAYS_ALLOWED, auth).secrets(|_, index| index > 0)
        .doc("1.0.0", "[username] password", "Authenticates the connection."),
    Command::server("echo", Exactly(2), &[Loading, Stale, Fast], echo)
        .doc("1.0.0", "message", "Gives the message back."),
    Command::server("hello", AtLeast(1), ALWAYS_ALLOWED, hello).secrets(is_credential)
        .doc("6.0.0", "[protover [AUTH username password] [SETNAME clientname]]",
            "Chooses the protocol, and describes the server."),
    Command::server("ping", AtLeast(1), &[Fast], ping).tips(ON_ALL_SHARDS)
        .traits(Traits::HEALTH_CHECK.union(Traits::FOR_SUBSCRIBERS))
        .doc("1.0.0", "[message]", "Answers PONG, or with the message."),
    Command::server("quit", AtLeast(1), ALWAYS_ALLOWED, quit).traits(Traits::NEVER_QUEUED.union(Traits::FOR_SUBSCRIBERS))
        .doc("1.0.0", "", "Closes the connection once its replies are sent."),
    Command::server("reset", Exactly(1), ALWAYS_ALLOWED, reset)
        .route(Route::BySession(shards_of_reset)).carries_session()
        .traits(Traits::NEVER_QUEUED.union(Traits::FOR_SUBSCRIBERS).union(Traits::MAY_UNMUTE))
        .doc("6.2.0", "", "Makes the connection like a new one."),
    Command::server("select", Exactly(2), &[Loading, Stale, Fast], select).traits(Traits::SELECTS_DATABASE)
        .doc("1.0.0", "index", "Chooses the connection's database."),
];

/// `PING [message]`
fn ping(ctx: &mut ServerCtx, args: Args) -> Result<Outcome, CmdError> {
    match args.len() {
        1 | 2 if ctx.session.as_ref().is_some_and(Session::is_in_subscriber_mode) => {
            ctx.reply.array(2);
            ctx.reply.field("pong").bulk(args.get(1).unwrap_or_default());
        }
        1 => ctx.reply.status("PONG"),
        2 => ctx.reply.bulk(args.at(1)),
        _ => return Err(CmdError::Arity),
    }
    Ok(Outcome::Done)
}

/// `ECHO message`
fn echo(ctx: &mut ServerCtx, args: Args) -> Result<Outcome, CmdError> {
    ctx.reply.bulk(args.at(1));
    Ok(Outcome::Done)
}

/// `SELECT index`
fn select(ctx: &mut ServerCtx, args: Args) -> Result<Outcome, CmdError> {
    if ctx.config.cluster_enabled && parse_int(args.at(1))? != 0 {
        return Err(CmdError::Text("ERR SELECT is not allowed in cluster mode"));
    }
    ctx.session()?.caller.db = parse_database(args.at(1), ctx.config)? as u32;
    ctx.ok()
}

/// `QUIT`
fn quit(ctx: &mut ServerCtx, _: Args) -> Result<Outcome, CmdError> {
    ctx.session()?.closing = true;
    ctx.ok()
}

fn shards_of_reset(session: &Session, map: ShardMap) -> ShardSet {
    if session.gets_pushes() { map.all() } else { ShardSet::default() }
}

/// `RESET`
fn reset(ctx: &mut ServerCtx, _: Args) -> Result<Outcome, CmdError> {
    if ctx.session()?.role != Role::Client {
        return Err(CmdError::Text("ERR can only reset normal client connections"));
    } else if ctx.session()?.gets_pushes() {
        ctx.server.listeners.forget(ctx.caller.recipient);
    }
    let needs_no_password = ctx.basis.users.is_open();
    let (uses_tls, session) = (ctx.caller.uses_tls, ctx.session()?);
    // The library at the other end is still the same one.
    *session = Session {
        incidents: std::mem::take(&mut session.incidents),
        library_name: session.library_name.take(),
        library_version: session.library_version.take(),
        ..Session::new(session.caller.recipient, session.caller.is_local, needs_no_password)
    };
    session.caller.uses_tls = uses_tls;
    ctx.reply.status("RESET");
    Ok(Outcome::Done)
}

/// `AUTH [username] password`
fn auth(ctx: &mut ServerCtx, args: Args) -> Result<Outcome, CmdError> {
    match args.len() {
        2 if ctx.basis.users.default_user().needs_no_password => {
            return Err(CmdError::Text(
                "ERR AUTH <password> called without any password configured for the default user. \
                 Are you sure your configuration is correct?",
            ));
        }
        2 => log_in(ctx, args, DEFAULT_NAME, args.at(1))?,
        3 => log_in(ctx, args, args.at(1), args.at(2))?,
        _ => return Err(CmdError::Syntax),
    }
    ctx.ok()
}

fn log_in(ctx: &mut ServerCtx, args: Args, name: &[u8], password: &[u8]) -> Result<(), CmdError> {
    let Some(user) = ctx.basis.users.log_in(name, password) else {
        let origin = if ctx.is_nested { Origin::Transaction } else { Origin::TopLevel };
        ctx.log_incident(ctx.row(), Incident::of_login(args.at(0), name, origin));
        return Err(CmdError::Text(
            "WRONGPASS invalid username-password pair or user is disabled.",
        ));
    };
    let session = ctx.session()?;
    (session.authenticated, session.caller.user) = (true, user);
    // A change of rules must find the connection under this user even before its round is back.
    if let Some(info) = ctx.server.clients.get(ctx.caller.recipient.id) {
        lock(&info.session).caller.user = user;
    }
    Ok(())
}

/// `HELLO [protover [AUTH username password] [SETNAME clientname]]`
fn hello(ctx: &mut ServerCtx, args: Args) -> Result<Outcome, CmdError> {
    let protocol = match args.get(1).map(integer::parse) {
        None => ctx.caller.protocol,
        Some(Some(2)) => Protocol::Resp2,
        Some(Some(3)) => Protocol::Resp3,
        Some(Some(_)) => return Err(CmdError::Text("NOPROTO unsupported protocol version")),
        Some(None) => {
            return Err(CmdError::Text("ERR Protocol version is not an integer or out of range"));
        }
    };
    let (mut credentials, mut name) = (None, None);
    let mut options = args.slice(2..);
    while let Some(option) = options.next() {
        match (&*keyword(option), options.len()) {
            (b"AUTH", 2..) => credentials = options.next().zip(options.next()),
            (b"SETNAME", 1..) => name = options.next().map(parse_name).transpose()?,
            _ => {
                return Err(CmdError::joined(&[
                    b"ERR Syntax error in HELLO option '",
                    option,
                    b"'",
                ]));
            }
        }
    }
    if let Some((user, password)) = credentials {
        log_in(ctx, args, user, password)?;
    }
    let needs_no_password = ctx.basis.users.is_open();
    let session = ctx.session()?;
    if !session.authenticated && !needs_no_password {
        return Err(CmdError::Text(
            "NOAUTH HELLO must be called with the client already authenticated, otherwise the \
             HELLO <proto> AUTH <user> <pass> option can be used to authenticate the client and \
             select the RESP protocol version at the same time",
        ));
    }
    session.caller.protocol = protocol;
    if let Some(name) = name {
        session.name = name;
    }

    let reply = &mut *ctx.reply;
    reply.switch_to(protocol);
    reply.map(7);
    ["server", "redis", "version", REDIS_VERSION, "proto"].iter().for_each(|word| reply.bulk(word));
    reply.count(protocol.number());
    reply.field("id").count(ctx.caller.recipient.id as usize);
    let role = if ctx.config.replicaof.is_some() { "replica" } else { "master" };
    ["mode", ctx.config.mode(), "role", role, "modules"].iter().for_each(|word| reply.bulk(word));
    reply.array(0);
    Ok(Outcome::Done)
}

fn parse_name(word: &[u8]) -> Result<Option<Arc<str>>, CmdError> {
    parse_label(word, b"Client names")
}

/// A word that cannot break up a line of `CLIENT LIST`. An empty one is none.
fn parse_label(word: &[u8], what: &[u8]) -> Result<Option<Arc<str>>, CmdError> {
    match str::from_utf8(word) {
        Ok("") => Ok(None),
        Ok(label) if word.iter().all(u8::is_ascii_graphic) => Ok(Some(label.into())),
        _ => Err(CmdError::joined(&[
            b"ERR ",
            what,
            b" cannot contain spaces, newlines or special characters.",
        ])),
    }
}

fn is_credential(args: Args, index: usize) -> bool {
    (1..=2).any(|distance| index >= distance && is_one_of(args.at(index - distance), &["auth"]))
}
