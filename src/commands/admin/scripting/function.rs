//! `FCALL` and `FUNCTION`.

use super::eval::{ANY_KEYS, ONE_SHARD_SUCCEEDS, READ_KEYS, READING, RUNNING};
use super::{kill, split_arguments};
use crate::base::glob::Glob;
use crate::commands::prelude::*;
use crate::control::{Libraries, Library};
use crate::engine::context::ScriptKind;
use crate::formats::rdb::{self, Cause, Payload, Version};
use crate::services::scripting;
use crate::services::scripting::interpreter::{Purpose, header};
use crate::services::scripting::{Scripts, add_library, build_within, library_exists};

#[rustfmt::skip]
pub(super) const COMMANDS: &[Command] = &[
    Command::server("fcall", AtLeast(3), RUNNING, fcall)
        .keys(ANY_KEYS).route(Route::Script(ScriptKind::Function)).traits(Traits::MAY_REPLICATE)
        .doc("7.0.0", "function numkeys [key [key ...]] [arg [arg ...]]", "Calls a function."),
    Command::server("fcall_ro", AtLeast(3), READING, fcall)
        .keys(READ_KEYS).route(Route::Script(ScriptKind::Function))
        .doc("7.0.0", "function numkeys [key [key ...]] [arg [arg ...]]", "Calls a function that may not write."),
    Command::container("function", &[
        Command::all_shards("delete", Exactly(3), &[Write, NoScript], delete).alone().tips(ON_ALL_SHARDS)
            .doc("7.0.0", "library-name", "Deletes a library."),
        Command::server("dump", Exactly(2), &[NoScript], dump).route(Route::AnyShard)
            .doc("7.0.0", "", "Gives every library, in a form for RESTORE."),
        Command::all_shards("flush", AtLeast(2), &[Write, NoScript], flush).alone().tips(ON_ALL_SHARDS)
            .doc("7.0.0", "[ASYNC | SYNC]", "Deletes every library."),
        Command::help("7.0.0"),
        Command::server("kill", Exactly(2), &[NoScript, AllowBusy], |ctx, _| kill(ctx, Purpose::Functions))
            .tips(ONE_SHARD_SUCCEEDS)
            .doc("7.0.0", "", "Ends a busy function that has not written."),
        Command::server("list", AtLeast(2), &[NoScript], list).route(Route::AnyShard).tips(UNORDERED)
            .doc("7.0.0", "[LIBRARYNAME library-name-pattern] [WITHCODE]", "Describes libraries."),
        Command::all_shards("load", AtLeast(3), &[Write, DenyOom, NoScript], load).alone().tips(ON_ALL_SHARDS)
            .traits(Traits::CARRIES_PAYLOAD)
            .doc("7.0.0", "[REPLACE] function-code", "Adds a library."),
        Command::all_shards("restore", AtLeast(3), &[Write, DenyOom, NoScript], restore).alone().tips(ON_ALL_SHARDS)
            .traits(Traits::CARRIES_PAYLOAD)
            .doc("7.0.0", "serialized-value [FLUSH | APPEND | REPLACE]", "Adds the libraries that DUMP gave."),
        Command::server("stats", Exactly(2), &[NoScript, AllowBusy], stats).tips(VARIES_BY_SHARD)
            .doc("7.0.0", "", "Names the function that is busy, and counts libraries."),
    ]).doc("7.0.0", "", "Manages function libraries."),
];

/// `FCALL function numkeys [key ...] [arg ...]`, and `FCALL_RO`.
fn fcall(ctx: &mut ServerCtx, args: Args) -> CmdResult<Outcome> {
    scripting::announce_script(ctx, args);
    let found = ctx.basis.libraries.function(args.at(1));
    let found = found.ok_or(CmdError::Text("ERR Function not found"))?;
    let count = integer::parse(args.at(2));
    let count = count.ok_or(CmdError::Text("ERR Bad number of keys provided"))?;
    let (keys, arguments) = split_arguments(args, count)?;
    scripting::run_function(ctx, found, args, (keys, arguments))
}

/// `FUNCTION LOAD [REPLACE] function-code`
fn load(ctx: &mut AllShards, args: Args) -> CmdResult<Outcome> {
    let (options, source) = (args.slice(2..args.len() - 1), args.at(args.len() - 1));
    if let Some(unknown) = { options }.find(|word| !word.eq_ignore_ascii_case(b"replace")) {
        return Err(CmdError::joined(&[b"ERR Unknown option given: ", unknown]));
    }
    let name = header::library_name(source).map_err(CmdError::Built)?;
    let mut libraries = ctx.basis.libraries.clone();
    if libraries.remove(&name) && options.is_empty() {
        return Err(library_exists(&name));
    }
    scripting::load_library(ctx, source, &mut libraries)?;
    scripting::publish_libraries(ctx, libraries, [&*name]);
    ctx.reply.bulk(name);
    Ok(Outcome::Done)
}

