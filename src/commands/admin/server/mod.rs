//! Commands about the server itself.

mod debug;
mod debug_cluster;
mod digest;
mod lolwut;
mod memory;
mod modules;
mod samples;

use crate::base::{ShardMap, ShardSet};
use crate::commands::prelude::*;
use crate::control::config::ShutdownOptions;
use crate::engine::session::Awaited;
use crate::services::scripting::Scripts;
use crate::services::{lifecycle, telemetry};

pub const FAMILY: &Family = &[COMMANDS, memory::COMMANDS, modules::COMMANDS];

#[rustfmt::skip]
pub const COMMANDS: &[Command] = &[
    Command::all_shards("debug", AtLeast(2), ADMIN, debug::debug)
        .alone().carries_session()
        .doc("1.0.0", "subcommand [arg [arg ...]]", "Helps to test the server."),
    Command::server("info", AtLeast(1), &[Loading, Stale], info)
        .surveys(|args| telemetry::info_subjects(args.slice(1..))).route(Route::Chosen(shards_of_info))
        .categories(&[Category::Dangerous])
        .tips(VARIES_BY_SHARD)
        .doc("1.0.0", "[section [section ...]]", "Reports on the server."),
    Command::server("lolwut", AtLeast(1), &[ReadOnly, Fast], lolwut::lolwut)
        .doc("5.0.0", "[VERSION version]", "Draws a picture, and gives the server's version."),
    Command::server("monitor", Exactly(1), ADMIN, monitor).changes_listeners()
        .doc("1.0.0", "", "Sends the connection a line for every command that runs."),
    Command::server("shutdown", AtLeast(1), &[Admin, NoScript, Loading, Stale, NoMulti, AllowBusy], shutdown)
        .alone().route(Route::AllShards).carries_session().traits(Traits::BYPASSES_BUSY_SCRIPT)
        .doc("1.0.0", "[NOSAVE | SAVE] [NOW] [FORCE] [ABORT]", "Stops the server."),
    Command::server("time", Exactly(1), &[Loading, Stale, Fast], time).tips(VARIES)
        .doc("2.6.0", "", "Gives the server's time in seconds and microseconds."),
];

/// `MONITOR`
fn monitor(ctx: &mut ServerCtx, _: Args) -> CmdResult<Outcome> {
    if ctx.is_nested {
        return Err(CmdError::Text("ERR MONITOR isn't allowed for DENY BLOCKING client"));
    }
    if std::mem::replace(&mut ctx.session()?.is_monitor, true) {
        return Ok(Outcome::Done);
    }
    ctx.change_listeners(|ctx, listeners| {
        listeners.monitors.insert(ctx.caller.recipient);
        ctx.ok()
    })
}

/// `TIME`
fn time(ctx: &mut ServerCtx, _: Args) -> CmdResult<Outcome> {
    let now = ctx.host.unix_micros();
    let micros = if ctx.is_in_script { *ctx.script_micros.get_or_insert(now) } else { now };
    ctx.reply.array(2);
    ctx.reply.bulk_integer(micros / 1_000_000);
    ctx.reply.bulk_integer(micros % 1_000_000);
    Ok(Outcome::Done)
}

fn shards_of_info(args: Args, map: ShardMap) -> ShardSet {
    if telemetry::info_subjects(args.slice(1..)).is_empty() {
        ShardSet::default()
    } else {
        map.all()
    }
}

/// `INFO [section ...]`
fn info(ctx: &mut ServerCtx, args: Args) -> CmdResult<Outcome> {
    let survey = ctx.survey(args)?;
    let text = telemetry::info(ctx, &survey, args.slice(1..));
    ctx.reply.verbatim(text);
    Ok(Outcome::Done)
}

/// `SHUTDOWN [NOSAVE | SAVE] [NOW] [FORCE] [ABORT]`
fn shutdown(ctx: &mut ServerCtx, args: Args) -> CmdResult<Outcome> {
    let aborts = args.len() == 2 && args[1].eq_ignore_ascii_case(b"abort");
    if aborts && !ctx.conditions.is_busy {
        lifecycle::abort_shutdown(ctx.all_shards()?)?;
        return ctx.ok();
    }
    let options = ShutdownOptions::parse(args.slice(1..));
    if ctx.conditions.is_busy && (aborts || options.is_some_and(|it| it.saves != Some(false))) {
        return Err(ctx.service::<Scripts>().busy.refusal());
    }
    let options = options.ok_or(CmdError::Syntax)?;
    log::warn!("User requested shutdown...");
    if ctx.conditions.is_busy {
        // It runs on its router, and routers refuse everything as it is.
        lifecycle::stop_at_once(ctx.job());
    } else {
        let result = lifecycle::begin_shutdown(ctx.all_shards()?, options);
        ctx.session()?.awaited = Some(Awaited::Job(result));
    }
    Ok(Outcome::Done)
}
