//! For `HOTKEYS`: which keys take the time and the bytes.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use super::Telemetry;
use super::heavy_keys::HeavyKeys;
use crate::base::Slot;
use crate::base::sync::{Gauge, Mutex};
use crate::engine::host::Host;
use crate::engine::prelude::*;
use crate::protocol::spec::KeyFlag;

pub struct HotKeys {
    /// When the study ends, or zero if it has. Routers read it once for each round.
    until: Gauge,
    study: Mutex<Option<Study>>,
    /// One for each shard, and used only by whoever holds that.
    tallies: Box<[Mutex<Option<Box<Tally>>>]>,
}

#[derive(Default)]
pub struct HotKeyOptions {
    pub by_time: bool,
    pub by_bytes: bool,
    pub count: usize,
    pub duration: Option<Millis>,
    pub sample_ratio: u64,
    pub slots: Option<BTreeSet<Slot>>,
}

struct Study {
    options: Arc<HotKeyOptions>,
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

#[derive(Clone, Default)]
struct Tally {
    options: Arc<HotKeyOptions>,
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
        let (user_time, system_time) = host.process_times();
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

    pub fn start(&self, options: HotKeyOptions, host: &dyn Host) {
        let options = Arc::new(options);
        for tally in &self.tallies {
            *lock(tally) =
                Some(Box::new(Tally { options: Arc::clone(&options), ..Tally::default() }));
        }
        let (study, start) = (&mut *lock(&self.study), Reading::take(host));
        self.until.set(options.duration.map_or(u64::MAX, |duration| (start.time + duration).0));
        *study = Some(Study { options, started_at: host.unix_millis(), start, end: None });
    }

    pub fn stop(&self, host: &dyn Host) {
        self.end(&mut lock(&self.study), host);
    }

    pub fn reset(&self) {
        *lock(&self.study) = None;
        self.tallies.iter().for_each(|tally| *lock(tally) = None);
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

pub fn weigh_keys(ctx: &mut ServerCtx, row: &Row, args: Args, nanos: u64, reply_start: usize) {
    let (mut keys, hot_keys) = (Vec::new(), &ctx.service::<Telemetry>().hot_keys);
    _ = row.find_keys(args, |index, flags| {
        keys.extend((!flags.has(KeyFlag::NotKey)).then(|| args.at(index)));
    });
    // The script itself is weighed, with the keys that it declares.
    if keys.is_empty() || ctx.is_in_script || hot_keys.until.get() == 0 {
        return;
    }
    let Some(shard) = ctx.db.shards().first_mut() else { return };
    let Some(tally) = &mut *lock(&hot_keys.tallies[shard.id.index()]) else {
        return;
    };
    let bytes = (args.wire_len() + ctx.reply.size_from(reply_start)) as u64;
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

/// The reply to `HOTKEYS GET`.
pub fn report_hot_keys(ctx: &mut ServerCtx) -> CmdResult<Outcome> {
    let hot_keys = &ctx.service::<Telemetry>().hot_keys;
    let is_active = hot_keys.is_active(ctx.host);
    let Some(study) = &*lock(&hot_keys.study) else {
        ctx.reply.null();
        return Ok(Outcome::Done);
    };
    // Copied, so that no shard waits while the report is made.
    let copies: Vec<_> = hot_keys.tallies.iter().filter_map(|it| lock(it).clone()).collect();
    let tallies: Vec<_> = copies.iter().map(|tally| &**tally).collect();
    let options = &*study.options;
    let totals = totals(study, &tallies, ctx.host);
    let is_selected = |slot: &Slot| {
        options.slots.as_ref().map_or(ctx.basis.serves(*slot), |it| it.contains(slot))
    };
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
