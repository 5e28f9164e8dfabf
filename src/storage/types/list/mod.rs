//! Lists: small ones packed inside their entry, large ones as a chain of shared chunks.
//!
//! An inline list is its count and its size as a listpack, four bytes each, and then its elements.

mod chain;
mod chunk;
pub(super) mod codec;
mod element;
mod run;
#[cfg(test)]
mod tests;

use std::ops::ControlFlow::{self, Break, Continue};
use std::ops::Range;

use ref_cast::RefCast;

use self::chain::Chain;
use self::element::Elements;
pub use self::run::Limit as ListLimit;
use self::run::{Amount, Limit, Run};
use super::Value;
use crate::storage::codec::Element;
use crate::storage::table::{Entry, Kind};

const HEADER: usize = 8;
/// Redis lets a listpack outgrow any setting in a few ways. Here it stops at about this size.
const MAX_RUN: usize = 256 * 1024;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum End {
    Head,
    Tail,
}

#[derive(Debug, RefCast)]
#[repr(transparent)]
pub struct List(Entry);

impl Value for List {
    const KIND: Kind = Kind::List;

    fn empty(key: &[u8]) -> Entry {
        Entry::inline(key, Self::KIND, &[0; HEADER])
    }
}

impl List {
    #[inline]
    pub fn len(&self) -> usize {
        self.chain().map_or_else(|| self.0.amount().count, Chain::len)
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Visits the elements in order from one end, after `skipped` of them, until `visit` breaks.
    /// An element is only lent, since its chunk may have been decompressed for the visit.
    #[inline(always)]
    pub fn try_walk<B>(
        &self,
        from: End,
        skipped: usize,
        mut visit: impl FnMut(Element) -> ControlFlow<B>,
    ) -> ControlFlow<B> {
        let Some(last) = self.len().checked_sub(skipped + 1) else { return Continue(()) };
        let index = if from == End::Head { skipped } else { last };
        let chain = self.chain();
        let (mut at, index) = chain.map_or((0, index), |chain| chain.locate(index));
        let (mut run, count) = match chain {
            Some(chain) => (chain.chunks[at].read(), chain.chunks[at].len()),
            None => (self.0.packed().into(), self.0.amount().count),
        };
        let mut unread = match from {
            End::Head => Elements(&run).offset(index, count)..run.len(),
            End::Tail => 0..Elements(&run).offset(index + 1, count),
        };
        loop {
            let mut elements = Elements(&run[unread]);
            match from {
                End::Head => elements.try_for_each(&mut visit)?,
                End::Tail => elements.rev().try_for_each(&mut visit)?,
            }
            at = if from == End::Head { at + 1 } else { at.wrapping_sub(1) };
            let Some(chunk) = chain.and_then(|it| it.chunks.get(at)) else { return Continue(()) };
            run = chunk.read();
            unread = 0..run.len();
        }
    }

    /// Visits the elements at `places`, which are counted from one end.
    #[inline(always)]
    pub fn walk(&self, from: End, places: Range<usize>, mut visit: impl FnMut(Element)) {
        let mut left = places.len();
        if left > 0 {
            _ = self.try_walk(from, places.start, |element| {
                visit(element);
                left -= 1;
                if left == 0 { Break(()) } else { Continue(()) }
            });
        }
    }

    #[inline]
    pub fn for_each(&self, visit: impl FnMut(Element)) {
        self.walk(End::Head, 0..self.len(), visit);
    }

    /// A copy of the element that is `skipped` places from one end.
    #[inline]
    pub fn get(&self, from: End, skipped: usize) -> Option<Vec<u8>> {
        self.try_walk(from, skipped, |element| Break(element.to_vec())).break_value()
    }

    /// The index of the first element that equals `text`.
    pub fn position(&self, text: &[u8]) -> Option<usize> {
        let (wanted, mut index) = (Element::of(text), 0);
        let found = self.try_walk(End::Head, 0, |element| {
            index += 1;
            if element == wanted { Break(index - 1) } else { Continue(()) }
        });
        found.break_value()
    }

    /// Makes the list large if Redis would before it added `texts`. Call it before adding any.
    #[inline]
    pub fn make_room<'a>(&mut self, texts: impl Iterator<Item = &'a [u8]>, limit: Limit) {
        if !self.0.is_inline() {
            return;
        }
        let amount = self.0.amount();
        let planned = texts.fold(amount, |sum, text| sum + Amount { count: 1, size: text.len() });
        if !limit.allows(planned) || planned.size + 2 * (planned.count - amount.count) > MAX_RUN {
            self.0.set_object(Box::new(Chain::new(self.0.packed(), amount, limit)));
        }
    }

