//! Commands about the server itself.

mod debug;
mod digest;
mod lolwut;
pub mod memory;
pub mod modules;
mod samples;

use crate::commands::prelude::*;
use crate::services::lifecycle::shutdown;
use crate::services::telemetry::info;

#[rustfmt::skip]
pub const COMMANDS: &[Command] = &[
    Command::new("debug", AtLeast(2), &[Admin, NoScript, Loading, Stale], debug::debug)
        .alone().route(Route::AllShards).carries_session()
        .doc("1.0.0", "subcommand [arg [arg ...]]", "Helps to test the server."),
    Command::new("info", AtLeast(1), &[Loading, Stale], info::info)
        .alone().route(Route::AllShards).categories(&[Category::Dangerous])
        .tips(&["nondeterministic_output", "request_policy:all_shards", "response_policy:special"])
        .doc("1.0.0", "[section [section ...]]", "Reports on the server."),
    Command::new("lolwut", AtLeast(1), &[ReadOnly, Fast], lolwut::lolwut)
        .doc("5.0.0", "[VERSION version]", "Draws a picture, and gives the server's version."),
    Command::new("monitor", Exactly(1), &[Admin, NoScript, Loading, Stale], monitor)
        .route(Route::AllShards).carries_session()
        .doc("1.0.0", "", "Sends the connection a line for every command that runs."),
    Command::new("shutdown", AtLeast(1), &[Admin, NoScript, Loading, Stale, NoMulti, AllowBusy], shutdown::shutdown)
        .alone().route(Route::AllShards).carries_session().traits(Traits::BYPASSES_BUSY_SCRIPT)
        .doc("1.0.0", "[NOSAVE | SAVE] [NOW] [FORCE] [ABORT]", "Stops the server."),
    Command::new("time", Exactly(1), &[Loading, Stale, Fast], time)
        .tips(&["nondeterministic_output"])
        .doc("2.6.0", "", "Gives the server's time in seconds and microseconds."),
];

/// `MONITOR`
fn monitor(ctx: &mut Ctx, _: Args) -> Result<Outcome, CmdError> {
    if ctx.is_nested {
        return Err(CmdError::Text("ERR MONITOR isn't allowed for DENY BLOCKING client"));
    }
    if !std::mem::replace(&mut ctx.session()?.is_monitor, true) {
        ctx.server.listeners.add_monitor(ctx.caller.recipient);
        ctx.reply.ok();
    }
    Ok(Outcome::Done)
}

/// `TIME`
fn time(ctx: &mut Ctx, _: Args) -> Result<Outcome, CmdError> {
    let now = ctx.host.unix_micros();
    let micros = if ctx.is_in_script { *ctx.script_micros.get_or_insert(now) } else { now };
    ctx.reply.array(2);
    ctx.reply.bulk_integer(micros / 1_000_000);
    ctx.reply.bulk_integer(micros % 1_000_000);
    Ok(Outcome::Done)
}
