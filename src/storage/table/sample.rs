//! Drawing candidates for eviction.

use fastrand::Rng;

use super::segment::{CellIndex, NEVER};
use super::{Item, KeyTable, Position};

impl KeyTable {
    /// Adds the positions of `count` keys to `drawn`, or of fewer if there are no more, and starts
    /// loading their entries. They are neighbours from a random bucket on, which is as good as
    /// drawing each, since their hashes put them there.
    pub fn sample(
        &mut self,
        count: usize,
        needs_deadline: bool,
        rng: &mut Rng,
        drawn: &mut Vec<Position>,
    ) {
        let available = if needs_deadline { self.volatile_len() } else { self.len() };
        if available == 0 {
            return;
        }
        let goal = drawn.len() + count.min(available);
        let segments = &mut self.directory.segments;
        for index in from_anywhere(segments.len(), rng) {
            let (segment, before) = (&mut segments[index], drawn.len());
            if needs_deadline && segment.earliest == NEVER {
                continue;
            }
            for at in from_anywhere(segment.buckets().len(), rng) {
                let bucket = &segment.buckets()[at];
                // Whole buckets, or the last cells of each would never be drawn.
                for cell in if needs_deadline { bucket.with_deadline() } else { bucket.occupied() }
                {
                    Item::prefetch(bucket.item(cell));
                    drawn.push(Position::new(index, CellIndex::new(at, cell)));
                }
                if drawn.len() >= goal {
                    return;
                }
            }
            if drawn.len() == before {
                segment.earliest = NEVER;
            }
        }
    }
}

/// Each number below `count` once, from a random one on.
fn from_anywhere(count: usize, rng: &mut Rng) -> impl Iterator<Item = usize> + use<> {
    let first = rng.usize(..count.max(1));
    (first..count).chain(0..first)
}
