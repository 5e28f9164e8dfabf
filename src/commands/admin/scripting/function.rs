//! `FCALL` and `FUNCTION`.

use super::eval::{ANY_KEYS, ONE_SHARD_SUCCEEDS, READ_KEYS, READING, RUNNING};
use crate::base::glob::Glob;
use crate::base::sync::lock;
use crate::base::{Millis, integer};
use crate::commands::prelude::*;
use crate::control::{Config, Libraries, Library};
use crate::engine::context::ScriptKind;
use crate::formats::rdb::{self, Cause, Payload, Version};
use crate::protocol::resp::Replies;
use crate::services::scripting::interpreter::{Invocation, Purpose, header};
use crate::services::scripting::{
    Engine, FunctionEngine, STORED_LOADING_TIME, ScriptCall, add_library, build_within, kill,
    library_exists, split_arguments,
};

/// How long a library's top level may run, as in Redis.
const LOADING_TIME: Millis = Millis(500);
const ALL_SHARDS: &[&str] = &["request_policy:all_shards", "response_policy:all_succeeded"];

#[rustfmt::skip]
pub const COMMANDS: &[Command] = &[
    Command::new("fcall", AtLeast(3), RUNNING, |ctx, args| fcall(ctx, args, false))
        .keys(ANY_KEYS).route(Route::Script(ScriptKind::Function)).traits(Traits::MAY_REPLICATE)
        .doc("7.0.0", "function numkeys [key [key ...]] [arg [arg ...]]", "Calls a function."),
    Command::new("fcall_ro", AtLeast(3), READING, |ctx, args| fcall(ctx, args, true))
        .keys(READ_KEYS).route(Route::Script(ScriptKind::Function))
        .doc("7.0.0", "function numkeys [key [key ...]] [arg [arg ...]]", "Calls a function that may not write."),
    Command::container("function", &[
        Command::new("delete", Exactly(3), &[Write, NoScript], delete).alone().route(Route::AllShards).tips(ALL_SHARDS)
            .doc("7.0.0", "library-name", "Deletes a library."),
        Command::new("dump", Exactly(2), &[NoScript], dump).route(Route::AnyShard)
            .doc("7.0.0", "", "Gives every library, in a form for RESTORE."),
        Command::new("flush", AtLeast(2), &[Write, NoScript], flush).alone().route(Route::AllShards).tips(ALL_SHARDS)
            .doc("7.0.0", "[ASYNC | SYNC]", "Deletes every library."),
        Command::help("7.0.0"),
        Command::new("kill", Exactly(2), &[NoScript, AllowBusy], |ctx, _| kill(ctx, Purpose::Functions))
            .tips(ONE_SHARD_SUCCEEDS)
            .doc("7.0.0", "", "Ends a busy function that has not written."),
        Command::new("list", AtLeast(2), &[NoScript], list).route(Route::AnyShard)
            .tips(&["nondeterministic_output_order"])
            .doc("7.0.0", "[LIBRARYNAME library-name-pattern] [WITHCODE]", "Describes libraries."),
        Command::new("load", AtLeast(3), &[Write, DenyOom, NoScript], load).alone().route(Route::AllShards).tips(ALL_SHARDS)
            .traits(Traits::CARRIES_PAYLOAD)
            .doc("7.0.0", "[REPLACE] function-code", "Adds a library."),
        Command::new("restore", AtLeast(3), &[Write, DenyOom, NoScript], restore).alone().route(Route::AllShards).tips(ALL_SHARDS)
            .traits(Traits::CARRIES_PAYLOAD)
            .doc("7.0.0", "serialized-value [FLUSH | APPEND | REPLACE]", "Adds the libraries that DUMP gave."),
        Command::new("stats", Exactly(2), &[NoScript, AllowBusy], stats)
            .tips(&["nondeterministic_output", "request_policy:all_shards", "response_policy:special"])
            .doc("7.0.0", "", "Names the function that is busy, and counts libraries."),
    ]).doc("7.0.0", "", "Manages function libraries."),
];

/// `FCALL function numkeys [key ...] [arg ...]`, and `FCALL_RO`.
fn fcall(ctx: &mut Ctx, args: Args, is_read_only: bool) -> Result<Outcome, CmdError> {
    ctx.announce_script(args);
    let found = ctx.basis.libraries.function(args.at(1));
    let found @ (library, index) = found.ok_or(CmdError::Text("ERR Function not found"))?;
    let count = integer::parse(args.at(2));
    let count = count.ok_or(CmdError::Text("ERR Bad number of keys provided"))?;
    let (keys, arguments) = split_arguments(args, count)?;
    let Engine { functions, replies, .. } = &mut *lock(&ctx.script_seat().engine);
    let engine = functions.get_or_insert_with(|| FunctionEngine::new(ctx));
    let ((vm, function), declared) =
        (engine.function(found, ctx.host)?, &library.functions[*index]);
    let job = ScriptCall {
        args,
        purpose: Purpose::Functions,
        function,
        invocation: Invocation { name: &declared.name, keys, arguments },
        flags: Some(declared.flags),
        is_confined: library.is_confined,
        is_read_only,
    };
    ctx.run_script(vm, replies, &job)
}

