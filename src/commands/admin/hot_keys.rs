//! `HOTKEYS`.

use std::collections::BTreeSet;

use crate::base::Slot;
use crate::commands::prelude::*;
use crate::services::telemetry;
use crate::services::telemetry::{HotKeyOptions, Telemetry};

const WEIGHING: &[Flag] = &[Admin, NoScript];

const TIPS: &[&str] = &["request_policy:special"];

#[rustfmt::skip]
pub const COMMANDS: &[Command] = &[Command::container("hotkeys", &[
    Command::all_shards("start", AtLeast(2), WEIGHING, start).alone().tips(TIPS)
        .doc("8.6.0", "METRICS count [CPU] [NET] [COUNT k] [DURATION seconds] [SAMPLE ratio] [SLOTS count slot [slot ...]]",
            "Starts to weigh keys by time, by bytes, or by both."),
    Command::all_shards("stop", Exactly(2), WEIGHING, stop).tips(TIPS)
        .doc("8.6.0", "", "Stops weighing keys, and keeps the results."),
    Command::server("get", Exactly(2), WEIGHING, |ctx, _| telemetry::report_hot_keys(ctx)).alone()
        .tips(&["nondeterministic_output", "request_policy:special", "response_policy:special"])
        .doc("8.6.0", "", "Gives the heaviest keys so far."),
    Command::all_shards("reset", Exactly(2), WEIGHING, reset).tips(TIPS)
        .doc("8.6.0", "", "Drops the results."),
    Command::help("8.6.1"),
]).doc("8.6.0", "", "Finds the keys that cause the load.")];

/// `HOTKEYS START METRICS count [CPU] [NET] [COUNT k] [DURATION seconds] [SAMPLE ratio] [SLOTS ...]`
fn start(ctx: &mut AllShards, args: Args) -> CmdResult<Outcome> {
    if ctx.service::<Telemetry>().hot_keys.is_active(ctx.host) {
        return Err(CmdError::Text("ERR hotkey tracking session already in progress"));
    }
    ctx.service::<Telemetry>().hot_keys.start(parse_options(ctx, args)?, ctx.host);
    ctx.ok()
}

fn parse_options(ctx: &ServerCtx, args: Args) -> CmdResult<HotKeyOptions> {
    let refuse = |text| Err(CmdError::Text(text));
    if args.len() < 4 || !args.at(2).eq_ignore_ascii_case(b"METRICS") {
        return refuse("ERR METRICS parameter is required");
    }
    let metrics = up_to(2, args.at(3), "ERR METRICS count must be > 0 and <= 2")? as usize;
    if args.len() < 4 + metrics {
        return refuse("ERR METRICS count does not match number of metric types provided");
    }
    let mut options = HotKeyOptions { count: 10, sample_ratio: 1, ..HotKeyOptions::default() };
    for metric in args.slice(4..4 + metrics) {
        match &*keyword(metric) {
            b"CPU" if options.by_time => return refuse("ERR METRICS CPU defined more than once!"),
            b"NET" if options.by_bytes => return refuse("ERR METRICS NET defined more than once!"),
            b"CPU" => options.by_time = true,
            b"NET" => options.by_bytes = true,
            // Redis passes over it, if the other is known.
            _ => {}
        }
    }
    if !options.by_time && !options.by_bytes {
        return refuse("ERR METRICS no valid metrics passed. Supported: CPU|NET");
    }
    let mut rest = args.slice(4 + metrics..);
    while let Some(name) = rest.next() {
        let value = rest.next().ok_or(CmdError::Syntax)?;
        match &*keyword(name) {
            b"COUNT" => {
                options.count = up_to(64, value, "ERR COUNT must be between 1 and 64")? as usize;
            }
            b"DURATION" => {
                let seconds =
                    up_to(1_000_000, value, "ERR DURATION must be between 1 and 1000000")?;
                options.duration = Some(Millis::from_seconds(seconds));
            }
            b"SAMPLE" => {
                let most = i32::MAX.into();
                options.sample_ratio = up_to(most, value, "ERR SAMPLE ratio must be positive")?;
            }
            b"SLOTS" if !ctx.config.cluster_enabled => {
                return refuse("ERR SLOTS parameter cannot be used in non-cluster mode");
            }
            b"SLOTS" if options.slots.is_some() => {
                return refuse("ERR SLOTS parameter already specified");
            }
            b"SLOTS" => options.slots = Some(parse_slots(ctx, value, &mut rest)?),
            _ => return Err(CmdError::Syntax),
        }
    }
    Ok(options)
}

fn parse_slots(ctx: &ServerCtx, count: &[u8], words: &mut Args) -> CmdResult<BTreeSet<Slot>> {
    let count = up_to(Slot::COUNT as i64, count, "ERR SLOTS count must be between 1 and 16384")?;
    if words.len() < count as usize {
        return Err(CmdError::Text("ERR not enough slot numbers provided"));
    }
    let mut slots = BTreeSet::new();
    for word in words.take(count as usize) {
        let slot = integer::parse(word).and_then(Slot::new);
        let slot = slot.ok_or(CmdError::Text("ERR Invalid or out of range slot"))?;
        if !ctx.basis.serves(slot) {
            return Err(CmdError::formatted(format!("ERR slot {slot} not handled by this node")));
        } else if !slots.insert(slot) {
            return Err(CmdError::Text("ERR duplicate slot number"));
        }
    }
    Ok(slots)
}

fn up_to(most: i64, word: &[u8], refusal: &'static str) -> CmdResult<u64> {
    let number = integer::parse(word).filter(|number| (1..=most).contains(number));
    number.map(i64::unsigned_abs).ok_or(CmdError::Text(refusal))
}

/// `HOTKEYS STOP`
fn stop(ctx: &mut AllShards, _: Args) -> CmdResult<Outcome> {
    let hot_keys = &ctx.service::<Telemetry>().hot_keys;
    if hot_keys.is_active(ctx.host) {
        hot_keys.stop(ctx.host);
        ctx.reply.ok();
    } else {
        ctx.reply.null();
    }
    Ok(Outcome::Done)
}

/// `HOTKEYS RESET`
fn reset(ctx: &mut AllShards, _: Args) -> CmdResult<Outcome> {
    let hot_keys = &ctx.service::<Telemetry>().hot_keys;
    if hot_keys.is_active(ctx.host) {
        return Err(CmdError::Text("ERR hotkey tracking session in progress, stop tracking first"));
    }
    hot_keys.reset();
    ctx.ok()
}
