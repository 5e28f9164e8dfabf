//! A shard's heap against a model, apart from the process's own.
#![expect(unsafe_code, reason = "it uses raw blocks")]

use std::slice;

use fastrand::Rng;

use super::classes::LARGEST_SMALL;
use super::mapping::{Backing, Mapping};
use super::shard_heap::{RemoteFrees, ShardHeap, Upkeep};
use super::size_class;

/// A heap, and its live blocks with their sizes and the byte that fills each.
struct Model {
    heap: ShardHeap,
    remote_frees: &'static RemoteFrees,
    blocks: Vec<(*mut u8, usize, u8)>,
    rng: Rng,
}

impl Model {
    fn new(addresses: usize, backing: Backing) -> Self {
        let remote_frees = Box::leak(Box::new(RemoteFrees::new()));
        let mapping = Mapping::new(addresses).unwrap();
        let heap = ShardHeap::new(mapping, backing, remote_frees).unwrap();
        Self { heap, remote_frees, blocks: Vec::new(), rng: Rng::with_seed(1) }
    }

    fn allocate(&mut self, size: usize) -> Option<()> {
        let (block, byte) = (self.heap.make_room_and_allocate(size)?.as_ptr(), self.rng.u8(..));
        assert!(block.addr().is_multiple_of(1 << size.trailing_zeros()));
        // SAFETY: the block is new, and this long.
        unsafe { block.write_bytes(byte, size) };
        self.blocks.push((block, size, byte));
        Some(())
    }

    /// Checks the contents, and frees it as this thread or another would.
    fn free(&mut self, index: usize) -> usize {
        let (block, size, byte) = self.blocks.swap_remove(index);
        // SAFETY: it is live and initialised, and has left the model.
        unsafe {
            assert!(slice::from_raw_parts(block, size) == vec![byte; size]);
            if self.rng.bool() { self.heap.free(block) } else { self.remote_frees.push(block) }
        }
        size
    }

    fn thin_out(&mut self, kept: usize) {
        while self.blocks.len() > kept {
            let index = self.rng.usize(..self.blocks.len());
            self.free(index);
        }
    }

    /// What a second of upkeep does. Only the blocks that `can_move` are moved.
    fn keep_up(&mut self, can_move: impl Fn(usize) -> bool) {
        self.heap.review();
        loop {
            match self.heap.keep_up() {
                Upkeep::Done => return,
                Upkeep::Unfinished => {}
                Upkeep::Moving => {
                    for index in (0..self.blocks.len()).rev().filter(|index| can_move(*index)) {
                        if self.heap.is_misplaced(self.blocks[index].0) {
                            let size = self.free(index);
                            self.allocate(size).unwrap();
                        }
                    }
                    self.heap.end_moving();
                }
            }
        }
    }

    fn live_bytes(&self) -> usize {
        self.blocks.iter().map(|(_, size, _)| size_class(*size)).sum()
    }
}

#[test]
fn blocks_keep_their_contents_through_churn_and_upkeep() {
    for backing in [Backing::SmallPages, Backing::Transparent, Backing::Reserved] {
        let mut model = Model::new(1 << 30, backing);
        for _ in 0..8 {
            for _ in 0..12_000 {
                let most = LARGEST_SMALL >> model.rng.u32(..8);
                let size = model.rng.usize(1..=most);
                model.allocate(size).unwrap();
            }
            let kept = model.rng.usize(..model.blocks.len());
            model.thin_out(kept);
            (0..2).for_each(|_| model.keep_up(|index| index % 7 > 0));
            assert_eq!(model.heap.figures().allocated, model.live_bytes());
        }
        assert!(model.heap.figures().compactions > 0);
        model.thin_out(0);
        (0..3).for_each(|_| model.keep_up(|_| true));
        assert_eq!(model.heap.figures().active, 0);
    }
}

#[test]
fn compaction_packs_the_survivors_of_several_sizes() {
    for backing in [Backing::SmallPages, Backing::Transparent] {
        let mut model = Model::new(1 << 30, backing);
        for size in [200, 3000, 700, 8000] {
            (0..(32 << 20) / size).for_each(|_| model.allocate(size).unwrap());
        }
        model.thin_out(model.blocks.len() / 5);
        (0..6).for_each(|_| model.keep_up(|_| true));
        let (held, live) = (model.heap.figures().held, model.live_bytes());
        assert!(held < live + (8 << 20), "{held} bytes are held for {live}");
    }
}

#[test]
fn blocks_that_cannot_move_are_not_tried_again_at_once() {
    let mut model = Model::new(1 << 30, Backing::SmallPages);
    (0..20_000).for_each(|_| model.allocate(1000).unwrap());
    model.thin_out(4000);
    // The first review comes before the blocks that other threads freed are known.
    (0..2).for_each(|_| model.keep_up(|_| false));
    let tried = model.heap.figures().compactions;
    assert!(tried > 0);
    (0..20).for_each(|_| model.keep_up(|_| false));
    assert_eq!(model.heap.figures().compactions, tried);
}

#[test]
fn a_heap_without_addresses_refuses_until_blocks_come_back() {
    let mut model = Model::new(32 << 20, Backing::SmallPages);
    while model.allocate(LARGEST_SMALL).is_some() {}
    assert_eq!(model.live_bytes(), 32 << 20);
    model.thin_out(100);
    assert!(model.allocate(LARGEST_SMALL).is_some());
}