/// A library from a primary or a file has loaded once, and a busy machine must not refuse it.
fn loading_time(ctx: &Ctx) -> Millis {
    if ctx.caller.is_trusted { STORED_LOADING_TIME } else { LOADING_TIME }
}

/// Puts `libraries` in force, and frees what was built from the `replaced`.
fn publish<'n>(ctx: &mut Ctx, libraries: Libraries, replaced: impl IntoIterator<Item = &'n [u8]>) {
    for name in replaced {
        for seat in &ctx.server.scripts.seats {
            let functions = &mut lock(&seat.engine).functions;
            functions.iter_mut().for_each(|engine| engine.forget_unless_in(&libraries, name));
        }
    }
    ctx.change_control(|control| control.libraries = libraries);
    ctx.db.changed_many(1);
}

/// `FUNCTION LOAD [REPLACE] function-code`
fn load(ctx: &mut Ctx, args: Args) -> Result<Outcome, CmdError> {
    let (options, source) = (args.slice(2..args.len() - 1), args.at(args.len() - 1));
    if let Some(unknown) = { options }.find(|word| !word.eq_ignore_ascii_case(b"replace")) {
        return Err(CmdError::joined(&[b"ERR Unknown option given: ", unknown]));
    }
    let name = header::library_name(source).map_err(CmdError::Built)?;
    let mut libraries = ctx.basis.libraries.clone();
    if libraries.remove(&name) && options.is_empty() {
        return Err(library_exists(&name));
    }
    let seat = ctx.script_seat();
    let outcome = {
        let functions = &mut lock(&seat.engine).functions;
        let engine = functions.get_or_insert_with(|| FunctionEngine::new(ctx));
        let outcome = engine.load(source, &mut libraries, ctx, loading_time(ctx));
        seat.vm_bytes[Purpose::Functions as usize].set(engine.vm.used_bytes() as u64);
        outcome
    };
    outcome?;
    publish(ctx, libraries, [&*name]);
    ctx.reply.bulk(name);
    Ok(Outcome::Done)
}

/// `FUNCTION DELETE library-name`
fn delete(ctx: &mut Ctx, args: Args) -> Result<Outcome, CmdError> {
    let mut libraries = ctx.basis.libraries.clone();
    if !libraries.remove(args.at(2)) {
        return Err(CmdError::Text("ERR Library not found"));
    }
    publish(ctx, libraries, [args.at(2)]);
    ctx.reply.ok();
    Ok(Outcome::Done)
}

/// `FUNCTION FLUSH [ASYNC | SYNC]`
fn flush(ctx: &mut Ctx, args: Args) -> Result<Outcome, CmdError> {
    let mode = args.get(2).map(keyword);
    match mode.as_deref() {
        _ if args.len() > 3 => return Err(CmdError::subcommand_syntax(args)),
        None | Some(b"ASYNC" | b"SYNC") => ctx.reply.ok(),
        _ => return Err(CmdError::Text("ERR FUNCTION FLUSH only supports SYNC|ASYNC option")),
    }
    // Redis counts the engine as well.
    let count = ctx.basis.libraries.function_count() + 1;
    ctx.flush_interpreters(Purpose::Functions, mode.as_deref(), count);
    publish(ctx, Libraries::default(), []);
    Ok(Outcome::Done)
}

/// `FUNCTION DUMP`
fn dump(ctx: &mut Ctx, _: Args) -> Result<Outcome, CmdError> {
    ctx.reply.bulk(payload_of(&ctx.basis.libraries, ctx.config));
    Ok(Outcome::Done)
}

fn payload_of(libraries: &Libraries, config: &Config) -> Vec<u8> {
    let (mut payload, options) = (Vec::new(), config.rdb_options());
    libraries.sources().for_each(|source| rdb::write_function(&mut payload, source, &options));
    rdb::seal(&mut payload, Version::V10);
    payload
}

