//! The connections that one push is for.

use std::ops::Range;
use std::sync::Arc;

use super::Recipient;

/// Sorted by core and then by id. A message shares the list instead of copying it.
#[derive(Debug, Clone, Default)]
pub struct Audience(Arc<Vec<Recipient>>);

impl Audience {
    pub fn members(&self) -> &[Recipient] {
        &self.0
    }

    /// Where the members on each core are.
    pub fn by_core(&self) -> impl Iterator<Item = Range<usize>> {
        let mut end = 0;
        std::iter::from_fn(move || {
            let (start, core) = (end, self.0.get(end)?.core);
            end = self.0.partition_point(|member| member.core <= core);
            Some(start..end)
        })
    }

    pub fn contains(&self, member: Recipient) -> bool {
        self.search(member).is_ok()
    }

    pub fn insert(&mut self, member: Recipient) {
        _ = self.search(member).map_err(|at| Arc::make_mut(&mut self.0).insert(at, member));
    }

    pub fn remove(&mut self, member: Recipient) {
        _ = self.search(member).map(|at| Arc::make_mut(&mut self.0).remove(at));
    }

    fn search(&self, member: Recipient) -> Result<usize, usize> {
        self.0.binary_search_by_key(&(member.core, member.id), |one| (one.core, one.id))
    }
}
