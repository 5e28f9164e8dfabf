//! What a checkpoint, a few small writes and keeping them allocate, beyond the writes alone.
#![expect(unsafe_code, reason = "an allocator that counts")]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use slotwise::base::UnixMillis;
use slotwise::protocol::resp::OwnedArgs;
use slotwise::storage::table::Entry;
use slotwise::storage::types::bloom::{Bloom, Filter, Settings};
use slotwise::storage::types::hyperloglog::HyperLogLog;
use slotwise::storage::types::stream::*;
use slotwise::storage::types::*;

use crate::edits::{PACKED, SETS};

const TRIALS: usize = 1000;

thread_local! {
    static ALLOCATED: Cell<usize> = const { Cell::new(0) };
    static FREED: Cell<usize> = const { Cell::new(0) };
}

struct Counting;

// SAFETY: the system's allocator does the work.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATED.set(ALLOCATED.get() + layout.size());
        // SAFETY: the caller's promise is passed on.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        FREED.set(FREED.get() + layout.size());
        // SAFETY: as in `alloc`.
        unsafe { System.dealloc(block, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

fn name(number: usize) -> Vec<u8> {
    format!("job:{number}").into()
}

/// `add` makes the element with a number, and `take` deals with the oldest, as a worker would.
fn assert_cheap(
    empty: impl Fn(usize) -> Entry,
    add: impl Fn(&mut Entry, usize),
    take: impl Fn(&mut Entry, usize),
    most: usize,
) {
    let largest = std::env::var("SLOTWISE_ELEMENTS").map_or(50_000, |text| text.parse().unwrap());
    for len in [1000, largest] {
        let mut entry = empty(len);
        (0..len).for_each(|number| add(&mut entry, number));
        let mut allocated = [0; 2];
        for number in 0..2 * TRIALS {
            let before = ALLOCATED.get();
            let checkpoint = (number % 2 == 1).then(|| Checkpoint::take(&mut entry));
            add(&mut entry, len + number);
            take(&mut entry, number);
            if let Some(checkpoint) = checkpoint {
                Checkpoint::keep_changes(&mut entry);
                drop(checkpoint.release());
            }
            allocated[number % 2] += ALLOCATED.get() - before;
        }
        let [plain, tried] = allocated.map(|bytes| bytes / TRIALS);
        println!("{len} elements: {plain} bytes without a checkpoint, {tried} with one");
        // A queue of chunks that doubles does so in one of the two halves.
        let spine = 2 * len / TRIALS;
        assert!(tried <= plain + spine + most, "{tried} bytes against {plain}, at {len} elements");
    }
}

fn push(entry: &mut Entry, number: usize) {
    List::view_mut(entry).push(
        End::Head,
        std::iter::once(&name(number)[..]),
        ListLimit::uncompressed(-2),
    );
}

#[test]
fn a_list_is_not_copied() {
    let pop = |entry: &mut Entry, _| List::view_mut(entry).cut(End::Tail, 1);
    assert_cheap(|_| List::empty(b"key"), push, pop, 600);
}

#[test]
fn removing_from_a_list_by_value_copies_one_chunk() {
    let remove = |entry: &mut Entry, number: usize| {
        assert_eq!(List::view_mut(entry).remove_equal(&name(number ^ 3), End::Tail, 1), 1);
    };
    assert_cheap(|_| List::empty(b"key"), push, remove, 12_000);
}

#[test]
fn a_hash_is_not_copied() {
    let set = |entry: &mut Entry, number: usize| {
        let deadline = Some(UnixMillis(number as i64));
        Hash::view_mut(entry).set(Field { name: &name(number), value: b"1", deadline }, PACKED);
    };
    let remove = |entry: &mut Entry, number| assert!(Hash::view_mut(entry).remove(&name(number)));
    assert_cheap(|_| Hash::empty(b"key"), set, remove, 1000);
}

#[test]
fn a_set_is_not_copied() {
    let add = |entry: &mut Entry, number| _ = Set::view_mut(entry).insert(&name(number), SETS);
    let remove = |entry: &mut Entry, number| assert!(Set::view_mut(entry).remove(&name(number)));
    assert_cheap(|_| Set::empty(b"key"), add, remove, 1000);
}

#[test]
fn a_sorted_set_is_not_copied() {
    let add = |entry: &mut Entry, number: usize| {
        SortedSet::view_mut(entry).update(&name(number), PACKED, |_| Some(number as f64));
    };
    let pop = |entry: &mut Entry, _| SortedSet::view_mut(entry).remove_ranks(0..1);
    assert_cheap(|_| SortedSet::empty(b"key"), add, pop, 1000);
}

#[test]
fn a_stream_and_its_pending_entries_are_not_copied() {
    let id = |number: usize| Id { ms: number as u64 + 1, seq: 0 };
    let empty = |_| {
        let mut entry = Stream::empty(b"key");
        Stream::view_mut(&mut entry).add_group(Name::from(*b"g"), Group::default());
        entry
    };
    let deliver = |entry: &mut Entry, number| {
        let stream = Stream::view_mut(entry);
        let pairs: OwnedArgs = [&b"job"[..], &name(number)].into_iter().collect();
        stream.push(id(number), pairs.args(), NodeLimits { entries: 100, bytes: 4096 });
        let (_, mut group) = stream.group_mut(b"g").unwrap();
        let (consumer, _) = group.touch_consumer(b"ann", UnixMillis(1));
        group.assign(id(number), Some(&consumer), UnixMillis(1), 1);
    };
    let finish = |entry: &mut Entry, number| {
        let stream = Stream::view_mut(entry);
        assert!(stream.group_mut(b"g").unwrap().1.acknowledge(id(number)));
        let trim = Trim { threshold: Threshold::MinId(id(number)), approximate: true, limit: 999 };
        stream.trim(trim, References::Keep, &mut Removals::default());
    };
    assert_cheap(empty, deliver, finish, 2000);
}

#[test]
fn a_string_is_not_copied() {
    let append = |entry: &mut Entry, _| Str::view_mut(entry).append(b"ten bytes.");
    let patch = |entry: &mut Entry, number| Str::view_mut(entry).edit(number..number + 1)[0] ^= 1;
    // Growing by a size class moves the string, so it starts with room to spare.
    let roomy = |len: usize| Str::entry(b"key", &vec![0; len], None);
    let patches = |entry: &mut Entry, number| patch(entry, number % 1000);
    assert_cheap(|len| roomy(10 * len), patches, patch, 600);
    let mut entry = roomy(1 << 20);
    append(&mut entry, 0);
    let (before, checkpoint) = (ALLOCATED.get(), Checkpoint::take(&mut entry));
    append(&mut entry, 0);
    drop(entry);
    assert_eq!(Str::view(&checkpoint.restore()).len(), (1 << 20) + 10);
    assert!(ALLOCATED.get() - before < 600);
}

#[test]
fn a_dense_sketch_is_not_copied() {
    fn sketch(entry: &mut Entry) -> &mut HyperLogLog {
        HyperLogLog::of_mut(Str::view_mut(entry)).unwrap()
    }
    let add = |entry: &mut Entry, number| _ = sketch(entry).add(&name(number), 0).unwrap();
    assert_cheap(|_| HyperLogLog::entry(b"key"), add, |_, _| {}, 600);
}

#[test]
fn a_bloom_filter_is_not_copied() {
    let empty = |len: usize| {
        let capacity = (len + 2 * TRIALS) as u64;
        let settings = Settings { error_rate: 0.01, capacity, expansion: 2, scales: true };
        Filter::new(settings).unwrap().into_entry(b"key")
    };
    let add = |entry: &mut Entry, number| {
        Bloom::view_mut(entry).filter_mut().insert(&name(number)).unwrap();
    };
    assert_cheap(empty, add, |_, _| {}, 1000);
}

#[test]
fn notes_do_not_outgrow_their_value_for_long() {
    let (mut entry, value) = (Hash::empty(b"key"), &mut [0; 10_000]);
    Hash::view_mut(&mut entry).set(Field { name: b"f", value, deadline: None }, PACKED);
    let held = || ALLOCATED.get().wrapping_sub(FREED.get());
    let (before, checkpoint) = (held(), Checkpoint::take(&mut entry));
    for number in 1..=2000_u16 {
        Checkpoint::bound_notes(&mut entry);
        value[..2].copy_from_slice(&number.to_le_bytes());
        Hash::view_mut(&mut entry).set(Field { name: b"f", value, deadline: None }, PACKED);
    }
    assert!(held().wrapping_sub(before) < 2 << 20);
    drop(entry);
    assert!(Hash::view(&checkpoint.restore()).field(b"f").unwrap().value == [0; 10_000]);
}

#[test]
fn a_large_value_that_was_deleted_is_left_to_be_freed_in_steps() {
    let mut entry = Set::empty(b"key");
    (0..5000).for_each(|number| _ = Set::view_mut(&mut entry).insert(&name(number), SETS));
    let (before, checkpoint) = (FREED.get(), Checkpoint::take(&mut entry));
    assert!(!entry.is_slow_to_free());
    drop(entry);
    let remains = checkpoint.release();
    assert!(remains.is_slow_to_free() && FREED.get() - before < 600);
}
