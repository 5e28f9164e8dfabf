use std::collections::VecDeque;
use std::iter::{once, repeat};

use super::*;
use crate::storage::codec::tags::Dialect;
use crate::storage::model::*;
use crate::storage::types::prelude::*;
use crate::storage::types::{PackedLimits, SetLimits};

type Model = VecDeque<Vec<u8>>;

/// An operation, the end that it works from, an index, a count, and an element.
type Edit = (u8, End, Index, Index, Vec<u8>);

fn edits(operations: Range<u8>, most: usize) -> impl Strategy<Value = Vec<Edit>> {
    let text = prop_oneof![
        1 => filler(select(&[127, 128, 4095, 4096, 8191, 8192, 9000])),
        9 => digits(),
        10 => (-1..3_i8).prop_map(|number| number.to_string().into()),
        20 => filler(0..200_usize),
    ];
    let index = any::<Index>;
    many((operations, select(&[End::Head, End::Tail]), index(), index(), text), ..most)
}

#[track_caller]
fn check(list: &List, model: &Model, depth: usize) {
    assert_eq!(list.len(), model.len());
    let mut forward = model.iter().map(|text| Element::of(text));
    let mut backward = forward.clone().rev();
    list.for_each(|element| assert_eq!(Some(element), forward.next()));
    list.walk(End::Tail, 0..usize::MAX, |element| assert_eq!(Some(element), backward.next()));
    assert_eq!((forward.next(), backward.next()), (None, None));
    let Some(chain) = list.chain() else {
        return assert_eq!(list.0.amount(), Amount::of_all(list.0.packed()));
    };
    for (at, chunk) in chain.chunks.iter().enumerate() {
        assert!(chunk.len() > 0 && chunk.amount() == Amount::of_all(&chunk.read()));
        let is_inner = depth > 0 && at >= depth && at + depth < chain.chunks.len();
        assert!(if is_inner { !chunk.may_compress() } else { !chunk.is_compressed() });
        assert!(at == 0 || chain.chunks[at - 1].end_position() == chunk.position);
    }
}

fn edit(list: &mut List, model: &mut Model, limit: Limit, most_cut: usize, edit: Edit) {
    let (operation, end, index, count, text) = edit;
    let index = index.index(model.len().max(1));
    list.make_room(once(&text[..]), limit);
    match if model.is_empty() { 0 } else { operation } {
        0..3 => {
            list.push(end, once(&text[..]), limit);
            model.insert(if end == End::Head { 0 } else { model.len() }, text);
        }
        3 => {
            list.insert_beside(index, end, &text);
            model.insert(index + usize::from(end == End::Tail), text);
        }
        4 => {
            list.replace(index, &text);
            model[index] = text;
        }
        5 => {
            let (text, most) = (model[index].clone(), 1 + count.index(3));
            let mut found: Vec<_> = (0..model.len()).filter(|at| model[*at] == text).collect();
            found.sort_by_key(|at| if end == End::Head { *at } else { !*at });
            found.truncate(most);
            assert_eq!(list.remove_equal(&text, end, most), found.len());
            found.sort();
            found.iter().rev().for_each(|at| _ = model.remove(*at));
        }
        _ => {
            let count = count.index(1 + model.len().min(most_cut));
            list.cut(end, count);
            model.drain(if end == End::Head { 0..count } else { model.len() - count..model.len() });
        }
    }
    list.pack_if_small(limit);
    assert_eq!(list.get(End::Head, index).as_ref(), model.get(index));
    assert_eq!(list.get(End::Tail, index).as_ref(), model.iter().nth_back(index));
}

fn compressed_chunks(list: &List) -> usize {
    list.chain().map_or(0, |chain| chain.chunks.iter().filter(|it| it.is_compressed()).count())
}

