use std::collections::BTreeMap;

use super::*;
use crate::base::UnixMillis;
use crate::protocol::resp::OwnedArgs;
use crate::storage::model::*;
use crate::storage::table::Object;
use crate::storage::types::Checkpoint;

type Model = BTreeMap<Id, Vec<Vec<u8>>>;

#[track_caller]
fn check(log: &Log, model: &Model, from: Id) {
    let owned = |it: Message| (it.id, it.fields().flatten().map(Vec::from).collect::<Vec<_>>());
    let cloned = |(id, words): (&Id, &Vec<_>)| (*id, words.clone());
    assert_eq!(log.len(), model.len());
    assert!(log.iter_from(from).map(owned).eq(model.range(from..).map(cloned)));
    assert!(log.iter_back_from(from).map(owned).eq(model.range(..=from).rev().map(cloned)));
}

#[test]
fn a_log_matches_a_map_and_leaves_copies_alone() {
    let word = select(&[0, 130]).prop_map(|len| vec![b'w'; len]);
    let edit = (0..40, any::<Index>(), select(&[0, 300]), many([word.clone(), word], 1..3));
    for_all(10, many(edit, ..600), |edits| {
        let (mut stream, mut model) = (Contents::default(), Model::new());
        for (operation, index, elapsed, fields) in edits {
            let (copy, then, last) = (stream.clone(), model.clone(), stream.log.last_id);
            let some = *model.keys().nth(index.index(model.len().max(1))).unwrap_or(&Id::MIN);
            match operation {
                0 => {
                    let threshold = Threshold::MinId(some);
                    let trim = Trim { threshold, approximate: false, limit: usize::MAX };
                    stream.trim(trim, References::Keep, &mut Default::default());
                    model = model.split_off(&some);
                }
                1 => stream.log.last_id = model.keys().last().copied().unwrap_or_default(),
                2..12 => assert_eq!(stream.remove(some), model.remove(&some).is_some()),
                _ => {
                    let id = Id { ms: last.ms + elapsed, seq: last.seq + 1 };
                    let pairs: OwnedArgs = fields.iter().flatten().collect();
                    stream.push(id, pairs.args(), NodeLimits { entries: 7, bytes: 1000 });
                    model.insert(id, fields.concat());
                }
            }
            check(&stream.log, &model, some);
            check(&copy.log, &then, some);
            let bytes = stream.log.nodes().map(|node| 16 + node.memory_usage());
            assert_eq!(stream.log.memory_usage(), bytes.sum::<usize>());
        }
    });
}

/// An operation, a group, and the time of an entry.
fn edit_groups(stream: &mut Contents, (operation, name, ms): (u8, u8, u64)) {
    let (name, id) = ([name], Id { ms, seq: 0 });
    let groups = || stream.groups().iter();
    let holders = groups().filter(|(_, group)| group.pending().get(&id).is_some());
    let holders = Vec::from_iter(holders.map(|(name, _)| (name.clone(), id)));
    let is_free = holders.is_empty() && groups().all(|(_, group)| id <= group.last_id);
    let mut removals = Removals::default();
    assert_eq!(stream.release(id, References::Respect, &mut removals), is_free);
    match (operation, stream.group_mut(&name)) {
        (0, _) => _ = stream.remove_group(&name),
        (1..4, _) => {
            assert!(stream.release(id, References::Delete, &mut removals));
            assert_eq!(removals.acknowledged, holders);
        }
        (_, None) => stream.add_group(name.into(), Group::starting_at(Id { ms: 30, seq: 0 }, None)),
        (4, Some((_, mut group))) => _ = group.remove_consumer(b"ann"),
        (5, Some((_, mut group))) => group.set_position(id, None),
        (6..12, Some((log, mut group))) => {
            group.advance(Id { ms: group.last_id.ms + ms, seq: 0 }, log)
        }
        (12..15, Some((_, mut group))) => _ = group.acknowledge(id),
        (_, Some((_, mut group))) => {
            let (consumer, _) = group.touch_consumer(b"ann", UnixMillis(1));
            group.assign(id, Some(&consumer), UnixMillis(1), 1);
        }
    }
}

