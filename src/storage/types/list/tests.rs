use std::collections::VecDeque;
use std::iter::{once, repeat};

use super::*;
use crate::storage::model::*;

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
fn check(list: &List, model: &Model) {
    assert_eq!(list.len(), model.len());
    assert!(list.iter().eq(model.iter().map(|text| Element::of(text))));
    assert!(list.iter().rev().eq(model.iter().rev().map(|text| Element::of(text))));
    let Some(chain) = list.chain() else {
        return assert_eq!(list.0.amount(), Amount::of_all(list.0.packed()));
    };
    for (at, chunk) in chain.chunks.iter().enumerate() {
        assert!(chunk.len() > 0 && chunk.amount() == Amount::of_all(chunk.packed()));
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
    assert_eq!(list.iter_from(index).next().map(Element::to_vec).as_ref(), model.get(index));
}

#[test]
fn edits_match_a_deque_and_leave_copies_alone() {
    for setting in [-2, -1, 2, 5, 16] {
        let mut conversions = 0;
        for_all(4, (edits(0..7, 1000), edits(2..9, 600)), |(growing, shrinking)| {
            let (mut entry, mut model) = (List::empty(b"key"), Model::new());
            let steps = repeat(2).zip(growing).chain(repeat(9).zip(shrinking));
            for (step, (most_cut, next)) in steps.enumerate() {
                let copy = (step % 8 == 0).then(|| (entry.duplicate(b"copy"), model.clone()));
                let list = List::view_mut(&mut entry);
                let encoding = list.encoding();
                edit(list, &mut model, Limit(setting), most_cut, next);
                conversions += usize::from(list.encoding() != encoding);
                check(list, &model);
                copy.inspect(|(copy, then)| check(List::view(copy), then));
            }
        });
        assert!(conversions >= 4, "{conversions} conversions at {setting}");
    }
}

#[test]
fn a_long_list_wastes_little_and_is_freed_in_slices() {
    let mut entry = List::empty(b"key");
    for end in [End::Head, End::Tail] {
        let texts = std::iter::repeat_n(&b"job:0123456789"[..], 50_000);
        List::view_mut(&mut entry).push(end, texts, Limit(-2));
    }
    assert!(entry.memory_usage() < 100_000 * 33 / 2, "{} bytes", entry.memory_usage());
    assert!(entry.is_slow_to_free() && !entry.free_some(&mut 100) && entry.free_some(&mut 100));
}
