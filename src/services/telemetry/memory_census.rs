//! Where the process's memory is, for `INFO memory` and `MEMORY`.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::base::ShardId;
use crate::base::sync::lock;
use crate::engine::context::ServerCtx;
use crate::engine::host::Process;
use crate::engine::keyspace::Survey;
use crate::engine::session::{ClientInfo, Role};
use crate::services::cluster::BusCell;
use crate::services::scripting::Scripts;
use crate::storage::heap::Figures;

/// All in bytes, unless named otherwise.
pub struct Census {
    pub used: usize,
    pub peak: usize,
    pub peak_unix_seconds: u64,
    pub startup: usize,
    /// Without replicas.
    pub clients: usize,
    /// Their replies, as far as those are stored values, and as far as they are copies.
    pub shared_replies: usize,
    pub copied_replies: usize,
    /// What of their input is also in `not_counted_for_eviction`.
    exempt_input: usize,
    /// Their connections, and the part of the stream that is kept only for them.
    pub replicas: usize,
    pub backlog: usize,
    /// The backlog with that part.
    pub stream: usize,
    pub aof_buffer: usize,
    pub cluster_links: usize,
    pub client_count: usize,
    pub not_counted_for_eviction: usize,
    pub scripts: usize,
    pub functions: usize,
    /// By database: its number of keys, and the bytes of its tables without them.
    pub databases: BTreeMap<usize, (usize, usize)>,
    pub heaps: Vec<(ShardId, Figures)>,
    pub process: Process,
}

impl Census {
    pub fn take(ctx: &ServerCtx, survey: &Survey) -> Self {
        // The least has none of what the survey itself takes.
        let used = survey.0.iter().map(|shard| shard.process_bytes).min().unwrap_or_default();
        let server = ctx.server;
        let heaps = survey.0.iter().map(|shard| (shard.id, shard.heap)).collect();
        let mut databases = BTreeMap::new();
        for part in survey.databases() {
            let (keys, bytes) = databases.entry(part.number).or_insert((0, 0));
            (*keys, *bytes) = (*keys + part.keys, *bytes + part.table_bytes);
        }
        let is_replica = |info: &Arc<ClientInfo>| lock(&info.session).role == Role::Replica;
        let (replicas, infos): (Vec<_>, Vec<_>) =
            server.clients.all().into_iter().partition(is_replica);
        let held_by = |info: &Arc<ClientInfo>| info.memory_usage(&lock(&info.session));
        let shared_replies: usize = infos.iter().map(|info| lock(&info.output).shared).sum();
        let replies: usize = infos.iter().map(|info| info.output_len.get() as usize).sum();
        let buffers = server.journal.lock();
        let (stream, aof_buffer) = (buffers.history.backlog_bytes(), buffers.aof_bytes());
        let is_read = !buffers.history.replicas.is_empty();
        drop(buffers);
        let backlog =
            if is_read { stream.min(ctx.config.repl_backlog_size as usize) } else { stream };
        Self {
            used,
            peak: server.note_memory(used, ctx.host.unix_millis()),
            peak_unix_seconds: server.peak_memory_time.get(),
            startup: server.memory.startup_bytes,
            clients: infos.iter().map(held_by).sum(),
            shared_replies,
            exempt_input: infos.iter().map(|info| info.exempt_input.get() as usize).sum(),
            copied_replies: replies.saturating_sub(shared_replies),
            replicas: stream - backlog + replicas.iter().map(held_by).sum::<usize>(),
            backlog,
            stream,
            aof_buffer,
            cluster_links: server
                .service::<BusCell>()
                .get()
                .map_or(0, |bus| bus.lock().link_bytes()),
            client_count: infos.len(),
            not_counted_for_eviction: server.memory.exempt_bytes(),
            scripts: server.service::<Scripts>().figures().cached_bytes,
            functions: ctx.basis.libraries.source_bytes(),
            databases,
            heaps,
            process: ctx.host.process(),
        }
    }

    pub fn key_count(&self) -> usize {
        self.databases.values().map(|(keys, _)| keys).sum()
    }

    pub fn tables(&self) -> usize {
        self.databases.values().map(|(_, bytes)| bytes).sum()
    }

    pub fn overhead(&self) -> usize {
        let clients = self.clients.saturating_sub(self.shared_replies + self.exempt_input);
        let buffers = clients + self.cluster_links + self.backlog + self.not_counted_for_eviction;
        self.startup + buffers + self.scripts + self.functions + self.tables()
    }

    pub fn dataset(&self) -> usize {
        self.used.saturating_sub(self.overhead())
    }

    pub fn since_startup(&self) -> usize {
        self.used.saturating_sub(self.startup)
    }

    /// What is in use, with the free blocks in the same pages of shards' heaps.
    pub fn active(&self) -> usize {
        self.with_slack(|heap| heap.active)
    }

    /// The same, with the vacant pages that those heaps have not given back.
    pub fn held(&self) -> usize {
        self.with_slack(|heap| heap.held)
    }

    /// The end of a new page has never been touched, so pages can add up to more than is resident.
    fn with_slack(&self, pages: fn(&Figures) -> usize) -> usize {
        let slack: usize = self.heaps.iter().map(|(_, heap)| pages(heap) - heap.allocated).sum();
        (self.used + slack).min(self.resident().max(self.used))
    }

    pub fn resident(&self) -> usize {
        self.process.resident_bytes
    }

    pub fn is_compacting(&self) -> bool {
        self.heaps.iter().any(|(_, heap)| heap.is_compacting)
    }

    /// Redis's four comparisons of a larger figure with a smaller: its name for each in `INFO` and
    /// in `MEMORY STATS`, the ratio, and the difference.
    pub fn gaps(&self) -> [([&'static str; 2], f64, i64); 4] {
        let gap =
            |names, more: usize, less: usize| (names, ratio(more, less), more as i64 - less as i64);
        [
            gap(["allocator_frag", "allocator-fragmentation"], self.active(), self.used),
            gap(["allocator_rss", "allocator-rss"], self.held(), self.active()),
            gap(["rss_overhead", "rss-overhead"], self.resident(), self.held()),
            gap(["mem_fragmentation", "fragmentation"], self.resident(), self.used),
        ]
    }
}

pub fn ratio(part: usize, whole: usize) -> f64 {
    part as f64 / whole.max(1) as f64
}
