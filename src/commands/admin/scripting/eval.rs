//! `EVAL` and `SCRIPT`.

use crate::base::sync::lock;
use crate::commands::prelude::*;
use crate::engine::context::ScriptKind;
use crate::protocol::spec::Flag;
use crate::services::scripting::interpreter::{Digest, Invocation, Purpose, Vm};
use crate::services::scripting::{
    Engine, EvalEngine, NO_SCRIPT, Reference, ScriptCall, compile, kill, split_arguments,
};

pub const RUNNING: &[Flag] = &[NoScript, Stale, SkipMonitor, NoMandatoryKeys];
pub const READING: &[Flag] = &[ReadOnly, NoScript, Stale, SkipMonitor, NoMandatoryKeys];
pub const ANY_KEYS: &[KeySpec] = &[KeySpec::counted(2, &[Rw, Access, Update])];
pub const READ_KEYS: &[KeySpec] = &[KeySpec::counted(2, &[Ro, Access])];
pub const ONE_SHARD_SUCCEEDS: &[&str] =
    &["request_policy:all_shards", "response_policy:one_succeeded"];
const ALL_NODES: &[&str] = &["request_policy:all_nodes", "response_policy:all_succeeded"];

#[rustfmt::skip]
pub const COMMANDS: &[Command] = &[
    Command::new("eval", AtLeast(3), RUNNING, |ctx, args| eval(ctx, args, Reference::Source(args.at(1)), false))
        .keys(ANY_KEYS).route(Route::Script(ScriptKind::Source)).traits(Traits::MAY_REPLICATE)
        .doc("2.6.0", "script numkeys [key [key ...]] [arg [arg ...]]", "Runs a Lua script."),
    Command::new("eval_ro", AtLeast(3), READING, |ctx, args| eval(ctx, args, Reference::Source(args.at(1)), true))
        .keys(READ_KEYS).route(Route::Script(ScriptKind::Source))
        .doc("7.0.0", "script numkeys [key [key ...]] [arg [arg ...]]", "Runs a Lua script that may not write."),
    Command::new("evalsha", AtLeast(3), RUNNING, |ctx, args| eval(ctx, args, Reference::Digest(args.at(1)), false))
        .keys(ANY_KEYS).route(Route::Script(ScriptKind::Digest)).traits(Traits::MAY_REPLICATE)
        .doc("2.6.0", "sha1 numkeys [key [key ...]] [arg [arg ...]]", "Runs a cached script."),
    Command::new("evalsha_ro", AtLeast(3), READING, |ctx, args| eval(ctx, args, Reference::Digest(args.at(1)), true))
        .keys(READ_KEYS).route(Route::Script(ScriptKind::Digest))
        .doc("7.0.0", "sha1 numkeys [key [key ...]] [arg [arg ...]]", "Runs a cached script that may not write."),
    Command::container("script", &[
        Command::new("debug", Exactly(3), &[NoScript], debug)
            .doc("3.2.0", "YES | SYNC | NO", "Accepts NO. There is no debugger."),
        Command::new("exists", AtLeast(3), &[NoScript], exists).route(Route::AllShards)
            .tips(&["request_policy:all_shards", "response_policy:agg_logical_and"])
            .doc("2.6.0", "sha1 [sha1 ...]", "Tells which of the scripts are cached."),
        Command::new("flush", AtLeast(2), &[NoScript], flush).alone().route(Route::AllShards).tips(ALL_NODES)
            .doc("2.6.0", "[ASYNC | SYNC]", "Empties the cache of scripts."),
        Command::help("5.0.0"),
        Command::new("kill", Exactly(2), &[NoScript, AllowBusy], |ctx, _| kill(ctx, Purpose::Eval))
            .tips(ONE_SHARD_SUCCEEDS)
            .doc("2.6.0", "", "Ends a busy script that has not written."),
        Command::new("load", Exactly(3), &[NoScript, Stale], load).route(Route::AnyShard).tips(ALL_NODES)
            .doc("2.6.0", "script", "Caches a script, and gives its SHA-1."),
    ]).doc("2.6.0", "", "Manages Lua scripts."),
];

