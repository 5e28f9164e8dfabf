//! The connections that one push is for.

use std::ops::Range;
use std::sync::Arc;

use super::Recipient;

/// Sorted by core and then by id. Messages and older listeners share the list, so a change makes a
/// new one.
#[derive(Debug, Clone, Default)]
pub struct Audience(Arc<[Recipient]>);

impl Audience {
    pub fn of(member: Recipient) -> Self {
        Self([member].into())
    }

    pub fn with(&self, member: Recipient) -> Self {
        let mut more = self.clone();
        more.insert(member);
        more
    }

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
        if let Err(at) = self.search(member) {
            let (before, after) = self.0.split_at(at);
            self.0 = before.iter().chain([&member]).chain(after).copied().collect();
        }
    }

    pub fn remove(&mut self, member: Recipient) {
        if let Ok(at) = self.search(member) {
            self.0 = self.0[..at].iter().chain(&self.0[at + 1..]).copied().collect();
        }
    }

    fn search(&self, member: Recipient) -> Result<usize, usize> {
        self.0.binary_search_by_key(&(member.core, member.id), |one| (one.core, one.id))
    }
}
