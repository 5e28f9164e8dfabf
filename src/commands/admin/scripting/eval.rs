//! `EVAL` and `SCRIPT`.

use super::{kill, split_arguments};
use crate::commands::prelude::*;
use crate::engine::context::ScriptKind;
use crate::services::scripting;
use crate::services::scripting::interpreter::{Digest, Purpose};
use crate::services::scripting::{NO_SCRIPT, Reference, Scripts};

pub(super) const RUNNING: &[Flag] = &[NoScript, Stale, SkipMonitor, NoMandatoryKeys];
pub(super) const READING: &[Flag] = &[ReadOnly, NoScript, Stale, SkipMonitor, NoMandatoryKeys];
pub(super) const ANY_KEYS: &[KeySpec] = &[KeySpec::counted(2, &[Rw, Access, Update])];
pub(super) const READ_KEYS: &[KeySpec] = &[KeySpec::counted(2, &[Ro, Access])];
pub(super) const ONE_SHARD_SUCCEEDS: &[&str] =
    &["request_policy:all_shards", "response_policy:one_succeeded"];

#[rustfmt::skip]
pub(super) const COMMANDS: &[Command] = &[
    Command::server("eval", AtLeast(3), RUNNING, |ctx, args| eval(ctx, args, Reference::Source(args.at(1))))
        .keys(ANY_KEYS).route(Route::Script(ScriptKind::Source)).traits(Traits::MAY_REPLICATE)
        .doc("2.6.0", "script numkeys [key [key ...]] [arg [arg ...]]", "Runs a Lua script."),
    Command::server("eval_ro", AtLeast(3), READING, |ctx, args| eval(ctx, args, Reference::Source(args.at(1))))
        .keys(READ_KEYS).route(Route::Script(ScriptKind::Source))
        .doc("7.0.0", "script numkeys [key [key ...]] [arg [arg ...]]", "Runs a Lua script that may not write."),
    Command::server("evalsha", AtLeast(3), RUNNING, |ctx, args| eval(ctx, args, Reference::Digest(args.at(1))))
        .keys(ANY_KEYS).route(Route::Script(ScriptKind::Digest)).traits(Traits::MAY_REPLICATE)
        .doc("2.6.0", "sha1 numkeys [key [key ...]] [arg [arg ...]]", "Runs a cached script."),
    Command::server("evalsha_ro", AtLeast(3), READING, |ctx, args| eval(ctx, args, Reference::Digest(args.at(1))))
        .keys(READ_KEYS).route(Route::Script(ScriptKind::Digest))
        .doc("7.0.0", "sha1 numkeys [key [key ...]] [arg [arg ...]]", "Runs a cached script that may not write."),
    Command::container("script", &[
        Command::server("debug", Exactly(3), &[NoScript], debug)
            .doc("3.2.0", "YES | SYNC | NO", "Accepts NO. There is no debugger."),
        Command::all_shards("exists", AtLeast(3), &[NoScript], exists)
            .tips(&["request_policy:all_shards", "response_policy:agg_logical_and"])
            .doc("2.6.0", "sha1 [sha1 ...]", "Tells which of the scripts are cached."),
        Command::all_shards("flush", AtLeast(2), &[NoScript], flush).alone().tips(ON_ALL_NODES)
            .doc("2.6.0", "[ASYNC | SYNC]", "Empties the cache of scripts."),
        Command::help("5.0.0"),
        Command::server("kill", Exactly(2), &[NoScript, AllowBusy], |ctx, _| kill(ctx, Purpose::Eval))
            .tips(ONE_SHARD_SUCCEEDS)
            .doc("2.6.0", "", "Ends a busy script that has not written."),
        Command::server("load", Exactly(3), &[NoScript, Stale], load).route(Route::AnyShard).tips(ON_ALL_NODES)
            .doc("2.6.0", "script", "Caches a script, and gives its SHA-1."),
    ]).doc("2.6.0", "", "Manages Lua scripts."),
];

/// `EVAL script numkeys [key ...] [arg ...]`, and its like.
fn eval(ctx: &mut ServerCtx, args: Args, reference: Reference) -> CmdResult<Outcome> {
    scripting::announce_script(ctx, args);
    if matches!(reference, Reference::Digest(word) if word.len() != size_of::<Digest>()) {
        return Err(NO_SCRIPT);
    }
    let (keys, arguments) = split_arguments(args, parse_int(args.at(2))?)?;
    scripting::run_eval(ctx, reference, args, (keys, arguments))
}

/// `SCRIPT LOAD script`
fn load(ctx: &mut ServerCtx, args: Args) -> CmdResult<Outcome> {
    let digest = scripting::load_script(ctx, args.at(2))?;
    ctx.reply.bulk(digest);
    Ok(Outcome::Done)
}

/// `SCRIPT EXISTS sha1 [sha1 ...]`
fn exists(ctx: &mut AllShards, args: Args) -> CmdResult<Outcome> {
    let scripts = ctx.service::<Scripts>();
    ctx.reply.array(args.len() - 2);
    for word in args.slice(2..) {
        ctx.reply.flag(scripts.has(word));
    }
    Ok(Outcome::Done)
}

/// `SCRIPT FLUSH [ASYNC | SYNC]`
fn flush(ctx: &mut AllShards, args: Args) -> CmdResult<Outcome> {
    let mode = args.get(2).map(keyword);
    if args.len() > 3 || !matches!(mode.as_deref(), None | Some(b"ASYNC" | b"SYNC")) {
        return Err(CmdError::Text("ERR SCRIPT FLUSH only support SYNC|ASYNC option"));
    }
    let count = ctx.service::<Scripts>().flush();
    scripting::flush_interpreters(ctx, Purpose::Eval, mode.as_deref(), count);
    // A call that was planned while its script was cached may now depend on an earlier command.
    ctx.change_basis(|_| {});
    ctx.ok()
}

/// `SCRIPT DEBUG YES | SYNC | NO`
fn debug(ctx: &mut ServerCtx, args: Args) -> CmdResult<Outcome> {
    match &*keyword(args.at(2)) {
        b"NO" => ctx.reply.ok(),
        b"YES" | b"SYNC" => return Err(CmdError::Text("ERR this server has no Lua debugger")),
        _ => return Err(CmdError::Text("ERR Use SCRIPT DEBUG YES/SYNC/NO")),
    }
    Ok(Outcome::Done)
}
