//! `HOTKEYS`: which keys take the time and the bytes.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use super::heavy_keys::HeavyKeys;
use crate::base::sync::{Gauge, Mutex, lock};
use crate::base::{Millis, MonoMillis, Slot, UnixMillis, integer};
use crate::commands::prelude::*;
use crate::engine::context::Row;
use crate::engine::host::Host;
use crate::protocol::resp::Replies;
use crate::protocol::spec::{Flag, KeyFlag};

const ADMIN: &[Flag] = &[Admin, NoScript];
const TIPS: &[&str] = &["request_policy:special"];

#[rustfmt::skip]
pub const COMMANDS: &[Command] = &[Command::container("hotkeys", &[
    Command::new("start", AtLeast(2), ADMIN, start).alone().route(Route::AllShards).tips(TIPS)
        .doc("8.6.0", "METRICS count [CPU] [NET] [COUNT k] [DURATION seconds] [SAMPLE ratio] [SLOTS count slot [slot ...]]",
            "Starts to weigh keys by time, by bytes, or by both."),
    Command::new("stop", Exactly(2), ADMIN, stop).route(Route::AllShards).tips(TIPS)
        .doc("8.6.0", "", "Stops weighing keys, and keeps the results."),
    Command::new("get", Exactly(2), ADMIN, get).alone().route(Route::AllShards)
        .tips(&["nondeterministic_output", "request_policy:special", "response_policy:special"])
        .doc("8.6.0", "", "Gives the heaviest keys so far."),
    Command::new("reset", Exactly(2), ADMIN, reset).route(Route::AllShards).tips(TIPS)
        .doc("8.6.0", "", "Drops the results."),
    Command::help("8.6.1"),
]).doc("8.6.0", "", "Finds the keys that cause the load.")];

pub struct HotKeys {
    /// When the study ends, or zero if it has. Routers read it once for each round.
    until: Gauge,
    study: Mutex<Option<Study>>,
    /// One for each shard, and used only by whoever holds that.
    tallies: Box<[Mutex<Option<Box<Tally>>>]>,
}

#[derive(Default)]
struct Options {
    by_time: bool,
    by_bytes: bool,
    count: usize,
    duration: Option<Millis>,
    sample_ratio: u64,
    slots: Option<BTreeSet<Slot>>,
}

struct Study {
    options: Arc<Options>,
    started_at: UnixMillis,
    start: Reading,
    end: Option<Reading>,
}

#[derive(Clone, Copy)]
struct Reading {
    time: MonoMillis,
    user_time: Duration,
    system_time: Duration,
}

#[derive(Default)]
struct Tally {
    options: Arc<Options>,
    all: Cost,
    in_slots: Cost,
    sampled: Cost,
    /// What `sampled` has, less what is lost in dividing a command among its keys.
    bytes_of_keys: u64,
    by_time: HeavyKeys,
    by_bytes: HeavyKeys,
}

#[derive(Clone, Copy, Default)]
struct Cost {
    nanos: u64,
    bytes: u64,
}

impl Cost {
    fn plus(self, more: Self) -> Self {
        Self { nanos: self.nanos + more.nanos, bytes: self.bytes + more.bytes }
    }
}

impl Reading {
    fn take(host: &dyn Host) -> Self {
        let process = host.process();
        let (user_time, system_time) = (process.user_time, process.system_time);
        Self { time: host.mono_millis(), user_time, system_time }
    }
}

impl HotKeys {
    pub fn new(shards: usize) -> Self {
        let tallies = (0..shards).map(|_| Mutex::default()).collect();
        Self { until: Gauge::default(), study: Mutex::default(), tallies }
    }

    #[inline]
    pub fn is_active(&self, host: &dyn Host) -> bool {
        match self.until.get() {
            0 => false,
            until => host.mono_millis().0 < until || self.expire(host),
        }
    }

    /// Says whether a study is active after all, since another may have begun.
    #[cold]
    fn expire(&self, host: &dyn Host) -> bool {
        let study = &mut *lock(&self.study);
        let is_active = host.mono_millis().0 < self.until.get();
        if !is_active {
            self.end(study, host);
        }
        is_active
    }

    fn end(&self, study: &mut Option<Study>, host: &dyn Host) {
        self.until.set(0);
        study.iter_mut().for_each(|study| _ = study.end.get_or_insert_with(|| Reading::take(host)));
    }

    /// Whether the study is active, if there is one.
    pub fn status(&self, host: &dyn Host) -> Option<bool> {
        let is_active = self.is_active(host);
        lock(&self.study).as_ref().map(|_| is_active)
    }
}

