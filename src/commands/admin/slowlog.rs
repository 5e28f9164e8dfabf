//! `SLOWLOG`.

use crate::commands::prelude::*;
use crate::services::telemetry::Telemetry;

const INSPECTING: &[Flag] = &[Admin, Loading, Stale];

#[rustfmt::skip]
pub const COMMANDS: &[Command] = &[Command::container("slowlog", &[
    Command::server("get", AtLeast(2), INSPECTING, get).surveys(after_all_shards)
        .tips(&["request_policy:all_nodes", "nondeterministic_output"])
        .doc("2.2.12", "[count]", "Gives the newest entries: 10 by default, and all for -1."),
    Command::server("len", Exactly(2), INSPECTING, len).surveys(after_all_shards)
        .tips(&["request_policy:all_nodes", "response_policy:agg_sum", "nondeterministic_output"])
        .doc("2.2.12", "", "Counts the entries."),
    Command::server("reset", Exactly(2), INSPECTING, reset).surveys(after_all_shards).tips(ON_ALL_NODES)
        .doc("2.2.12", "", "Drops every entry."),
    Command::help("6.2.0"),
]).doc("2.2.12", "", "Looks at the commands that took longest.")];

/// The log has every earlier command once each shard has passed.
fn after_all_shards(_: Args) -> Subjects {
    Subjects::empty()
}

fn get(ctx: &mut ServerCtx, args: Args) -> CmdResult<Outcome> {
    let count = match args.get(2).map(integer::parse) {
        _ if args.len() > 3 => return Err(CmdError::subcommand_syntax(args)),
        None => 10,
        Some(Some(count @ -1..)) => count as usize,
        Some(_) => return Err(CmdError::Text("ERR count should be greater than or equal to -1")),
    };
    let (log, reply) = (lock(&ctx.service::<Telemetry>().slow_log), &mut *ctx.reply);
    reply.array(count.min(log.entries.len()));
    for entry in log.entries.iter().take(count) {
        reply.array(6);
        reply.count(entry.id);
        reply.integer(entry.unix_seconds);
        reply.count(entry.micros as usize);
        reply.bulks(entry.words.args());
        reply.bulk(&entry.address);
        reply.bulk(&entry.name);
    }
    Ok(Outcome::Done)
}

fn len(ctx: &mut ServerCtx, _: Args) -> CmdResult<Outcome> {
    let log = lock(&ctx.service::<Telemetry>().slow_log);
    ctx.reply.count(log.entries.len());
    Ok(Outcome::Done)
}

fn reset(ctx: &mut ServerCtx, _: Args) -> CmdResult<Outcome> {
    lock(&ctx.service::<Telemetry>().slow_log).entries.clear();
    ctx.ok()
}
