use std::collections::BTreeMap;

use fastrand::Rng;

use super::*;
use crate::protocol::resp::OwnedArgs;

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
    let (mut rng, mut stream, mut model) = (Rng::with_seed(1), Parts::default(), Model::new());
    for _ in 0..3000 {
        let (copy, then, last) = (stream.clone(), model.clone(), stream.log.last_id);
        let some = rng.choice(model.keys()).copied().unwrap_or_default();
        match rng.u8(..40) {
            0 => {
                let threshold = Threshold::MinId(some);
                stream.trim(
                    Trim { threshold, approximate: false, limit: usize::MAX },
                    References::Keep,
                    &mut Default::default(),
                );
                model = model.split_off(&some);
            }
            1 => stream.log.last_id = model.keys().last().copied().unwrap_or_default(),
            2..12 => assert_eq!(stream.log.remove(some), model.remove(&some).is_some()),
            _ => {
                let id = Id { ms: last.ms + rng.u64(..2) * 300, seq: last.seq + 1 };
                let words = (0..2 * rng.usize(1..3)).map(|_| vec![b'w'; 130 * rng.usize(..2)]);
                let words: Vec<_> = words.collect();
                let pairs: OwnedArgs = words.iter().collect();
                stream.log.push(id, pairs.args(), NodeLimits { entries: 7, bytes: 1000 });
                model.insert(id, words);
            }
        }
        check(&stream.log, &model, some);
        check(&copy.log, &then, some);
    }
}

#[test]
fn an_ordered_map_matches_the_standard_one() {
    let (mut rng, mut map, mut model) = (Rng::with_seed(2), Ordered::default(), BTreeMap::new());
    for step in 0..20_000 {
        let key = rng.u32(..1000).min(step / 4);
        if rng.u32(..20_000) > step {
            assert_eq!(map.insert(key, step), model.insert(key, step));
        } else {
            assert_eq!(map.remove(&key), model.remove(&key));
        }
        assert_eq!(map.len(), model.len());
        assert!(map.iter_from(key).map(|(k, v)| (k, v)).take(80).eq(model.range(key..).take(80)));
    }
}
