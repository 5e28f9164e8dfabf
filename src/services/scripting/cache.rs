//! The scripts that `EVALSHA` knows, and each core's short cuts to them.

use std::collections::hash_map::Entry;
use std::sync::Arc;

use crate::base::hash::{self, Map};
use crate::base::sync::Ordering::Relaxed;
use crate::base::sync::{AtomicBool, AtomicU64};
use crate::control::{ScriptFacts, ShardUse};
use crate::engine::error::{CmdError, CmdResult};
use crate::services::scripting::interpreter::{Digest, digest};

/// How many scripts are kept that only `EVAL` has brought, as in Redis.
const EVICTABLE_LIMIT: usize = 500;
/// How much source `SCRIPT LOAD` may add to.
const SOURCE_BYTES_LIMIT: usize = 1 << 30;

#[derive(Debug)]
pub struct Script {
    pub digest: Digest,
    pub source: Box<[u8]>,
    facts: ScriptFacts,
    pub shard_use: ShardUse,
    is_cached: AtomicBool,
    /// Until then it is known only by its source, since the run that brought it may yet be undone.
    is_published: AtomicBool,
    /// Twice the count of insertions at its own, and one more at a later use.
    last_use: AtomicU64,
    insertions: Arc<AtomicU64>,
}

impl Script {
    #[inline]
    pub fn facts(&self) -> ScriptFacts {
        let (is_wide, ends_in_time) = (self.shard_use.is_wide(), self.shard_use.ends_in_time());
        ScriptFacts { is_wide, ends_in_time, ..self.facts }
    }

    #[inline]
    pub fn is_published(&self) -> bool {
        self.is_published.load(Relaxed)
    }

    pub fn publish(&self) {
        self.is_published.store(true, Relaxed);
    }

    /// It writes only once between insertions, so cores that share a script do not contend.
    #[inline]
    pub fn touch(&self) {
        let now = 2 * self.insertions.load(Relaxed) + 1;
        if self.last_use.load(Relaxed) != now {
            self.last_use.store(now, Relaxed);
        }
    }
}

/// How a command names a script.
#[derive(Debug, Clone, Copy)]
pub enum Reference<'a> {
    Source(&'a [u8]),
    Digest(&'a [u8]),
}

impl Reference<'_> {
    /// `None` if it cannot be any script's.
    pub fn digest(self) -> Option<Digest> {
        match self {
            Self::Source(source) => Some(digest(source)),
            Self::Digest(word) => {
                Some(Digest::try_from(word).ok()?.map(|c| c.to_ascii_lowercase()))
            }
        }
    }

    #[inline]
    fn names(self, script: &Script) -> bool {
        match self {
            Self::Source(source) => *source == *script.source,
            Self::Digest(word) => {
                word == script.digest || word.eq_ignore_ascii_case(&script.digest)
            }
        }
    }
}

#[derive(Debug, Default)]
pub struct Cache {
    scripts: Map<Digest, Arc<Script>>,
    evictable: Vec<Arc<Script>>,
    insertions: Arc<AtomicU64>,
    pub source_bytes: usize,
    pub evicted: u64,
}

impl Cache {
    pub fn len(&self) -> usize {
        self.scripts.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Arc<Script>> {
        self.scripts.values()
    }

    /// `digest` is that of `reference`.
    pub fn get(&self, digest: &Digest, reference: Reference) -> Option<Arc<Script>> {
        let is_source = matches!(reference, Reference::Source(_));
        self.scripts.get(digest).filter(|script| is_source || script.is_published()).cloned()
    }

    /// Adds a script that compiles, until it is the least recently used of too many.
    pub fn add(&mut self, digest: Digest, source: &[u8], facts: ScriptFacts) -> Arc<Script> {
        if let Some(known) = self.get(&digest, Reference::Source(source)) {
            return known;
        }
        let script = Arc::new(Script {
            digest,
            source: source.into(),
            facts,
            shard_use: ShardUse::default(),
            is_cached: true.into(),
            is_published: false.into(),
            last_use: (2 * (self.insertions.fetch_add(1, Relaxed) + 1)).into(),
            insertions: Arc::clone(&self.insertions),
        });
        script.shard_use.note_end(facts.ends_in_time);
        self.source_bytes += source.len();
        self.scripts.insert(digest, Arc::clone(&script));
        self.evictable.push(Arc::clone(&script));
        script
    }

    pub fn evict(&mut self) {
        let uses = self.evictable.iter().map(|script| script.last_use.load(Relaxed));
        if self.evictable.len() > EVICTABLE_LIMIT
            && let Some((_, oldest)) = uses.zip(0..).min()
        {
            let script = self.evictable.remove(oldest);
            script.is_cached.store(false, Relaxed);
            self.scripts.remove(&script.digest);
            self.source_bytes -= script.source.len();
            self.evicted += 1;
        }
    }

    /// Keeps a script until the next flush.
    pub fn pin(&mut self, script: &Script) -> CmdResult {
        let Some(index) = self.evictable.iter().position(|one| one.digest == script.digest) else {
            return Ok(());
        };
        if self.source_bytes > SOURCE_BYTES_LIMIT {
            self.evict();
            return Err(CmdError::Text("ERR the script cache is over 1 GB; use SCRIPT FLUSH"));
        }
        self.evictable.remove(index);
        Ok(())
    }

    /// Says how many scripts it had.
    pub fn flush(&mut self) -> usize {
        self.scripts.values().for_each(|script| script.is_cached.store(false, Relaxed));
        std::mem::replace(self, Self { evicted: self.evicted, ..Self::default() }).len()
    }
}

/// Finds a cached script, and something made from it, with no SHA-1 and no write to shared memory.
#[derive(Debug)]
pub struct Memo<T> {
    /// By the hash of the word that named them.
    entries: Map<u64, (Arc<Script>, T)>,
    /// Roughly the bytes that the entries keep alive: now, and after the last sweep.
    weight: usize,
    swept_weight: usize,
}

impl<T> Default for Memo<T> {
    fn default() -> Self {
        Self { entries: Map::default(), weight: 0, swept_weight: 0 }
    }
}

impl<T> Memo<T> {
    /// `make` is asked for what is not known, and `discard` gets what is no longer needed.
    #[inline]
    pub fn find<Maker, E>(
        &mut self,
        reference: Reference,
        maker: &mut Maker,
        make: impl FnOnce(&mut Maker) -> Result<(Arc<Script>, T), E>,
        discard: fn(&mut Maker, T),
    ) -> Result<&(Arc<Script>, T), E> {
        const SWEEP_WEIGHT: usize = 256 << 10;
        let weight = |script: &Script| size_of::<Script>() + script.source.len();
        if self.weight > 2 * self.swept_weight + SWEEP_WEIGHT {
            let gone = self.entries.extract_if(|_, (script, _)| !script.is_cached.load(Relaxed));
            gone.for_each(|(_, (_, made))| discard(maker, made));
            self.weight = self.entries.values().map(|(script, _)| weight(script)).sum();
            self.swept_weight = self.weight;
        }
        let (Reference::Source(word) | Reference::Digest(word)) = reference;
        let found = match self.entries.entry(hash::of(word)) {
            Entry::Occupied(known) => {
                let known = known.into_mut();
                if known.0.is_cached.load(Relaxed) && reference.names(&known.0) {
                    return Ok(known);
                }
                let (_, stale) = std::mem::replace(known, make(maker)?);
                discard(maker, stale);
                known
            }
            Entry::Vacant(place) => place.insert(make(maker)?),
        };
        self.weight += weight(&found.0);
        Ok(found)
    }
}
