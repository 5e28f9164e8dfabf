//! The memory section of `INFO`.

use super::memory_census::{Census, ratio};
use crate::engine::context::ServerCtx;
use crate::engine::keyspace::Survey;
use crate::protocol::Report;
use crate::services::scripting::Scripts;

pub(super) fn section(ctx: &mut ServerCtx, survey: &Survey, out: &mut Report) {
    let census = Census::take(ctx, survey);
    let percent = |part, whole| format!("{:.2}%", 100.0 * ratio(part, whole));
    out.size("used_memory", census.used);
    out.size("used_memory_rss", census.resident());
    out.size("used_memory_peak", census.peak);
    out.field("used_memory_peak_time", census.peak_unix_seconds);
    out.field("used_memory_peak_perc", percent(census.used, census.peak));
    out.field("used_memory_overhead", census.overhead());
    out.field("used_memory_startup", census.startup);
    out.field("used_memory_dataset", census.dataset());
    out.field("used_memory_dataset_perc", percent(census.dataset(), census.since_startup()));
    out.field("allocator_allocated", census.used);
    out.field("allocator_active", census.active());
    out.field("allocator_resident", census.held());
    // Pages are given back outright.
    out.zeros(&["allocator_muzzy"]);
    out.size("total_system_memory", census.process.system_bytes);
    scripts(ctx, out);
    out.size("maxmemory", ctx.config.maxmemory);
    out.field("maxmemory_policy", ctx.config.maxmemory_policy.name());
    for ([name, _], ratio, bytes) in census.gaps() {
        out.field(format!("{name}_ratio"), format_args!("{ratio:.2}"));
        out.field(format!("{name}_bytes"), bytes);
    }
    out.field("mem_not_counted_for_evict", census.not_counted_for_eviction);
    out.field("mem_replication_backlog", census.backlog);
    out.field("mem_total_replication_buffers", census.stream);
    out.zeros(&["mem_replica_full_sync_buffer"]);
    out.field("mem_clients_slaves", census.replicas);
    out.field("mem_clients_normal", census.clients);
    out.field("mem_clients_normal_shared", census.shared_replies);
    out.field("mem_clients_normal_unshared", census.copied_replies);
    out.zeros(&[
        "mem_cluster_slot_migration_output_buffer",
        "mem_cluster_slot_migration_input_buffer",
        "mem_cluster_slot_migration_input_buffer_peak",
    ]);
    out.field("mem_cluster_links", census.cluster_links);
    out.field("mem_aof_buffer", census.aof_buffer);
    out.field("mem_allocator", "slotwise");
    // A table grows a segment at a time, within one command.
    out.zeros(&["mem_overhead_db_hashtable_rehashing"]);
    out.field("active_defrag_running", u8::from(census.is_compacting()));
    out.field("lazyfree_pending_objects", survey.sum(|shard| shard.garbage_len));
    out.field("lazyfreed_objects", survey.sum(|shard| shard.key_tally.freed_lazily));
    let compactions: u64 = census.heaps.iter().map(|(_, heap)| heap.compactions).sum();
    out.field("slotwise_compactions", compactions);
    out.field("slotwise_memory_limit", ctx.host.container_memory_limit().unwrap_or(0));
    out.field("slotwise_huge_pages", census.process.huge_pages.name());
    out.field("slotwise_huge_pages_bytes", census.process.huge_page_bytes);
}

fn scripts(ctx: &ServerCtx, out: &mut Report) {
    let (scripts, libraries) = (ctx.service::<Scripts>().figures(), &ctx.basis.libraries);
    out.size("used_memory_lua", scripts.eval_vm_bytes);
    out.field("used_memory_vm_eval", scripts.eval_vm_bytes);
    out.field("used_memory_scripts_eval", scripts.cached_bytes);
    out.field("number_of_cached_scripts", scripts.cached);
    out.field("number_of_functions", libraries.function_count());
    out.field("number_of_libraries", libraries.library_count());
    out.field("used_memory_vm_functions", scripts.function_vm_bytes);
    out.size("used_memory_vm_total", scripts.eval_vm_bytes + scripts.function_vm_bytes);
    out.field("used_memory_functions", libraries.source_bytes());
    out.size("used_memory_scripts", scripts.cached_bytes + libraries.source_bytes());
}
