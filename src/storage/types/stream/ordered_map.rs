//! A sorted map in shared pages, for keys that mostly arrive in order and leave in order.

use std::borrow::Borrow;
use std::cmp::Ordering::{Equal, Greater, Less};
use std::collections::VecDeque;

use triomphe::Arc;

const PAGE_LEN: usize = 64;
/// The pointer to a page, its count of references and its vector.
const PAGE_OVERHEAD: usize = 40;

/// A page, and where a key is or would be in it.
type Place = (usize, Result<usize, usize>);

/// A copy has the same capacity, so that the map's count of it holds.
struct Page<K, V>(Vec<(K, V)>);

impl<K: Clone, V: Clone> Clone for Page<K, V> {
    fn clone(&self) -> Self {
        let mut pairs = Vec::with_capacity(self.0.capacity());
        pairs.extend_from_slice(&self.0);
        Self(pairs)
    }
}

/// Invariant: no page is empty.
#[derive(Clone)]
pub struct OrderedMap<K, V> {
    pages: VecDeque<Arc<Page<K, V>>>,
    len: usize,
    /// That of all the pages.
    capacity: usize,
    /// Hints: the page and the place of the last key that was changed or removed, and that was added.
    recent: (u32, u32),
    added: (u32, u32),
}

impl<K, V> Default for OrderedMap<K, V> {
    fn default() -> Self {
        Self { pages: VecDeque::new(), len: 0, capacity: 0, recent: (u32::MAX, 0), added: (0, 0) }
    }
}

impl<K: Ord + Clone, V: Clone> OrderedMap<K, V> {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &(K, V)> {
        self.pages.iter().flat_map(|page| &page.0)
    }

    /// The pairs whose keys are not below `key`.
    pub fn iter_from(&self, key: K) -> impl Iterator<Item = &(K, V)> {
        let (page, Ok(at) | Err(at)) = self.search(&key);
        self.pages.range(page..).flat_map(|page| &page.0).skip(at)
    }

    /// The first pair after those whose keys are `before`.
    pub(super) fn first_not(&self, before: impl Fn(&K) -> bool) -> Option<&(K, V)> {
        let index = self.pages.partition_point(|page| before(&page.0[page.0.len() - 1].0));
        let Page(page) = &**self.pages.get(index)?;
        page.get(page.partition_point(|(key, _)| before(key)))
    }

    pub fn get<Q: Ord + ?Sized>(&self, key: &Q) -> Option<&V>
    where
        K: Borrow<Q>,
    {
        let (page, at) = self.search(key);
        at.ok().map(|at| &self.pages[page].0[at].1)
    }

    pub fn get_mut<Q: Ord + ?Sized>(&mut self, key: &Q) -> Option<&mut V>
    where
        K: Borrow<Q>,
    {
        self.pair_mut(key).map(|(_, value)| value)
    }

    /// With the key as it is stored.
    pub(super) fn pair_mut<Q: Ord + ?Sized>(&mut self, key: &Q) -> Option<(&K, &mut V)>
    where
        K: Borrow<Q>,
    {
        let (page, Ok(at)) = self.search(key) else { return None };
        self.recent = (page as u32, at as u32);
        let (key, value) = &mut Arc::make_mut(&mut self.pages[page]).0[at];
        Some((key, value))
    }

    pub(super) fn iter_mut(&mut self) -> impl Iterator<Item = (&K, &mut V)> {
        let pairs = self.pages.iter_mut().flat_map(|page| &mut Arc::make_mut(page).0);
        pairs.map(|(key, value)| (&*key, value))
    }

    /// Returns the value that it replaces.
    pub fn insert(&mut self, key: K, value: V) -> Option<V> {
        let (index, at) = self.search_after_added(&key).unwrap_or_else(|| self.search(&key));
        let is_last = index + 1 >= self.pages.len();
        let (index, at) = match (self.pages.get(index).map(|page| page.0.len()), at) {
            (_, Ok(at)) => {
                self.recent = (index as u32, at as u32);
                return Some(self.edit(index, |page| std::mem::replace(&mut page[at].1, value)));
            }
            (Some(..PAGE_LEN), Err(at)) => (index, at),
            (Some(_), Err(at)) if at < PAGE_LEN || !is_last => {
                let upper = self.edit(index, |page| page.split_off(PAGE_LEN / 2));
                self.add_page(index + 1, upper);
                at.checked_sub(PAGE_LEN / 2).map_or((index, at), |at| (index + 1, at))
            }
            _ => {
                self.add_page(self.pages.len(), Vec::with_capacity(1));
                (self.pages.len() - 1, 0)
            }
        };
        self.edit(index, |page| page.insert(at, (key, value)));
        (self.len, self.added) = (self.len + 1, (index as u32, at as u32));
        None
    }