/// `FUNCTION RESTORE serialized-value [FLUSH | APPEND | REPLACE]`
fn restore(ctx: &mut Ctx, args: Args) -> Result<Outcome, CmdError> {
    let (flushes, replaces) = match args.get(3).map(keyword).as_deref() {
        _ if args.len() > 4 => return Err(CmdError::subcommand_syntax(args)),
        None | Some(b"APPEND") => (false, false),
        Some(b"REPLACE") => (false, true),
        Some(b"FLUSH") => (true, false),
        _ => {
            return Err(CmdError::Text(
                "ERR Wrong restore policy given, value should be either FLUSH, APPEND or REPLACE.",
            ));
        }
    };
    let payload = Payload::open(args.at(2))
        .ok_or(CmdError::Text("ERR DUMP payload version or checksum are wrong"))?;
    let sources = payload.functions().map_err(|cause| match cause {
        Cause::Truncated => CmdError::Text("ERR can not read data type"),
        _ => CmdError::Text("ERR given type is not a function"),
    })?;
    let added = build_within(loading_time(ctx), sources, &ctx.server.names, ctx.host)?;
    let mut libraries = if flushes { Libraries::default() } else { ctx.basis.libraries.clone() };
    let restored = added.all();
    for library in &restored {
        if libraries.remove(&library.name) && !replaces {
            return Err(CmdError::joined(&[b"ERR Library ", &library.name, b" already exists"]));
        }
    }
    restored.iter().try_for_each(|library| add_library(&mut libraries, library))?;
    if flushes {
        ctx.server.scripts.forget_libraries();
    }
    publish(ctx, libraries, restored.iter().map(|library| &*library.name));
    // In the oldest version, whichever it came in.
    ctx.db.journal_as(|record| {
        record
            .words(["FUNCTION", "RESTORE"])
            .word(payload_of(&added, ctx.config))
            .words(args.get(3))
    });
    ctx.reply.ok();
    Ok(Outcome::Done)
}

/// `FUNCTION LIST [LIBRARYNAME library-name-pattern] [WITHCODE]`
fn list(ctx: &mut Ctx, args: Args) -> Result<Outcome, CmdError> {
    let (mut pattern, mut with_code, mut rest) = (None, false, args.slice(2..));
    while let Some(option) = rest.next() {
        match &*keyword(option) {
            b"WITHCODE" if !with_code => with_code = true,
            b"LIBRARYNAME" if pattern.is_none() => {
                let missing = CmdError::Text("ERR library name argument was not given");
                pattern = Some(Glob::ignoring_case(rest.next().ok_or(missing)?)?);
            }
            _ => return Err(CmdError::joined(&[b"ERR Unknown argument ", option])),
        }
    }
    let mut libraries = ctx.basis.libraries.all();
    libraries.retain(|library| {
        pattern.as_ref().is_none_or(|glob| glob.matches(&library.name.to_ascii_lowercase()))
    });
    ctx.reply.array(libraries.len());
    libraries.iter().for_each(|library| describe(ctx.reply, library, with_code));
    Ok(Outcome::Done)
}

fn describe(reply: &mut Replies, library: &Library, with_code: bool) {
    reply.map(3 + usize::from(with_code));
    reply.bulk("library_name");
    reply.bulk(&library.name);
    ["engine", "LUA", "functions"].iter().for_each(|word| reply.bulk(word));
    reply.array(library.functions.len());
    for function in &library.functions {
        reply.map(3);
        reply.bulk("name");
        reply.bulk(&function.name);
        reply.bulk("description");
        reply.bulk_or_null(function.description.as_ref());
        reply.bulk("flags");
        reply.set(function.flags.names().count());
        function.flags.names().for_each(|name| reply.status(name));
    }
    if with_code {
        reply.bulk("library_code");
        reply.bulk(&library.source);
    }
}

/// `FUNCTION STATS`
fn stats(ctx: &mut Ctx, _: Args) -> Result<Outcome, CmdError> {
    let runs = ctx.server.busy.runs();
    let running = runs.iter().find(|run| run.purpose == Purpose::Functions);
    if running.is_none() && !runs.is_empty() {
        return Err(ctx.server.busy.refusal());
    }
    let (reply, libraries) = (&mut *ctx.reply, &ctx.basis.libraries);
    reply.map(2);
    reply.bulk("running_script");
    if let Some(run) = running {
        reply.map(3);
        reply.bulk("name");
        reply.bulk(&run.name);
        reply.bulk("command");
        reply.array(run.command.args().len());
        run.command.args().for_each(|word| reply.bulk(word));
        reply.bulk("duration_ms");
        reply.count((ctx.host.mono_millis() - run.started).0 as usize);
    } else {
        reply.null();
    }
    reply.bulk("engines");
    reply.map(1);
    reply.bulk("LUA");
    reply.map(2);
    reply.bulk("libraries_count");
    reply.count(libraries.library_count());
    reply.bulk("functions_count");
    reply.count(libraries.function_count());
    Ok(Outcome::Done)
}
