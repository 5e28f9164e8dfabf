//! Choosing and removing one shard's victims when memory is full.

use super::{Access, Effects, Event, Shard};
use crate::base::UnixMillis;
use crate::control::config::{MaxmemoryPolicy, VictimOrder};
use crate::engine::basis::Basis;
use crate::storage::heap::Exemption;
use crate::storage::table::{Entry, KeyTable, Position};

/// How many of the best candidates are kept from one draw to the next.
const POOL_SIZE: usize = 16;
/// A key's share of its table.
const TABLE_BYTES: usize = 11;
/// Other cores count the effects of this many victims until they are exempted.
const ANNOUNCED_AT_ONCE: usize = 32;

/// How much a key deserves to stay. It is comparable between shards, and over time.
type Worth = u64;

#[derive(Clone, Copy)]
struct Candidate {
    worth: Worth,
    db: usize,
    /// Another key may be there by now, or none.
    position: Position,
}

#[derive(Default)]
pub(super) struct Candidates {
    /// The next victim is last.
    pool: Vec<Candidate>,
    drawn: Vec<Position>,
    evictable: Evictable,
}

/// The keys that the policy may evict.
#[derive(Default, Clone, Copy)]
enum Evictable {
    #[default]
    None,
    Volatile,
    All,
}

impl Candidates {
    pub(super) fn adopt(&mut self, policy: MaxmemoryPolicy) {
        self.evictable = match policy.order() {
            None => Evictable::None,
            Some(_) if policy.is_volatile() => Evictable::Volatile,
            Some(_) => Evictable::All,
        };
        self.pool.clear();
    }
}

/// Keys that have been evicted, of which the journal and the observers have yet to hear.
///
/// Only a shard's own steps can see it. So another shard's step may evict from it between two of
/// them, and in the serial order that happens at the start of the second.
#[derive(Default)]
pub(super) struct Victims {
    keys: Vec<(usize, Box<[u8]>, Event)>,
    exemption: Exemption,
}

/// The policy in force at one moment.
#[derive(Clone, Copy)]
pub struct Policy {
    order: VictimOrder,
    needs_deadline: bool,
    samples: usize,
    access: Access,
    now: UnixMillis,
    is_journalled: bool,
}

impl Policy {
    /// `None` under `noeviction`.
    pub fn new(now: UnixMillis, basis: &Basis) -> Option<Self> {
        let config = &basis.config;
        Some(Self {
            order: config.maxmemory_policy.order()?,
            needs_deadline: config.maxmemory_policy.is_volatile(),
            samples: config.maxmemory_samples as usize,
            access: Access::new(now, config),
            now,
            is_journalled: basis.keeps_journal(),
        })
    }

    /// `None` for a key that must stay.
    fn worth(&self, entry: &Entry) -> Option<Worth> {
        Some(match (entry.deadline(), self.order) {
            (None, _) if self.needs_deadline => return None,
            (Some(deadline), _) if deadline < self.now => 0,
            (deadline, VictimOrder::Deadline) => deadline?.0.unsigned_abs(),
            (_, VictimOrder::Random) => 1,
            (_, VictimOrder::Age | VictimOrder::Frequency) => self.access.worth(entry.access()),
        })
    }
}

impl Shard {
    /// How many keys the policy may evict.
    #[inline]
    pub fn evictable_len(&self) -> usize {
        match self.candidates.evictable {
            Evictable::None => 0,
            Evictable::Volatile => self.databases.volatile_key_count(),
            Evictable::All => self.databases.key_count(),
        }
    }

    pub fn has_memory_to_give(&self) -> bool {
        self.has_garbage() || self.evictable_len() > 0
    }

    /// The worth of the key that would go next, if any can.
    pub fn next_victim_worth(&mut self, policy: &Policy) -> Option<Worth> {
        self.draw_candidates(policy);
        self.candidates.pool.last().map(|candidate| candidate.worth)
    }

    /// Removes the best victim, if there is one, and says how many bytes that is going to free.
    /// [`Self::announce_victims`] must follow before the shard runs a command.
    pub fn evict(&mut self, policy: &Policy) -> Option<usize> {
        self.draw_candidates(policy);
        let Candidate { db, position, .. } = self.candidates.pool.pop()?;
        let entry = self.databases[db].keys.remove(position);
        let bytes = entry.memory_usage() + TABLE_BYTES;
        let has_expired = entry.deadline().is_some_and(|deadline| deadline < policy.now);
        let event = if has_expired { Event::Expired } else { Event::Evicted };
        if policy.is_journalled || !self.observers.is_empty() {
            let victim = (db, entry.key().into(), event);
            self.unannounced.exemption.add(size_of_val(&victim) + entry.key().len());
            self.unannounced.keys.push(victim);
        }
        self.write_off(db, entry, (event, policy.access));
        Some(bytes)
    }

