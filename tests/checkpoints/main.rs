//! A checkpoint gives a value back exactly, and costs what is changed.

mod costs;
mod edits;

use fastrand::Rng;
use slotwise::base::UnixMillis;
use slotwise::control::Config;
use slotwise::formats::rdb;
use slotwise::storage::table::Entry;
use slotwise::storage::types::{self, Checkpoint};

use self::edits::{Editor, SHAPES};

/// All that a client can learn of an entry. The payload has the order, and the nodes' bounds.
fn appearance(entry: &Entry) -> impl PartialEq + use<> {
    let options = rdb::Options { compression: false, ..Config::default().rdb_options() };
    let key = (entry.key().to_vec(), entry.deadline(), entry.access(), entry.mark());
    (key, types::encoding(entry), entry.is_inline(), rdb::dump(entry, &options))
}

/// The same, whatever the order of a hash table.
fn contents(entry: &Entry) -> impl PartialEq + use<> {
    let mut digest = Default::default();
    (types::descriptor(entry).digest)(entry, &mut digest);
    (entry.key().to_vec(), entry.deadline(), types::encoding(entry), entry.is_inline(), digest.0)
}

/// What a script may do: edit the value, rename it, change its deadline, and copy it.
fn run(mut entry: Entry, editor: &mut Editor, steps: usize, copies: &mut Vec<Entry>) -> Entry {
    for _ in 0..steps {
        Checkpoint::bound_notes(&mut entry);
        match editor.rng.u32(..400) {
            0 => entry = entry.renamed(b"another name"),
            1 => entry = entry.with_deadline(editor.rng.bool().then_some(UnixMillis(7))),
            2 => copies.push(entry.duplicate(b"copy")),
            _ => editor.edit(&mut entry),
        }
    }
    entry
}

fn free_in_steps(mut entry: Entry) {
    while !entry.free_some(&mut 100) {}
}

#[test]
fn a_rollback_gives_the_old_value_and_keeping_gives_the_new() {
    let seeds = std::env::var("SLOTWISE_SEEDS").map_or(2, |text| text.parse().unwrap());
    for (shape, seed) in SHAPES.into_iter().flat_map(|shape| (0..seeds).map(move |it| (shape, it)))
    {
        let (mut rng, mut editor) = (Rng::with_seed(seed), Editor::new(seed));
        let mut entry = edits::empty(shape);
        for trial in 0..40 {
            let context = format!("{shape:?}, seed {seed}, trial {trial}");
            // Values grow and shrink by turns, through all their encodings.
            editor.growth = [95, 70, 10, 50][rng.usize(..4)];
            let steps = [1, 3, 20, 200, 2500][rng.usize(..5)];
            entry.set_access(rng.u32(..1 << 24));
            entry.set_mark(rng.bool());
            let before = appearance(&entry);
            let snapshot = rng.bool().then(|| entry.duplicate(entry.key()));
            let in_snapshot = snapshot.as_ref().map(appearance);
            let plain = rng.bool().then(|| {
                let mut copies = Vec::new();
                let entry = entry.duplicate(entry.key());
                (run(entry, &mut editor.clone(), steps, &mut copies), copies)
            });

            let (checkpoint, mut copies) = (Checkpoint::take(&mut entry), Vec::new());
            entry = run(entry, &mut editor, steps, &mut copies);
            copies.iter_mut().for_each(Checkpoint::keep_changes);
            let copied = Vec::from_iter(copies.iter().map(appearance));
            if rng.bool() {
                free_in_steps(entry);
                entry = checkpoint.restore();
                assert!(appearance(&entry) == before, "{context}");
            } else {
                Checkpoint::keep_changes(&mut entry);
                free_in_steps(checkpoint.release());
                if let Some((plain, plain_copies)) = plain {
                    assert!(contents(&entry) == contents(&plain), "{context}");
                    let [ours, theirs] = [&copies, &plain_copies].map(|it| it.iter().map(contents));
                    assert!(ours.eq(theirs), "{context}");
                }
            }
            edits::audit(&entry);
            assert!(copies.iter().map(appearance).eq(copied), "{context}");
            assert!(snapshot.as_ref().map(appearance) == in_snapshot, "{context}");
        }
    }
}

#[test]
fn a_value_that_is_rolled_back_takes_later_edits_as_the_original_does() {
    for shape in SHAPES {
        let mut editor = Editor::new(9);
        // Two tables that are made apart differ in their order.
        let mut entry = run(edits::empty(shape), &mut editor, 200, &mut Vec::new());
        for growth in [95, 50, 95, 10, 10] {
            editor.growth = growth;
            let (mut original, checkpoint) =
                (entry.duplicate(entry.key()), Checkpoint::take(&mut entry));
            drop(run(entry, &mut Editor::new(growth.into()), 1500, &mut Vec::new()));
            entry = checkpoint.restore();
            original = run(original, &mut editor.clone(), 1500, &mut Vec::new());
            entry = run(entry, &mut editor, 1500, &mut Vec::new());
            assert!(appearance(&entry) == appearance(&original), "{shape:?}");
        }
    }
}