impl Ctx<'_> {
    /// Shares the cost of a command among its keys. Its reply starts at `reply_start`.
    #[cold]
    pub fn weigh_keys(&mut self, row: &Row, args: Args, nanos: u64, reply_start: usize) {
        let mut keys = Vec::new();
        _ = row.find_keys(args, |index, flags| {
            keys.extend((!flags.has(KeyFlag::NotKey)).then(|| args.at(index)));
        });
        // The script itself is weighed, with the keys that it declares.
        if keys.is_empty() || self.is_in_script || self.server.hot_keys.until.get() == 0 {
            return;
        }
        let Some(shard) = self.db.shards().first_mut() else { return };
        let Some(tally) = &mut *lock(&self.server.hot_keys.tallies[shard.id.index()]) else {
            return;
        };
        let bytes = (args.wire_len() + self.reply.size_from(reply_start)) as u64;
        let (cost, options) = (Cost { nanos, bytes }, &*tally.options);
        tally.all = tally.all.plus(cost);
        if options.slots.as_ref().is_some_and(|it| !it.contains(&Slot::of(keys[0]))) {
            return;
        }
        tally.in_slots = tally.in_slots.plus(cost);
        if options.sample_ratio > 1 && shard.rng.u64(..options.sample_ratio) > 0 {
            return;
        }
        tally.sampled = tally.sampled.plus(cost);
        let (nanos, bytes) = (nanos / keys.len() as u64, bytes / keys.len() as u64);
        for key in keys {
            if options.by_time {
                tally.by_time.add(key, nanos);
            }
            if options.by_bytes {
                tally.by_bytes.add(key, bytes);
                tally.bytes_of_keys += bytes;
            }
        }
    }
}

/// `HOTKEYS START METRICS count [CPU] [NET] [COUNT k] [DURATION seconds] [SAMPLE ratio] [SLOTS ...]`
fn start(ctx: &mut Ctx, args: Args) -> Result<Outcome, CmdError> {
    let hot_keys = &ctx.server.hot_keys;
    if hot_keys.is_active(ctx.host) {
        return Err(CmdError::Text("ERR hotkey tracking session already in progress"));
    }
    let options = Arc::new(parse_options(ctx, args)?);
    for tally in &hot_keys.tallies {
        *lock(tally) = Some(Box::new(Tally { options: Arc::clone(&options), ..Tally::default() }));
    }
    let (study, start) = (&mut *lock(&hot_keys.study), Reading::take(ctx.host));
    hot_keys.until.set(options.duration.map_or(u64::MAX, |duration| (start.time + duration).0));
    *study = Some(Study { options, started_at: ctx.host.unix_millis(), start, end: None });
    ctx.reply.ok();
    Ok(Outcome::Done)
}