/// `FUNCTION DELETE library-name`
fn delete(ctx: &mut AllShards, args: Args) -> CmdResult<Outcome> {
    let mut libraries = ctx.basis.libraries.clone();
    if !libraries.remove(args.at(2)) {
        return Err(CmdError::Text("ERR Library not found"));
    }
    scripting::publish_libraries(ctx, libraries, [args.at(2)]);
    ctx.ok()
}

/// `FUNCTION FLUSH [ASYNC | SYNC]`
fn flush(ctx: &mut AllShards, args: Args) -> CmdResult<Outcome> {
    let mode = args.get(2).map(keyword);
    match mode.as_deref() {
        _ if args.len() > 3 => return Err(CmdError::subcommand_syntax(args)),
        None | Some(b"ASYNC" | b"SYNC") => ctx.reply.ok(),
        _ => return Err(CmdError::Text("ERR FUNCTION FLUSH only supports SYNC|ASYNC option")),
    }
    // Redis counts the engine as well.
    let count = ctx.basis.libraries.function_count() + 1;
    scripting::flush_interpreters(ctx, Purpose::Functions, mode.as_deref(), count);
    scripting::publish_libraries(ctx, Libraries::default(), []);
    Ok(Outcome::Done)
}

/// `FUNCTION DUMP`
fn dump(ctx: &mut ServerCtx, _: Args) -> CmdResult<Outcome> {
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
fn restore(ctx: &mut AllShards, args: Args) -> CmdResult<Outcome> {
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
    let added = build_within(scripting::loading_time(ctx), sources, &ctx.server.names, ctx.host)?;
    let mut libraries = if flushes { Libraries::default() } else { ctx.basis.libraries.clone() };
    let restored = added.all();
    for library in &restored {
        if libraries.remove(&library.name) && !replaces {
            return Err(CmdError::joined(&[b"ERR Library ", &library.name, b" already exists"]));
        }
    }
    restored.iter().try_for_each(|library| add_library(&mut libraries, library))?;
    if flushes {
        ctx.service::<Scripts>().forget_libraries();
    }
    scripting::publish_libraries(ctx, libraries, restored.iter().map(|library| &*library.name));
    // In the oldest version, whichever it came in.
    let config = ctx.config;
    ctx.db.journal_as(|record| {
        record.words(["FUNCTION", "RESTORE"]).word(payload_of(&added, config)).words(args.get(3))
    });
    ctx.ok()
}

/// `FUNCTION LIST [LIBRARYNAME library-name-pattern] [WITHCODE]`
fn list(ctx: &mut ServerCtx, args: Args) -> CmdResult<Outcome> {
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
    reply.field("library_name").bulk(&library.name);
    ["engine", "LUA", "functions"].iter().for_each(|word| reply.bulk(word));
    reply.array(library.functions.len());
    for function in &library.functions {
        reply.map(3);
        reply.field("name").bulk(&function.name);
        reply.field("description").bulk_or_null(function.description.as_ref());
        reply.field("flags").set(function.flags.names().count());
        function.flags.names().for_each(|name| reply.status(name));
    }
    if with_code {
        reply.field("library_code").bulk(&library.source);
    }
}

/// `FUNCTION STATS`
fn stats(ctx: &mut ServerCtx, _: Args) -> CmdResult<Outcome> {
    let runs = ctx.service::<Scripts>().busy.runs();
    let running = runs.iter().find(|run| run.purpose == Purpose::Functions);
    if running.is_none() && !runs.is_empty() {
        return Err(ctx.service::<Scripts>().busy.refusal());
    }
    let (reply, libraries) = (&mut *ctx.reply, &ctx.basis.libraries);
    reply.map(2);
    reply.bulk("running_script");
    if let Some(run) = running {
        reply.map(3);
        reply.field("name").bulk(&run.name);
        reply.field("command").bulks(run.command.args());
        reply.field("duration_ms").count((ctx.host.mono_millis() - run.started).0 as usize);
    } else {
        reply.null();
    }
    reply.field("engines").map(1);
    reply.field("LUA").map(2);
    reply.field("libraries_count").count(libraries.library_count());
    reply.field("functions_count").count(libraries.function_count());
    Ok(Outcome::Done)
}