    pub fn remove<Q: Ord + ?Sized>(&mut self, key: &Q) -> Option<V>
    where
        K: Borrow<Q>,
    {
        let (index, Ok(at)) = self.search(key) else { return None };
        let (_, value) = self.edit(index, |page| {
            let pair = page.remove(at);
            if page.len() * 8 <= page.capacity() {
                page.shrink_to(2 * page.len());
            }
            pair
        });
        if self.pages[index].0.is_empty() {
            self.capacity -= self.pages.remove(index).map_or(0, |page| page.0.capacity());
        }
        (self.len, self.recent) = (self.len - 1, (index as u32, at as u32));
        Some(value)
    }

    #[inline]
    fn edit<R>(&mut self, index: usize, change: impl FnOnce(&mut Vec<(K, V)>) -> R) -> R {
        let Page(page) = Arc::make_mut(&mut self.pages[index]);
        self.capacity -= page.capacity();
        let result = change(page);
        self.capacity += page.capacity();
        result
    }

    fn add_page(&mut self, index: usize, pairs: Vec<(K, V)>) {
        self.capacity += pairs.capacity();
        self.pages.insert(index, Arc::new(Page(pairs)));
    }

    /// Without what the pairs own elsewhere. It costs no walk.
    pub(super) fn memory_usage(&self) -> usize {
        PAGE_OVERHEAD * self.pages.len() + self.capacity * size_of::<(K, V)>()
    }

    /// `more` gives the bytes that a pair owns elsewhere.
    pub(super) fn memory_usage_with(&self, more: impl Fn(&(K, V)) -> usize) -> usize {
        self.memory_usage() + self.iter().map(more).sum::<usize>()
    }

    /// Frees pages, once `inner` has finished with their values. True when none is left.
    pub(super) fn free_some(
        &mut self,
        budget: &mut usize,
        inner: impl Fn(&mut V, &mut usize) -> bool,
    ) -> bool {
        while *budget > 0
            && let Some(page) = self.pages.back_mut()
            && Arc::get_mut(page)
                .is_none_or(|page| page.0.iter_mut().all(|it| inner(&mut it.1, budget)))
        {
            self.capacity -= page.0.capacity();
            self.pages.pop_back();
            *budget = budget.saturating_sub(1);
        }
        self.pages.is_empty()
    }

    #[inline]
    fn search<Q: Ord + ?Sized>(&self, key: &Q) -> Place
    where
        K: Borrow<Q>,
    {
        if let Some(place) = self.search_near_recent(key) {
            return place;
        }
        let is_reached = |page: &Arc<Page<K, V>>| page.0[0].0.borrow() <= key;
        // Keys mostly come at the back and go at the front.
        let index = match self.pages.len() {
            ..=1 => 0,
            len if is_reached(&self.pages[len - 1]) => len - 1,
            _ if !is_reached(&self.pages[1]) => 0,
            _ => self.pages.partition_point(is_reached) - 1,
        };
        let page = self.pages.get(index).map_or(&[][..], |page| &page.0);
        (index, page.binary_search_by(|(other, _)| other.borrow().cmp(key)))
    }

    #[inline]
    fn search_after_added(&self, key: &K) -> Option<Place> {
        let (index, at) = (self.added.0 as usize, self.added.1 as usize);
        let Page(page) = &**self.pages.get(index)?;
        let next = || page.get(at + 1).or_else(|| self.pages.get(index + 1)?.0.first());
        let fits = page.get(at)?.0 < *key && next().is_none_or(|(next, _)| key < next);
        fits.then_some((index, Err(at + 1)))
    }

    /// A command mostly names a run of neighbours, which belong to one consumer.
    #[inline]
    fn search_near_recent<Q: Ord + ?Sized>(&self, key: &Q) -> Option<Place>
    where
        K: Borrow<Q>,
    {
        let (index, at) = (self.recent.0 as usize, self.recent.1 as usize);
        let Page(page) = &**self.pages.get(index)?;
        let compare = |at: usize| Some(page.get(at)?.0.borrow().cmp(key));
        match compare(at)? {
            Equal => Some((index, Ok(at))),
            Less => (compare(at + 1)? == Equal).then_some((index, Ok(at + 1))),
            Greater => None,
        }
    }
}
