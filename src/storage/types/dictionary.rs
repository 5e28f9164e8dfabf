//! The hash table behind large hashes and sets.

use fastrand::Rng;

use crate::base::bytes::are_equal;
use crate::base::{UnixMillis, hash};
use crate::storage::codec::Cause;
use crate::storage::heap::size_class;
use crate::storage::table::{Entry, Item, Kind, Member, Object, Table, TableUndo, Tie, Undone};

/// Up to this many members are dropped in one go.
pub(super) const QUICK_TO_FREE: usize = 512;
/// How many look-ups [`Dictionary::prefetch`] overlaps.
pub const PREFETCH_WIDTH: usize = 16;

/// Members with distinct keys. A clone shares the table's segments, of up to 1,440 members
/// each, and a write to either side copies only the segment that it changes.
#[derive(Clone, Default)]
pub struct Dictionary {
    table: Table<Member>,
    /// The heap that the members take.
    member_bytes: usize,
    undo: TableUndo<Member>,
}

impl Dictionary {
    /// An entry with no members yet, and room for so many.
    pub(super) fn entry_expecting(key: &[u8], kind: Kind, members: usize) -> Entry {
        Entry::object(key, kind, Box::new(Self::expecting(members)))
    }

    pub(super) fn expecting(members: usize) -> Self {
        Self { table: Table::expecting(members), ..Self::default() }
    }

    #[inline]
    pub fn member(&self, key: &[u8]) -> Option<&Member> {
        Some(self.table.at(self.table.find(hash::of(key), key)?))
    }

    #[inline]
    pub fn get(&self, key: &[u8]) -> Option<&[u8]> {
        self.member(key).map(Member::value)
    }

    #[inline]
    pub fn contains(&self, key: &[u8]) -> bool {
        self.table.find(hash::of(key), key).is_some()
    }

    /// Adds a member or replaces its value, and says whether it is new.
    #[inline]
    pub fn insert(&mut self, key: &[u8], value: &[u8]) -> bool {
        self.insert_until(key, value, None)
    }

    /// As [`insert`](Self::insert), and replaces the deadline too.
    #[inline]
    pub fn insert_until(&mut self, key: &[u8], value: &[u8], deadline: Option<UnixMillis>) -> bool {
        let hash = hash::of(key);
        let Some(position) = self.table.find(hash, key) else {
            self.add(hash, Member::new(key, value, deadline));
            return true;
        };
        let old = self.table.at(position);
        // A write that changes nothing must not copy a shared segment.
        if !are_equal(old.value(), value) || old.deadline() != deadline {
            self.member_bytes -= old.memory_usage();
            self.member_bytes += self.table.update_with(position, &mut self.undo, |member| {
                if member.deadline() == deadline {
                    member.set_value(value);
                } else {
                    *member = Member::new(key, value, deadline);
                }
                member.memory_usage()
            });
        }
        false
    }

    /// Adds a member with no value, whose key no other has.
    #[inline]
    pub(super) fn insert_new(&mut self, key: &[u8]) {
        self.add(hash::of(key), Member::new(key, b"", None));
    }

    #[inline]
    fn add(&mut self, hash: u64, member: Member) {
        self.member_bytes += member.memory_usage();
        self.table.insert_with(hash, member, &mut self.undo);
    }

    /// Changes the deadline of a member, if it exists.
    pub fn set_deadline(&mut self, key: &[u8], deadline: Option<UnixMillis>) {
        if let Some(position) = self.table.find(hash::of(key), key) {
            let member = Member::new(key, self.table.at(position).value(), deadline);
            self.member_bytes += member.memory_usage();
            let replace = |old: &mut Member| std::mem::replace(old, member).memory_usage();
            self.member_bytes -= self.table.update_with(position, &mut self.undo, replace);
        }
    }

    #[inline]
    pub fn remove(&mut self, key: &[u8]) -> Option<Member> {
        let member = self.table.remove_with(self.table.find(hash::of(key), key)?, &mut self.undo);
        self.member_bytes -= member.memory_usage();
        Some(member)
    }

    /// Starts loading what look-ups of the first [`PREFETCH_WIDTH`] of `keys` will read.
    pub fn prefetch<'k>(&self, keys: impl Iterator<Item = &'k [u8]>) {
        let (mut hashes, mut count) = ([0; PREFETCH_WIDTH], 0);
        for (hash, key) in hashes.iter_mut().zip(keys) {
            *hash = hash::of(key);
            self.table.prefetch_bucket(*hash, b"");
            count += 1;
        }
        hashes[..count].iter().for_each(|&hash| self.table.prefetch_entry(hash, b""));
    }

    /// As [`prefetch`](Self::prefetch), for keys that no member is likely to have.
    pub(super) fn prefetch_new<'k>(&self, keys: impl Iterator<Item = &'k [u8]>) {
        keys.take(PREFETCH_WIDTH).for_each(|key| self.table.prefetch_bucket(hash::of(key), b""));
    }

    /// Any member, each with the same chance.
    pub fn random(&self, rng: &mut Rng) -> Option<&Member> {
        Some(self.table.at(self.table.random(rng)?))
    }

    /// Removes up to `count` members, each with the same chance, and shows them to `removed`. If they
    /// are nearly all, their order is the table's.
    pub(super) fn remove_random(
        &mut self,
        count: usize,
        rng: &mut Rng,
        mut removed: impl FnMut(&Member),
    ) {
        let (mut unseen, mut wanted) = (self.len(), count.min(self.len()));
        let mut take = |member: &Member| {
            self.member_bytes -= member.memory_usage();
            removed(member);
        };
        if (unseen - wanted) * 5 <= wanted && !self.undo.is_open() {
            return self.table.remove_where(|member| {
                let goes = rng.usize(..unseen) < wanted;
                (unseen, wanted) = (unseen - 1, wanted - usize::from(goes));
                goes.then(|| take(member)).is_some()
            });
        }
        while wanted > 0
            && let Some(position) = self.table.random(rng)
        {
            take(&self.table.remove_with(position, &mut self.undo));
            wanted -= 1;
        }
    }

    /// As [`Table::remove_expired`].
    pub fn remove_expired(
        &mut self,
        now: UnixMillis,
        budget: &mut usize,
        mut expired: impl FnMut(Member),
    ) -> bool {
        self.table.remove_expired_with(now, budget, &mut self.undo, |member| {
            self.member_bytes -= member.memory_usage();
            expired(member);
        })
    }
}

