//! `MEMORY`.

use crate::base::ShardId;
use crate::commands::prelude::*;
use crate::protocol::resp::Fields;
use crate::services::scripting::Scripts;
use crate::services::telemetry::{Census, ratio};
use crate::storage::heap::{self, Figures};

/// `MEMORY DOCTOR` passes over smaller excesses.
const NOTABLE_BYTES: usize = 32 << 20;

#[rustfmt::skip]
pub(super) const COMMANDS: &[Command] = &[Command::container("memory", &[
    Command::server("doctor", Exactly(2), &[], doctor).surveys(|_| Subjects::TOTALS).tips(VARIES_BY_SHARD)
        .doc("4.0.0", "", "Names any problems with the use of memory."),
    Command::server("malloc-stats", Exactly(2), &[], malloc_stats).surveys(|_| Subjects::TOTALS).tips(VARIES_BY_SHARD)
        .doc("4.0.0", "", "Gives the figures of each shard's heap."),
    Command::all_shards("purge", Exactly(2), &[], purge).tips(ON_ALL_SHARDS)
        .doc("4.0.0", "", "Starts giving all free pages back to the kernel."),
    Command::server("stats", Exactly(2), &[], stats).surveys(|_| Subjects::TOTALS).tips(VARIES_BY_SHARD)
        .doc("4.0.0", "", "Says what memory is used for."),
    Command::server("usage", AtLeast(3), &[ReadOnly], usage)
        .keys(&[KeySpec::at(2, &[Ro])])
        .doc("4.0.0", "key [SAMPLES count]", "Gives the bytes that a key and its value take."),
    Command::help("4.0.0"),
]).doc("4.0.0", "", "Looks at the use of memory.")];

/// Every value keeps count of its bytes, so there is nothing to sample.
fn usage(ctx: &mut ServerCtx, args: Args) -> CmdResult<Outcome> {
    let mut options = args.slice(3..);
    while let Some(option) = options.next() {
        let samples = options.next().filter(|_| &*keyword(option) == b"SAMPLES");
        if parse_int(samples.ok_or(CmdError::Syntax)?)? < 0 {
            return Err(CmdError::Syntax);
        }
    }
    match ctx.db.bytes_of(args.at(2))? {
        Some(bytes) => ctx.reply.count(bytes),
        None => ctx.reply.null(),
    }
    Ok(Outcome::Done)
}

fn census(ctx: &mut ServerCtx, args: Args) -> CmdResult<Census> {
    ctx.survey(args).map(|survey| Census::take(ctx, &survey))
}

fn stats(ctx: &mut ServerCtx, args: Args) -> CmdResult<Outcome> {
    let (census, scripts) = (census(ctx, args)?, ctx.service::<Scripts>().figures());
    let vm_bytes = scripts.eval_vm_bytes + scripts.function_vm_bytes;
    ctx.reply.fields(|map| write_stats(map, &census, vm_bytes));
    Ok(Outcome::Done)
}

