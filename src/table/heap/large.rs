//! For which shard each block was allocated that is too large for its heap, so that a shard's
//! memory can be reported whole. Beside filling such a block, a lock costs nothing.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::classes::LARGEST;
use super::tenancy;
use crate::base::ShardId;
use crate::base::sync::{Mutex, lock};

const STRIPES: usize = 61;

/// By address. Its own blocks are small, so they never lead back here.
static OWNERS: [Mutex<BTreeMap<usize, usize>>; STRIPES] =
    [const { Mutex::new(BTreeMap::new()) }; STRIPES];
static BYTES: [AtomicUsize; ShardId::LIMIT] = [const { AtomicUsize::new(0) }; ShardId::LIMIT];

/// In blocks that are too large for the shard's heap.
pub fn large_bytes(shard: ShardId) -> usize {
    BYTES[shard.index()].load(Relaxed)
}

/// Passes on a new block, which may be null.
#[inline]
pub(super) fn note(block: *mut u8, size: usize) -> *mut u8 {
    #[cold]
    fn insert(address: usize, size: usize) {
        let Some(shard) = tenancy::current_shard() else { return };
        lock(&OWNERS[address % STRIPES]).insert(address, shard);
        BYTES[shard].fetch_add(size, Relaxed);
    }
    if size > LARGEST && !block.is_null() {
        insert(block.addr(), size);
    }
    block
}

/// Before the block is freed, since its address may then be given out again.
#[inline]
pub(super) fn forget(block: *mut u8, size: usize) {
    #[cold]
    fn remove(address: usize, size: usize) {
        if let Some(shard) = lock(&OWNERS[address % STRIPES]).remove(&address) {
            BYTES[shard].fetch_sub(size, Relaxed);
        }
    }
    if size > LARGEST {
        remove(block.addr(), size);
    }
}