fn parse_options(ctx: &Ctx, args: Args) -> Result<Options, CmdError> {
    let refuse = |text| Err(CmdError::Text(text));
    if args.len() < 4 || !args.at(2).eq_ignore_ascii_case(b"METRICS") {
        return refuse("ERR METRICS parameter is required");
    }
    let metrics = up_to(2, args.at(3), "ERR METRICS count must be > 0 and <= 2")? as usize;
    if args.len() < 4 + metrics {
        return refuse("ERR METRICS count does not match number of metric types provided");
    }
    let mut options = Options { count: 10, sample_ratio: 1, ..Options::default() };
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

fn parse_slots(ctx: &Ctx, count: &[u8], words: &mut Args) -> Result<BTreeSet<Slot>, CmdError> {
    let count = up_to(Slot::COUNT as i64, count, "ERR SLOTS count must be between 1 and 16384")?;
    if words.len() < count as usize {
        return Err(CmdError::Text("ERR not enough slot numbers provided"));
    }
    let mut slots = BTreeSet::new();
    for word in words.take(count as usize) {
        let slot = integer::parse(word).and_then(Slot::new);
        let slot = slot.ok_or(CmdError::Text("ERR Invalid or out of range slot"))?;
        if !serves(ctx, slot) {
            return Err(CmdError::formatted(format!("ERR slot {slot} not handled by this node")));
        } else if !slots.insert(slot) {
            return Err(CmdError::Text("ERR duplicate slot number"));
        }
    }
    Ok(slots)
}

fn serves(ctx: &Ctx, slot: Slot) -> bool {
    ctx.basis.topology.as_ref().is_none_or(|topology| topology.has(slot))
}

fn up_to(most: i64, word: &[u8], refusal: &'static str) -> Result<u64, CmdError> {
    let number = integer::parse(word).filter(|number| (1..=most).contains(number));
    number.map(i64::unsigned_abs).ok_or(CmdError::Text(refusal))
}

/// `HOTKEYS STOP`
fn stop(ctx: &mut Ctx, _: Args) -> Result<Outcome, CmdError> {
    let hot_keys = &ctx.server.hot_keys;
    if hot_keys.is_active(ctx.host) {
        hot_keys.end(&mut lock(&hot_keys.study), ctx.host);
        ctx.reply.ok();
    } else {
        ctx.reply.null();
    }
    Ok(Outcome::Done)
}

/// `HOTKEYS RESET`
fn reset(ctx: &mut Ctx, _: Args) -> Result<Outcome, CmdError> {
    let hot_keys = &ctx.server.hot_keys;
    if hot_keys.is_active(ctx.host) {
        return Err(CmdError::Text("ERR hotkey tracking session in progress, stop tracking first"));
    }
    *lock(&hot_keys.study) = None;
    hot_keys.tallies.iter().for_each(|tally| *lock(tally) = None);
    ctx.reply.ok();
    Ok(Outcome::Done)
}

/// `HOTKEYS GET`
fn get(ctx: &mut Ctx, _: Args) -> Result<Outcome, CmdError> {
    let hot_keys = &ctx.server.hot_keys;
    let is_active = hot_keys.is_active(ctx.host);
    let Some(study) = &*lock(&hot_keys.study) else {
        ctx.reply.null();
        return Ok(Outcome::Done);
    };
    let guards: Vec<_> = hot_keys.tallies.iter().map(lock).collect();
    let tallies: Vec<_> = guards.iter().filter_map(|guard| guard.as_deref()).collect();
    let options = &*study.options;
    let totals = totals(study, &tallies, ctx.host);
    let is_selected =
        |slot: &Slot| options.slots.as_ref().map_or(serves(ctx, *slot), |it| it.contains(slot));
    let mut ranges = Vec::new();
    Slot::all().filter(is_selected).for_each(|slot| slot.extend_ranges(&mut ranges));

    let reply = &mut *ctx.reply;
    reply.array(1);
    reply.map(3 + totals.len() + usize::from(options.by_time) + usize::from(options.by_bytes));
    write_fields(
        reply,
        [("tracking-active", is_active.into()), ("sample-ratio", options.sample_ratio)],
    );
    reply.bulk("selected-slots");
    reply.array(ranges.len());
    for range in ranges {
        let ends = BTreeSet::from([*range.start(), *range.end()]);
        reply.array(ends.len());
        ends.into_iter().for_each(|slot| reply.count(slot.index()));
    }
    write_fields(reply, totals);
    let mut write_keys = |title: &str, summary: fn(&Tally) -> &HeavyKeys, unit: u64| {
        let keys = HeavyKeys::top(tallies.iter().map(|tally| summary(tally)), options.count);
        reply.bulk(title);
        reply.array(2 * keys.len());
        write_fields(reply, keys.into_iter().map(|(key, weight)| (key, weight.div_ceil(unit))));
    };
    if options.by_time {
        write_keys("by-cpu-time-us", |tally| &tally.by_time, 1000);
    }
    if options.by_bytes {
        write_keys("by-net-bytes", |tally| &tally.by_bytes, 1);
    }
    Ok(Outcome::Done)
}

fn totals(study: &Study, tallies: &[&Tally], host: &dyn Host) -> Vec<(&'static str, u64)> {
    let Study { options, started_at, start, end } = study;
    let end = end.unwrap_or_else(|| Reading::take(host));
    let sum = |cost: fn(&Tally) -> Cost| {
        tallies.iter().fold(Cost::default(), |sum, tally| sum.plus(cost(tally)))
    };
    let (all, in_slots, sampled) = (sum(|it| it.all), sum(|it| it.in_slots), sum(|it| it.sampled));
    let micros = |cost: Cost| cost.nanos.div_ceil(1000);
    let millis = |end: Duration, start| end.saturating_sub(start).as_millis() as u64;
    let has_slots = options.slots.is_some();
    let has_samples = has_slots && options.sample_ratio > 1;
    #[rustfmt::skip]
    let fields = [
        (has_samples, "sampled-commands-selected-slots-us", micros(sampled)),
        (has_slots, "all-commands-selected-slots-us", micros(in_slots)),
        (true, "all-commands-all-slots-us", micros(all)),
        (has_samples, "net-bytes-sampled-commands-selected-slots", sampled.bytes),
        (has_slots, "net-bytes-all-commands-selected-slots", in_slots.bytes),
        (true, "net-bytes-all-commands-all-slots", all.bytes),
        (true, "collection-start-time-unix-ms", started_at.0 as u64),
        (true, "collection-duration-ms", (end.time - start.time).0),
        (options.by_time, "total-cpu-time-user-ms", millis(end.user_time, start.user_time)),
        (options.by_time, "total-cpu-time-sys-ms", millis(end.system_time, start.system_time)),
        (options.by_bytes, "total-net-bytes", tallies.iter().map(|it| it.bytes_of_keys).sum()),
    ];
    fields.into_iter().filter(|field| field.0).map(|(_, name, value)| (name, value)).collect()
}

fn write_fields(reply: &mut Replies, fields: impl IntoIterator<Item = (impl AsRef<[u8]>, u64)>) {
    for (name, value) in fields {
        reply.bulk(name);
        reply.count(value as usize);
    }
}
