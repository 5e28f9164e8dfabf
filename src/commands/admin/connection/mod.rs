//! Commands that touch only their own connection, and so run on its router.

pub mod client;
mod directory;
pub mod shared;
mod tracking;

pub(super) use self::directory::disconnect;
use self::shared::{Credentials, Hello};
use crate::base::{ShardMap, ShardSet};
use crate::commands::prelude::*;
use crate::engine::incidents::{Incident, Origin};
use crate::engine::session::{Role, Session};
use crate::protocol::BuiltInModule;

pub const FAMILY: &Family = &[COMMANDS, client::COMMANDS];

pub const ALWAYS_ALLOWED: &[Flag] = &[NoScript, Loading, Stale, Fast, NoAuth, AllowBusy];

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
        .changes_listeners().route(Route::BySession(shards_of_reset))
        .traits(Traits::NEVER_QUEUED.union(Traits::FOR_SUBSCRIBERS).union(Traits::MAY_UNMUTE))
        .doc("6.2.0", "", "Makes the connection like a new one."),
    Command::server("select", Exactly(2), &[Loading, Stale, Fast], select).traits(Traits::SELECTS_DATABASE)
        .doc("1.0.0", "index", "Chooses the connection's database."),
];

/// `PING [message]`
fn ping(ctx: &mut ServerCtx, args: Args) -> CmdResult<Outcome> {
    let is_subscriber = ctx.session.as_ref().is_some_and(Session::is_in_subscriber_mode);
    shared::ping(ctx.reply, args, is_subscriber)?;
    Ok(Outcome::Done)
}

/// `ECHO message`
fn echo(ctx: &mut ServerCtx, args: Args) -> CmdResult<Outcome> {
    ctx.reply.bulk(args.at(1));
    Ok(Outcome::Done)
}

/// `SELECT index`
fn select(ctx: &mut ServerCtx, args: Args) -> CmdResult<Outcome> {
    if ctx.config.cluster_enabled && parse_int(args.at(1))? != 0 {
        return Err(CmdError::Text("ERR SELECT is not allowed in cluster mode"));
    }
    ctx.session()?.caller.db = parse_database(args.at(1), ctx.config)? as u32;
    ctx.ok()
}

/// `QUIT`
fn quit(ctx: &mut ServerCtx, _: Args) -> CmdResult<Outcome> {
    ctx.session()?.closing = true;
    ctx.ok()
}

fn shards_of_reset(session: &Session, map: ShardMap) -> ShardSet {
    if session.gets_pushes() { map.all() } else { ShardSet::default() }
}

/// `RESET`
fn reset(ctx: &mut ServerCtx, _: Args) -> CmdResult<Outcome> {
    if ctx.session()?.role != Role::Client {
        return Err(CmdError::Text("ERR can only reset normal client connections"));
    } else if ctx.session()?.gets_pushes() {
        ctx.change_listeners(|ctx, listeners| {
            listeners.forget(ctx.caller.recipient);
            Ok(())
        })?;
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
fn auth(ctx: &mut ServerCtx, args: Args) -> CmdResult<Outcome> {
    log_in(ctx, args, shared::parse_auth(args, &ctx.basis.users)?)?;
    ctx.ok()
}

fn log_in(ctx: &mut ServerCtx, args: Args, (name, password): Credentials) -> CmdResult {
    let Some(user) = ctx.basis.users.log_in(name, password) else {
        let origin = if ctx.is_nested { Origin::Transaction } else { Origin::TopLevel };
        ctx.log_incident(ctx.row(), Incident::of_login(args.at(0), name, origin));
        return Err(shared::WRONG_PASSWORD);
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
fn hello(ctx: &mut ServerCtx, args: Args) -> CmdResult<Outcome> {
    let Hello { protocol, credentials, name } =
        Hello::parse(args, ctx.caller.protocol, usize::MAX)?;
    credentials.map_or(Ok(()), |credentials| log_in(ctx, args, credentials))?;
    let needs_no_password = ctx.basis.users.is_open();
    let session = ctx.session()?;
    if !session.authenticated && !needs_no_password {
        return Err(shared::HELLO_NEEDS_LOGIN);
    }
    session.caller.protocol = protocol;
    if let Some(name) = name {
        session.name = name;
    }
    let role = if ctx.config.replicaof.is_some() { "replica" } else { "master" };
    let fields = [["mode", ctx.config.mode()], ["role", role]];
    shared::greet(ctx.reply, protocol, ctx.caller.recipient.id, &fields, BuiltInModule::ALL);
    Ok(Outcome::Done)
}

fn is_credential(args: Args, index: usize) -> bool {
    (1..=2).any(|distance| index >= distance && is_one_of(args.at(index - distance), &["auth"]))
}
