//! `ACL`. What rules mean is up to `control::acl`.

pub mod replies;

use std::path::Path;

use crate::commands::admin::connection::disconnect;
use crate::commands::prelude::*;
use crate::control::acl::{self, Dialect};
use crate::control::config;
use crate::engine::context::restrictions;
use crate::engine::keyspace::Topic;
use crate::engine::session::ClientInfo;

#[rustfmt::skip]
pub const COMMANDS: &[Command] = &[Command::container("acl", &[
    Command::server("cat", AtLeast(2), PLAIN, |ctx, args| done(replies::cat(ctx.reply, &ctx.server.commands.catalog, args)))
        .doc("6.0.0", "[category]", "Names the categories, or the commands in one."),
    Command::all_shards("deluser", AtLeast(3), ADMIN, deluser).alone().tips(ON_ALL_NODES)
        .secrets(|_, index| index > 1)
        .doc("6.0.0", "username [username ...]", "Removes users, and closes their connections."),
    Command::server("dryrun", AtLeast(4), ADMIN, dryrun)
        .doc("7.0.0", "username command [arg [arg ...]]", "Says whether a user may run a command, without running it."),
    Command::server("genpass", AtLeast(2), PLAIN, |ctx, args| done(replies::genpass(ctx.reply, args)))
        .doc("6.0.0", "[bits]", "Makes a random password."),
    Command::server("getuser", Exactly(3), ADMIN, |ctx, args| done(replies::getuser(ctx.reply, &ctx.basis.users, args)))
        .secrets(|_, index| index > 1)
        .doc("6.0.0", "username", "Gives a user's rules."),
    Command::server("list", Exactly(2), ADMIN, |ctx, _| done(replies::list(ctx.reply, &ctx.basis.users))).alone()
        .doc("6.0.0", "", "Gives each user as a line of an ACL file."),
    Command::all_shards("load", Exactly(2), ADMIN, load).alone()
        .doc("6.0.0", "", "Replaces all users by those of the ACL file."),
    // Alone, so that what its own connection was refused earlier has been logged.
    Command::server("log", AtLeast(2), ADMIN, log).alone()
        .doc("6.0.0", "[count | RESET]", "Gives the latest refusals, or forgets them."),
    // Holding every shard keeps an older file from landing on top of a newer one.
    Command::all_shards("save", Exactly(2), ADMIN, save).alone().tips(ON_ALL_NODES)
        .doc("6.0.0", "", "Writes all users to the ACL file."),
    Command::all_shards("setuser", AtLeast(3), ADMIN, setuser).alone().tips(ON_ALL_NODES)
        .secrets(|_, index| index > 1)
        .doc("6.0.0", "username [rule [rule ...]]", "Makes a user, or applies rules to one."),
    Command::server("users", Exactly(2), ADMIN, |ctx, _| done(replies::users(ctx.reply, &ctx.basis.users))).alone()
        .doc("6.0.0", "", "Names the users."),
    Command::server("whoami", Exactly(2), PLAIN, whoami)
        .doc("6.0.0", "", "Names the connection's user."),
    Command::help("6.0.0"),
]).doc("6.0.0", "", "Looks at and manages users.")];

fn done(result: CmdResult) -> CmdResult<Outcome> {
    result.map(|()| Outcome::Done)
}

/// `ACL WHOAMI`
fn whoami(ctx: &mut ServerCtx, _: Args) -> CmdResult<Outcome> {
    ctx.reply.bulk(&ctx.basis.users.get(ctx.caller.user).name);
    Ok(Outcome::Done)
}

/// `ACL SETUSER username [rule ...]`
fn setuser(ctx: &mut AllShards, args: Args) -> CmdResult<Outcome> {
    let mut users = ctx.basis.users.clone();
    let dialect = Dialect::new(&ctx.server.commands.catalog, ctx.config);
    users.change(args.at(2), args.slice(3..), dialect)?;
    ctx.change_control(|control| control.users = users);
    if ctx.server.listeners.read().subscriptions.client_count() > 0 {
        close_barred_connections(ctx);
    }
    ctx.ok()
}

/// `ACL DELUSER username [username ...]`
fn deluser(ctx: &mut AllShards, args: Args) -> CmdResult<Outcome> {
    let mut users = ctx.basis.users.clone();
    replies::deluser(ctx.reply, &mut users, args)?;
    ctx.change_control(|control| control.users = users);
    close_barred_connections(ctx);
    Ok(Outcome::Done)
}

/// `ACL DRYRUN username command [arg ...]`
fn dryrun(ctx: &mut ServerCtx, args: Args) -> CmdResult<Outcome> {
    let (user, command) = (replies::user_named(&ctx.basis.users, args.at(2))?, args.slice(3..));
    let unknown = |_| CmdError::joined(&[b"ERR Command '", command.at(0), b"' not found"]);
    let row = ctx.server.names.resolve(command).map_err(unknown)?;
    row.check_arity(command.len())?;
    let commands = ctx.server.commands;
    commands.as_request(row, command, |request| replies::dryrun(ctx.reply, user, request));
    Ok(Outcome::Done)
}

/// `ACL LOG [count | RESET]`
fn log(ctx: &mut ServerCtx, args: Args) -> CmdResult<Outcome> {
    done(replies::log(ctx.reply, &mut lock(&ctx.server.incidents), args, ctx.host.unix_millis()))
}

/// `ACL LOAD`
fn load(ctx: &mut AllShards, _: Args) -> CmdResult<Outcome> {
    let (catalog, read) = (&ctx.server.commands.catalog, |path: &Path| ctx.host.read_file(path));
    let users = replies::load(&ctx.basis.users, catalog, ctx.config, read)?;
    ctx.change_control(|control| control.users = users);
    close_barred_connections(ctx);
    ctx.ok()
}

/// `ACL SAVE`
fn save(ctx: &mut AllShards, _: Args) -> CmdResult<Outcome> {
    replies::save(&ctx.basis.users, ctx.config, |path, text| ctx.host.replace_file(path, text))?;
    ctx.ok()
}

/// The text of a configuration file, with its `user` lines brought up to date.
pub(super) fn with_user_lines(text: &[u8], basis: &Basis) -> Vec<u8> {
    let lines = if basis.config.aclfile.is_some() { Vec::new() } else { basis.users.lines() };
    config::replace_lines(text, &[config::USER_DIRECTIVE], lines, |words| words.get(1).cloned())
}

impl From<acl::ChangeError> for CmdError {
    fn from(error: acl::ChangeError) -> Self {
        Self::Built(error.reply().into())
    }
}

/// Closes the connections whose user is gone, or may no longer hear what they subscribe to.
fn close_barred_connections(ctx: &mut AllShards) {
    let is_barred = |info: &ClientInfo| {
        let caller = lock(&info.session).caller;
        let subscriptions = &ctx.server.listeners.read().subscriptions;
        restrictions(ctx.basis, &caller).is_some_and(|user| {
            let loses = |topic| {
                let names = subscriptions.names_of(info.recipient, topic);
                names.iter().any(|name| !user.may_subscribe(name, topic == Topic::Pattern))
            };
            !ctx.basis.users.contains(caller.user) || Topic::ALL.into_iter().any(loses)
        })
    };
    let mut barred = ctx.server.clients.all();
    barred.retain(|info| is_barred(info));
    barred.iter().for_each(|info| disconnect(ctx, info));
}
