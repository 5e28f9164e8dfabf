//! A core's periodic book-keeping.

use crate::base::sync::Ordering;
use crate::base::{Millis, MonoMillis, ShardId, UnixMillis};
use crate::engine::context::{ServerState, Traffic};
use crate::storage::heap;

const SECOND: Millis = Millis(1000);
/// Free pages are given back once the heap has shrunk by this much, and by a quarter.
const WORTH_RELEASING: usize = 16 << 20;

#[derive(Default)]
pub(super) struct Ticker {
    next_tick: MonoMillis,
    sampled_at: MonoMillis,
    traffic_at_sample: [u64; Traffic::COUNT],
    /// The most memory in use since this core last gave pages back.
    high_water: usize,
}

impl Ticker {
    #[inline]
    pub fn next_tick(&self) -> MonoMillis {
        self.next_tick
    }

    /// Says whether a second has passed since it last said so.
    pub fn tick(
        &mut self,
        (now, wall_time): (MonoMillis, UnixMillis),
        hz: u32,
        core: ShardId,
        state: &ServerState,
    ) -> bool {
        self.next_tick = now + Millis(SECOND.0 / u64::from(hz.max(1)));
        state.routers[core.index()].tick_due_at.set(self.next_tick.0);
        let (used, tally) = (heap::used_bytes(), &state.routers[core.index()]);
        state.note_memory(used, wall_time);
        if let synced @ 1.. = state.synced_bytes.swap(0, Ordering::Relaxed) {
            tally.count(Traffic::BytesIn, synced);
            tally.count(Traffic::BytesFromPrimary, synced);
        }
        self.high_water = self.high_water.max(used).max(heap::take_high_water());

        let elapsed = now - self.sampled_at;
        if elapsed < SECOND {
            return false;
        }
        self.sampled_at = now;
        for (index, before) in self.traffic_at_sample.iter_mut().enumerate() {
            tally.rates[index].set(tally.since(index, *before) * SECOND.0 / elapsed.0);
            *before = tally.traffic[index].get();
        }
        if self.high_water - used > WORTH_RELEASING.max(self.high_water / 4) {
            heap::release_free_pages();
            self.high_water = used;
        }
        true
    }
}
