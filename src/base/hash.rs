//! The one keyed hash function behind every table in the process.

use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::OnceLock;

use ahash::{AHasher, RandomState};

static STATE: OnceLock<RandomState> = OnceLock::new();

/// Makes hashes unpredictable to clients. It must come before the first hash is taken.
/// Unit tests never call it, and so are repeatable.
pub fn seed(seeds: [u64; 4]) {
    let was_first = STATE.set(RandomState::with_seeds(seeds[0], seeds[1], seeds[2], seeds[3]));
    debug_assert!(was_first.is_ok(), "nothing is hashed while the configuration is read");
}

/// The hash of a key, field or member.
#[inline]
pub fn of(bytes: &[u8]) -> u64 {
    let mut hasher = Seeded.build_hasher();
    hasher.write(bytes);
    hasher.finish()
}

/// Builds hashers from the process's seed.
#[derive(Debug, Clone, Copy, Default)]
pub struct Seeded;

impl BuildHasher for Seeded {
    type Hasher = AHasher;

    #[inline]
    fn build_hasher(&self) -> AHasher {
        STATE.get_or_init(|| RandomState::with_seeds(1, 2, 3, 4)).build_hasher()
    }
}

/// A standard map on the process's seed. It grows in one piece, so it is not for user data.
#[expect(clippy::disallowed_types, reason = "this is the seeded form that the lint points to")]
pub type Map<K, V> = std::collections::HashMap<K, V, Seeded>;

/// A map whose copies share their memory. It is made by [`persistent_map`].
pub type PersistentMap<K, V> = rpds::HashTrieMapSync<K, V, Seeded>;

pub fn persistent_map<K: Eq + Hash, V>() -> PersistentMap<K, V> {
    // A change to a shared map copies a node at each level, so they are narrower than by default.
    const CHILDREN: u8 = 16;
    PersistentMap::new_with_hasher_and_degree_and_ptr_kind(Seeded, CHILDREN)
}