#[test]
fn what_groups_need_is_known_for_few_and_for_many_and_after_a_rollback() {
    for names in [3_u8, 20] {
        let edits = many((0..20_u8, 0..names, 0..40_u64), ..150);
        for_all(8, many((edits, any::<bool>()), ..12), |trials| {
            let mut entry = Stream::empty(b"key");
            for (edits, is_kept) in trials {
                let checkpoint = Checkpoint::take(&mut entry);
                edits.into_iter().for_each(|edit| edit_groups(Stream::view_mut(&mut entry), edit));
                if is_kept {
                    Checkpoint::keep_changes(&mut entry);
                    checkpoint.release();
                } else {
                    drop(entry);
                    entry = checkpoint.restore();
                }
            }
        });
    }
}

#[test]
fn the_index_of_pending_entries_is_built_in_steps_and_only_when_asked() {
    let mut stream = Contents::default();
    let ids = || (0..100).map(|ms| Id { ms, seq: 0 });
    for name in 0..20 {
        stream.add_group([name].into(), Group::starting_at(Id::MAX, None));
        let (_, mut group) = stream.group_mut(&[name]).unwrap();
        ids().for_each(|id| group.assign(id, None, UnixMillis(1), 1));
    }
    let (unindexed, mut copy) = (stream.memory_usage(), stream.clone());
    // One step for the entry, however many groups have it.
    copy.release(Id { ms: 99, seq: 0 }, References::Delete, &mut Removals::default());
    assert!(copy.memory_usage() < unindexed + 1000, "{} after {unindexed}", copy.memory_usage());
    let mut sizes = Vec::new();
    for id in ids().cycle().take(1000) {
        assert!(!stream.release(id, References::Respect, &mut Removals::default()));
        sizes.push(stream.memory_usage() - unindexed);
    }
    assert!(sizes[0] < sizes[999] / 10 && sizes[900] == sizes[999], "{sizes:?}");
    let mut removals = Removals::default();
    ids().for_each(|id| assert!(stream.release(id, References::Delete, &mut removals)));
    assert_eq!(removals.acknowledged.len(), 2000);
}

#[test]
fn a_group_gives_back_the_memory_that_it_has_counted() {
    let mut group = Group::default();
    let (ann, _) = group.touch_consumer(b"ann", UnixMillis(1));
    let (idle, ids) = (group.memory_usage(), (0..1000).map(|n| Id { ms: n * 7 % 1000, seq: 0 }));
    ids.clone().for_each(|id| _ = group.assign(id, Some(&ann), UnixMillis(1), 1));
    assert!(group.memory_usage() > idle + 1000 * (size_of::<Pending>() + 4 * size_of::<Id>()));
    let _copy = group.clone();
    ids.for_each(|id| _ = group.acknowledge(id));
    assert_eq!(group.memory_usage(), idle);
    group.take_consumer(b"ann");
    assert_eq!(group.memory_usage(), 0);
}

#[test]
fn an_ordered_map_matches_the_standard_one() {
    for_all(4, many((0..1000_usize, any::<Index>()), ..10_000), |edits| {
        let (mut map, mut model) = (OrderedMap::default(), BTreeMap::new());
        for (step, &(key, chance)) in edits.iter().enumerate() {
            // Keys first arrive in order, and removals grow more likely throughout.
            let key = key.min(step / 4);
            match chance.index(edits.len()) > step {
                true => assert_eq!(map.insert(key, step), model.insert(key, step)),
                false => assert_eq!(map.remove(&key), model.remove(&key)),
            }
            let rest = map.iter_from(key).map(|(key, value)| (key, value));
            assert!(map.len() == model.len() && rest.take(80).eq(model.range(key..).take(80)));
        }
    });
}
