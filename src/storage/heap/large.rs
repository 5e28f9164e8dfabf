//! Which shard owns each block that is large and mimalloc's, so that a shard's memory can
//! be reported whole. A lock costs nothing next to filling such a block.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::entering;
use crate::base::ShardId;
use crate::base::sync::{Mutex, lock};

/// No smaller block is in the register, so freeing one takes no lock.
const SMALLEST: usize = 32 << 10;
/// A larger block of zeros is mimalloc's, which leaves untouched what the kernel has cleared.
pub(super) const LARGEST_CLEARED: usize = 256 << 10;
const STRIPES: usize = 61;

/// By address. Its own blocks are small, so they never lead back here.
static OWNERS: [Mutex<BTreeMap<usize, usize>>; STRIPES] =
    [const { Mutex::new(BTreeMap::new()) }; STRIPES];
static BYTES: [AtomicUsize; ShardId::LIMIT] = [const { AtomicUsize::new(0) }; ShardId::LIMIT];

/// In large blocks outside the shard's heap.
pub fn large_bytes(shard: ShardId) -> usize {
    BYTES[shard.index()].load(Relaxed)
}

/// Counts a buffer that was allocated elsewhere for the current shard, until it is freed.
pub fn adopt(buffer: &Vec<u8>) {
    if buffer.capacity() >= SMALLEST && !entering::assign_here(buffer.as_ptr()) {
        insert(buffer.as_ptr().addr(), buffer.capacity());
    }
}

/// Passes on a new block, which may be null.
#[inline]
pub(super) fn note(block: *mut u8, size: usize) -> *mut u8 {
    if size > LARGEST_CLEARED && !block.is_null() {
        insert(block.addr(), size);
    }
    block
}

#[cold]
fn insert(address: usize, size: usize) {
    let Some(shard) = entering::current_shard() else { return };
    if let Entry::Vacant(place) = lock(&OWNERS[address % STRIPES]).entry(address) {
        place.insert(shard);
        BYTES[shard].fetch_add(size, Relaxed);
    }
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
    if size >= SMALLEST {
        remove(block.addr(), size);
    }
}