fn write_stats(map: &mut Fields, census: &Census, vm_bytes: usize) {
    let keys = census.key_count();
    map.field("peak.allocated").count(census.peak);
    map.field("total.allocated").count(census.used);
    map.field("startup.allocated").count(census.startup);
    map.field("replication.backlog").count(census.backlog);
    map.field("replica.fullsync.buffer").count(0);
    map.field("clients.slaves").count(census.replicas);
    map.field("clients.normal").count(census.clients);
    map.field("clients.normal.shared").count(census.shared_replies);
    map.field("clients.normal.unshared").count(census.copied_replies);
    map.field("cluster.links").count(census.cluster_links);
    map.field("aof.buffer").count(census.aof_buffer);
    map.field("lua.caches").count(census.scripts);
    map.field("functions.caches").count(census.functions);
    map.field("script.VMs").count(vm_bytes);
    for (db, (_, bytes)) in census.databases.iter().filter(|(_, (keys, _))| *keys > 0) {
        let reply = map.field(&format!("db.{db}"));
        reply.map(2);
        reply.field("overhead.hashtable.main").count(*bytes);
        // Deadlines are in the entries, and have no table.
        reply.field("overhead.hashtable.expires").count(0);
    }
    map.field("overhead.db.hashtable.lut").count(census.tables());
    map.field("overhead.db.hashtable.rehashing").count(0);
    map.field("overhead.total").count(census.overhead());
    map.field("db.dict.rehashing.count").count(0);
    map.field("keys.count").count(keys);
    map.field("keys.bytes-per-key").count(census.since_startup().checked_div(keys).unwrap_or(0));
    map.field("dataset.bytes").count(census.dataset());
    map.field("dataset.percentage").double(100.0 * ratio(census.dataset(), census.since_startup()));
    map.field("peak.percentage").double(100.0 * ratio(census.used, census.peak));
    map.field("allocator.allocated").count(census.used);
    map.field("allocator.active").count(census.active());
    map.field("allocator.resident").count(census.held());
    map.field("allocator.muzzy").count(0);
    for ([_, name], ratio, bytes) in census.gaps() {
        let suffix = if name == "fragmentation" { "" } else { ".ratio" };
        map.field(&[name, suffix].concat()).double(ratio);
        map.field(&[name, ".bytes"].concat()).integer(bytes);
    }
}

fn doctor(ctx: &mut ServerCtx, args: Args) -> CmdResult<Outcome> {
    let (census, limit) = (census(ctx, args)?, ctx.config.maxmemory);
    let Census { used, peak, clients, .. } = census;
    let is_well_above = |more: usize, less: usize| more > less + (less / 4).max(NOTABLE_BYTES);
    let findings = [
        (
            limit > 0 && used > limit / 10 * 9 && ctx.config.maxmemory_policy.order().is_none(),
            format!(
                "{used} bytes are in use, and past {limit} writes are refused. Raise maxmemory, \
                 or choose a maxmemory-policy that evicts."
            ),
        ),
        (
            is_well_above(peak, used + used / 4),
            format!("The peak was {peak} bytes, against {used} now. Size the host for the peak."),
        ),
        (
            is_well_above(census.held(), used),
            format!(
                "Pages hold {} bytes for {used} in use. Compaction closes such a gap by itself, \
                 except in values that a COPY or a snapshot shares.",
                census.held()
            ),
        ),
        (
            is_well_above(census.resident(), census.held()),
            format!(
                "{} resident bytes are outside the shards' heaps: in Lua, receive buffers, or \
                 large values just freed. MEMORY PURGE gives back those that are free.",
                census.resident().saturating_sub(census.held())
            ),
        ),
        (
            is_well_above(clients, census.client_count * (200 << 10)),
            format!(
                "Connections hold {clients} bytes. CLIENT LIST shows which, and \
                 maxmemory-clients limits them."
            ),
        ),
    ];
    let found = findings.into_iter().filter(|(applies, _)| *applies);
    let report: String = found.map(|(_, text)| format!("* {text}\n")).collect();
    let text = if report.is_empty() { "No memory problems were found.\n" } else { &report };
    ctx.reply.verbatim(text);
    Ok(Outcome::Done)
}

fn malloc_stats(ctx: &mut ServerCtx, args: Args) -> CmdResult<Outcome> {
    let Census { used, heaps, .. } = census(ctx, args)?;
    let line = |(shard, heap): &(ShardId, Figures)| {
        let Figures { allocated, active, held, compactions, numa_node, .. } = heap;
        let node = numa_node.map_or("any".into(), |node| node.to_string());
        format!(
            "shard{}: allocated={allocated} active={active} held={held} \
             compactions={compactions} node={node}\n",
            shard.index()
        )
    };
    let shards: String = heaps.iter().map(line).collect();
    let general = used.saturating_sub(heaps.iter().map(|(_, heap)| heap.allocated).sum());
    ctx.reply.verbatim(format!("{shards}mimalloc: allocated={general}\n"));
    Ok(Outcome::Done)
}

fn purge(ctx: &mut AllShards, _: Args) -> CmdResult<Outcome> {
    ctx.db.shards().iter_mut().for_each(|shard| shard.purge());
    heap::release_free_pages();
    ctx.ok()
}
