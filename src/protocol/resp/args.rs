//! The words of one command, borrowed from the bytes that they arrived in.

use std::ops::{Bound, Index, RangeBounds};

use smallvec::SmallVec;

/// Where a word lies in its buffer. Buffers of requests stay under 4 GiB.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Span {
    start: u32,
    end: u32,
}

impl Span {
    #[inline]
    pub fn new(start: usize, end: usize) -> Self {
        Self { start: start as u32, end: end as u32 }
    }

    /// Appends `word` to `buffer`.
    pub fn store(word: &[u8], buffer: &mut Vec<u8>) -> Self {
        buffer.extend_from_slice(word);
        Self::new(buffer.len() - word.len(), buffer.len())
    }

    #[inline]
    fn of(self, buffer: &[u8]) -> &[u8] {
        &buffer[self.start as usize..self.end as usize]
    }
}

/// A command's name at index 0, then its arguments. `Args` is also an iterator over them.
#[derive(Debug, Clone, Copy, Default)]
pub struct Args<'a> {
    buffer: &'a [u8],
    spans: &'a [Span],
}

impl<'a> Args<'a> {
    #[inline]
    pub fn new(buffer: &'a [u8], spans: &'a [Span]) -> Self {
        Self { buffer, spans }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.spans.len()
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.spans.is_empty()
    }

    /// A copy for a rare call, so that the original can stay in registers. From memory, `self` would
    /// be copied with wide loads, which wait for every earlier instruction, prefetches included.
    #[inline(always)]
    pub fn spare(self) -> Self {
        self.slice(0..)
    }

    /// How many bytes these take as a request.
    pub fn wire_len(&self) -> usize {
        let header = |number: usize| 3 + itoa::Buffer::new().format(number).len();
        self.fold(header(self.len()), |sum, word| sum + header(word.len()) + word.len() + 2)
    }

    /// The word at an index that the command's arity guarantees.
    #[inline]
    pub fn at(&self, index: usize) -> &'a [u8] {
        self.spans[index].of(self.buffer)
    }

    #[inline]
    pub fn get(&self, index: usize) -> Option<&'a [u8]> {
        self.spans.get(index).map(|span| span.of(self.buffer))
    }

    /// The `N` words after the name, which the command's arity guarantees.
    #[inline]
    pub fn fixed<const N: usize>(&self) -> [&'a [u8]; N] {
        std::array::from_fn(|index| self.at(index + 1))
    }

    /// The words in `range`, or as many of them as there are.
    #[inline]
    pub fn slice(&self, range: impl RangeBounds<usize>) -> Self {
        let end = match range.end_bound() {
            Bound::Included(last) => last.saturating_add(1).min(self.len()),
            Bound::Excluded(end) => self.len().min(*end),
            Bound::Unbounded => self.len(),
        };
        let start = match range.start_bound() {
            Bound::Included(start) => end.min(*start),
            Bound::Excluded(before) => before.saturating_add(1).min(end),
            Bound::Unbounded => 0,
        };
        Self { buffer: self.buffer, spans: &self.spans[start..end] }
    }

    /// The words in groups of `N`, without any that are left over.
    #[inline]
    pub fn groups<const N: usize>(
        self,
    ) -> impl ExactSizeIterator<Item = [&'a [u8]; N]> + Clone + use<'a, N> {
        self.spans.as_chunks::<N>().0.iter().map(move |group| group.map(|s| s.of(self.buffer)))
    }
}

impl Index<usize> for Args<'_> {
    type Output = [u8];

    #[inline]
    fn index(&self, index: usize) -> &[u8] {
        self.at(index)
    }
}

impl<'a> Iterator for Args<'a> {
    type Item = &'a [u8];

    #[inline]
    fn next(&mut self) -> Option<&'a [u8]> {
        self.spans.split_off_first().map(|span| span.of(self.buffer))
    }

    #[inline]
    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.spans.len(), Some(self.spans.len()))
    }
}

impl DoubleEndedIterator for Args<'_> {
    fn next_back(&mut self) -> Option<Self::Item> {
        self.spans.split_off_last().map(|span| span.of(self.buffer))
    }
}

impl ExactSizeIterator for Args<'_> {}

const INLINE_LEN: usize = 96;

/// A command that outlives its request. A short one takes no block of its own.
#[derive(Debug, Clone, Default)]
pub struct OwnedArgs {
    buffer: SmallVec<[u8; INLINE_LEN]>,
    spans: SmallVec<[Span; 6]>,
}

impl OwnedArgs {
    pub fn args(&self) -> Args<'_> {
        Args::new(&self.buffer, &self.spans)
    }
}

impl From<Args<'_>> for OwnedArgs {
    /// Words that lie close together are copied in one piece, with what stands between them.
    fn from(args: Args) -> Self {
        let cover = |all: Span, one: Span| Span {
            start: all.start.min(one.start),
            end: all.end.max(one.end),
        };
        let all @ Span { start, .. } = args.spans.iter().copied().reduce(cover).unwrap_or_default();
        match all.of(args.buffer) {
            piece if piece.len() > INLINE_LEN => args.collect(),
            piece => {
                let moved = |span: &Span| Span { start: span.start - start, end: span.end - start };
                Self {
                    buffer: SmallVec::from_slice(piece),
                    spans: args.spans.iter().map(moved).collect(),
                }
            }
        }
    }
}

impl<W: AsRef<[u8]>> FromIterator<W> for OwnedArgs {
    fn from_iter<I: IntoIterator<Item = W>>(words: I) -> Self {
        let mut owned = Self::default();
        for word in words {
            let start = owned.buffer.len();
            owned.buffer.extend_from_slice(word.as_ref());
            owned.spans.push(Span::new(start, owned.buffer.len()));
        }
        owned
    }
}
