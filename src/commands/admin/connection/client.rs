//! `CLIENT`: its rows, and the subcommands that act on the caller's own connection.

use super::shared::{parse_name, parse_reply_mode, parse_switch, set_info};
use super::{directory, tracking};
use crate::commands::prelude::*;
use crate::engine::basis::{Pause, PauseScope};
use crate::engine::session::ReplyMode;

#[rustfmt::skip]
pub const COMMANDS: &[Command] = &[Command::container("client", &[
    Command::server("caching", Exactly(3), PLAIN, tracking::caching)
        .doc("6.0.0", "<YES | NO>", "Says whether the next command's keys are tracked."),
    Command::server("getredir", Exactly(2), PLAIN, tracking::getredir)
        .doc("6.0.0", "", "Gives the id of the connection that takes this one's invalidations."),
    Command::all_shards("pause", AtLeast(3), ADMIN, pause).alone()
        .doc("3.0.0", "timeout [WRITE | ALL]", "Holds back writes, or all commands, for some milliseconds."),
    Command::all_shards("unpause", Exactly(2), ADMIN, unpause).alone()
        .doc("6.2.0", "", "Ends a pause."),
    Command::server("tracking", AtLeast(3), PLAIN, tracking::tracking).changes_listeners()
        .doc("6.0.0", "<ON | OFF> [REDIRECT client-id] [PREFIX prefix [PREFIX prefix ...]] [BCAST] [OPTIN] [OPTOUT] [NOLOOP]",
            "Asks to hear when keys that the client may have cached change."),
    Command::server("trackinginfo", Exactly(2), PLAIN, tracking::trackinginfo)
        .doc("6.2.0", "", "Describes the connection's tracking."),
    Command::server("getname", Exactly(2), PLAIN, getname)
        .doc("2.6.9", "", "Gives the connection's name."),
    Command::server("id", Exactly(2), PLAIN, id)
        .doc("5.0.0", "", "Gives the connection's id."),
    Command::server("info", Exactly(2), PLAIN, directory::info).alone().tips(VARIES)
        .doc("6.2.0", "", "Describes the connection."),
    Command::all_shards("kill", AtLeast(3), ADMIN, directory::kill).alone()
        .doc("2.4.0", "[address] [ID client-id] [TYPE type] [USER username] [ADDR address] \
            [LADDR address] [SKIPME skipme] [MAXAGE maxage]",
            "Closes the connections that match every filter."),
    Command::server("list", AtLeast(2), ADMIN, directory::list).surveys(|_| Subjects::WAITERS).tips(VARIES)
        .doc("2.4.0", "[TYPE type] [ID client-id [client-id ...]]", "Describes connections."),
    Command::server("no-evict", Exactly(3), ADMIN, no_evict)
        .doc("7.0.0", "<ON | OFF>", "Exempts the connection from client eviction."),
    Command::server("no-touch", Exactly(3), PLAIN, no_touch)
        .doc("7.2.0", "<ON | OFF>", "Stops the connection's commands from counting as uses of keys."),
    Command::server("reply", Exactly(3), PLAIN, reply).traits(Traits::MAY_UNMUTE)
        .doc("3.2.0", "<ON | OFF | SKIP>", "Turns replies on, off, or off for one command."),
    Command::server("setinfo", Exactly(4), PLAIN, setinfo).tips(ON_ALL_NODES)
        .doc("7.2.0", "<LIB-NAME libname | LIB-VER libver>", "Names the client library."),
    Command::server("setname", Exactly(3), PLAIN, setname).tips(ON_ALL_NODES)
        .doc("2.6.9", "connection-name", "Names the connection."),
    Command::all_shards("unblock", AtLeast(3), ADMIN, directory::unblock)
        .doc("5.0.0", "client-id [TIMEOUT | ERROR]", "Ends another connection's blocked command."),
    Command::help("5.0.0"),
]).traits(Traits::KEEPS_CACHING).doc("2.4.0", "", "Looks at and manages connections.")];

/// `CLIENT ID`
fn id(ctx: &mut ServerCtx, _: Args) -> CmdResult<Outcome> {
    ctx.reply.count(ctx.caller.recipient.id as usize);
    Ok(Outcome::Done)
}

/// `CLIENT GETNAME`
fn getname(ctx: &mut ServerCtx, _: Args) -> CmdResult<Outcome> {
    let name = ctx.session()?.name.clone();
    ctx.reply.bulk_or_null(name.as_deref());
    Ok(Outcome::Done)
}

/// `CLIENT SETNAME connection-name`
fn setname(ctx: &mut ServerCtx, args: Args) -> CmdResult<Outcome> {
    ctx.session()?.name = parse_name(args.at(2))?;
    ctx.ok()
}

/// `CLIENT SETINFO <LIB-NAME libname | LIB-VER libver>`
fn setinfo(ctx: &mut ServerCtx, args: Args) -> CmdResult<Outcome> {
    let session = ctx.session()?;
    set_info([&mut session.library_name, &mut session.library_version], args.at(2), args.at(3))?;
    ctx.ok()
}

/// `CLIENT REPLY <ON | OFF | SKIP>`
fn reply(ctx: &mut ServerCtx, args: Args) -> CmdResult<Outcome> {
    let mode = &mut ctx.session()?.reply_mode;
    *mode = parse_reply_mode(args.at(2), *mode)?;
    if *mode == ReplyMode::On {
        ctx.reply.ok();
    }
    Ok(Outcome::Done)
}

/// `CLIENT NO-EVICT <ON | OFF>`
fn no_evict(ctx: &mut ServerCtx, args: Args) -> CmdResult<Outcome> {
    ctx.session()?.no_evict = parse_switch(args.at(2))?;
    ctx.ok()
}

/// `CLIENT NO-TOUCH <ON | OFF>`
fn no_touch(ctx: &mut ServerCtx, args: Args) -> CmdResult<Outcome> {
    ctx.session()?.caller.no_touch = parse_switch(args.at(2))?;
    ctx.ok()
}

/// `CLIENT PAUSE timeout [WRITE | ALL]`
fn pause(ctx: &mut AllShards, args: Args) -> CmdResult<Outcome> {
    let scope = match args.get(3).map(keyword).as_deref() {
        _ if args.len() > 4 => return Err(CmdError::subcommand_syntax(args)),
        None | Some(b"ALL") => PauseScope::All,
        Some(b"WRITE") => PauseScope::Writes,
        _ => return Err(CmdError::Text("ERR CLIENT PAUSE mode must be WRITE or ALL")),
    };
    let now = ctx.host.mono_millis();
    let until = now + parse_timeout_millis(args.at(2), ctx.db.now())?.unwrap_or_default();
    // A pause can make one that is in force longer or stricter, and no less.
    let pause = match ctx.basis.mode.pause.filter(|old| now < old.until) {
        Some(old) => Pause { scope: scope.max(old.scope), until: until.max(old.until) },
        None => Pause { scope, until },
    };
    ctx.change_mode(|mode| mode.pause = Some(pause));
    ctx.ok()
}

/// `CLIENT UNPAUSE`
fn unpause(ctx: &mut AllShards, _: Args) -> CmdResult<Outcome> {
    ctx.change_mode(|mode| mode.pause = None);
    ctx.ok()
}
