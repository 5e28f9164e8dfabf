//! A sorted map in shared pages, for keys that mostly arrive in order and leave in order.

use std::borrow::Borrow;
use std::collections::VecDeque;

use triomphe::Arc;

const PAGE_LEN: usize = 64;

/// Invariant: no page is empty.
#[derive(Clone)]
pub struct OrderedMap<K, V> {
    pages: VecDeque<Arc<Vec<(K, V)>>>,
    len: usize,
}

impl<K, V> Default for OrderedMap<K, V> {
    fn default() -> Self {
        Self { pages: VecDeque::new(), len: 0 }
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
        self.pages.iter().flat_map(|page| page.iter())
    }

    /// The pairs whose keys are not below `key`.
    pub fn iter_from(&self, key: K) -> impl Iterator<Item = &(K, V)> {
        let (page, Ok(at) | Err(at)) = self.search(&key);
        self.pages.range(page..).flat_map(|page| page.iter()).skip(at)
    }

    pub fn get<Q: Ord + ?Sized>(&self, key: &Q) -> Option<&V>
    where
        K: Borrow<Q>,
    {
        let (page, at) = self.search(key);
        at.ok().map(|at| &self.pages[page][at].1)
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
        let (key, value) = &mut Arc::make_mut(&mut self.pages[page])[at];
        Some((key, value))
    }

    pub(super) fn iter_mut(&mut self) -> impl Iterator<Item = (&K, &mut V)> {
        self.pages.iter_mut().flat_map(Arc::make_mut).map(|(key, value)| (&*key, value))
    }

    /// Returns the value that it replaces.
    pub fn insert(&mut self, key: K, value: V) -> Option<V> {
        let (index, at) = self.search(&key);
        let is_last = index + 1 >= self.pages.len();
        match (self.pages.get_mut(index).map(Arc::make_mut), at) {
            (Some(page), Ok(at)) => return Some(std::mem::replace(&mut page[at].1, value)),
            (Some(page), Err(at)) if page.len() < PAGE_LEN => page.insert(at, (key, value)),
            (Some(page), Err(at)) if at < PAGE_LEN || !is_last => {
                let mut upper = page.split_off(PAGE_LEN / 2);
                match at.checked_sub(PAGE_LEN / 2) {
                    Some(at) => upper.insert(at, (key, value)),
                    None => page.insert(at, (key, value)),
                }
                self.pages.insert(index + 1, Arc::new(upper));
            }
            _ => self.pages.push_back(Arc::new(vec![(key, value)])),
        }
        self.len += 1;
        None
    }

    pub fn remove<Q: Ord + ?Sized>(&mut self, key: &Q) -> Option<V>
    where
        K: Borrow<Q>,
    {
        let (index, Ok(at)) = self.search(key) else { return None };
        let page = Arc::make_mut(&mut self.pages[index]);
        let (_, value) = page.remove(at);
        if page.is_empty() {
            self.pages.remove(index);
        } else if page.len() * 8 <= page.capacity() {
            page.shrink_to(2 * page.len());
        }
        self.len -= 1;
        Some(value)
    }

    /// `more` gives the bytes that a pair owns elsewhere.
    pub(super) fn memory_usage(&self, more: impl Fn(&(K, V)) -> usize) -> usize {
        let pages = self.pages.iter().map(|page| 32 + page.capacity() * size_of::<(K, V)>());
        8 * self.pages.capacity() + pages.sum::<usize>() + self.iter().map(more).sum::<usize>()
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
                .is_none_or(|page| page.iter_mut().all(|it| inner(&mut it.1, budget)))
        {
            self.pages.pop_back();
            *budget = budget.saturating_sub(1);
        }
        self.pages.is_empty()
    }

    /// The page where `key` belongs, and its place there.
    fn search<Q: Ord + ?Sized>(&self, key: &Q) -> (usize, Result<usize, usize>)
    where
        K: Borrow<Q>,
    {
        let is_reached = |page: &Arc<Vec<(K, V)>>| page[0].0.borrow() <= key;
        // Keys mostly come at the back and go at the front.
        let index = match self.pages.len() {
            ..=1 => 0,
            len if is_reached(&self.pages[len - 1]) => len - 1,
            _ if !is_reached(&self.pages[1]) => 0,
            _ => self.pages.partition_point(is_reached) - 1,
        };
        let page = self.pages.get(index).map_or(&[][..], |page| page);
        (index, page.binary_search_by(|(other, _)| other.borrow().cmp(key)))
    }
}