    /// Packs the list into its entry if it has become small. Call it after removing elements.
    #[inline]
    pub fn pack_if_small(&mut self, limit: Limit) {
        let sole = self.chain().and_then(Chain::sole_chunk);
        let small =
            sole.filter(|it| limit.allows_twice(it.amount()) && it.packed().len() <= MAX_RUN);
        if let Some(chunk) = small.cloned() {
            self.0.set_inline(&[0; HEADER]);
            self.0.open(0..0, chunk.packed().len(), chunk.amount()).copy_from_slice(chunk.packed());
        }
    }

    #[inline]
    pub fn push<'a>(
        &mut self,
        end: End,
        texts: impl Iterator<Item = &'a [u8]> + Clone,
        limit: Limit,
    ) {
        self.make_room(texts.clone(), limit);
        match self.chain_mut() {
            Some(chain) => texts.for_each(|text| chain.push(end, text)),
            None => texts.for_each(|text| {
                let index = if end == End::Head { 0 } else { self.0.amount().count };
                self.0.insert(index, Element::of(text));
            }),
        }
    }

    /// Adds the elements of a node that is being loaded, in one piece if they fit in one.
    fn extend(&mut self, elements: &mut [Element], limit: Limit) {
        let (mut amount, mut size) = (Amount::default(), 0);
        for element in elements.iter_mut() {
            if let Element::Text(text) = *element {
                *element = Element::of(text);
            }
            (amount, size) = (amount + Amount::of(*element), size + element.packed_size());
        }
        let mut packed = vec![0; size];
        let mut space = &mut packed[..];
        for element in elements {
            element.pack(space.split_off_mut(..element.packed_size()).expect("it was sized"));
        }
        self.extend_packed(&packed, amount, limit);
    }

    fn extend_packed(&mut self, packed: &[u8], amount: Amount, limit: Limit) {
        if amount.count == 0 || !limit.allows(amount) {
            for element in Elements(packed) {
                let mut digits = itoa::Buffer::new();
                self.push(End::Tail, std::iter::once(element.text(&mut digits)), limit);
            }
        } else if self.0.is_inline() && limit.allows(self.0.amount() + amount) {
            let (end, amount) = (self.0.packed().len(), self.0.amount() + amount);
            self.0.open(end..end, packed.len(), amount).copy_from_slice(packed);
        } else {
            if self.0.is_inline() {
                self.0.set_object(Box::new(Chain::new(self.0.packed(), self.0.amount(), limit)));
            }
            self.chain_mut().expect("the list is large").push_packed(packed, amount);
        }
    }

    /// Drops `count` elements, which the list must have, from one end.
    #[inline]
    pub fn cut(&mut self, end: End, count: usize) {
        match self.chain_mut() {
            Some(chain) => chain.cut(end, count),
            None => self.0.cut(end, count),
        }
    }

    /// Puts `text` next to the element at `pivot`, on the side towards `side`.
    pub fn insert_beside(&mut self, pivot: usize, side: End, text: &[u8]) {
        match self.chain_mut() {
            Some(chain) => chain.insert_beside(pivot, side, text),
            None => self.0.insert(pivot + usize::from(side == End::Tail), Element::of(text)),
        }
    }

    pub fn replace(&mut self, index: usize, text: &[u8]) {
        match self.chain_mut() {
            Some(chain) => chain.replace(index, text),
            None => self.0.replace(index, Element::of(text)),
        }
    }

    /// Removes up to `most` elements equal to `text`, those nearest `end`, and says how many.
    pub fn remove_equal(&mut self, text: &[u8], end: End, most: usize) -> usize {
        match self.chain_mut() {
            Some(chain) => chain.remove_equal(Element::of(text), end, most),
            None => self.0.remove_equal(Element::of(text), end, most),
        }
    }

    fn encoding(&self) -> &'static str {
        if self.0.is_inline() { "listpack" } else { "quicklist" }
    }

    #[inline]
    fn chain(&self) -> Option<&Chain> {
        self.0.as_object()
    }

    #[inline]
    fn chain_mut(&mut self) -> Option<&mut Chain> {
        self.0.as_object_mut()
    }
}

/// The entry of an inline list.
impl Run for Entry {
    #[inline]
    fn packed(&self) -> &[u8] {
        &self.bytes()[HEADER..]
    }

    #[inline]
    fn amount(&self) -> Amount {
        let header = self.bytes().first_chunk().expect("an inline list has a header");
        let header = u64::from_le_bytes(*header);
        Amount { count: header as u32 as usize, size: (header >> 32) as usize }
    }

    #[inline]
    fn open(&mut self, range: Range<usize>, len: usize, new_amount: Amount) -> &mut [u8] {
        let header = (new_amount.size as u64) << 32 | new_amount.count as u64;
        self.bytes_mut()[..HEADER].copy_from_slice(&header.to_le_bytes());
        self.splice_zeros(HEADER + range.start..HEADER + range.end, len)
    }
}