fn edit_beside_a_deque(fills: &[i32], compress_depth: u32) {
    for &fill in fills {
        let (limit, depth) = (Limit { fill, compress_depth }, compress_depth as usize);
        let (mut conversions, mut compressed) = (0, 0);
        for_all(4, (edits(0..7, 1000), edits(2..9, 600)), |(growing, shrinking)| {
            let (mut entry, mut model) = (List::empty(b"key"), Model::new());
            let steps = repeat(2).zip(growing).chain(repeat(9).zip(shrinking));
            for (step, (most_cut, next)) in steps.enumerate() {
                let copy = (step % 8 == 0).then(|| (entry.duplicate(b"copy"), model.clone()));
                let list = List::view_mut(&mut entry);
                let encoding = list.encoding();
                edit(list, &mut model, limit, most_cut, next);
                conversions += usize::from(list.encoding() != encoding);
                compressed += compressed_chunks(list);
                check(list, &model, depth);
                copy.inspect(|(copy, then)| check(List::view(copy), then, depth));
            }
        });
        assert!(conversions >= 4, "{conversions} conversions at {fill}");
        assert_eq!(compressed > 0, depth > 0, "at {fill}");
    }
}

#[test]
fn edits_match_a_deque_and_leave_copies_alone() {
    edit_beside_a_deque(&[-2, -1, 2, 5, 16], 0);
}

#[test]
fn edits_match_a_deque_with_one_plain_chunk_at_each_end() {
    edit_beside_a_deque(&[-1, 2, 16], 1);
}

#[test]
fn edits_match_a_deque_with_two_plain_chunks_at_each_end() {
    edit_beside_a_deque(&[-1, 1, 5], 2);
}

#[test]
fn a_saved_list_loads_whatever_its_chunks_are() {
    let StoredAs::Native { save, load, .. } = codec::DESCRIPTOR.stored_as else { unreachable!() };
    let short = select(&["a short text", "another"]).prop_map(Vec::from);
    let text = prop_oneof![1 => filler(select(&[64, 8185, 9000])), 2 => digits(), 60 => short];
    let settings = (select(&[-5, -2, -1, 3]), 0..2_u32, any::<bool>());
    for_all(40, (settings, many(text, 1..2000)), |((fill, compress_depth, compression), texts)| {
        let (mut entry, list) = (List::empty(b"key"), Limit { fill, compress_depth });
        List::view_mut(&mut entry).push(End::Tail, texts.iter().map(|text| &text[..]), list);
        let (mut bytes, tag) = (Vec::new(), tag::LIST_LISTPACKS);
        save(&entry, &mut Output::new(&mut bytes, compression), tag);
        let (hash, retention) = (PackedLimits { entries: 0, string_len: 0 }, Default::default());
        let set = SetLimits { integers: 0, packed: hash };
        let limits = ValueLimits { list, hash, set, sorted_set: hash, retention };
        let key = StoredKey { name: b"key", deadline: None, tag, dialect: Dialect::Redis(10) };
        let mut input = Input(&bytes);
        let loaded = load(key, &mut input, &limits).unwrap().unwrap();
        assert!(input.0.is_empty());
        check(List::view(&loaded), &texts.into(), compress_depth as usize);
    });
}

#[test]
fn a_chunk_that_does_not_compress_is_tried_again_once_much_of_it_is_new() {
    let (mut entry, mut rng) = (List::empty(b"key"), fastrand::Rng::with_seed(1));
    let (list, limit) = (List::view_mut(&mut entry), Limit { fill: 16, compress_depth: 1 });
    for _ in 0..48 {
        list.push(End::Tail, once(&[(); 400].map(|()| rng.u8(..))[..]), limit);
    }
    let mut compressed = Vec::new();
    for index in 16..22 {
        list.replace(index, &[b'a'; 400]);
        compressed.push(compressed_chunks(list));
    }
    assert_eq!(compressed, [0, 0, 0, 1, 1, 1]);
}

#[test]
fn a_long_list_wastes_little_and_is_freed_in_slices() {
    let mut entry = List::empty(b"key");
    for end in [End::Head, End::Tail] {
        let texts = std::iter::repeat_n(&b"job:0123456789"[..], 50_000);
        List::view_mut(&mut entry).push(end, texts, Limit::uncompressed(-2));
    }
    assert!(entry.memory_usage() < 100_000 * 33 / 2, "{} bytes", entry.memory_usage());
    assert!(entry.is_slow_to_free() && !entry.free_some(&mut 100) && entry.free_some(&mut 100));
}