/// `EVAL script numkeys [key ...] [arg ...]`, and its like.
fn eval(
    ctx: &mut Ctx,
    args: Args,
    reference: Reference,
    is_read_only: bool,
) -> Result<Outcome, CmdError> {
    ctx.announce_script(args);
    if matches!(reference, Reference::Digest(word) if word.len() != size_of::<Digest>()) {
        return Err(NO_SCRIPT);
    }
    let (keys, arguments) = split_arguments(args, parse_int(args.at(2))?)?;
    let Engine { eval, replies, .. } = &mut *lock(&ctx.script_seat().engine);
    let EvalEngine { vm, compiled } = eval.get_or_insert_with(|| EvalEngine::new(ctx));
    let prepare = |vm: &mut Vm| {
        compile(vm, reference, ctx).inspect(|_| lock(&ctx.server.scripts.cache).evict())
    };
    let (script, function) = compiled.find(reference, vm, prepare, Vm::release)?;
    script.touch();
    let job = ScriptCall {
        args,
        purpose: Purpose::Eval,
        function,
        invocation: Invocation { name: &script.digest, keys, arguments },
        flags: script.flags,
        is_confined: script.is_confined,
        is_read_only,
    };
    ctx.run_script(vm, replies, &job)
}

/// `SCRIPT LOAD script`
fn load(ctx: &mut Ctx, args: Args) -> Result<Outcome, CmdError> {
    let seat = ctx.script_seat();
    let Engine { eval, .. } = &mut *lock(&seat.engine);
    let EvalEngine { vm, .. } = eval.get_or_insert_with(|| EvalEngine::new(ctx));
    let (script, function) = compile(vm, Reference::Source(args.at(2)), ctx)?;
    vm.release(function);
    seat.vm_bytes[Purpose::Eval as usize].set(vm.used_bytes() as u64);
    lock(&ctx.server.scripts.cache).pin(&script)?;
    ctx.reply.bulk(script.digest);
    Ok(Outcome::Done)
}

/// `SCRIPT EXISTS sha1 [sha1 ...]`
fn exists(ctx: &mut Ctx, args: Args) -> Result<Outcome, CmdError> {
    let cache = lock(&ctx.server.scripts.cache);
    ctx.reply.array(args.len() - 2);
    for word in args.slice(2..) {
        ctx.reply.flag(Reference::Digest(word).digest().and_then(|one| cache.get(&one)).is_some());
    }
    Ok(Outcome::Done)
}

/// `SCRIPT FLUSH [ASYNC | SYNC]`
fn flush(ctx: &mut Ctx, args: Args) -> Result<Outcome, CmdError> {
    let mode = args.get(2).map(keyword);
    if args.len() > 3 || !matches!(mode.as_deref(), None | Some(b"ASYNC" | b"SYNC")) {
        return Err(CmdError::Text("ERR SCRIPT FLUSH only support SYNC|ASYNC option"));
    }
    let count = lock(&ctx.server.scripts.cache).flush();
    ctx.flush_interpreters(Purpose::Eval, mode.as_deref(), count);
    // A call that was planned while its script was cached may now depend on an earlier command.
    ctx.change_basis(|_| {});
    ctx.reply.ok();
    Ok(Outcome::Done)
}

/// `SCRIPT DEBUG YES | SYNC | NO`
fn debug(ctx: &mut Ctx, args: Args) -> Result<Outcome, CmdError> {
    match &*keyword(args.at(2)) {
        b"NO" => ctx.reply.ok(),
        b"YES" | b"SYNC" => return Err(CmdError::Text("ERR this server has no Lua debugger")),
        _ => return Err(CmdError::Text("ERR Use SCRIPT DEBUG YES/SYNC/NO")),
    }
    Ok(Outcome::Done)
}
