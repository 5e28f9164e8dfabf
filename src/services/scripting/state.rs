//! What the server keeps for scripts, apart from the libraries in control.

use super::busy::Busy;
use super::cache::{Cache, Memo, Reference};
use super::loading::Interpreters;
use super::shared::{SharedGenerator, SharedJson};
use crate::base::sync::{Gauge, Mutex};
use crate::engine::prelude::*;
use crate::services::scripting::interpreter::{DEFAULT_JSON_SETTINGS, Purpose, Vm};

pub struct Scripts {
    pub busy: Busy,
    pub cache: Mutex<Cache>,
    /// One for each core, and so for each shard.
    pub per_shard: Box<[PerShard]>,
    /// By [`Purpose`].
    pub(super) json: [SharedJson; 2],
    pub(super) generator: SharedGenerator,
}

#[derive(Default)]
#[repr(align(128))]
pub struct PerShard {
    /// Only whoever holds the shard takes it.
    pub interpreters: Mutex<Interpreters>,
    /// The size of its interpreters, by [`Purpose`], for an `INFO` that a script calls.
    pub vm_bytes: [Gauge; 2],
    /// Only the core's router takes it.
    pub routes: Mutex<Memo<()>>,
}

/// What `INFO` reports.
pub struct Figures {
    pub cached: usize,
    pub cached_bytes: usize,
    pub evicted: u64,
    pub eval_vm_bytes: usize,
    pub function_vm_bytes: usize,
}

impl Scripts {
    pub fn new(cores: usize) -> Self {
        Self {
            busy: Busy::default(),
            cache: Mutex::default(),
            per_shard: (0..cores).map(|_| PerShard::default()).collect(),
            json: Default::default(),
            generator: SharedGenerator::default(),
        }
    }

    /// Frees what the interpreters have built from libraries.
    pub fn forget_libraries(&self) {
        self.take_interpreters(Purpose::Functions);
    }

    /// Where Redis would make a new interpreter.
    pub fn reset_settings(&self, purpose: Purpose) {
        self.json[purpose as usize].set(DEFAULT_JSON_SETTINGS);
    }

    fn take_interpreters(&self, purpose: Purpose) -> Vec<Vm> {
        self.per_shard.iter().for_each(|own| own.vm_bytes[purpose as usize].set(0));
        self.per_shard.iter().filter_map(|own| lock(&own.interpreters).take(purpose)).collect()
    }

    /// Whether the script with this SHA-1 is cached.
    pub fn has(&self, digest: &[u8]) -> bool {
        let reference = Reference::Digest(digest);
        reference.digest().is_some_and(|it| lock(&self.cache).get(&it, reference).is_some())
    }

    /// Empties the cache, and says how many scripts it had.
    pub fn flush(&self) -> usize {
        lock(&self.cache).flush()
    }

    pub fn figures(&self) -> Figures {
        let cache = lock(&self.cache);
        let vm_bytes = |purpose: Purpose| {
            self.per_shard.iter().map(|own| own.vm_bytes[purpose as usize].get() as usize).sum()
        };
        Figures {
            cached: cache.len(),
            cached_bytes: cache.source_bytes,
            evicted: cache.evicted,
            eval_vm_bytes: vm_bytes(Purpose::Eval),
            function_vm_bytes: vm_bytes(Purpose::Functions),
        }
    }
}

/// `mode` is a flush's `SYNC` or `ASYNC`. Under the second they are freed in later steps, and
/// count there as `count` values.
pub fn flush_interpreters(
    ctx: &mut AllShards,
    purpose: Purpose,
    mode: Option<&[u8]>,
    count: usize,
) {
    ctx.service::<Scripts>().reset_settings(purpose);
    let interpreters = ctx.service::<Scripts>().take_interpreters(purpose);
    if mode.map_or(ctx.config.lazyfree_lazy_user_flush, |mode| mode == b"ASYNC") {
        let mut left: Vec<_> = interpreters.into_iter().map(Vm::dismantle).collect();
        let free_slice = move || {
            left.pop_if(|free_slice| free_slice());
            left.is_empty()
        };
        ctx.db.shards()[0].discard_remains(count, Box::new(free_slice));
    }
}

/// That of the first shard held, so all scripts that hold every shard share one.
pub fn own_state<'a>(ctx: &mut ServerCtx<'a>) -> &'a PerShard {
    &ctx.service::<Scripts>().per_shard[ctx.db.shards()[0].id.index()]
}