/// Passes members that are being loaded to `take`: `group`, and then `rest` in groups to prefetch.
pub(super) fn in_groups<T>(
    mut group: Vec<T>,
    mut rest: impl ExactSizeIterator<Item = Result<T, Cause>>,
    mut take: impl FnMut(&[T]) -> Result<(), Cause>,
) -> Result<(), Cause> {
    take(&group)?;
    while rest.len() > 0 {
        group.clear();
        for member in rest.by_ref().take(PREFETCH_WIDTH) {
            group.push(member?);
        }
        take(&group)?;
    }
    Ok(())
}

impl std::ops::Deref for Dictionary {
    type Target = Table<Member>;

    #[inline]
    fn deref(&self) -> &Table<Member> {
        &self.table
    }
}

impl Object for Dictionary {
    fn memory_usage(&self) -> usize {
        size_class(size_of::<Self>()) + self.table.memory_usage() + self.member_bytes
    }

    fn is_slow_to_free(&self) -> bool {
        self.len() > QUICK_TO_FREE
    }

    fn free_some(&mut self, budget: &mut usize) -> bool {
        self.table.free_some(budget)
    }

    fn compact(&mut self, cursor: &mut usize, budget: &mut usize) -> bool {
        self.table.compact(cursor, budget, Member::compact)
    }

    fn open_checkpoint(&mut self, tie: Tie) -> bool {
        self.table.open_checkpoint(tie, &mut self.undo);
        true
    }

    fn tie(&self) -> Option<&Tie> {
        self.undo.tie()
    }

    fn keep_changes(&mut self) {
        self.table.keep_changes(&mut self.undo);
    }

    fn undo_changes(&mut self) {
        self.table.undo_changes(&mut self.undo, |undone| match undone {
            Undone::TakenOut(member) => self.member_bytes -= member.memory_usage(),
            Undone::PutBack(member) => self.member_bytes += member.memory_usage(),
        });
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    type Model = BTreeMap<Vec<u8>, Vec<u8>>;

    fn contents(dictionary: &Dictionary) -> Model {
        dictionary.iter().map(|member| (member.key().to_vec(), member.value().to_vec())).collect()
    }

    fn numbered(numbers: std::ops::Range<u32>) -> Dictionary {
        let mut dictionary = Dictionary::default();
        numbers.for_each(|number| _ = dictionary.insert(&number.to_be_bytes(), b""));
        dictionary
    }

    #[test]
    fn copies_keep_their_contents_while_the_original_grows_and_shrinks() {
        let mut rng = Rng::with_seed(1);
        let (mut dictionary, mut model) = (Dictionary::default(), Model::new());
        for inserts_in_ten in [9, 9, 5, 1, 0, 0, 9] {
            let (mut copy, then) = (dictionary.clone(), model.clone());
            for _ in 0..8000 {
                let key = rng.u16(..6000).to_string().into_bytes();
                if rng.u32(..10) < inserts_in_ten {
                    let value = vec![rng.u8(..); [0, 8, 255, 256][rng.usize(..4)]];
                    assert_eq!(dictionary.insert(&key, &value), model.insert(key, value).is_none());
                } else {
                    assert_eq!(
                        dictionary.remove(&key).map(|old| old.value().to_vec()),
                        model.remove(&key)
                    );
                }
            }
            assert!(contents(&copy) == then);
            while !copy.free_some(&mut 100) {}
            assert!(contents(&dictionary) == model);
            assert_eq!(
                dictionary.member_bytes,
                dictionary.iter().map(Item::memory_usage).sum::<usize>()
            );
        }
    }

    #[test]
    fn each_member_is_as_likely_to_be_left_when_most_are_removed() {
        let (original, mut rng) = (numbered(0..30), Rng::with_seed(1));
        let mut times_left = [0; 30];
        for _ in 0..3000 {
            let (mut copy, mut removed) = (original.clone(), 0);
            copy.remove_random(27, &mut rng, |_| removed += 1);
            assert_eq!(
                (removed, copy.len(), copy.member_bytes),
                (27, 3, original.member_bytes / 10)
            );
            copy.iter().for_each(|member| times_left[usize::from(member.key()[3])] += 1);
        }
        assert!(times_left.iter().all(|times| (240..360).contains(times)), "{times_left:?}");
    }

    #[test]
    fn a_write_copies_one_segment_and_freeing_a_copy_leaves_the_rest() {
        let original = numbered(0..20_000);
        let mut copy = original.clone();
        copy.remove(&7u32.to_be_bytes());
        let address = |member: &Member| member.key().as_ptr();
        let is_copied =
            |member: &&Member| original.member(member.key()).map(address) != Some(address(member));
        let copied = copy.iter().filter(is_copied).count();
        assert!((1..=1440).contains(&copied), "{copied} members were copied");
        assert!(copy.free_some(&mut 1500));
        assert_eq!(original.iter().count(), 20_000);
    }
}
