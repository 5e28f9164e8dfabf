//! A set of free ranges of addresses, in which neighbours are joined.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

#[derive(Default)]
pub(super) struct FreeRuns {
    ends_by_start: BTreeMap<usize, usize>,
    /// Lengths and starts.
    by_len: BTreeSet<(usize, usize)>,
    bytes: usize,
}

impl FreeRuns {
    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(super) fn longest(&self) -> usize {
        self.by_len.last().map_or(0, |(len, _)| *len)
    }

    /// Gives the run that `range` has become part of.
    pub(super) fn add(&mut self, range: Range<usize>) -> Range<usize> {
        let run = self.absorb_neighbours(range, usize::MAX);
        self.insert(run.clone());
        run
    }

    /// Takes out the runs of up to `longest` bytes that touch `range`, and extends it by them.
    pub(super) fn absorb_neighbours(
        &mut self,
        range: Range<usize>,
        longest: usize,
    ) -> Range<usize> {
        let mut near =
            self.ends_by_start.range(..=range.end).rev().map(|(start, end)| *start..*end);
        let mut whole = range.clone();
        for run in [near.next(), near.next()].into_iter().flatten() {
            if (run.start == range.end || run.end == range.start) && run.len() <= longest {
                whole = whole.start.min(run.start)..whole.end.max(run.end);
                self.remove(run);
            }
        }
        whole
    }

    /// Takes the start of the shortest run that is long enough, and of those the lowest.
    pub(super) fn take(&mut self, len: usize) -> Option<usize> {
        let &(found, start) = self.by_len.range((len, 0)..).next()?;
        Some(self.cut(start..start + found, len).start)
    }

    /// Takes up to `most` bytes of the first run from `from` on, or else of the first of all.
    pub(super) fn take_next(&mut self, from: usize, most: usize) -> Option<Range<usize>> {
        let runs = &self.ends_by_start;
        let (&start, &end) = runs.range(from..).next().or_else(|| runs.first_key_value())?;
        Some(self.cut(start..end, most.min(end - start)))
    }

    fn cut(&mut self, run: Range<usize>, len: usize) -> Range<usize> {
        self.remove(run.clone());
        if len < run.len() {
            self.insert(run.start + len..run.end);
        }
        run.start..run.start + len
    }

    fn insert(&mut self, run: Range<usize>) {
        self.ends_by_start.insert(run.start, run.end);
        self.by_len.insert((run.len(), run.start));
        self.bytes += run.len();
    }

    fn remove(&mut self, run: Range<usize>) {
        self.ends_by_start.remove(&run.start);
        self.by_len.remove(&(run.len(), run.start));
        self.bytes -= run.len();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn neighbours_join_and_the_shortest_fit_is_taken() {
        let mut free = FreeRuns::default();
        for range in [0..10, 20..30, 40..45] {
            assert_eq!(free.add(range.clone()), range);
        }
        assert_eq!(free.add(10..20), 0..30);
        assert_eq!([4, 31, 2].map(|len| free.take(len)), [Some(40), None, Some(0)]);
        assert_eq!((free.bytes(), free.longest()), (29, 28));
        assert_eq!(free.absorb_neighbours(30..44, 1), 30..45);
        assert_eq!(free.take_next(40, 8), Some(2..10));
    }
}
