//! Finding the items whose deadline has passed, with no index of deadlines.
//!
//! A sweep goes round the segments in order. It skips those whose earliest
//! deadline is still ahead, and in the others reads only the items that have a deadline.

use super::salted_hash::SaltedHash;
use super::segment::NEVER;
use super::{Item, Position, Table};
use crate::base::UnixMillis;

/// A sweep is worth hurrying while at least one in this many of the items that it reads is due.
const WORTHWHILE_YIELD: usize = 16;

/// What a table knows about its deadlines as a whole.
#[derive(Clone)]
pub(super) struct Deadlines {
    count: usize,
    sum: i128,
    /// No deadline is earlier.
    earliest: UnixMillis,
    /// Where the sweep goes on.
    sweep: SaltedHash,
    /// No deadline at a salted hash before `sweep` is earlier.
    earliest_swept: UnixMillis,
}

impl Default for Deadlines {
    fn default() -> Self {
        Self { count: 0, sum: 0, earliest: NEVER, sweep: SaltedHash::FIRST, earliest_swept: NEVER }
    }
}

impl Deadlines {
    #[inline]
    pub(super) fn add(&mut self, deadline: Option<UnixMillis>) {
        let Some(deadline) = deadline else { return };
        self.count += 1;
        self.sum += i128::from(deadline.0);
        self.earliest = self.earliest.min(deadline);
        self.earliest_swept = self.earliest_swept.min(deadline);
    }

    #[inline]
    pub(super) fn remove(&mut self, deadline: Option<UnixMillis>) {
        let Some(deadline) = deadline else { return };
        self.count -= 1;
        self.sum -= i128::from(deadline.0);
        if self.count == 0 {
            *self = Self::default();
        }
    }

    fn may_be_due(&self, now: UnixMillis) -> bool {
        self.earliest < now
    }

    /// Moves the sweep on to `end`, past a segment with no deadline before `earliest`.
    fn advance(&mut self, earliest: UnixMillis, end: SaltedHash) {
        self.earliest_swept = self.earliest_swept.min(earliest);
        self.sweep = end;
        if end == SaltedHash::FIRST {
            self.earliest = std::mem::replace(&mut self.earliest_swept, NEVER);
        }
    }
}

impl<T: Item> Table<T> {
    /// How many items have a deadline.
    #[inline]
    pub fn volatile_len(&self) -> usize {
        self.deadlines.count
    }

    /// A time that no deadline is before, or `None` if there are no deadlines.
    #[inline]
    pub fn earliest_deadline(&self) -> Option<UnixMillis> {
        (self.deadlines.count > 0).then_some(self.deadlines.earliest)
    }

    pub fn average_deadline(&self) -> Option<UnixMillis> {
        let average = self.deadlines.sum.checked_div(self.deadlines.count as i128)?;
        Some(UnixMillis(average as i64))
    }

    /// Removes items whose deadline is before `now`, and hands them to `expired`.
    ///
    /// A unit of `budget` is about one cache miss, and the last segment may overdraw it by up to
    /// its size. Returns true if it ran out while enough items were due to call again at once.
    /// Otherwise any stragglers can wait for the next tick, as `earliest_deadline` will show.
    pub fn remove_expired(
        &mut self,
        now: UnixMillis,
        budget: &mut usize,
        mut expired: impl FnMut(T),
    ) -> bool {
        self.sweep(now, budget, true, |_, _, item| expired(item))
    }

    /// `expired` is also told where the item was, and where the range of its segment starts.
    pub(super) fn sweep(
        &mut self,
        now: UnixMillis,
        budget: &mut usize,
        may_shrink: bool,
        mut expired: impl FnMut(Position, SaltedHash, T),
    ) -> bool {
        let (len_before, mut read) = (self.len, 0);
        while *budget > 0
            && self.deadlines.may_be_due(now)
            && let Some(index) = self.directory.owner(self.deadlines.sweep)
        {
            let segment = &mut self.directory.segments[index];
            let (mut cost, is_due) = (1, segment.earliest < now);
            if is_due {
                let start = segment.range.start();
                let read_here = segment.remove_expired(now, |at, item| {
                    self.len -= 1;
                    self.deadlines.remove(item.deadline());
                    self.per_slot.iter_mut().for_each(|it| it.remove(item.key()));
                    expired(Position::new(index, at), start, item);
                });
                read += read_here;
                // Buckets are read in sequence, which is cheap.
                cost += read_here + segment.buckets().len() / 4;
            }
            *budget = budget.saturating_sub(cost);
            self.deadlines.advance(segment.earliest, segment.range.end());
            if is_due && may_shrink {
                self.shrink_if_sparse(index);
            }
        }
        self.deadlines.may_be_due(now) && (len_before - self.len) * WORTHWHILE_YIELD >= read
    }
}
