use std::sync::Arc;

use fastrand::Rng;

use crate::base::{UnixMillis, hash};
use crate::storage::table::{Entry, KeyTable, Kind, Member, Object};

/// An object of many parts, each of which holds a reference that a test can count.
#[derive(Clone)]
struct Parts(Vec<Arc<()>>);

impl Object for Parts {
    fn memory_usage(&self) -> usize {
        self.0.len() * size_of::<Arc<()>>()
    }

    fn free_some(&mut self, budget: &mut usize) -> bool {
        let count = self.0.len().min(*budget);
        self.0.truncate(self.0.len() - count);
        *budget -= count;
        self.0.is_empty()
    }
}

/// Bytes of a length that is often near a limit of the layout.
fn some_bytes(rng: &mut Rng) -> Vec<u8> {
    let len = [0..3, 0..70, 253..258, 0..1000][rng.usize(..4)].clone();
    (0..rng.usize(len)).map(|_| rng.u8(..)).collect()
}

#[test]
fn each_edit_changes_its_own_field_and_no_other() {
    let token = Arc::new(());
    for (seed, kind) in (0..).zip([0, 1, 15, 16, 31].map(Kind::new)) {
        let rng = &mut Rng::with_seed(seed);
        let (mut key, mut bytes) = (some_bytes(rng), Some(some_bytes(rng)));
        let (mut deadline, mut access, mut form, mut mark) = (None, 0, 0, false);
        let mut entry = Entry::inline(&key, kind, bytes.as_ref().unwrap());
        for _ in 0..3000 {
            match (rng.u32(..12), &mut bytes) {
                (0, _) => {
                    deadline = rng.bool().then(|| UnixMillis(rng.i64(..)));
                    entry = entry.with_deadline(deadline);
                }
                (1, _) => {
                    (access, form, mark) = (rng.u32(..), rng.u8(..=Entry::MAX_FORM), rng.bool());
                    entry.set_access(access);
                    entry.set_form(form);
                    entry.set_mark(mark);
                }
                (2, _) => {
                    key = some_bytes(rng);
                    entry = entry.renamed(&key);
                }
                (3, _) => {
                    (key, access, mark) = (some_bytes(rng), 0, false);
                    entry = entry.duplicate(&key);
                }
                (4, _) => {
                    bytes = None;
                    entry.set_object(Box::new(Parts(vec![token.clone()])));
                }
                (5, _) | (_, None) => entry.set_inline(bytes.insert(some_bytes(rng))),
                (choice, Some(bytes)) => {
                    let start = rng.usize(..=bytes.len());
                    let (range, new) = (start..rng.usize(start..=bytes.len()), some_bytes(rng));
                    if choice == 6 {
                        entry.splice_zeros(range.clone(), new.len()).copy_from_slice(&new);
                    } else {
                        entry.splice(range.clone(), &new);
                    }
                    bytes.splice(range, new);
                }
            }
            assert_eq!((entry.key(), entry.kind(), entry.deadline()), (&key[..], kind, deadline));
            assert_eq!((entry.access(), entry.form()), (access & 0xff_ffff, form));
            assert_eq!(entry.mark(), mark);
            assert_eq!(entry.is_inline().then(|| entry.bytes()), bytes.as_deref());
            assert_eq!(entry.as_object::<Parts>().is_some(), bytes.is_none());
            assert_eq!(Arc::strong_count(&token), 1 + usize::from(bytes.is_none()));
        }
    }
    assert_eq!(Arc::strong_count(&token), 1);
}

#[test]
fn each_of_32_kinds_costs_a_word_and_another_for_a_deadline() {
    for kind in (0..32).map(Kind::new) {
        let entry = Entry::inline(&[1; 16], kind, &[2; 32]);
        assert_eq!((entry.kind(), entry.form(), entry.memory_usage()), (kind, 0, 56));
        assert_eq!(entry.with_deadline(Some(UnixMillis(1))).memory_usage(), 64);
    }
}

#[test]
fn an_edit_within_the_size_class_stays_in_place() {
    let mut entry = Entry::inline(b"key", Kind::Hash, &[1; 70_000]);
    let address = entry.key().as_ptr();
    entry.splice(10..20, &[2; 5000]);
    assert_eq!((entry.key().as_ptr(), entry.bytes().len()), (address, 74_990));
}

#[test]
fn a_key_may_be_longer_than_any_inline_value() {
    let key = vec![7; Entry::MAX_INLINE * 2];
    let entry = Entry::inline(&key, Kind::String, b"value").with_deadline(Some(UnixMillis(1)));
    assert!(entry.key() == key && entry.bytes() == b"value");
}

#[test]
fn a_flushed_table_frees_a_large_object_in_slices() {
    let token = Arc::new(());
    let mut table = KeyTable::default();
    let parts = Box::new(Parts(vec![token.clone(); 250]));
    table.insert(hash::of(b"key"), Entry::object(b"key", Kind::List, parts));
    for (done, left) in [(false, 150), (false, 50), (true, 0)] {
        assert_eq!((table.free_some(&mut 100), Arc::strong_count(&token) - 1), (done, left));
    }
}

#[test]
fn a_member_keeps_its_key_and_value_at_any_length() {
    let rng = &mut Rng::with_seed(1);
    for _ in 0..1000 {
        let (key, first, second) = (some_bytes(rng), some_bytes(rng), some_bytes(rng));
        let mut member = Member::new(&key, &first, None);
        let copy = member.clone();
        member.set_value(&second);
        assert_eq!((copy.key(), copy.value()), (&key[..], &first[..]));
        assert_eq!((member.key(), member.value()), (&key[..], &second[..]));
    }
}
