use std::collections::BTreeMap;

use super::*;
use crate::protocol::resp::OwnedArgs;
use crate::storage::model::*;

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
        }
    });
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
