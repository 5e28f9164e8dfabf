use std::collections::VecDeque;
use std::iter::once;

use fastrand::Rng;

use super::*;

type Model = VecDeque<Vec<u8>>;

fn text(rng: &mut Rng) -> Vec<u8> {
    match rng.u8(..40) {
        0 => vec![b'x'; [127, 128, 4095, 4096, 8191, 8192, 9000][rng.usize(..7)]],
        1..10 => (rng.i64(..) >> rng.u8(..64)).to_string().into(),
        10..20 => rng.i8(-1..3).to_string().into(),
        _ => vec![rng.u8(..); rng.usize(..200)],
    }
}

#[track_caller]
fn check(list: &List, model: &Model) {
    assert_eq!(list.len(), model.len());
    assert!(list.iter().eq(model.iter().map(|text| Element::of(text))));
    assert!(list.iter().rev().eq(model.iter().rev().map(|text| Element::of(text))));
    let Some(chain) = list.chain() else {
        return assert_eq!(list.0.load(), Load::of_all(list.0.packed()));
    };
    for (at, chunk) in chain.chunks.iter().enumerate() {
        assert!(chunk.len() > 0 && chunk.load() == Load::of_all(chunk.packed()));
        assert!(at == 0 || chain.chunks[at - 1].end_position() == chunk.position);
    }
}

fn edit(list: &mut List, model: &mut Model, limit: Limit, growing: bool, rng: &mut Rng) {
    let (end, text) = ([End::Head, End::Tail][rng.usize(..2)], text(rng));
    let index = rng.usize(..model.len().max(1));
    list.make_room(once(&text[..]), limit);
    match if model.is_empty() { 0 } else { rng.u8(if growing { 0..7 } else { 2..9 }) } {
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
            let (text, most) = (model[index].clone(), rng.usize(1..4));
            let mut found: Vec<_> = (0..model.len()).filter(|at| model[*at] == text).collect();
            found.sort_by_key(|at| if end == End::Head { *at } else { !*at });
            found.truncate(most);
            assert_eq!(list.remove_equal(&text, end, most), found.len());
            found.sort();
            found.iter().rev().for_each(|at| _ = model.remove(*at));
        }
        _ => {
            let count = rng.usize(..=model.len().min(if growing { 2 } else { 9 }));
            list.cut(end, count);
            model.drain(if end == End::Head { 0..count } else { model.len() - count..model.len() });
        }
    }
    list.settle(limit);
    assert_eq!(list.iter_from(index).next().map(Element::to_vec).as_ref(), model.get(index));
}

#[test]
fn edits_match_a_deque_and_leave_copies_alone() {
    for setting in [-2, -1, 2, 5, 16] {
        let mut rng = Rng::with_seed(setting as u64);
        let (mut entry, mut model, mut conversions) = (List::empty(b"key"), Model::new(), 0);
        for step in 0..3000 {
            let copy = (rng.u8(..8) == 0).then(|| (entry.duplicate(b"copy"), model.clone()));
            let list = List::view_mut(&mut entry);
            let encoding = list.encoding();
            edit(list, &mut model, Limit(setting), step % 1000 < 700, &mut rng);
            conversions += usize::from(list.encoding() != encoding);
            check(list, &model);
            copy.inspect(|(copy, then)| check(List::view(copy), then));
        }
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