    #[inline]
    pub fn has_unannounced_victims(&self) -> bool {
        !self.unannounced.keys.is_empty()
    }

    /// Exempts what that adds, going by `allocated`.
    pub fn announce_victims(&mut self, effects: &mut Effects, allocated: impl Fn() -> isize) {
        let victims = std::mem::take(&mut self.unannounced);
        for batch in victims.keys.chunks(ANNOUNCED_AT_ONCE) {
            let before = allocated();
            batch.iter().for_each(|(db, key, why)| self.announce_removal(*db, key, *why, effects));
            effects.exemption.add((allocated() - before).max(0).unsigned_abs());
        }
    }

    /// Leaves the pool empty, or with a last candidate that is up to date.
    fn draw_candidates(&mut self, policy: &Policy) {
        let drawn_db = self.draw_database();
        let Candidates { pool, drawn, .. } = &mut self.candidates;
        let databases = &mut self.databases;
        // A key that has moved, or been used, has to be drawn again.
        while let Some(&Candidate { worth, db, position }) = pool.last()
            && databases.get(db).and_then(|it| policy.worth(it.keys.get(position)?)) != Some(worth)
        {
            pool.pop();
        }
        let Some(db) = drawn_db else { return };
        let keys = &mut databases[db].keys;
        keys.sample(policy.samples, policy.needs_deadline, &mut self.rng, drawn);
        // Of equals the last one goes, and that should not always be a bucket's newest key.
        self.rng.shuffle(drawn);
        for position in drawn.drain(..) {
            let Some(worth) = policy.worth(keys.at(position)) else { continue };
            // Most are worse than all that are known.
            if pool.len() >= POOL_SIZE && worth > pool[pool.len() - POOL_SIZE].worth {
                continue;
            }
            let at = pool.iter().filter(|known| known.worth >= worth).count();
            pool.insert(at, Candidate { worth, db, position });
        }
        pool.drain(..pool.len().saturating_sub(POOL_SIZE));
    }

    /// Each with a chance that follows its number of evictable keys.
    fn draw_database(&mut self) -> Option<usize> {
        let len = match self.candidates.evictable {
            Evictable::None => return None,
            Evictable::Volatile => KeyTable::volatile_len,
            Evictable::All => KeyTable::len,
        };
        let total = self.evictable_len();
        let mut skipped = self.rng.usize(..total.max(1));
        let drawn = self.databases.iter_from(0).find(|(_, database)| {
            skipped.checked_sub(len(&database.keys)).map(|rest| skipped = rest).is_none()
        });
        drawn.map(|(db, _)| db)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::{ShardId, hash};
    use crate::control::{Config, Control};
    use crate::engine::basis::Mode;
    use crate::engine::keyspace::Effect;
    use crate::storage::types::Str;

    #[test]
    fn a_few_keys_with_deadlines_are_found_among_many_and_journalled_as_deleted() {
        let config = Config { maxmemory_policy: MaxmemoryPolicy::VolatileTtl, ..Config::default() };
        let basis =
            Basis::new(Control::new(config), Mode { keeps_backlog: true, ..Mode::default() });
        let policy = Policy::new(UnixMillis(100), &basis).unwrap();
        let mut shard = Shard::new(ShardId(0), 1);
        shard.adopt(&basis);
        let kept = (0..20_000).map(|number: u32| (number.to_string(), None));
        for (key, deadline) in kept.chain([("late".into(), Some(900)), ("due".into(), Some(50))]) {
            let entry = Str::entry(key.as_bytes(), b"v", deadline.map(UnixMillis));
            shard.database(3).keys.insert(hash::of(key.as_bytes()), entry);
        }
        let mut effects = Effects { journal_on: true, ..Effects::default() };
        while shard.evict(&policy).is_some() {}
        shard.announce_victims(&mut effects, || 0);

        let journal = effects.journal.to_vec();
        assert_eq!(journal, b"*2\r\n$3\r\nDEL\r\n$3\r\ndue\r\n*2\r\n$3\r\nDEL\r\n$4\r\nlate\r\n");
        assert!(effects.list.iter().all(|(_, one)| matches!(one, Effect::Journal { db: 3, .. })));
        assert_eq!((shard.key_tally.expired, shard.key_tally.evicted), (1, 1));
        assert_eq!(shard.database(3).keys.len(), 20_000);
    }
}
